//! What a test puts on the wire, in frames. Pure.

use etherparse::{Ipv4Header, Ipv6Header};

use super::test::TestSettings;
use abi::UDP_HEADER_LEN;

const IPV6_FRAGMENT_HEADER_LEN: u32 = 8;
/// Fragments start at multiples of this many bytes.
const FRAGMENT_UNIT: u32 = 8;

/// What cuts a block into frames.
#[derive(Debug, Clone, Copy)]
pub enum BlockFraming {
    Segments { mss: u32 },
    Fragments { mtu: u32, is_ipv4: bool },
}

impl BlockFraming {
    pub fn frames_per_block(self, length: u32) -> u32 {
        let (mtu, is_ipv4) = match self {
            Self::Segments { mss } => return length.div_ceil(mss.max(1)),
            Self::Fragments { mtu, is_ipv4 } => (mtu, is_ipv4),
        };
        let datagram = length + UDP_HEADER_LEN as u32;
        let header_len = if is_ipv4 { Ipv4Header::MIN_LEN } else { Ipv6Header::LEN };
        let room = mtu.saturating_sub(header_len as u32);
        if datagram <= room {
            return 1;
        }
        let room = room.saturating_sub(if is_ipv4 { 0 } else { IPV6_FRAGMENT_HEADER_LEN });
        datagram.div_ceil((room - room % FRAGMENT_UNIT).max(FRAGMENT_UNIT))
    }

    /// Of all streams together. `None` is unlimited.
    pub fn frames_per_second(self, settings: &TestSettings) -> Option<f64> {
        let blocks = settings.total_bitrate()? / 8.0 / f64::from(settings.length);
        Some(blocks * f64::from(self.frames_per_block(settings.length)))
    }

    /// The frames that are due at one moment. UDP streams take turns, and TCP streams all write
    /// at once.
    pub fn frames_per_burst(self, settings: &TestSettings) -> u32 {
        let streams = if settings.is_udp { 1 } else { settings.streams() };
        let blocks = streams.saturating_mul(settings.burst.max(1));
        blocks.saturating_mul(self.frames_per_block(settings.length))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_takes_whole_frames() {
        let frames = |framing: BlockFraming, lengths: [u32; 4]| {
            lengths.map(|length| framing.frames_per_block(length))
        };
        let [ipv4, ipv6] =
            [true, false].map(|is_ipv4| BlockFraming::Fragments { mtu: 1500, is_ipv4 });
        assert_eq!(frames(ipv4, [1472, 1473, 2953, 65_000]), [1, 2, 3, 44]);
        assert_eq!(frames(ipv6, [1452, 1453, 2888, 2889]), [1, 2, 2, 3]);
        assert_eq!(
            frames(BlockFraming::Segments { mss: 1448 }, [1, 1448, 1449, 1 << 20]),
            [1, 1, 2, 725]
        );
    }
}
