//! When nothing arrives, the client finds out whether an engine is at fault.

use crate::bed::{PORT, Routed};
use crate::process::{Json, Process};

/// The router passes only the UDP that has been through the stack of its sender, as if AF_XDP
/// frames never left the NIC.
fn with_broken_xdp() -> (Routed, Process) {
    let bed = Routed::new();
    for host in [&bed.near, &bed.far] {
        host.filter("output", "meta l4proto udp ip dscp set 9");
    }
    bed.router.filter("forward", "meta l4proto udp ip dscp != 9 drop");
    let server = bed.far.serve("");
    (bed, server)
}

#[test]
fn auto_steps_down_repeats_the_trial_and_says_so() {
    let (bed, _server) = with_broken_xdp();
    let flags = format!("--peer {} -l 200 --drain 50ms --json", Routed::FAR);
    for command in ["tx --pps 10k --count 300", "tx -R --pps 10k --count 300"] {
        let run = bed.near.ok(&format!("xdpbench {command} {flags}")).only_run();
        assert_eq!([&run["parameters"]["engine"], &run["sender"]["engine"]], ["auto", "mmsg"]);
        assert_eq!(run["receiver"]["engine"], "xdp-copy");
        assert_eq!(run.count("/receiver/packets"), 300);
        let refused = &run["sender"]["setup"]["refused"][1];
        assert_eq!(refused["engine"], "xdp-copy");
        assert!(refused["reason"].as_str().unwrap().contains("through sockets they did"));
        assert!(run["notes"].to_string().contains("stepped down to mmsg"), "{run}");
    }
    let rtt = bed.near.ok(&format!("xdpbench rtt --count 20 {flags}")).only_run();
    assert_eq!([&rtt["sender"]["engine"], &rtt["receiver"]["engine"]], ["mmsg"; 2]);
    assert_eq!(rtt.count("/sender/transactions"), 20);
    let search = format!("xdpbench search --pps 500 -t 0.1 --trials 1 {flags}");
    let search = bed.near.ok(&search).only_run();
    assert_eq!(search["sender"]["engine"], "mmsg");
    // On a busy machine the limit is the generator, and otherwise the ceiling.
    let goal = &search["search"]["goals"][1];
    assert!(goal["limited_by"] != "path" && goal.number("/pps") > 0.0, "{search}");
}

#[test]
fn a_named_engine_fails_with_the_evidence() {
    let (bed, _server) = with_broken_xdp();
    let flags = format!("--peer {} --engine xdp-copy --pps 10k --count 300 --json", Routed::FAR);
    let run = bed.near.run(&format!("xdpbench tx {flags}")).exits(1).only_run();
    assert_eq!([&run["status"], &run["sender"]["engine"]], ["failed", "xdp-copy"]);
    assert!(run.note("engine-failed").contains("xdp-copy as the sender, and through sockets"));
}

#[test]
fn a_path_that_drops_everything_is_not_blamed_on_an_engine() {
    for (rule, finding) in
        [("drop", "the engines are not the cause"), ("udp length gt 500 drop", "smaller MTU")]
    {
        let Routed { near, router, far } = Routed::new();
        router.filter("forward", &format!("meta l4proto udp {rule}"));
        let _server = far.serve("");
        let run =
            near.tx(&format!("--peer {} -l 1000 --pps 10k --count 30 --drain 50ms", Routed::FAR));
        assert_eq!(run["sender"]["engine"], "xdp-copy");
        assert!(run.note("probed").contains(finding), "{run}");
    }
}

#[test]
fn a_healthy_run_sends_nothing_more() {
    let Routed { near, router, far } = Routed::new();
    router.filter("forward", &format!("udp dport {PORT} counter"));
    let _server = far.serve("");
    near.tx(&format!("--peer {} --pps 10k --count 300", Routed::FAR));
    assert_eq!(router.filtered(), 300);
}
