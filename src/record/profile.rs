//! Where in the kernel the time went, by sampling.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Profile {
    pub samples: u64,
    /// `cycles` or `cpu-clock`.
    pub event: Option<String>,
    /// The time per packet that one sample represents.
    pub resolution_ns_per_packet: Option<f64>,
    pub groups: Vec<ProfileGroup>,
    pub functions: Vec<ProfileFunction>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ProfileGroup {
    pub name: String,
    pub ns_per_packet: f64,
    /// Sampling sees only part of this group's cost.
    #[serde(default)]
    pub lower_bound: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ProfileFunction {
    pub name: String,
    pub group: String,
    pub ns_per_packet: f64,
}
