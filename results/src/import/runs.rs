//! Collecting a log's tests as the runs and systems of a document.

use std::collections::HashMap;
use std::net::IpAddr;

use super::counts::Counts;
use super::headings::Label;
use super::iperf3_defaults::DEFAULT_TCP_LENGTH;
use super::recount::recount;
use super::transfer::{Transfer, cut_short};
use crate::error::{Error, Result};
use crate::record::{
    Document, End, LoggedBy, Metric, MetricName, Note, NoteCode, Parameters, PathKind, Role, Run,
    Setup, Source, Status, System, TestKind,
};

/// A run with less than this share of its time was stopped early.
pub const MIN_DURATION_SHARE: f64 = 0.95;
/// A run takes far more memory than the one line that can start it, so only this many incomplete
/// ones are kept.
const MAX_INCOMPLETE: usize = 1000;
const MAX_RUNS: usize = 100_000;

#[derive(Default)]
pub struct Runs {
    systems: Vec<System>,
    system_indices: HashMap<Label, usize>,
    runs: Vec<Run>,
    has_figures: bool,
    incomplete: usize,
}

impl Runs {
    /// Adds the directions of one test.
    pub fn add(&mut self, transfers: Vec<Transfer>, label: &Label) {
        if self.runs.len() > MAX_RUNS {
            return;
        }
        let group = self.runs.last().map_or(0, |last| last.group + 1);
        for transfer in transfers {
            self.has_figures |= transfer.has_figures();
            let known = self.system_indices.get(label).copied();
            let run = to_run(transfer, known.unwrap_or(self.systems.len()));
            if run.status != Status::Complete {
                self.incomplete += 1;
                if self.incomplete > MAX_INCOMPLETE {
                    continue;
                }
            }
            if known.is_none() {
                self.system_indices.insert(label.clone(), self.systems.len());
                let Label { name, kernel } = label.clone();
                self.systems.push(System { label: name, kernel, ..System::default() });
            }
            self.runs.push(Run { group, ..run });
        }
    }

    /// The document, and a warning about the tests that are not in it.
    pub fn finish(self) -> Result<(Document, Option<Error>)> {
        if self.runs.len() > MAX_RUNS {
            let cause = format!("the log holds over {MAX_RUNS} runs");
            return Err(Error::new(cause).remedy("split it"));
        }
        let empty = Document::new(Vec::new());
        if !self.has_figures {
            let warning = self.runs.first().and_then(|run| run.source.as_ref()).map(|source| {
                let line = source.line;
                Error::new(format!("the log holds no run: no figures follow line {line}"))
                    .remedy("give all that iperf printed during a test")
            });
            return Ok((empty, warning));
        }
        let count = self.incomplete;
        let cause = format!("{count} runs are incomplete; the first {MAX_INCOMPLETE} are listed");
        let warning = (count > MAX_INCOMPLETE).then(|| Error::new(cause));
        Ok((Document { systems: self.systems, runs: self.runs, ..empty }, warning))
    }
}

fn to_run(mut transfer: Transfer, system: usize) -> Run {
    let mut notes = if transfer.udp { recount(&mut transfer) } else { Vec::new() };
    if transfer.asked.is_none() {
        let message =
            "the log does not say what was asked, so runs with different parameters may be matched";
        notes.push(Note::new(NoteCode::ParametersUnknown, message));
    }
    let metric = metric(&transfer);
    let flaw = transfer.flaw.take().or_else(|| shortfall(&transfer, metric.as_ref()));
    let status = match &flaw {
        None => Status::Complete,
        Some(note) if note.code == NoteCode::CutShort => Status::Interrupted,
        Some(_) => Status::Failed,
    };
    let to_end = |counts: Option<Counts>| counts.map(|counts| end(&transfer, counts, system));
    let sender = to_end(transfer.sender);
    let receiver = to_end(transfer.receiver);
    Run {
        test: if transfer.udp { TestKind::Udp } else { TestKind::TcpStream },
        role: if transfer.reverse { Role::Reverse } else { Role::Forward },
        metric: metric.filter(|_| status == Status::Complete),
        status,
        parameters: parameters(&transfer),
        // A run with no figures still needs an end, to record its system.
        sender: sender.or_else(|| receiver.is_none().then(|| End { system, ..End::default() })),
        receiver,
        notes: flaw.into_iter().chain(notes).collect(),
        source: Some(source(&transfer)),
        started: transfer.started,
        intervals: transfer.intervals,
        ..Run::default()
    }
}

fn source(transfer: &Transfer) -> Source {
    let end = |at_server| if at_server { LoggedBy::Server } else { LoggedBy::Client };
    let (client_port, client_address) = transfer.origin.clone().unzip();
    Source {
        tool: transfer.tool.to_string(),
        version: transfer.version.clone(),
        line: transfer.line,
        logged_by: transfer.at_server.map(end),
        client_address,
        client_port,
    }
}

fn metric(transfer: &Transfer) -> Option<Metric> {
    let (name, value) = match (transfer.udp, transfer.sender, transfer.receiver) {
        (true, _, Some(receiver)) => (MetricName::ReceivedPps, receiver.pps()?),
        (true, sender, None) => (MetricName::SentPps, sender?.pps()?),
        (false, sender, receiver) => (MetricName::BitsPerSecond, receiver.or(sender)?.bitrate),
    };
    Some(Metric::higher(name, value))
}

fn shortfall(transfer: &Transfer, metric: Option<&Metric>) -> Option<Note> {
    let Some(seconds) = metric.and(transfer.sender.or(transfer.receiver)).map(|end| end.seconds)
    else {
        return Some(cut_short("its summary is missing"));
    };
    let asked = transfer.asked.as_ref()?.seconds?;
    (seconds < MIN_DURATION_SHARE * asked)
        .then(|| cut_short(format!("it lasted {seconds:.2} s of {asked} s")))
}

fn is_loopback(transfer: &Transfer) -> bool {
    transfer.host.as_deref().is_some_and(|host| {
        host.parse().map_or(host == "localhost", |ip: IpAddr| ip.to_canonical().is_loopback())
    })
}

fn end(transfer: &Transfer, counts: Counts, system: usize) -> End {
    let unsegmented = is_loopback(transfer) && transfer.asked.as_ref().is_some_and(|a| a.offloaded);
    let whole_datagrams =
        counts.packets.zip(transfer.length).and_then(|(n, length)| n.checked_mul(length.into()));
    End {
        system,
        engine: Some(transfer.tool.to_string()),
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

fn parameters(transfer: &Transfer) -> Parameters {
    let asked = transfer.asked.clone().unwrap_or_default();
    let streams = asked.streams.or(transfer.streams);
    let for_all_streams = |rate: f64| rate * f64::from(streams.unwrap_or(1));
    let tcp_length = transfer.length.or(asked.length).filter(|l| *l != DEFAULT_TCP_LENGTH);
    let path = if is_loopback(transfer) { PathKind::Lo } else { PathKind::Nic };
    let other = [
        asked.offloaded.then(|| ("gsro", true.into())),
        (!asked.flags.is_empty()).then(|| ("flags", asked.flags.join(" ").into())),
    ];
    Parameters {
        path: transfer.host.is_some().then_some(path),
        length: if transfer.udp { transfer.length } else { tcp_length },
        pps: asked.stream_pps.map(for_all_streams),
        bitrate: asked.stream_bitrate.map(for_all_streams),
        burst: asked.burst,
        seconds: asked.seconds,
        warmup_seconds: asked.omit_seconds,
        streams,
        bidir: transfer.bidirectional.then_some(true),
        to: transfer.host.clone(),
        other: other.into_iter().flatten().map(|(key, value)| (key.into(), value)).collect(),
        ..Parameters::default()
    }
}
