//! A worker's time in its own code, from timing a sample of the batches.

use crate::sys::stopwatch;

/// One batch in this many is timed. It is prime, so that it is out of step with any mix of lengths.
const PERIOD: u64 = 13;
/// So that a short run has enough samples, this many are all timed.
const FIRST_BATCHES: u64 = 16;
/// A batch that takes longer was preempted.
const MAX_BATCH_NS: u64 = 50_000;
const MIN_SAMPLES: u64 = 5;

#[derive(Debug, Clone, Copy, Default)]
pub struct UserTime {
    batches: u64,
    samples: u64,
    sampled_ns: u64,
}

impl UserTime {
    /// Begins an iteration of the worker's loop.
    #[inline]
    pub fn begin(&self) {
        // The first batch is never timed, as it runs with cold caches.
        if (1..FIRST_BATCHES).contains(&self.batches) || self.batches % PERIOD == PERIOD - 1 {
            stopwatch::start();
        }
    }

    /// Ends the iteration, which counts only if it moved packets.
    #[inline]
    pub fn end(&mut self, has_moved: bool) {
        self.batches += u64::from(has_moved);
        if let Some(ns @ ..MAX_BATCH_NS) = stopwatch::stop().filter(|_| has_moved) {
            self.samples += 1;
            self.sampled_ns += ns;
        }
    }

    /// The time of all batches since `earlier`. `None` if too few were timed.
    pub fn ns_since(&self, earlier: &Self) -> Option<f64> {
        let samples = self.samples - earlier.samples;
        let mean_ns = (self.sampled_ns - earlier.sampled_ns) as f64 / samples as f64;
        (samples >= MIN_SAMPLES).then(|| mean_ns * (self.batches - earlier.batches) as f64)
    }
}
