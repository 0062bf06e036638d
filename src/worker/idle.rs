//! CPU time that moved no packets. It is measured here, and taken off the cost per packet.
//!
//! A worker waits in three ways: for a time ([`IdleTime::wait_until`]), for a full device
//! ([`DeviceFull`]), and for packets ([`IdleSpan`] if it sleeps, [`EmptyPolls`] if it spins).

use std::thread;
use std::time::Duration;

use crate::sys::clock;
use crate::sys::usage::ThreadUsage;

/// Waking from a sleep can take this long, so the end of a wait is spun.
pub const WAKE_UP_NS: u64 = 150_000;
/// A spin iteration that takes longer was interrupted, so its time was not the worker's.
const MAX_SPIN_ITERATION_NS: u64 = 10_000;

/// Running totals of what a worker has used while it had nothing to do.
#[derive(Debug, Clone, Copy, Default)]
pub struct IdleTime {
    /// CPU time in user code alone.
    pub spun_ns: u64,
    /// CPU time in and around system calls.
    pub mixed_ns: u64,
    pub syscalls: u64,
    pub context_switches: u64,
    pub sleeps: u64,
}

impl IdleTime {
    /// Returns the time, which is `due_ns` or later. With `shares_cpu` it never spins.
    pub fn wait_until(&mut self, due_ns: u64, shares_cpu: bool) -> u64 {
        let margin_ns = if shares_cpu { 0 } else { WAKE_UP_NS };
        let mut now = clock::now_ns();
        while now < due_ns {
            if due_ns - now > margin_ns {
                self.during(|| thread::sleep(Duration::from_nanos(due_ns - now - margin_ns)));
                now = clock::now_ns();
            } else {
                std::hint::spin_loop();
                let before = std::mem::replace(&mut now, clock::now_ns());
                if now - before < MAX_SPIN_ITERATION_NS {
                    self.spun_ns += now - before;
                }
            }
        }
        now
    }

    /// Runs `work`, all of which counts as idle.
    pub fn during<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let (before, output) = (ThreadUsage::now(), work());
        self.add_between(before, ThreadUsage::now(), 0);
        output
    }

    /// Adds the time of a spin, which was not in user code alone if it made system calls.
    pub fn add_spin(&mut self, ns: u64, made_syscalls: bool) {
        if made_syscalls {
            self.mixed_ns += ns;
        } else {
            self.spun_ns += ns;
        }
    }

    fn add_between(&mut self, from: ThreadUsage, to: ThreadUsage, counted_ns: u64) {
        self.mixed_ns += to.cpu_ns.saturating_sub(from.cpu_ns + counted_ns);
        self.context_switches += to.context_switches.saturating_sub(from.context_switches);
        self.sleeps += to.sleeps.saturating_sub(from.sleeps);
    }
}

/// Consecutive iterations of a worker's loop that moved nothing. Reset it after one that did. It
/// holds the thread's usage and the totals that [`Self::extend`] was last given.
#[derive(Debug, Default)]
pub struct IdleSpan(Option<(ThreadUsage, u64, u64)>);

impl IdleSpan {
    /// Adds everything since the last call to `idle`. `syscalls` is the worker's running total, and
    /// `counted_ns` that of the idle time which it counts in some other way.
    pub fn extend(&mut self, idle: &mut IdleTime, syscalls: u64, counted_ns: u64) {
        let now = ThreadUsage::now();
        if let Some((then, syscalls_then, ns_then)) = self.0.replace((now, syscalls, counted_ns)) {
            idle.add_between(then, now, counted_ns - ns_then);
            idle.syscalls += syscalls - syscalls_then;
        }
    }
}

/// A sender's attempts in which the device took nothing.
///
/// The driver's work on this core happens within such attempts: in the kick, or in a softirq that
/// interrupts them. Completions show that it ran. So an attempt is idle only if neither it nor the
/// next brought any. Of every other attempt, only the mean time of an idle one is.
#[derive(Debug, Default)]
pub struct DeviceFull {
    /// When the last attempt ended, and the worker's system calls by then.
    last: Option<(ThreadUsage, u64)>,
    /// The CPU time of that attempt, which the next may yet show to have been work.
    pending_ns: u64,
    idle_attempts: u64,
    idle_ns: u64,
}

impl DeviceFull {
    /// Ends an attempt. `syscalls` is the worker's running total.
    pub fn attempted(&mut self, idle: &mut IdleTime, syscalls: u64, has_completions: bool) {
        let now = ThreadUsage::now();
        let Some((then, syscalls_then)) = self.last.replace((now, syscalls)) else { return };
        let attempt_ns = now.cpu_ns.saturating_sub(then.cpu_ns);
        idle.syscalls += syscalls - syscalls_then;
        idle.context_switches += now.context_switches.saturating_sub(then.context_switches);

        let pending_ns = std::mem::take(&mut self.pending_ns);
        if has_completions {
            idle.mixed_ns += self.idle_part(pending_ns) + self.idle_part(attempt_ns);
            return;
        }
        if pending_ns > 0 {
            idle.mixed_ns += pending_ns;
            self.idle_attempts += 1;
            self.idle_ns += pending_ns;
        }
        self.pending_ns = attempt_ns;
    }

    /// The device takes packets again, or the worker has something else to wait for.
    #[inline]
    pub fn end(&mut self, idle: &mut IdleTime) {
        if self.last.take().is_some() {
            let pending_ns = std::mem::take(&mut self.pending_ns);
            idle.mixed_ns += self.idle_part(pending_ns);
        }
    }

    fn idle_part(&self, attempt_ns: u64) -> u64 {
        attempt_ns.min(self.idle_ns.checked_div(self.idle_attempts).unwrap_or(0))
    }
}

/// Polls that found nothing, in a loop that times latency and so must stay quick.
#[derive(Default)]
pub struct EmptyPolls {
    /// When the last poll ended, if it was empty.
    last_ns: Option<u64>,
    since_yield: Option<IdleSpan>,
}

impl EmptyPolls {
    /// The worker has done something else since its last empty poll.
    #[inline]
    pub fn reset(&mut self) {
        *self = Self::default();
    }

    /// Adds an empty poll that ended at `now_ns`. The wall clock is cheap to read, but once the
    /// thread has `yielded`, only its CPU clock tells what it used.
    #[inline]
    pub fn add(&mut self, idle: &mut IdleTime, now_ns: u64, syscalls: u64, yielded: bool) {
        idle.syscalls += syscalls;
        let poll_ns = self.last_ns.replace(now_ns).map_or(0, |before| now_ns - before);
        if self.since_yield.is_none() && poll_ns < MAX_SPIN_ITERATION_NS {
            idle.add_spin(poll_ns, syscalls > 0);
        }
        if yielded {
            self.since_yield.get_or_insert_default().extend(idle, 0, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unbroken_time_between_empty_polls_is_idle() {
        let (mut polls, mut idle) = (EmptyPolls::default(), IdleTime::default());
        for now_ns in [1000, 1400, 90_000, 90_100] {
            polls.add(&mut idle, now_ns, 1, false);
        }
        polls.reset();
        for now_ns in [91_000, 91_030] {
            polls.add(&mut idle, now_ns, 0, false);
        }
        assert_eq!((idle.mixed_ns, idle.spun_ns, idle.syscalls), (500, 30, 4));
    }
}
