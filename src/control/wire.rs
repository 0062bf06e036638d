//! Every type that is sent on the control connection. Each message is one JSON object on one line,
//! and each request is answered by one reply.
//!
//! Released programs depend on these names, so within a version keys and messages are only added.
//! A type whose name ends in `Format` is serde's remote definition of one of the program's. It
//! spells out the keys, so renaming a field there fails to compile here, and a `rename` keeps the
//! key. `convert.rs` maps the types whose shape differs. Those of [`results::record`] are sent as
//! they are, because the result schema fixes them in the same way.

use std::collections::BTreeSet;
use std::ops::Not;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_with::{
    DeserializeAs, DurationSecondsWithFrac, SerializeAs, serde_as, skip_serializing_none,
};

use crate::engine::Engine;
use crate::host::machine::cpu_time::CpuTime;
use crate::host::net::napi::NapiThread;
use crate::host::net::network::LINK_RESET;
use crate::plan::{Payload, Placement, TcpKind, TcpPlan, Tuning, Workers};
use crate::worker::counters::Counts;
use crate::worker::meter::Usage;
use crate::workload::endpoint::{CpuAccounting, Operations, Progress};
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

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum Request {
    Hello(Hello),
    /// In place of `hello`: this connection is to carry the data of the session with that token.
    Attach {
        token: u32,
    },
    /// Learn the client's UDP ports from the hello datagrams that it now sends.
    Locate {
        streams: u32,
    },
    /// Answers hello datagrams, on the server's port and those after it. `open-counter` closes it,
    /// and keeps its flows alive.
    OpenAnswerer {
        ports: u16,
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
        #[serde(with = "PayloadFormat")]
        payload: Payload,
        dscp: Option<u8>,
        ttl: Option<u8>,
        drop_reasons: Option<bool>,
        /// Where the client sends, if it is on the server's machine.
        #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
        client_cpus: BTreeSet<u16>,
    },
    /// Answers requests, to the first located port.
    OpenReflector {
        means: IoConfig,
        length: u16,
        dscp: Option<u8>,
    },
    /// Takes the attached connections, or listens on the next port.
    OpenTcp {
        #[serde(with = "TcpPlanFormat")]
        plan: TcpPlan,
        #[serde(with = "WorkersFormat")]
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
        /// The server has `open-answerer`.
        answers_flows: Option<bool>,
    },
    /// The last control message on a data connection.
    Attached,
    Located,
    /// To `open-answerer`: other clients' receiver has the port.
    Shared,
    Opened {
        end: usize,
        outcome: Box<EndpointReport>,
        system: Box<System>,
    },
    Started,
    Progress {
        #[serde(with = "ProgressFormat")]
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

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    pub protocol: u32,
    pub proof: Option<String>,
    /// The test needs the server to itself. Only plain counting can be shared.
    #[serde(default)]
    pub alone: bool,
    /// Another test follows at once, so the server may leave its XDP program attached.
    pub more: Option<bool>,
    /// The client is on a NIC, and may have to wait for it between requests.
    pub may_pause: Option<bool>,
    /// The client will ask the server to send, and wants to know with how many workers.
    pub sender: Option<SenderQuery>,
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

#[serde_as]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct IoConfig {
    #[serde_as(as = "Option<EngineFormat>")]
    pub engine: Option<Engine>,
    pub batch: Option<u32>,
    #[serde(with = "WorkersFormat")]
    pub workers: Workers,
    pub queues: Option<Vec<u32>>,
    pub busy_poll: bool,
    /// True if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify_checksums: Option<bool>,
    #[serde_as(as = "Option<PlacementFormat>")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement: Option<Placement>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Placement", rename_all = "kebab-case")]
enum PlacementFormat {
    Usual,
    OnInterrupt,
    BesideInterrupt,
    Elsewhere,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Engine", rename_all = "kebab-case")]
enum EngineFormat {
    Send,
    Mmsg,
    Gso,
    XdpCopy,
    XdpLive,
    XdpZerocopy,
    XdpCount,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Workers", rename_all = "kebab-case")]
enum WorkersFormat {
    Default,
    Count(u32),
    All,
    Cpus(Vec<u32>),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Payload", rename_all = "kebab-case")]
enum PayloadFormat {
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
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_trial: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde_as(as = "Option<DurationSecondsWithFrac<f64>>")]
    pub interval: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "TcpPlan")]
struct TcpPlanFormat {
    #[serde(rename = "workload", with = "TcpKindFormat")]
    kind: TcpKind,
    streams: u32,
    length: u32,
    #[serde(default, with = "TuningFormat")]
    tuning: Tuning,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "TcpKind", rename_all = "kebab-case")]
enum TcpKindFormat {
    Stream,
    Connect,
    Http,
    Rtt,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Tuning", default = "Tuning::default")]
struct TuningFormat {
    window_bytes: Option<u32>,
    mss: Option<u32>,
    nodelay: bool,
    congestion: Option<String>,
}

#[serde_as]
#[derive(Serialize, Deserialize)]
#[serde(remote = "Progress", default = "Progress::default")]
struct ProgressFormat {
    #[serde_as(as = "Option<CountsFormat>")]
    counts: Option<Counts>,
    is_over: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Counts", default = "Counts::default")]
struct CountsFormat {
    packets: u64,
    bytes: u64,
    dropped: u64,
    gaps: u64,
    foreign: u64,
    transactions: u64,
    #[serde(skip)]
    reordered: u64,
    #[serde(skip)]
    jitter_ns: u64,
}

#[serde_as]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EndpointReport {
    pub end: End,
    pub notes: Vec<Note>,
    pub has_failed: bool,
    #[serde(skip_serializing_if = "Not::not")]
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
    #[serde_as(as = "Option<CpuAccountingFormat>")]
    pub spent: Option<CpuAccounting>,
    #[serde_as(as = "Option<OperationsFormat>")]
    pub operations: Option<Operations>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[serde_as(as = "Vec<(_, CountsFormat)>")]
    pub timeline: Vec<(f64, Counts)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub heard_streams: Vec<u16>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Operations")]
struct OperationsFormat {
    name: String,
    count: f64,
}

#[serde_as]
#[derive(Serialize, Deserialize)]
#[serde(remote = "CpuAccounting", default = "CpuAccounting::default")]
struct CpuAccountingFormat {
    boot_id: Option<String>,
    elapsed_ns: f64,
    tick_ns: f64,
    unit_ns: f64,
    #[serde_as(as = "Vec<(_, UsageFormat)>")]
    workers: Vec<(u32, Usage)>,
    #[serde_as(as = "Option<Vec<NapiThreadFormat>>")]
    napi_threads: Option<Vec<NapiThread>>,
    #[serde_as(as = "Vec<CpuTimeFormat>")]
    cpus: Vec<CpuTime>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Usage", default = "Usage::default")]
struct UsageFormat {
    user_ns: f64,
    kernel_ns: f64,
    syscalls: u64,
    context_switches: u64,
    cycles_and_instructions: Option<[u64; 2]>,
    gross_ns: f64,
    gross_kernel_ns: f64,
    #[serde(skip_serializing_if = "Not::not")]
    is_split_timed: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "NapiThread", default = "NapiThread::default")]
struct NapiThreadFormat {
    id: u32,
    cpu: u32,
    cpu_ns: f64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "CpuTime", default = "CpuTime::default")]
struct CpuTimeFormat {
    cpu: u32,
    user_ns: f64,
    system_ns: f64,
    irq_ns: f64,
    steal_ns: f64,
}

/// Lets `serde_as` use a remote definition inside an `Option`, a `Vec` or a tuple.
macro_rules! nestable {
    ($format:ty, $type:ty) => {
        impl SerializeAs<$type> for $format {
            fn serialize_as<S: Serializer>(value: &$type, output: S) -> Result<S::Ok, S::Error> {
                Self::serialize(value, output)
            }
        }

        impl<'de> DeserializeAs<'de, $type> for $format {
            fn deserialize_as<D: Deserializer<'de>>(input: D) -> Result<$type, D::Error> {
                Self::deserialize(input)
            }
        }
    };
}

nestable!(EngineFormat, Engine);
nestable!(PlacementFormat, Placement);
nestable!(CountsFormat, Counts);
nestable!(OperationsFormat, Operations);
nestable!(CpuAccountingFormat, CpuAccounting);
nestable!(UsageFormat, Usage);
nestable!(NapiThreadFormat, NapiThread);
nestable!(CpuTimeFormat, CpuTime);

#[cfg(test)]
mod tests {
    use super::*;

    fn survives<T: Serialize + serde::de::DeserializeOwned>(line: &str) {
        let message: T = serde_json::from_str(line).unwrap();
        assert_eq!(serde_json::to_string(&message).unwrap(), line);
    }

    #[test]
    fn the_remote_definitions_keep_their_keys() {
        for line in [
            r#"{"type":"hello","protocol":1,"proof":"ab","alone":true,"more":true,"may_pause":true}"#,
            r#"{"type":"open-sender","means":{"engine":"xdp-zerocopy","batch":null,"workers":{"cpus":[1]},"queues":null,"busy_poll":false},"payload":{"bytes":16}}"#,
            r#"{"type":"open-tcp","plan":{"workload":"rtt","streams":1,"length":2,"tuning":{"window_bytes":3,"mss":4,"nodelay":true,"congestion":"bbr"}},"workers":"all","reverse":false}"#,
        ] {
            survives::<Request>(line);
        }
        survives::<Reply>(
            r#"{"type":"progress","progress":{"counts":{"packets":1,"bytes":2,"dropped":3,"gaps":4,"foreign":5,"transactions":6},"is_over":true}}"#,
        );
        survives::<EndpointReport>(
            r#"{"end":END,"notes":[],"has_failed":false,"nic_drops":0,"unserved":0,"socket_drops":0,"uncertain_packets":0,"latency":null,"metric":null,"spent":{"boot_id":"b","elapsed_ns":1.0,"tick_ns":2.0,"unit_ns":3.0,"workers":[[1,{"user_ns":1.0,"kernel_ns":2.0,"syscalls":3,"context_switches":4,"cycles_and_instructions":[5,6],"gross_ns":7.0,"gross_kernel_ns":8.0,"is_split_timed":true}]],"napi_threads":[{"id":1,"cpu":2,"cpu_ns":3.0}],"cpus":[{"cpu":1,"user_ns":2.0,"system_ns":3.0,"irq_ns":4.0,"steal_ns":5.0}]},"operations":{"name":"megabyte","count":1.0}}"#
                .replace("END", &serde_json::to_string(&End::default()).unwrap())
                .as_str(),
        );
    }
}
