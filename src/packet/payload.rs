//! The payload formats, and the header in which they differ.
//!
//! Every format keeps what changes between packets in the first 16 bytes, with a counter in the
//! last eight. Engines write and step a [`Header`], and never learn which format it is.

use super::iperf3;
use abi::STAMP_LEN;
use abi::stamp::{Key, Stamp, Stamped, TAIL_STEP};

/// The first 16 payload bytes of a packet, as two big-endian words.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    pub head: u64,
    pub tail: u64,
    /// What the next packet adds to `tail`. It is 1 in one of the two 32-bit halves, so the UDP
    /// checksum falls by one per packet.
    pub step: u64,
    /// Every packet of the stream has this `head`.
    pub is_head_fixed: bool,
}

impl Header {
    #[inline]
    pub fn to_bytes(self) -> [u8; STAMP_LEN] {
        (u128::from(self.head) << 64 | u128::from(self.tail)).to_be_bytes()
    }

    /// The header of the packet that is `packets` later.
    #[inline]
    #[must_use]
    pub fn after(self, packets: u32) -> Self {
        Self { tail: self.tail.wrapping_add(self.step.wrapping_mul(packets.into())), ..self }
    }
}

impl From<Stamp> for Header {
    #[inline]
    fn from(stamp: Stamp) -> Self {
        Self { head: stamp.key.0, tail: stamp.tail(), step: TAIL_STEP, is_head_fixed: true }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Stamp,
    Iperf3(iperf3::Counter),
}

impl Format {
    /// The sequence number of a stream's first packet.
    pub fn first_number(self) -> u64 {
        match self {
            Self::Stamp => 0,
            Self::Iperf3(_) => 1,
        }
    }

    /// The header of packet `number` of the stream `key`.
    #[inline]
    pub fn header(self, key: Key, number: u64, now_ns: u64) -> Header {
        match self {
            Self::Stamp => Stamp { key, sequence: number as u32, sent_ns: now_ns as u32 }.into(),
            Self::Iperf3(counter) => {
                let (head, step) = (iperf3::time_word(now_ns), counter.step());
                Header { head, tail: number.wrapping_mul(step), step, is_head_fixed: false }
            }
        }
    }

    /// Decodes `payload`. A format that does not name its stream gets `key`.
    #[inline]
    pub fn decode(self, payload: &[u8], key: Key) -> Decoded {
        let stamp = match self {
            Self::Stamp => Stamp::read(payload),
            Self::Iperf3(counter) => counter.read(payload, key),
        };
        Decoded { stamp, payload_len: payload.len() }
    }
}

/// A payload of any format. The default is a packet that belongs to no test.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Decoded {
    stamp: Option<Stamp>,
    payload_len: usize,
}

impl Stamped for Decoded {
    fn stamp(self) -> Option<Stamp> {
        self.stamp
    }

    fn payload_len(self) -> usize {
        self.payload_len
    }
}

#[cfg(test)]
mod tests {
    use super::iperf3::Counter;
    use super::*;

    #[test]
    fn a_header_has_the_bytes_of_its_stamp() {
        let stamp = Stamp { key: Key(0x0102_0304_0506_0708), sequence: 9, sent_ns: 10 };
        let header = Format::Stamp.header(stamp.key, 9, 10);
        assert_eq!(header.to_bytes(), stamp.to_bytes());
        assert_eq!(header.after(1).to_bytes(), stamp.next().to_bytes());
    }

    #[test]
    fn both_counters_are_where_iperf3_has_them() {
        let [narrow, wide] = [Counter::Narrow, Counter::Wide].map(Format::Iperf3);
        let bytes = |format: Format| {
            format.header(Key(0), 0x1_0000_0002, 7_000_009_999).after(1).to_bytes()
        };
        assert_eq!(bytes(narrow), [0, 0, 0, 7, 0, 0, 0, 9, 0, 0, 0, 3, 0, 0, 0, 0]);
        assert_eq!(bytes(wide), [0, 0, 0, 7, 0, 0, 0, 9, 0, 0, 0, 1, 0, 0, 0, 3]);

        let expected = Some(Stamp { key: Key(5), sequence: 3, sent_ns: 7_000_009_000_u64 as u32 });
        assert_eq!(narrow.decode(&bytes(narrow)[..12], Key(5)).stamp, expected);
        assert_eq!(wide.decode(&bytes(wide), Key(5)).stamp, expected);
        assert_eq!(wide.decode(&bytes(wide)[..15], Key(5)).stamp, None);
    }
}
