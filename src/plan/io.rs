//! How one endpoint moves its packets: engine, batch, workers and queues.

use itertools::Itertools;

use crate::engine::{Engine, EngineOptions};
use crate::host::machine::placement::Placement;
use crate::host::machine::topology::{CpuPreference, Topology};
use abi::MAX_QUEUES;
use results::error::{Error, Result};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct IoConfig {
    /// `None` is `auto`.
    pub engine: Option<Engine>,
    pub options: EngineOptions,
    pub workers: Workers,
    pub queues: Option<Vec<u32>>,
    /// Of workers whose CPUs are not listed.
    pub placement: Placement,
}

impl IoConfig {
    /// The part of a test's settings that applies to its receiver too.
    pub fn for_receiver(&self) -> Self {
        Self { options: EngineOptions { batch: None, ..self.options }, ..Self::default() }
    }

    /// Validates values that come from a peer.
    pub fn check(&self) -> Result<()> {
        let is_set = |list: &[u32]| !list.is_empty() && list.iter().all_unique();
        let has_bad_cpus = matches!(&self.workers, Workers::Cpus(cpus) if !is_set(cpus));
        let has_valid_queues = self.queues.as_ref().is_none_or(|queues| {
            is_set(queues) && queues.iter().all(|&queue| (queue as usize) < MAX_QUEUES)
        });
        if self.options.batch == Some(0) || has_bad_cpus || !has_valid_queues {
            return Err(Error::usage("the batch, CPUs or queues make no sense"));
        }
        Ok(())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Workers {
    #[default]
    Default,
    Count(u32),
    /// One on each physical core of the NIC's NUMA node.
    All,
    Cpus(Vec<u32>),
}

impl Workers {
    /// Each worker's CPU. `default` is their number if none was asked for, and `most` limits `all`.
    pub fn cpus(
        &self,
        topology: &Topology,
        node: Option<u32>,
        preference: CpuPreference,
        default: usize,
        most: usize,
    ) -> Result<Vec<u32>> {
        let cpus = match self {
            Self::Default => topology.choose(default, node, preference)?,
            Self::Count(count) => topology.choose(*count as usize, node, preference)?,
            Self::All => topology.choose(topology.ideal_count(node).min(most), node, preference)?,
            Self::Cpus(cpus) => topology.check(cpus).map(|()| cpus.clone())?,
        };
        if cpus.is_empty() {
            return Err(Error::usage("there must be at least one worker"));
        }
        Ok(cpus)
    }

    pub fn are_listed(&self) -> bool {
        matches!(self, Self::Cpus(_))
    }

    /// `None` where the number depends on the host.
    pub fn count(&self) -> Option<u32> {
        match self {
            Self::Default | Self::All => None,
            Self::Count(count) => Some(*count),
            Self::Cpus(cpus) => Some(cpus.len() as u32),
        }
    }

    /// The senders and the receivers of a host that has both. A list of CPUs is split between them.
    pub fn split(&self) -> (Self, Self) {
        match self {
            Self::Cpus(cpus) => {
                let Cores { senders, receivers } = Cores::split(cpus);
                (Self::Cpus(senders), Self::Cpus(receivers))
            }
            _ => (self.clone(), self.clone()),
        }
    }
}

/// The CPUs of a sender and a receiver on one host.
#[derive(Debug, Clone)]
pub struct Cores {
    pub senders: Vec<u32>,
    pub receivers: Vec<u32>,
}

impl Cores {
    /// By default each end gets `needed` CPUs, as far as the physical cores go.
    pub fn choose(workers: &Workers, topology: &Topology, needed: usize) -> Result<Self> {
        let pairs = needed.min(topology.ideal_count(None) / 2).max(1);
        let default = topology.count().min(2 * pairs);
        let cpus = workers.cpus(topology, None, CpuPreference::Sending, default, usize::MAX)?;
        Ok(Self::split(&cpus))
    }

    /// The first half sends and the rest receive. A single CPU does both.
    fn split(cpus: &[u32]) -> Self {
        let (senders, rest) = cpus.split_at(cpus.len().div_ceil(2));
        let receivers = if rest.is_empty() { senders } else { rest };
        Self { senders: senders.to_vec(), receivers: receivers.to_vec() }
    }
}
