//! The frames with which a test port finds a gateway and is found: ARP, neighbour discovery
//! (RFC 4861), and learning frames.

use std::net::{IpAddr, Ipv6Addr};

use etherparse::{
    ArpHardwareId, ArpOperation, ArpPacket, EtherType, LinkSlice, NetSlice, PacketBuilder,
    SlicedPacket, TransportSlice,
};

use super::frame::MIN_FRAME_LEN;
use super::mac::Mac;

const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;
const SOLICITED_AND_OVERRIDE: [u8; 4] = [0x60, 0, 0, 0];
const SOURCE_MAC_OPTION: u8 = 1;
const TARGET_MAC_OPTION: u8 = 2;
/// Neighbour discovery accepts no other hop limit.
const ON_LINK: u8 = 255;
const LEARNING_TTL: u8 = 64;
const LEARNING_PAYLOAD: &[u8] = b"xdpbench learning frame";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Station {
    pub mac: Mac,
    pub ip: IpAddr,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Message {
    Request { from: Station, target: IpAddr },
    Reply(Station),
    Learning,
}

/// Asks who has `target`. `None` if the IP versions differ, here and below.
pub fn request(from: Station, target: IpAddr) -> Option<Vec<u8>> {
    let IpAddr::V6(target) = target else {
        let unknown = Station { mac: Mac::default(), ip: target };
        return arp(ArpOperation::REQUEST, from, unknown, Mac([0xFF; 6]));
    };
    let solicited_node = Ipv6Addr::new(0xFF02, 0, 0, 0, 0, 1, 0xFF00, 0).to_bits();
    let ip = Ipv6Addr::from_bits(solicited_node | target.to_bits() & 0xFF_FFFF).into();
    let to = Station { mac: Mac::of_multicast(ip), ip };
    discovery(SOLICITATION, from, to, target)
}

/// Tells `to` the MAC address of `from`.
pub fn reply(from: Station, to: Station) -> Option<Vec<u8>> {
    match from.ip {
        IpAddr::V4(_) => arp(ArpOperation::REPLY, from, to, to.mac),
        IpAddr::V6(target) => discovery(ADVERTISEMENT, from, to, target),
    }
}

/// An echo reply: a device forwards it as it would a test packet, and no host answers it.
pub fn learning(from: Station, to: Station) -> Option<Vec<u8>> {
    let link = PacketBuilder::ethernet2(from.mac.0, to.mac.0);
    let mut frame = Vec::new();
    let written = match (from.ip, to.ip) {
        (IpAddr::V4(from), IpAddr::V4(to)) => {
            let ip = link.ipv4(from.octets(), to.octets(), LEARNING_TTL);
            ip.icmpv4_echo_reply(0, 0).write(&mut frame, LEARNING_PAYLOAD)
        }
        (IpAddr::V6(from), IpAddr::V6(to)) => {
            let ip = link.ipv6(from.octets(), to.octets(), LEARNING_TTL);
            ip.icmpv6_echo_reply(0, 0).write(&mut frame, LEARNING_PAYLOAD)
        }
        _ => return None,
    };
    written.ok().map(|()| frame)
}

/// `frame` as it goes on the wire.
pub fn tagged_and_padded(mut frame: Vec<u8>, vlan: Option<u16>) -> Vec<u8> {
    if let Some(id) = vlan {
        let tag = [EtherType::VLAN_TAGGED_FRAME.0, id].map(u16::to_be_bytes);
        frame.splice(12..12, tag.concat());
    }
    frame.resize(frame.len().max(MIN_FRAME_LEN), 0);
    frame
}

pub fn parse(frame: &[u8]) -> Option<Message> {
    let packet = SlicedPacket::from_ethernet(frame).ok()?;
    let Some(LinkSlice::Ethernet2(link)) = &packet.link else { return None };
    let mac = Mac(link.source());
    match (packet.net?, packet.transport) {
        (NetSlice::Arp(arp), _) => {
            let arp = arp.to_packet().try_eth_ipv4().ok()?;
            let from = Station { mac: Mac(arp.sender_mac), ip: arp.sender_ipv4.into() };
            match arp.operation {
                ArpOperation::REQUEST => {
                    Some(Message::Request { from, target: arp.target_ipv4.into() })
                }
                _ => Some(Message::Reply(from)),
            }
        }
        (_, Some(TransportSlice::Icmpv4(icmp))) if icmp.payload() == LEARNING_PAYLOAD => {
            Some(Message::Learning)
        }
        (NetSlice::Ipv6(ip), Some(TransportSlice::Icmpv6(icmp))) => {
            let target = IpAddr::from(*icmp.payload().first_chunk::<16>()?);
            let from = Station { mac, ip: ip.header().source_addr().into() };
            match icmp.type_u8() {
                SOLICITATION => Some(Message::Request { from, target }),
                ADVERTISEMENT => Some(Message::Reply(Station {
                    mac: advertised_mac(icmp.payload()).unwrap_or(mac),
                    ip: target,
                })),
                _ => (icmp.payload() == LEARNING_PAYLOAD).then_some(Message::Learning),
            }
        }
        _ => None,
    }
}

/// A virtual router advertises another address than the one that it sends from.
fn advertised_mac(payload: &[u8]) -> Option<Mac> {
    payload.get(16..)?.strip_prefix(&[TARGET_MAC_OPTION, 1])?.first_chunk().copied().map(Mac)
}

fn arp(operation: ArpOperation, from: Station, target: Station, to: Mac) -> Option<Vec<u8>> {
    let (IpAddr::V4(from_ip), IpAddr::V4(target_ip)) = (from.ip, target.ip) else { return None };
    let packet = ArpPacket::new(
        ArpHardwareId::ETHERNET,
        EtherType::IPV4,
        operation,
        &from.mac.0,
        &from_ip.octets(),
        &target.mac.0,
        &target_ip.octets(),
    );
    let mut frame = Vec::new();
    PacketBuilder::ethernet2(from.mac.0, to.0).arp(packet.ok()?).write(&mut frame).ok()?;
    Some(frame)
}

fn discovery(kind: u8, from: Station, to: Station, target: Ipv6Addr) -> Option<Vec<u8>> {
    let (IpAddr::V6(from_ip), IpAddr::V6(to_ip)) = (from.ip, to.ip) else { return None };
    let (flags, option) = match kind {
        SOLICITATION => ([0; 4], SOURCE_MAC_OPTION),
        _ => (SOLICITED_AND_OVERRIDE, TARGET_MAC_OPTION),
    };
    let payload = [&target.octets()[..], &[option, 1], &from.mac.0].concat();
    let link = PacketBuilder::ethernet2(from.mac.0, to.mac.0);
    let ip = link.ipv6(from_ip.octets(), to_ip.octets(), ON_LINK);
    let mut frame = Vec::new();
    ip.icmpv6_raw(kind, 0, flags).write(&mut frame, &payload).ok()?;
    Some(frame)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_frame_is_read_as_what_it_says_with_or_without_a_tag() {
        for ips in [["10.0.0.1", "10.0.0.2"], ["fd00::1", "fd00::2"]] {
            let from = Station { mac: Mac([2; 6]), ip: ips[0].parse().unwrap() };
            let to = Station { mac: Mac([4; 6]), ip: ips[1].parse().unwrap() };
            for vlan in [None, Some(7)] {
                let read = |frame: Option<_>| parse(&tagged_and_padded(frame?, vlan));
                let asked = Message::Request { from, target: to.ip };
                assert_eq!(read(request(from, to.ip)), Some(asked));
                assert_eq!(read(reply(from, to)), Some(Message::Reply(from)));
                assert_eq!(read(learning(from, to)), Some(Message::Learning));
            }
        }
    }
}
