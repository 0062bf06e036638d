//! One direction of one iperf test, whichever form it was read from, and the run that it makes.

use std::net::IpAddr;

use super::counts::Counts;
use crate::record::{
    End, Interval, Metric, MetricName, Note, NoteCode, Parameters, PathKind, Role, Run, Setup,
    Source, Status, TestKind,
};

const DEFAULT_TCP_LENGTH: u32 = 128 << 10;
/// The most that a figure printed with three digits is off by.
const ROUNDING: f64 = 0.006;
/// A run with less than this share of its time was stopped early.
const MIN_DURATION_SHARE: f64 = 0.95;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Tool {
    Iperf2,
    #[default]
    Iperf3,
}

impl Tool {
    fn name(self) -> String {
        match self {
            Self::Iperf2 => "iperf2".into(),
            Self::Iperf3 => "iperf3".into(),
        }
    }
}

/// What the client was told to do.
#[derive(Debug, Clone, Default)]
pub struct Asked {
    pub length: Option<u32>,
    pub stream_bitrate: Option<f64>,
    pub stream_pps: Option<f64>,
    pub burst: Option<u32>,
    pub streams: Option<u32>,
    pub seconds: Option<f64>,
    pub omit_seconds: Option<f64>,
    /// UDP GSO or GRO.
    pub offloaded: bool,
    /// Any other flags that may change the result.
    pub flags: Vec<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Transfer {
    pub tool: Tool,
    pub version: Option<String>,
    pub line: usize,
    pub started: Option<String>,
    pub udp: bool,
    pub reverse: bool,
    pub bidirectional: bool,
    /// The other end's address.
    pub host: Option<String>,
    pub streams: Option<u32>,
    /// The datagram length, where the output states it.
    pub length: Option<u32>,
    pub asked: Option<Asked>,
    /// Bytes and bit rates have three digits only.
    pub rounded: bool,
    pub sender: Option<Counts>,
    pub receiver: Option<Counts>,
    pub intervals: Vec<Interval>,
    /// Why the run does not count.
    pub flaw: Option<Flaw>,
}

#[derive(Debug, Clone)]
pub enum Flaw {
    CutShort(String),
    UnreadableLine(usize),
}

impl Transfer {
    pub fn into_run(mut self, system: usize) -> Run {
        let mut notes = Vec::new();
        if self.udp {
            self.length = self.datagram_length();
            notes.extend(self.recount_from_bytes());
        }
        if self.asked.is_none() {
            let message = "the log does not say what was asked, so runs with different parameters may be matched";
            notes.push(Note::new(NoteCode::ParametersUnknown, message));
        }
        let metric = self.metric();
        let (status, flaw) = match self.flaw.take().or_else(|| self.shortfall(metric.as_ref())) {
            None => (Status::Complete, None),
            Some(Flaw::CutShort(why)) => {
                (Status::Interrupted, Some(Note::new(NoteCode::CutShort, why)))
            }
            Some(Flaw::UnreadableLine(line)) => {
                let message = format!("line {line} is not a row as iperf prints it");
                (Status::Failed, Some(Note::new(NoteCode::Unreadable, message)))
            }
        };
        let end = |counts: Option<Counts>| counts.map(|counts| self.end(counts, system));
        let sender = end(self.sender);
        let receiver = end(self.receiver);
        Run {
            test: if self.udp { TestKind::Udp } else { TestKind::TcpStream },
            role: if self.reverse { Role::Reverse } else { Role::Forward },
            metric: metric.filter(|_| status == Status::Complete),
            status,
            parameters: self.parameters(),
            // A run with no figures still needs an end, to record its system.
            sender: sender.or_else(|| receiver.is_none().then(|| End { system, ..End::default() })),
            receiver,
            notes: flaw.into_iter().chain(notes).collect(),
            source: Some(Source { tool: self.tool.name(), version: self.version, line: self.line }),
            started: self.started,
            intervals: self.intervals,
            ..Run::default()
        }
    }

    fn metric(&self) -> Option<Metric> {
        match (self.udp, self.sender, self.receiver) {
            (true, _, Some(receiver)) => {
                Some(Metric::higher(MetricName::ReceivedPps, receiver.pps()?))
            }
            (true, sender, None) => Some(Metric::higher(MetricName::SentPps, sender?.pps()?)),
            (false, sender, receiver) => {
                Some(Metric::higher(MetricName::BitsPerSecond, receiver.or(sender)?.bitrate))
            }
        }
    }

    fn shortfall(&self, metric: Option<&Metric>) -> Option<Flaw> {
        let Some(seconds) = metric.and(self.sender.or(self.receiver)).map(|end| end.seconds) else {
            return Some(Flaw::CutShort("its summary is missing".into()));
        };
        let asked = self.asked.as_ref()?.seconds?;
        (seconds < MIN_DURATION_SHARE * asked)
            .then(|| Flaw::CutShort(format!("it lasted {seconds:.2} s of {asked} s")))
    }

    /// The length stated or asked, unless the figures contradict it; else the one that they imply.
    fn datagram_length(&self) -> Option<u32> {
        let seen = self.sender.or(self.receiver).and_then(|end| end.mean_length());
        let asked = self.asked.as_ref().and_then(|asked| asked.length);
        let fits =
            |length: &u32| seen.is_none_or(|seen| (seen / f64::from(*length) - 1.0).abs() < 0.1);
        // Byte counts have three digits, which determine the length only if it is small.
        let implied = seen.filter(|seen| seen * ROUNDING < 0.5).map(|seen| seen.round() as u32);
        self.length.or(asked.filter(fits)).or(implied).filter(|length| *length > 0)
    }

    /// iperf3's datagram counts go wrong with `--omit` and between releases. Its bytes do not.
    fn recount_from_bytes(&mut self) -> Option<Note> {
        let length = f64::from(self.length.filter(|_| self.tool == Tool::Iperf3)?);
        let tolerance = if self.rounded { ROUNDING } else { 0.0 };
        let mut note = None;
        for end in self.sender.iter_mut().chain(&mut self.receiver) {
            let Some((bytes, packets)) = end.bytes.zip(end.packets) else { continue };
            let counted = bytes as f64 / length;
            if (counted - packets as f64).abs() > tolerance * counted + 1.0 {
                end.packets = Some(counted.round() as u64);
                end.lost = None;
                let message =
                    "iperf3's datagrams and bytes disagree, so the count is from the bytes";
                note = Some(Note::new(NoteCode::Recounted, message));
            }
        }
        note
    }

    fn is_loopback(&self) -> bool {
        self.host.as_deref().is_some_and(|host| {
            host.parse().map_or(host == "localhost", |ip: IpAddr| ip.to_canonical().is_loopback())
        })
    }

    fn end(&self, counts: Counts, system: usize) -> End {
        let unsegmented = self.is_loopback() && self.asked.as_ref().is_some_and(|a| a.offloaded);
        let whole_datagrams =
            counts.packets.zip(self.length).and_then(|(n, length)| n.checked_mul(length.into()));
        End {
            system,
            engine: Some(self.tool.name()),
            setup: unsegmented.then(|| Setup { segmented: Some(false), ..Setup::default() }),
            packets: counts.packets,
            bytes: whole_datagrams.or(counts.bytes),
            seconds: Some(counts.seconds),
            pps: counts.pps(),
            lost: counts.lost,
            jitter_ns: counts.jitter_ns,
            retransmits: counts.retransmits,
            ..End::default()
        }
    }

    fn parameters(&self) -> Parameters {
        let asked = self.asked.clone().unwrap_or_default();
        let streams = asked.streams.or(self.streams);
        let for_all_streams = |rate: f64| rate * f64::from(streams.unwrap_or(1));
        let tcp_length = self.length.or(asked.length).filter(|l| *l != DEFAULT_TCP_LENGTH);
        let other = [
            asked.offloaded.then(|| ("gsro", true.into())),
            (!asked.flags.is_empty()).then(|| ("flags", asked.flags.join(" ").into())),
        ];
        Parameters {
            path: self
                .host
                .as_ref()
                .map(|_| if self.is_loopback() { PathKind::Lo } else { PathKind::Nic }),
            length: if self.udp { self.length } else { tcp_length },
            pps: asked.stream_pps.map(for_all_streams),
            bitrate: asked.stream_bitrate.map(for_all_streams),
            burst: asked.burst,
            seconds: asked.seconds,
            warmup_seconds: asked.omit_seconds,
            streams,
            bidir: self.bidirectional.then_some(true),
            to: self.host.clone(),
            other: other.into_iter().flatten().map(|(key, value)| (key.into(), value)).collect(),
            ..Parameters::default()
        }
    }
}
