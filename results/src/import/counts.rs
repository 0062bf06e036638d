//! The figures of iperf's rows, and their sums.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::record::Interval;

/// What one end counted over some time.
#[derive(Debug, Clone, Copy, Default)]
pub struct Counts {
    pub seconds: f64,
    pub bitrate: f64,
    pub bytes: Option<u64>,
    pub packets: Option<u64>,
    pub lost: Option<u64>,
    pub jitter_ns: Option<f64>,
    pub retransmits: Option<u64>,
}

impl Counts {
    /// iperf's total is the highest sequence number seen, so it includes the lost. The loss is
    /// negative in an interval that late datagrams reach, and may exceed the total with `--omit`.
    pub fn set_loss(&mut self, lost: i64, total: u64) {
        self.packets = lost.checked_neg().and_then(|found| total.checked_add_signed(found));
        self.lost = lost.try_into().ok().filter(|_| self.packets.is_some());
    }

    /// The sender's counts, from a row that also has the receiver's loss and jitter.
    pub fn as_sent(self) -> Self {
        let packets = self.packets.map(|packets| packets.saturating_add(self.lost.unwrap_or(0)));
        Self { packets, lost: None, jitter_ns: None, ..self }
    }

    pub fn is_zero(&self) -> bool {
        self.bytes.unwrap_or(0) == 0 && self.packets.unwrap_or(0) == 0
    }

    /// The total of parallel streams.
    pub fn total(streams: impl IntoIterator<Item = Self>) -> Option<Self> {
        let streams: Vec<Self> = streams.into_iter().collect();
        let sum = |count: fn(&Self) -> Option<u64>| {
            streams.iter().try_fold(0, |sum: u64, stream| sum.checked_add(count(stream)?))
        };
        let jitter: Option<f64> = streams.iter().map(|stream| stream.jitter_ns).sum();
        Some(Self {
            seconds: streams.iter().map(|stream| stream.seconds).reduce(f64::max)?,
            bitrate: streams.iter().map(|stream| stream.bitrate).sum(),
            bytes: sum(|stream| stream.bytes),
            packets: sum(|stream| stream.packets),
            lost: sum(|stream| stream.lost),
            jitter_ns: jitter.map(|sum| sum / streams.len() as f64),
            retransmits: sum(|stream| stream.retransmits),
        })
    }

    pub fn pps(&self) -> Option<f64> {
        self.packets.filter(|_| self.seconds > 0.0).map(|packets| packets as f64 / self.seconds)
    }

    pub fn mean_length(&self) -> Option<f64> {
        let bytes = self.bytes?;
        let packets = self.packets?;
        (bytes > 0 && packets > 0).then(|| bytes as f64 / packets as f64)
    }
}

/// Sums the streams' `(start, counts)` rows that start together.
pub fn intervals(rows: impl IntoIterator<Item = (f64, Counts)>, sending: bool) -> Vec<Interval> {
    let rows = rows.into_iter().map(|(start, counts)| ((start * 1e3).round() as u64, counts));
    let by_millisecond = BTreeMap::from_iter(rows.into_group_map());
    let intervals = by_millisecond.into_iter().filter_map(|(start, streams)| {
        let Counts { seconds, packets, bytes, lost, .. } = Counts::total(streams)?;
        let span = Interval { start_seconds: start as f64 / 1e3, seconds, ..Interval::default() };
        Some(if sending {
            Interval { sent: packets, sent_bytes: bytes, ..span }
        } else {
            let lost = lost.and_then(|lost| lost.try_into().ok());
            Interval { received: packets, received_bytes: bytes, lost, ..span }
        })
    });
    intervals.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stream(seconds: f64, packets: u64, lost: Option<u64>) -> Counts {
        let (packets, jitter_ns) = (Some(packets), Some(100.0 * seconds));
        Counts { seconds, bitrate: 8.0, packets, lost, jitter_ns, ..Counts::default() }
    }

    #[test]
    fn a_total_has_only_the_counts_that_every_stream_has() {
        let total = Counts::total([stream(1.0, 10, Some(1)), stream(2.0, 30, None)]).unwrap();
        assert_eq!((total.seconds, total.bitrate, total.pps()), (2.0, 16.0, Some(20.0)));
        assert_eq!((total.packets, total.lost, total.jitter_ns), (Some(40), None, Some(150.0)));
        let huge = stream(1.0, u64::MAX, None);
        assert_eq!(Counts::total([huge, huge]).unwrap().packets, None);
        assert!(Counts::total([]).is_none());
    }

    #[test]
    fn the_sender_sent_what_was_received_and_lost() {
        let sent = stream(1.0, 95, Some(5)).as_sent();
        assert_eq!((sent.packets, sent.lost, sent.jitter_ns), (Some(100), None, None));
    }

    #[test]
    fn rows_that_start_in_one_millisecond_are_one_interval() {
        let rows = [(1.0, 7), (0.0, 10), (0.0004, 20)];
        let rows = rows.map(|(start, packets)| (start, stream(1.0, packets, Some(1))));
        let at = |start_seconds| Interval { start_seconds, seconds: 1.0, ..Interval::default() };
        let sent = |start, packets| Interval { sent: Some(packets), ..at(start) };
        let received = |start, packets, lost| Interval {
            received: Some(packets),
            lost: Some(lost),
            ..at(start)
        };
        assert_eq!(intervals(rows, true), [sent(0.0, 30), sent(1.0, 7)]);
        assert_eq!(intervals(rows, false), [received(0.0, 30, 2), received(1.0, 7, 1)]);
    }
}
