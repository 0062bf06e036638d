//! Ranges of addresses and ports, as a router and a kernel socket see them.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use crate::bed::{self, FAR, FAR_V6, Host, Pair};
use crate::device::{Kind, Lab};
use crate::process::Json;

#[test]
fn the_router_sees_exactly_the_flows_that_were_asked_for() {
    for order in ["", "--seed 7 --workers 2"] {
        let lab = Lab::new(Kind::Router, 2);
        lab.tester
            .ok("sh -ec 'for last in 10 11 12; do ip address add 10.0.1.$last/24 dev p1; done'");
        lab.collect("ip saddr . ip daddr . udp sport . udp dport");
        let run = lab.tx(&format!(
            "--src-range 10.9.0.254-10.9.1.2 --dst-range 10.0.1.10-10.0.1.12 --src-ports 7-10 \
             --dst-ports 6000-6001 --count 120 --pps 10k --verify-checksums {order}"
        ));
        assert_eq!((run.count("/parameters/flows"), run.count("/receiver/packets")), (120, 120));
        let mut expected = BTreeSet::new();
        for source in ["0.254", "0.255", "1.0", "1.1", "1.2"] {
            for destination in 10..=12 {
                for ports in (7..=10).flat_map(|from| [6000, 6001].map(|to| format!("{from} {to}")))
                {
                    expected.insert(format!("10.9.{source} 10.0.1.{destination} {ports}"));
                }
            }
        }
        assert_eq!(lab.seen(), expected, "{order}");
    }
}

#[test]
fn a_kernel_socket_accepts_every_checksum_and_the_flow_changes_with_each_packet() {
    let Pair { near, far } = Pair::new();
    far.sysctl("ipv4/conf/all/rp_filter", "0");
    far.sysctl("ipv4/conf/eth0/rp_filter", "0");
    let socket = far.udp_socket();
    for (to, range) in [(FAR, "10.64.0.0/10"), (FAR_V6, "fd00:9::/64")] {
        let senders = |flags: &str| {
            near.tx(&format!(
                "--to {to} --src-range {range} --count 3000 --pps 20k --imix {flags}"
            ));
            let receive = |_| socket.recv_from(&mut [0; 1500]).unwrap().1;
            (0..3000).map(receive).collect::<Vec<SocketAddr>>()
        };
        let in_order = senders("--flows 1000");
        let distinct = BTreeSet::from_iter(in_order.iter().copied());
        assert_eq!(distinct.len(), 1000);
        let shuffled = senders("--flows 1000 --seed 1");
        assert_eq!(BTreeSet::from_iter(shuffled.iter().copied()), distinct);
        let rises = |all: &[SocketAddr]| all.windows(2).filter(|two| two[0] < two[1]).count();
        assert!(rises(&in_order) > 2900 && rises(&shuffled) < 1800);
        assert_eq!(BTreeSet::from_iter(senders("--flows 16777216 --seed 2")).len(), 3000);
    }
}

#[test]
fn loss_stays_exact_when_the_flows_spread_over_queues() {
    let _lock = bed::lock_cpus();
    let lab = Lab::new(Kind::Router, 4);
    // The router chooses its queue by the flow's hash, and one queue lags far behind the others.
    lab.on_forwarding("numgen inc mod 100 0 counter drop");
    lab.device.ok("sh -ec 'tc qdisc add dev d1 root handle 1: mq
        tc qdisc add dev d1 parent 1:1 tbf rate 2mbit burst 2000 limit 10mb'");
    for engine in ["xdp-copy", "xdp-count"] {
        let before = lab.device.filtered();
        let run = lab.tx(&format!("--flows 5000 --count 20000 --pps 40k --rx-engine {engine}"));
        assert_eq!(lab.device.filtered() - before, 200);
        let own = run.count("/ledger/receiver_nic") + run.count("/ledger/receiver_ring");
        assert_eq!(run.count("/receiver/lost"), 200 + own, "{run}");
        assert_eq!(run.count("/receiver/outside_window"), 0);
    }
}

#[test]
fn a_peer_counts_many_flows() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("");
    let run = near.tx(&format!("--peer {FAR} --flows 999 --count 2000 --pps 20k"));
    assert_eq!(run.count("/receiver/packets"), 2000);
    assert_eq!(run["parameters"]["src_ports"], "1024-2022");
}

#[test]
fn what_cannot_or_must_not_be_sent_is_refused() {
    let Pair { near, far } = Pair::new();
    far.filter("prerouting", "meta l4proto udp counter");
    let to = format!("--to {FAR} --allow-any-destination");
    for (flags, message) in [
        (format!("{to} --src-range 10.255.255.255-11.0.0.0"), "globally routable"),
        (format!("{to} --src-range 10.0.0.1-192.168.0.1"), "globally routable"),
        (format!("{to} --src-range ::ffff:10.0.0.1"), "globally routable"),
        (format!("{to} --src-range 240.0.0.0/4 --flows 9"), "broadcast"),
        (format!("{to} --src-range fd00::/120"), "the path is IPv4"),
        (format!("{to} --src-range 10.0.0.0/8 --src-ports 1-2"), "--flows"),
        (format!("{to} --flows 16777217"), "16,777,216"),
        (format!("{to} --flows 1M"), "--src-range"),
        (format!("{to} --flows 9 --src-ports 1-8"), "only 8"),
        (format!("{to} --flows 9 --streams 2"), "cannot be used with"),
        (format!("{to} --seed 9"), "--flows"),
        (format!("{to} --flows 9 --engine mmsg"), "cannot change the flow"),
        (format!("--peer {FAR} --dst-ports 1-9"), "one port"),
        (format!("--peer {FAR} --flows 9 --reverse"), "a peer sends only"),
    ] {
        near.run(&format!("xdpbench tx --pps 1k --count 1 {flags}")).exits(2).says(message);
    }
    assert_eq!(far.filtered(), 0);
    // A host with no link, which could send nothing if the guard failed.
    let line = "xdpbench tx --pps 1 --count 1 --dst-range 11.0.0.0/30 --allow-any-destination";
    Host::new().run(line).exits(2).says("no flag allows");
}
