//! The monotonic clock, as plain nanoseconds.

use std::time::Duration;

use rustix::time::{ClockId, Timespec, clock_gettime};

#[inline]
pub fn now_ns() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

pub fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

/// Converts a timeout to the form that `poll` and `epoll` take.
pub const fn timespec(time: Duration) -> Timespec {
    Timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos() as _ }
}
