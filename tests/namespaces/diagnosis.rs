//! When nothing arrives, the client finds out whether an engine is at fault.
//! src/procedure/diagnosis.rs tests each finding on a scripted path.

use crate::bed::Routed;
use crate::process::{Json, Process};

/// The router passes only the UDP that has been through the stack of its sender, as if AF_XDP
/// frames never left the NIC.
fn with_broken_xdp() -> (Routed, Process) {
    let bed = Routed::new();
    for host in [&bed.near, &bed.far] {
        host.filter("output", "meta l4proto udp ip dscp set 9");
    }
    bed.router.filter("forward", "meta l4proto udp ip dscp != 9 drop");
    let server = bed.far.serve("").punctual();
    (bed, server)
}

#[test]
fn timed_auto_steps_down_repeats_the_trial_and_says_so() {
    let (bed, _server) = with_broken_xdp();
    let flags = format!("--peer {} -l 200 --drain 50ms", Routed::FAR);
    for direction in ["", "--reverse"] {
        let run = bed.near.tx(&format!("--pps 10k --count 300 {direction} {flags}"));
        assert_eq!([&run["parameters"]["engine"], &run["sender"]["engine"]], ["auto", "mmsg"]);
        assert_eq!(run["receiver"]["engine"], "xdp-copy");
        assert_eq!(run.count("/receiver/packets"), 300);
        let refused = &run["sender"]["setup"]["refused"][1];
        assert_eq!(refused["engine"], "xdp-copy");
        assert!(refused["reason"].as_str().unwrap().contains("through sockets they did"));
        assert!(run["notes"].to_string().contains("stepped down to mmsg"), "{run}");
    }
    let rtt = bed.near.timed(&format!("rtt --count 20 {flags}"));
    assert_eq!([&rtt["sender"]["engine"], &rtt["receiver"]["engine"]], ["mmsg"; 2]);
    assert_eq!(rtt.count("/sender/transactions"), 20);
    let search = bed.near.timed(&format!("search --pps 500 -t 0.2 --trials 3 {flags}"));
    assert_eq!(search["sender"]["engine"], "mmsg");
    assert_eq!(search["search"]["goals"][1]["limited_by"], "ceiling");
    search.assert_within("/metric/value", 490.0..=505.0);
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
fn a_path_that_drops_long_packets_is_not_blamed_on_an_engine() {
    let Routed { near, router, far } = Routed::new();
    router.filter("forward", &format!("udp length gt 500 {} counter drop", crate::bed::NOT_HELLO));
    let _server = far.serve("");
    let run = near.tx(&format!("--peer {} -l 1000 --pps 10k --count 30 --drain 50ms", Routed::FAR));
    assert_eq!(run["sender"]["engine"], "xdp-copy");
    assert!(run.note("probed").contains("smaller MTU"), "{run}");
    assert!((31..=40).contains(&router.filtered()), "one probe has at most ten packets");
}
