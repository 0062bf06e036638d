//! Turns samples of the ends' running counts into a run's intervals.

use crate::plan::Workload;
use crate::worker::counters::Counts;
use results::analysis::cause::TOLERANCE;
use results::record::{Interval, Note, NoteCode};
use results::units::si;

/// Past this many, neighbours are merged, so that a run of any length takes bounded memory.
pub const MAX_INTERVALS: usize = 10_000;
/// A last interval shorter than this share of the others would show a wild rate.
pub const MIN_INTERVAL_SHARE: f64 = 0.1;
/// A receiver that is only late to read takes less than this longer than its sender.
const MIN_DRAIN_SECONDS: f64 = 0.02;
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

/// One end's samples by its own clock, in the seconds of the flow. The last has its totals.
pub type Timeline = Vec<(f64, Counts)>;

pub struct IntervalSeries {
    /// The first has the zeros of each end that the flow has.
    samples: Vec<CountSample>,
    has_packets: bool,
    has_transactions: bool,
}

/// Keeps the first of `samples`, and every second one after it, once there are too many.
pub fn thin<T>(samples: &mut Vec<T>) {
    if samples.len() > MAX_INTERVALS {
        let mut keeps = [true, false].into_iter().cycle();
        samples.retain(|_| keeps.next() == Some(true));
    }
}

/// The two ends' samples are a few milliseconds apart, over which the rate is taken to be even.
fn counts_at(timeline: &[(f64, Counts)], seconds: f64) -> Option<Counts> {
    let next = timeline.partition_point(|&(at, _)| at <= seconds);
    let &(from, earlier) = timeline.get(next.checked_sub(1)?)?;
    let towards =
        |&(to, later): &(f64, Counts)| earlier.towards(later, (seconds - from) / (to - from));
    Some(timeline.get(next).map_or(earlier, towards))
}

impl IntervalSeries {
    pub fn new(workload: &Workload, has_sender: bool, has_receiver: bool) -> Self {
        let [sent, received] = [has_sender, has_receiver].map(|has| has.then(Counts::default));
        Self {
            samples: vec![CountSample { seconds: 0.0, sent, received }],
            has_packets: workload.counts_packets(),
            has_transactions: workload.counts_transactions(),
        }
    }

    /// Returns the interval that `sample` ends.
    pub fn add(&mut self, sample: CountSample) -> Interval {
        let interval = self.between(self.samples[self.samples.len() - 1], sample);
        thin(&mut self.samples);
        self.samples.push(sample);
        interval
    }

    fn is_whole(&self, sample: CountSample) -> bool {
        let ends = |sample: CountSample| (sample.sent.is_some(), sample.received.is_some());
        ends(sample) == ends(self.samples[0])
    }

    /// Where any answer of an end was late, all of its counts come from its own `timelines`.
    fn fill_in(&mut self, [sent, received]: &[Timeline; 2]) {
        type Pick = fn(&mut CountSample) -> &mut Option<Counts>;
        let ends: [(_, Pick); 2] =
            [(sent, |sample| &mut sample.sent), (received, |sample| &mut sample.received)];
        for (timeline, counts) in ends.into_iter().filter(|(timeline, _)| !timeline.is_empty()) {
            if self.samples.iter_mut().any(|sample| counts(sample).is_none()) {
                for sample in &mut self.samples[1..] {
                    *counts(sample) = counts_at(timeline, sample.seconds);
                }
            }
        }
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

    /// Ends the series at the final counts, of which the receiver's took `arrival_seconds`. Returns
    /// it, and how many intervals at its end are new: a short remainder joins the interval before.
    pub fn close(
        mut self,
        mut totals: CountSample,
        arrival_seconds: f64,
        timelines: &[Timeline; 2],
        interval_seconds: f64,
    ) -> (Vec<Interval>, usize) {
        self.fill_in(timelines);
        // An interval without an end's answer goes on until the next, so that all add up to the totals.
        let mut samples =
            Vec::from_iter(self.samples.iter().copied().filter(|&sample| self.is_whole(sample)));
        // Sampling goes on after the sender's end while another flow of the test lasts.
        let latest = samples[samples.len() - 1].seconds;
        if latest > totals.seconds + interval_seconds * MIN_INTERVAL_SHARE {
            totals.seconds = latest.max(arrival_seconds);
        }
        let is_short = |last: &mut CountSample| {
            last.seconds > 0.0
                && totals.seconds - last.seconds < interval_seconds * MIN_INTERVAL_SHARE
        };
        let mut new = usize::from(samples.pop_if(is_short).is_none());

        // What a queue delivered after the sender had stopped would raise the last interval's rate.
        let last = samples[samples.len() - 1];
        let least_drain = MIN_DRAIN_SECONDS.max(TOLERANCE * (totals.seconds - last.seconds));
        if let Some((before, all)) = last.received.zip(totals.received)
            && last.seconds < totals.seconds
            && arrival_seconds - totals.seconds > least_drain
        {
            let received =
                counts_at(&[(last.seconds, before), (arrival_seconds, all)], totals.seconds);
            samples.extend([
                CountSample { received, ..totals },
                CountSample { seconds: arrival_seconds, ..totals },
            ]);
            new += 1;
        } else {
            samples.push(totals);
        }
        let mut intervals =
            Vec::from_iter(samples.windows(2).map(|pair| self.between(pair[0], pair[1])));

        // A running count that the totals overruled is not known for any interval.
        if self.is_whole(totals) {
            clear_unless_whole(&mut intervals, |interval| &mut interval.sent);
            clear_unless_whole(&mut intervals, |interval| &mut interval.sent_bytes);
            clear_unless_whole(&mut intervals, |interval| &mut interval.lost);
            if intervals[0].sent.is_none() {
                intervals.iter_mut().for_each(|interval| interval.dropped = None);
            }
        }
        (intervals, new)
    }
}

fn clear_unless_whole<T>(intervals: &mut [Interval], field: fn(&mut Interval) -> &mut Option<T>) {
    if intervals.iter_mut().any(|interval| field(interval).is_none()) {
        intervals.iter_mut().for_each(|interval| *field(interval) = None);
    }
}

/// A note if the sender's rate swung so much that the run's averages say little.
pub fn unsteadiness(intervals: &[Interval]) -> Option<Note> {
    let has_drain = intervals.len() > 1 && intervals.last()?.sent == Some(0);
    let (_partial, whole) = intervals[..intervals.len() - usize::from(has_drain)].split_last()?;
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{TcpKind, TcpPlan, Tuning};

    const NONE: [Timeline; 2] = [Vec::new(), Vec::new()];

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
        let (intervals, remainder) =
            series.close(sample(49_999.01, 150_000, None), 0.0, &NONE, 1.0);
        assert!(intervals.len() <= MAX_INTERVALS && remainder == 0);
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
        let (intervals, _) = series.close(sample(2.0, 700), 0.0, &NONE, 1.0);
        let figures =
            intervals.iter().map(|each| (each.sent, each.received, each.lost, each.sent_bytes));
        assert!(figures.eq([(None, None, None, Some(0)), (None, None, None, Some(700))]));
    }

    /// Each interval's seconds and packets received, where the second of three answers was late.
    fn received(own: &[(f64, u64)], arrival_seconds: f64) -> Vec<(f64, u64)> {
        let mut series = IntervalSeries::new(&Workload::UdpStream, true, true);
        for (count, second) in [Some(100), None, Some(225)].into_iter().zip(1..) {
            series.add(sample(second.into(), 0, count));
        }
        let own = own.iter().map(|&(at, packets)| (at, Counts { packets, ..Counts::default() }));
        let (intervals, _) =
            series.close(sample(4.0, 0, Some(255)), arrival_seconds, &[vec![], own.collect()], 1.0);
        intervals.iter().map(|interval| (interval.seconds, interval.received.unwrap())).collect()
    }

    #[test]
    fn a_late_answer_is_made_up_from_the_ends_own_samples() {
        assert_eq!(received(&[], 4.0), [(1.0, 100), (2.0, 125), (1.0, 30)]);
        let own = [(0.0, 0), (1.0, 100), (2.0, 200), (3.0, 225), (4.0, 255)];
        assert_eq!(received(&own, 4.0), [(1.0, 100), (1.0, 100), (1.0, 25), (1.0, 30)]);
    }

    #[test]
    fn what_a_queue_delivers_late_has_an_interval_of_its_own() {
        assert_eq!(received(&[], 4.5)[2..], [(1.0, 20), (0.5, 10)]);
    }
}
