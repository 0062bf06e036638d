//! A search for the highest rate that a path carries.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::LimitedBy;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Search {
    /// The goal of no loss, then that of `max_loss`.
    pub goals: Vec<Goal>,
    /// In the order run.
    pub trials: Vec<Trial>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Goal {
    pub max_loss: f64,
    /// The highest rate that a trial delivered within the goal. Absent if no load passed.
    pub pps: Option<f64>,
    /// The highest load that passed.
    pub lower_pps: Option<f64>,
    /// The lowest load above that which failed.
    pub upper_pps: Option<f64>,
    /// `path`, `generator` or `ceiling`. Absent if the search did not finish.
    pub limited_by: Option<LimitedBy>,
    /// Why `upper_pps` failed, for people.
    pub failure: Option<String>,
    /// What the kernels dropped in that trial, by reason.
    pub drop_reasons: Option<BTreeMap<String, u64>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Trial {
    /// The load asked for.
    pub pps: f64,
    pub seconds: f64,
    /// Sent, or dropped on the way to the sender's device.
    pub offered: u64,
    pub received: u64,
    pub received_pps: f64,
    /// The part of the loss that was in our own ends, and not in what they test.
    pub tester_dropped: u64,
}

impl Goal {
    /// Whether the path may carry more.
    pub fn is_lower_bound(&self) -> bool {
        self.pps.is_some() && self.limited_by != Some(LimitedBy::Path)
    }

    /// As in the metric, a search in which no load passed counts as 0.
    pub fn settled_pps(&self) -> Option<f64> {
        self.pps.or(self.limited_by.as_ref().map(|_| 0.0))
    }
}

impl Trial {
    pub fn offered_pps(&self) -> f64 {
        self.offered as f64 / self.seconds
    }

    /// The packets that got through the path, though our own end may have dropped them.
    pub fn passed(&self) -> u64 {
        self.received.saturating_add(self.tester_dropped)
    }

    pub fn path_loss(&self) -> f64 {
        self.offered.saturating_sub(self.passed()) as f64 / self.offered.max(1) as f64
    }

    pub fn loss_ratio(&self) -> f64 {
        self.offered.saturating_sub(self.received) as f64 / self.offered.max(1) as f64
    }
}
