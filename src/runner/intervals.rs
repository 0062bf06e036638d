//! Turns samples of the ends' running counts into a run's intervals.

use crate::plan::Workload;
use crate::worker::counters::Counts;
use results::record::{Interval, Note, NoteCode};
use results::units::si;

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
pub struct CountSample {
    pub seconds: f64,
    pub sent: Option<Counts>,
    pub received: Option<Counts>,
}

pub struct IntervalSeries {
    intervals: Vec<Interval>,
    /// The sample at the end of `intervals`. It has the counts of each end that the flow has.
    stored: CountSample,
    latest: CountSample,
    has_packets: bool,
    has_transactions: bool,
}

impl IntervalSeries {
    pub fn new(workload: &Workload, has_sender: bool, has_receiver: bool) -> Self {
        let [sent, received] = [has_sender, has_receiver].map(|has| has.then(Counts::default));
        let start = CountSample { seconds: 0.0, sent, received };
        Self {
            intervals: Vec::new(),
            stored: start,
            latest: start,
            has_packets: workload.counts_packets(),
            has_transactions: workload.counts_transactions(),
        }
    }

    /// Returns the interval that `sample` ends. Where an end's answer is missing, the stored
    /// interval goes on until the next answer, so that the intervals add up to the totals.
    pub fn add(&mut self, sample: CountSample) -> Interval {
        let interval = self.between(self.latest, sample);
        self.latest = sample;
        if self.is_whole(sample) {
            self.store(sample);
        }
        interval
    }

    fn is_whole(&self, sample: CountSample) -> bool {
        let ends = |sample: CountSample| (sample.sent.is_some(), sample.received.is_some());
        ends(sample) == ends(self.stored)
    }

    fn store(&mut self, sample: CountSample) {
        if self.intervals.len() == MAX_INTERVALS {
            self.intervals =
                self.intervals.chunks(2).map(|pair| joined(&pair[0], &pair[1])).collect();
        }
        self.intervals.push(self.between(self.stored, sample));
        self.stored = sample;
    }

    fn between(&self, from: CountSample, to: CountSample) -> Interval {
        let rise = |before: Option<Counts>, now: Option<Counts>, of: fn(Counts) -> u64| {
            of(now?).checked_sub(of(before?))
        };
        let sent = |of| rise(from.sent, to.sent, of);
        let received = |of| rise(from.received, to.received, of);
        // The sender's own drops leave gaps too, and those are not loss.
        let gaps_are_loss = to.sent.is_none_or(|sent| sent.dropped == 0);
        let both = from.received.zip(to.received);
        let gaps = both.map(|(before, now)| now.gaps.wrapping_sub(before.gaps) as i64);
        Interval {
            start_seconds: from.seconds,
            seconds: (to.seconds - from.seconds).max(0.0),
            sent: sent(|counts| counts.packets).filter(|_| self.has_packets),
            sent_bytes: sent(|counts| counts.bytes),
            dropped: sent(|counts| counts.dropped).filter(|_| self.has_packets),
            transactions: sent(|counts| counts.transactions).filter(|_| self.has_transactions),
            received: received(|counts| counts.packets).filter(|_| self.has_packets),
            received_bytes: received(|counts| counts.bytes),
            lost: gaps.filter(|_| gaps_are_loss && self.has_packets),
            foreign: received(|counts| counts.foreign).filter(|&count| count > 0),
        }
    }

    /// Ends the series at the final counts. Returns it, and its last interval if that is new: a
    /// short remainder joins the interval before.
    pub fn close(
        mut self,
        totals: CountSample,
        interval_seconds: f64,
    ) -> (Vec<Interval>, Option<Interval>) {
        let has_totals = self.is_whole(totals);
        self.store(totals);
        let mut intervals = self.intervals;

        // A running count that the totals overruled is not known for any interval.
        if has_totals {
            clear_unless_whole(&mut intervals, |interval| &mut interval.sent);
            clear_unless_whole(&mut intervals, |interval| &mut interval.sent_bytes);
            clear_unless_whole(&mut intervals, |interval| &mut interval.lost);
            if intervals[0].sent.is_none() {
                intervals.iter_mut().for_each(|interval| interval.dropped = None);
            }
        }
        if let [.., before, last] = &mut intervals[..]
            && last.seconds < interval_seconds * MIN_INTERVAL_SHARE
        {
            *before = joined(before, last);
            intervals.pop();
            return (intervals, None);
        }
        let last = intervals.last().cloned();
        (intervals, last)
    }
}

fn clear_unless_whole<T>(intervals: &mut [Interval], field: fn(&mut Interval) -> &mut Option<T>) {
    if intervals.iter_mut().any(|interval| field(interval).is_none()) {
        intervals.iter_mut().for_each(|interval| *field(interval) = None);
    }
}

/// A note if the sender's rate swung so much that the run's averages say little.
pub fn unsteadiness(intervals: &[Interval]) -> Option<Note> {
    let (_partial, whole) = intervals.split_last()?;
    let rates = whole.iter().filter_map(|each| Some(each.sent? as f64 / each.seconds));
    let (slowest, fastest) = (rates.clone().reduce(f64::min)?, rates.reduce(f64::max)?);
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
        foreign: sum(|interval| interval.foreign).or(first.foreign).or(second.foreign),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{TcpKind, TcpPlan, Tuning};

    fn sample(seconds: f64, sent: u64, received: Option<u64>) -> CountSample {
        let counts = |packets| Counts { packets, ..Counts::default() };
        CountSample { seconds, sent: Some(counts(sent)), received: received.map(counts) }
    }

    #[test]
    fn a_long_run_keeps_its_totals_in_bounded_memory() {
        let mut series = IntervalSeries::new(&Workload::UdpStream, true, false);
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
            CountSample { seconds, sent: counts, received: counts }
        };
        let plan =
            TcpPlan { kind: TcpKind::Stream, streams: 1, length: 1, tuning: Tuning::default() };
        let mut series = IntervalSeries::new(&Workload::Tcp(plan), true, true);
        series.add(sample(1.0, 0));
        let (intervals, _) = series.close(sample(2.0, 700), 1.0);
        let figures =
            intervals.iter().map(|each| (each.sent, each.received, each.lost, each.sent_bytes));
        assert!(figures.eq([(None, None, None, Some(0)), (None, None, None, Some(700))]));
    }

    #[test]
    fn a_missed_sample_joins_its_two_intervals() {
        let mut series = IntervalSeries::new(&Workload::UdpStream, true, true);
        for (count, second) in [Some(10), None, Some(30)].into_iter().zip(1..) {
            series.add(sample(second.into(), 0, count));
        }
        let (intervals, _) = series.close(sample(4.0, 0, Some(41)), 1.0);
        let received: Vec<_> = intervals
            .iter()
            .map(|interval| (interval.seconds, interval.received.unwrap()))
            .collect();
        assert_eq!(received, [(1.0, 10), (2.0, 20), (1.0, 11)]);
    }
}
