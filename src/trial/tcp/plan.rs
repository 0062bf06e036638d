//! What a TCP test is. A peer is sent the same.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::tcp::tuning::Tuning;

/// Each takes a descriptor, of which a process often has 1024.
pub const MAX_CONNECTIONS: u32 = 512;
pub const MAX_LENGTH: u32 = 16 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    Stream,
    Connect,
    Http,
    Rtt,
}

impl Workload {
    /// As in a run's `test`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Stream => "tcp-stream",
            Self::Connect => "tcp-connect",
            Self::Http => "tcp-http",
            Self::Rtt => "tcp-rtt",
        }
    }

    pub fn usual_length(self) -> u32 {
        match self {
            Self::Stream => 128 << 10,
            Self::Http => 1 << 20,
            Self::Connect | Self::Rtt => 16,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TcpPlan {
    pub workload: Workload,
    pub streams: u32,
    /// Of a write, a request or a body.
    pub length: u32,
    #[serde(default)]
    pub tuning: Tuning,
}

impl TcpPlan {
    /// For values that come from a peer.
    pub fn check(&self) -> Result<()> {
        if (1..=MAX_CONNECTIONS).contains(&self.streams) && (1..=MAX_LENGTH).contains(&self.length)
        {
            return Ok(());
        }
        Err(Error::usage(format!(
            "a TCP test takes 1 to {MAX_CONNECTIONS} streams and a length of 1 to {MAX_LENGTH} bytes"
        )))
    }
}
