//! Times one thread's own code, without the system calls in between.
//!
//! The kernel splits a thread's time by sampling at each timer tick, which gives no usable split
//! for a thread that mostly waits. So the calls that move packets pause this stopwatch.

use std::cell::Cell;

use super::clock;

#[derive(Clone, Copy)]
struct Stopwatch {
    since_ns: u64,
    earlier_ns: u64,
}

thread_local! {
    static STOPWATCH: Cell<Option<Stopwatch>> = const { Cell::new(None) };
}

pub fn start() {
    STOPWATCH.set(Some(Stopwatch { since_ns: clock::now_ns(), earlier_ns: 0 }));
}

/// Discards the time up to `now_ns`, if the stopwatch runs.
#[inline]
pub fn reset(now_ns: u64) {
    STOPWATCH.set(STOPWATCH.get().map(|_| Stopwatch { since_ns: now_ns, earlier_ns: 0 }));
}

/// The time since the start. `None` if the stopwatch did not run.
#[inline]
pub fn stop() -> Option<u64> {
    STOPWATCH.take().map(|running| running.earlier_ns + clock::now_ns() - running.since_ns)
}

#[inline]
pub fn paused<T>(call: impl FnOnce() -> T) -> T {
    let earlier_ns = stop();
    let outcome = call();
    if let Some(earlier_ns) = earlier_ns {
        STOPWATCH.set(Some(Stopwatch { since_ns: clock::now_ns(), earlier_ns }));
    }
    outcome
}
