//! What switching a mitigation off gains on one system.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::Estimate;

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct MitigationCost {
    /// Mitigations that go off together are joined by `+`.
    pub name: String,
    /// The index of the system as it was booted.
    pub system: usize,
    /// The boot flags, file or `prctl` control that switches it.
    pub switch: String,
    pub status: CostStatus,
    /// What the switch did not change, and why if that is known.
    pub reason: Option<String>,
    /// The mitigations that stayed on with all off, whose cost is not in the figures.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub still_on: Vec<String>,
    /// The boots, or runs, that could be compared with one of the system as it was booted.
    pub pairs: u32,
    pub engines: Vec<EngineCost>,
    /// The cost per system call that does nothing.
    pub ns_per_syscall: Option<Estimate>,
    /// The share of `send`'s cost per packet that `xdp-copy` avoids.
    pub avoided_by_af_xdp: Option<f64>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum CostStatus {
    /// The switch made a difference that noise does not explain.
    Measured,
    /// It made none. The intervals say how large a cost could have been missed.
    NotDetected,
    /// The mitigation stayed as it was, so its cost is not known.
    NotSwitched,
    /// Too few measurements succeeded.
    #[default]
    NotMeasured,
    /// A value of a later release.
    #[serde(untagged)]
    Other(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct EngineCost {
    pub engine: String,
    pub ns_per_packet: Estimate,
    /// The share of the unmitigated rate that is lost.
    pub share_of_rate: Estimate,
}

impl MitigationCost {
    pub fn engine(&self, name: &str) -> Option<&EngineCost> {
        self.engines.iter().find(|cost| cost.engine == name)
    }
}
