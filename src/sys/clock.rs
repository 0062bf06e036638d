//! The monotonic clock, as plain nanoseconds.

use std::time::Duration;

use rustix::time::{ClockId, Timespec, clock_gettime};

#[inline]
pub fn now_ns() -> u64 {
    nanoseconds(clock_gettime(ClockId::Monotonic))
}

#[inline]
pub(super) fn nanoseconds(time: Timespec) -> u64 {
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// What this process's time namespace adds to the clock that BPF programs read.
pub fn namespace_offset_ns() -> i64 {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let line = offsets.lines().find_map(|line| line.strip_prefix("monotonic")).unwrap_or_default();
    let parts = line.split_whitespace().flat_map(str::parse::<i64>);
    parts.zip([1_000_000_000, 1]).map(|(part, unit)| part.wrapping_mul(unit)).sum()
}

pub fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

/// Converts a timeout to the form that `poll` and `epoll` take.
pub const fn timespec(time: Duration) -> Timespec {
    Timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos() as _ }
}
