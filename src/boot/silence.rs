//! How long to wait for a guest's first output.
//!
//! On a busy machine the wall clock says little, so QEMU's own time is counted: the time that it
//! runs, and the time that it has nothing to run. Waiting for a CPU or a disk is neither.

use std::time::Duration;

use crate::host::{entries, read};

/// An emulated kernel prints its first line after about a second.
const LIMIT: Duration = Duration::from_secs(10);
/// An emulated CPU needs up to a second to decompress each MiB of a kernel.
const UNPACKING_PER_MIB: Duration = Duration::from_secs(3);

pub struct Silence {
    cpu_limit: Duration,
    idle: Duration,
}

impl Silence {
    /// `packed` is the bytes that an emulated CPU has to decompress before it can print.
    pub fn new(packed: usize) -> Self {
        Self { cpu_limit: LIMIT + UNPACKING_PER_MIB * (packed >> 20) as u32, idle: Duration::ZERO }
    }

    /// Looks at the process `id`, which has been silent for another `step`.
    pub fn is_too_long(&mut self, id: u32, step: Duration) -> bool {
        self.add(&thread_stats(&id.to_string()), step)
    }

    fn add(&mut self, stats: &[String], step: Duration) -> bool {
        // The fields after the name, as in proc_pid_stat(5).
        let threads = stats.iter().filter_map(|stat| Some(stat.rsplit_once(") ")?.1.split(' ')));
        if threads.clone().all(|mut fields| matches!(fields.next(), Some("S" | "Z"))) {
            self.idle += step;
        }
        let times = threads.flat_map(|fields| fields.skip(11).take(2));
        let ticks: u64 = times.filter_map(|ticks| ticks.parse::<u64>().ok()).sum();
        let cpu = Duration::from_secs(ticks / rustix::param::clock_ticks_per_second());
        self.idle >= LIMIT || cpu >= self.cpu_limit
    }
}

/// Of a process and its descendants, as `XDPBENCH_QEMU` may be a script that waits for QEMU.
fn thread_stats(process: &str) -> Vec<String> {
    let mut stats = Vec::new();
    for thread in entries(format!("/proc/{process}/task")) {
        let file = |name| read(format!("/proc/{process}/task/{thread}/{name}"));
        stats.extend(file("stat"));
        stats
            .extend(file("children").unwrap_or_default().split_whitespace().flat_map(thread_stats));
    }
    stats
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which a QEMU is given up, whose CPU thread is in `state` and gets `percent` of
    /// a CPU.
    fn given_up(packed: usize, state: char, percent: u64) -> Option<u64> {
        let mut silence = Silence::new(packed);
        let stat =
            |state, ticks| format!("7 (CPU 0) TCG) {state} 1 7 7 0 -1 0 9 0 0 0 {ticks} 0 5 5");
        (1..=3600).find(|second| {
            let ticks = second * percent * rustix::param::clock_ticks_per_second() / 100;
            silence.add(&[stat('S', 0), stat(state, ticks)], Duration::from_secs(1))
        })
    }

    #[test]
    fn only_the_time_that_qemu_ran_or_slept_counts() {
        assert_eq!(given_up(0, 'S', 0), Some(10));
        assert_eq!(given_up(0, 'R', 100), Some(10));
        assert_eq!(given_up(0, 'R', 5), Some(200));
        assert_eq!([given_up(0, 'D', 0), given_up(0, 'T', 0)], [None, None]);
        assert_eq!(given_up(8 << 20, 'R', 100), Some(34));
        assert_eq!(given_up(8 << 20, 'S', 0), Some(10));
    }
}
