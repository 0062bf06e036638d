//! Patching and verifying an Internet checksum (RFC 1071).
//!
//! A one's-complement sum of 16-bit words is the data's value modulo 65535, and the checksum is its
//! negative. So any field at an even offset can be taken into account by one subtraction.

use etherparse::{IpNumber, NetSlice, SlicedPacket, TransportSlice};

const MODULUS: u64 = 0xFFFF;

/// The checksum after zeroed, evenly aligned `fields` are filled in. Never 0, which UDP reserves.
#[inline]
pub fn with_fields<const N: usize>(checksum: u16, fields: [u32; N]) -> u16 {
    let added: u64 = fields.into_iter().map(u64::from).sum();
    (MODULUS - (MODULUS - u64::from(checksum) + added) % MODULUS) as u16
}

/// Whether the stack would accept the IP and UDP checksums of `frame`.
pub fn is_valid(frame: &[u8]) -> bool {
    let Ok(SlicedPacket { net: Some(net), transport: Some(TransportSlice::Udp(udp)), .. }) =
        SlicedPacket::from_ethernet(frame)
    else {
        return false;
    };
    let addresses = match net {
        NetSlice::Ipv4(ip) if sum(ip.header().slice()) != 0 => return false,
        NetSlice::Ipv4(_) if udp.checksum() == 0 => return true,
        NetSlice::Ipv4(ip) => sum(&ip.header().source()) + sum(&ip.header().destination()),
        NetSlice::Ipv6(ip) => sum(&ip.header().source()) + sum(&ip.header().destination()),
        NetSlice::Arp(_) => return false,
    };
    let pseudo_header = addresses + u64::from(IpNumber::UDP.0) + u64::from(udp.length());
    // A virtual device passes on CHECKSUM_PARTIAL, where the field has only the pseudo-header's
    // sum.
    let is_partial = u64::from(udp.checksum()) % MODULUS == pseudo_header % MODULUS;
    is_partial || (pseudo_header + sum(udp.slice())).is_multiple_of(MODULUS)
}

fn sum(bytes: &[u8]) -> u64 {
    let word = |pair: &[u8]| u64::from(pair[0]) << 8 | u64::from(*pair.get(1).unwrap_or(&0));
    bytes.chunks(2).map(word).sum::<u64>() % MODULUS
}
