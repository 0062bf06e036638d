//! iperf3's UDP payload: seconds, microseconds and a counter that starts at 1, all big-endian.

use abi::stamp::{Key, Stamp};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Counter {
    #[default]
    Narrow,
    /// `--udp-counters-64bit`
    Wide,
}

impl Counter {
    /// What one more packet adds to the payload's second 64-bit word.
    pub fn step(self) -> u64 {
        match self {
            Self::Narrow => 1 << 32,
            Self::Wide => 1,
        }
    }

    /// Reads `payload` as a packet of the stream `key`.
    #[inline]
    pub fn read(self, payload: &[u8], key: Key) -> Option<Stamp> {
        let word = |at: usize| payload.get(at..)?.first_chunk().copied().map(u32::from_be_bytes);
        let sent_ns =
            word(0)?.wrapping_mul(1_000_000_000).wrapping_add(word(4)?.wrapping_mul(1000));
        let sequence = word(if self == Self::Narrow { 8 } else { 12 })?; // the low 32 bits
        Some(Stamp { key, sequence, sent_ns })
    }
}

/// The payload's first 64-bit word: seconds and microseconds.
#[inline]
pub fn time_word(now_ns: u64) -> u64 {
    (now_ns / 1_000_000_000) << 32 | (now_ns % 1_000_000_000 / 1000)
}
