//! What a load costs the worker that carries it.
//!
//! A worker reads its [`Meter`] before and after a load, and in between tells a [`Waiting`] of the
//! CPU time that moved no packets. Neither is touched while packets flow.

use std::ops::Add;
use std::thread;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::sys::clock;
use crate::sys::perf::ThreadCounters;
use crate::sys::usage::ThreadUsage;

/// Waking takes about this long, so the last of a wait is spun.
pub const WAKE_UP_NS: u64 = 150_000;
/// A longer turn of a spin was interrupted: that time was the kernel's, or another thread's.
pub(super) const LONGEST_TURN_NS: u64 = 10_000;
/// Counters cannot leave waiting out, so they are stated only if it is below this share.
const MOST_WAITING_FOR_COUNTERS: f64 = 0.02;

/// Measures the thread that opened it.
pub struct Meter(Option<ThreadCounters>);

/// A thread's running totals.
#[derive(Debug, Clone, Copy, Default)]
pub struct Reading {
    thread: ThreadUsage,
    counters: Option<[u64; 2]>,
    syscalls: u64,
    waiting: Waiting,
}

/// What a worker used between two readings.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub user_ns: f64,
    pub kernel_ns: f64,
    pub syscalls: u64,
    pub context_switches: u64,
    pub cycles_and_instructions: Option<[u64; 2]>,
    /// These two include waiting, as the kernel's figures for each CPU do.
    pub gross_ns: f64,
    pub gross_kernel_ns: f64,
}

impl Meter {
    /// It can take tens of milliseconds, so [`super::Pinned::spawn`] does it beforehand.
    pub(super) fn open() -> Self {
        Self(ThreadCounters::open())
    }

    /// `syscalls` and `waiting` are the worker's own running totals.
    pub fn read(&mut self, syscalls: u64, waiting: Waiting) -> Reading {
        let counters = self.0.as_mut().and_then(ThreadCounters::read);
        Reading { thread: ThreadUsage::now(), counters, syscalls, waiting }
    }
}

impl Reading {
    pub fn since(&self, earlier: &Self) -> Usage {
        let rise = |of: fn(&Self) -> u64| of(self).saturating_sub(of(earlier));
        let gross_ns = rise(|at| at.thread.cpu_ns) as f64;
        let gross_kernel_ns = (rise(|at| at.thread.system_ns) as f64).min(gross_ns);
        let unspun_ns = (gross_ns - rise(|at| at.waiting.spun_ns) as f64).max(0.0);
        let busy_ns = (unspun_ns - rise(|at| at.waiting.mixed_ns) as f64).max(0.0);
        // Mixed waiting is taken to divide between user code and kernel as the work does.
        let kernel_ns = busy_ns * (gross_kernel_ns / unspun_ns.max(1.0)).min(1.0);
        let counters = self.counters.zip(earlier.counters);
        Usage {
            user_ns: busy_ns - kernel_ns,
            kernel_ns,
            syscalls: rise(|at| at.syscalls).saturating_sub(rise(|at| at.waiting.syscalls)),
            context_switches: rise(|at| at.thread.context_switches)
                .saturating_sub(rise(|at| at.waiting.context_switches)),
            cycles_and_instructions: counters
                .filter(|_| gross_ns - busy_ns <= MOST_WAITING_FOR_COUNTERS * gross_ns)
                .map(|(now, then)| [0, 1].map(|index| now[index].saturating_sub(then[index]))),
            gross_ns,
            gross_kernel_ns,
        }
    }
}

/// Running totals of what a worker has used while it had nothing to do.
#[derive(Debug, Clone, Copy, Default)]
pub struct Waiting {
    /// CPU time in user code alone.
    pub spun_ns: u64,
    /// CPU time in and around system calls.
    pub mixed_ns: u64,
    syscalls: u64,
    context_switches: u64,
}

impl Add for Waiting {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            spun_ns: self.spun_ns + other.spun_ns,
            mixed_ns: self.mixed_ns + other.mixed_ns,
            syscalls: self.syscalls + other.syscalls,
            context_switches: self.context_switches + other.context_switches,
        }
    }
}

impl Waiting {
    /// Returns the time, which is `due_ns` or later. With `shares_cpu` it never spins.
    pub fn until(&mut self, due_ns: u64, shares_cpu: bool) -> u64 {
        let margin_ns = if shares_cpu { 0 } else { WAKE_UP_NS };
        let mut now = clock::now_ns();
        while now < due_ns {
            if due_ns - now > margin_ns {
                let before = ThreadUsage::now();
                thread::sleep(Duration::from_nanos(due_ns - now - margin_ns));
                self.book(before, ThreadUsage::now(), 0);
                now = clock::now_ns();
            } else {
                std::hint::spin_loop();
                let before = std::mem::replace(&mut now, clock::now_ns());
                self.spun_ns += if now - before < LONGEST_TURN_NS { now - before } else { 0 };
            }
        }
        now
    }

    fn book(&mut self, from: ThreadUsage, to: ThreadUsage, booked_ns: u64) {
        self.mixed_ns += to.cpu_ns.saturating_sub(from.cpu_ns + booked_ns);
        self.context_switches += to.context_switches.saturating_sub(from.context_switches);
    }
}

/// Turns of a worker's loop, one after another, that moved nothing. Made anew after one that did.
#[derive(Debug, Default)]
pub struct Lull(Option<(ThreadUsage, u64, u64)>);

impl Lull {
    /// Books all since the last call as waiting. `syscalls` is the worker's running total, and
    /// `booked_ns` that of any waiting which it books by other means.
    pub fn extend(&mut self, waiting: &mut Waiting, syscalls: u64, booked_ns: u64) {
        let now = ThreadUsage::now();
        if let Some((then, syscalls_then, booked_then)) = self.0.replace((now, syscalls, booked_ns))
        {
            waiting.book(then, now, booked_ns - booked_then);
            waiting.syscalls += syscalls - syscalls_then;
        }
    }
}

/// A sender's turns in which the device took nothing.
///
/// The driver's work on this core happens within such turns: in the kick, or in a softirq that
/// interrupts them. Completions show that it ran. So a turn is waiting only if neither it nor the
/// next brought any. Of the other turns, only the time of an empty one is.
#[derive(Debug, Default)]
pub struct Blocked {
    /// When the last turn ended, and the worker's system calls by then.
    last: Option<(ThreadUsage, u64)>,
    /// The CPU time of that turn, which the next may yet show to have been work.
    pending_ns: u64,
    empty_turns: u64,
    empty_ns: u64,
}

impl Blocked {
    /// Ends a turn. `syscalls` is the worker's running total.
    pub fn turn(&mut self, waiting: &mut Waiting, syscalls: u64, has_completions: bool) {
        let now = ThreadUsage::now();
        let Some((then, syscalls_then)) = self.last.replace((now, syscalls)) else { return };
        let turn_ns = now.cpu_ns.saturating_sub(then.cpu_ns);
        waiting.syscalls += syscalls - syscalls_then;
        waiting.context_switches += now.context_switches.saturating_sub(then.context_switches);
        let pending_ns = std::mem::take(&mut self.pending_ns);
        if has_completions {
            waiting.mixed_ns += self.empty_part(pending_ns) + self.empty_part(turn_ns);
            return;
        }
        if pending_ns > 0 {
            waiting.mixed_ns += pending_ns;
            self.empty_turns += 1;
            self.empty_ns += pending_ns;
        }
        self.pending_ns = turn_ns;
    }

    /// The device takes packets again, or the worker has something else to wait for.
    #[inline]
    pub fn end(&mut self, waiting: &mut Waiting) {
        if self.last.take().is_some() {
            let pending_ns = std::mem::take(&mut self.pending_ns);
            waiting.mixed_ns += self.empty_part(pending_ns);
        }
    }

    fn empty_part(&self, turn_ns: u64) -> u64 {
        turn_ns.min(self.empty_ns.checked_div(self.empty_turns).unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(cpu_ns: u64, system_ns: u64, spun_ns: u64, mixed_ns: u64) -> Usage {
        let end = Reading {
            thread: ThreadUsage { cpu_ns, system_ns, context_switches: 0 },
            counters: Some([30, 20]),
            syscalls: 0,
            waiting: Waiting { spun_ns, mixed_ns, ..Waiting::default() },
        };
        end.since(&Reading { counters: Some([10, 10]), ..Reading::default() })
    }

    #[test]
    fn spinning_comes_off_user_time_and_mixed_waiting_off_both() {
        let split = |usage: Usage| (usage.user_ns, usage.kernel_ns);
        assert_eq!(split(after(1000, 300, 600, 0)), (100.0, 300.0));
        assert_eq!(split(after(1000, 750, 0, 600)), (100.0, 300.0));
        // Ticks that overstate the kernel do not raise the total.
        assert_eq!(split(after(1000, 500, 600, 0)), (0.0, 400.0));
    }

    #[test]
    fn counters_that_include_waiting_are_absent() {
        assert_eq!(after(1000, 300, 10, 0).cycles_and_instructions, Some([20, 10]));
        assert_eq!(after(1000, 300, 600, 0).cycles_and_instructions, None);
    }

    #[test]
    fn a_thread_that_only_waits_costs_little_of_its_cpu_time() {
        let (mut meter, mut waiting) = (Meter::open(), Waiting::default());
        let before = meter.read(0, waiting);
        for _ in 0..200 {
            waiting.until(clock::now_ns() + 2 * WAKE_UP_NS, false);
        }
        let usage = meter.read(0, waiting).since(&before);
        assert!(usage.user_ns + usage.kernel_ns < usage.gross_ns / 2.0, "{usage:?}");
    }
}
