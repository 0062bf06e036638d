//! One-way delays, as the XDP programs record them.

use bytemuck::{Pod, Zeroable};

/// This bit of a stamp's time marks a packet that was sent alone, straight after the clock was
/// read. It has that meaning only where one host has both ends.
pub const TIMED: u32 = 1;

/// Each power of two has 2 to this power of buckets, which makes them 1.6% wide.
pub const DELAY_BITS: u32 = 6;
const BUCKETS: usize = bucket(u32::MAX as u64, DELAY_BITS) + 1;

#[repr(C)]
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
pub struct DelayOptions {
    /// The stamps' key with stream 0. Nothing is timed while it is 0.
    pub run: u64,
    /// What a time namespace adds to the kernel's clock, modulo 2⁶⁴.
    pub clock_offset_ns: u64,
}

/// What one CPU has seen.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Delays {
    pub min_ns: u64,
    pub max_ns: u64,
    pub sum_ns: u64,
    pub counts: [u64; BUCKETS],
}

impl Delays {
    pub const NONE: Self = Self { min_ns: u64::MAX, max_ns: 0, sum_ns: 0, counts: [0; BUCKETS] };

    #[inline(always)]
    pub fn record(&mut self, ns: u32) {
        let ns = u64::from(ns);
        self.min_ns = self.min_ns.min(ns);
        self.max_ns = self.max_ns.max(ns);
        self.sum_ns += ns;
        // The verifier has to see the bound checked.
        if let Some(count) = self.counts.get_mut(core::hint::black_box(bucket(ns, DELAY_BITS))) {
            *count += 1;
        }
    }
}

/// The bucket of a time, where each power of two has 2 to the power of `bits`.
#[inline(always)]
pub const fn bucket(ns: u64, bits: u32) -> usize {
    let shift = (ns | 1).ilog2().saturating_sub(bits);
    (((shift as u64) << bits) + (ns >> shift)) as usize
}

pub fn middle_of(bucket: usize, bits: u32) -> u64 {
    let shift = (bucket >> bits).saturating_sub(1);
    (((bucket - (shift << bits)) << shift) + (1 << shift) / 2) as u64
}
