//! Merges the workers' tallies. A stream may move between queues, so a gap counts as loss only
//! after the merge.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::tally::{Stream, Tally};
use abi::sequence::{ORIGIN, Sequence, widen};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Settlement {
    pub packets: u64,
    pub bytes: u64,
    /// Packets missing below each stream's highest number. Later loss is invisible to the receiver.
    pub lost: u64,
    pub reordered: u64,
    pub duplicates: u64,
    pub outside_window: u64,
    pub untracked: u64,
    /// The mean over the streams, weighted by their packets.
    pub jitter_ns: Option<f64>,
    pub streams: u64,
    /// Streams that came by more than one worker or queue.
    pub split_streams: u64,
    /// Streams that were under way before counting began.
    pub joined_streams: u64,
    /// The time during which at least one run was arriving.
    pub active_ns: u64,
    /// The least time that the runs took, by their senders' clocks. `None` if it cannot be told.
    pub sending_ns: Option<u64>,
}

/// Merges tallies that began to count at `since_ns`.
pub fn settle<'a>(tallies: impl IntoIterator<Item = &'a Tally>, since_ns: u64) -> Settlement {
    let mut all = Settlement::default();
    let mut parts: Vec<&Stream> = Vec::new();
    let mut times = Vec::new();
    for tally in tallies {
        if tally.totals.packets > 0 {
            times.push(tally.cadence.total_ns(tally.totals.packets));
        }
        all.packets += tally.totals.packets;
        all.bytes += tally.totals.bytes;
        all.reordered += tally.totals.reordered;
        all.duplicates += tally.totals.duplicates;
        all.outside_window += tally.totals.outside_window;
        all.untracked += tally.totals.untracked;
        parts.extend(&tally.streams);
    }
    all.jitter_ns = mean_jitter(&parts);
    all.active_ns = active_ns(&parts);
    all.sending_ns = sending_ns(&times, all.active_ns);

    let mean_length = all.bytes.checked_div(all.packets).unwrap_or(0);
    parts.sort_by_key(|part| (part.key, part.first_ns));
    let mut runs = BTreeMap::<u32, Vec<(u16, Extent)>>::new();
    for stream in parts.chunk_by(|a, b| a.key == b.key) {
        let extent = stream[1..].iter().fold(Extent::of(stream[0]), |all, part| all.join(part));
        runs.entry(stream[0].key.run()).or_default().push((stream[0].key.stream(), extent));
        let expected = extent.next - extent.lowest;
        let received: u64 = stream.iter().map(|part| part.packets()).sum();
        // More packets than numbers: copies of one packet reached different workers.
        let surplus = received.saturating_sub(expected);
        all.packets -= surplus;
        all.bytes -= surplus * mean_length;
        all.duplicates += surplus;
        all.lost += expected.saturating_sub(received);
        all.streams += 1;
        all.split_streams += u64::from(stream.len() > 1);
    }
    for streams in runs.values() {
        if began_after(since_ns, streams) {
            all.lost += streams.iter().map(|(_, extent)| extent.head()).sum::<u64>();
        } else {
            all.joined_streams += streams.len() as u64;
        }
    }
    all
}

/// Whether a run began after `since_ns`, so that the numbers below the lowest seen are loss.
///
/// The run's streams are judged together, as each alone may have too few packets to give a rate.
fn began_after(since_ns: u64, streams: &[(u16, Extent)]) -> bool {
    if streams.iter().any(|(stream, extent)| *stream == 0 && extent.head() == 0) {
        return true;
    }
    let extents = || streams.iter().map(|(_, extent)| extent);
    let unseen: u64 = extents().map(|extent| extent.head()).sum();
    let numbers: u64 = extents().map(|extent| extent.next - extent.lowest).sum();
    let first_ns = extents().map(|extent| extent.first_ns).min().unwrap_or(0);
    let last_ns = extents().map(|extent| extent.last_ns).max().unwrap_or(0);
    let silence_ns = first_ns.saturating_sub(since_ns);
    match last_ns - first_ns {
        // A single batch gives no rate, so accept only a gap that is smaller than the batch.
        0 => unseen == 0 || (silence_ns > 0 && unseen < numbers),
        span_ns => unseen as f64 <= (numbers - 1) as f64 / span_ns as f64 * silence_ns as f64,
    }
}

/// The numbers and times that a stream spans.
#[derive(Clone, Copy)]
struct Extent {
    lowest: u64,
    next: u64,
    first_ns: u64,
    last_ns: u64,
}

impl Extent {
    fn of(part: &Stream) -> Self {
        let Sequence { lowest, next, .. } = part.sequence;
        Self { lowest, next, first_ns: part.first_ns, last_ns: part.last_ns }
    }

    /// Adds a part that began no earlier. Its worker widened the numbers from its own first packet,
    /// so they are moved to the wrap that the stream had reached at that time.
    fn join(self, part: &Stream) -> Self {
        let part = Self::of(part);
        let elapsed_ns = part.first_ns.min(self.last_ns) - self.first_ns;
        let span_ns = (self.last_ns - self.first_ns).max(1);
        let numbers_per_ns = (self.next - self.lowest - 1) as f64 / span_ns as f64;
        let reached = self.lowest + (numbers_per_ns * elapsed_ns as f64) as u64;
        let lowest = widen(part.lowest as u32, reached);
        Self {
            lowest: self.lowest.min(lowest),
            next: self.next.max(lowest + (part.next - part.lowest)),
            first_ns: self.first_ns,
            last_ns: self.last_ns.max(part.last_ns),
        }
    }

    /// How many numbers came before the lowest seen, as a stream counts from 0.
    fn head(self) -> u64 {
        self.lowest % ORIGIN
    }
}

fn mean_jitter(parts: &[&Stream]) -> Option<f64> {
    let pairs = |part: &&Stream| (part.packets() - 1) as f64;
    let weight: f64 = parts.iter().map(pairs).sum();
    let sum: f64 = parts.iter().map(|part| part.jitter.nanoseconds() * pairs(part)).sum();
    (weight > 0.0).then(|| sum / weight)
}

/// Each worker saw only some of the bursts, so a time past that of the arrivals holds only if all
/// agree on it.
fn sending_ns(of_each_worker: &[Option<u64>], active_ns: u64) -> Option<u64> {
    let times: Vec<u64> = of_each_worker.iter().copied().collect::<Option<_>>()?;
    let (shortest, longest) = times.into_iter().minmax().into_option()?;
    (longest - longest / 20 <= shortest.max(active_ns)).then_some(longest)
}

/// The union of the runs' spans, so that pauses between runs do not dilute the rate.
fn active_ns(parts: &[&Stream]) -> u64 {
    let spans = parts.iter().map(|part| (part.key.run(), (part.first_ns, part.last_ns)));
    let runs = spans.into_grouping_map().reduce(|a, _, b| (a.0.min(b.0), a.1.max(b.1)));
    let mut total = 0;
    let mut covered_to = 0;
    for (first, last) in runs.into_values().sorted() {
        total += last.saturating_sub(first.max(covered_to));
        covered_to = covered_to.max(last);
    }
    total
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;
    use abi::stamp::{Key, Kind, Stamp};

    fn count(tally: &mut Tally, (run, stream): (u32, u16), number: u64, now_ns: u64) {
        let key = Key::new(Kind::Data, stream, run);
        let stamp = Stamp { key, sequence: number as u32, sent_ns: 0 };
        if let Some(cursor) = tally.cursor(stamp, now_ns) {
            cursor.count_stream(stamp, 16, &mut std::iter::empty::<&[u8]>());
        }
    }

    /// One stream, with one packet per microsecond from `start_ns`.
    fn tally_of(numbers: impl IntoIterator<Item = u64>, start_ns: u64) -> Tally {
        let mut tally = Tally::new(None, 4, None);
        for (index, number) in numbers.into_iter().enumerate() {
            count(&mut tally, (1, 0), number, start_ns + 1000 * index as u64);
        }
        tally
    }

    #[test]
    fn a_missing_head_is_loss_only_if_we_were_listening() {
        let listening = settle([&tally_of(5..1000, 1_000_000)], 0);
        assert_eq!((listening.lost, listening.joined_streams), (5, 0));
        let joined = settle([&tally_of(5000..9000, 1_000_000)], 0);
        assert_eq!((joined.lost, joined.joined_streams), (0, 1));
    }

    #[test]
    fn streams_that_were_joined_and_seen_once_have_lost_nothing() {
        for streams in [1, 500] {
            let mut tally = Tally::new(None, 500, None);
            for stream in 0..streams {
                count(&mut tally, (1, stream), 100, 1_000_000 * u64::from(stream + 1));
            }
            let settled = settle([&tally], 0);
            assert_eq!((settled.lost, settled.joined_streams), (0, streams.into()));
        }
    }

    #[test]
    fn a_run_seen_from_its_first_packet_has_lost_every_missing_head() {
        let mut tally = tally_of(0..10, 0);
        (5000..5010).for_each(|number| count(&mut tally, (1, 1), number, number));
        assert_eq!(settle([&tally], 0).lost, 5000);
    }

    #[test]
    fn a_stream_that_moves_after_many_wraps_keeps_its_numbers() {
        let before = tally_of((0..=12).map(|step| step << 30), 0);
        let after = tally_of((12 << 30) + 3..(12 << 30) + 10, 20_000);
        let settled = settle([&after, &before], 0);
        assert_eq!((settled.packets, settled.split_streams), (20, 1));
        assert_eq!(settled.lost, (12 << 30) + 10 - 20);
    }

    #[test]
    fn copies_that_reach_two_workers_count_once() {
        let settled = settle([&tally_of(0..100, 0), &tally_of(90..100, 90_000)], 0);
        assert_eq!((settled.packets, settled.bytes, settled.duplicates), (100, 1600, 10));
    }

    #[test]
    fn streams_beyond_the_table_and_packets_beyond_the_limit_stay_out() {
        let mut tally = Tally::new(None, 4, Some(7));
        for number in 0..3 {
            (0..6).for_each(|stream| count(&mut tally, (1, stream), number, 0));
        }
        let settled = settle([&tally], 0);
        assert_eq!((settled.streams, settled.packets, settled.untracked), (4, 7, 2));
    }

    #[test]
    fn pauses_between_runs_are_not_active_time() {
        let mut tally = Tally::new(None, 4, None);
        for (run, number, now_ns) in [(1, 0, 10), (2, 0, 15), (1, 1, 20), (2, 1, 30)] {
            count(&mut tally, (run, 0), number, now_ns);
            count(&mut tally, (3, 0), number, 1000 + number * 5);
        }
        assert_eq!(settle([&tally], 0).active_ns, 25);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        /// Each packet is lost, delivered or duplicated, and each copy is delayed by some places.
        #[test]
        fn faults_are_counted_exactly_across_the_wrap(
            first in (1_u64 << 32) - 9000..1 << 32,
            fates in prop::collection::vec((0_usize..3, prop::option::weighted(0.1, 0_u64..3000)), 1..9000),
        ) {
            let mut arrivals = Vec::new();
            for (number, (copies, delay)) in (first..).zip(fates) {
                let late = number + delay.unwrap_or(0);
                arrivals.extend([(late, number), (late + 7, number)].into_iter().take(copies));
            }
            arrivals.sort_unstable();
            let mut seen = HashSet::new();
            let mut highest = 0;
            let mut reordered = 0;
            for &(_, number) in &arrivals {
                reordered += u64::from(seen.insert(number) && number < highest);
                highest = highest.max(number);
            }
            let span = seen.iter().min().map_or(0, |lowest| highest + 1 - lowest);

            let tally = tally_of(arrivals.iter().map(|&(_, number)| number), 0);
            let settled = settle([&tally], 0);
            let distinct = seen.len() as u64;
            prop_assert_eq!((settled.packets, settled.reordered), (distinct, reordered));
            prop_assert_eq!(settled.duplicates, arrivals.len() as u64 - distinct);
            prop_assert_eq!((settled.lost, tally.totals.gaps), (span - distinct, span - distinct));
        }

        #[test]
        fn a_stream_sprayed_over_workers_loses_only_what_none_saw(
            owners in prop::collection::vec(0_usize..4, 2..500),
        ) {
            let mut tallies: Vec<_> = (0..4).map(|_| Tally::new(None, 4, None)).collect();
            for (index, &owner) in owners.iter().enumerate() {
                count(&mut tallies[owner], (1, 0), (1 << 32) - 100 + index as u64, index as u64);
            }
            let kept: Vec<_> = (0..owners.len()).filter(|&index| owners[index] < 3).collect();
            let span = kept.last().map_or(0, |last| last + 1 - kept[0]);
            let settled = settle(&tallies[..3], u64::MAX);
            prop_assert_eq!((settled.packets, settled.lost), (kept.len() as u64, (span - kept.len()) as u64));
        }
    }
}
