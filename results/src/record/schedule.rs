//! How the sides of a comparison took turns.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// Of a command that went on until its intervals were narrow enough.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Schedule {
    /// Of the order in which the sides ran.
    pub seed: u32,
    /// Each round has one run of every side, set up afresh.
    pub rounds: u32,
    pub seconds: f64,
    /// The half-width that was asked of every interval, as a share.
    pub precision: f64,
    /// The widest half-width that was reached. Absent if a figure has no interval.
    pub margin: Option<f64>,
    pub stopped_by: StoppedBy,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum StoppedBy {
    Precision,
    TimeLimit,
    /// A signal or a failure.
    #[default]
    Interruption,
    /// A value of a later release.
    #[serde(untagged)]
    Other(String),
}

/// Of a run that sent in short slices, in turn with others. Its own figures are of all slices.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Slices {
    /// Of their order. The runs of one invocation share it.
    pub seed: u32,
    pub count: u32,
    /// Those in which one of the run's threads waited for a CPU that other work had.
    pub disturbed: u32,
    /// The rate in the others. Absent if they are too few.
    pub undisturbed_pps: Option<f64>,
    /// The mean time of a fixed loop, which the sending workers ran after each of those.
    pub reference_ns: Option<f64>,
    /// The median time of a cache line from the sender's CPU to the receiver's and back.
    pub core_round_trip_ns: Option<f64>,
}

impl Slices {
    pub fn disturbed_share(&self) -> f64 {
        f64::from(self.disturbed) / f64::from(self.count.max(1))
    }
}
