//! Each CPU's time, which no worker's own clock shows.

use crate::host::read;

/// A line of /proc/stat.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct CpuTime {
    pub cpu: u32,
    pub user_ns: f64,
    pub system_ns: f64,
    /// Hard and soft interrupts.
    pub irq_ns: f64,
    pub steal_ns: f64,
}

impl CpuTime {
    /// The step in which /proc/stat counts.
    pub fn unit_ns() -> f64 {
        1e9 / rustix::param::clock_ticks_per_second() as f64
    }

    /// The totals of every CPU that is online.
    pub fn read_all() -> Vec<Self> {
        let text = read("/proc/stat").unwrap_or_default();
        text.lines().filter_map(|line| Self::parse(line, Self::unit_ns())).collect()
    }

    fn parse(line: &str, unit_ns: f64) -> Option<Self> {
        let (cpu, counts) = line.strip_prefix("cpu")?.split_once(' ')?;
        let times = counts.split(' ').map_while(|count| Some(count.parse::<f64>().ok()? * unit_ns));
        let [user, nice, system_ns, _idle, _iowait, irq, softirq, steal_ns, ..] =
            Vec::from_iter(times)[..]
        else {
            return None;
        };
        let cpu = cpu.parse().ok()?;
        Some(Self { cpu, user_ns: user + nice, system_ns, irq_ns: irq + softirq, steal_ns })
    }

    pub fn since(&self, earlier: &Self) -> Self {
        let rise = |of: fn(&Self) -> f64| (of(self) - of(earlier)).max(0.0);
        Self {
            cpu: self.cpu,
            user_ns: rise(|time| time.user_ns),
            system_ns: rise(|time| time.system_ns),
            irq_ns: rise(|time| time.irq_ns),
            steal_ns: rise(|time| time.steal_ns),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_lines_of_single_cpus_are_read() {
        let expected =
            CpuTime { cpu: 12, user_ns: 30.0, system_ns: 30.0, irq_ns: 130.0, steal_ns: 80.0 };
        assert_eq!(CpuTime::parse("cpu12 1 2 3 4 5 6 7 8 0 0", 10.0), Some(expected));
        assert_eq!(CpuTime::parse("cpu  1 2 3 4 5 6 7 8 0 0", 10.0), None);
        assert_eq!(CpuTime::parse("cpu0 1 2", 10.0), None);
    }
}
