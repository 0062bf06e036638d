//! Round-trip or one-way times.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// Round-trip times, unless `one_way`. The percentiles are required, as a default of 0 would look
/// like a measurement.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Latency {
    pub samples: u64,
    pub min_ns: u64,
    pub p50_ns: u64,
    pub p99_ns: u64,
    pub p999_ns: u64,
    pub max_ns: u64,
    /// From the sender's call to the receiving driver, by one host's clock.
    pub one_way: Option<bool>,
    pub mean_ns: Option<u64>,
    /// How much of a one-way time may have been spent in the sender, on average.
    pub resolution_ns: Option<u64>,
    #[serde(default)]
    pub histogram: Vec<Bucket>,
}

/// The samples above the previous bucket's bound, up to and including this one's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Bucket {
    pub up_to_ns: u64,
    pub count: u64,
}
