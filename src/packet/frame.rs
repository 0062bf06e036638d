//! Ethernet frames: built once, and stamped for each packet.

use std::net::IpAddr;

use etherparse::{IpDscp, IpHeaders, IpNumber, Ipv4Header, Ipv6Header, PacketBuilder, VlanId};

use super::mac::Mac;
use super::payload::Header;
use abi::{STAMP_LEN, UDP_HEADER_LEN, next_checksum};
use results::error::{Context, Error, Result};

/// The shortest Ethernet frame, without its checksum.
pub(super) const MIN_FRAME_LEN: usize = 60;
/// The UDP header and the payload's header: the only bytes that differ between packets.
pub const HEAD_LEN: usize = UDP_HEADER_LEN + STAMP_LEN;

/// The headers that every frame of a run shares.
#[derive(Debug, Clone, Copy)]
pub struct Headers {
    pub source_mac: Mac,
    pub destination_mac: Mac,
    pub vlan: Option<u16>,
    pub source: IpAddr,
    pub destination: IpAddr,
    pub dscp: u8,
    pub ttl: u8,
}

impl Headers {
    fn ip(&self) -> Result<IpHeaders> {
        match (self.source, self.destination) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => {
                let header = Ipv4Header {
                    dscp: IpDscp::try_new(self.dscp).context("DSCP")?,
                    dont_fragment: true, // which lets every packet have the same identification
                    time_to_live: self.ttl,
                    protocol: IpNumber::UDP,
                    source: source.octets(),
                    destination: destination.octets(),
                    ..Default::default()
                };
                Ok(IpHeaders::Ipv4(header, Default::default()))
            }
            (IpAddr::V6(source), IpAddr::V6(destination)) => {
                let header = Ipv6Header {
                    traffic_class: self.dscp << 2,
                    hop_limit: self.ttl,
                    next_header: IpNumber::UDP,
                    source: source.octets(),
                    destination: destination.octets(),
                    ..Default::default()
                };
                Ok(IpHeaders::Ipv6(header, Default::default()))
            }
            (source, destination) => Err(Error::usage(format!(
                "source {source} and destination {destination} are of different IP versions"
            ))),
        }
    }
}

/// A stream's UDP ports.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Ports {
    pub source: u16,
    pub destination: u16,
}

impl Ports {
    /// The ports of the packets that come back.
    #[must_use]
    pub fn reversed(self) -> Self {
        Self { source: self.destination, destination: self.source }
    }
}

/// A whole frame, with ports and stamp left zero.
#[derive(Debug, Clone)]
pub struct Template {
    pub bytes: Vec<u8>,
    pub udp_offset: usize,
    pub payload_len: usize,
    blank_checksum: u16,
}

impl Template {
    pub fn new(headers: &Headers, payload_len: usize) -> Result<Self> {
        let link = PacketBuilder::ethernet2(headers.source_mac.0, headers.destination_mac.0);
        let ip = match headers.vlan {
            Some(id) => link.single_vlan(VlanId::try_new(id).context("VLAN")?).ip(headers.ip()?),
            None => link.ip(headers.ip()?),
        };
        let mut bytes = Vec::new();
        ip.udp(0, 0).write(&mut bytes, &vec![0; payload_len]).context("building the frame")?;
        let udp_offset = bytes.len() - payload_len - UDP_HEADER_LEN;
        let blank_checksum = u16::from_be_bytes([bytes[udp_offset + 6], bytes[udp_offset + 7]]);
        bytes.resize(bytes.len().max(MIN_FRAME_LEN), 0);
        Ok(Self { bytes, udp_offset, payload_len, blank_checksum })
    }

    /// Stamps consecutive packets from `first` on, up to the wrap of the counter's low 32 bits.
    #[inline]
    pub fn stamper(&self, ports: Ports, first: Header) -> Stamper {
        let ports = u32::from(ports.source) << 16 | u32::from(ports.destination);
        let Header { head, tail, .. } = first;
        let fields = [ports, (head >> 32) as u32, head as u32, (tail >> 32) as u32, tail as u32];
        Stamper { ports, checksum: patch_checksum(self.blank_checksum, fields), next: first }
    }
}

/// The checksum after zeroed, evenly aligned `fields` are filled in. Never 0, which UDP reserves.
///
/// A one's-complement sum of 16-bit words is the data's value modulo 65535, and the checksum is its
/// negative (RFC 1071). So any field at an even offset can be taken into account by a subtraction.
#[inline]
pub(super) fn patch_checksum<const N: usize>(checksum: u16, fields: [u32; N]) -> u16 {
    const MODULUS: u64 = 0xFFFF;
    let added: u64 = fields.into_iter().map(u64::from).sum();
    (MODULUS - (MODULUS - u64::from(checksum) + added) % MODULUS) as u16
}

pub struct Stamper {
    ports: u32,
    checksum: u16,
    next: Header,
}

impl Stamper {
    /// The checksum of the next packet.
    pub fn checksum(&self) -> u16 {
        self.checksum
    }

    /// Writes the next packet over a copy of the template. `udp` starts at its `udp_offset`.
    #[inline(always)]
    pub fn stamp(&mut self, udp: &mut [u8; HEAD_LEN]) {
        self.write_stream(udp);
        self.write_packet(udp);
        self.checksum = next_checksum(self.checksum);
    }

    /// Writes the bytes that all packets of the stream share.
    #[inline(always)]
    pub fn write_stream(&self, udp: &mut [u8; HEAD_LEN]) {
        udp[..4].copy_from_slice(&self.ports.to_be_bytes());
        udp[8..16].copy_from_slice(&self.next.head.to_be_bytes());
    }

    /// How many packets [`Self::restamp`] can take, before the checksum wraps.
    #[inline]
    pub fn restampable(&self) -> u32 {
        self.checksum.into()
    }

    /// As [`Self::stamp`], over a frame that has had [`Self::write_stream`].
    #[inline(always)]
    pub fn restamp(&mut self, udp: &mut [u8; HEAD_LEN]) {
        self.write_packet(udp);
        self.checksum = self.checksum.wrapping_sub(1);
    }

    #[inline(always)]
    fn write_packet(&mut self, udp: &mut [u8; HEAD_LEN]) {
        udp[6..8].copy_from_slice(&self.checksum.to_be_bytes());
        udp[16..].copy_from_slice(&self.next.tail.to_be_bytes());
        self.next = self.next.after(1);
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, Ipv6Addr};

    use etherparse::{NetSlice, SlicedPacket, TransportSlice};
    use proptest::prelude::*;

    use super::*;
    use crate::packet::iperf3::Counter;
    use crate::packet::parse::{Datagram, Frame};
    use crate::packet::payload::Format;
    use abi::stamp::Key;

    const FORMATS: [Format; 3] =
        [Format::Stamp, Format::Iperf3(Counter::Narrow), Format::Iperf3(Counter::Wide)];

    fn headers(ipv6: bool, vlan: Option<u16>, seed: u128) -> Headers {
        let address = |bits: u128| match ipv6 {
            true => IpAddr::from(Ipv6Addr::from(bits)),
            false => IpAddr::from(Ipv4Addr::from(bits as u32)),
        };
        Headers {
            source_mac: Mac([2; 6]),
            destination_mac: Mac([4; 6]),
            vlan,
            source: address(seed),
            destination: address(seed.rotate_left(45)),
            dscp: 46,
            ttl: 9,
        }
    }

    /// Stamps `count` packets, and checks each against a checksum computed from scratch.
    fn check(headers: &Headers, length: usize, ports: Ports, first: Header, count: u32) {
        let template = Template::new(headers, length).unwrap();
        let mut stamper = template.stamper(ports, first);
        let mut frame = template.bytes.clone();
        assert!(frame.len() >= MIN_FRAME_LEN);
        for index in 0..count {
            stamper.stamp(frame[template.udp_offset..].first_chunk_mut().unwrap());
            let packet = SlicedPacket::from_ethernet(&frame).unwrap();
            let Some(TransportSlice::Udp(udp)) = packet.transport else { panic!("not UDP") };
            let expected = match packet.net.unwrap() {
                NetSlice::Ipv4(ip) => {
                    let ip = ip.header().to_header();
                    assert_eq!(ip.header_checksum, ip.calc_header_checksum());
                    udp.to_header().calc_checksum_ipv4(&ip, udp.payload())
                }
                NetSlice::Ipv6(ip) => {
                    udp.to_header().calc_checksum_ipv6(&ip.header().to_header(), udp.payload())
                }
                NetSlice::Arp(_) => panic!("not IP"),
            };
            assert_eq!(Ok(udp.checksum()), expected);
            assert_eq!(
                (udp.source_port(), udp.destination_port()),
                (ports.source, ports.destination)
            );
            assert_eq!(udp.payload().len(), length);
            assert_eq!((Frame(&frame).ports(), Frame(&frame).payload()), (ports, udp.payload()));
            assert_eq!(udp.payload()[..STAMP_LEN], first.after(index).to_bytes());
        }
    }

    #[test]
    fn every_checksum_value_is_right() {
        let first = Format::Stamp.header(Key(7), 0, 0);
        for ipv6 in [false, true] {
            check(&headers(ipv6, None, 99), 16, Ports { source: 1, destination: 2 }, first, 70_000);
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn stamped_frames_are_valid(
            (ipv6, seed, vlan) in (any::<bool>(), any::<u128>(), prop::option::of(1_u16..4095)),
            (length, source, destination) in (16_usize..1473, any::<u16>(), any::<u16>()),
            (key, number, now_ns) in any::<(u64, u64, u64)>(),
            format in prop::sample::select(&FORMATS[..]),
        ) {
            let first = format.header(Key(key), number, now_ns);
            let count = (u32::MAX - number as u32).min(39) + 1;
            check(&headers(ipv6, vlan, seed), length, Ports { source, destination }, first, count);
        }
    }
}
