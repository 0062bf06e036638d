//! Taking a received frame apart.

use std::hint::cold_path;

use etherparse::{Ipv4Header, Ipv6Header};

use super::abi::UDP_HEADER_LEN;
use super::frame::{HEAD_LEN, Ports};

const ETHERNET_LEN: usize = 14;
const VLAN_TAG_LEN: usize = 4;

/// The UDP payload of a frame that the receive program let through: at most one VLAN tag, and no
/// IP options. Its length is the UDP header's, as short frames are padded. Empty if it is not whole.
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

/// As [`udp_payload`], with the ports in front of it.
#[inline(always)]
pub fn udp_datagram(frame: &[u8]) -> Option<(Ports, &[u8])> {
    let payload = Some(udp_payload(frame)).filter(|payload| !payload.is_empty())?;
    let udp = payload.as_ptr().addr() - frame.as_ptr().addr() - UDP_HEADER_LEN;
    let &[a, b, c, d] = frame.get(udp..)?.first_chunk()?;
    let [source, destination] = [[a, b], [c, d]].map(u16::from_be_bytes);
    Some((Ports { source, destination }, payload))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_payload_lies_within_its_frame(frame in prop::collection::vec(any::<u8>(), 0..90)) {
            prop_assert!(udp_payload(&frame).len() <= frame.len().saturating_sub(42));
        }
    }
}
