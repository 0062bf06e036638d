//! A CPU for each worker, by where its queues' interrupts and the test's other workers are.
//!
//! The driver and the worker pass each packet's buffer between them, which is slow across L3 caches.
//! An interrupt also preempts a worker on its CPU. A sender loses little by that, as the driver has
//! only its frames to send. A flooded receiver hardly runs at all.

use super::topology::{CpuPreference, LogicalCpu, Topology};

/// The alternatives are for `fastest`, which tries them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Placement {
    #[default]
    Usual,
    /// On the CPU of the worker's interrupt.
    OnInterrupt,
    /// On the other thread of that CPU's core.
    BesideInterrupt,
    /// Off the usual cores, and their caches if there are others. It helps where work that we cannot
    /// see is on those, such as a NAPI thread.
    Elsewhere,
}

/// The CPUs that the test's other ends on this host use.
#[derive(Debug, Clone, Default)]
pub struct Occupied {
    pub workers: Vec<u32>,
    pub interrupts: Vec<u32>,
}

/// One end's workers.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    /// For each worker, the CPUs on which the driver serves its queues, as far as they are known.
    pub interrupts: &'a [Vec<u32>],
    pub occupied: &'a Occupied,
    pub node: Option<u32>,
    pub preference: CpuPreference,
    pub placement: Placement,
}

impl Placement {
    pub const OTHERS: [Self; 3] = [Self::Elsewhere, Self::OnInterrupt, Self::BesideInterrupt];

    pub fn is_usual(self) -> bool {
        self == Self::Usual
    }
}

impl Occupied {
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.workers.extend(other.workers);
        self.interrupts.extend(other.interrupts);
        self
    }
}

impl Wanted<'_> {
    /// A worker that polls the driver itself belongs where the interrupt would run.
    #[must_use]
    pub fn polling(self, busy_poll: bool) -> Self {
        match self.placement {
            Placement::Usual if busy_poll => Self { placement: Placement::OnInterrupt, ..self },
            _ => self,
        }
    }

    /// `topology` must have a CPU for each worker.
    pub fn place(self, topology: &Topology) -> Vec<u32> {
        let usual = match self.placement {
            Placement::Elsewhere => Self { placement: Placement::Usual, ..self }.place(topology),
            _ => Vec::new(),
        };
        let mut free = topology.ranked(self.node, self.preference);
        let mut placed = Vec::new();
        for own in self.interrupts {
            let cost =
                |&(_, cpu): &(usize, &LogicalCpu)| self.cost(topology, cpu, own, &placed, &usual);
            let best = free.iter().enumerate().min_by_key(cost).map(|(index, _)| index);
            placed.extend(best.map(|index| free.remove(index).id));
        }
        if self.avoids_own_interrupt() {
            // The last workers may have been left with only their own interrupts' CPUs.
            for worker in 0..placed.len() {
                let is_own = |worker: usize, cpu| self.interrupts[worker].contains(cpu);
                let helps = |&other: &usize| {
                    is_own(worker, &placed[worker])
                        && !is_own(worker, &placed[other])
                        && !is_own(other, &placed[worker])
                };
                if let Some(other) = (0..placed.len()).rev().find(helps) {
                    placed.swap(worker, other);
                }
            }
        }
        placed
    }

    fn avoids_own_interrupt(&self) -> bool {
        self.preference != CpuPreference::Sending && self.placement != Placement::OnInterrupt
    }

    /// The drawbacks of `cpu` for a worker whose interrupts are on `own`, the worst first.
    fn cost(
        &self,
        topology: &Topology,
        cpu: &LogicalCpu,
        own: &[u32],
        placed: &[u32],
        usual: &[u32],
    ) -> impl Ord + use<> {
        let near = |ids: &[u32], is_near: fn(&LogicalCpu, &LogicalCpu) -> bool| {
            topology.all.iter().any(|other| is_near(other, cpu) && ids.contains(&other.id))
        };
        let shares_core = |ids: &[u32]| near(ids, |one, other| one.core == other.core);
        let shares_cache = |ids: &[u32]| near(ids, |one, other| one.cache == other.cache);
        let Occupied { workers, interrupts } = self.occupied;
        let all_interrupts = [self.interrupts.concat(), interrupts.clone()].concat();
        let is_own = own.contains(&cpu.id);
        let is_not_asked_for = match self.placement {
            Placement::Usual => false,
            Placement::OnInterrupt => !is_own,
            Placement::BesideInterrupt => is_own || !shares_core(own),
            Placement::Elsewhere => shares_core(usual),
        };
        let drawbacks = [
            is_not_asked_for,
            is_own && self.avoids_own_interrupt(),
            !is_own && all_interrupts.contains(&cpu.id),
            shares_core(placed) || shares_core(workers),
            topology.drawbacks(cpu, self.node).1,
            shares_cache(usual),
            !own.is_empty() && !shares_cache(own),
            shares_core(&all_interrupts) && !shares_core(own),
            shares_core(own),
            shares_core(own) && !is_own,
        ];
        (workers.iter().filter(|&&id| id == cpu.id).count(), drawbacks)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use CpuPreference::{Receiving, ReceivingBesideSender, Sending};
    use results::units::list;

    /// As Linux numbers them: a core's second thread comes after all first ones.
    fn machine(nodes: u32, caches: u32, cores: u32, threads: u32) -> Topology {
        let root = tempfile::tempdir().unwrap();
        let all = Vec::from_iter(0..cores * threads);
        for id in &all {
            let cpu = root.path().join(format!("cpu{id}"));
            for (file, groups) in
                [("topology/thread_siblings_list", cores), ("cache/index3/shared_cpu_list", caches)]
            {
                let group = |id: &u32| id % cores * groups / cores;
                fs::create_dir_all(cpu.join(file).parent().unwrap()).unwrap();
                let members = all.iter().copied().filter(|other| group(other) == group(id));
                fs::write(cpu.join(file), list(members)).unwrap();
            }
            fs::create_dir(cpu.join(format!("node{}", id % cores * nodes / cores))).unwrap();
        }
        Topology::from_sysfs(root.path(), &all, &all)
    }

    /// Four CCDs of four cores.
    fn epyc() -> Topology {
        machine(1, 4, 16, 2)
    }

    fn place(machine: &Topology, preference: CpuPreference, interrupts: &[&[u32]]) -> Vec<u32> {
        place_with(machine, preference, interrupts, |wanted| wanted)
    }

    fn place_with(
        machine: &Topology,
        preference: CpuPreference,
        interrupts: &[&[u32]],
        change: impl Fn(Wanted<'_>) -> Wanted<'_>,
    ) -> Vec<u32> {
        let interrupts = &Vec::from_iter(interrupts.iter().map(|cpus| cpus.to_vec()));
        let (occupied, placement) = (&Occupied::default(), Placement::Usual);
        change(Wanted { interrupts, occupied, node: None, preference, placement }).place(machine)
    }

    #[test]
    fn on_an_epyc_a_worker_takes_a_free_core_of_its_interrupts_ccd() {
        assert_eq!(place(&epyc(), Sending, &[&[9], &[28]]), [8, 13]);
        assert_eq!(place(&epyc(), Receiving, &[&[4], &[5]]), [6, 7]);
        // With none, a sender stays on the interrupt's CPU, and a receiver takes its second thread.
        let full: [&[u32]; 4] = [&[8], &[9], &[10], &[11]];
        assert_eq!(place(&epyc(), Sending, &full), [8, 9, 10, 11]);
        assert_eq!(place(&epyc(), Receiving, &full), [24, 25, 26, 27]);
    }

    #[test]
    fn on_two_xeons_workers_stay_on_the_nics_node() {
        let place = |preference, interrupts: &[&[u32]]| {
            place_with(&machine(2, 2, 8, 2), preference, interrupts, |wanted| Wanted {
                node: Some(1),
                ..wanted
            })
        };
        assert_eq!(place(Receiving, &[&[4], &[13]]), [6, 7]);
        assert_eq!(place(Receiving, &[&[4], &[5], &[6]]), [7, 13, 14]);
        assert_eq!(place(Sending, &[&[1]]), [4]);
        assert_eq!(place(Sending, &[&[], &[]]), [4, 5]);
    }

    #[test]
    fn with_a_queue_on_every_cpu_no_receiver_is_on_its_own_interrupt() {
        let cloud_vm = machine(1, 1, 2, 2);
        assert_eq!(place(&cloud_vm, Receiving, &[&[0, 2], &[1, 3]]), [1, 0]);
        assert_eq!(place(&cloud_vm, Receiving, &[&[0], &[1]]), [2, 3]);
        assert_eq!(place(&cloud_vm, Sending, &[&[1]]), [0]);
        for cores in 2..=8 {
            let (graviton, each) = (machine(1, 1, cores, 1), Vec::from_iter(0..cores));
            let interrupts = Vec::from_iter(each.chunks(1));
            let mut placed = place(&graviton, Receiving, &interrupts);
            assert!(placed.iter().zip(&each).all(|(cpu, own)| cpu != own), "{placed:?}");
            placed.sort_unstable();
            assert_eq!((&placed, &place(&graviton, Sending, &interrupts)), (&each, &each));
        }
    }

    #[test]
    fn a_sender_keeps_off_the_receivers_workers_and_interrupts() {
        let receivers = place(&epyc(), ReceivingBesideSender, &[&[4]]);
        let occupied = &Occupied { workers: receivers.clone(), interrupts: vec![4, 6] };
        let sender = |own: &[u32]| {
            let (interrupts, placement) = (&[own.to_vec()][..], Placement::Usual);
            Wanted { interrupts, occupied, node: None, preference: Sending, placement }
                .place(&epyc())
        };
        assert_eq!([receivers, sender(&[4]), sender(&[])], [[5], [7], [1]]);
    }

    #[test]
    fn each_alternative_is_what_its_name_says() {
        let with = |placement, interrupts: &[&[u32]]| {
            place_with(&epyc(), Sending, interrupts, |wanted| Wanted { placement, ..wanted })
        };
        assert_eq!(with(Placement::OnInterrupt, &[&[9]]), [9]);
        assert_eq!(with(Placement::BesideInterrupt, &[&[9]]), [25]);
        assert_eq!(
            [with(Placement::Usual, &[&[]]), with(Placement::Elsewhere, &[&[]])],
            [[1], [4]]
        );
        assert_eq!(place_with(&epyc(), Receiving, &[&[9]], |wanted| wanted.polling(true)), [9]);
    }
}
