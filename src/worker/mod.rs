//! The pinned threads that move packets.
//!
//! A worker never allocates, locks, logs or formats. It publishes its counters once a batch into a
//! cache line of its own, and the thread that started it samples them.

pub(crate) mod inlets;
pub(crate) mod iperf3;
pub(crate) mod meter;
mod pinned;
mod polling;
pub mod receive;
pub(crate) mod reflect;
pub(crate) mod request;
pub mod send;

use std::sync::atomic::{AtomicU64, Ordering};

use crossbeam_utils::CachePadded;

pub use self::pinned::{Pinned, Stop};

/// Counters that one thread writes and another reads.
#[derive(Debug)]
pub struct Published<const N: usize>(CachePadded<[AtomicU64; N]>);

impl<const N: usize> Default for Published<N> {
    fn default() -> Self {
        Self(CachePadded::new([const { AtomicU64::new(0) }; N]))
    }
}

impl<const N: usize> Published<N> {
    #[inline]
    pub fn store(&self, values: [u64; N]) {
        self.0
            .iter()
            .zip(values)
            .for_each(|(counter, value)| counter.store(value, Ordering::Relaxed));
    }

    pub fn load(&self) -> [u64; N] {
        self.0.each_ref().map(|counter| counter.load(Ordering::Relaxed))
    }
}
