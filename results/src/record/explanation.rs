//! The cost of sending per system call and per packet, from a sweep of batch sizes.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::PathKind;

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
