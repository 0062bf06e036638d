//! One test as `iperf3 -J` writes it.

use std::time::{Duration, UNIX_EPOCH};

use serde::Deserialize;
use serde_json::Value;
use serde_with::{As, Same, VecSkipError};

use super::connection::Connection;
use super::counts::{self, Counts};
use super::headings::kernel_release;
use super::invocation::positive;
use super::transfer::{Asked, Transfer, cut_short};

/// Counts are read as floats, because some releases write −1 as 2^64 − 1.
const LARGEST_COUNT: f64 = 9e18;

#[derive(Deserialize)]
pub struct Test {
    start: Start,
    /// The summary does not depend on them, so one that cannot be read is left out.
    #[serde(default, with = "As::<VecSkipError<Same>>")]
    intervals: Vec<Interval>,
    #[serde(default)]
    end: Summary,
    error: Option<String>,
    pub title: Option<String>,
}

#[derive(Deserialize)]
struct Start {
    #[serde(default)]
    connected: Connected,
    version: Option<String>,
    system_info: Option<String>,
    timestamp: Option<Timestamp>,
    accepted_connection: Option<Value>,
    target_bitrate: Option<f64>,
    sock_bufsize: Option<u64>,
    test_start: Settings,
}

/// The first releases write an object in place of the list.
#[derive(Default, Deserialize)]
#[serde(untagged, expecting = "`connected` is no list of hosts and whole port numbers")]
enum Connected {
    List(Vec<Connection>),
    One(Connection),
    #[default]
    None,
}

impl Connected {
    fn sockets(&self) -> &[Connection] {
        match self {
            Self::List(sockets) => sockets,
            Self::One(socket) => std::slice::from_ref(socket),
            Self::None => &[],
        }
    }
}

#[derive(Deserialize)]
struct Timestamp {
    timesecs: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    protocol: Protocol,
    num_streams: Option<u32>,
    blksize: Option<u32>,
    omit: f64,
    duration: f64,
    bytes: f64,
    blocks: f64,
    reverse: u8,
    target_bitrate: Option<f64>,
    gso: u8,
    gro: u8,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Protocol {
    #[default]
    Tcp,
    Udp,
}

#[derive(Deserialize)]
struct Interval {
    streams: Vec<Figures>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Summary {
    streams: Vec<Stream>,
    sum: Option<Figures>,
    sum_sent: Option<Figures>,
    sum_received: Option<Figures>,
    sum_sent_bidir_reverse: Option<Figures>,
    sum_received_bidir_reverse: Option<Figures>,
}

#[derive(Deserialize)]
struct Stream {
    udp: Option<Figures>,
    sender: Option<Figures>,
    receiver: Option<Figures>,
}

#[derive(Clone, Copy, Deserialize)]
struct Figures {
    start: f64,
    seconds: f64,
    bytes: f64,
    bits_per_second: Option<f64>,
    packets: Option<f64>,
    lost_packets: Option<f64>,
    jitter_ms: Option<f64>,
    retransmits: Option<f64>,
    #[serde(default)]
    omitted: bool,
    /// Whether the end that wrote the file sent this stream. Absent before `--bidir` existed.
    sender: Option<bool>,
}

impl Figures {
    fn counts(self) -> Counts {
        let count = |n: f64| (0.0..LARGEST_COUNT).contains(&n).then_some(n as u64);
        let mut counts = Counts {
            seconds: self.seconds,
            bitrate: self.bits_per_second.unwrap_or(0.0),
            bytes: count(self.bytes),
            jitter_ns: self.jitter_ms.map(|ms| ms * 1e6),
            retransmits: self.retransmits.and_then(count),
            ..Counts::default()
        };
        match (self.lost_packets.and_then(count), self.packets.and_then(count)) {
            (Some(lost), Some(total)) => counts.set_loss(lost as i64, total),
            (_, total) => counts.packets = total,
        }
        counts
    }
}

impl Test {
    pub fn kernel(&self) -> Option<&str> {
        kernel_release(self.start.system_info.as_deref()?, false)
    }

    pub fn transfers(&self, line: usize) -> Vec<Transfer> {
        if self.is_bidirectional() {
            return vec![self.direction(false, line), self.direction(true, line)];
        }
        vec![self.direction(self.start.test_start.reverse != 0, line)]
    }

    fn is_bidirectional(&self) -> bool {
        let sockets = self.start.connected.sockets().len();
        self.start.test_start.num_streams.is_some_and(|streams| sockets > streams as usize)
    }

    fn direction(&self, reverse: bool, line: usize) -> Transfer {
        let start = &self.start;
        let settings = &self.start.test_start;
        let at_server = start.accepted_connection.is_some();
        let udp = settings.protocol == Protocol::Udp;
        let sending = at_server == reverse;
        let mut totals = Transfer::default();
        if udp {
            self.set_udp_totals(&mut totals, reverse, sending);
        } else {
            totals.sender = self.total(sending, |stream| stream.sender);
            totals.receiver = self.total(sending, |stream| stream.receiver);
        }
        // A server since 3.1, or a client that was stopped, writes zeros for the far end.
        if at_server || self.error.is_some() {
            let far_end = if sending { &mut totals.receiver } else { &mut totals.sender };
            far_end.take_if(|counts| udp || counts.is_zero());
        }
        let connection = start.connected.sockets().first();
        let is_counted = |row: &&Figures| !row.omitted && self.is_in_direction(row, sending);
        let rows = self.intervals.iter().flat_map(|interval| {
            // The streams' clocks differ a little.
            let start = interval.streams.first().map_or(0.0, |first| first.start);
            let rows = interval.streams.iter().filter(is_counted);
            rows.map(move |row| (start, row.counts()))
        });
        let seconds =
            start.timestamp.as_ref().map(|stamp| Duration::from_secs(stamp.timesecs.into()));
        let origin = connection.map(|connection| connection.origin(at_server));
        Transfer {
            version: start.version.as_deref().and_then(release),
            line,
            started: seconds.map(|time| humantime::format_rfc3339(UNIX_EPOCH + time).to_string()),
            at_server: Some(at_server),
            origin: origin.filter(|(port, _)| *port > 0),
            udp,
            reverse,
            bidirectional: self.is_bidirectional(),
            host: connection.map(|connection| connection.remote_host.clone()),
            streams: settings.num_streams,
            length: settings.blksize,
            asked: self.asked(),
            omits: settings.omit > 0.0,
            intervals: counts::intervals(rows, sending),
            flaw: self.error.clone().map(cut_short),
            ..totals
        }
    }

    /// `None` for releases whose JSON leaves out the rate asked.
    fn asked(&self) -> Option<Asked> {
        let settings = &self.start.test_start;
        let window = self.start.sock_bufsize.filter(|bytes| *bytes > 0);
        let is_timed = settings.bytes == 0.0 && settings.blocks == 0.0;
        Some(Asked {
            stream_bitrate: positive(settings.target_bitrate.or(self.start.target_bitrate)?),
            seconds: positive(settings.duration).filter(|_| is_timed),
            omit_seconds: positive(settings.omit),
            offloaded: settings.gso != 0 || settings.gro != 0,
            flags: window.map(|bytes| format!("-w {bytes}")).into_iter().collect(),
            ..Asked::default()
        })
    }

    fn is_in_direction(&self, figures: &Figures, sending: bool) -> bool {
        !self.is_bidirectional() || figures.sender == Some(sending)
    }

    /// Sums the streams, because 3.9 writes the sums of both directions under the same keys.
    fn total(&self, sending: bool, part: fn(&Stream) -> Option<Figures>) -> Option<Counts> {
        let parts = self.end.streams.iter().filter_map(part);
        let parts = parts.filter(|figures| self.is_in_direction(figures, sending));
        Counts::total(parts.map(Figures::counts))
    }

    fn set_udp_totals(&self, totals: &mut Transfer, reverse: bool, sending: bool) {
        let end = &self.end;
        let sums = if reverse && self.is_bidirectional() {
            (end.sum_sent_bidir_reverse, end.sum_received_bidir_reverse)
        } else {
            (end.sum_sent, end.sum_received)
        };
        if let (Some(sent), Some(received)) = sums {
            totals.sender = Some(sent.counts().as_sent());
            totals.receiver = Some(received.counts());
            return;
        }
        // Older releases have one set of figures: the sender's bytes, packets and time, with the
        // receiver's loss. Only `sum` has the receiver's time, and it is wrong with `--omit`.
        if let Some(both) = self.total(sending, |stream| stream.udp) {
            totals.set_single_summary(both);
        }
        let sum = end.sum.filter(|_| !self.is_bidirectional() && self.start.test_start.omit == 0.0);
        if let Some((receiver, sum)) = totals.receiver.as_mut().zip(sum) {
            receiver.seconds = sum.seconds;
        }
    }
}

/// The number in `iperf 3.9`, or in `iperf version 3.0.1 (10 January 2014)`.
fn release(version: &str) -> Option<String> {
    version.split(' ').find(|word| !["iperf", "version"].contains(word)).map(str::to_owned)
}
