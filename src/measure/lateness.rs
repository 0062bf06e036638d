//! How late a receiver may have read its last packet.
//!
//! A late read makes the arrivals seem to last longer, as a queue on the path does. The worker cannot
//! see when a packet arrived, but it can have waited only during a gap between two reads.

/// Gaps of this many times the mean are usual, as a lost packet leaves one.
const USUAL_GAPS: u64 = 3;

#[derive(Debug, Clone, Copy, Default)]
pub struct Lateness {
    packets: u64,
    first_read_ns: u64,
    pub last_read_ns: u64,
    /// The longest recent gap, less the time that the worker has had since to catch up.
    late_ns: u64,
}

impl Lateness {
    /// `packets` have been read by `now_ns`.
    #[inline]
    pub fn update(&mut self, packets: u64, now_ns: u64) {
        if packets == self.packets {
            return;
        }
        if self.packets == 0 {
            self.first_read_ns = now_ns;
        } else {
            let gap_ns = now_ns - self.last_read_ns;
            self.late_ns = gap_ns.max(self.late_ns.saturating_sub(gap_ns));
        }
        (self.packets, self.last_read_ns) = (packets, now_ns);
    }

    pub fn nanoseconds(self) -> u64 {
        let mean_gap_ns = (self.last_read_ns - self.first_read_ns) / self.packets.max(1);
        self.late_ns.saturating_sub(USUAL_GAPS * mean_gap_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of 1,000 packets, one per microsecond, with no read in the 100 µs from `stall_us`.
    fn late_ns(stall_us: u64) -> u64 {
        let mut lateness = Lateness::default();
        for now_us in (1..1200).filter(|now_us| !(stall_us..stall_us + 100).contains(now_us)) {
            lateness.update(now_us.min(1000), 1000 * now_us);
        }
        lateness.nanoseconds()
    }

    #[test]
    fn only_a_stall_at_the_last_packets_counts() {
        assert_eq!([0, 500, 1001].map(late_ns), [0; 3]);
        assert_eq!(late_ns(990), 101_000 - 3 * 1089);
    }
}
