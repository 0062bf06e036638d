//! What a receiver reports of traffic whose faults are known.

use std::net::UdpSocket;
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;

use crate::bed::{self, ENGINES, FAR, FAR_V6, Host, PORT, Pair, Routed};
use crate::process::Json;

/// Written out from the format, independently of the code under test.
fn stamp(sequence: u32) -> Vec<u8> {
    [[0xB5, 0xD8, 0, 0], [0, 0, 0, 7], sequence.to_be_bytes(), [0; 4]].concat()
}

fn send(host: &Host, payloads: impl IntoIterator<Item = Vec<u8>>) {
    let socket = host.enter(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
    for payload in payloads {
        socket.send_to(&payload, (FAR, PORT)).unwrap();
    }
}

fn received_lost_reordered_duplicates(run: &Value) -> [u64; 4] {
    ["packets", "lost", "reordered", "duplicates"].map(|key| run.count(&format!("/receiver/{key}")))
}

#[test]
fn every_sender_works_with_every_receiver() {
    for receiver in ENGINES {
        let Pair { near, far } = Pair::new();
        for to in [FAR, FAR_V6] {
            let rx = far.listen(&format!("--engine {receiver}"));
            let engines = ENGINES.join(",");
            near.ok(&format!("xdpbench tx --to {to} --engine {engines} --pps 50k --count 501"));
            let run = rx.drain().exits(0).only_run();
            assert_eq!(received_lost_reordered_duplicates(&run), [2004, 0, 0, 0], "{run}");
            assert_eq!(run.count("/receiver/bytes"), 2004 * 16);
            assert_eq!(run.count("/receiver/streams"), 4);
            assert_eq!(run.sum("/intervals", "received"), 2004);
            assert_eq!(run["receiver"]["engine"], receiver);
            assert!(run["receiver"]["jitter_ns"].as_f64().unwrap() > 0.0);
        }
    }
}

#[test]
fn injected_faults_are_reported_exactly_across_the_wrap() {
    let is_lost = |n: &u32| [50, 499, 502, 503, 900].contains(n);
    let mut order: Vec<u32> = (0..1000).collect();
    order.swap(500, 501);
    order[490..510].rotate_left(1); // one more that is late, by 19 places
    order.swap(700, 701);
    order.retain(|n| !is_lost(n));
    order.extend([10, 498, 500, 999]);
    for engine in ENGINES {
        let Pair { near, far } = Pair::new();
        let rx = far.listen(&format!("--engine {engine}"));
        send(&near, order.iter().map(|n| stamp(n.wrapping_sub(500))));
        let run = rx.drain().exits(0).only_run();
        assert_eq!(received_lost_reordered_duplicates(&run), [995, 5, 3, 4], "{run}");
    }
}

#[test]
fn loss_is_what_the_router_dropped() {
    for (engine, to) in [("xdp-copy", Routed::FAR), ("mmsg", Routed::FAR_V6)] {
        let Routed { near, router, far } = Routed::new();
        router.filter("forward", "meta l4proto udp numgen inc mod 10 3 counter drop");
        let rx = far.listen(&format!("--engine {engine} --max-loss 9%"));
        near.tx(&format!("--to {to} --engine {engine} --pps 20k --count 3000"));
        let run = rx.drain().exits(3).says("above --max-loss").only_run();
        assert_eq!(router.filtered(), 300);
        assert_eq!(received_lost_reordered_duplicates(&run), [2700, 300, 0, 0]);
    }
}

#[test]
fn what_a_paused_receiver_got_and_dropped_adds_up_to_what_was_sent() {
    let _lock = bed::lock_cpus();
    for engine in ENGINES {
        let Pair { near, far } = Pair::new();
        let mut rx = far.listen(&format!("--engine {engine}"));
        rx.pause();
        let sent = near.tx(&format!("--to {FAR} --pps max --count 50000"));
        rx.signal(Signal::CONT);
        let run = rx.drain().exits(0).only_run();
        let dropped = run.count("/receiver/dropped");
        assert_eq!(
            run.count("/receiver/packets") + dropped,
            sent.count("/sender/packets"),
            "{run}"
        );
        assert!(run.note("receiver-overrun").contains("too slow"));
        if engine != "xdp-copy" {
            assert_eq!(dropped, far.counter("Udp", "RcvbufErrors"));
        }
    }
}

#[test]
fn other_udp_on_the_port_is_counted_separately() {
    for engine in ENGINES {
        let Pair { near, far } = Pair::new();
        let rx = far.listen(&format!("--engine {engine}"));
        let foreign = |n| [vec![], vec![0; 64], stamp(n)[..15].to_vec()];
        send(&near, (0..20).flat_map(|n| foreign(n).into_iter().chain([stamp(n)])));
        let run = rx.drain().exits(0).only_run();
        assert_eq!(received_lost_reordered_duplicates(&run), [20, 0, 0, 0], "{run}");
        assert_eq!(run.count("/receiver/foreign"), 60, "{engine}");
    }
}

#[test]
fn packets_sent_before_the_receiver_began_are_not_loss() {
    let Pair { near, far } = Pair::new();
    far.filter("output", "icmp type destination-unreachable drop");
    // So many streams at this rate that the receiver sees each of them only once.
    let mut tx = near.spawn(&format!("xdpbench tx --to {FAR} --pps 2000 -P 2000 --batch 1 -t 300"));
    tx.wait_until("second round of streams", |_| far.frames_in() > 2500);
    let run = far.ok("xdpbench rx --engine mmsg --count 500 -t 50 --json").only_run();
    assert_eq!(received_lost_reordered_duplicates(&run), [500, 0, 0, 0]);
    assert!(run.note("joined-late").contains("under way"));
}

#[test]
fn packets_dropped_before_the_first_that_arrived_are_loss() {
    let Pair { near, far } = Pair::new();
    far.filter("input", "udp dport 5301 numgen inc mod 1000 lt 3 drop");
    let mut rx = far.listen("--engine mmsg");
    rx.wait_until("intervals", |rx| rx.stream().len() > 10);
    near.tx(&format!("--to {FAR} --pps 5k --count 1000"));
    assert_eq!(received_lost_reordered_duplicates(&rx.drain().only_run()), [997, 3, 0, 0]);
}

#[test]
fn a_receivers_warm_up_starts_with_the_first_packet_and_is_left_out() {
    for engine in ["mmsg", "xdp-copy"] {
        let Pair { near, far } = Pair::new();
        let mut rx = far.listen(&format!("--engine {engine} --warmup 0.5"));
        thread::sleep(Duration::from_millis(700));
        // While it is paused, so that all are waiting when the warm-up starts.
        rx.pause();
        assert!(rx.stream().is_empty(), "it measures before any packet has arrived");
        send(&near, (0..30).map(stamp));
        rx.signal(Signal::CONT);
        rx.wait_until("interval", |rx| !rx.stream().is_empty());

        near.tx(&format!("--to {FAR} --pps 5k --count 100"));
        let run = rx.drain().exits(0).only_run();
        assert_eq!(far.frames_in(), 130);
        assert_eq!(received_lost_reordered_duplicates(&run), [100, 0, 0, 0], "{run}");
        assert_eq!(run.sum("/intervals", "received"), 100);
        assert_eq!(run["parameters"]["warmup_seconds"], 0.5);
    }
}

#[test]
fn a_stream_that_reaches_two_workers_is_named_and_shows_no_loss() {
    for engine in ["mmsg", "xdp-copy"] {
        let Pair { near, far } = Pair::with_queues(2);
        let rx = far.listen(&format!("--engine {engine} --workers 2"));
        // Each packet has a source port of its own, so the flow hash spreads the stream.
        for sequence in 0..64 {
            send(&near, [stamp(sequence)]);
        }
        let run = rx.drain().exits(0).only_run();
        for worker in run["receiver"]["workers"].as_array().unwrap() {
            assert!(worker.count("/packets") > 0, "{run}");
        }
        assert_eq!(received_lost_reordered_duplicates(&run), [64, 0, 0, 0], "{run}");
        assert_eq!(run.count("/receiver/streams"), 1);
        assert!(run.note("split-streams").contains("several queues"));
        for interval in run["intervals"].as_array().unwrap() {
            assert!(interval["lost"].is_null(), "one worker's gaps are not loss: {run}");
        }
    }
}

#[test]
fn packets_too_long_for_an_af_xdp_buffer_are_named_and_counted() {
    let Pair { near, far } = Pair::with_mtu(9000);
    let rx = far.listen("--engine xdp-copy");
    near.ok(&format!("xdpbench tx --to {FAR} --engine mmsg -l 100,8000 --pps 2k --count 20"));
    let run = rx.drain().exits(0).only_run();
    assert_eq!(received_lost_reordered_duplicates(&run), [40, 0, 0, 0], "{run}");
    assert_eq!(run.count("/receiver/via_stack"), 20);
    assert_eq!(far.counter("Udp", "InDatagrams"), 20);
    assert!(run.note("oversize").starts_with("20 packets"));
}

#[test]
fn a_receiver_that_got_nothing_says_so_and_passes_no_threshold() {
    let pair = Pair::new();
    let run =
        pair.far.run("xdpbench rx --iface eth0 -t 0.1 --max-loss 1% --json").exits(3).only_run();
    assert_eq!(run.count("/receiver/packets"), 0);
    assert!(run["receiver"]["jitter_ns"].is_null());
    assert!(run.note("nothing-received").contains("--to"));
}
