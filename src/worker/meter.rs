//! What a job costs the worker that runs it: the thread's CPU time, less the time that it spent
//! waiting. The kernel's figures are read before and after the job, and never while packets flow.

use super::idle::IdleTime;
use crate::sys::perf::ThreadCounters;
use crate::sys::stopwatch;
use crate::sys::usage::ThreadUsage;

/// Hardware counters include waiting, so they are reported only if its share is below this.
const MAX_IDLE_SHARE_FOR_COUNTERS: f64 = 0.02;
/// One batch in this many is timed. It is prime, so that it is out of step with any mix of lengths.
const PERIOD: u64 = 13;
/// So that a short run has enough samples, this many are all timed.
const FIRST_BATCHES: u64 = 16;
/// A batch that takes longer was preempted.
const MAX_BATCH_NS: u64 = 50_000;
const MIN_SAMPLES: u64 = 5;

/// Measures the thread that opened it.
pub struct CpuMeter {
    counters: Option<ThreadCounters>,
    pub user_time: UserTime,
}

/// The running totals that a worker keeps itself.
#[derive(Debug, Clone, Copy, Default)]
pub struct Effort {
    pub syscalls: u64,
    pub idle: IdleTime,
}

/// A thread's running totals.
#[derive(Debug, Clone, Copy, Default)]
pub struct Reading {
    thread: ThreadUsage,
    counters: Option<[u64; 2]>,
    syscalls: u64,
    idle: IdleTime,
    user: UserTime,
}

/// What a worker used between two readings.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Usage {
    pub user_ns: f64,
    pub kernel_ns: f64,
    pub syscalls: u64,
    pub context_switches: u64,
    pub cycles_and_instructions: Option<[u64; 2]>,
    /// The gross times include waiting, as the kernel's figures for each CPU do.
    pub gross_ns: f64,
    pub gross_kernel_ns: f64,
    /// `user_ns` was timed. Otherwise the split is the kernel's, from timer ticks.
    pub is_split_timed: bool,
}

impl CpuMeter {
    /// Opening perf events can take tens of milliseconds, so the pool does it before any job.
    pub(super) fn open() -> Self {
        Self { counters: ThreadCounters::open(), user_time: UserTime::default() }
    }

    pub fn read(&mut self, Effort { syscalls, idle }: Effort) -> Reading {
        let counters = self.counters.as_mut().and_then(ThreadCounters::read);
        Reading { thread: ThreadUsage::now(), counters, syscalls, idle, user: self.user_time }
    }
}

impl Reading {
    pub fn since(&self, earlier: &Self) -> Usage {
        let rise = |of: fn(&Self) -> u64| of(self).saturating_sub(of(earlier));
        let gross_ns = rise(|at| at.thread.cpu_ns) as f64;
        let gross_kernel_ns = (rise(|at| at.thread.system_ns) as f64).min(gross_ns);
        let unspun_ns = (gross_ns - rise(|at| at.idle.spun_ns) as f64).max(0.0);
        let busy_ns = (unspun_ns - rise(|at| at.idle.mixed_ns) as f64).max(0.0);
        // Mixed waiting is taken to divide between user code and kernel as the work does.
        let by_ticks_ns = busy_ns * (gross_kernel_ns / unspun_ns.max(1.0)).min(1.0);
        let timed_user_ns = self.user.ns_since(&earlier.user);
        let kernel_ns = timed_user_ns.map_or(by_ticks_ns, |user_ns| (busy_ns - user_ns).max(0.0));
        let counters = self.counters.zip(earlier.counters);
        Usage {
            user_ns: busy_ns - kernel_ns,
            kernel_ns,
            syscalls: rise(|at| at.syscalls).saturating_sub(rise(|at| at.idle.syscalls)),
            context_switches: rise(|at| at.thread.context_switches)
                .saturating_sub(rise(|at| at.idle.context_switches)),
            cycles_and_instructions: counters
                .filter(|_| gross_ns - busy_ns <= MAX_IDLE_SHARE_FOR_COUNTERS * gross_ns)
                .map(|(now, then)| [0, 1].map(|index| now[index].saturating_sub(then[index]))),
            gross_ns,
            gross_kernel_ns,
            is_split_timed: timed_user_ns.is_some(),
        }
    }
}

/// A worker's time in its own code, from timing a sample of the batches.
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
    fn ns_since(&self, earlier: &Self) -> Option<f64> {
        let samples = self.samples - earlier.samples;
        let mean_ns = (self.sampled_ns - earlier.sampled_ns) as f64 / samples as f64;
        (samples >= MIN_SAMPLES).then(|| mean_ns * (self.batches - earlier.batches) as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::clock;
    use crate::worker::idle::WAKE_UP_NS;

    fn after(cpu_ns: u64, system_ns: u64, spun_ns: u64, mixed_ns: u64) -> Usage {
        let end = Reading {
            thread: ThreadUsage { cpu_ns, system_ns, ..ThreadUsage::default() },
            counters: Some([30, 20]),
            idle: IdleTime { spun_ns, mixed_ns, ..IdleTime::default() },
            ..Reading::default()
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
        let mut meter = CpuMeter::open();
        let mut effort = Effort::default();
        let before = meter.read(effort);
        for _ in 0..200 {
            effort.idle.wait_until(clock::now_ns() + 2 * WAKE_UP_NS, false);
        }
        let usage = meter.read(effort).since(&before);
        assert!(usage.user_ns + usage.kernel_ns < usage.gross_ns / 2.0, "{usage:?}");
    }
}
