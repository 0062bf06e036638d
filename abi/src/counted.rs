//! What the XDP program of `xdp-count` keeps in its maps.

use bytemuck::{Pod, Zeroable};

use crate::pauses::Pauses;
use crate::sequence::{Arrival, Sequence};

/// The bits of a stamp's key that name a run: all but the stream.
pub const RUN_BITS: u64 = !(0xFFFF << 32);
/// In place of a run's key.
pub const ALL_RUNS: u64 = u64::MAX;

#[repr(C)]
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
pub struct CountOptions {
    /// The run whose packets are dropped uncounted, while user space reads its counts.
    pub closed_run: u64,
    /// The most packets that one CPU counts of one run.
    pub limit: u64,
    /// Not 0 to count every run's data. Otherwise user space adds the runs to be counted.
    pub takes_any_run: u64,
}

impl CountOptions {
    /// Whether a slot with this key is free. None is while a run is closed, as user space may be
    /// clearing it.
    #[inline(always)]
    pub fn may_take(&self, key: u64) -> bool {
        key == 0 && self.closed_run == 0
    }
}

/// One run on one CPU. What every packet touches comes first, to share a cache line.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
pub struct RunCounts {
    pub packets: u64,
    pub bytes: u64,
    /// The timer tick in which the clock was last read.
    pub jiffies: u64,
    pub pauses: Pauses,
    /// Wraps below 0 if this CPU fills a gap that another has seen open.
    pub gaps: u64,
    pub reordered: u64,
    pub duplicates: u64,
    pub outside_window: u64,
    pub untracked: u64,
    /// The program's own time, for a sample of the packets.
    pub timed_ns: u64,
    pub timed_packets: u64,
}

/// A stream on one queue, which only one CPU serves at a time. Generic XDP has no such rule, so
/// there `queue` is the CPU.
#[repr(C)]
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
pub struct StreamId {
    pub key: u64,
    pub queue: u64,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
pub struct StreamCounts {
    pub last_ns: u64,
    pub sequence: Sequence,
    pub gaps: u64,
    pub reordered: u64,
    pub first_ns: u64,
}

/// The first run that a CPU sees is counted in a slot of its own, and so is a queue's first stream.
/// That spares most packets both hash tables.
#[repr(C)]
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
pub struct RunSlot {
    pub key: u64,
    pub counts: RunCounts,
    /// Keeps neighbouring CPUs out of each other's cache lines.
    pub padding: [u64; 8],
}

#[repr(C)]
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
pub struct StreamSlot {
    pub key: u64,
    pub counts: StreamCounts,
    pub padding: [u64; 8],
}

impl StreamCounts {
    /// Records a sequence number, and returns whether it is a new packet.
    #[inline(always)]
    pub fn record(&mut self, number: u32, run: &mut RunCounts) -> bool {
        if self.sequence.advance(number) {
            return true;
        }
        let gaps = match self.sequence.record(number) {
            Arrival::InOrder { skipped } => skipped,
            Arrival::Reordered { fills_gap, skipped } => {
                self.reordered += 1;
                run.reordered += 1;
                skipped.wrapping_sub(fills_gap.into())
            }
            Arrival::Duplicate => {
                run.duplicates += 1;
                return false;
            }
            Arrival::OutsideWindow => {
                run.outside_window += 1;
                return false;
            }
        };
        self.gaps = self.gaps.wrapping_add(gaps);
        run.gaps = run.gaps.wrapping_add(gaps);
        true
    }
}
