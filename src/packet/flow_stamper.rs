//! Stamps frames whose flow changes with every packet.
//!
//! Consecutive flows differ by one in a single field, so both checksums fall by a fixed step. The
//! headers are worked out in full only where a field carries or a checksum wraps.

use super::abi::UDP_HEADER_LEN;
use super::checksum;
use super::flows::{Field, Flows};
use super::frame::{HEAD_LEN, Template};
use super::payload::Header;

/// The window of a frame that is written starts this far before its UDP header, at IPv6's source
/// address. With IPv4 it covers the whole IP header.
pub const BEFORE_UDP: usize = 32;
const WINDOW_LEN: usize = BEFORE_UDP + HEAD_LEN;

const IPV4_CHECKSUM: usize = BEFORE_UDP - 10;
const UDP_CHECKSUM: usize = BEFORE_UDP + 6;
const TAIL: usize = BEFORE_UDP + UDP_HEADER_LEN + 8;

/// One worker's way through the flows. It starts again with each stage.
#[derive(Debug, Clone)]
pub struct FlowCursor {
    flows: Flows,
    start: u32,
    position: u32,
    /// The stamps' key in the present stage.
    head: u64,
}

/// Packets that follow from each other by fixed steps.
#[derive(Clone, Copy)]
struct Stretch {
    left: u32,
    bytes: [u8; TAIL],
    /// The 32 bits that hold the field that changes.
    word: u32,
    /// With IPv6, two bytes of an address, which have no step.
    ip_checksum: u16,
    udp_checksum: u16,
}

impl FlowCursor {
    pub fn new(flows: Flows, start: u32) -> Self {
        Self { flows, start, position: start, head: 0 }
    }

    /// Gives `submit` a function that stamps packets from `first` on. `submit` returns how many it
    /// has stamped. The addresses of `template` are zero.
    #[inline(always)]
    pub fn stamp(
        &mut self,
        template: &Template,
        first: Header,
        submit: impl FnOnce(FlowStamper<'_>) -> usize,
    ) -> usize {
        if std::mem::replace(&mut self.head, first.head) != first.head {
            self.position = self.start;
        }
        let field = self.flows.fastest();
        let is_address = matches!(field, Field::Source | Field::Destination);
        let stamped = submit(FlowStamper {
            cursor: self,
            template,
            first,
            prepared: 0,
            stretch: Stretch {
                left: 0,
                bytes: [0; TAIL],
                word: 0,
                ip_checksum: 0,
                udp_checksum: 0,
            },
            tail: first.tail,
            word_offset: self.word_offset(),
            word_step: if field == Field::SourcePort { 1 << 16 } else { 1 },
            ip_step: (is_address && self.flows.is_ipv4).into(),
        });
        self.position = (self.position + stamped as u32) % self.flows.count;
        stamped
    }

    fn word_offset(&self) -> usize {
        match self.flows.fastest() {
            Field::Source if self.flows.is_ipv4 => BEFORE_UDP - 8,
            Field::Source => BEFORE_UDP - 20,
            Field::Destination => BEFORE_UDP - 4,
            Field::SourcePort | Field::DestinationPort => BEFORE_UDP,
        }
    }

    /// The stretch that begins `skipped` packets after `first`.
    #[cold]
    #[inline(never)]
    fn stretch(&self, template: &Template, first: &Header, skipped: u32) -> Stretch {
        let (flow, consecutive) = self.flows.at((self.position + skipped) % self.flows.count);
        let [source, destination] = [Field::Source, Field::Destination].map(|it| flow.get(it));
        let stamper = template.stamper(flow.ports(), first.after(skipped));
        let mut window = [0; WINDOW_LEN];
        window.copy_from_slice(&template.bytes[template.udp_offset - BEFORE_UDP..][..WINDOW_LEN]);
        if let Some(udp) = window.last_chunk_mut() {
            stamper.write_stream(udp);
        }
        let two_bytes = |window: &[u8], at: usize| u16::from_be_bytes([window[at], window[at + 1]]);
        let mut left = consecutive;
        let ip_checksum;
        let udp_checksum;
        if self.flows.is_ipv4 {
            let addresses = [source as u32, destination as u32];
            let both = u64::from(addresses[0]) << 32 | u64::from(addresses[1]);
            window[BEFORE_UDP - 8..BEFORE_UDP].copy_from_slice(&both.to_be_bytes());
            // IP writes a checksum of zero as 0, where UDP writes 0xFFFF.
            ip_checksum =
                checksum::with_fields(two_bytes(&window, IPV4_CHECKSUM), addresses) % 0xFFFF;
            udp_checksum = checksum::with_fields(stamper.checksum(), addresses);
            if self.word_offset() < BEFORE_UDP {
                left = left.min(u32::from(ip_checksum) + 1);
            }
        } else {
            window[..16].copy_from_slice(&source.to_be_bytes());
            window[16..BEFORE_UDP].copy_from_slice(&destination.to_be_bytes());
            ip_checksum = two_bytes(&window, IPV4_CHECKSUM);
            udp_checksum = [source, destination].into_iter().fold(stamper.checksum(), |sum, it| {
                checksum::with_fields(sum, [0, 32, 64, 96].map(|bits| (it >> bits) as u32))
            });
        }
        let at = self.word_offset();
        let word = u32::from(two_bytes(&window, at)) << 16 | u32::from(two_bytes(&window, at + 2));
        let before_carry = (u32::MAX - word).saturating_add(1);
        left = left.min(before_carry).min(u32::from(udp_checksum).div_ceil(2));
        let bytes = std::array::from_fn(|index| window[index]);
        Stretch { left, bytes, word, ip_checksum, udp_checksum }
    }
}

pub struct FlowStamper<'a> {
    cursor: &'a FlowCursor,
    template: &'a Template,
    first: Header,
    /// The packets of all stretches so far.
    prepared: u32,
    stretch: Stretch,
    tail: u64,
    word_offset: usize,
    word_step: u32,
    ip_step: u16,
}

impl FlowStamper<'_> {
    /// Writes the next packet over a copy of the template.
    #[inline(always)]
    pub fn stamp(&mut self, window: &mut [u8; WINDOW_LEN]) {
        if self.stretch.left == 0 {
            self.stretch = self.cursor.stretch(self.template, &{ self.first }, self.prepared);
            self.prepared += self.stretch.left;
        }
        let stretch = &mut self.stretch;
        window[..TAIL].copy_from_slice(&stretch.bytes);
        window[IPV4_CHECKSUM..][..2].copy_from_slice(&stretch.ip_checksum.to_be_bytes());
        window[self.word_offset.min(BEFORE_UDP)..][..4]
            .copy_from_slice(&stretch.word.to_be_bytes());
        window[UDP_CHECKSUM..][..2].copy_from_slice(&stretch.udp_checksum.to_be_bytes());
        window[TAIL..].copy_from_slice(&self.tail.to_be_bytes());
        stretch.left -= 1;
        stretch.word = stretch.word.wrapping_add(self.word_step);
        stretch.ip_checksum = stretch.ip_checksum.wrapping_sub(self.ip_step);
        // One for the field, and one for the sequence number.
        stretch.udp_checksum = stretch.udp_checksum.wrapping_sub(2);
        self.tail = self.tail.wrapping_add(self.first.step);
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
    use crate::packet::stamp::{Key, Kind};

    /// The same frame's builder, by a library.
    fn reference(flow: Flow, is_ipv4: bool) -> PacketBuilderStep<UdpHeader> {
        let [source, destination] = [Field::Source, Field::Destination].map(|it| flow.get(it));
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
            cursor.stamp(&template, first, |mut stamper| {
                for index in 0..batch {
                    stamper.stamp(
                        frame[template.udp_offset - BEFORE_UDP..].first_chunk_mut().unwrap(),
                    );
                    let (flow, _) = flows.at((start + number + index) % flows.count);
                    let payload = [&first.after(index).to_bytes()[..], &[0; 2]].concat();
                    let mut expected = Vec::new();
                    reference(flow, is_ipv4).write(&mut expected, &payload).unwrap();
                    assert_eq!(frame, expected, "packet {} of {ranges:?}", number + index);
                }
                batch as usize
            });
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
