//! The tests of RFC 2544, for one frame size. The run's `search` has the throughput's trials.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Rfc2544 {
    pub frame_bytes: u32,
    /// The most that the link can carry, where its speed is known.
    pub line_pps: Option<f64>,
    /// Section 26.1. Absent if no load passed.
    pub throughput_pps: Option<f64>,
    /// Section 26.2: the mean one-way time of each trial at that rate.
    pub latency_ns: Vec<u64>,
    /// Section 26.3, from the highest load down.
    pub loss: Vec<LossPoint>,
    /// Section 26.4.
    pub back_to_back: Option<BackToBack>,
    /// Each way in which the test did not follow the standard, for people.
    pub departures: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct LossPoint {
    /// The load that was really offered.
    pub offered_pps: f64,
    /// The same as a share of `line_pps`, or else of the highest load.
    pub load_share: f64,
    pub loss_ratio: f64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct BackToBack {
    /// The longest burst without loss, in each search.
    pub frames: Vec<u64>,
    /// In some search the longest burst that was tried lost nothing.
    pub lower_bound: bool,
    /// The rate within the longest burst that passed, or the median of the searches' rates.
    pub pps: f64,
}
