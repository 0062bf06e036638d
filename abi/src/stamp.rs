//! The first 16 payload bytes of every packet.

use crate::{MARKER, MARKER_MASK, STAMP_LEN};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Data = 0,
    Request = 1,
    Reply = 2,
    Hello = 3,
    /// Sent during a one-sided `--warmup`. Receivers ignore it, so both ends count the same
    /// packets.
    Warmup = 4,
}

/// Marker, kind, stream and run: the eight bytes by which a receiver knows a stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub u64);

impl Key {
    pub fn new(kind: Kind, stream: u16, run: u32) -> Self {
        Self(u64::from(MARKER | kind as u16) << 48 | u64::from(stream) << 32 | u64::from(run))
    }

    /// `None` for anything but a stamp of this version.
    pub fn kind(self) -> Option<Kind> {
        let head = (self.0 >> 48) as u16;
        let kinds = [Kind::Data, Kind::Request, Kind::Reply, Kind::Hello, Kind::Warmup];
        let kind = kinds.get(usize::from(head & !MARKER_MASK)).copied();
        kind.filter(|_| head & MARKER_MASK == MARKER)
    }

    pub fn stream(self) -> u16 {
        (self.0 >> 32) as u16
    }

    pub fn run(self) -> u32 {
        self.0 as u32
    }
}

/// What one more packet adds to [`Stamp::tail`].
pub const TAIL_STEP: u64 = 1 << 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    pub key: Key,
    pub sequence: u32,
    /// The sender's monotonic clock, modulo 2³².
    pub sent_ns: u32,
}

impl Stamp {
    #[inline]
    pub fn to_bytes(self) -> [u8; STAMP_LEN] {
        let mut bytes = [0; STAMP_LEN];
        bytes[..8].copy_from_slice(&self.key.0.to_be_bytes());
        bytes[8..12].copy_from_slice(&self.sequence.to_be_bytes());
        bytes[12..].copy_from_slice(&self.sent_ns.to_be_bytes());
        bytes
    }

    /// Reads the fields without validating them. [`Key::kind`] checks the marker.
    #[inline]
    pub fn read(payload: &[u8]) -> Option<Self> {
        let bytes: &[u8; STAMP_LEN] = payload.first_chunk()?;
        let key = u64::from_be_bytes(*bytes.first_chunk()?);
        let tail = u64::from_be_bytes(*bytes.last_chunk()?);
        Some(Self { key: Key(key), sequence: (tail >> 32) as u32, sent_ns: tail as u32 })
    }

    /// Sequence number and time as the one word that they are on the wire.
    #[inline(always)]
    pub fn tail(self) -> u64 {
        u64::from(self.sequence) << 32 | u64::from(self.sent_ns)
    }

    #[inline]
    #[must_use]
    pub fn next(self) -> Self {
        Self { sequence: self.sequence.wrapping_add(1), ..self }
    }
}

/// The length of each packet in `payload`, which may be a batch that was never cut. Payloads are
/// zero behind the stamp, so the next byte that is not belongs to the next stamp.
pub fn segment_len(payload: &[u8]) -> usize {
    let next = payload.iter().skip(STAMP_LEN).position(|&byte| byte != 0).map(|at| STAMP_LEN + at);
    let follows =
        |&at: &usize| Stamp::read(&payload[at..]) == Stamp::read(payload).map(Stamp::next);
    next.filter(follows).unwrap_or(payload.len())
}

/// A received packet, reduced to what counting needs.
pub trait Stamped: Copy {
    fn stamp(self) -> Option<Stamp>;
    fn payload_len(self) -> usize;

    /// Whether it has exactly this stamp and length.
    #[inline(always)]
    fn is(self, key: Key, tail: u64, len: usize) -> bool {
        self.payload_len() == len
            && self.stamp().is_some_and(|stamp| stamp.key == key && stamp.tail() == tail)
    }
}

impl Stamped for &[u8] {
    #[inline(always)]
    fn stamp(self) -> Option<Stamp> {
        Stamp::read(self)
    }

    #[inline(always)]
    fn payload_len(self) -> usize {
        self.len()
    }

    /// Compares the bytes as they are. The `max` lets one check of the length serve for both.
    #[inline(always)]
    fn is(self, key: Key, tail: u64, len: usize) -> bool {
        self.len() == len.max(STAMP_LEN)
            && self[..8] == key.0.to_be_bytes()
            && self[8..STAMP_LEN] == tail.to_be_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wire_format_is_fixed() {
        let key = Key::new(Kind::Reply, 0x0102, 0x0304_0506);
        let stamp = Stamp { key, sequence: 0x0708_090A, sent_ns: 0x0B0C_0D0E };
        let bytes = [0xB5, 0xDA, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14];
        assert_eq!(stamp.to_bytes(), bytes);
        assert_eq!(Stamp::read(&bytes), Some(stamp));
        assert_eq!((key.kind(), key.stream(), key.run()), (Some(Kind::Reply), 0x0102, 0x0304_0506));
    }

    #[test]
    fn other_payloads_are_no_stamps() {
        assert_eq!(Stamp::read(&[0xB5; 15]), None);
        assert_eq!(Key(0).kind(), None);
        assert_eq!(Key(0xB5DF << 48).kind(), None);
    }
}
