//! A corrupt packet is not a received packet.

use std::net::SocketAddr;

use abi::stamp::{Key, Kind, Stamp};
use socket2::{Domain, Protocol, Socket, Type};

use crate::bed::{self, FAR, PORT, Pair, Routed};
use crate::device::{self, Lab};
use crate::process::Json;

const RECEIVERS: [&str; 6] = ["auto", "send", "mmsg", "gso", "xdp-copy", "xdp-count"];
/// Changes the 43rd byte of a payload, and no checksum.
const DAMAGE: &str = "@th,400,8 set 0x5a";

#[test]
fn every_engine_books_them_as_corrupt() {
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve("");
    router.filter(
        "forward",
        &format!("meta l4proto udp {} numgen inc mod 4 == 0 counter {DAMAGE}", bed::NOT_HELLO),
    );
    // The stack checks a short datagram at once, and a long one when it is read.
    for (peer, length) in [(Routed::FAR, 200), (Routed::FAR, 43), (Routed::FAR_V6, 1001)] {
        for engine in RECEIVERS {
            let before = router.filtered();
            let run = near.tx(&format!(
                "--peer {peer} --rx-engine {engine} -l {length} --pps 10k --count 200 --drain 0.1"
            ));
            assert_eq!(router.filtered() - before, 50);
            let counts = ["received", "corrupt", "receiver_socket", "unaccounted"];
            let counts = counts.map(|key| run.count(&format!("/ledger/{key}")));
            assert_eq!(counts, [150, 50, 0, 0], "{engine}: {run}");
            assert!(run.has_note("bad-checksum") && !run.has_note("receiver-overrun"), "{run}");
        }
    }
}

/// One of any 65,535 has a checksum that looks as if an offload had left it unfinished.
#[test]
fn not_one_gets_through_and_the_threshold_fails() {
    let _lock = bed::lock_cpus();
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve("");
    router.filter("forward", &format!("meta l4proto udp {DAMAGE}"));
    for engine in ["xdp-copy", "xdp-count"] {
        let finished = near.run(&format!(
            "xdpbench tx --peer {} --rx-engine {engine} -l 200 --count 300k --max-loss 0 --json",
            Routed::FAR
        ));
        let run = finished.exits(3).only_run();
        assert_eq!(run.count("/receiver/packets"), 0, "{run}");
        assert!(run.has_note("bad-checksum") && !run.has_note("nothing-received"), "{run}");
    }
}

#[test]
fn the_check_can_be_switched_off_and_the_result_says_so() {
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve("");
    router.filter("forward", &format!("meta l4proto udp {DAMAGE}"));
    for engine in ["xdp-copy", "xdp-count"] {
        let run = near.tx(&format!(
            "--peer {} --rx-engine {engine} -l 200 --pps 10k --count 20 --verify-checksums=false",
            Routed::FAR
        ));
        assert_eq!(run.count("/receiver/packets"), 20, "{run}");
        assert_eq!(run["parameters"]["verify_checksums"], false);
        assert_eq!(run["receiver"]["setup"]["verifies_checksums"], false);
        assert!(run["ledger"].get("corrupt").is_none(), "{run}");
    }
}

#[test]
fn a_device_that_damages_every_packet_passes_no_test() {
    let lab = Lab::new(device::Kind::Router, 1);
    lab.on_forwarding(DAMAGE);
    let run = lab.tx("-l 200 --pps 10k --count 100 --drain 0.1");
    assert_eq!(["/ledger/received", "/ledger/corrupt"].map(|key| run.count(key)), [0, 100]);

    let flags =
        "--quick -t 0.05 --drain 0.05 --frame-size 256 --pps 1k --skip latency,loss,back-to-back";
    let run = lab.tester.run(&format!("xdpbench rfc2544 {} {flags} --json", lab.ports)).only_run();
    assert_eq!(run.number("/metric/value"), 0.0, "{run}");
    assert!(run.has_note("bad-checksum") && !run.has_note("tester-dropped"), "{run}");
}

#[test]
fn a_corrupt_request_gets_no_reply() {
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve("");
    router.filter(
        "forward",
        &format!("udp dport {PORT} @th,64,16 0xb5d9 numgen inc mod 2 == 0 {DAMAGE}"),
    );
    let flags =
        "-l 200 --pps 1k --count 40 --warmup 0 --engine xdp-copy --rx-engine xdp-copy --json";
    let run = near.ok(&format!("xdpbench rtt --peer {} {flags}", Routed::FAR)).only_run();
    assert_eq!(run.count("/sender/transactions"), 20, "{run}");
    assert!(run.has_note("bad-checksum"), "{run}");
}

/// Sockets leave their checksums unfinished on veth, so the damage does not show through them.
#[test]
fn neither_auto_nor_fastest_takes_an_engine_that_hides_the_damage() {
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve("");
    router.filter("forward", &format!("meta l4proto udp udp length 208 {DAMAGE}"));
    let flags = format!("--peer {} -l 200 --pps 500 --count 20 --json", Routed::FAR);
    let rtt = near.run(&format!("xdpbench rtt {flags} --warmup 0")).exits(1).only_run();
    let counts = ["/sender/transactions", "/receiver/bad_checksums"].map(|key| rtt.count(key));
    assert_eq!(counts, [0, 20], "{rtt}");
    assert!(!rtt.has_note("nothing-received") && !rtt.has_note("engine-failed"), "{rtt}");

    let tx = format!("xdpbench tx {flags} --engine fastest --rx-engine fastest --max-loss 0");
    let tx = near.run(&tx).exits(3).only_run();
    assert_eq!(["/ledger/received", "/ledger/corrupt"].map(|key| tx.count(key)), [0, 20], "{tx}");
}

#[test]
fn in_ipv4_a_checksum_of_zero_is_none() {
    let Pair { near, far } = Pair::new();
    let socket = near.enter(|| Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::UDP))).unwrap();
    let far_address = SocketAddr::new(FAR.parse().unwrap(), 0).into();
    for flags in ["--engine xdp-copy", "--engine xdp-count --verify-checksums", "--engine mmsg"] {
        let rx = far.listen(flags);
        for sequence in 0..5 {
            let stamp = Stamp { key: Key::new(Kind::Data, 0, 1), sequence, sent_ns: 0 };
            let header = [9, PORT, 24, u16::from(sequence >= 3)].map(u16::to_be_bytes).concat();
            socket.send_to(&[&header[..], &stamp.to_bytes()].concat(), &far_address).unwrap();
        }
        let run = rx.drain().only_run();
        let counts = ["/receiver/packets", "/receiver/bad_checksums"].map(|key| run.count(key));
        assert_eq!(counts, [3, 2], "{flags}");
    }
}

#[test]
fn a_checksum_that_was_left_to_the_nic_is_not_wrong() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("");
    near.ok("ethtool -K eth0 tx on");
    for peer in [FAR, bed::FAR_V6] {
        for engine in ["xdp-copy", "xdp-count"] {
            let run = near
                .tx(&format!("--peer {peer} --engine mmsg --rx-engine {engine} -l 133 --count 20"));
            assert_eq!(run.count("/receiver/packets"), 20, "{run}");
            assert!(!run.has_note("via-stack"), "{run}");
        }
    }
}

/// veth puts what is past 3520 bytes into a fragment.
#[test]
fn a_frame_in_several_buffers_is_checked_and_taken() {
    let Pair { near, far } = Pair::with_mtu(9000);
    let _server = far.serve("");
    for (engine, length) in [("xdp-copy", 3700), ("xdp-count", 8972)] {
        let run = near.tx(&format!(
            "--peer {FAR} --engine mmsg --rx-engine {engine} -l {length} --pps 10k --count 20"
        ));
        assert_eq!(run["receiver"]["setup"]["attach_mode"], "native");
        assert_eq!(run.count("/receiver/packets"), 20, "{run}");
        assert!(!run.has_note("via-stack"), "{run}");
    }
}
