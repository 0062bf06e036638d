//! A test as runs of our own result, in which a packet that was lost or dropped is not counted.

use crate::record::iperf3::{Direction, Figures, Test};
use crate::record::{
    End, Interval, Metric, MetricName, Note, NoteCode, Parameters, PathKind, Role, Run, Status,
    TestKind,
};

/// One for each direction, if data has flowed. This host is system 0.
pub fn runs(test: &Test, group: u32, remote_system: usize) -> Vec<Run> {
    let directions = test.directions.iter().filter(|direction| !direction.own.is_empty());
    directions.map(|direction| Run { group, ..run(test, direction, remote_system) }).collect()
}

fn run(test: &Test, direction: &Direction, remote_system: usize) -> Run {
    let is_udp = test.settings.is_udp;
    let own = direction.end.clone();
    let remote = End { system: remote_system, ..End::default() };
    let (sender, receiver) = if direction.is_sent { (own, remote) } else { (remote, own) };
    let [sent, received] = direction.totals();
    let (sender, receiver) = (end(test, sender, sent, true), end(test, receiver, received, false));
    let metric = receiver.as_ref().and_then(|receiver| match is_udp {
        true => Some(Metric::higher(MetricName::ReceivedPps, receiver.pps?)),
        false => Some(Metric::higher(
            MetricName::BitsPerSecond,
            8.0 * receiver.bytes? as f64 / receiver.seconds?,
        )),
    });
    let measured = direction.intervals.iter().filter(|interval| !interval.is_omitted);
    let intervals = measured.map(|interval| {
        let all = Figures::sum(&interval.streams);
        let times =
            Interval { start_seconds: all.start, seconds: all.seconds(), ..Interval::default() };
        let (packets, bytes) =
            (is_udp.then(|| all.bytes / u64::from(test.settings.length)), Some(all.bytes));
        match direction.is_sent {
            true => Interval { sent: packets, sent_bytes: bytes, ..times },
            false => Interval {
                received: packets,
                received_bytes: bytes,
                lost: is_udp.then_some(all.lost),
                ..times
            },
        }
    });
    let cut_short = test.error.iter().map(|error| Note::new(NoteCode::CutShort, error));
    Run {
        test: if is_udp { TestKind::Udp } else { TestKind::TcpStream },
        role: if direction.is_reverse { Role::Reverse } else { Role::Forward },
        started: test.started.map(|time| humantime::format_rfc3339_millis(time).to_string()),
        status: match &test.error {
            None => Status::Complete,
            Some(error) if error.starts_with("interrupt") => Status::Interrupted,
            Some(_) => Status::Failed,
        },
        parameters: parameters(test, direction),
        metric: metric.filter(|_| test.error.is_none()),
        sender,
        receiver,
        intervals: intervals.collect(),
        notes: direction
            .notes
            .iter()
            .chain(&direction.cost_notes)
            .cloned()
            .chain(cut_short)
            .collect(),
        ..Run::default()
    }
}

fn end(test: &Test, mut end: End, streams: &[Figures], is_sender: bool) -> Option<End> {
    let all = (!streams.is_empty()).then(|| Figures::sum(streams))?;
    (end.bytes, end.retransmits, end.streams) =
        (Some(all.bytes), all.retransmits, Some(streams.len() as u64));
    if test.settings.is_udp {
        let length = u64::from(test.settings.length);
        let packets =
            (all.bytes / length).saturating_sub(end.dropped.filter(|_| is_sender).unwrap_or(0));
        (end.packets, end.bytes) = (Some(packets), Some(packets * length));
        if !is_sender {
            (end.lost, end.jitter_ns) =
                (Some(all.lost.max(0) as u64), Some(1e9 * all.jitter_seconds));
        }
    }
    if all.seconds() > 0.0 {
        end.set_seconds(all.seconds());
    }
    Some(end)
}

fn parameters(test: &Test, direction: &Direction) -> Parameters {
    let settings = &test.settings;
    let positive = |number: u64| (number > 0).then_some(number as f64);
    let is_loopback = direction.streams.iter().all(|stream| stream.remote.ip().is_loopback());
    let other = [
        ("protocol", Some("iperf3".into())),
        ("bytes", settings.byte_limit().map(Into::into)),
        ("mss", (settings.mss > 0).then(|| settings.mss.into())),
    ];
    Parameters {
        path: Some(if is_loopback { PathKind::Lo } else { PathKind::Nic }),
        length: Some(settings.length),
        bitrate: positive(settings.bitrate).map(|each| each * f64::from(settings.parallel)),
        burst: Some(settings.burst).filter(|&burst| burst > 1),
        seconds: settings.time_limit().map(|_| settings.seconds.into()),
        warmup_seconds: positive(settings.omit_seconds.into()),
        streams: Some(settings.parallel),
        bidir: settings.bidirectional.then_some(true),
        dscp: Some(settings.tos >> 2).filter(|&dscp| dscp > 0),
        window_bytes: Some(settings.window).filter(|&bytes| bytes > 0),
        congestion: settings.congestion.clone(),
        nodelay: settings.no_delay.then_some(true),
        to: Some(test.host.clone()),
        other: other.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect(),
        ..Parameters::default()
    }
}
