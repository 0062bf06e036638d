//! A test as runs of our own result: the runner's run of this end, with iperf3's figures in it.
//! Unlike in iperf3's output, a packet that was lost or dropped is not counted as moved.

use super::failure::Failure;
use super::test::{Figures, Iperf3Test, TestDirection};
use results::record::{End, Interval, Metric, MetricName, Note, NoteCode, Parameters, Run, Status};
use results::units::grouped;

/// The runner's notes whose advice is for flags that iperf3 lacks, or that its own figures replace.
const INAPPLICABLE: [NoteCode; 4] = [
    NoteCode::RateNotReached,
    NoteCode::SenderDropped,
    NoteCode::NothingReceived,
    NoteCode::Unsteady,
];
/// Notes on the cost, which iperf3's output does not have.
const ON_COST: [NoteCode; 3] = [NoteCode::CostPartial, NoteCode::BusyCore, NoteCode::Steal];

/// One run for each direction in which data has flowed. This host is system 0.
pub fn runs(test: &Iperf3Test, group: u32, remote_system: usize) -> Vec<Run> {
    let runs = test.directions.iter().filter_map(|direction| run(test, direction, remote_system));
    runs.map(|run| Run { group, ..run }).collect()
}

/// The notes to print beside iperf3's output. A failure is printed as iperf3's error.
pub fn printed_notes(test: &Iperf3Test) -> impl Iterator<Item = Note> {
    let notes = test.directions.iter().flat_map(notes);
    notes.filter(|note| !ON_COST.contains(&note.code) && !note.is_failure())
}

fn run(test: &Iperf3Test, direction: &TestDirection, remote_system: usize) -> Option<Run> {
    let mut run = direction.run.clone()?;
    let remote = || End { system: remote_system, ..End::default() };
    let mut sender = run.sender.take().unwrap_or_else(remote);
    let receiver = run.receiver.take().unwrap_or_else(remote);
    sender.dropped = own_drops(direction);
    let [sent, received] = direction.totals();
    run.sender = with_figures(sender, test, sent, true);
    run.receiver = with_figures(receiver, test, received, false);

    run.status = match &test.failure {
        None => Status::Complete,
        Some(Failure::Interrupted) => Status::Interrupted,
        Some(_) => Status::Failed,
    };
    run.metric =
        run.receiver.as_ref().filter(|_| test.failure.is_none()).and_then(|end| metric(test, end));
    run.parameters = parameters(test, run.parameters);
    let measured = direction.intervals.iter().filter(|interval| !interval.is_omitted);
    run.intervals = measured.map(|each| interval(test, direction, &each.streams)).collect();
    run.notes = notes(direction);
    run.notes.extend(test.error_line().map(|line| Note::new(NoteCode::CutShort, line)));
    Some(run)
}

fn notes(direction: &TestDirection) -> Vec<Note> {
    let all = direction.run.iter().flat_map(|run| &run.notes);
    let mut notes: Vec<_> =
        all.filter(|note| !INAPPLICABLE.contains(&note.code)).cloned().collect();
    if let Some(dropped @ 1..) = own_drops(direction) {
        let message = format!(
            "{} packets were dropped on this host, which iperf3's figures count as sent and lost",
            grouped(dropped)
        );
        notes.push(Note::new(NoteCode::DroppedAsLost, message));
    }
    notes
}

/// The datagrams that used a sequence number in the measured time, and never left this host.
fn own_drops(direction: &TestDirection) -> Option<u64> {
    let confirmed = direction.run.as_ref()?.sender.as_ref()?.packets?;
    let numbered = Figures::sum(&direction.own).packets + Figures::sum(&direction.omitted).packets;
    Some(numbered.saturating_sub(confirmed + direction.omitted_drops))
}

/// `None` for an end that never reported.
fn with_figures(
    mut end: End,
    test: &Iperf3Test,
    streams: &[Figures],
    is_sender: bool,
) -> Option<End> {
    let all = (!streams.is_empty()).then(|| Figures::sum(streams))?;
    end.streams = Some(streams.len() as u64);
    end.retransmits = all.retransmits;
    end.bytes = Some(all.bytes);
    if test.settings.is_udp {
        let length = u64::from(test.settings.length);
        let mut packets = all.bytes / length;
        if is_sender {
            packets = packets.saturating_sub(end.dropped.unwrap_or(0));
        } else {
            end.lost = Some(all.lost.max(0) as u64);
            // Delays cannot vary by more than the test lasts.
            let longest = all.seconds().max(1.0) + f64::from(test.settings.omit_seconds);
            end.jitter_ns = (all.jitter_seconds <= longest).then_some(1e9 * all.jitter_seconds);
        }
        end.packets = Some(packets);
        end.bytes = Some(packets * length);
        if let [worker] = &mut end.workers[..] {
            worker.packets = Some(packets);
        }
    }
    if all.seconds() > 0.0 {
        end.set_seconds(all.seconds());
    }
    Some(end)
}

fn metric(test: &Iperf3Test, receiver: &End) -> Option<Metric> {
    if test.settings.is_udp {
        return Some(Metric::higher(MetricName::ReceivedPps, receiver.pps?));
    }
    Some(Metric::higher(
        MetricName::BitsPerSecond,
        8.0 * receiver.bytes? as f64 / receiver.seconds?,
    ))
}

fn interval(test: &Iperf3Test, direction: &TestDirection, streams: &[Figures]) -> Interval {
    let all = Figures::sum(streams);
    let is_udp = test.settings.is_udp;
    let packets = is_udp.then(|| all.bytes / u64::from(test.settings.length));
    let bytes = Some(all.bytes);
    let lost = is_udp.then_some(all.lost);
    let times =
        Interval { start_seconds: all.start, seconds: all.seconds(), ..Interval::default() };
    match direction.is_sent {
        true => Interval { sent: packets, sent_bytes: bytes, ..times },
        false => Interval { received: packets, received_bytes: bytes, lost, ..times },
    }
}

/// The plan's parameters, with those that the protocol carries in place of this end's own.
fn parameters(test: &Iperf3Test, of_plan: Parameters) -> Parameters {
    let settings = &test.settings;
    let other = [
        ("protocol", Some("iperf3".into())),
        ("bytes", settings.byte_limit().map(Into::into)),
        ("mss", (settings.mss > 0).then(|| settings.mss.into())),
        ("fq_rate", (settings.fq_rate > 0).then(|| settings.fq_rate.into())),
        ("zerocopy", settings.zero_copy.then(|| true.into())),
        ("skip_rx_copy", settings.skip_rx_copy.then(|| true.into())),
        ("repeating_payload", settings.repeating_payload.then(|| true.into())),
    ];
    Parameters {
        engine: None,
        pps: None,
        port: None,
        to: Some(test.host.clone()),
        burst: Some(settings.burst).filter(|&burst| burst > 1),
        window_bytes: Some(settings.window).filter(|&bytes| bytes > 0),
        congestion: settings.congestion.clone(),
        nodelay: settings.no_delay.then_some(true),
        other: other.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect(),
        ..of_plan
    }
}
