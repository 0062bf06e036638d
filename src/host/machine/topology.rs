//! Which CPUs there are, and which to prefer.

use std::path::Path;

use rustix::thread::CpuSet;

use crate::host::{entries, field, read};
use crate::sys;
use results::error::{Context, Error, Result};
use results::units;

#[derive(Debug, Clone, Copy)]
pub(super) struct LogicalCpu {
    pub id: u32,
    /// The lowest CPU of the same physical core, and that of the same L3 cache.
    pub core: u32,
    pub cache: Option<u32>,
    pub node: Option<u32>,
}

/// The CPUs that this process may run on.
#[derive(Debug, Clone)]
pub struct Topology {
    /// Those of the inherited affinity, from which workers are chosen.
    usual: Vec<LogicalCpu>,
    /// Those that a thread may ask for, isolated ones included.
    permitted: Vec<LogicalCpu>,
    /// An interrupt may be on any.
    pub(super) all: Vec<LogicalCpu>,
}

/// The two ends prefer different cores, so that on one host they do not meet by default.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CpuPreference {
    Sending,
    Receiving,
    /// Beside a sender of the same test, which takes the first half of the cores.
    ReceivingBesideSender,
}

/// The first CPU's value of a field of /proc/cpuinfo. Empty if it has none.
pub fn cpu_field(name: &str) -> String {
    field(&read("/proc/cpuinfo").unwrap_or_default(), name).unwrap_or_default().into()
}

/// Keeps this thread, and whatever it starts, off CPU 0 if that leaves it `least` CPUs. Returns
/// whether it does.
pub fn leave_cpu_0(least: u32) -> Result<bool> {
    let mut cpus = rustix::thread::sched_getaffinity(None).context("reading the CPU affinity")?;
    if !cpus.is_set(0) {
        return Ok(true);
    }
    cpus.unset(0);
    Ok(cpus.count() >= least && rustix::thread::sched_setaffinity(None, &cpus).is_ok())
}

impl Topology {
    pub fn read() -> Result<Self> {
        let ids = || -> Vec<u32> {
            let cores = core_affinity::get_core_ids().unwrap_or_default();
            cores.iter().map(|core| core.id as u32).collect()
        };
        let usual = ids();
        if usual.is_empty() {
            return Err(Error::new("cannot read which CPUs this process may use"));
        }
        // Asked for every CPU, the kernel grants those of the cpuset.
        let permitted = sys::on_own_thread(|| {
            let mut every = CpuSet::new();
            (0..CpuSet::MAX_CPU).for_each(|cpu| every.set(cpu));
            let _ = rustix::thread::sched_setaffinity(None, &every);
            Ok(ids())
        })?;
        Ok(Self::from_sysfs(Path::new("/sys/devices/system/cpu"), &usual, &permitted))
    }

    /// With workers chosen only from the CPUs below `limit`, if there are any.
    #[must_use]
    pub fn below(mut self, limit: u32) -> Self {
        if self.usual.iter().any(|cpu| cpu.id < limit) {
            self.usual.retain(|cpu| cpu.id < limit);
        }
        self
    }

    pub(super) fn from_sysfs(root: &Path, usual: &[u32], permitted: &[u32]) -> Self {
        let describe = |&id: &u32| {
            let folder = root.join(format!("cpu{id}"));
            let lowest =
                |file| units::parse_list(&read(folder.join(file))?).ok()?.into_iter().min();
            let core = lowest("topology/thread_siblings_list").unwrap_or(id);
            let node =
                entries(&folder).iter().find_map(|name| name.strip_prefix("node")?.parse().ok());
            LogicalCpu { id, core, cache: lowest("cache/index3/shared_cpu_list"), node }
        };
        let ids =
            entries(root).into_iter().filter_map(|name| name.strip_prefix("cpu")?.parse().ok());
        let all = ids.map(|id| describe(&id)).collect();
        let permitted: Vec<LogicalCpu> = permitted.iter().map(describe).collect();
        let usual = permitted.iter().filter(|cpu| usual.contains(&cpu.id)).copied().collect();
        Self { usual, permitted, all }
    }

    pub fn count(&self) -> usize {
        self.usual.len()
    }

    /// The best `count` CPUs: one physical core each on the NIC's `node`, then other nodes' cores,
    /// then second threads.
    pub fn choose(
        &self,
        count: usize,
        node: Option<u32>,
        preference: CpuPreference,
    ) -> Result<Vec<u32>> {
        let usable = self.count();
        if count > usable {
            let cause =
                format!("{count} workers need a CPU each, and only {usable} can be used here");
            return Err(Error::new(cause).remedy(format!("use --workers {usable} or fewer")));
        }
        Ok(self.ranked(node, preference).iter().take(count).map(|cpu| cpu.id).collect())
    }

    pub(super) fn ranked(&self, node: Option<u32>, preference: CpuPreference) -> Vec<LogicalCpu> {
        let mut ranked = self.usual.clone();
        // CPU 0 comes last among its equals, as it takes most of the housekeeping.
        ranked.sort_by_key(|cpu| (self.drawbacks(cpu, node), cpu.core == 0, cpu.id));
        let ideal = self.ideal_count(node);
        ranked[..ideal].rotate_left(match preference {
            CpuPreference::Sending => 0,
            CpuPreference::Receiving => 1,
            CpuPreference::ReceivingBesideSender => ideal.div_ceil(2),
        });
        ranked
    }

    /// How many physical cores `node` has, or the machine if that node has none for us.
    pub fn ideal_count(&self, node: Option<u32>) -> usize {
        self.usual.iter().filter(|cpu| self.drawbacks(cpu, node) == (false, false)).count()
    }

    /// Whether it is a core's second thread, and whether it is on another node.
    pub(super) fn drawbacks(&self, cpu: &LogicalCpu, node: Option<u32>) -> (bool, bool) {
        let is_second = self.usual.iter().any(|other| other.core == cpu.core && other.id < cpu.id);
        let node_is_usable = node.is_some() && self.usual.iter().any(|other| other.node == node);
        (is_second, node_is_usable && cpu.node != node)
    }

    pub fn check(&self, cpus: &[u32]) -> Result<()> {
        let Some(id) = cpus.iter().find(|&&id| self.cpu(id).is_none()) else { return Ok(()) };
        let permitted = units::list(self.permitted.iter().map(|cpu| cpu.id));
        Err(Error::new(format!("CPU {id} is not there, is offline, or is closed to this process"))
            .remedy(format!("choose --cpus from {permitted}")))
    }

    fn cpu(&self, id: u32) -> Option<&LogicalCpu> {
        self.permitted.iter().find(|cpu| cpu.id == id)
    }

    /// Why these CPUs may be slower than the best ones.
    pub fn placement_warning(&self, cpus: &[u32], node: Option<u32>) -> Option<String> {
        let chosen: Vec<_> = self.permitted.iter().filter(|cpu| cpus.contains(&cpu.id)).collect();
        let twins = chosen
            .iter()
            .find_map(|a| Some((a, chosen.iter().find(|b| b.core == a.core && b.id > a.id)?)));
        let remote =
            chosen.iter().find(|cpu| node.is_some() && cpu.node.is_some() && cpu.node != node);
        let twins =
            twins.map(|(a, b)| format!("CPUs {} and {} are threads of one core", a.id, b.id));
        twins.or(remote.map(|cpu| format!("CPU {} is not on the NIC's NUMA node", cpu.id)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two nodes of four cores with two threads: CPU n and n + 8 are one core.
    fn two_sockets(allowed: impl Iterator<Item = u32>) -> Topology {
        let allowed = Vec::from_iter(allowed);
        isolating(&allowed, &allowed)
    }

    fn isolating(usual: &[u32], permitted: &[u32]) -> Topology {
        let root = tempfile::tempdir().unwrap();
        for id in 0..16 {
            let cpu = root.path().join(format!("cpu{id}"));
            std::fs::create_dir_all(cpu.join("topology")).unwrap();
            std::fs::create_dir(cpu.join(format!("node{}", id % 8 / 4))).unwrap();
            std::fs::write(
                cpu.join("topology/thread_siblings_list"),
                format!("{},{}\n", id % 8, id % 8 + 8),
            )
            .unwrap();
        }
        Topology::from_sysfs(root.path(), usual, permitted)
    }

    #[test]
    fn physical_cores_on_the_nics_node_come_first() {
        let topology = two_sockets(0..16);
        assert_eq!(topology.ideal_count(Some(1)), 4);
        assert_eq!(topology.choose(4, Some(1), CpuPreference::Sending), Ok(vec![4, 5, 6, 7]));
        assert_eq!(
            topology.choose(9, Some(1), CpuPreference::Sending),
            Ok(vec![4, 5, 6, 7, 1, 2, 3, 0, 12])
        );
        assert_eq!(topology.choose(1, Some(0), CpuPreference::Sending), Ok(vec![1]));
        assert_eq!(topology.choose(1, Some(0), CpuPreference::Receiving), Ok(vec![2]));
        assert!(topology.choose(17, None, CpuPreference::Sending).is_err());
    }

    #[test]
    fn a_receiver_beside_a_sender_takes_the_other_cores() {
        let choose = |preference| two_sockets(0..16).choose(2, Some(1), preference);
        assert_eq!(choose(CpuPreference::Sending), Ok(vec![4, 5]));
        assert_eq!(choose(CpuPreference::ReceivingBesideSender), Ok(vec![6, 7]));
    }

    #[test]
    fn the_affinity_mask_bounds_the_choice() {
        let topology = two_sockets([2, 10, 11].into_iter());
        assert_eq!(topology.choose(2, Some(1), CpuPreference::Sending), Ok(vec![2, 11]));
        assert!(topology.check(&[2, 3]).unwrap_err().to_string().contains("2,10-11"));
    }

    #[test]
    fn an_isolated_cpu_is_taken_when_named_and_never_chosen() {
        let topology = isolating(&[0, 1], &[0, 1, 2, 3]);
        assert_eq!(topology.check(&[3]), Ok(()));
        assert!(topology.check(&[4]).is_err());
        assert_eq!(topology.choose(2, None, CpuPreference::Sending), Ok(vec![1, 0]));
    }

    #[test]
    fn a_limit_on_the_cpus_number_comes_before_the_node() {
        assert_eq!(
            two_sockets(0..16).below(2).choose(2, Some(1), CpuPreference::Sending),
            Ok(vec![1, 0])
        );
    }

    #[test]
    fn cpu_0_is_left_only_for_enough_others() {
        let chosen = || {
            let topology = Topology::read().unwrap();
            topology.choose(topology.count(), None, CpuPreference::Sending).unwrap()
        };
        let others = chosen().iter().filter(|&&cpu| cpu != 0).count();
        assert_eq!(leave_cpu_0(others as u32 + 1), Ok(!chosen().contains(&0)));
        assert_eq!(leave_cpu_0(others as u32), Ok(true));
        assert!(chosen().len() == others && !chosen().contains(&0));
    }

    #[test]
    fn a_poor_choice_is_named() {
        let topology = two_sockets(0..16);
        assert_eq!(topology.placement_warning(&[1, 2], Some(0)), None);
        assert!(topology.placement_warning(&[1, 9], Some(0)).unwrap().contains("one core"));
        assert!(topology.placement_warning(&[5], Some(0)).unwrap().contains("NUMA"));
    }
}
