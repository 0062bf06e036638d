//! How long the senders' runs took, by their own clocks, for a receiver that is not told.
//!
//! From the first arrival to the last is too short a time where packets come in a few bursts, since
//! it lacks the pause after the last, and where the receiver was stalled at the start.

use crate::packet::stamp::Stamp;

/// A moment by the sender's clock, and the packets that came before it.
#[derive(Debug, Clone, Copy, Default)]
struct Mark {
    ns: u64,
    packets: u64,
}

/// The runs that one worker saw, one after the other.
#[derive(Debug, Default)]
pub struct Cadence {
    run: Option<Run>,
    earlier_runs_ns: u64,
    is_unknown: bool,
    /// Runs overlapped, so their times cannot be added.
    is_mixed: bool,
}

#[derive(Debug, Default)]
struct Run {
    number: u32,
    /// The worker's count when the run began.
    packets_before: u64,
    first_arrival_ns: u64,
    last_arrival_ns: u64,
    last_sent_ns: u32,
    latest: Mark,
    /// A pause is a gap of at least half the longest.
    longest_gap_ns: u64,
    pauses: u64,
    paused_ns: u64,
    after_last_pause: Mark,
}

impl Cadence {
    /// Takes a packet before it is counted. `packets` is the worker's count so far.
    #[inline]
    pub fn add(&mut self, stamp: Stamp, is_new_stream: bool, now_ns: u64, packets: u64) {
        match &mut self.run {
            Some(run) if run.number == stamp.key.run() => {
                if now_ns != run.last_arrival_ns {
                    run.add_batch(stamp.sent_ns, now_ns, packets);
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
        self.run = Some(Run {
            number: stamp.key.run(),
            packets_before: packets,
            first_arrival_ns: now_ns,
            last_arrival_ns: now_ns,
            last_sent_ns: stamp.sent_ns,
            ..Run::default()
        });
    }

    /// The time that the worker's `packets` took at least. `None` if it cannot be told.
    pub fn total_ns(&self, packets: u64) -> Option<u64> {
        match &self.run {
            Some(run) if !self.is_mixed => {
                let ns = run.total_ns(packets - run.packets_before).filter(|_| !self.is_unknown)?;
                Some(self.earlier_runs_ns + ns)
            }
            _ => Some(0),
        }
    }
}

impl Run {
    fn add_batch(&mut self, sent_ns: u32, now_ns: u64, packets: u64) {
        let arrival_gap_ns = now_ns - self.last_arrival_ns;
        // The stamp's time wraps after 4.3 s, and goes back in a packet that was overtaken.
        let gap_ns = match sent_ns.wrapping_sub(self.last_sent_ns) {
            _ if arrival_gap_ns > u32::MAX.into() => arrival_gap_ns,
            gap_ns if gap_ns as i32 >= 0 || arrival_gap_ns > u64::from(gap_ns) / 2 => gap_ns.into(),
            _ => return,
        };
        self.last_arrival_ns = now_ns;
        self.last_sent_ns = sent_ns;
        self.latest = Mark { ns: self.latest.ns + gap_ns, packets: packets - self.packets_before };
        if gap_ns > 2 * self.longest_gap_ns {
            self.pauses = 0;
            self.paused_ns = 0;
        }
        self.longest_gap_ns = self.longest_gap_ns.max(gap_ns);
        if 2 * gap_ns >= self.longest_gap_ns {
            self.pauses += 1;
            self.paused_ns += gap_ns;
            self.after_last_pause = self.latest;
        }
    }

    fn total_ns(&self, packets: u64) -> Option<u64> {
        let arrivals_ns = self.last_arrival_ns - self.first_arrival_ns;
        let at_rate_until =
            |mark: Mark| (mark.ns as f64 * packets as f64 / mark.packets as f64) as u64;
        let paused_share = self.paused_ns as f64 / self.latest.ns.max(1) as f64;
        let burst = self.after_last_pause.packets as f64 / self.pauses.max(1) as f64;
        let last_burst = (packets - self.after_last_pause.packets) as f64;
        let is_bursty = paused_share > 0.5 && burst >= 2.0 && last_burst <= 1.5 * burst;
        if is_bursty && self.pauses == 1 && paused_share < 0.9 {
            return None; // two long bursts, or one stall of the sender
        }
        Some(if is_bursty {
            at_rate_until(self.after_last_pause).max(arrivals_ns)
        } else {
            self.latest.ns.max(arrivals_ns)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::packet::stamp::{Key, Kind};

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
