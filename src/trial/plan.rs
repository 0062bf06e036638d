//! What to do, in values that are valid by themselves. A peer is sent the same types.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_with::{DurationSecondsWithFrac, serde_as};

use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::host::topology::{CpuPreference, Topology};
use crate::packet::abi::{MAX_QUEUES, STAMP_LEN};
use crate::packet::frame;
use crate::record::Parameters;

pub const DEFAULT_PORT: u16 = 5301;
/// A stream takes a source port from [`FIRST_SOURCE_PORT`] up.
pub const MAX_STREAMS: u32 = 16_384;
pub const MAX_BURST: u32 = 1_000_000;
/// Fixed, so that a stream lands on the same receive queue in every run.
pub const FIRST_SOURCE_PORT: u16 = 49_152;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Payload {
    Bytes(u16),
    /// Frames of 64, 594 and 1518 bytes, 7 to 4 to 1.
    Imix,
}

impl Default for Payload {
    fn default() -> Self {
        Self::Bytes(STAMP_LEN as u16)
    }
}

impl Payload {
    /// Each length, and how many packets of it follow each other.
    pub fn mix(self, destination: std::net::IpAddr) -> Vec<(usize, u32)> {
        let of_packet =
            |len: usize| len.saturating_sub(frame::header_len(destination)).max(STAMP_LEN);
        match self {
            Self::Bytes(length) => vec![(usize::from(length).max(STAMP_LEN), u32::MAX)],
            Self::Imix => vec![(of_packet(46), 7), (of_packet(576), 4), (of_packet(1500), 1)],
        }
    }

    pub fn longest(self, destination: std::net::IpAddr) -> usize {
        self.mix(destination).iter().map(|&(length, _)| length).max().unwrap_or(STAMP_LEN)
    }

    pub fn mean(self, destination: std::net::IpAddr) -> f64 {
        let mix = self.mix(destination);
        let packets: f64 = mix.iter().map(|&(_, count)| f64::from(count)).sum();
        mix.iter().map(|&(length, count)| length as f64 * (f64::from(count) / packets)).sum()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Rate {
    #[default]
    Max,
    Pps(f64),
    /// Payload bits a second.
    Bits(f64),
}

impl Rate {
    pub fn pps(self, mean_length: f64) -> Option<f64> {
        match self {
            Self::Max => None,
            Self::Pps(pps) => Some(pps),
            Self::Bits(bits) => Some(bits / 8.0 / mean_length),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workers {
    #[default]
    Default,
    Count(u32),
    /// One on each physical core of the NIC's NUMA node.
    All,
    Cpus(Vec<u32>),
}

impl Workers {
    /// `usual` is the default number, and `useful` the most that `all` should give.
    pub fn cpus(
        &self,
        topology: &Topology,
        node: Option<u32>,
        side: CpuPreference,
        usual: usize,
        useful: usize,
    ) -> Result<Vec<u32>> {
        let cpus = match self {
            Self::Default => topology.choose(usual, node, side)?,
            Self::Count(count) => topology.choose(*count as usize, node, side)?,
            Self::All => topology.choose(topology.ideal_count(node).min(useful), node, side)?,
            Self::Cpus(cpus) => topology.check(cpus).map(|()| cpus.clone())?,
        };
        if cpus.is_empty() {
            Err(Error::usage("there must be at least one worker"))
        } else {
            Ok(cpus)
        }
    }

    /// Records what was asked.
    pub fn describe(&self, parameters: &mut Parameters) {
        (parameters.workers, parameters.all_workers) =
            (self.count(), (*self == Self::All).then_some(true));
    }

    pub fn count(&self) -> Option<u32> {
        match self {
            Self::Default | Self::All => None,
            Self::Count(count) => Some(*count),
            Self::Cpus(cpus) => Some(cpus.len() as u32),
        }
    }
}

/// How one end moves its packets.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct IoConfig {
    /// `None` is `auto`.
    pub engine: Option<Engine>,
    pub batch: Option<u32>,
    pub workers: Workers,
    pub queues: Option<Vec<u32>>,
    pub busy_poll: bool,
}

impl IoConfig {
    /// For values that come from a peer.
    pub fn check(&self) -> Result<()> {
        let cpus = if let Workers::Cpus(cpus) = &self.workers { Some(cpus) } else { None };
        let is_a_set =
            |list: &Vec<u32>| !list.is_empty() && BTreeSet::from_iter(list).len() == list.len();
        let are_sets = cpus.into_iter().chain(&self.queues).all(is_a_set);
        let queues_can_exist =
            self.queues.iter().flatten().all(|&queue| (queue as usize) < MAX_QUEUES);
        if self.batch != Some(0) && are_sets && queues_can_exist {
            Ok(())
        } else {
            Err(Error::usage("the batch, CPUs or queues make no sense"))
        }
    }
}

/// What to send in one go, and for how long.
#[serde_as]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Load {
    /// The run in the stamp.
    pub run: u32,
    #[serde(default)]
    pub is_warmup: bool,
    /// `None` is as fast as it goes.
    pub pps: Option<f64>,
    pub burst: u32,
    #[serde(rename = "seconds")]
    #[serde_as(as = "Option<DurationSecondsWithFrac<f64>>")]
    pub time: Option<Duration>,
    pub count: Option<u64>,
}

impl Load {
    pub fn new(pps: Option<f64>, time: Option<Duration>, count: Option<u64>) -> Self {
        Self { run: fastrand::u32(..), is_warmup: false, pps, burst: 1, time, count }
    }

    /// The time of `count` packets or operations that took `seconds`. At a set rate it lasts until
    /// the last one's turn is over, or a last burst would raise the rate past what was asked.
    pub fn seconds_of(&self, count: f64, seconds: f64) -> f64 {
        self.pps.map_or(seconds, |pps| seconds.max(count / pps))
    }

    /// For values that come from a peer.
    pub fn check(&self) -> Result<()> {
        let is_sane = self.pps.is_none_or(|pps| (1e-9..=1e15).contains(&pps))
            && (1..=MAX_BURST).contains(&self.burst)
            && self.count != Some(0);
        if is_sane { Ok(()) } else { Err(Error::usage("the rate, burst or count makes no sense")) }
    }
}
