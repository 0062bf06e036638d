//! Stamps frames whose flow changes with every packet.
//!
//! Consecutive flows differ by one in a single field, so both checksums fall by a fixed step. Until
//! one of those bytes carries, the next packet's headers are the last one's plus a constant. Only
//! then are they worked out in full.

use super::flows::{Field, Flows};
use super::frame::{HEAD_LEN, Template, patch_checksum};
use super::payload::Header;
use abi::UDP_HEADER_LEN;

/// The window of a frame that is written starts this far before its UDP header, at IPv6's source
/// address. With IPv4 it covers the whole IP header.
pub const BEFORE_UDP: usize = 32;
const WINDOW_LEN: usize = BEFORE_UDP + HEAD_LEN;
const WORDS: usize = WINDOW_LEN / 8;

const IPV4_CHECKSUM: usize = BEFORE_UDP - 10;
const UDP_CHECKSUM: usize = BEFORE_UDP + 6;
/// The low byte of the stamp's sequence number.
const SEQUENCE: usize = BEFORE_UDP + UDP_HEADER_LEN + 11;

/// One worker's way through the flows. Each stage starts it again, as far on as its first number.
#[derive(Debug, Clone)]
pub struct FlowCursor {
    flows: Flows,
    start: u32,
    position: u32,
    /// The stamps' key in the present stage.
    head: u64,
}

/// Stamps packets that follow from each other by fixed steps.
#[derive(Clone)]
pub struct FlowStamper {
    /// How many it can take.
    packets: u32,
    /// The next packet's window, as little-endian words.
    window: [u64; WORDS],
    steps: [u64; WORDS],
}

impl FlowCursor {
    pub fn new(flows: Flows, start: u32) -> Self {
        Self { flows, start, position: start, head: 0 }
    }

    /// Stamps up to `most` packets from `first` on, and returns how many. `submit` gets a stamper
    /// and a number of packets, and returns how many it has taken. `template` has no addresses.
    #[inline(always)]
    pub fn stamp(
        &mut self,
        template: &Template,
        first: Header,
        most: u32,
        mut submit: impl FnMut(FlowStamper, u32) -> u32,
    ) -> u32 {
        if std::mem::replace(&mut self.head, first.head) != first.head {
            self.position = ((u64::from(self.start) + first.tail / first.step)
                % u64::from(self.flows.count)) as u32;
        }
        let mut stamped = 0;
        while stamped < most {
            let stamper = self.stamper(template, first.after(stamped));
            let offered = stamper.packets.min(most - stamped);
            let taken = submit(stamper, offered);
            stamped += taken;
            self.position += taken;
            if self.position == self.flows.count {
                self.position = 0;
            }
            if taken < offered {
                break;
            }
        }
        stamped
    }

    #[inline(always)]
    fn stamper(&self, template: &Template, first: Header) -> FlowStamper {
        let (flow, consecutive) = self.flows.at(self.position);
        let (source, destination) = (flow.get(Field::Source), flow.get(Field::Destination));
        let mut of_stream = template.stamper(flow.ports(), first);
        let mut window = [0; WINDOW_LEN];
        window.copy_from_slice(&template.bytes[template.udp_offset - BEFORE_UDP..][..WINDOW_LEN]);
        let without_addresses = of_stream.checksum();
        if let Some(udp) = window.last_chunk_mut() {
            of_stream.stamp(udp);
        }
        let udp_checksum = if self.flows.is_ipv4 {
            let addresses = [source as u32, destination as u32];
            window[BEFORE_UDP - 8..BEFORE_UDP]
                .copy_from_slice(addresses.map(u32::to_be_bytes).as_flattened());
            let checksum = u16::from_be_bytes([window[IPV4_CHECKSUM], window[IPV4_CHECKSUM + 1]]);
            // IP writes a checksum of zero as 0, where UDP writes 0xFFFF.
            let checksum = patch_checksum(checksum, addresses) % 0xFFFF;
            window[IPV4_CHECKSUM..][..2].copy_from_slice(&checksum.to_be_bytes());
            patch_checksum(without_addresses, addresses)
        } else {
            window[..BEFORE_UDP]
                .copy_from_slice([source, destination].map(u128::to_be_bytes).as_flattened());
            [source, destination].into_iter().fold(without_addresses, |sum, address| {
                patch_checksum(sum, [0, 32, 64, 96].map(|bits| (address >> bits) as u32))
            })
        };
        window[UDP_CHECKSUM..][..2].copy_from_slice(&udp_checksum.to_be_bytes());

        let mut stamper = FlowStamper {
            packets: consecutive,
            window: std::array::from_fn(|word| u64::from_le_bytes(window.as_chunks().0[word])),
            steps: [0; WORDS],
        };
        let field = match self.flows.fastest() {
            Field::Source if self.flows.is_ipv4 => BEFORE_UDP - 5,
            Field::Source => BEFORE_UDP - 17,
            Field::Destination => BEFORE_UDP - 1,
            Field::SourcePort => BEFORE_UDP + 1,
            Field::DestinationPort => BEFORE_UDP + 3,
        };
        for rising in [field, SEQUENCE] {
            stamper.step(rising, 1, 256 - u32::from(window[rising]));
        }
        if self.flows.is_ipv4 && field < BEFORE_UDP {
            stamper.step(IPV4_CHECKSUM + 1, -1, u32::from(window[IPV4_CHECKSUM + 1]) + 1);
        }
        // One for the field, and one for the sequence number. It stops short of a checksum of 0.
        stamper.step(UDP_CHECKSUM + 1, -2, u32::from(window[UDP_CHECKSUM + 1]).div_ceil(2).max(1));
        stamper
    }
}

impl FlowStamper {
    /// Has the byte at `offset` change by `step` with every packet, for at most `packets`.
    #[inline(always)]
    fn step(&mut self, offset: usize, step: i64, packets: u32) {
        let word = &mut self.steps[offset / 8];
        *word = word.wrapping_add_signed(step << (offset % 8 * 8));
        self.packets = self.packets.min(packets);
    }

    /// Writes the next packet over a copy of the template.
    #[inline(always)]
    pub fn stamp(&mut self, window: &mut [u8; WINDOW_LEN]) {
        let words = self.window.iter_mut().zip(self.steps);
        for (bytes, (word, step)) in window.as_chunks_mut().0.iter_mut().zip(words) {
            *bytes = word.to_le_bytes();
            *word = word.wrapping_add(step);
        }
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
        for number in (0..packets).step_by(batch as usize) {
            let first = Format::Stamp.header(Key::new(Kind::Data, 1, 7), number.into(), 12_345);
            let mut indices = 0..batch;
            let stamped = cursor.stamp(&template, first, batch, |mut stamper, packets| {
                for index in indices.by_ref().take(packets as usize) {
                    stamper.stamp(
                        frame[template.udp_offset - BEFORE_UDP..].first_chunk_mut().unwrap(),
                    );
                    let (flow, _) = flows.at((start + number + index) % flows.count);
                    let payload = [&first.after(index).to_bytes()[..], &[0; 2]].concat();
                    let mut expected = Vec::new();
                    reference(flow, is_ipv4).write(&mut expected, &payload).unwrap();
                    assert_eq!(frame, expected, "packet {} of {ranges:?}", number + index);
                }
                packets
            });
            assert_eq!((stamped, indices.len()), (batch, 0));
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
