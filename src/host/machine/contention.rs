//! How long our threads were ready to run while other work had their CPUs.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use itertools::Itertools;
use rustix::thread::{CpuSet, Pid, gettid, sched_getaffinity};

#[derive(Debug, Clone, Copy)]
pub struct PinnedThread {
    pub id: u32,
    pub cpu: u32,
}

impl PinnedThread {
    pub fn current(cpu: u32) -> Self {
        Self { id: gettid().as_raw_pid() as u32, cpu }
    }

    /// One that may run on several CPUs is put on the first.
    pub fn find(id: u32) -> Option<Self> {
        let allowed = sched_getaffinity(Pid::from_raw(id as i32)).ok()?;
        let cpu = (0..CpuSet::MAX_CPU).find(|&cpu| allowed.is_set(cpu))?;
        Some(Self { id, cpu: cpu as u32 })
    }
}

/// The `schedstat` files of the threads on each CPU. A thread that has none never seems to wait.
pub struct Contention(Vec<Vec<File>>);

impl Contention {
    pub fn among(threads: impl Iterator<Item = PinnedThread>) -> Self {
        let open = |id| File::open(format!("/proc/{id}/schedstat")).ok();
        let files = threads.filter_map(|thread| Some((thread.cpu, open(thread.id)?)));
        Self(files.into_group_map().into_values().collect())
    }

    /// Runs `work`, and returns how long the threads waited meanwhile, other than for each other.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> (T, Duration) {
        let read = || Vec::from_iter(self.0.iter().map(|threads| excess_wait_ns(threads)));
        let (before, output) = (read(), work());
        let rises = read().into_iter().zip(before).map(|(now, before)| (now - before).max(0));
        (output, Duration::from_nanos(rises.sum::<i64>() as u64))
    }
}

/// The threads' time on the run queue, less the most that they can have spent behind each other.
fn excess_wait_ns(threads: &[File]) -> i64 {
    let excess = |file: &File| {
        let mut line = [0; 64];
        let length = file.read_at(&mut line, 0).ok()?;
        let fields = str::from_utf8(&line[..length]).ok()?.split(' ');
        let (ran_ns, waited_ns) = fields.flat_map(str::parse::<i64>).next_tuple()?;
        Some(waited_ns - (threads.len() as i64 - 1) * ran_ns)
    };
    threads.iter().filter_map(excess).sum()
}
