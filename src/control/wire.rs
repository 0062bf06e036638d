//! Every type that is sent on the control connection. Each message is one JSON object on one line,
//! and each request is answered by one reply.
//!
//! Released programs depend on these names, so within a version keys and messages are only added.
//! The rest of the program has its own types, and `convert.rs` maps between the two. The types from
//! [`results::record`] are sent as they are, because the result schema fixes them in the same way.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_with::{DurationSecondsWithFrac, serde_as, skip_serializing_none};

use crate::host::net::network::LINK_RESET;
use results::record::{End, Latency, Metric, Note, System};

pub const VERSION: u32 = 1;
pub const MAX_REQUEST_BYTES: usize = 64 << 10;
pub const MAX_REPLY_BYTES: usize = 4 << 20;
/// From accepting a connection to its `hello`.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// For each message after that. It is long because a test may crowd out its own control connection.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(20);
/// In place of [`IDLE_TIMEOUT`], where an end may be waiting for its link or for its NIC's
/// counters.
pub const LONG_IDLE_TIMEOUT: Duration = IDLE_TIMEOUT.saturating_add(LINK_RESET);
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
        /// The client will ask the server to send, and wants to know with how many workers.
        sender: Option<SenderQuery>,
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
        /// Count what the server's kernel drops, by reason.
        drop_reasons: Option<bool>,
    },
    /// One stream to each located port.
    OpenSender {
        means: IoConfig,
        payload: Payload,
        dscp: Option<u8>,
        ttl: Option<u8>,
        drop_reasons: Option<bool>,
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
        load: Stage,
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
        /// The answer to the `sender` of `hello`.
        sender_workers: Option<u32>,
        /// The server's limits on a test.
        max_pps: Option<f64>,
        max_seconds: Option<f64>,
    },
    /// The last control message on a data connection.
    Attached,
    Located,
    Opened {
        end: usize,
        outcome: Box<EndpointReport>,
        system: Box<System>,
    },
    Started,
    Progress {
        progress: Progress,
    },
    Finished {
        outcome: Box<EndpointReport>,
    },
    /// The server closes the connection after it.
    Refused {
        cause: String,
        remedy: Option<String>,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SenderQuery {
    pub means: IoConfig,
    /// The server will receive at the same time.
    pub both_ways: bool,
    /// The rate that it will be asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pps: Option<f64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct IoConfig {
    pub engine: Option<Engine>,
    pub batch: Option<u32>,
    pub workers: Workers,
    pub queues: Option<Vec<u32>>,
    pub busy_poll: bool,
    /// True if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify_checksums: Option<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Engine {
    Send,
    Mmsg,
    Gso,
    XdpCopy,
    XdpLive,
    XdpZerocopy,
    XdpCount,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workers {
    #[default]
    Default,
    Count(u32),
    All,
    Cpus(Vec<u32>),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Payload {
    Bytes(u16),
    Imix,
}

#[serde_as]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub run: u32,
    /// The packets are stamped as warm-up.
    #[serde(default)]
    pub is_warmup: bool,
    pub pps: Option<f64>,
    pub burst: u32,
    #[serde_as(as = "Option<DurationSecondsWithFrac<f64>>")]
    pub seconds: Option<Duration>,
    pub count: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TcpPlan {
    pub workload: TcpKind,
    pub streams: u32,
    pub length: u32,
    #[serde(default)]
    pub tuning: Tuning,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TcpKind {
    Stream,
    Connect,
    Http,
    Rtt,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tuning {
    pub window_bytes: Option<u32>,
    pub mss: Option<u32>,
    pub nodelay: bool,
    pub congestion: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub counts: Option<Counts>,
    pub is_over: bool,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub packets: u64,
    pub bytes: u64,
    pub dropped: u64,
    pub gaps: u64,
    pub foreign: u64,
    pub transactions: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EndpointReport {
    pub end: End,
    pub notes: Vec<Note>,
    pub has_failed: bool,
    #[serde(skip_serializing_if = "is_false")]
    pub runs_in_interrupts: bool,
    pub nic_drops: u64,
    /// Passed to the stack by the XDP program, and not received from there.
    pub unserved: u64,
    /// The part of a receiver's `dropped` that UDP sockets dropped.
    pub socket_drops: u64,
    /// How many of a sender's `packets` may have been the host's other traffic.
    pub uncertain_packets: u64,
    pub latency: Option<Latency>,
    pub metric: Option<Metric>,
    pub spent: Option<CpuAccounting>,
    pub operations: Option<Operations>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Operations {
    pub name: String,
    pub count: f64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CpuAccounting {
    pub boot_id: Option<String>,
    pub elapsed_ns: f64,
    pub tick_ns: f64,
    pub unit_ns: f64,
    pub workers: Vec<(u32, Usage)>,
    pub napi_threads: Option<Vec<NapiThread>>,
    pub cpus: Vec<CpuTime>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub user_ns: f64,
    pub kernel_ns: f64,
    pub syscalls: u64,
    pub context_switches: u64,
    pub cycles_and_instructions: Option<[u64; 2]>,
    pub gross_ns: f64,
    pub gross_kernel_ns: f64,
    #[serde(skip_serializing_if = "is_false")]
    pub is_split_timed: bool,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NapiThread {
    pub id: u32,
    pub cpu: u32,
    pub cpu_ns: f64,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CpuTime {
    pub cpu: u32,
    pub user_ns: f64,
    pub system_ns: f64,
    pub irq_ns: f64,
    pub steal_ns: f64,
}

fn is_false(flag: &bool) -> bool {
    !flag
}
