//! Traffic that varies, as the far end sees it.

use std::collections::BTreeMap;

use crate::bed::{ENGINES, FAR, FAR_V6, Pair};
use crate::process::{Json, eventually};

#[test]
fn thousands_of_streams_each_have_a_port_and_a_sequence() {
    for engine in ENGINES {
        let Pair { near, far } = Pair::with_queues(2);
        let flags =
            format!("--to {FAR} --engine {engine} --workers 2 -P 2000 --pps max --count 4000");
        let socket = far.udp_socket();
        near.tx(&flags);
        let mut by_port = BTreeMap::<u16, u32>::new();
        for _ in 0..4000 {
            *by_port.entry(socket.recv_from(&mut [0; 16]).unwrap().1.port()).or_default() += 1;
        }
        assert_eq!(Vec::from_iter(by_port.into_values()), [2; 2000], "{engine}");
        drop(socket);
        // Another test's child may hold a copy of the socket until it calls exec.
        eventually(|| far.ok("ss -Hlun").stdout.is_empty().then_some(())).unwrap();

        let rx = far.listen(&format!("--engine {engine}"));
        let sent = near.tx(&format!("{flags} --batch 16").replace("max", "20k"));
        let run = rx.drain().exits(0).only_run();
        assert_eq!(run["receiver"]["packets"], sent["sender"]["packets"], "{run}");
        assert_eq!(run.count("/receiver/streams"), 2000);
    }
}

#[test]
fn imix_is_seven_to_four_to_one() {
    for engine in ENGINES {
        let Pair { near, far } = Pair::new();
        let socket = far.udp_socket();
        let run = near.tx(&format!("--to {FAR} --engine {engine} --imix --pps max --count 1200"));
        let mut by_frame_length = BTreeMap::<usize, u32>::new();
        let mut bytes = 0;
        for _ in 0..1200 {
            let payload = socket.recv(&mut [0; 2000]).unwrap();
            *by_frame_length.entry(14 + 20 + 8 + payload + 4).or_default() += 1;
            bytes += payload as u64;
        }
        assert_eq!(by_frame_length, [(64, 700), (594, 400), (1518, 100)].into(), "{engine}");
        assert_eq!(run.count("/sender/bytes"), bytes);
    }
}

#[test]
fn dscp_and_ttl_are_in_every_packet() {
    let Pair { near, far } = Pair::new();
    far.filter(
        "input",
        "ip dscp 46 ip ttl 9 counter drop; ip6 dscp 46 ip6 hoplimit 9 counter drop",
    );
    for to in [FAR, FAR_V6] {
        let flags =
            format!("--engine {} --dscp 46 --ttl 9 --pps max --count 10", ENGINES.join(","));
        near.ok(&format!("xdpbench tx --to {to} {flags}"));
    }
    assert_eq!(far.filtered(), 80);
}

#[test]
fn tagged_frames_carry_the_id_and_are_received() {
    let Pair { near, far } = Pair::new();
    let flags = format!("--to {FAR} --vlan 7 --pps 1k --count 3");
    let capture = far.capture(3);
    near.tx(&flags);
    let frames = capture.finish().stdout;
    assert_eq!(
        ["vlan 7,", "udp sum ok"].map(|part| frames.matches(part).count()),
        [3, 3],
        "{frames}"
    );

    let rx = far.listen("--engine xdp-copy");
    near.tx(&flags);
    assert_eq!(rx.drain().only_run().count("/receiver/packets"), 3);
}

#[test]
fn a_burst_leaves_at_once_and_a_slow_rate_one_by_one() {
    let Pair { near, far } = Pair::new();
    let socket = far.udp_socket();
    for (flags, together) in [("--pps 200 --burst 10", 10), ("--pps 200", 1)] {
        near.tx(&format!("--to {FAR} {flags} --count 30"));
        // The clock is read once per batch.
        let send_times = [(); 30].map(|()| {
            let mut stamp = [0; 16];
            socket.recv(&mut stamp).unwrap();
            u128::from_be_bytes(stamp) as u32
        });
        let batches: Vec<_> = send_times.chunk_by(|a, b| a == b).map(<[_]>::len).collect();
        assert_eq!(batches, vec![together; 30 / together]);
    }
}

#[test]
fn gso_says_when_nothing_cuts_its_datagrams_into_packets() {
    let Pair { near, far } = Pair::new();
    let flags = format!("--to {FAR} --engine gso --pps max --count 640 --batch 64");
    let rx = far.listen("--engine gso");
    assert_eq!(near.tx(&flags)["sender"]["setup"]["segmented"], true);
    assert_eq!(far.frames_in(), 640);

    near.ok("ethtool -K eth0 tx on tx-udp-segmentation on");
    let whole = near.tx(&flags);
    assert_eq!(far.frames_in(), 650);
    assert_eq!(whole["sender"]["setup"]["segmented"], false);
    assert!(whole.note("not-segmented").contains("not packets"));
    assert_eq!(rx.drain().only_run().count("/receiver/packets"), 1280);
}
