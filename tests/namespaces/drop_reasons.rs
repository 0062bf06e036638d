//! `--drop-reasons` beyond two ports: with a peer, one-sided, and where the kernel refuses.

use serde_json::json;

use crate::bed::{FAR, FAR_V6, Host, Pair, UNPRIVILEGED};
use crate::process::Json;

#[test]
fn two_hosts_on_one_kernel_count_each_drop_once() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("--engine mmsg");
    let rule = "udp length 24 @th,64,16 0xb5d8 numgen inc mod 4 0 drop";
    far.filter("input", rule);
    near.filter("input", rule);
    for flags in [format!("--peer {FAR}"), format!("--peer {FAR_V6} --reverse --rx-engine mmsg")] {
        let run = near.tx(&format!("{flags} --count 400 --pps 10k --drain 50ms --drop-reasons"));
        assert_eq!(run.count("/receiver/lost"), 100);
        let ends = ["sender", "receiver"].map(|end| &run[end]["drop_reasons"]);
        let found = Vec::from_iter(ends.into_iter().filter(|reasons| !reasons.is_null()));
        assert_eq!(found, [&json!({ "NETFILTER_DROP": 100 })], "{run}");
    }
}

#[test]
fn only_this_tests_packets_are_counted_and_none_when_it_is_off() {
    let Pair { near, far: _far } = Pair::new();
    let other = format!("xdpbench tx --to {FAR} --pps 2k -t 60 --engine mmsg");
    let _other = near.spawn(&other).wait_for_stderr("sending");
    let flags = format!("--to {FAR} --count 300 --pps 3k --warmup 0.1 --engine xdp-copy");
    let run = near.tx(&format!("{flags} --drop-reasons"));
    assert_eq!(run["sender"]["drop_reasons"], json!({ "NO_SOCKET": 300 }));
    assert!(near.tx(&flags)["sender"]["drop_reasons"].is_null());
}

#[test]
fn delivered_packets_are_no_drops() {
    let line = "xdpbench loopback --engine mmsg --count 100 --pps 10k --drop-reasons --json";
    for run in Host::new().ok(line).runs() {
        assert_eq!(run["receiver"]["drop_reasons"], json!({}), "{run}");
    }
}

#[test]
fn a_kernel_that_refuses_gives_a_note_and_the_run_goes_on() {
    let flags = "--path lo --engine mmsg --count 100 --drop-reasons --json";
    let run = Host::new().ok(&format!("{UNPRIVILEGED} xdpbench loopback {flags}")).only_run();
    assert!(run.note("no-drop-reasons").contains("--cap-add BPF"));
    assert!(run["receiver"]["drop_reasons"].is_null());
    assert_eq!(run.count("/receiver/packets"), 100);
}
