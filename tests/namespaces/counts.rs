//! What a sender says has left is what the far end's kernel saw.

use crate::bed::{self, ENGINES, FAR, FAR_V6, Pair};
use crate::process::Json;

fn exactly_that_many_arrive(engine: &str) {
    let _turn = bed::heavy();
    let Pair { near, far } = Pair::new();
    far.swallow_udp();
    let mut total = 0;
    for count in [1, 31, 33, 1_000_003] {
        let run = near.tx(&format!("--to {FAR} --engine {engine} --pps max --count {count}"));
        total += count;
        assert_eq!((far.frames_in(), far.filtered()), (total, total), "{run}");
        assert_eq!(run.count("/sender/packets"), count);
        assert_eq!(run.count("/sender/bytes"), 16 * count);
        assert_eq!(run.count("/sender/dropped"), 0);
        assert_eq!(run.sum("/intervals", "sent"), count);
        assert_eq!(run["sender"]["engine"], engine);
    }
}

#[test]
fn send_is_exact() {
    exactly_that_many_arrive("send");
}

#[test]
fn mmsg_is_exact() {
    exactly_that_many_arrive("mmsg");
}

#[test]
fn gso_is_exact() {
    exactly_that_many_arrive("gso");
}

#[test]
fn xdp_copy_is_exact() {
    exactly_that_many_arrive("xdp-copy");
}

/// The headers stay the same, so each value of the payload's sum is one value of the checksum.
fn the_kernel_accepts_every_checksum(to: &str) {
    const ROUND: usize = 50_000;
    let _turn = bed::heavy();
    let Pair { near, far } = Pair::new();
    let socket = far.udp_socket();
    let mut is_seen = vec![false; 0xFFFF];
    for _ in 0..100 {
        near.tx(&format!("--to {to} --engine xdp-copy --pps max --count {ROUND}"));
        for _ in 0..ROUND {
            let mut payload = [0; 16];
            socket.recv(&mut payload).expect("the kernel accepts every packet");
            // 2¹⁶ is 1 modulo 0xFFFF, so this is the ones' complement sum of the words.
            is_seen[(u128::from_be_bytes(payload) % 0xFFFF) as usize] = true;
        }
        if !is_seen.contains(&false) {
            return;
        }
    }
    panic!("some checksum values never came up");
}

#[test]
fn every_ipv4_checksum_is_right() {
    the_kernel_accepts_every_checksum(FAR);
}

#[test]
fn every_ipv6_checksum_is_right() {
    the_kernel_accepts_every_checksum(FAR_V6);
}

#[test]
fn odd_and_full_lengths_reach_a_kernel_socket() {
    let Pair { near, far } = Pair::new();
    let socket = far.udp_socket();
    for (to, longest) in [(FAR, 1472), (FAR_V6, 1452)] {
        for engine in ENGINES {
            let flags = format!("--engine {engine} -l 17,19,{longest} --pps max --count 50");
            near.ok(&format!("xdpbench tx --to {to} {flags}"));
            for length in [17, 19, longest].into_iter().flat_map(|length| [length; 50]) {
                assert_eq!(socket.recv(&mut [0; 2000]).unwrap(), length, "{engine} to {to}");
            }
        }
    }
}

#[test]
fn what_the_firewall_drops_is_not_sent() {
    for engine in ["send", "mmsg", "gso"] {
        let Pair { near, far } = Pair::new();
        far.swallow_udp();
        near.filter("output", "meta l4proto udp numgen inc mod 4 0 drop");
        let run = near.tx(&format!("--to {FAR} --engine {engine} --pps max --count 2000"));
        assert_eq!(run.count("/sender/packets"), far.frames_in(), "{engine}");
        assert_eq!(run.count("/sender/dropped"), 2000 - far.frames_in(), "{engine}");
        assert!(run.note("sender-dropped").contains("firewall"));
    }
}

#[test]
fn what_a_shaper_drops_is_not_sent_and_is_named_as_the_limit() {
    for engine in ["send", "mmsg", "gso"] {
        let Pair { near, far } = Pair::new();
        far.swallow_udp();
        near.ok("tc qdisc add dev eth0 root tbf rate 500kbit burst 2k limit 3k");
        let run = near.tx(&format!("--to {FAR} --engine {engine} --pps 1M --count 5000"));
        assert_eq!(run.count("/sender/packets"), far.frames_in(), "{engine}");
        assert_eq!(run.count("/sender/dropped"), 5000 - far.frames_in(), "{engine}");
        assert!(run.note("rate-not-reached").contains("qdisc"), "{run}");
    }
}

#[test]
fn a_run_in_which_nothing_left_fails() {
    let Pair { near, far } = Pair::new();
    near.filter("output", "meta l4proto udp drop");
    // The far end refuses frames longer than its own MTU, which AF_XDP completes all the same.
    far.ok("ip link set eth0 mtu 1280");
    for engine in ENGINES {
        let flags = format!("--to {FAR} --engine {engine} -l 1400 --pps max --count 100 --json");
        let run = near.run(&format!("xdpbench tx {flags}")).exits(1).only_run();
        assert_eq!(run["status"], "failed");
        assert_eq!((run.count("/sender/packets"), run.count("/sender/dropped")), (0, 100));
        assert!(run.note("nothing-sent").contains("nothing left eth0"));
    }
    assert_eq!(far.frames_in(), 0);
}

#[test]
fn icmp_errors_neither_stop_a_sender_nor_change_its_count() {
    for engine in ["send", "mmsg", "gso"] {
        let Pair { near, far } = Pair::new();
        far.sysctl("ipv4/icmp_ratemask", "0");
        let flags = format!("--to {FAR} --engine {engine} --pps max --count 500");
        let run = near.tx(&flags);
        assert_eq!((run.count("/sender/packets"), far.counter("Udp", "NoPorts")), (500, 500));
        // sendmmsg keeps quiet about an error unless it hits the first message.
        assert!(near.tx(&format!("{flags} --batch 1")).note("rejected").contains("ICMP"));
    }
}

#[test]
fn a_paced_sender_is_never_ahead_of_its_rate() {
    let Pair { near, far } = Pair::new();
    far.swallow_udp();
    for engine in ENGINES {
        let run = near.tx(&format!("--to {FAR} --engine {engine} --pps 1000 --count 200"));
        let [seconds, pps] = ["seconds", "pps"].map(|key| run["sender"][key].as_f64().unwrap());
        assert!(seconds >= 0.2, "{run}");
        assert!((pps * seconds - 200.0).abs() < 1e-6, "{run}");
        assert_eq!(run["metric"]["value"], pps);
    }
}

#[test]
fn a_last_burst_does_not_raise_the_rate() {
    let Pair { near, far } = Pair::new();
    far.swallow_udp();
    let run = near.tx(&format!("--to {FAR} --pps 100 --burst 1000 -t 1"));
    assert_eq!((far.frames_in(), run["sender"]["pps"].as_f64()), (1000, Some(100.0)), "{run}");
}

#[test]
fn a_rate_out_of_reach_is_explained() {
    let Pair { near, far } = Pair::new();
    far.swallow_udp();
    let run = near.tx(&format!("--to {FAR} --pps 900M --count 20000"));
    let why = run.note("rate-not-reached");
    assert!(why.contains("900") && why.contains("try"), "{why}");
}
