//! How late a worker has read its first packet and its last.
//!
//! A late last read makes the arrivals seem to last longer, as a queue on the path does, and a late
//! first read hides such a queue. The worker cannot see when a packet arrived. But the first has
//! waited if later ones took less time, and the last can have waited only between two reads.

/// Gaps of this many times the mean are usual, as a lost packet leaves one.
const USUAL_GAPS: u64 = 3;
/// Any worker may take this long to wake up, for the last packet as for the first.
const USUAL_WAKE_NS: u64 = 1_000_000;
/// Later packets are not compared with the first, as the hosts' clocks drift and stamps wrap.
const COMPARED_NS: u64 = 1_000_000_000;

#[derive(Debug, Clone, Copy, Default)]
pub struct Lateness {
    packets: u64,
    first_read_ns: u64,
    pub last_read_ns: u64,
    /// How much longer the first packet took than the quickest.
    first_wait_ns: u64,
    /// The longest recent gap, less the time that the worker has had since to catch up.
    last_wait_ns: u64,
    /// The packets that were read before that gap, and when.
    before_gap: (u64, u64),
}

impl Lateness {
    /// `packets` have been read by `now_ns`, one of which was sent `sent_after_ns` after the first.
    #[inline]
    pub fn update(&mut self, packets: u64, sent_after_ns: u64, now_ns: u64) {
        if packets == self.packets {
            return;
        }
        if self.packets == 0 {
            (self.first_read_ns, self.last_read_ns) = (now_ns, now_ns);
        }
        let (gap_ns, read_after_ns) = (now_ns - self.last_read_ns, now_ns - self.first_read_ns);
        if read_after_ns < COMPARED_NS {
            self.first_wait_ns =
                self.first_wait_ns.max(sent_after_ns.saturating_sub(read_after_ns));
        }
        self.last_wait_ns = self.last_wait_ns.saturating_sub(gap_ns);
        if gap_ns >= self.last_wait_ns {
            (self.last_wait_ns, self.before_gap) = (gap_ns, (self.packets, self.last_read_ns));
        }
        (self.packets, self.last_read_ns) = (packets, now_ns);
    }

    /// At least this late. A queue that fills at once hides it.
    pub fn first_ns(self) -> u64 {
        if self.first_wait_ns > USUAL_WAKE_NS { self.first_wait_ns } else { 0 }
    }

    /// How long after the last arrival the last of `workers` has read. One worker's gap is no
    /// stall as far as the packets went to another meanwhile.
    pub fn last_ns_of(workers: impl Iterator<Item = Self>) -> Option<u64> {
        let times = workers.map(|each| (each.last_read_ns, each.last_read_ns - each.last_ns()));
        let last = times.reduce(|one, other| (one.0.max(other.0), one.1.max(other.1)));
        last.map(|(read_ns, arrival_ns)| read_ns - arrival_ns)
    }

    /// This late, if the packets since the gap arrived at the mean rate.
    fn last_ns(self) -> u64 {
        let mean_gap_ns = (self.last_read_ns - self.first_read_ns) / (self.packets.max(2) - 1);
        let (packets, read_ns) = self.before_gap;
        let arrival_ns = read_ns + (self.packets - packets) * mean_gap_ns;
        let most_ns = self.last_wait_ns.saturating_sub(USUAL_GAPS * mean_gap_ns);
        self.last_read_ns.saturating_sub(arrival_ns).min(most_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// Of 500 packets, one per millisecond, with no read in the 15 ms from `stall_ms`.
    fn late_ns(stall_ms: u64) -> [u64; 2] {
        let mut lateness = Lateness::default();
        for now_ms in (0..600).filter(|now_ms| !(stall_ms..stall_ms + 15).contains(now_ms)) {
            let number = now_ms.min(499);
            lateness.update(number + 1, number * MS, now_ms * MS);
        }
        [lateness.first_ns(), lateness.last_ns()]
    }

    #[test]
    fn only_a_stall_at_the_first_or_the_last_packets_counts() {
        assert_eq!([250, 500].map(late_ns), [[0; 2]; 2]);
        assert_eq!(late_ns(0), [15 * MS, 0]);
        // The last packet arrives at 499 ms, and is read at 505 ms.
        assert_eq!(late_ns(490), [0, 16 * MS - 10 * (505 * MS / 499)]);
        assert_eq!(late_ns(499), [0, 16 * MS - 3 * (514 * MS / 499)]);
        assert_eq!(late_ns(480), [0; 2]);
    }

    #[test]
    fn a_worker_is_not_late_for_packets_that_went_to_another() {
        let worker = |reads_ms: Vec<u64>| {
            let mut lateness = Lateness::default();
            (1..).zip(reads_ms).for_each(|(packets, ms)| lateness.update(packets, 0, ms * MS));
            lateness
        };
        let last_ns_of = |workers: &[Lateness]| Lateness::last_ns_of(workers.iter().copied());
        let after_gap = worker((0..100).chain([200]).collect());
        assert_eq!(last_ns_of(&[after_gap]), Some(95 * MS));
        assert_eq!(last_ns_of(&[after_gap, worker((100..200).collect())]), Some(MS));
        assert_eq!(last_ns_of(&[after_gap, worker((0..100).collect())]), Some(95 * MS));
    }
}
