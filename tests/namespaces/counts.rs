//! What a sender says has left is what the far end's kernel saw.

use rustix::process::Signal;

use crate::bed::{self, ENGINES, FAR, FAR_V6, Pair, Routed};
use crate::process::Json;

fn exactly_that_many_arrive(engine: &str) {
    let _lock = bed::lock_cpus();
    let Pair { near, far } = Pair::new();
    far.count_and_drop_udp();
    let mut total = 0;
    for count in [1, 31, 33, 200_003] {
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
    let _lock = bed::lock_cpus();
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
        far.count_and_drop_udp();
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
        far.count_and_drop_udp();
        near.ok("tc qdisc add dev eth0 root tbf rate 500kbit burst 2k limit 3k");
        let run = near.tx(&format!("--to {FAR} --engine {engine} --pps 1M --count 5000"));
        assert_eq!(run.count("/sender/packets"), far.frames_in(), "{engine}");
        assert_eq!(run.count("/sender/dropped"), 5000 - far.frames_in(), "{engine}");
        assert!(run.note("rate-not-reached").contains("qdisc"), "{run}");
    }
}

#[test]
fn packets_that_wait_in_a_slow_shaper_are_sent_or_unconfirmed_and_never_dropped() {
    let Pair { near, far } = Pair::new();
    // Two frames leave at once, and then one every half second.
    near.ok("tc qdisc add dev eth0 root tbf rate 16kbit burst 2000 limit 1m");
    let flags = format!("--to {FAR} --engine mmsg -l 958 --pps max --count 16");
    far.count_and_drop_udp();
    let run = near.tx(&flags);
    let counts = ["/sender/packets", "/sender/dropped"].map(|key| run.count(key));
    assert_eq!((counts, far.frames_in()), ([16, 0], 16), "{run}");
    assert!(run.number("/sender/seconds") > 6.9, "{run}");

    let mut sender = near.spawn(&format!("xdpbench tx --json {flags}"));
    sender.wait_until("traffic", |_| far.frames_in() > 17);
    let run = sender.stop(Signal::INT).only_run();
    let left = 16 - run.count("/sender/packets");
    assert_eq!(run.count("/sender/dropped"), 0, "{run}");
    assert!(run.note("unconfirmed").contains(&format!("the last {left} frames")), "{run}");
}

#[test]
fn segments_that_a_shaper_drops_silently_are_found_by_the_devices_counter() {
    let Pair { near, far } = Pair::new();
    far.count_and_drop_udp();
    // tbf_segment() splits a datagram that exceeds the burst, and succeeds if any segment is
    // queued.
    near.ok("tc qdisc add dev eth0 root tbf rate 100mbit burst 2k limit 2k");
    let run = near.tx(&format!("--to {FAR} --engine gso -l 100 --batch 64 --pps max --count 64"));
    let arrived = far.frames_in();
    assert!((1..64).contains(&arrived), "{arrived} arrived");
    assert_eq!(run.count("/sender/packets"), arrived);
    assert_eq!(run.count("/sender/dropped"), 64 - arrived);
    assert!(run.note("counted-by-device").starts_with(&format!("{} packets", 64 - arrived)));
}

#[test]
fn frames_that_never_complete_count_as_neither_sent_nor_dropped() {
    let Routed { near, router, far } = Routed::new();
    // In copy mode xsk_destruct_skb() completes a frame. One that the router forwards before
    // ip_rcv_core() can orphan it therefore stays in flight while it waits in the shaper, which
    // passes 11 frames at once and then one every six seconds.
    let chain = "type filter hook ingress device eth0 priority 0; udp dport 5301 fwd to eth1";
    router.ok(&format!("nft 'table netdev wire {{ chain in {{ {chain}; }}; }}'"));
    router.ok("tc qdisc add dev eth1 root tbf rate 80bit burst 700 limit 100k");
    let run = near.tx(&format!("--to {} --engine xdp-copy --pps max --count 40", Routed::FAR));
    let sent = run.count("/sender/packets");
    assert!((1..40).contains(&sent), "{run}");
    assert!(sent <= far.frames_in(), "{run}");
    assert_eq!(run.count("/sender/dropped"), 0);
    assert!(run.note("unconfirmed").contains(&format!("the last {} frames", 40 - sent)));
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
    far.count_and_drop_udp();
    for engine in ENGINES {
        let capture = far
            .spawn("tcpdump -i eth0 -Q in -nn -q -tt -s 96 -Z root --immediate-mode -c 200 udp")
            .wait_for_stderr("listening on");
        let run = near.tx(&format!("--to {FAR} --engine {engine} --pps 1000 --count 200"));

        // The result's `seconds` is never below count / rate, so only the far end can show pacing.
        let frames = capture.finish().exits(0).stdout;
        let arrival_seconds: Vec<f64> =
            frames.lines().map(|line| line.split(' ').next().unwrap().parse().unwrap()).collect();
        assert_eq!(arrival_seconds.len(), 200, "{frames}");
        for (index, arrival) in arrival_seconds.iter().enumerate() {
            // If the first packet was late, the others gain on it by 1.5% and a few packets.
            let allowed = 1015.0 * (arrival - arrival_seconds[0]) + 5.0;
            assert!(index as f64 <= allowed, "{engine}: packet {index} is early:\n{frames}");
        }

        let [seconds, pps] = ["seconds", "pps"].map(|key| run["sender"][key].as_f64().unwrap());
        assert!(seconds >= 0.2, "{run}");
        assert!((pps * seconds - 200.0).abs() < 1e-6, "{run}");
        assert_eq!(run["metric"]["value"], pps);
    }
}

#[test]
fn a_burst_leaves_whole_and_its_rate_is_over_the_time_that_passed() {
    let Pair { near, far } = Pair::new();
    far.count_and_drop_udp();
    let run = near.tx(&format!("--to {FAR} --pps 100 --burst 1000 -t 1"));
    assert_eq!((far.frames_in(), run["sender"]["pps"].as_f64()), (1000, Some(1000.0)), "{run}");
}

#[test]
fn a_rate_out_of_reach_is_explained() {
    let Pair { near, far } = Pair::new();
    far.count_and_drop_udp();
    let run = near.tx(&format!("--to {FAR} --pps 900M --count 20000"));
    let why = run.note("rate-not-reached");
    assert!(why.contains("900") && why.contains("try"), "{why}");
}
