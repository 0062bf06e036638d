//! Lost means that it did not arrive.

use rustix::process::Signal;

use crate::bed::{self, FAR, NOT_HELLO, PORT, Pair};
use crate::process::Json;

#[test]
fn a_batch_that_was_never_cut_counts_as_its_packets() {
    // A bridge has no native XDP.
    let [server, client] = bed::switched();
    let _server = server.serve("");
    for size in ["-l 16", "-l 100 --batch 3", "--imix"] {
        let run = client
            .tx(&format!("--peer 10.0.0.1 --engine gso --pps 20k --burst 48 --count 1200 {size}"));
        assert_eq!(run["receiver"]["setup"]["attach_mode"], "generic");
        assert_eq!(run.count("/receiver/packets"), 1200, "{run}");
        assert_eq!(run["receiver"]["bytes"], run["sender"]["bytes"]);
    }
}

#[test]
fn gso_at_a_jumbo_mtu_loses_nothing() {
    let Pair { near, far } = Pair::with_mtu(9001);
    near.ok("ethtool -K eth0 tx on tx-udp-segmentation on");
    let _server = far.serve("");
    let run = near.tx(&format!("--peer {FAR} --engine gso --pps 100k --count 5000"));
    assert_eq!(run.count("/receiver/lost"), 0, "{run}");
}

#[test]
fn control_packets_are_not_taken_for_lost_ones() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("--engine mmsg");
    far.filter("input", &format!("udp dport {PORT} {NOT_HELLO} counter"));
    near.filter("output", &format!("udp dport {PORT} numgen inc mod 10 == 0 drop"));
    let run = near.tx(&format!("--peer {FAR} --engine gso --count 5000 --pps 20k"));
    assert_eq!([run.count("/sender/packets"), run.count("/receiver/lost")], [far.filtered(), 0]);
    assert_eq!(run.count("/ledger/offered"), 5000);
}

#[test]
fn behind_its_own_shaper_a_senders_bytes_are_the_wires_or_absent() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("--engine mmsg");
    far.filter("input", &format!("udp dport {PORT} {NOT_HELLO} counter"));
    near.ok("tc qdisc add dev eth0 root tbf rate 10mbit burst 10k limit 50k");
    let run = near.tx(&format!("--peer {FAR} --engine gso --imix --pps 20k -t 0.5"));
    assert_eq!([run.count("/sender/packets"), run.count("/receiver/lost")], [far.filtered(), 0]);
    let bytes = run["sender"]["bytes"].as_u64();
    assert!(bytes.is_none_or(|bytes| bytes == run.count("/receiver/bytes")), "{run}");
}

#[test]
fn another_clients_drops_do_not_end_the_wait_for_a_slow_queue() {
    let bed::Routed { near, router, far } = bed::Routed::new();
    // The client's UDP takes a slow link of its own, so that the control connection does not wait.
    bed::join([(&router, "eth2"), (&far, "eth1")], 2, 1);
    router.ok("sh -ec 'ip rule add iif eth0 ipproto udp table 7; ip route add default via 10.0.2.2 table 7; tc qdisc add dev eth2 root tbf rate 320kbit burst 2k limit 1m'");
    let mut server = far.serve("--engine mmsg --workers 1");
    let peer = bed::Routed::FAR;
    let client = near.start_client(&format!("tx --peer {peer} --pps 20k --count 3000"));

    // This overruns the socket for about a tenth of the 4 s that the queue takes.
    server.pause();
    router.tx(&format!("--to {peer} --engine gso -l 1400 --pps max --count 12000"));
    server.signal(Signal::CONT);
    let run = client.finish().exits(0).only_run();
    assert!(far.counter("Udp", "RcvbufErrors") > 3000);
    assert!(run.count("/receiver/lost") < 1000, "{run}");
    assert_eq!(far.counter("Udp", "NoPorts"), 0, "the server closed its socket too soon");
}

#[test]
fn a_warm_up_with_a_peer_is_stamped_as_one() {
    for direction in ["", "--reverse"] {
        let bed::Routed { near, router, far } = bed::Routed::new();
        let _server = far.serve("");
        router.filter("forward", "meta l4proto udp @th,64,16 0xb5d8 counter");
        let run = near.tx(&format!(
            "--peer {} {direction} --pps 1k --count 50 --warmup 0.2",
            bed::Routed::FAR
        ));
        assert_eq!([run.count("/receiver/packets"), router.filtered()], [50; 2]);
    }
}

#[test]
fn a_receivers_warm_up_takes_none_of_the_test_for_foreign() {
    let Pair { near, far } = Pair::new();
    let rx = far.listen("--engine mmsg --warmup 0.2");
    near.tx(&format!("--to {FAR} --pps 50k -P 7 -t 1"));
    let run = rx.drain().only_run();
    assert!(run.count("/receiver/packets") > 0);
    assert_eq!(run.count("/receiver/foreign"), 0);
}
