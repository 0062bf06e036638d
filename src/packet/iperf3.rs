//! iperf3's UDP payload: seconds, microseconds and a counter that starts at 1, all
//! big-endian.

use abi::stamp::{Key, Stamp};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Counter {
    #[default]
    Narrow,
    /// `--udp-counters-64bit`
    Wide,
}

impl Counter {
    /// The shortest payload that holds the counter.
    fn header_len(self) -> usize {
        match self {
            Self::Narrow => 12,
            Self::Wide => 16,
        }
    }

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
        Some(Stamp { key, sequence: word(self.header_len() - 4)?, sent_ns })
    }
}

/// The payload's first 64-bit word: seconds and microseconds.
#[inline]
pub fn time_word(now_ns: u64) -> u64 {
    (now_ns / 1_000_000_000) << 32 | (now_ns % 1_000_000_000 / 1000)
}
