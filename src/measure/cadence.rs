//! How long the senders' runs took, by their own clocks, for a receiver that is not told.
//!
//! From the first arrival to the last is too short a time where packets come in a few bursts, since
//! it lacks the pause after the last, and where the receiver was stalled at the start.

use abi::pauses::Pauses;
use abi::stamp::Stamp;

/// The runs that one worker saw, one after the other.
#[derive(Debug, Default)]
pub struct Cadence {
    run: Option<Run>,
    earlier_runs_ns: u64,
    is_unknown: bool,
    /// Runs overlapped, so their times cannot be added.
    is_mixed: bool,
}

#[derive(Debug)]
struct Run {
    number: u32,
    /// The worker's count when the run began.
    packets_before: u64,
    pauses: Pauses,
}

impl Cadence {
    /// Takes a packet before it is counted. `packets` is the worker's count so far.
    #[inline]
    pub fn add(&mut self, stamp: Stamp, is_new_stream: bool, now_ns: u64, packets: u64) {
        match &mut self.run {
            Some(run) if run.number == stamp.key.run() => {
                if now_ns != run.pauses.last_arrival_ns {
                    run.pauses.add(stamp.sent_ns, now_ns, packets - run.packets_before);
                }
            }
            _ if is_new_stream => self.begin_run(stamp, now_ns, packets),
            _ => self.is_mixed = true,
        }
    }

    #[cold]
    fn begin_run(&mut self, stamp: Stamp, now_ns: u64, packets: u64) {
        match self.total_ns(packets) {
            Some(ns) => self.earlier_runs_ns = ns,
            None => self.is_unknown = true,
        }
        let pauses = Pauses::new(stamp.sent_ns, now_ns);
        self.run = Some(Run { number: stamp.key.run(), packets_before: packets, pauses });
    }

    /// Of runs that were followed separately, each with its packets.
    pub fn of_runs(mut runs: Vec<(Pauses, u64)>) -> Self {
        runs.sort_by_key(|(run, _)| run.first_arrival_ns);
        let is_mixed =
            runs.windows(2).any(|two| two[1].0.first_arrival_ns < two[0].0.last_arrival_ns);
        let total_ns: Option<u64> = runs.iter().map(|(run, packets)| run_ns(run, *packets)).sum();
        Self {
            run: None,
            earlier_runs_ns: total_ns.unwrap_or(0),
            is_unknown: total_ns.is_none(),
            is_mixed,
        }
    }

    /// The time that the worker's `packets` took at least. `None` if it cannot be told.
    pub fn total_ns(&self, packets: u64) -> Option<u64> {
        let latest_ns = match &self.run {
            _ if self.is_mixed => return Some(0),
            _ if self.is_unknown => return None,
            Some(run) => run_ns(&run.pauses, packets - run.packets_before)?,
            None => 0,
        };
        Some(self.earlier_runs_ns + latest_ns)
    }
}

fn run_ns(run: &Pauses, packets: u64) -> Option<u64> {
    let arrivals_ns = run.last_arrival_ns - run.first_arrival_ns;
    let before_last_burst = run.after_last_pause;
    let paused_share = run.paused_ns as f64 / run.latest.ns.max(1) as f64;
    let burst = before_last_burst.packets as f64 / run.count.max(1) as f64;
    let last_burst = (packets - before_last_burst.packets) as f64;
    let is_bursty = paused_share > 0.5 && burst >= 2.0 && last_burst <= 1.5 * burst;
    if !is_bursty {
        return Some(run.latest.ns.max(arrivals_ns));
    }
    if run.count == 1 && paused_share < 0.9 {
        return None; // two long bursts, or one stall of the sender
    }
    let ns = before_last_burst.ns as f64 * packets as f64 / before_last_burst.packets as f64;
    Some(arrivals_ns.max(ns as u64))
}

#[cfg(test)]
mod tests {
    use super::*;
    use abi::stamp::{Key, Kind};

    /// Batches of ten packets, each with its run and the milliseconds of its sending and arrival.
    fn total_ms(batches: impl IntoIterator<Item = (u32, u64, u64)>) -> Option<u64> {
        let mut cadence = Cadence::default();
        let mut runs = Vec::new();
        let mut packets = 0;
        for (run, sent_ms, arrived_ms) in batches {
            let sent_ns = (sent_ms * 1_000_000) as u32;
            let stamp = Stamp { key: Key::new(Kind::Data, 0, run), sequence: 0, sent_ns };
            cadence.add(stamp, !runs.contains(&run), arrived_ms * 1_000_000 + packets, packets);
            runs.push(run);
            packets += 10;
        }
        cadence.total_ns(packets).map(|ns| ns / 1_000_000)
    }

    fn on_time(run: u32, times: impl IntoIterator<Item = u64>) -> Vec<(u32, u64, u64)> {
        times.into_iter().map(|ms| (run, ms, ms)).collect()
    }

    #[test]
    fn the_pause_after_the_last_burst_counts() {
        assert_eq!(total_ms(on_time(1, [0, 1, 500, 501, 1000, 1001])), Some(1500));
        assert_eq!(total_ms(on_time(1, [0, 1, 3000, 3001])), Some(6000));
        assert_eq!(total_ms(on_time(1, [0, 1, 9000, 9001, 18_000])), Some(22_500));
        assert_eq!(total_ms([on_time(1, [0, 100]), on_time(2, [5000, 5300])].concat()), Some(800));
    }

    #[test]
    fn a_stall_of_either_end_is_time_that_passed() {
        assert_eq!(total_ms((0..400).map(|ms| (1, ms, ms.max(300)))), Some(400));
        assert_eq!(total_ms(on_time(1, (0..150).chain(250..400))), Some(399));
    }

    #[test]
    fn two_long_bursts_cannot_be_told_from_a_stall() {
        assert_eq!(total_ms(on_time(1, (0..100).chain(500..600))), None);
    }

    #[test]
    fn runs_that_overlap_are_left_to_the_arrival_times() {
        assert_eq!(total_ms((0..9).map(|ms| (ms as u32 / 2 % 2, ms, ms))), Some(0));
    }
}
