//! CPU time of the calling thread or process, and the resolution of the kernel's accounting.
#![expect(unsafe_code, reason = "getrusage and sched_getscheduler")]

use rustix::time::{ClockId, clock_getres, clock_gettime};

use super::clock::{self, nanoseconds};

/// Whether the calling thread has a real-time policy, which the threads that it starts inherit.
pub fn is_real_time() -> bool {
    // SAFETY: it takes no pointer.
    matches!(unsafe { libc::sched_getscheduler(0) }, libc::SCHED_FIFO | libc::SCHED_RR)
}

/// Totals since the thread started.
#[derive(Debug, Clone, Copy, Default)]
pub struct ThreadUsage {
    /// Total CPU time, which is exact.
    pub cpu_ns: u64,
    /// The part of `cpu_ns` spent in the kernel, which most kernels sample once per tick.
    pub system_ns: u64,
    pub context_switches: u64,
    /// The context switches that the thread asked for.
    pub sleeps: u64,
}

impl ThreadUsage {
    pub fn now() -> Self {
        // Read the clock first: that updates the run time that getrusage splits into user and
        // system.
        let cpu_ns = nanoseconds(clock_gettime(ClockId::ThreadCPUTime));
        let usage = rusage(libc::RUSAGE_THREAD);
        let sleeps = usage.ru_nvcsw as u64;
        let context_switches = sleeps + usage.ru_nivcsw as u64;
        Self { cpu_ns, system_ns: 1000 * microseconds(usage.ru_stime), context_switches, sleeps }
    }
}

/// The whole process's CPU seconds: user, then system.
pub fn process_seconds() -> [f64; 2] {
    let usage = rusage(libc::RUSAGE_SELF);
    [usage.ru_utime, usage.ru_stime].map(|time| microseconds(time) as f64 / 1e6)
}

fn rusage(of: i32) -> libc::rusage {
    // SAFETY: `rusage` is all integers, so zeros are valid, and the call writes only to it.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(of, &raw mut usage);
        usage
    }
}

fn microseconds(time: libc::timeval) -> u64 {
    time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64
}

/// The length of a scheduler tick, which is the resolution of the coarse clock.
pub fn tick_ns() -> u64 {
    nanoseconds(clock_getres(ClockId::MonotonicCoarse))
}

/// The time of a trivial system call, `getppid`. The fastest of several rounds is taken, as it is
/// the least disturbed.
pub fn null_syscall_ns() -> Option<f64> {
    const ROUNDS: usize = 16;
    const CALLS: u32 = 250;
    let round = |_| {
        let began = clock::now_ns();
        for _ in 0..CALLS {
            std::hint::black_box(rustix::process::getppid());
        }
        clock::now_ns() - began
    };
    let fastest = (0..ROUNDS).map(round).min().filter(|&ns| ns > 0)?;
    Some(fastest as f64 / f64::from(CALLS))
}
