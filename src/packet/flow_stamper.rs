//! Stamps frames whose flow changes with every packet.
//!
//! A checksum is the negative of the data's sum, so a flow's checksums are the first flow's less
//! the sum of its offsets. Those sums are worked out for a block of flows at once.

use super::flows::{BLOCK_LEN, Field, Flows, Offsets};
use super::frame::{HEAD_LEN, Template, patch_checksum};
use super::payload::Header;
use abi::UDP_HEADER_LEN;

/// The window of a frame that is written starts this far before its UDP header, at IPv6's source
/// address. With IPv4 it covers the whole IP header.
pub const BEFORE_UDP: usize = 32;
pub type Window = [u8; BEFORE_UDP + HEAD_LEN];

const IPV4_CHECKSUM: usize = BEFORE_UDP - 10;
const UDP_CHECKSUM: usize = BEFORE_UDP + 6;
const STAMP: usize = BEFORE_UDP + UDP_HEADER_LEN;

/// One worker's way through the flows. Each stage starts it again, as far on as its first number.
#[derive(Debug, Clone)]
pub struct FlowCursor {
    flows: Flows,
    start: u32,
    /// The stamps' key in the present stage.
    head: u64,
    /// That of the first flow, without its ports.
    address_sum: u16,
    block: Block,
    /// How many of the block's flows were sent, and the position of the next block.
    used: usize,
    next_position: u32,
}

#[derive(Debug, Clone)]
struct Block {
    offsets: Offsets,
    /// These are in the wire's byte order, in which a one's-complement sum holds too.
    ipv4_addresses: [[u32; BLOCK_LEN]; 2],
    ports: [u32; BLOCK_LEN],
    /// What each flow adds to the IP header's sum. With its place in the block, to UDP's checksum.
    ip_sums: [u16; BLOCK_LEN],
    udp_checksums: [u16; BLOCK_LEN],
}

/// Stamps the rest of a block.
pub struct FlowStamper<'a> {
    block: &'a Block,
    index: usize,
    addresses: [u128; 2],
    next: Header,
    /// The first flow's, for a packet at the start of the block.
    ip_sum: u16,
    udp_checksum: u16,
}

/// One's-complement addition. The sum is 0 only if both are.
#[inline(always)]
fn add(one: u16, other: u16) -> u16 {
    let (sum, carry) = one.overflowing_add(other);
    sum + u16::from(carry)
}

#[inline(always)]
fn fold(sum: u32) -> u16 {
    let sum = (sum & 0xFFFF) + (sum >> 16);
    (sum + (sum >> 16)) as u16
}

impl FlowCursor {
    pub fn new(flows: Flows, start: u32) -> Self {
        let addresses = [Field::Source, Field::Destination].map(|field| flows.first().get(field));
        let address_sum = addresses.map(|address| (address % 0xFFFF) as u16);
        let block = Block {
            offsets: [[0; _]; _],
            ipv4_addresses: [[0; _]; _],
            ports: [0; _],
            ip_sums: [0; _],
            udp_checksums: [0; _],
        };
        let address_sum = add(address_sum[0], address_sum[1]);
        Self { flows, start, head: 0, address_sum, block, used: BLOCK_LEN, next_position: start }
    }

    pub fn is_ipv4(&self) -> bool {
        self.flows.is_ipv4
    }

    /// How many flows a stamper from the packet `next` on has. With none, call [`Self::refill`].
    #[inline(always)]
    pub fn ready(&mut self, next: Header) -> usize {
        if std::mem::replace(&mut self.head, next.head) != next.head {
            let position = u64::from(self.start) + next.tail / next.step;
            self.next_position = (position % u64::from(self.flows.count)) as u32;
            self.used = BLOCK_LEN;
        }
        BLOCK_LEN - self.used
    }

    #[inline(always)]
    pub fn refill(&mut self) {
        let Block { offsets, ipv4_addresses, ports, ip_sums, udp_checksums } = &mut self.block;
        self.flows.fill(self.next_position, offsets);
        for field in [Field::Source, Field::Destination] {
            let first = self.flows.first().get(field) as u32;
            let all = ipv4_addresses[field as usize].iter_mut().zip(&offsets[field as usize]);
            all.for_each(|(address, &offset)| *address = first.wrapping_add(offset).to_be());
        }
        let first = self.flows.first().ports();
        let first = u32::from(first.source) << 16 | u32::from(first.destination);
        for index in 0..BLOCK_LEN {
            let of = |field: Field| offsets[field as usize][index];
            let addresses = of(Field::Source) + of(Field::Destination);
            let (source, destination) = (of(Field::SourcePort), of(Field::DestinationPort));
            ports[index] = (first + (source << 16) + destination).to_be();
            ip_sums[index] = fold(addresses).to_be();
            udp_checksums[index] = !fold(addresses + source + destination + index as u32).to_be();
        }
        self.next_position = (self.next_position + BLOCK_LEN as u32) % self.flows.count;
        self.used = 0;
    }

    /// `template` has no addresses.
    #[inline(always)]
    pub fn stamper(&self, template: &Template, next: Header) -> FlowStamper<'_> {
        let first = self.flows.first();
        let without_addresses = template.stamper(first.ports(), next).checksum();
        let udp_checksum = patch_checksum(without_addresses, [self.address_sum.into()]);
        let blank = &template.bytes[template.udp_offset - BEFORE_UDP + IPV4_CHECKSUM..];
        FlowStamper {
            block: &self.block,
            index: self.used,
            addresses: [Field::Source, Field::Destination].map(|field| first.get(field)),
            next,
            ip_sum: add(!u16::from_be_bytes([blank[0], blank[1]]), self.address_sum).to_be(),
            udp_checksum: add(udp_checksum, self.used as u16).to_be(),
        }
    }

    #[inline(always)]
    pub fn advance(&mut self, packets: usize) {
        self.used += packets;
    }
}

impl FlowStamper<'_> {
    /// Writes the next packet over a copy of the template.
    #[inline(always)]
    pub fn stamp<const IS_IPV4: bool>(&mut self, window: &mut Window) {
        let (block, index) = (self.block, self.index % BLOCK_LEN);
        let mut write =
            |at: usize, bytes: &[u8]| window[at..][..bytes.len()].copy_from_slice(bytes);
        for (end, first) in self.addresses.into_iter().enumerate() {
            match IS_IPV4 {
                true => {
                    write(
                        BEFORE_UDP - 8 + 4 * end,
                        &block.ipv4_addresses[end][index].to_ne_bytes(),
                    );
                }
                false => {
                    write(16 * end, &(first + u128::from(block.offsets[end][index])).to_be_bytes());
                }
            }
        }
        if IS_IPV4 {
            write(IPV4_CHECKSUM, &(!add(self.ip_sum, block.ip_sums[index])).to_ne_bytes());
        }
        write(BEFORE_UDP, &block.ports[index].to_ne_bytes());
        write(UDP_CHECKSUM, &add(self.udp_checksum, block.udp_checksums[index]).to_ne_bytes());
        write(STAMP, &self.next.to_bytes());
        self.next = self.next.after(1);
        self.index += 1;
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use etherparse::{PacketBuilder, PacketBuilderStep, UdpHeader};
    use proptest::prelude::*;

    use super::*;
    use crate::packet::flows::{Flow, FlowRanges};
    use crate::packet::frame::Headers;
    use crate::packet::mac::Mac;
    use crate::packet::payload::Format;
    use crate::packet::range::{Range, to_address};
    use abi::stamp::{Key, Kind};

    /// The same frame's builder, by a library.
    fn reference(flow: Flow, is_ipv4: bool) -> PacketBuilderStep<UdpHeader> {
        let [source, destination] =
            [Field::Source, Field::Destination].map(|field| flow.get(field));
        let link = PacketBuilder::ethernet2([2; 6], [4; 6]);
        let ip = match is_ipv4 {
            true => {
                link.ipv4((source as u32).to_be_bytes(), (destination as u32).to_be_bytes(), 64)
            }
            false => link.ipv6(source.to_be_bytes(), destination.to_be_bytes(), 64),
        };
        ip.udp(flow.ports().source, flow.ports().destination)
    }

    fn check(ranges: FlowRanges, is_ipv4: bool, packets: u32, batch: u32) {
        let zero = to_address(0, is_ipv4);
        let headers = Headers {
            source_mac: Mac([2; 6]),
            destination_mac: Mac([4; 6]),
            vlan: None,
            source: zero,
            destination: zero,
            dscp: 0,
            ttl: 64,
        };
        let template = Template::new(&headers, 18).unwrap();
        let flows = ranges.between(SocketAddr::new(zero, 9), SocketAddr::new(zero, 7));
        let start = flows.count / 2;
        let mut cursor = FlowCursor::new(flows, start);
        let mut frame = template.bytes.clone();
        let mut number = 0;
        while number < packets {
            let first = Format::Stamp.header(Key::new(Kind::Data, 1, 7), number.into(), 12_345);
            if cursor.ready(first) == 0 {
                cursor.refill();
            }
            let count = batch.min(cursor.ready(first) as u32);
            let mut stamper = cursor.stamper(&template, first);
            for index in 0..count {
                let window = frame[template.udp_offset - BEFORE_UDP..].first_chunk_mut().unwrap();
                if is_ipv4 {
                    stamper.stamp::<true>(window);
                } else {
                    stamper.stamp::<false>(window);
                }
                let flow = flows.at((start + number + index) % flows.count);
                let payload = [&first.after(index).to_bytes()[..], &[0; 2]].concat();
                let mut expected = Vec::new();
                reference(flow, is_ipv4).write(&mut expected, &payload).unwrap();
                assert_eq!(frame, expected, "packet {} of {ranges:?}", number + index);
            }
            cursor.advance(count as usize);
            number += count;
        }
    }

    #[test]
    fn the_last_of_the_most_flows_are_divided_exactly() {
        for ports in ["1-1", "1-3", "1-4093", "1-65535"] {
            let ranges = FlowRanges {
                sources: "10.0.0.0/8".parse().ok(),
                source_ports: ports.parse().ok(),
                count: crate::packet::flows::MAX_FLOWS,
                seed: Some(1),
                ..FlowRanges::default()
            };
            check(ranges, true, 5000, 64);
        }
    }

    #[test]
    fn both_checksums_wrap_and_an_ipv6_address_carries() {
        for (sources, is_ipv4) in [("10.0.0.0/8", true), ("fd00::fffe:0-fd00::2:0:0", false)] {
            let ranges = FlowRanges {
                sources: sources.parse().ok(),
                count: 200_001,
                ..FlowRanges::default()
            };
            check(ranges, is_ipv4, 140_000, 1000);
        }
    }

    proptest! {
        #[test]
        fn every_frame_is_the_one_that_a_library_builds(
            is_ipv4: bool, firsts: [u16; 4], lengths in [1..9_u16, 1..9, 1..9, 1..9],
            seed: Option<u64>, batch in 1..70_u32,
        ) {
            let ports = |index: usize| {
                let first = firsts[index].min(u16::MAX - 9);
                Range { first, last: first + lengths[index] - 1 }
            };
            let addresses = |index: usize| {
                let [first, last] = [ports(index).first, ports(index).last]
                    .map(|low| to_address((0xFD << 120) + 0x0A00_FF00 + u128::from(low), is_ipv4));
                Some(Range { first, last })
            };
            let ranges = FlowRanges {
                sources: addresses(0),
                destinations: addresses(1),
                source_ports: Some(ports(2)),
                destination_ports: Some(ports(3)),
                count: lengths.into_iter().map(u32::from).product(),
                seed,
            };
            check(ranges, is_ipv4, 300, batch);
        }
    }
}
