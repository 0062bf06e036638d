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
    /// Whose log the figures are from. Absent if the log does not show it.
    pub logged_by: Option<LoggedBy>,
    /// Where the first stream was connected from, which identifies the run in the other end's log.
    pub client_address: Option<String>,
    pub client_port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum LoggedBy {
    Client,
    Server,
    Both,
    /// A value of a later release.
    #[serde(untagged)]
    Other(String),
}
