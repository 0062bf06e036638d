//! Finds the UDP payload and ports in a received frame.

use std::hint::cold_path;

use etherparse::{Ipv4Header, Ipv6Header};

use super::frame::{HEAD_LEN, Ports};
use abi::UDP_HEADER_LEN;

const ETHERNET_LEN: usize = 14;
const VLAN_TAG_LEN: usize = 4;

/// The UDP payload of a frame that the receive program let through: at most one VLAN tag, and no
/// IP options. Its length is the UDP header's, as short frames are padded. Empty if it is not
/// whole.
#[inline(always)]
pub fn udp_payload(frame: &[u8]) -> &[u8] {
    const IPV4: [u8; 2] = [0x08, 0x00];
    const VLAN: [u8; 2] = [0x81, 0x00];
    const IPV4_UDP: usize = ETHERNET_LEN + Ipv4Header::MIN_LEN;
    const IPV6_UDP: usize = ETHERNET_LEN + Ipv6Header::LEN;

    let Some(start) = frame.first_chunk::<{ IPV4_UDP + HEAD_LEN }>() else { return &[] };
    let payload_at = |udp: usize| {
        if let Some(&[_, _, _, _, high, low, _, _, ref rest @ ..]) = frame.get(udp..) {
            let len = usize::from(u16::from_be_bytes([high, low])).wrapping_sub(UDP_HEADER_LEN);
            if len <= rest.len() {
                return &rest[..len];
            }
        }
        cold_path();
        &[]
    };
    if start[12..14] == IPV4 {
        return payload_at(IPV4_UDP);
    }
    cold_path(); // only a matter of layout: it keeps IPv4 to one comparison
    payload_at(match (start[12..14] == VLAN, start[16..18] == IPV4) {
        (false, _) => IPV6_UDP,
        (true, true) => IPV4_UDP + VLAN_TAG_LEN,
        (true, false) => IPV6_UDP + VLAN_TAG_LEN,
    })
}

/// A received UDP datagram. Its ports are parsed only if the reader asks for them.
pub trait Datagram<'a>: Copy {
    fn payload(self) -> &'a [u8];
    fn ports(self) -> Ports;
}

/// A whole Ethernet frame, from an AF_XDP ring.
#[derive(Clone, Copy)]
pub struct Frame<'a>(pub &'a [u8]);

impl<'a> Datagram<'a> for Frame<'a> {
    #[inline(always)]
    fn payload(self) -> &'a [u8] {
        udp_payload(self.0)
    }

    /// Zero if the frame has no payload.
    #[inline]
    fn ports(self) -> Ports {
        let payload_offset = self.payload().first().and_then(|first| self.0.element_offset(first));
        let udp = payload_offset.and_then(|offset| self.0[offset - UDP_HEADER_LEN..].first_chunk());
        let [a, b, c, d] = udp.copied().unwrap_or_default();
        Ports { source: u16::from_be_bytes([a, b]), destination: u16::from_be_bytes([c, d]) }
    }
}

/// A payload from a socket, with that socket's ports.
impl<'a> Datagram<'a> for (Ports, &'a [u8]) {
    #[inline(always)]
    fn payload(self) -> &'a [u8] {
        self.1
    }

    fn ports(self) -> Ports {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use etherparse::PacketBuilder;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_payload_lies_within_its_frame(frame in prop::collection::vec(any::<u8>(), 0..90)) {
            prop_assert!(udp_payload(&frame).len() <= frame.len().saturating_sub(42));
        }

        #[test]
        fn padding_is_left_out_and_a_cut_frame_has_no_payload(
            payload in prop::collection::vec(any::<u8>(), 16..90),
            padding in 0_usize..20,
        ) {
            let mut frame = Vec::new();
            let headers = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([1; 4], [2; 4], 64);
            headers.udp(7, 9).write(&mut frame, &payload).unwrap();
            prop_assert!(udp_payload(&frame[..frame.len() - 1]).is_empty());
            frame.resize(frame.len() + padding, 0xEE);
            prop_assert_eq!(udp_payload(&frame), &payload);
        }
    }
}
