//! Where in the kernel the time or the instructions went, by sampling.

use std::collections::BTreeMap;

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
    /// The same in a profile of instructions, which has no times.
    pub resolution_instructions_per_packet: Option<f64>,
    /// How many times the variance of independent samples a function's have.
    pub dispersion: Option<f64>,
    pub groups: Vec<ProfileGroup>,
    pub functions: Vec<ProfileFunction>,
    /// The functions that `stacks` refers to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub frames: Vec<String>,
    /// The samples of each call chain, which is indices into `frames` from the outermost in.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub stacks: BTreeMap<String, u64>,
}

impl Profile {
    /// Each call chain from the outermost function in, and its samples.
    pub fn chains(&self) -> impl Iterator<Item = (Vec<&str>, u64)> {
        let name = |index: &str| Some(self.frames.get(index.parse::<usize>().ok()?)?.as_str());
        let frames = move |chain: &str| {
            chain.split(' ').map(|index| name(index).unwrap_or("unknown")).collect()
        };
        self.stacks.iter().map(move |(chain, &samples)| (frames(chain), samples))
    }

    pub fn resolution(&self) -> Option<f64> {
        self.resolution_instructions_per_packet.or(self.resolution_ns_per_packet)
    }
}

/// One of the two.
#[skip_serializing_none]
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct PerPacket {
    pub ns_per_packet: Option<f64>,
    pub instructions_per_packet: Option<f64>,
}

impl PerPacket {
    pub fn ns(ns: f64) -> Self {
        Self { ns_per_packet: Some(ns), instructions_per_packet: None }
    }

    pub fn value(self) -> f64 {
        self.instructions_per_packet.or(self.ns_per_packet).unwrap_or(0.0)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ProfileGroup {
    pub name: String,
    #[serde(flatten)]
    pub cost: PerPacket,
    /// Sampling sees only part of this group's cost.
    #[serde(default)]
    pub lower_bound: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ProfileFunction {
    pub name: String,
    pub group: String,
    #[serde(flatten)]
    pub cost: PerPacket,
}
