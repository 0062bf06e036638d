//! One worker's per-stream counts, in memory that is allocated up front.

use super::cadence::Cadence;
use super::jitter::Jitter;
use abi::sequence::{Arrival, Sequence};
use abi::stamp::{Key, Kind, Stamp, Stamped, TAIL_STEP};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Totals {
    /// Distinct packets.
    pub packets: u64,
    pub bytes: u64,
    /// Sequence numbers missing between those seen. Another worker may have them, so they are not
    /// yet loss.
    pub gaps: u64,
    pub reordered: u64,
    pub duplicates: u64,
    pub outside_window: u64,
    pub untracked: u64,
}

/// The part of a stream that one worker saw on one queue.
#[derive(Debug, Clone)]
pub struct Stream {
    pub key: Key,
    pub queue: u32,
    pub sequence: Sequence,
    pub jitter: Jitter,
    /// Numbers between `sequence.lowest` and `sequence.next` that have not come.
    pub gaps: u64,
    pub reordered: u64,
    pub first_ns: u64,
    pub last_ns: u64,
}

impl Stream {
    pub fn packets(&self) -> u64 {
        self.sequence.next - self.sequence.lowest - self.gaps
    }
}

#[derive(Debug)]
pub struct Tally {
    /// The run whose data this counts; `None` for any.
    pub run: Option<u32>,
    /// Data, or the packets of a warm-up.
    pub kind: Kind,
    /// Where the next packets come from. RSS spreads a stream of many flows over the queues, and
    /// one queue may lag behind another by more than a sequence's window.
    pub queue: u32,
    pub totals: Totals,
    /// Kept only for any run, as a known sender gives its own time.
    pub cadence: Cadence,
    pub streams: Vec<Stream>,
    /// The stamps' times of the first packet, and of the latest cursor's.
    sent_ns: [u32; 2],
    /// Packets after this many are ignored.
    limit: u64,
    capacity: usize,
    /// Open addressing: 0 for a free slot, else an index into `streams`, plus one.
    slots: Vec<u32>,
}

/// A borrowed stream, for counting a run of its packets without looking it up again.
pub struct Cursor<'a> {
    stream: &'a mut Stream,
    totals: &'a mut Totals,
    limit: u64,
    arrived_ns: u32,
}

impl Tally {
    /// Reserves room for `capacity` streams. Its pages are touched only as streams appear.
    pub fn new(run: Option<u32>, capacity: usize, limit: Option<u64>) -> Self {
        Self {
            run,
            kind: Kind::Data,
            queue: 0,
            cadence: Cadence::default(),
            totals: Totals::default(),
            streams: Vec::with_capacity(capacity),
            sent_ns: [0; 2],
            limit: limit.unwrap_or(u64::MAX),
            capacity,
            slots: vec![0; (2 * capacity).next_power_of_two()],
        }
    }

    pub fn wants(&self, key: Key) -> bool {
        key.kind() == Some(self.kind) && self.run.is_none_or(|run| run == key.run())
    }

    /// A cursor on the stream of `stamp`, which is not yet counted. `None` if the stream table is
    /// full or the packet limit is reached.
    pub fn cursor(&mut self, stamp: Stamp, now_ns: u64) -> Option<Cursor<'_>> {
        if self.totals.packets == self.limit {
            return None;
        }
        let known_streams = self.streams.len();
        let Some(index) = self.find_or_add(stamp, now_ns) else {
            self.totals.untracked += 1;
            return None;
        };
        if self.run.is_none() {
            self.cadence.add(stamp, index == known_streams, now_ns, self.totals.packets);
        }
        self.sent_ns[1] = stamp.sent_ns;
        let stream = &mut self.streams[index];
        stream.last_ns = now_ns;
        let Self { totals, limit, .. } = self;
        Some(Cursor { stream, totals, limit: *limit, arrived_ns: now_ns as u32 })
    }

    /// How long after the first packet the latest cursor's was sent.
    pub fn sent_after_ns(&self) -> u64 {
        (self.sent_ns[1].wrapping_sub(self.sent_ns[0]) as i32).max(0) as u64
    }

    fn find_or_add(&mut self, stamp: Stamp, now_ns: u64) -> Option<usize> {
        const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
        let mask = self.slots.len() - 1;
        let id = stamp.key.0.wrapping_add(self.queue.into());
        let mut slot = (id.wrapping_mul(GOLDEN_RATIO) >> 32) as usize & mask;
        while let Some(index) = (self.slots[slot] as usize).checked_sub(1) {
            if self.streams[index].key == stamp.key && self.streams[index].queue == self.queue {
                return Some(index);
            }
            slot = (slot + 1) & mask;
        }
        (self.streams.len() < self.capacity).then(|| {
            if self.streams.is_empty() {
                self.sent_ns[0] = stamp.sent_ns;
            }
            self.streams.push(Stream {
                key: stamp.key,
                queue: self.queue,
                sequence: Sequence::new(stamp.sequence),
                jitter: Jitter::new(stamp.sent_ns, now_ns as u32),
                gaps: 0,
                reordered: 0,
                first_ns: now_ns,
                last_ns: now_ns,
            });
            self.slots[slot] = self.streams.len() as u32;
            self.streams.len() - 1
        })
    }
}

impl Cursor<'_> {
    /// Counts `first`, and those of `rest` that are of its stream. Returns the packet after them.
    #[inline(always)]
    pub fn count_stream<P: Stamped>(
        mut self,
        first: Stamp,
        mut payload_len: usize,
        rest: &mut impl Iterator<Item = P>,
    ) -> Option<P> {
        let mut stamp = first;
        loop {
            let is_highest = self.count(stamp, payload_len)
                && self.stream.sequence.next as u32 == stamp.next().sequence;
            let packet = if is_highest {
                self.count_burst(stamp.next(), payload_len, rest)
            } else {
                rest.next()
            }?;
            match packet.stamp() {
                Some(next) if next.key == first.key => {
                    stamp = next;
                    payload_len = packet.payload_len();
                }
                _ => return Some(packet),
            }
        }
    }

    /// Counts consecutive packets from `expected` on that have the same send time and length. At
    /// high rates that is nearly all of them, and the counters are updated once for the whole
    /// burst.
    #[inline(always)]
    fn count_burst<P: Stamped>(
        &mut self,
        expected: Stamp,
        payload_len: usize,
        rest: &mut impl Iterator<Item = P>,
    ) -> Option<P> {
        // Near the limit, each packet has to be checked against it.
        let most = rest.size_hint().1.unwrap_or(u32::MAX as usize);
        if most as u64 > self.limit - self.totals.packets {
            return rest.next();
        }
        let (other, tail) = skip_burst(rest, expected.key, expected.tail(), payload_len);
        let packets = tail.wrapping_sub(expected.tail()) / TAIL_STEP;
        self.totals.packets += packets;
        self.totals.bytes += packets * payload_len as u64;
        self.stream.sequence.advance_by(packets);
        self.stream.jitter.repeat(packets);
        other
    }

    /// Counts one packet. Returns false if it is a duplicate, too late, or over the limit.
    #[inline(always)]
    fn count(&mut self, stamp: Stamp, payload_len: usize) -> bool {
        let counts = self.totals.packets < self.limit
            && (self.stream.sequence.advance(stamp.sequence) || self.is_new(stamp.sequence));
        if counts {
            self.totals.packets += 1;
            self.totals.bytes += payload_len as u64;
            self.stream.jitter.update(stamp.sent_ns, self.arrived_ns);
        }
        counts
    }

    /// Records an out-of-sequence number, and returns whether it is a new packet.
    #[cold]
    fn is_new(&mut self, number: u32) -> bool {
        let (opened, closed) = match self.stream.sequence.record(number) {
            Arrival::InOrder { skipped } => (skipped, 0),
            Arrival::Reordered { fills_gap, skipped } => {
                self.totals.reordered += 1;
                self.stream.reordered += 1;
                (skipped, u64::from(fills_gap))
            }
            Arrival::Duplicate => {
                self.totals.duplicates += 1;
                return false;
            }
            Arrival::OutsideWindow => {
                self.totals.outside_window += 1;
                return false;
            }
        };
        self.stream.gaps = self.stream.gaps + opened - closed;
        self.totals.gaps = self.totals.gaps + opened - closed;
        true
    }
}

/// Takes packets while each follows the last. Returns the first that does not, and the tail that it
/// would have had, which shows how many did.
///
/// Out of line, so that the loop has the registers to itself.
#[inline(never)]
fn skip_burst<P: Stamped>(
    packets: &mut impl Iterator<Item = P>,
    key: Key,
    mut tail: u64,
    payload_len: usize,
) -> (Option<P>, u64) {
    for packet in packets {
        if !packet.is(key, tail, payload_len) {
            return (Some(packet), tail);
        }
        tail = tail.wrapping_add(TAIL_STEP);
    }
    (None, tail)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn counting_bursts_at_once_changes_no_figure(
            bursts in prop::collection::vec((-5000_i32..300, 1_u32..200, 0_u32..3), 1..60),
            limit in 1_u64..12_000,
        ) {
            let key = Key::new(Kind::Data, 0, 1);
            let [mut at_once, mut one_by_one] = [(); 2].map(|()| Tally::new(None, 1, Some(limit)));
            let mut sequence = u32::MAX - 500;
            let mut packets = Vec::new();
            for (jump, count, sent) in bursts {
                let first = sequence.wrapping_add_signed(jump.max(-150) * (jump % 2));
                sequence = first.wrapping_add(count);
                packets.extend((0..count).map(|index| Stamp { key, sequence: first.wrapping_add(index), sent_ns: sent * 999 }.to_bytes()));
            }
            for (tally, batch) in [(&mut at_once, 300), (&mut one_by_one, 1)] {
                for batch in packets.chunks(batch) {
                    let first = Stamp::read(&batch[0]).unwrap();
                    let mut rest = batch[1..].iter().map(|bytes| &bytes[..]);
                    prop_assert_eq!(tally.cursor(first, 7).and_then(|cursor| cursor.count_stream(first, 16, &mut rest)), None);
                }
            }
            // This one is a sample from each batch, and no count.
            at_once.sent_ns[1] = one_by_one.sent_ns[1];
            prop_assert_eq!(format!("{at_once:?}"), format!("{one_by_one:?}"));
        }
    }
}
