//! What a test between two ports reads: a device's ARP and ICMP frames, and ranges as typed.
#![no_main]

use std::net::SocketAddr;

use xdpbench::packet::flows::{FlowRanges, MAX_FLOWS};
use xdpbench::packet::neighbour::{self, Message, Station};
use xdpbench::packet::range::AddressRange;

libfuzzer_sys::fuzz_target!(|input: (&[u8], &str, &str, Option<u64>, u32)| {
    let (frame, addresses, ports, seed, position) = input;
    if let Some(Message::Request { from, target }) = neighbour::parse(frame) {
        let own = Station { mac: from.mac, ip: target };
        if let Some(reply) = neighbour::reply(own, from) {
            assert_eq!(neighbour::parse(&reply), Some(Message::Reply(own)));
        }
    }
    let Ok(range) = addresses.parse::<AddressRange>() else { return };
    assert_eq!(range.to_string().parse(), Ok(range));
    let ranges = FlowRanges {
        sources: Some(range),
        source_ports: ports.parse().ok(),
        seed,
        ..FlowRanges::default()
    };
    let count = ranges.combinations().min(MAX_FLOWS.into()) as u32;
    let end = SocketAddr::new(range.first, 9);
    let flows = FlowRanges { count, ..ranges }.between(end, end);
    assert!(range.contains(flows.at(position % count).addresses(flows.is_ipv4)[0]));
});
