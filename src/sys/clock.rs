//! The monotonic clock, as plain nanoseconds.

use rustix::time::{ClockId, clock_gettime};

#[inline]
pub fn now_ns() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

pub fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}
