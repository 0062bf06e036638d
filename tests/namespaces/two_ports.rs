//! Out of one port, through a device, and back in at another.

use serde_json::Value;

use crate::bed::{self, Host, PUNCTUAL, UNPRIVILEGED};
use crate::device::{Kind, Lab};
use crate::process::Json;

fn counts(run: &Value) -> [u64; 3] {
    ["/sender/packets", "/receiver/packets", "/receiver/lost"].map(|key| run.count(key))
}

fn settings(host: &Host) -> String {
    host.ok("sh -c 'ip route show table all; ip -brief link; sysctl net.ipv4.conf'").stdout
}

#[test]
fn a_rule_that_drops_one_in_ten_gives_exactly_that_loss_and_netfilter_is_named() {
    for kind in [Kind::Router, Kind::Bridge, Kind::Masquerading] {
        let lab = Lab::new(kind, 1);
        lab.on_forwarding("numgen inc mod 10 0 counter drop");
        let before = settings(&lab.tester);
        let run = lab.tx("--count 2000 --pps 20k --drain 0.2 --drop-reasons --verify-checksums");
        assert_eq!(counts(&run), [2000, 1800, 200], "{kind:?}: {run}");
        assert_eq!((lab.device.filtered(), run.count("/ledger/unaccounted")), (200, 200));
        assert_eq!(run["receiver"]["drop_reasons"], serde_json::json!({ "NETFILTER_DROP": 200 }));
        assert_eq!(run["parameters"]["path"], "two-ports");
        assert!(!run.has_note("not-learned"), "{run}");
        assert_eq!(settings(&lab.tester), before);
    }
}

#[test]
fn ports_without_addresses_answer_the_router_in_both_directions_and_ip_versions() {
    for [source, to, gateway, back] in [
        ["10.0.0.7", "10.0.1.7", "10.0.0.2", "10.0.1.2"],
        ["fd00::7", "fd00:1::7", "fd00::2", "fd00:1::2"],
    ] {
        let lab = Lab::new(Kind::Router, 1);
        lab.keep_off_the_ports(&[source, to]);
        lab.on_forwarding("counter");
        let runs = lab.tester.ok(&format!(
            "xdpbench tx --iface p0 --rx-iface p1 --gateway {gateway} --rx-gateway {back} \
             --src {source} --to {to} --bidir --count 500 --pps 10k --json"
        ));
        let runs = runs.runs();
        assert_eq!([&runs[0]["role"], &runs[1]["role"]], ["forward", "reverse"]);
        for run in &runs {
            assert_eq!(counts(run), [500, 500, 0], "{run}");
            assert_eq!(run["latency"]["one_way"], true);
        }
        assert_eq!(lab.device.filtered(), 1000);
    }
}

#[test]
fn a_switch_needs_no_address_and_learns_the_receiving_port() {
    let lab = Lab::new(Kind::Bridge, 1);
    lab.keep_off_the_ports(&["198.18.0.1", "198.19.0.1"]);
    let run = lab.tx("--count 500 --pps 10k --rx-engine xdp-count");
    assert_eq!(counts(&run), [500, 500, 0]);
    assert!(run.count("/latency/samples") > 0);
    let learned = lab.device.ok("bridge fdb show br switch dynamic").stdout;
    assert!(learned.contains("02:00:00:00:01:01 dev d1"), "{learned}");
}

#[test]
fn timed_the_time_in_a_full_queue_shows_in_the_latency_whatever_the_clocks_offset() {
    let lab = Lab::new(Kind::Router, 1);
    // The queue holds 100 frames of 1000 bytes, and passes one per millisecond.
    lab.device.ok("tc qdisc add dev d1 root tbf rate 8mbit burst 5000 limit 100000");
    let tx = format!("{PUNCTUAL} xdpbench tx {} -l 958 --pps 2k -t 0.6 --json", lab.ports);
    for launcher in ["", "unshare --time --fork --kill-child --monotonic 1001"] {
        let run = lab.tester.ok(&format!("{launcher} {tx}")).only_run();
        run.assert_within("/latency/p50_ns", 96e6..=104e6);
        run.assert_within("/latency/min_ns", 0.0..=1e6);
        run.assert_within("/latency/resolution_ns", 0.0..=1e6);
        assert_eq!(run.sum("/latency/histogram", "count"), run.count("/latency/samples"));
    }
}

#[test]
fn of_a_batch_only_a_packet_that_is_sent_alone_is_timed() {
    let lab = Lab::new(Kind::Bridge, 1);
    let run = lab.tx("--pps 1k --burst 200 --count 1000");
    assert_eq!(counts(&run), [1000, 1000, 0]);
    // The first of each burst, and the next if the first call takes long.
    assert!((5..100).contains(&run.count("/latency/samples")), "{run}");
}

#[test]
fn frame_sizes_and_shares_of_the_link_are_those_on_the_wire() {
    let lab = Lab::new(Kind::Bridge, 1);
    lab.on_forwarding("counter");
    let flags = "--frame-size 64,1518 --pps 50% --link-speed 100M --count 100 --json";
    let runs = lab.tester.ok(&format!("xdpbench tx {} {flags}", lab.ports)).runs();
    for (run, (length, pps)) in runs.iter().zip([(18, 74_404.76), (1472, 4063.72)]) {
        assert_eq!(run.count("/parameters/length"), length);
        assert!((run.number("/parameters/pps") - pps).abs() < 0.01, "{run}");
    }
    // nftables counts from the IP header.
    let rules = lab.device.ok("nft list ruleset").stdout;
    assert!(
        rules.contains(&format!("packets 200 bytes {}", 100 * (64 + 1518 - 2 * 18))),
        "{rules}"
    );
}

#[test]
fn search_finds_a_policer_between_the_ports() {
    let _lock = bed::lock_trials();
    let lab = Lab::new(Kind::Router, 1);
    lab.device.police(1000, 6);
    let flags = "--pps 1500 -t 0.25 --trials 3 --drain 30ms --max-loss 0";
    let run = lab.tester.trials(&format!("search {} {flags}", lab.ports)).only_run();
    assert_eq!(run["search"]["goals"][0]["limited_by"], "path", "{run}");
    // The bucket adds 24 packets per second to a trial.
    run.assert_within("/metric/value", 980.0..=1030.0);
}

#[test]
fn a_router_without_its_gateway_is_pointed_out() {
    let lab = Lab::new(Kind::Router, 1);
    let run = lab.tester.tx("--iface p0 --rx-iface p1 --count 10 --pps 1k --drain 10ms");
    assert_eq!(counts(&run), [10, 0, 10]);
    assert!(run.note("not-learned").contains("--gateway"));
    assert!(run["latency"].is_null());
}

#[test]
fn each_mistake_gets_one_message_and_nothing_is_sent() {
    let lab = Lab::new(Kind::Router, 1);
    lab.device.filter("prerouting", "meta l4proto { udp, icmp } counter");
    lab.tester.ok("sh -ec 'ip link add p2 type veth; ip link set p1 mtu 1400'");
    let ports = &lab.ports;
    for (flags, status, message) in [
        ("--iface p0 --rx-iface p2".into(), 1, "p2 is down"),
        ("--iface p0 --rx-iface p0".into(), 2, "the same port"),
        ("--rx-iface p1".into(), 2, "--iface"),
        (
            "--iface p0 --rx-iface p1 --gateway 10.0.0.9".into(),
            1,
            "gateway 10.0.0.9 does not answer ARP",
        ),
        (format!("{ports} --bidir"), 2, "--rx-gateway"),
        (format!("{ports} --to fd00:1::1"), 2, "different IP versions"),
        (format!("{ports} --frame-size 64,1518"), 1, "use --frame-size 1418 or less"),
        (format!("{ports} --frame-size 63"), 2, "from 64"),
        (format!("{ports} --pps 50%"), 2, "--link-speed"),
        (format!("{ports} --engine mmsg"), 2, "a socket cannot send"),
        (format!("{ports} --rx-engine mmsg"), 2, "a socket receives only"),
        (format!("{ports} --rx-engine xdp-count --drop-reasons"), 2, "another --rx-engine"),
        (format!("{ports} --src-range 10.1.0.9-10.1.0.1"), 2, "reversed"),
        (format!("{ports} --dst-ports ''"), 2, "write a range"),
        (format!("{ports} --peer 10.0.0.2"), 2, "cannot be used with"),
    ] {
        let flags: String = flags;
        let refused = lab.tester.run(&format!("xdpbench tx --pps 1k --count 1 {flags}"));
        let refused = refused.exits(status).says(message);
        assert_eq!(refused.stderr.matches("error:").count(), 1, "{}", refused.stderr);
    }
    let line = format!("{UNPRIVILEGED} xdpbench tx {ports} --pps 1k");
    lab.tester.run(&line).exits(1).says("--cap-add NET_RAW");
    assert_eq!(lab.device.filtered(), 0);
}
