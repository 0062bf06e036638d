//! Turns samples of the ends' running counts into a run's intervals.

use crate::measure::units::si;
use crate::plan::Workload;
use crate::record::{Interval, Note, NoteCode};
use crate::worker::counters::Counts;

/// Past this many, neighbours are merged, so that a run of any length takes bounded memory.
pub const MAX_INTERVALS: usize = 10_000;
/// A last interval shorter than this share of the others would show a wild rate.
pub const MIN_INTERVAL_SHARE: f64 = 0.1;
/// A run is unsteady if its fastest interval is this many times as fast as its slowest.
const UNSTEADY_FACTOR: f64 = 1.5;
/// With fewer packets, an interval's rate is too coarse to tell.
const MIN_PACKETS_FOR_RATE: f64 = 1000.0;

/// Both ends' counts at one moment. `None` where there is no such end, or where its answer is late.
#[derive(Debug, Clone, Copy)]
pub struct Sample {
    pub seconds: f64,
    pub sent: Option<Counts>,
    pub received: Option<Counts>,
}

pub struct Series {
    intervals: Vec<Interval>,
    last: Sample,
    has_packets: bool,
    has_transactions: bool,
}

impl Series {
    pub fn new(workload: &Workload) -> Self {
        let zero = Some(Counts::default());
        Self {
            intervals: Vec::new(),
            last: Sample { seconds: 0.0, sent: zero, received: zero },
            has_packets: workload.counts_packets(),
            has_transactions: workload.counts_transactions(),
        }
    }

    /// Adds the interval that `sample` ends, and returns it.
    pub fn add(&mut self, sample: Sample) -> Interval {
        let rise = |before: Option<Counts>, now: Option<Counts>, of: fn(Counts) -> u64| {
            of(now?).checked_sub(of(before?))
        };
        let sent = |of| rise(self.last.sent, sample.sent, of);
        let received = |of| rise(self.last.received, sample.received, of);
        // The sender's own drops leave gaps too, and those are not loss.
        let gaps_are_loss = sample.sent.is_none_or(|sent| sent.dropped == 0);
        let gaps = self
            .last
            .received
            .zip(sample.received)
            .map(|(before, now)| now.gaps.wrapping_sub(before.gaps) as i64);
        let interval = Interval {
            start_seconds: self.last.seconds,
            seconds: (sample.seconds - self.last.seconds).max(0.0),
            sent: sent(|counts| counts.packets).filter(|_| self.has_packets),
            sent_bytes: sent(|counts| counts.bytes),
            dropped: sent(|counts| counts.dropped).filter(|_| self.has_packets),
            transactions: sent(|counts| counts.transactions).filter(|_| self.has_transactions),
            received: received(|counts| counts.packets).filter(|_| self.has_packets),
            received_bytes: received(|counts| counts.bytes),
            lost: gaps.filter(|_| gaps_are_loss && self.has_packets),
            foreign: received(|counts| counts.foreign).filter(|&count| count > 0),
        };

        if self.intervals.len() == MAX_INTERVALS {
            self.intervals =
                self.intervals.chunks(2).map(|pair| joined(&pair[0], &pair[1])).collect();
        }
        self.intervals.push(interval.clone());
        self.last = sample;
        interval
    }

    /// Ends the series at the final counts. Returns it, and its last interval if that is new: a
    /// short remainder joins the interval before.
    pub fn close(
        mut self,
        totals: Sample,
        interval_seconds: f64,
    ) -> (Vec<Interval>, Option<Interval>) {
        let was_overstated = self
            .last
            .sent
            .zip(totals.sent)
            .is_some_and(|(last, total)| last.packets > total.packets);
        let remainder = self.add(totals);
        let mut intervals = self.intervals;

        if was_overstated {
            // The device's count overruled the sockets', and nothing tells when the drops happened.
            for interval in &mut intervals {
                interval.sent = None;
                interval.sent_bytes = None;
                interval.dropped = None;
            }
        }
        match &mut intervals[..] {
            [.., before, last] if last.seconds < interval_seconds * MIN_INTERVAL_SHARE => {
                *before = joined(before, last);
                intervals.pop();
                (intervals, None)
            }
            _ => (intervals, Some(remainder)),
        }
    }
}

/// A note if the sender's rate swung so much that the run's averages say little.
pub fn unsteadiness(intervals: &[Interval]) -> Option<Note> {
    let (_partial, whole) = intervals.split_last()?;
    let rates = || whole.iter().filter_map(|it| Some(it.sent? as f64 / it.seconds));
    let slowest = rates().reduce(f64::min)?;
    let fastest = rates().reduce(f64::max)?;
    if fastest <= UNSTEADY_FACTOR * slowest
        || fastest * whole.first()?.seconds < MIN_PACKETS_FOR_RATE
    {
        return None;
    }
    let message = format!(
        "the rate swung between {} and {}; use --repeat to see how sure the figures are",
        si(slowest, "pps"),
        si(fastest, "pps")
    );
    Some(Note::new(NoteCode::Unsteady, message))
}

fn joined(first: &Interval, second: &Interval) -> Interval {
    let sum = |of: fn(&Interval) -> Option<u64>| Some(of(first)? + of(second)?);
    Interval {
        start_seconds: first.start_seconds,
        seconds: first.seconds + second.seconds,
        sent: sum(|interval| interval.sent),
        sent_bytes: sum(|interval| interval.sent_bytes),
        dropped: sum(|interval| interval.dropped),
        transactions: sum(|interval| interval.transactions),
        received: sum(|interval| interval.received),
        received_bytes: sum(|interval| interval.received_bytes),
        lost: first.lost.zip(second.lost).map(|(first, second)| first.wrapping_add(second)),
        foreign: first
            .foreign
            .into_iter()
            .chain(second.foreign)
            .reduce(|first, second| first + second),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{TcpKind, TcpPlan, Tuning};

    fn sample(seconds: f64, sent: u64, received: Option<u64>) -> Sample {
        let counts = |packets| Counts { packets, ..Counts::default() };
        Sample { seconds, sent: Some(counts(sent)), received: received.map(counts) }
    }

    #[test]
    fn a_long_run_keeps_its_totals_in_bounded_memory() {
        let mut series = Series::new(&Workload::UdpStream);
        for second in 1..50_000 {
            series.add(sample(second as f64, 3 * second, None));
        }
        let (intervals, remainder) = series.close(sample(49_999.01, 150_000, None), 1.0);
        assert!(intervals.len() <= MAX_INTERVALS && remainder.is_none());
        assert_eq!(
            intervals.iter().map(|interval| interval.sent).sum::<Option<u64>>(),
            Some(150_000)
        );
    }

    #[test]
    fn an_end_that_counts_only_bytes_has_no_packets_in_any_interval() {
        let sample = |seconds, bytes| {
            let counts = Some(Counts { bytes, ..Counts::default() });
            Sample { seconds, sent: counts, received: counts }
        };
        let plan =
            TcpPlan { kind: TcpKind::Stream, streams: 1, length: 1, tuning: Tuning::default() };
        let mut series = Series::new(&Workload::Tcp(plan));
        series.add(sample(1.0, 0));
        let (intervals, _) = series.close(sample(2.0, 700), 1.0);
        let figures = intervals.iter().map(|it| (it.sent, it.received, it.lost, it.sent_bytes));
        assert!(figures.eq([(None, None, None, Some(0)), (None, None, None, Some(700))]));
    }

    #[test]
    fn a_missed_sample_leaves_both_its_intervals_unmeasured() {
        let mut series = Series::new(&Workload::UdpStream);
        let samples = [Some(10), None, Some(30), Some(41)].into_iter().zip(1..);
        let received: Vec<_> = samples
            .map(|(count, second)| series.add(sample(second.into(), 0, count)).received)
            .collect();
        assert_eq!(received, [Some(10), None, None, Some(11)]);
    }
}
