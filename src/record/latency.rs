//! Round-trip times.

use serde::{Deserialize, Serialize};

/// Round-trip times. Every figure is required, as a default of 0 would look like a measurement.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Latency {
    pub samples: u64,
    pub min_ns: u64,
    pub p50_ns: u64,
    pub p99_ns: u64,
    pub p999_ns: u64,
    pub max_ns: u64,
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
