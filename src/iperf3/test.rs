//! One test in iperf3's terms, as one of its ends saw it.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::failure::Failure;
use crate::sys::socket::TcpInfo;
use results::record::Run;

/// What stands where iperf3 states its version.
pub const VERSION: &str = concat!("iperf 3 (xdpbench ", env!("CARGO_PKG_VERSION"), ")");

/// What `uname` says.
pub fn system_info() -> String {
    let uname = rustix::system::uname();
    let parts =
        [uname.sysname(), uname.nodename(), uname.release(), uname.version(), uname.machine()];
    parts.map(|part| part.to_string_lossy()).join(" ")
}

/// What the client asks for. In iperf3, 0 is "not given".
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TestSettings {
    pub is_udp: bool,
    pub reverse: bool,
    pub bidirectional: bool,
    /// The streams in each direction.
    pub parallel: u32,
    pub length: u32,
    /// Payload bits per second, of each stream.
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
    /// Senders pass batches of datagrams to the kernel as one.
    pub gso: bool,
    /// Receivers take batches of datagrams from the kernel as one.
    pub gro: bool,
    /// Bits per second to which the kernel paces each stream.
    pub fq_rate: u64,
    /// In microseconds. Only older stock servers pace by a timer.
    pub pacing_timer: u32,
    /// Of the packets that the client sends.
    pub flow_label: Option<NonZeroU32>,
    pub dont_fragment: bool,
    pub zero_copy: bool,
    pub skip_rx_copy: bool,
    pub repeating_payload: bool,
    pub title: Option<String>,
    pub extra_data: Option<String>,
    pub server_cpu: Option<u32>,
    pub wants_server_output: bool,
}

impl TestSettings {
    /// For each direction, in the order of their streams, whether it is from the server.
    pub fn directions(&self) -> Vec<bool> {
        if self.bidirectional { vec![false, true] } else { vec![self.reverse] }
    }

    /// The streams of all directions.
    pub fn streams(&self) -> u32 {
        self.parallel * self.directions().len() as u32
    }

    pub fn protocol(&self) -> &'static str {
        if self.is_udp { "UDP" } else { "TCP" }
    }

    /// The rate at which this program offers each stream's data. `None` is unlimited.
    pub fn paced_bitrate(&self) -> Option<u64> {
        // The kernel keeps UDP to `fq_rate` only under the fq qdisc.
        let fq_rate = if self.is_udp { self.fq_rate } else { 0 };
        [self.bitrate, fq_rate].into_iter().filter(|&rate| rate > 0).min()
    }

    /// What `-b` asks of all streams together. `None` is unlimited.
    pub fn total_bitrate(&self) -> Option<f64> {
        (self.bitrate > 0).then(|| self.bitrate as f64 * f64::from(self.streams()))
    }

    /// The limit on all of a direction's streams together.
    pub fn byte_limit(&self) -> Option<u64> {
        [self.bytes, self.blocks.saturating_mul(self.length.into())]
            .into_iter()
            .find(|&limit| limit > 0)
    }

    /// The same in blocks. A stock TCP receiver counts whole blocks only, and would wait for the
    /// rest of a part.
    pub fn block_limit(&self) -> Option<u64> {
        let streams = if self.is_udp { 1 } else { self.parallel.into() };
        self.byte_limit()?.div_ceil(self.length.into()).checked_next_multiple_of(streams)
    }

    /// The test's time, with the omitted time. `None` if a limit on bytes takes its place.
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
    pub tcp: Option<TcpInfo>,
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

    /// The sum of streams that ran together. The jitter is their mean.
    pub fn sum(streams: &[Self]) -> Self {
        let total = |of: fn(&Self) -> u64| streams.iter().map(of).fold(0, u64::saturating_add);
        let first = streams.first().copied().unwrap_or_default();
        let jitters = streams.iter().map(|stream| stream.jitter_seconds);
        Self {
            start: first.start,
            end: streams.iter().map(|stream| stream.end).fold(0.0, f64::max),
            bytes: total(|stream| stream.bytes),
            packets: total(|stream| stream.packets),
            lost: streams.iter().map(|stream| stream.lost).fold(0, i64::saturating_add),
            jitter_seconds: jitters.fold(0.0, |sum, jitter| sum + jitter / streams.len() as f64),
            reordered: total(|stream| stream.reordered),
            retransmits: first.retransmits.map(|_| total(|stream| stream.retransmits.unwrap_or(0))),
            tcp: None,
        }
    }
}

#[derive(Debug, Clone)]
pub struct StreamEnds {
    pub socket: i32,
    pub local: SocketAddr,
    pub remote: SocketAddr,
}

#[derive(Debug, Clone)]
pub struct IntervalFigures {
    pub is_omitted: bool,
    pub streams: Vec<Figures>,
}

/// Each list of figures has one entry for each stream, or none while it is unknown.
#[derive(Debug, Clone, Default)]
pub struct TestDirection {
    pub is_reverse: bool,
    /// This end sends it.
    pub is_sent: bool,
    pub streams: Vec<StreamEnds>,
    pub intervals: Vec<IntervalFigures>,
    pub omitted: Vec<Figures>,
    pub own: Vec<Figures>,
    pub remote: Vec<Figures>,
    /// The packets that this end's sender dropped in the omitted time.
    pub omitted_drops: u64,
    /// What the runner measured of this end, with the omitted time. `None` until the data has
    /// stopped.
    pub run: Option<Run>,
}

impl TestDirection {
    /// The sender's totals and the receiver's.
    pub fn totals(&self) -> [&[Figures]; 2] {
        if self.is_sent { [&self.own, &self.remote] } else { [&self.remote, &self.own] }
    }

    /// As [`Self::totals`], with zeros for an end that never reported, as iperf3 prints them.
    pub fn printed_totals(&self) -> [Vec<Figures>; 2] {
        let blank = |own: &Figures| Figures { end: own.end, ..Figures::default() };
        self.totals().map(|known| match known {
            [] => self.own.iter().map(blank).collect(),
            _ => known.to_vec(),
        })
    }

    /// Adds an interval. With `most` already there, neighbours are merged first, so that memory
    /// stays bounded. An omitted interval is never merged with a measured one.
    pub fn add_interval(&mut self, interval: IntervalFigures, most: usize) {
        if self.intervals.len() >= most {
            let alike = self.intervals.chunk_by(|a, b| a.is_omitted == b.is_omitted);
            self.intervals =
                alike.flat_map(|alike| alike.chunks(2)).map(IntervalFigures::merged).collect();
        }
        self.intervals.push(interval);
    }
}

impl IntervalFigures {
    fn merged(consecutive: &[Self]) -> Self {
        let [first, second] = consecutive else { return consecutive[0].clone() };
        let merge = |(first, second): (&Figures, &Figures)| Figures {
            jitter_seconds: second.jitter_seconds,
            tcp: second.tcp,
            ..Figures::sum(&[*first, *second])
        };
        Self {
            is_omitted: first.is_omitted,
            streams: first.streams.iter().zip(&second.streams).map(merge).collect(),
        }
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

impl ServerOutput {
    /// Its key and value, in the results and in the JSON document alike.
    pub fn entry(&self) -> (&'static str, Value) {
        match self {
            Self::Text(text) => ("server_output_text", text.as_str().into()),
            Self::Json(json) => ("server_output_json", json.clone()),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Iperf3Test {
    pub at_server: bool,
    /// The other end of the control connection.
    pub host: String,
    pub port: u16,
    pub cookie: String,
    pub settings: TestSettings,
    pub control_mss: u32,
    /// The time between reports. `None` is one report.
    pub interval: Option<Duration>,
    /// The send buffer and the receive buffer of the first stream.
    pub buffer_bytes: [usize; 2],
    /// `None` until the data flows.
    pub started: Option<SystemTime>,
    pub directions: Vec<TestDirection>,
    pub cpu: CpuUse,
    pub remote_cpu: CpuUse,
    pub congestion: Option<String>,
    pub remote_congestion: Option<String>,
    pub server_output: Option<ServerOutput>,
    /// What the user should know of a test that ran all the same.
    pub warnings: Vec<String>,
    pub failure: Option<Failure>,
}

impl Iperf3Test {
    pub fn interval_count(&self) -> usize {
        self.directions.first().map_or(0, |direction| direction.intervals.len())
    }

    /// The congestion control of `direction`'s sender, and of its receiver.
    pub fn congestions(&self, direction: &TestDirection) -> [Option<&str>; 2] {
        let own = self.congestion.as_deref();
        let remote = self.remote_congestion.as_deref();
        if direction.is_sent { [own, remote] } else { [remote, own] }
    }

    /// Why the test failed, as iperf3 prints it after its own name.
    pub fn error_line(&self) -> Option<String> {
        self.failure.as_ref().map(|failure| failure.line(self.at_server))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_test_keeps_its_totals_in_bounded_memory() {
        let mut direction = TestDirection::default();
        for second in 0..1000 {
            let figures = Figures {
                start: second.into(),
                end: (second + 1).into(),
                bytes: 7,
                ..Figures::default()
            };
            direction.add_interval(
                IntervalFigures { is_omitted: second < 3, streams: vec![figures] },
                10,
            );
        }
        let (omitted, measured): (Vec<_>, Vec<_>) =
            direction.intervals.iter().partition(|interval| interval.is_omitted);
        let sum = |intervals: Vec<&IntervalFigures>| {
            Figures::sum(&Vec::from_iter(intervals.iter().map(|interval| interval.streams[0])))
        };
        assert!(direction.intervals.len() <= 10);
        assert_eq!(
            [sum(omitted), sum(measured)].map(|all| (all.start, all.end, all.bytes)),
            [(0.0, 3.0, 21), (3.0, 1000.0, 6979)]
        );
    }
}
