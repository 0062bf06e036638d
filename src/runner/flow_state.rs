//! One flow during one stage, from its first sample to its run.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use itertools::chain;

use super::cost::{self, Company};
use super::event::{CoreCount, Event, Events, LiveDetail};
use super::flow::{Flow, PlacedEndpoint, Position};
use super::intervals::{self, CountSample, IntervalSeries, Timeline};
use super::result::TrialResult;
use crate::cancel::Cancel;
use crate::measure::latency::Percentiles;
use crate::plan::Stage;
use crate::worker::counters::Counts;
use crate::workload;
use crate::workload::endpoint::{Endpoint, EndpointReport, Progress};
use crate::workload::udp_stream::reconcile::blocked_flows;
use results::error::{Error, Result};
use results::record::{Interval, Note, NoteCode, Role, Run, Status, timestamp};

/// The longest pause between two polls of a receiver that is draining.
const MAX_DRAIN_POLL: Duration = Duration::from_millis(100);

/// The longest wait for a queue that still delivers. It is within a server's idle timeout.
const MAX_DRAIN_TIME: Duration = Duration::from_secs(15);

pub struct FlowState<'a> {
    pub flow: &'a mut Flow,
    pub stage: Stage,
    /// The run without its ends.
    head: Run,
    /// The run as listeners see it: with its ends' set-up, and no figures.
    pub preview: Run,
    series: IntervalSeries,
    receiver_started: Instant,
    started: Instant,
    pub sample: CountSample,
    pub is_over: bool,
    /// The sender's and the receiver's packets by CPU, at the last interval's end.
    core_packets: [BTreeMap<usize, u64>; 2],
    /// Of the last interval, which ends only once the endpoints have finished.
    last_latency: Option<Percentiles>,
    /// The sender's report, once it has finished.
    sent: Option<EndpointReport>,
    /// Why an endpoint stopped answering.
    errors: Vec<Error>,
}

impl<'a> FlowState<'a> {
    pub fn start_receiver(flow: &'a mut Flow, stage: Stage, position: &Position) -> Result<Self> {
        let mut head = position.empty_run(&flow.plan, flow.role.clone());
        head.notes.clone_from(&flow.notes);
        let opened = |placed: &PlacedEndpoint| on_system(placed.endpoint.opened().clone(), placed);
        let [sender, receiver] = [&flow.sender, &flow.receiver].map(|end| end.as_ref().map(opened));
        let preview =
            TrialResult::new(head.clone(), stage, Instant::now(), sender, receiver).into_run();
        let (has_sender, has_receiver) = (flow.sender.is_some(), flow.receiver.is_some());
        flow.receiver.iter_mut().try_for_each(|receiver| receiver.endpoint.start(&stage))?;
        Ok(Self {
            series: IntervalSeries::new(&flow.plan.workload, has_sender, has_receiver),
            flow,
            stage,
            head,
            preview,
            receiver_started: Instant::now(),
            started: Instant::now(),
            sample: CountSample { seconds: 0.0, sent: None, received: None },
            is_over: false,
            core_packets: Default::default(),
            last_latency: None,
            sent: None,
            errors: Vec::new(),
        })
    }

    pub fn is_background(&self) -> bool {
        self.flow.role == Role::Load
    }

    /// The flow's first endpoint. A flow that has only one is this host's end of it.
    pub fn endpoint(&mut self) -> Option<&mut dyn Endpoint> {
        let placed = self.flow.sender.as_mut().or(self.flow.receiver.as_mut())?;
        Some(&mut *placed.endpoint)
    }

    /// Starts the sender, and with it this flow's clock.
    pub fn start_sender(&mut self) -> Result<()> {
        self.preview.started = Some(timestamp(SystemTime::now()));
        if let Some(sender) = &mut self.flow.sender {
            sender.endpoint.start(&self.stage)?;
        }
        self.started = Instant::now();
        Ok(())
    }

    /// When the flow ends by the clock, since it has no sender to end it.
    pub fn own_time_limit(&self) -> Option<Duration> {
        self.stage.limit.time.filter(|_| self.flow.sender.is_none())
    }

    pub fn poll_local(&mut self) {
        let elapsed = self.started.elapsed();
        self.sample.seconds = elapsed.as_secs_f64();
        self.is_over |= self.own_time_limit().is_some_and(|limit| elapsed >= limit);
        self.poll(PlacedEndpoint::is_local);
    }

    pub fn poll_remote(&mut self) {
        self.poll(|placed| !placed.is_local());
    }

    fn poll(&mut self, is_wanted: fn(&PlacedEndpoint) -> bool) {
        let ends = [
            (&mut self.flow.sender, &mut self.sample.sent),
            (&mut self.flow.receiver, &mut self.sample.received),
        ];
        for (placed, counts) in ends {
            let Some(placed) = placed.as_mut().filter(|placed| is_wanted(placed)) else { continue };
            let progress = placed.endpoint.progress().unwrap_or_else(|error| {
                self.errors.push(error);
                Progress { counts: None, is_over: true }
            });
            *counts = progress.counts;
            self.is_over |= progress.is_over;
        }
    }

    /// Ends an interval at the latest sample.
    pub fn end_interval(&mut self, events: &mut Events<'_>) {
        let ends = [&self.flow.sender, &self.flow.receiver];
        let cores =
            ends.map(|end| end.iter().flat_map(|end| end.endpoint.core_packets()).collect());
        let detail = LiveDetail { latency: self.take_latency(), ..self.core_rise(cores) };
        let interval = self.series.add(self.sample);
        events(Event::Interval(&self.preview, &shown(interval, self.flow), &detail));
    }

    /// From the sender's and the receiver's packets by CPU, what is new since the last interval.
    fn core_rise(&mut self, [sent, received]: [Vec<(usize, u64)>; 2]) -> LiveDetail {
        let mut rise = |end: usize, (cpu, packets): (usize, u64)| {
            let before = self.core_packets[end].insert(cpu, packets).unwrap_or(0);
            CoreCount { cpu, packets: packets.saturating_sub(before) }
        };
        LiveDetail {
            sender_cores: sent.into_iter().map(|core| rise(0, core)).collect(),
            receiver_cores: received.into_iter().map(|core| rise(1, core)).collect(),
            latency: None,
        }
    }

    fn take_latency(&self) -> Option<Percentiles> {
        self.flow.sender.as_ref()?.endpoint.take_latency()
    }

    pub fn finish_sender(&mut self) {
        self.last_latency = self.take_latency();
        self.sent = self.flow.sender.as_mut().map(|sender| finish(sender, None, &mut self.errors));
    }

    /// Finishes the receiver once the path has drained.
    fn finish_receiver(&mut self, cancel: &Cancel) -> Option<EndpointReport> {
        let receiver = self.flow.receiver.as_mut()?;
        let counts = self.sent.as_ref().and_then(|sent| Some((sent.end.packets?, sent.drops.nic)));
        let timeout = self.flow.plan.drain;
        let has_drained =
            counts.is_none_or(|(sent, _)| drain(&mut *receiver.endpoint, sent, timeout, cancel));
        let expected = counts.map(|(sent, nic_drops)| sent.saturating_sub(nic_drops));
        let mut report = finish(receiver, expected, &mut self.errors);
        if !has_drained && report.end.packets < expected {
            let message =
                "packets were still arriving when the wait ended, so the loss is an upper bound";
            report.note(NoteCode::StillArriving, message);
        }
        Some(report)
    }

    /// Finishes the receiver, and turns the ends' reports into the result.
    pub fn into_result(mut self, ending: &TrialEnding, events: &mut Events<'_>) -> TrialResult {
        let mut receiver = self.finish_receiver(&ending.cancel);
        let mut sender = self.sent.take();
        if let (Some(sender), Some(answered)) = (&mut sender, &self.flow.answered) {
            sender.end.answered_flows = Some(answered.flows);
            // The receiver knows streams, but not the flows of a range.
            let all = self.flow.plan.flows.map_or(0, |flows| flows.count.into());
            if (1..all).contains(&answered.flows) {
                sender.notes.push(blocked_flows(answered.flows, all));
            }
            if answered.flows == 0
                && receiver.as_ref().and_then(|receiver| receiver.end.packets) > Some(0)
            {
                let message = "the flows were not answered; the server's firewall must admit its UDP port, \
                               and any NAT must give UDP and TCP the same address";
                sender.notes.push(Note::new(NoteCode::FlowsUnanswered, message));
            }
        }
        if let (Company::InTurns(time), Some(receiver)) = (ending.company, &mut receiver) {
            receiver.end.set_seconds(time.as_secs_f64());
        }
        let reconciled =
            workload::reconcile(&self.flow.plan.workload, sender.as_mut(), receiver.as_mut());
        cost::attribute(sender.as_mut(), receiver.as_mut(), ending.company);
        let cut_by_peer = sender.as_ref().and_then(|sender| self.cut_by_peer(sender));
        let mut notes = receiver.iter().flat_map(|report| &report.notes);
        let has_split_streams = notes.any(|note| note.code == NoteCode::SplitStreams);

        // The running counts lack a worker's last batch, and what arrived during the drain.
        let ends = [(&self.flow.sender, &sender), (&self.flow.receiver, &receiver)];
        let cores = ends.map(|(placed, report)| {
            let is_local = placed.as_ref().is_some_and(PlacedEndpoint::is_local);
            let workers = report.iter().filter(|_| is_local).flat_map(|report| &report.end.workers);
            workers.filter_map(|worker| Some((worker.cpu, worker.packets?))).collect()
        });
        let detail = LiveDetail { latency: self.last_latency, ..self.core_rise(cores) };

        let sending_seconds = sender.as_ref().and_then(|sender| sender.end.seconds);
        let totals = CountSample {
            seconds: sending_seconds.unwrap_or(self.sample.seconds),
            sent: sender.as_ref().and_then(totals),
            received: receiver.as_ref().and_then(totals),
        };
        let arrival_seconds = receiver.as_ref().and_then(|receiver| receiver.end.seconds);
        let arrival_seconds = arrival_seconds
            .filter(|_| sender.is_some() && self.flow.plan.workload.counts_packets());
        let lead = (self.started - self.receiver_started).as_secs_f64();
        let last_seconds = arrival_seconds.unwrap_or(0.0).max(totals.seconds);
        let timelines = [
            timeline(sender.as_ref(), 0.0, totals.seconds),
            timeline(receiver.as_ref(), lead, last_seconds),
        ];
        let (mut intervals, new) =
            self.series.close(totals, last_seconds, &timelines, ending.interval_seconds);
        for (interval, detail) in
            intervals[intervals.len() - new..].iter().zip([detail, LiveDetail::default()])
        {
            events(Event::Interval(&self.preview, &shown(interval.clone(), self.flow), &detail));
        }
        let has_sent_bytes = sender.as_ref().is_none_or(|sender| sender.end.bytes.is_some());
        for interval in &mut intervals {
            interval.sent_bytes = interval.sent_bytes.filter(|_| has_sent_bytes);
            // One worker's gap was another's packet, so the running count of gaps was not loss.
            interval.lost = interval.lost.filter(|_| !has_split_streams);
        }

        let mut record = Run { started: self.preview.started, ..self.head };
        record.notes.extend(reconciled.notes);
        let mut result = TrialResult::new(record, self.stage, self.started, sender, receiver);
        if let Some(error) = self.errors.first() {
            result.fail(Note::new(NoteCode::EndLost, error));
        }
        match result.status {
            // A signal is the usual end of a receiver that is alone.
            Status::Complete if ending.was_interrupted && result.sender.is_some() => {
                result.status = Status::Interrupted;
            }
            Status::Complete => result.record.notes.extend(cut_by_peer),
            _ => {}
        }
        result.record.notes.extend(intervals::unsteadiness(&intervals));
        result.answered_streams =
            self.flow.answered.as_ref().map(|answered| answered.streams.clone());
        TrialResult { metric: reconciled.metric, ledger: reconciled.ledger, intervals, ..result }
    }

    /// A server applies its own time limit to a test that has only a count.
    fn cut_by_peer(&self, sender: &EndpointReport) -> Option<Note> {
        let plan = &self.flow.plan;
        let asked = plan.limit.count.filter(|_| plan.limit.time.is_none())?;
        let done = workload::operations_done(&plan.workload, &sender.end)?;
        let is_time_up = sender.end.seconds? >= 0.99 * self.stage.limit.time?.as_secs_f64();
        let message = format!(
            "cut short by the server after {done} of the {asked} asked; raise its --max-time"
        );
        (done < asked && is_time_up).then(|| Note::new(NoteCode::CountNotReached, message))
    }
}

/// What a run depends on beyond its own flow.
pub struct TrialEnding {
    pub cancel: Cancel,
    pub company: Company,
    pub was_interrupted: bool,
    pub interval_seconds: f64,
}

/// With many flows each queue sees a part of a stream, so the running count of gaps is not loss.
fn shown(interval: Interval, flow: &Flow) -> Interval {
    Interval { lost: interval.lost.filter(|_| flow.plan.flows.is_none()), ..interval }
}

/// Waits until `expected` packets are accounted for, or none has arrived for `timeout`. Returns
/// false if they were still arriving when it gave up.
fn drain(receiver: &mut dyn Endpoint, expected: u64, timeout: Duration, cancel: &Cancel) -> bool {
    let started = Instant::now();
    let mut last_arrival = started;
    let mut arrived = 0;
    while let Ok(Progress { counts, is_over: false }) = receiver.progress() {
        match counts {
            // More drops than packets are missing cannot all be this test's.
            Some(counts)
                if counts.packets >= expected || counts.dropped == expected - counts.packets =>
            {
                break;
            }
            Some(counts) if counts.packets != arrived => {
                arrived = counts.packets;
                last_arrival = Instant::now();
            }
            Some(_) if last_arrival.elapsed() >= timeout => break,
            // The request to finish waits in the same queue as the packets that delay the answers.
            None if last_arrival.elapsed() >= timeout.saturating_mul(10) => break,
            _ => {}
        }
        let is_interrupted = cancel.is_requested() && started.elapsed() >= timeout;
        if started.elapsed() >= MAX_DRAIN_TIME || is_interrupted {
            return false;
        }
        thread::sleep((started.elapsed() / 4).clamp(Duration::from_millis(1), MAX_DRAIN_POLL));
    }
    true
}

/// An endpoint that cannot report leaves its set-up, without figures.
fn finish(
    placed: &mut PlacedEndpoint,
    sent: Option<u64>,
    errors: &mut Vec<Error>,
) -> EndpointReport {
    let report = placed.endpoint.finish(sent).unwrap_or_else(|error| {
        errors.push(error);
        placed.endpoint.opened().clone()
    });
    on_system(report, placed)
}

fn on_system(mut report: EndpointReport, placed: &PlacedEndpoint) -> EndpointReport {
    report.end.system = placed.system;
    report
}

/// Of an end that started `lead` seconds before its flow, and had its totals after `last_seconds`.
fn timeline(report: Option<&EndpointReport>, lead: f64, last_seconds: f64) -> Timeline {
    let Some(report) = report.filter(|report| !report.timeline.is_empty()) else {
        return Vec::new();
    };
    let own = report.timeline.iter().map(|&(seconds, counts)| (seconds - lead, counts));
    let own = own.filter(|&(seconds, _)| seconds > 0.0 && seconds < last_seconds);
    chain!([(0.0, Counts::default())], own, totals(report).map(|counts| (last_seconds, counts)))
        .collect()
}

fn totals(report: &EndpointReport) -> Option<Counts> {
    let end = &report.end;
    Some(Counts {
        packets: end.packets.unwrap_or(0),
        bytes: end.bytes.or(end.packets.map(|_| 0))?,
        dropped: end.dropped.unwrap_or(0),
        gaps: end.lost.unwrap_or(0),
        foreign: end.foreign.unwrap_or(0),
        transactions: end.transactions.unwrap_or(0),
        ..Counts::default()
    })
}
