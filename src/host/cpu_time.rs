//! CPU time that no worker's own clock shows: each CPU's, and that of a device's NAPI threads.

use super::network::Network;
use super::{entries, read};
use crate::sys::netlink::link::Link;

/// The kernel cuts a thread's name to this.
const NAME_LEN: usize = 15;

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

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct NapiThread {
    pub id: u32,
    /// Where it last ran.
    pub cpu: u32,
    pub cpu_ns: f64,
}

impl NapiThread {
    /// `None` if the device's NAPI is threaded, and the threads cannot be seen from here.
    /// `is_threaded` is for a private device, of which /sys says nothing.
    pub fn of(network: &Network, link: &Link, is_threaded: bool) -> Option<Vec<Self>> {
        let is_threaded = is_threaded
            || (network.namespace.is_none()
                && link.kind.is_none()
                && read(format!("/sys/class/net/{}/threaded", link.name))
                    .is_some_and(|state| state != "0"));
        let mut ids =
            network.netdev.as_ref().map(|it| it.napi_threads(link.index)).unwrap_or_default();
        if ids.is_empty() && is_threaded {
            // Before Linux 6.8 the threads are known by name alone.
            ids = entries("/proc").iter().filter_map(|name| name.parse().ok()).collect();
        }
        let is_expected = !ids.is_empty();
        let prefix: String = format!("napi/{}-", link.name).chars().take(NAME_LEN).collect();
        ids.retain(|id| read(format!("/proc/{id}/comm")).is_some_and(|it| it.starts_with(&prefix)));
        let threads: Vec<_> = ids.into_iter().filter_map(Self::read).collect();
        (!is_expected || !threads.is_empty()).then_some(threads)
    }

    pub fn read(id: u32) -> Option<Self> {
        const PROCESSOR_AFTER_NAME: usize = 36;
        let cpu_ns = read(format!("/proc/{id}/schedstat"))?.split(' ').next()?.parse().ok()?;
        let stat = read(format!("/proc/{id}/stat"))?;
        let cpu = stat.rsplit_once(") ")?.1.split(' ').nth(PROCESSOR_AFTER_NAME)?.parse().ok()?;
        Some(Self { id, cpu, cpu_ns })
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
