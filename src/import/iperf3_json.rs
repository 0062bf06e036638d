//! One test as `iperf3 -J` writes it.

use std::time::{Duration, UNIX_EPOCH};

use serde::Deserialize;
use serde_json::Value;

use super::counts::{self, Counts};
use super::headings::kernel_release;
use super::invocation::positive;
use super::transfer::{Asked, Flaw, Transfer};

/// Counts are read as floats, because some releases write −1 as 2^64 − 1.
const LARGEST_COUNT: f64 = 9e18;

#[derive(Deserialize)]
pub struct Test {
    start: Start,
    #[serde(default)]
    intervals: Vec<Interval>,
    #[serde(default)]
    end: Summary,
    error: Option<String>,
    pub title: Option<String>,
}

#[derive(Deserialize)]
struct Start {
    #[serde(default)]
    connected: Vec<Connection>,
    version: Option<String>,
    system_info: Option<String>,
    timestamp: Option<Timestamp>,
    accepted_connection: Option<Value>,
    target_bitrate: Option<f64>,
    sock_bufsize: Option<u64>,
    test_start: Settings,
}

#[derive(Deserialize)]
struct Connection {
    remote_host: String,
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
            (Some(lost), Some(total)) => drop(counts.set_loss(lost, total)),
            (_, total) => counts.packets = total,
        }
        counts
    }
}

/// A server's last document, or a refused client's, has an error and no test.
pub fn is_test(value: &Value) -> bool {
    value.pointer("/start/test_start").is_some()
}

/// Puts the lines of `--json-stream` back together as the document that `-J` would have written.
pub fn add_event(document: &mut Value, event: &str, data: Value) {
    match (event, document["intervals"].as_array_mut()) {
        ("interval", Some(intervals)) => intervals.push(data),
        ("end" | "error", _) => document[event] = data,
        _ => {}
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
        self.start.test_start.num_streams.is_some_and(|n| self.start.connected.len() > n as usize)
    }

    fn direction(&self, reverse: bool, line: usize) -> Transfer {
        let start = &self.start;
        let settings = &self.start.test_start;
        let at_server = start.accepted_connection.is_some();
        let udp = settings.protocol == Protocol::Udp;
        let sending = at_server == reverse;
        let (mut sender, mut receiver) = if udp {
            self.udp_totals(reverse, sending)
        } else {
            (self.total(sending, |s| s.sender), self.total(sending, |s| s.receiver))
        };
        // A server, or a client that was stopped, writes zeros for the far end.
        if at_server || self.error.is_some() {
            if sending {
                receiver = None;
            } else {
                sender = None;
            }
        }
        let rows = self.intervals.iter().flat_map(|interval| {
            // The streams' clocks differ a little.
            let start = interval.streams.first().map_or(0.0, |first| first.start);
            let rows = interval
                .streams
                .iter()
                .filter(|row| !row.omitted && self.is_in_direction(row, sending));
            rows.map(move |row| (start, row.counts()))
        });
        let time = |stamp: &Timestamp| UNIX_EPOCH + Duration::from_secs(stamp.timesecs.into());
        Transfer {
            version: start.version.as_ref().map(|text| text.trim_start_matches("iperf ").into()),
            line,
            started: start
                .timestamp
                .as_ref()
                .map(|t| humantime::format_rfc3339(time(t)).to_string()),
            udp,
            reverse,
            bidirectional: self.is_bidirectional(),
            host: start.connected.first().map(|connection| connection.remote_host.clone()),
            streams: settings.num_streams,
            length: settings.blksize,
            asked: self.asked(),
            sender: sender.map(Counts::as_sent),
            receiver,
            intervals: counts::intervals(rows, sending),
            flaw: self.error.clone().map(Flaw::CutShort),
            ..Transfer::default()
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
        Counts::total(
            parts.filter(|figures| self.is_in_direction(figures, sending)).map(Figures::counts),
        )
    }

    fn udp_totals(&self, reverse: bool, sending: bool) -> (Option<Counts>, Option<Counts>) {
        let end = &self.end;
        let sums = if reverse && self.is_bidirectional() {
            (end.sum_sent_bidir_reverse, end.sum_received_bidir_reverse)
        } else {
            (end.sum_sent, end.sum_received)
        };
        if let (Some(sent), Some(received)) = sums {
            return (Some(sent.counts()), Some(received.counts()));
        }
        // Older releases have one set of figures: the sender's bytes, packets and time, with the
        // receiver's loss. Only `sum` has the receiver's time, and it is wrong with `--omit`.
        let both = self.total(sending, |stream| stream.udp);
        let sum = end.sum.filter(|_| !self.is_bidirectional() && self.start.test_start.omit == 0.0);
        let received = both.map(|both| Counts {
            bytes: None,
            seconds: sum.map_or(both.seconds, |sum| sum.seconds),
            ..both
        });
        (both, received)
    }
}
