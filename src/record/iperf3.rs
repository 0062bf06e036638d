//! One test in iperf3's terms, as one of its ends saw it.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::{End, Note};

/// What the client asks for. In iperf3, 0 is "not given".
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Settings {
    pub is_udp: bool,
    pub reverse: bool,
    pub bidirectional: bool,
    /// In each direction.
    pub parallel: u32,
    pub length: u32,
    /// Payload bits a second, of each stream.
    pub bitrate: u64,
    pub burst: u32,
    pub seconds: u32,
    pub omit_seconds: u32,
    pub bytes: u64,
    pub blocks: u64,
    pub window: u32,
    pub mss: u32,
    pub tos: u8,
    pub no_delay: bool,
    pub congestion: Option<String>,
    pub wide_counters: bool,
    /// The client sends batches of datagrams as one.
    pub gso: bool,
    pub server_cpu: Option<u32>,
    pub wants_server_output: bool,
}

impl Settings {
    /// For each direction, in the order of their streams, whether it is from the server.
    pub fn directions(&self) -> Vec<bool> {
        if self.bidirectional { vec![false, true] } else { vec![self.reverse] }
    }

    /// Of all of a direction's streams together.
    pub fn byte_limit(&self) -> Option<u64> {
        [self.bytes, self.blocks.saturating_mul(self.length.into())]
            .into_iter()
            .find(|&limit| limit > 0)
    }

    /// With the omitted time. A limit on bytes takes its place.
    pub fn time_limit(&self) -> Option<Duration> {
        let seconds = u64::from(self.seconds) + u64::from(self.omit_seconds);
        (self.seconds > 0 && self.byte_limit().is_none()).then(|| Duration::from_secs(seconds))
    }
}

/// What one end counted of one stream, or of several, over some time.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Figures {
    pub start: f64,
    pub end: f64,
    pub bytes: u64,
    /// Sequence numbers, so at a receiver the lost are among them.
    pub packets: u64,
    /// Below 0 in an interval in which late packets came.
    pub lost: i64,
    pub jitter_seconds: f64,
    pub reordered: u64,
    pub retransmits: Option<u64>,
    pub tcp: Option<TcpState>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TcpState {
    pub cwnd_bytes: u64,
    pub rtt_us: u32,
    pub rtt_variance_us: u32,
    pub path_mtu: u32,
}

impl Figures {
    pub fn seconds(&self) -> f64 {
        self.end - self.start
    }

    pub fn bits_per_second(&self) -> f64 {
        if self.seconds() > 0.0 { self.bytes as f64 * 8.0 / self.seconds() } else { 0.0 }
    }

    pub fn lost_percent(&self) -> f64 {
        if self.packets > 0 { 100.0 * self.lost as f64 / self.packets as f64 } else { 0.0 }
    }

    /// The rise of running totals.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            start: earlier.end,
            bytes: self.bytes.saturating_sub(earlier.bytes),
            packets: self.packets.saturating_sub(earlier.packets),
            lost: self.lost.saturating_sub(earlier.lost),
            reordered: self.reordered.saturating_sub(earlier.reordered),
            retransmits: self
                .retransmits
                .map(|now| now.saturating_sub(earlier.retransmits.unwrap_or(0))),
            ..*self
        }
    }

    /// Of streams that ran together. The jitter is their mean.
    pub fn sum(streams: &[Self]) -> Self {
        let total = |of: fn(&Self) -> u64| streams.iter().map(of).fold(0, u64::saturating_add);
        let first = streams.first().copied().unwrap_or_default();
        Self {
            start: first.start,
            end: streams.iter().map(|it| it.end).fold(0.0, f64::max),
            bytes: total(|it| it.bytes),
            packets: total(|it| it.packets),
            lost: streams.iter().map(|it| it.lost).fold(0, i64::saturating_add),
            jitter_seconds: streams
                .iter()
                .fold(0.0, |sum, it| sum + it.jitter_seconds / streams.len() as f64),
            reordered: total(|it| it.reordered),
            retransmits: first.retransmits.map(|_| total(|it| it.retransmits.unwrap_or(0))),
            tcp: None,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Stream {
    pub socket: i32,
    pub local: SocketAddr,
    pub remote: SocketAddr,
}

#[derive(Debug, Clone)]
pub struct Interval {
    pub is_omitted: bool,
    pub streams: Vec<Figures>,
}

/// Each list of figures has one entry for each stream, or none while it is unknown.
#[derive(Debug, Clone, Default)]
pub struct Direction {
    pub is_reverse: bool,
    /// By this end.
    pub is_sent: bool,
    pub streams: Vec<Stream>,
    pub intervals: Vec<Interval>,
    pub omitted: Vec<Figures>,
    pub own: Vec<Figures>,
    pub remote: Vec<Figures>,
    /// This end's engine and set-up, and what it counted apart.
    pub end: End,
    pub notes: Vec<Note>,
    /// On a figure that iperf3's output does not have, so only for the saved result.
    pub cost_notes: Vec<Note>,
}

impl Direction {
    /// The sender's totals and the receiver's.
    pub fn totals(&self) -> [&[Figures]; 2] {
        if self.is_sent { [&self.own, &self.remote] } else { [&self.remote, &self.own] }
    }
}

/// Percentages of one CPU.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct CpuUse {
    pub total: f64,
    pub user: f64,
    pub system: f64,
}

#[derive(Debug, Clone, PartialEq)]
pub enum ServerOutput {
    Text(String),
    Json(Value),
}

#[derive(Debug, Clone, Default)]
pub struct Test {
    pub at_server: bool,
    /// The other end of the control connection.
    pub host: String,
    pub port: u16,
    pub cookie: String,
    pub settings: Settings,
    pub control_mss: u32,
    /// The send buffer and the receive buffer of the first stream.
    pub buffer_bytes: [usize; 2],
    /// `None` until the data flows.
    pub started: Option<SystemTime>,
    pub directions: Vec<Direction>,
    pub cpu: CpuUse,
    pub remote_cpu: CpuUse,
    pub congestion: Option<String>,
    pub remote_congestion: Option<String>,
    pub server_output: Option<ServerOutput>,
    /// As iperf3 words it, after its own name.
    pub error: Option<String>,
}
