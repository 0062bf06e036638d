//! One worker's count of the streams that it has seen, in memory that is fixed from the start.

use super::jitter::Jitter;
use super::sequence::{Arrival, Sequence};
use crate::packet::stamp::{Key, Kind, Stamp};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Totals {
    /// Distinct packets.
    pub packets: u64,
    pub bytes: u64,
    /// Numbers missing between those seen. Another worker may have them, so this is not yet loss.
    pub gaps: u64,
    pub reordered: u64,
    pub duplicates: u64,
    pub outside_window: u64,
    pub untracked: u64,
}

/// The part of a stream that one worker saw.
#[derive(Debug, Clone)]
pub struct Stream {
    pub key: Key,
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
    pub totals: Totals,
    pub streams: Vec<Stream>,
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
            totals: Totals::default(),
            streams: Vec::with_capacity(capacity),
            limit: limit.unwrap_or(u64::MAX),
            capacity,
            slots: vec![0; (2 * capacity).next_power_of_two()],
        }
    }

    pub fn wants(&self, key: Key) -> bool {
        key.kind() == Some(Kind::Data) && self.run.is_none_or(|run| run == key.run())
    }

    /// The stream of `stamp`, which the caller goes on to count. `None` if there is no room for it.
    pub fn cursor(&mut self, stamp: Stamp, now_ns: u64) -> Option<Cursor<'_>> {
        if self.totals.packets == self.limit {
            return None;
        }
        let Some(index) = self.find_or_add(stamp, now_ns) else {
            self.totals.untracked += 1;
            return None;
        };
        let stream = &mut self.streams[index];
        stream.last_ns = now_ns;
        Some(Cursor {
            stream,
            totals: &mut self.totals,
            limit: self.limit,
            arrived_ns: now_ns as u32,
        })
    }

    fn find_or_add(&mut self, stamp: Stamp, now_ns: u64) -> Option<usize> {
        const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
        let mask = self.slots.len() - 1;
        let mut slot = (stamp.key.0.wrapping_mul(GOLDEN_RATIO) >> 32) as usize & mask;
        while let Some(index) = (self.slots[slot] as usize).checked_sub(1) {
            if self.streams[index].key == stamp.key {
                return Some(index);
            }
            slot = (slot + 1) & mask;
        }
        (self.streams.len() < self.capacity).then(|| {
            self.streams.push(Stream {
                key: stamp.key,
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
    #[inline(always)]
    pub fn count(&mut self, stamp: Stamp, payload_len: usize) {
        if self.totals.packets == self.limit {
            return;
        }
        if self.stream.sequence.advance(stamp.sequence) || self.is_new(stamp.sequence) {
            self.totals.packets += 1;
            self.totals.bytes += payload_len as u64;
            self.stream.jitter.update(stamp.sent_ns, self.arrived_ns);
        }
    }

    /// Books a number that was not the next one.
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
