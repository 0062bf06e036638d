//! When packets and requests are due: a [`Pacer`] for streams, a [`Schedule`] for open loops.

/// The most lateness that a pacer makes up for.
const MAX_LAG_NS: u64 = 100_000_000;
const CATCH_UP: f64 = 1.015;
/// Lateness up to this is made up for at once. Waking up, or one large batch, can take this long.
pub const SLACK_NS: u64 = 1_000_000;
/// Times carry this many binary places, so that no rate is rounded noticeably.
const FRACTION: u32 = 32;

/// The generic cell rate algorithm.
#[derive(Debug, Clone)]
struct Gcra {
    due: u128,
    gap: u128,
    memory_ns: u64,
}

impl Gcra {
    fn new(per_second: f64, start_ns: u64, memory_ns: u64) -> Self {
        // Rounded up, so that no packet is ever early.
        let gap = ((1e9 / per_second).next_up() * (1_u64 << FRACTION) as f64).ceil() as u128;
        Self { due: u128::from(start_ns) << FRACTION, gap: gap.max(1), memory_ns }
    }

    fn allowed(&mut self, now_ns: u64) -> u128 {
        self.due = self.due.max(u128::from(now_ns.saturating_sub(self.memory_ns)) << FRACTION);
        let end_of_now = (u128::from(now_ns) + 1) << FRACTION;
        end_of_now.saturating_sub(self.due).div_ceil(self.gap)
    }
}

/// Two limits must both allow a packet. `average` runs at the asked rate and remembers up to
/// [`MAX_LAG_NS`] of lateness, so the mean rate is exact. `peak` runs 1.5% faster and remembers
/// almost none, so a stall is not followed by a flood.
#[derive(Debug, Clone)]
pub struct Pacer {
    average: Gcra,
    peak: Gcra,
    burst: u32,
    /// Lateness beyond the slack is not made up for at once, even in part.
    pub restarts_after_stall: bool,
}

impl Pacer {
    /// Packets come due in groups of `burst`, the first at `start_ns`.
    pub fn new(pps: f64, burst: u32, start_ns: u64, slack_ns: u64) -> Self {
        let bursts = pps / f64::from(burst);
        Self {
            average: Gcra::new(bursts, start_ns, MAX_LAG_NS),
            peak: Gcra::new(bursts * CATCH_UP, start_ns, slack_ns),
            burst,
            restarts_after_stall: false,
        }
    }

    /// Takes the packets that are due: whole bursts, and no more than fill one `batch`.
    pub fn take(&mut self, now_ns: u64, batch: u32) -> u32 {
        if self.restarts_after_stall
            && now_ns > self.next_due_ns().saturating_add(self.peak.memory_ns)
        {
            self.peak.due = u128::from(now_ns) << FRACTION;
        }
        let most = (batch / self.burst).max(1);
        let bursts = self.average.allowed(now_ns).min(self.peak.allowed(now_ns)).min(most.into());
        self.average.due += bursts * self.average.gap;
        self.peak.due += bursts * self.peak.gap;
        bursts as u32 * self.burst
    }

    pub fn next_due_ns(&self) -> u64 {
        u64::try_from(self.average.due.max(self.peak.due) >> FRACTION).unwrap_or(u64::MAX)
    }
}

/// A rate that is never exceeded, whatever else is due.
#[derive(Debug, Clone)]
pub struct Ceiling {
    allowance: Gcra,
    /// Something has had to wait.
    pub has_limited: bool,
}

impl Ceiling {
    /// Allows bursts of what the rate gives in [`MAX_LAG_NS`], so traffic below it is not delayed.
    pub fn new(per_second: f64) -> Self {
        Self { allowance: Gcra::new(per_second, 0, MAX_LAG_NS), has_limited: false }
    }

    /// Allows no burst, and so never has to wait for a [`Self::new`] at the other end.
    pub fn strict(per_second: f64) -> Self {
        Self { allowance: Gcra::new(per_second, 0, 0), has_limited: false }
    }

    /// When the next operation is allowed, unless that is by `now_ns`.
    pub fn delay(&mut self, now_ns: u64) -> Option<u64> {
        if self.allowance.allowed(now_ns) > 0 {
            return None;
        }
        self.has_limited = true;
        Some(u64::try_from(self.allowance.due >> FRACTION).unwrap_or(u64::MAX))
    }

    /// Counts one operation that [`Self::delay`] has allowed.
    pub fn spend(&mut self) {
        self.allowance.due += self.allowance.gap;
    }
}

/// Fixed times for numbered operations. Unlike a pacer, a schedule never forgives lateness, so
/// latency that is timed from it includes any stall.
#[derive(Debug, Clone, Copy)]
pub struct Schedule {
    offset_ns: f64,
    gap_ns: f64,
}

impl Schedule {
    pub fn new(per_second: f64) -> Self {
        Self { offset_ns: 0.0, gap_ns: 1e9 / per_second }
    }

    /// The operations of connection `index`, when `count` connections take turns.
    #[must_use]
    pub fn share(self, index: usize, count: usize) -> Self {
        Self { offset_ns: self.gap_ns * index as f64, gap_ns: self.gap_ns * count as f64 }
    }

    pub fn due_ns(self, start_ns: u64, number: u64) -> u64 {
        start_ns.saturating_add((self.offset_ns + number as f64 * self.gap_ns) as u64)
    }

    /// How many operations are due in the first `time_ns`.
    pub fn count_within(self, time_ns: u64) -> u64 {
        ((time_ns as f64 - self.offset_ns) / self.gap_ns).ceil() as u64
    }
}

/// The part of `total` for one of `count` workers or connections. `None` is unlimited.
pub fn share(total: Option<u64>, index: usize, count: usize) -> u64 {
    let (index, count) = (index as u64, count as u64);
    total.map_or(u64::MAX, |total| total / count + u64::from(index < total % count))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SECOND: u64 = 1_000_000_000;
    const START: u64 = 77 * SECOND;

    /// Follows the pacer from `from` until `to`, and returns each time and count.
    fn follow(pacer: &mut Pacer, from: u64, to: u64, step_ns: u64) -> Vec<(u64, u32)> {
        let (mut now, mut taken) = (from, Vec::new());
        while now < to {
            taken.push((now, pacer.take(now, 64)));
            now = pacer.next_due_ns().max(now + step_ns);
        }
        taken
    }

    fn total(taken: &[(u64, u32)]) -> u64 {
        taken.iter().map(|&(_, count)| u64::from(count)).sum()
    }

    #[test]
    fn the_count_is_exact_and_the_batch_is_one_while_the_sender_keeps_up() {
        for pps in [1, 3, 7, 1000, 156_250, 999_983] {
            let mut pacer = Pacer::new(pps as f64, 1, START, SLACK_NS);
            let taken = follow(&mut pacer, START, START + SECOND, 1);
            assert_eq!(total(&taken), pps);
            for (index, &(at, count)) in taken.iter().enumerate() {
                let exact = START + index as u64 * SECOND / pps;
                assert!(count == 1 && (exact..=exact + 1).contains(&at), "{count} at {at}");
            }
        }
    }

    #[test]
    fn a_stall_is_not_made_up_for_with_a_flood() {
        let mut pacer = Pacer::new(100_000.0, 1, START, SLACK_NS);
        let resumed = START + 5 * SECOND;
        let first_100_ms = total(&follow(&mut pacer, resumed, resumed + SECOND / 10, 100));
        assert!((10_000..=10_260).contains(&first_100_ms), "{first_100_ms}");
    }

    #[test]
    fn a_short_stall_is_made_up_for_in_the_end() {
        let mut pacer = Pacer::new(100_000.0, 1, START, SLACK_NS);
        let taken = follow(&mut pacer, START + SECOND / 200, START + SECOND, 100);
        assert_eq!(total(&taken), 100_000);
    }

    #[test]
    fn connections_that_share_a_schedule_take_turns() {
        let whole = Schedule::new(1000.0);
        assert_eq!(whole.count_within(SECOND), 1000);
        assert_eq!(whole.share(2, 3).due_ns(START, 5), whole.due_ns(START, 17));
        assert_eq!(
            [0, 1, 2].map(|index| whole.share(index, 3).count_within(SECOND)),
            [334, 333, 333]
        );
    }

    #[test]
    fn a_ceiling_allows_a_tenth_of_a_second_at_once_and_a_strict_one_nothing() {
        for (mut ceiling, at_once) in [(Ceiling::new(1000.0), 100), (Ceiling::strict(1000.0), 1)] {
            let mut times = Vec::new();
            let mut now = START;
            while now < START + SECOND {
                match ceiling.delay(now) {
                    Some(due_ns) => now = due_ns,
                    None => {
                        ceiling.spend();
                        times.push(now);
                    }
                }
            }
            assert!(times.iter().filter(|&&time| time == START).count().abs_diff(at_once) <= 1);
            assert!(times.len().abs_diff(999 + at_once) <= 1 && ceiling.has_limited);
        }
    }

    #[test]
    fn bursts_come_whole() {
        let mut pacer = Pacer::new(10_000.0, 100, START, SLACK_NS);
        let taken = follow(&mut pacer, START, START + SECOND, 1);
        assert_eq!(taken.len(), 100);
        assert!(taken.iter().all(|&(_, count)| count == 100));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_coarse_clock_changes_the_batch_and_not_the_rate(
            pps in 1_000_u64..5_000_000,
            step_ns in 3_000_u64..12_000,
        ) {
            let mut pacer = Pacer::new(pps as f64, 1, START, SLACK_NS);
            let taken = follow(&mut pacer, START, START + SECOND / 50, step_ns);
            let elapsed = taken.last().unwrap().0 - START;
            prop_assert_eq!(total(&taken), ((elapsed + 1) * pps).div_ceil(SECOND));
        }
    }

    #[test]
    fn in_a_trial_no_burst_follows_a_stall() {
        let after_stall = |restarts_after_stall| {
            let mut pacer = Pacer { restarts_after_stall, ..Pacer::new(50e3, 1, 0, SLACK_NS) };
            [0, 410_000, 5_000_000].map(|now_ns| pacer.take(now_ns, 64))
        };
        assert_eq!([after_stall(false), after_stall(true)], [[1, 20, 51], [1, 20, 1]]);
    }
}
