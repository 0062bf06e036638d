//! One end's CPU cost per packet or per other operation, and its split by a sweep of batch sizes.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::PathKind;

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Cost {
    /// User and kernel time together. The two are absent where their split would not repeat.
    pub total_ns_per_packet: Option<f64>,
    pub user_ns_per_packet: Option<f64>,
    pub kernel_ns_per_packet: Option<f64>,
    /// The part of the kernel time spent in NAPI threads, and in interrupts not charged to a
    /// worker.
    pub outside_workers_ns_per_packet: Option<f64>,
    /// The smallest step that the times above can show.
    pub resolution_ns_per_packet: Option<f64>,
    pub syscalls_per_packet: Option<f64>,
    pub context_switches_per_packet: Option<f64>,
    pub steal_percent: Option<f64>,
    pub cycles_per_packet: Option<f64>,
    pub instructions_per_packet: Option<f64>,
}

impl Cost {
    pub fn ns_per_packet(&self) -> Option<f64> {
        self.total_ns_per_packet
            .or_else(|| Some(self.user_ns_per_packet? + self.kernel_ns_per_packet?))
    }
}

/// As [`Cost`], with each figure per `operation`.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct OperationCost {
    /// `megabyte`, `connection` or `transaction`.
    pub operation: String,
    pub total_ns: Option<f64>,
    pub user_ns: Option<f64>,
    pub kernel_ns: Option<f64>,
    pub outside_workers_ns: Option<f64>,
    pub resolution_ns: Option<f64>,
    pub syscalls: Option<f64>,
    pub context_switches: Option<f64>,
    pub steal_percent: Option<f64>,
    pub cycles: Option<f64>,
    pub instructions: Option<f64>,
}

impl OperationCost {
    /// From a cost that was divided by operations in place of packets.
    pub fn new(operation: String, each: &Cost) -> Self {
        Self {
            operation,
            total_ns: each.total_ns_per_packet,
            user_ns: each.user_ns_per_packet,
            kernel_ns: each.kernel_ns_per_packet,
            outside_workers_ns: each.outside_workers_ns_per_packet,
            resolution_ns: each.resolution_ns_per_packet,
            syscalls: each.syscalls_per_packet,
            context_switches: each.context_switches_per_packet,
            steal_percent: each.steal_percent,
            cycles: each.cycles_per_packet,
            instructions: each.instructions_per_packet,
        }
    }

    /// The inverse of [`Self::new`].
    pub fn each(&self) -> Cost {
        Cost {
            total_ns_per_packet: self.total_ns,
            user_ns_per_packet: self.user_ns,
            kernel_ns_per_packet: self.kernel_ns,
            outside_workers_ns_per_packet: self.outside_workers_ns,
            resolution_ns_per_packet: self.resolution_ns,
            syscalls_per_packet: self.syscalls,
            context_switches_per_packet: self.context_switches,
            steal_percent: self.steal_percent,
            cycles_per_packet: self.cycles,
            instructions_per_packet: self.instructions,
        }
    }
}

/// A figure and its 95% interval.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Explanation {
    pub path: PathKind,
    pub engines: Vec<CostSplit>,
    /// The cost per packet of `mmsg` minus that of `xdp-copy`, without system calls.
    pub stack_ns_per_packet: Option<Estimate>,
}

/// The line through one engine's points.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CostSplit {
    pub engine: String,
    pub ns_per_syscall: Estimate,
    pub ns_per_packet: Estimate,
    pub points: Vec<SweepPoint>,
}

/// The sender's cost in one short trial.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SweepPoint {
    pub batch: u32,
    pub syscalls_per_packet: f64,
    pub ns_per_packet: f64,
}
