//! The control messages: one JSON object a line, each request answered by one reply.
//!
//! Within a version, keys and message types are only ever added.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::error::Error;
use crate::host::network::LINK_RESET;
use crate::record::System;
use crate::trial::ends::{Outcome, Progress};
use crate::trial::plan::{IoConfig, Load, Payload, Workers};
use crate::trial::tcp::plan::TcpPlan;

pub const VERSION: u32 = 1;
pub const MAX_REQUEST_BYTES: usize = 64 << 10;
pub const MAX_REPLY_BYTES: usize = 4 << 20;
/// From accepting a connection to its `hello`.
pub const HANDSHAKE: Duration = Duration::from_secs(5);
/// For each message after that. It is long because a test may crowd out its own control connection.
pub const SILENCE: Duration = Duration::from_secs(20);
/// In place of [`SILENCE`], where an end may be waiting for its link or for its NIC's counters.
pub const LONG_SILENCE: Duration = SILENCE.saturating_add(LINK_RESET);
/// Each stream towards a client takes a port there, and a hole in any NAT on the way.
pub const MAX_RETURN_STREAMS: u32 = 128;

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum Request {
    Hello {
        protocol: u32,
        proof: Option<String>,
        /// The test needs the server to itself. Only plain counting can be shared.
        #[serde(default)]
        alone: bool,
        /// Another test follows at once, so the server may leave its XDP program attached.
        more: Option<bool>,
        /// The client is on a NIC, and may have to wait for it between requests.
        may_pause: Option<bool>,
    },
    /// In place of `hello`: this connection is to carry the data of the session with that token.
    Attach {
        token: u32,
    },
    /// Learn the client's UDP ports from the hello datagrams that it now sends.
    Locate {
        streams: u32,
    },
    OpenCounter {
        means: IoConfig,
        streams: u32,
        longest: usize,
    },
    /// One stream to each located port.
    OpenSender {
        means: IoConfig,
        payload: Payload,
        dscp: Option<u8>,
        ttl: Option<u8>,
    },
    /// Answers requests, to the first located port.
    OpenReflector {
        means: IoConfig,
        length: u16,
        dscp: Option<u8>,
    },
    /// Takes the attached connections, or listens on the next port.
    OpenTcp {
        plan: TcpPlan,
        workers: Workers,
        /// The server writes, or asks.
        reverse: bool,
    },
    Start {
        end: usize,
        load: Load,
    },
    Progress {
        end: usize,
    },
    Finish {
        end: usize,
        /// For a counter, the packets that were sent to it.
        sent: Option<u64>,
    },
}

#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum Reply {
    /// Sent unasked, first.
    Greeting {
        protocol: u32,
        version: String,
        challenge: Option<String>,
    },
    /// `token` is the run in the stamp of hello datagrams.
    Welcome {
        token: u32,
    },
    /// The last control message on a data connection.
    Attached,
    Located,
    Opened {
        end: usize,
        outcome: Box<Outcome>,
        system: Box<System>,
    },
    Started,
    Progress {
        progress: Progress,
    },
    Finished {
        outcome: Box<Outcome>,
    },
    /// The server closes the connection after it.
    Refused {
        cause: String,
        remedy: Option<String>,
    },
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        Self::Refused { cause: error.cause, remedy: error.remedy }
    }
}
