//! Where an imported run came from.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Source {
    /// `iperf3` or `iperf2`.
    pub tool: String,
    pub version: Option<String>,
    /// Where the run begins in its file, from 1.
    pub line: usize,
}
