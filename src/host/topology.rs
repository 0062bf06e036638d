//! Which CPUs there are, and which to prefer.

use std::path::Path;

use super::{entries, read};
use crate::error::{Error, Result};
use crate::measure::units;

#[derive(Debug, Clone, Copy)]
struct Cpu {
    id: u32,
    /// The lowest CPU of the same physical core.
    core: u32,
    node: Option<u32>,
}

/// The CPUs that this process may run on.
#[derive(Debug, Clone)]
pub struct Topology(Vec<Cpu>);

/// The two ends prefer different cores, so that on one host they do not meet by default.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Sending,
    Receiving,
}

impl Topology {
    pub fn read() -> Result<Self> {
        let allowed = core_affinity::get_core_ids().filter(|ids| !ids.is_empty());
        let allowed =
            allowed.ok_or_else(|| Error::new("cannot read which CPUs this process may use"))?;
        Ok(Self::from_sysfs(
            Path::new("/sys/devices/system/cpu"),
            allowed.iter().map(|core| core.id as u32),
        ))
    }

    fn from_sysfs(root: &Path, allowed: impl Iterator<Item = u32>) -> Self {
        let describe = |id: u32| {
            let folder = root.join(format!("cpu{id}"));
            let siblings = read(folder.join("topology/thread_siblings_list"));
            let core = siblings.and_then(|list| units::parse_list(&list).ok()?.into_iter().min());
            let node =
                entries(&folder).iter().find_map(|name| name.strip_prefix("node")?.parse().ok());
            Cpu { id, core: core.unwrap_or(id), node }
        };
        Self(allowed.map(describe).collect())
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The best `count` CPUs: a physical core each on the NIC's `node`, then other nodes' cores, then
    /// second threads.
    pub fn choose(&self, count: usize, node: Option<u32>, side: Side) -> Result<Vec<u32>> {
        if count > self.count() {
            return Err(Error::new(format!(
                "{count} workers need a CPU each, and only {} can be used here",
                self.count()
            ))
            .remedy(format!("use --workers {} or fewer", self.count())));
        }
        let mut ranked = self.0.clone();
        // CPU 0 comes last among its equals, as it takes most of the housekeeping.
        ranked.sort_by_key(|cpu| (self.drawbacks(cpu, node), cpu.core == 0, cpu.id));
        if side == Side::Receiving {
            ranked[..self.ideal_count(node)].rotate_left(1);
        }
        Ok(ranked.iter().take(count).map(|cpu| cpu.id).collect())
    }

    /// How many physical cores `node` has, or the machine if that node has none for us.
    pub fn ideal_count(&self, node: Option<u32>) -> usize {
        self.0.iter().filter(|cpu| self.drawbacks(cpu, node) == (false, false)).count()
    }

    /// Whether it is a core's second thread, and whether it is on another node.
    fn drawbacks(&self, cpu: &Cpu, node: Option<u32>) -> (bool, bool) {
        let is_second = self.0.iter().any(|other| other.core == cpu.core && other.id < cpu.id);
        let node_is_usable = node.is_some() && self.0.iter().any(|other| other.node == node);
        (is_second, node_is_usable && cpu.node != node)
    }

    pub fn check(&self, cpus: &[u32]) -> Result<()> {
        match cpus.iter().find(|&&id| self.0.iter().all(|cpu| cpu.id != id)) {
            None => Ok(()),
            Some(id) => Err(Error::new(format!(
                "CPU {id} is not there, is offline, or is closed to this process"
            ))
            .remedy(format!(
                "choose --cpus from {}",
                units::list(self.0.iter().map(|cpu| cpu.id))
            ))),
        }
    }

    /// Why these CPUs may be slower than the best ones.
    pub fn misgivings(&self, cpus: &[u32], node: Option<u32>) -> Option<String> {
        let chosen: Vec<_> = self.0.iter().filter(|cpu| cpus.contains(&cpu.id)).collect();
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
        Topology::from_sysfs(root.path(), allowed)
    }

    #[test]
    fn physical_cores_on_the_nics_node_come_first() {
        let topology = two_sockets(0..16);
        assert_eq!(topology.ideal_count(Some(1)), 4);
        assert_eq!(topology.choose(4, Some(1), Side::Sending), Ok(vec![4, 5, 6, 7]));
        assert_eq!(
            topology.choose(9, Some(1), Side::Sending),
            Ok(vec![4, 5, 6, 7, 1, 2, 3, 0, 12])
        );
        assert_eq!(topology.choose(1, Some(0), Side::Sending), Ok(vec![1]));
        assert_eq!(topology.choose(1, Some(0), Side::Receiving), Ok(vec![2]));
        assert!(topology.choose(17, None, Side::Sending).is_err());
    }

    #[test]
    fn the_affinity_mask_bounds_the_choice() {
        let topology = two_sockets([2, 10, 11].into_iter());
        assert_eq!(topology.choose(2, Some(1), Side::Sending), Ok(vec![2, 11]));
        assert!(topology.check(&[2, 3]).unwrap_err().to_string().contains("2,10-11"));
    }

    #[test]
    fn a_poor_choice_is_named() {
        let topology = two_sockets(0..16);
        assert_eq!(topology.misgivings(&[1, 2], Some(0)), None);
        assert!(topology.misgivings(&[1, 9], Some(0)).unwrap().contains("one core"));
        assert!(topology.misgivings(&[5], Some(0)).unwrap().contains("NUMA"));
    }
}
