//! The size of a run's packets as Ethernet frames, and on the wire.

use std::net::{IpAddr, SocketAddr};

use crate::record::{End, Parameters, PathKind};

/// The Ethernet header and the FCS.
const ETHERNET_BYTES: f64 = 18.0;
const VLAN_BYTES: f64 = 4.0;
const SHORTEST_FRAME_BYTES: f64 = 64.0;
/// The preamble, and the gap between frames.
const BETWEEN_FRAMES_BYTES: f64 = 20.0;

/// The bytes of IP and UDP header in front of a payload.
pub fn header_len(ip: IpAddr) -> usize {
    8 + if ip.is_ipv4() { 20 } else { 40 }
}

pub fn frame_bytes(payload_bytes: f64, destination: IpAddr, is_tagged: bool) -> f64 {
    let tag = if is_tagged { VLAN_BYTES } else { 0.0 };
    (payload_bytes + header_len(destination) as f64 + ETHERNET_BYTES + tag)
        .max(SHORTEST_FRAME_BYTES)
}

/// The payload that makes a frame of this size. It may be too short for a stamp.
pub fn payload_bytes(frame: u32, destination: IpAddr, is_tagged: bool) -> u32 {
    let tag = if is_tagged { VLAN_BYTES } else { 0.0 };
    frame.saturating_sub(header_len(destination) as u32 + (ETHERNET_BYTES + tag) as u32)
}

/// What a frame takes of a link.
pub fn wire_bits(frame_bytes: f64) -> f64 {
    8.0 * (frame_bytes + BETWEEN_FRAMES_BYTES)
}

/// The bits per second that one end's packets took on a wire. `None` where there is no wire, or the
/// run does not show the IP version.
pub fn wire_bits_per_second(parameters: &Parameters, sender: &End, end: &End) -> Option<f64> {
    if parameters.path == Some(PathKind::Lo) || sender.is_unsegmented() {
        return None;
    }
    let destination: SocketAddr = sender.setup.as_ref()?.destination.as_ref()?.parse().ok()?;
    let payload_bytes = end.bytes? as f64 / end.packets.filter(|&packets| packets > 0)? as f64;
    let frame = frame_bytes(payload_bytes, destination.ip(), parameters.vlan.is_some());
    Some(wire_bits(frame) * end.pps?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Setup;

    #[test]
    fn line_rate_at_the_shortest_and_the_longest_frame_is_ten_gigabits() {
        for (destination, length, pps) in [
            ("10.0.0.2:9", 16, 14_880_952.4),
            ("10.0.0.2:9", 1472, 812_743.8),
            ("[fd00::2]:9", 1452, 812_743.8),
        ] {
            let setup = Some(Setup { destination: Some(destination.into()), ..Setup::default() });
            let end = End {
                packets: Some(2),
                bytes: Some(2 * length),
                pps: Some(pps),
                setup,
                ..End::default()
            };
            assert!(
                (wire_bits_per_second(&Parameters::default(), &end, &end).unwrap() / 1e10 - 1.0)
                    .abs()
                    < 1e-6
            );
        }
    }
}
