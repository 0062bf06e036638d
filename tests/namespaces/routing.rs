//! Packets leave by the route that the kernel would take, and are received where they arrive.

use serde_json::Value;

use crate::bed::{self, ENGINES, FAR, Host, NOT_HELLO, PORT, Pair, Routed, join};
use crate::process::Json;

/// Asserts that every packet was received through AF_XDP on `iface`.
#[track_caller]
fn assert_received_on(run: &Value, iface: &str, count: u64) {
    assert_eq!(run["receiver"]["setup"]["iface"], iface, "{run}");
    assert_eq!(run["receiver"]["engine"], "xdp-copy");
    assert_eq!([run.count("/sender/packets"), run.count("/receiver/packets")], [count; 2]);
    assert!(run["receiver"]["via_stack"].is_null(), "{run}");
}

/// Two links between two hosts. Packets for 10.0.1.x go by eth1, and their replies come by eth0.
fn asymmetric() -> Pair {
    let pair = Pair::new();
    join([(&pair.near, "eth1"), (&pair.far, "eth1")], 1, 1);
    pair.far.ok("ip route add 10.0.1.1/32 via 10.0.0.1");
    for (host, iface) in [(&pair.near, "eth0"), (&pair.far, "eth1")] {
        host.sysctl("ipv4/conf/all/rp_filter", "0");
        host.sysctl(&format!("ipv4/conf/{iface}/rp_filter"), "0");
    }
    pair
}

#[test]
fn each_end_listens_where_packets_arrive_and_not_on_the_route_back() {
    let Pair { near, far } = asymmetric();
    let _server = far.serve("");
    let flags = "--peer 10.0.1.2 --pps 20k --count 2000 --json";
    let [forward, reverse] =
        near.ok(&format!("xdpbench tx --bidir {flags}")).runs().try_into().unwrap();
    assert_received_on(&forward, "eth1", 2000);
    assert_received_on(&reverse, "eth0", 2000);

    let rtt = near.ok("xdpbench rtt --peer 10.0.1.2 --count 100 --json").only_run();
    assert_eq!(rtt.count("/sender/transactions"), 100);
    assert!(!rtt["notes"].to_string().contains("via-stack"), "{rtt}");

    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("server.json");
    let mut server = far.spawn(&format!("xdpbench iperf3 -s -1 -o {}", file.display()));
    server.wait_until("listening", |server| server.stdout().contains("listening"));
    near.ok("xdpbench iperf3 -c 10.0.1.2 -u -l 100 -k 200 -b 2M");
    server.finish().exits(0);
    let result: Value = std::fs::read_to_string(file).unwrap().parse().unwrap();
    assert_eq!(result["runs"][0]["receiver"]["setup"]["iface"], "eth1");
    assert_eq!(result.count("/runs/0/receiver/packets"), 200);
}

#[test]
fn packets_that_get_past_the_program_are_counted() {
    // TCP comes by eth0, and every second datagram by eth1, as by Azure's synthetic path.
    let Pair { near, far } = Pair::new();
    join([(&near, "eth1"), (&far, "eth1")], 1, 1);
    far.sysctl("ipv4/conf/all/rp_filter", "0");
    far.sysctl("ipv4/conf/eth1/rp_filter", "0");
    near.ok(&format!("ip route add {FAR} via 10.0.1.2 table 7"));
    near.ok("ip rule add sport 49153 table 7");
    far.filter("input", &format!("iifname eth1 udp dport {PORT} {NOT_HELLO} counter"));
    let _server = far.serve("");
    let run = near.tx(&format!("--peer {FAR} --engine mmsg -P 2 --pps 20k --count 2000"));
    assert_eq!(run["receiver"]["engine"], "xdp-copy");
    assert_eq!([run.count("/receiver/packets"), run.count("/receiver/lost")], [2000, 0]);
    assert!(far.filtered() > 0 && far.filtered() < 2000);
    assert_eq!(run.count("/receiver/via_stack"), far.filtered());
    assert!(run.note("via-stack").contains("UDP socket"));
    assert_eq!(run["ledger"]["unaccounted"], 0);
    assert!(run.note("several-routes").contains("eth0"));
}

#[test]
fn a_port_that_another_program_holds_is_still_received_on() {
    let Pair { near, far } = Pair::new();
    let _owner = far.udp_socket();
    let rx = far.listen("--engine xdp-copy");
    near.tx(&format!("--to {FAR} --pps 20k --count 100"));
    let run = rx.drain().exits(0).only_run();
    assert_eq!(run.count("/receiver/packets"), 100);
    assert!(run.note("no-fallback-socket").contains("in use"));
}

#[test]
fn a_source_rule_chooses_the_nic_for_every_engine() {
    let Pair { near, far } = Pair::new();
    join([(&near, "eth1"), (&far, "eth1")], 1, 1);
    far.ok("ip address add 10.9.0.2/32 dev lo");
    near.ok("ip route add default via 10.0.1.2 table 7");
    near.ok("ip rule add from 10.0.1.1 table 7");
    far.filter("input", &format!("iifname eth1 udp dport {PORT} {NOT_HELLO} counter"));
    let _server = far.serve("");
    // First the main table has no route there, and then one by the other NIC.
    for route in ["true", "ip route add default via 10.0.0.2"] {
        near.ok(route);
        for engine in ENGINES {
            let flags =
                format!("--peer 10.9.0.2 --src 10.0.1.1 --engine {engine} --pps 20k --count 500");
            let before = far.filtered();
            let run = near.tx(&format!("{flags} --rx-engine mmsg"));
            assert_eq!(run["sender"]["setup"]["iface"], "eth1");
            assert_eq!(
                [run.count("/sender/packets"), far.filtered() - before],
                [500; 2],
                "{engine}"
            );
            assert_received_on(&near.tx(&format!("{flags} -R")), "eth1", 500);
        }
    }
    let mut server = far.spawn("xdpbench iperf3 -s -1 --engine mmsg -p 5399");
    server.wait_until("listening", |server| server.stdout().contains("listening"));
    let before = near.frames_out();
    near.ok("xdpbench iperf3 -c 10.9.0.2 -p 5399 -B 10.0.1.1 -u -l 100 -k 500 -b 10M");
    assert_eq!(near.frames_out(), before, "frames left by eth0");
}

#[test]
fn a_smaller_mtu_on_the_way_is_named() {
    for (to, flags) in [
        (Routed::FAR, "tx -l 1472 --pps 1k --engine xdp-copy"),
        (Routed::FAR, "tx -l 1472 --pps 1k --engine mmsg"),
        (Routed::FAR, "tx --imix --pps 1k"),
        (Routed::FAR, "rtt -l 1472"),
        (Routed::FAR_V6, "tx -l 1452 --pps 1k"),
    ] {
        let Routed { near, router, far } = Routed::new();
        router.ok("ip link set eth1 mtu 1300");
        let _server = far.serve("");
        // The first time a router has to say so, and the second time it is known.
        for _ in 0..2 {
            near.run(&format!("xdpbench {flags} --peer {to} -t 1")).exits(1).says("MTU of 1300");
        }
    }
}

#[test]
fn an_interface_is_found_by_its_altname() {
    let Pair { near, far } = Pair::new();
    near.ok("ip link property add dev eth0 altname enp0s31f6-a-long-altname");
    let run = near.tx("--iface enp0s31f6-a-long-altname --pps 10k --count 7");
    assert_eq!((run["sender"]["setup"]["iface"].as_str(), far.frames_in()), (Some("eth0"), 7));
}

#[test]
fn a_receiver_can_join_a_group() {
    for (engine, group) in [("mmsg", "239.9.9.9"), ("xdp-copy", "239.9.9.9"), ("mmsg", "ff05::9")] {
        let Pair { near, far } = Pair::with_queues(2);
        let rx = far.listen(&format!("--engine {engine} --join {group}"));
        near.tx(&format!(
            "--to {group} --iface eth0 --allow-any-destination --pps 10k --count 100"
        ));
        let run = rx.drain().exits(0).only_run();
        assert_eq!([run.count("/receiver/packets"), run.count("/receiver/duplicates")], [100, 0]);
    }
    Host::new().run("xdpbench rx --join 10.0.0.1").exits(2).says("multicast address");
}

#[test]
fn a_test_to_this_hosts_own_address_says_that_no_nic_was_used() {
    let Pair { near, far: _far } = Pair::new();
    let _server = near.serve("");
    for command in ["tx --pps 1k", "rtt", "tcp"] {
        let run =
            near.ok(&format!("xdpbench {command} --peer 10.0.0.1 --count 5 --json")).only_run();
        assert!(run.note("no-nic").contains("no NIC was used"));
    }
    assert_eq!(near.frames_out(), 0);
}

#[test]
fn a_cpu_outside_the_inherited_affinity_can_be_named() {
    let Pair { near, far: _far } = Pair::new();
    let [first, second] = bed::cpus();
    let flags = format!("--iface eth0 --cpus {second} --pps 10k --count 7 --json");
    let run = near.ok(&format!("taskset -c {first} xdpbench tx {flags}")).only_run();
    assert_eq!(run["sender"]["workers"][0]["cpu"], second);
}
