//! Turns samples of the ends' running counts into a run's intervals.

use super::ends::Counts;
use crate::record::Interval;

/// Past this many, neighbours are merged, so that a run of any length takes bounded memory.
const MAX_INTERVALS: usize = 10_000;

/// Both ends' counts at one moment. `None` where there is no such end, or no word from it.
#[derive(Debug, Clone, Copy)]
pub struct Sample {
    pub seconds: f64,
    pub sent: Option<Counts>,
    pub received: Option<Counts>,
}

pub struct Series {
    intervals: Vec<Interval>,
    last: Sample,
    /// Whether the run has transactions to count.
    has_replies: bool,
    /// Whether it has packets to count, as TCP has not.
    pub has_packets: bool,
}

impl Series {
    pub fn new(has_replies: bool) -> Self {
        let zero = Some(Counts::default());
        Self {
            intervals: Vec::new(),
            last: Sample { seconds: 0.0, sent: zero, received: zero },
            has_replies,
            has_packets: true,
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
        let mut interval = Interval {
            start_seconds: self.last.seconds,
            seconds: (sample.seconds - self.last.seconds).max(0.0),
            sent: sent(|counts| counts.packets).filter(|_| self.has_packets),
            sent_bytes: sent(|counts| counts.bytes),
            dropped: sent(|counts| counts.dropped).filter(|_| self.has_packets),
            transactions: sent(|counts| counts.transactions).filter(|_| self.has_replies),
            received: received(|counts| counts.packets).filter(|_| self.has_packets),
            received_bytes: received(|counts| counts.bytes),
            lost: gaps.filter(|_| gaps_are_loss && self.has_packets),
            foreign: received(|counts| counts.foreign).filter(|&count| count > 0),
        };
        forget_uncounted(&mut interval, sample);
        if self.intervals.len() == MAX_INTERVALS {
            self.intervals =
                self.intervals.chunks(2).map(|pair| joined(&pair[0], &pair[1])).collect();
        }
        self.intervals.push(interval.clone());
        self.last = sample;
        interval
    }

    /// Ends the series at the final counts. Returns it, and its last interval if that is new: a
    /// remainder shorter than `shortest` seconds would show a wild rate, and joins the one before.
    pub fn close(mut self, totals: Sample, shortest: f64) -> (Vec<Interval>, Option<Interval>) {
        let was_overstated = self
            .last
            .sent
            .zip(totals.sent)
            .is_some_and(|(last, total)| last.packets > total.packets);
        let remainder = self.add(totals);
        let mut intervals = self.intervals;
        intervals.iter_mut().for_each(|interval| forget_uncounted(interval, totals));
        if was_overstated {
            // The device's count overruled the sockets', and nothing tells when the drops happened.
            intervals.iter_mut().for_each(|interval| {
                (interval.sent, interval.sent_bytes, interval.dropped) = (None, None, None);
            });
        }
        match &mut intervals[..] {
            [.., before, last] if last.seconds < shortest => {
                *before = joined(before, last);
                intervals.pop();
                (intervals, None)
            }
            _ => (intervals, Some(remainder)),
        }
    }
}

/// An end that has done work without packets counts none, as with TCP. That is not a count of 0.
fn forget_uncounted(interval: &mut Interval, so_far: Sample) {
    let is_stream = |it: Counts| it.packets == 0 && (it.bytes > 0 || it.transactions > 0);
    if so_far.sent.is_some_and(is_stream) {
        (interval.sent, interval.dropped) = (None, None);
    }
    if so_far.received.is_some_and(is_stream) {
        (interval.received, interval.lost) = (None, None);
    }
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

    fn sample(seconds: f64, sent: u64, received: Option<u64>) -> Sample {
        let counts = |packets| Counts { packets, ..Counts::default() };
        Sample { seconds, sent: Some(counts(sent)), received: received.map(counts) }
    }

    #[test]
    fn a_long_run_keeps_its_totals_in_bounded_memory() {
        let mut series = Series::new(false);
        for second in 1..50_000 {
            series.add(sample(second as f64, 3 * second, None));
        }
        let (intervals, remainder) = series.close(sample(49_999.01, 150_000, None), 0.1);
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
        let mut series = Series::new(false);
        series.add(sample(1.0, 0));
        let (intervals, _) = series.close(sample(2.0, 700), 0.1);
        let figures = intervals.iter().map(|it| (it.sent, it.received, it.lost, it.sent_bytes));
        assert!(figures.eq([(None, None, None, Some(0)), (None, None, None, Some(700))]));
    }

    #[test]
    fn a_missed_sample_leaves_both_its_intervals_unmeasured() {
        let mut series = Series::new(false);
        let samples = [Some(10), None, Some(30), Some(41)].into_iter().zip(1..);
        let received: Vec<_> = samples
            .map(|(count, second)| series.add(sample(second.into(), 0, count)).received)
            .collect();
        assert_eq!(received, [Some(10), None, None, Some(11)]);
    }
}
