//! iperf3's UDP payload: seconds, microseconds and a counter that starts at 1, all big-endian.

use super::stamp::{Key, Stamp};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Counter {
    #[default]
    Narrow,
    /// `--udp-counters-64bit`
    Wide,
}

impl Counter {
    /// The shortest payload that holds the counter.
    pub fn header_len(self) -> usize {
        match self {
            Self::Narrow => 12,
            Self::Wide => 16,
        }
    }

    /// The stamp that has this payload's bytes, so that any engine can write it.
    #[inline]
    pub fn disguise(self, number: u64, now_ns: u64) -> Stamp {
        let (seconds, micros) = (now_ns / 1_000_000_000, now_ns % 1_000_000_000 / 1000);
        let key = Key(seconds << 32 | micros);
        match self {
            Self::Narrow => Stamp { key, sequence: number as u32, sent_ns: 0 },
            Self::Wide => Stamp { key, sequence: (number >> 32) as u32, sent_ns: number as u32 },
        }
    }

    /// What `payload` means, as a stamp of the stream `key`.
    #[inline]
    pub fn read(self, payload: &[u8], key: Key) -> Option<Stamp> {
        let word = |at: usize| payload.get(at..)?.first_chunk().copied().map(u32::from_be_bytes);
        let sent_ns =
            word(0)?.wrapping_mul(1_000_000_000).wrapping_add(word(4)?.wrapping_mul(1000));
        Some(Stamp { key, sequence: word(self.header_len() - 4)?, sent_ns })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_counters_are_where_iperf3_has_them() {
        let (number, now_ns) = (0x1_0000_0002, 7_000_009_999);
        let narrow = Counter::Narrow.disguise(number, now_ns).step::<false>().to_bytes();
        let wide = Counter::Wide.disguise(number, now_ns).step::<true>().to_bytes();
        assert_eq!(narrow, [0, 0, 0, 7, 0, 0, 0, 9, 0, 0, 0, 3, 0, 0, 0, 0]);
        assert_eq!(wide, [0, 0, 0, 7, 0, 0, 0, 9, 0, 0, 0, 1, 0, 0, 0, 3]);

        let meant = Some(Stamp { key: Key(5), sequence: 3, sent_ns: 7_000_009_000_u64 as u32 });
        assert_eq!(Counter::Narrow.read(&narrow[..12], Key(5)), meant);
        assert_eq!(Counter::Wide.read(&wide, Key(5)), meant);
        assert_eq!(Counter::Wide.read(&wide[..15], Key(5)), None);
    }
}
