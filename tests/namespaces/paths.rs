//! Where frames are addressed.

use crate::bed::{FAR_MAC, Pair, Routed};
use crate::process::Json;

#[test]
fn with_no_destination_frames_go_to_the_interfaces_own_address() {
    let Pair { near, far } = Pair::new();
    far.ok("ip address add 198.19.0.1/32 dev eth0");
    let capture = far.capture(1);
    let tx = near.ok("xdpbench tx --iface eth0 -l 16 --pps 5M -t 0.3 --interval 0.1");
    let tx = tx.says("own MAC address").says("auto chose xdp-copy");
    for shown in ["pps", "bit/s payload", "dropped"] {
        assert!(tx.stdout.contains(shown), "{}", tx.stdout);
    }
    let frame = capture.finish().stdout;
    let own = "02:00:00:00:00:01 > 02:00:00:00:00:01";
    for part in [own, "length 60", "ttl 1,", "> 198.19.0.1.5301", "udp sum ok", "(17), length 44"] {
        assert!(frame.contains(part), "no {part:?} in {frame}");
    }
}

#[test]
fn the_destination_is_enough_to_find_a_cold_gateway() {
    let Routed { near, router: _router, far } = Routed::new();
    let socket = far.udp_socket();
    let v4 = (Routed::FAR, "10.0.0.1");
    let v6 = (Routed::FAR_V6, "fd00::1");
    for ((to, source), has_link_local) in [(v4, false), (v6, false), (v6, true)] {
        if has_link_local {
            near.ok("ip address add fe80::1/64 dev eth0 nodad");
        }
        near.ok("ip neighbour flush dev eth0 nud all");
        let run = near.tx(&format!("--to {to} --pps 1 --count 1 -t 0.2"));
        assert_eq!(run["sender"]["engine"], "xdp-copy");
        assert_eq!(run["sender"]["setup"]["destination_mac"], FAR_MAC);
        let (_, from) = socket.recv_from(&mut [0; 16]).unwrap();
        assert_eq!(from.ip().to_canonical().to_string(), source);
    }
}

#[test]
fn source_and_mac_address_can_be_given_in_place_of_a_route() {
    let Pair { near, far } = Pair::new();
    far.ok("ip address add 10.9.0.2/32 dev eth0");
    far.filter("input", "ip saddr 10.0.0.77 ip daddr 10.9.0.2 udp dport 9 counter drop");
    let path = format!("--to 10.9.0.2:9 --iface eth0 --src 10.0.0.77 --dst-mac {FAR_MAC}");
    let run = near.tx(&format!("{path} --pps max --count 7"));
    assert_eq!((run.count("/sender/packets"), far.filtered()), (7, 7));
}
