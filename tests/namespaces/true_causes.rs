//! A cause is named only with evidence.

use crate::bed::{self, FAR, Pair, Routed};
use crate::process::Json;

#[test]
fn a_shaper_that_holds_a_socket_back_is_not_taken_for_the_cpu() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("");
    near.ok("tc qdisc add dev eth0 root tbf rate 20mbit burst 32k limit 10m");
    let run = near.tx(&format!("--peer {FAR} --engine mmsg -l 1200 --bitrate 200M -t 1"));
    assert!(run.note("rate-not-reached").contains("own tbf qdisc took packets no faster"), "{run}");
}

#[test]
fn a_shaper_on_the_path_is_not_taken_for_the_cpu() {
    let _lock = bed::lock_cpus();
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve("");
    router.ok("tc qdisc add dev eth1 root tbf rate 50mbit burst 256k latency 10ms");
    let run = near.tx(&format!("--peer {} -l 1200 --bitrate 100G -t 0.5", Routed::FAR));
    assert!(run.note("rate-not-reached").contains("the path dropped"), "{run}");
}

#[test]
fn a_paced_senders_time_is_split_alike_in_every_run() {
    let _lock = bed::lock_cpus();
    let Pair { near, far } = Pair::new();
    far.count_and_drop_udp();
    let tx = near
        .ok(&format!("xdpbench tx --to {FAR} --pps 10k -t 0.2 --engine mmsg --repeat 5 --json"));
    for run in tx.runs() {
        let cost = &run["sender"]["cost"];
        let share = cost.number("/user_ns_per_packet") / cost.number("/total_ns_per_packet");
        assert!(share > 0.0 && share < 0.5, "sending a packet is mostly the kernel's work: {cost}");
    }
}

#[test]
fn a_busy_core_is_not_taken_for_a_full_device() {
    let _lock = bed::lock_cpus();
    let Pair { near, far } = Pair::new();
    far.count_and_drop_udp();
    for engine in ["send", "mmsg", "gso", "xdp-copy"] {
        let run = near.tx(&format!("--to {FAR} --engine {engine} --workers 1 --pps 1G -t 0.3"));
        assert!(!run.note("rate-not-reached").contains("took packets no faster"), "{run}");
    }
}
