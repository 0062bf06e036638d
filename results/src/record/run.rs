//! One direction of one repeat.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    End, FoundLimit, Goal, Ledger, LimitKind, MetricName, Note, NoteCode, PathKind, Profile,
    Rfc2544, Search, Slices, Sustained, TestKind,
};

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Run {
    /// The workload, such as `udp`.
    pub test: TestKind,
    pub role: Role,
    /// Runs that happened at the same time share a group.
    pub group: u32,
    /// Which measurement of its workload it is, from 0.
    pub repeat: u32,
    /// Runs of different variants that were measured in turn, close together, share a block.
    pub block: Option<u32>,
    /// RFC 3339.
    pub started: Option<String>,
    pub status: Status,
    pub parameters: Parameters,
    pub metric: Option<Metric>,
    pub sender: Option<End>,
    pub receiver: Option<End>,
    pub ledger: Option<Ledger>,
    pub latency: Option<Latency>,
    pub search: Option<Search>,
    pub limit: Option<FoundLimit>,
    pub sustained: Option<Sustained>,
    pub rfc2544: Option<Rfc2544>,
    pub profile: Option<Profile>,
    pub slices: Option<Slices>,
    pub source: Option<Source>,
    pub intervals: Vec<Interval>,
    pub notes: Vec<Note>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    #[default]
    Forward,
    Reverse,
    Load,
    /// A value of a later release.
    #[serde(untagged)]
    Other(String),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, strum::AsRefStr)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Status {
    Complete,
    Interrupted,
    /// Also the default, so that a run without a status is never taken as complete.
    #[default]
    Failed,
    Unavailable,
    /// A value of a later release.
    #[serde(untagged)]
    #[strum(transparent)]
    Other(String),
}

/// What was requested. What was obtained is in each end's `setup`.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Parameters {
    /// `nic`, `two-ports`, `veth`, `lo`, `route`, `bridge` or `xdp-redirect`.
    pub path: Option<PathKind>,
    pub engine: Option<String>,
    pub rx_engine: Option<String>,
    /// Payload bytes. Absent with `imix`.
    pub length: Option<u32>,
    pub imix: Option<bool>,
    /// The Ethernet frame with its FCS, when the size was given that way.
    pub frame_bytes: Option<u32>,
    /// Absent when unlimited.
    #[serde(serialize_with = "whole_if_possible")]
    pub pps: Option<f64>,
    /// Payload bits per second, when the rate was given that way.
    #[serde(serialize_with = "whole_if_possible")]
    pub bitrate: Option<f64>,
    /// The share of the link's rate, when the rate was given that way.
    pub line_share: Option<f64>,
    /// The link's speed, if it was given.
    #[serde(serialize_with = "whole_if_possible")]
    pub link_bits_per_second: Option<f64>,
    pub seconds: Option<f64>,
    pub count: Option<u64>,
    pub warmup_seconds: Option<f64>,
    /// How long the receiver waited for the next late packet.
    pub drain_seconds: Option<f64>,
    /// The loss ratio that a search allows.
    pub max_loss: Option<f64>,
    /// The trials that decide each of a search's bounds.
    pub trials: Option<u32>,
    /// The limit that was to be found.
    pub limit: Option<LimitKind>,
    /// Both directions ran at once.
    pub bidir: Option<bool>,
    /// The packets per second of a background load. Absent when unlimited.
    pub load_pps: Option<f64>,
    /// The payload bytes of a background load, if there was one.
    pub load_length: Option<u32>,
    pub peer_workers: Option<u32>,
    /// In place of `peer_workers`: as many as the peer has room for.
    pub all_peer_workers: Option<bool>,
    pub batch: Option<u32>,
    pub burst: Option<u32>,
    pub streams: Option<u32>,
    /// The number of flows, where each packet has another, and the ranges that they come from.
    pub flows: Option<u32>,
    pub src_range: Option<String>,
    pub dst_range: Option<String>,
    pub src_ports: Option<String>,
    pub dst_ports: Option<String>,
    /// Of the flows' order.
    pub seed: Option<u64>,
    pub drop_reasons: Option<bool>,
    /// Between two ports, each flow was answered beforehand.
    pub establish: Option<bool>,
    /// The connected sockets that shared the receiver's port.
    pub sockets: Option<u32>,
    /// The kernel's receive work was steered to the reader's own CPU.
    pub overload: Option<bool>,
    /// The name of the `--setup`, where the variant is a kernel.
    pub setup: Option<String>,
    /// Instructions were counted with the two ends on different CPUs.
    pub two_cpus: Option<bool>,
    /// RFC 2544's timings were shortened.
    pub quick: Option<bool>,
    pub workers: Option<u32>,
    /// In place of `workers`: as many as the host has room for.
    pub all_workers: Option<bool>,
    pub busy_poll: Option<bool>,
    pub verify_checksums: Option<bool>,
    /// TCP's socket buffers.
    pub window_bytes: Option<u32>,
    pub congestion: Option<String>,
    pub nodelay: Option<bool>,
    pub vlan: Option<u16>,
    pub dscp: Option<u8>,
    pub ttl: Option<u8>,
    pub to: Option<String>,
    pub port: Option<u16>,
    /// The side of an alternating comparison that this run belongs to.
    pub variant: Option<String>,
    /// Parameters of later releases and other tools, kept so that different runs are never taken as
    /// repeats.
    #[serde(flatten)]
    pub other: BTreeMap<String, serde_json::Value>,
}

impl Parameters {
    /// Another tool's log may give only the bit rate.
    pub fn asked_pps(&self) -> Option<f64> {
        self.pps.or_else(|| Some(self.bitrate? / 8.0 / f64::from(self.length?)))
    }
}

/// A time as results write it: RFC 3339, with milliseconds.
pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}

/// Writes `5000000` rather than `5000000.0`, as the user typed it.
fn whole_if_possible<S: serde::Serializer>(rate: &Option<f64>, out: S) -> Result<S::Ok, S::Error> {
    match *rate {
        Some(rate) if rate as u64 as f64 == rate => out.serialize_u64(rate as u64),
        other => other.serialize(out),
    }
}

/// The run's one headline figure.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Metric {
    pub name: MetricName,
    pub value: f64,
    pub better: Better,
}

impl Metric {
    pub fn higher(name: MetricName, value: f64) -> Self {
        Self { name, value, better: Better::Higher }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Better {
    Higher,
    Lower,
}

/// The counts of one interval of a run.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Interval {
    pub start_seconds: f64,
    pub seconds: f64,
    pub sent: Option<u64>,
    pub sent_bytes: Option<u64>,
    /// Dropped on the way to the sender's device.
    pub dropped: Option<u64>,
    pub transactions: Option<u64>,
    pub received: Option<u64>,
    pub received_bytes: Option<u64>,
    /// Sequence gaps opened minus gaps filled, so negative when late packets arrive.
    pub lost: Option<i64>,
    pub foreign: Option<u64>,
}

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

// Where an imported run came from.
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

impl Run {
    /// For a variant's run. Older results have no `block`, and their `repeat` was that.
    pub fn block(&self) -> u32 {
        self.block.unwrap_or(self.repeat)
    }

    pub fn has_note(&self, code: NoteCode) -> bool {
        self.notes.iter().any(|note| note.code == code)
    }

    /// The metric's value.
    pub fn value(&self) -> Option<f64> {
        Some(self.metric.as_ref()?.value)
    }

    /// Whether the metric is of a search or a limit, and the path may carry more.
    pub fn is_lower_bound(&self) -> bool {
        let goal = self.search.as_ref().and_then(|search| search.goals.last());
        goal.is_some_and(Goal::is_lower_bound)
            || self.limit.as_ref().is_some_and(|limit| limit.lower_bound)
    }

    pub fn undisturbed_pps(&self) -> Option<f64> {
        self.slices.as_ref()?.undisturbed_pps
    }

    /// Of a run in slices, with CPUs of its own. Where other work held up nearly all slices, it is
    /// what the CPU time of the slower end allows.
    pub fn unshared_pps(&self) -> Option<f64> {
        let pps = |end: &End| {
            let ns = end.cost.as_ref()?.ns_per_packet().filter(|&ns| ns > 0.0)?;
            Some(1e9 * end.cpus().len().max(1) as f64 / ns)
        };
        self.slices.as_ref()?.undisturbed_pps.or(self.ends().filter_map(pps).reduce(f64::min))
    }

    pub fn start_time(&self) -> Option<SystemTime> {
        humantime::parse_rfc3339_weak(self.started.as_ref()?).ok()
    }

    pub fn ends(&self) -> impl Iterator<Item = &End> {
        self.sender.iter().chain(&self.receiver)
    }

    /// The index of each end's system.
    pub fn systems(&self) -> impl Iterator<Item = usize> {
        self.ends().map(|end| end.system)
    }

    /// Whether its datagrams were not segmented, so that its rate is no packet rate.
    pub fn is_unsegmented(&self) -> bool {
        // An overloaded reader's own CPU segments them, unless it too takes them whole.
        let reads_whole =
            self.receiver.as_ref().is_none_or(|end| end.engine.as_deref() == Some("gso"));
        self.sender.as_ref().is_some_and(End::is_unsegmented)
            && (self.parameters.overload.is_none() || reads_whole)
    }

    /// The requests that got no reply, and their share.
    pub fn unanswered(&self) -> Option<(u64, f64)> {
        let sender = self.sender.as_ref()?;
        let lost = sender.lost?;
        let answered = sender.transactions?;
        Some((lost, lost as f64 / lost.saturating_add(answered).max(1) as f64))
    }

    /// Lost packets as a share of those that should have arrived, or unanswered requests' share.
    pub fn loss_ratio(&self) -> Option<f64> {
        self.unanswered().map(|(_, share)| share).or_else(|| self.receiver.as_ref()?.loss_ratio())
    }
}
