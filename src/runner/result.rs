//! What one flow did in one stage. Procedures decide by it, and the record is written from it last.

use std::time::Instant;

use crate::plan::Stage;
use crate::workload::endpoint::EndpointReport;
use results::analysis::cause::{Evidence, TOLERANCE, pauses_received, throttled_share};
use results::record::{
    End, Interval, Latency, Ledger, Metric, Note, NoteCode, Parameters, Role, Run, Status, System,
    Trial,
};
use results::units::{grouped, list, percent};

#[derive(Debug, Clone)]
pub struct TrialResult {
    pub role: Role,
    pub parameters: Parameters,
    pub stage: Stage,
    /// When the sender started.
    pub started: Instant,
    pub status: Status,
    pub failures: Vec<Note>,
    pub sender: Option<EndpointReport>,
    pub receiver: Option<EndpointReport>,
    pub metric: Option<Metric>,
    pub ledger: Option<Ledger>,
    pub latency: Option<Latency>,
    pub intervals: Vec<Interval>,
    /// The streams that the far end answered beforehand, by number.
    pub answered_streams: Option<Vec<u16>>,
    /// In a trial in both directions, what the other one offered.
    pub other_pps: Option<f64>,
    /// The rest of the run, such as its notes and a procedure's findings. It is only written.
    pub record: Run,
}

impl TrialResult {
    /// A complete result that has only its ends. Their notes move to the record.
    pub fn new(
        mut record: Run,
        stage: Stage,
        started: Instant,
        mut sender: Option<EndpointReport>,
        mut receiver: Option<EndpointReport>,
    ) -> Self {
        let has_both = sender.is_some() && receiver.is_some();
        let mut failures = Vec::new();
        for (name, report) in [("sender", &mut sender), ("receiver", &mut receiver)] {
            let Some(report) = report else { continue };
            let named = |note: Note| match has_both {
                true => Note::new(note.code, format!("{name}: {}", note.message)),
                false => note,
            };
            failures.extend(report.failure.take().map(named));
            record.notes.extend(report.notes.drain(..).chain(notes_on(&report.end)).map(named));
        }
        Self {
            role: record.role.clone(),
            parameters: std::mem::take(&mut record.parameters),
            stage,
            started,
            status: if failures.is_empty() { Status::Complete } else { Status::Failed },
            failures,
            latency: sender.iter().chain(&receiver).find_map(|end| end.latency.clone()),
            sender,
            receiver,
            metric: None,
            ledger: None,
            intervals: Vec::new(),
            answered_streams: None,
            other_pps: None,
            record,
        }
    }

    pub fn ends(&self) -> [Option<&End>; 2] {
        [&self.sender, &self.receiver].map(|report| report.as_ref().map(|report| &report.end))
    }

    pub fn fail(&mut self, why: Note) {
        self.status = Status::Failed;
        self.failures.push(why);
    }

    pub fn has_failure(&self, codes: &[NoteCode]) -> bool {
        self.failures.iter().any(|failure| codes.contains(&failure.code))
    }

    pub fn note(&mut self, code: NoteCode, message: impl ToString) {
        self.record.notes.push(Note::new(code, message));
    }

    /// The counts of both ends. Without an asked rate, the load is what the generator gave.
    pub fn counts(&self) -> Option<Trial> {
        let [Some(sender), Some(receiver)] = self.ends() else { return None };
        let offered = sender.packets?.saturating_add(sender.dropped?);
        let seconds = sender.seconds?;
        let pps = self.stage.rate.unwrap_or(offered as f64 / seconds);
        let (received, received_pps) = receiver.packets.zip(receiver.pps)?;
        // Where the other direction was slower, the trial has its time for as many packets.
        let share = self
            .other_pps
            .map_or(1.0, |other| (other.max(1.0) * seconds / offered as f64).min(1.0));
        let (seconds, received_pps) = (seconds / share, received_pps * share);
        let trial = Trial { pps, seconds, offered, received, received_pps, tester_dropped: 0 };
        pps.is_normal().then_some(trial)
    }

    /// Whether the sender did not run for so long that the path may have been idle.
    pub fn was_stalled(&self) -> bool {
        self.stalled_share() > TOLERANCE
    }

    pub fn stalled_share(&self) -> f64 {
        self.ends()[0].and_then(|end| Some(end.stalled_seconds? / end.seconds?)).unwrap_or(0.0)
    }

    /// What a stall of the receiver has added to the time of the arrivals. One that is out of CPU
    /// quota is late in every trial, which is its limit and no accident.
    pub fn late_seconds(&self) -> f64 {
        let evidence = self.evidence(&[]);
        let late = self.ends()[1].and_then(|end| end.late_seconds);
        late.filter(|_| !evidence.is_receiver_throttled)
            .map_or(0.0, |late| late.min(evidence.queue_seconds.max(0.0)))
    }

    pub fn evidence(&self, systems: &[System]) -> Evidence {
        Evidence::new(self.stage.rate, &self.parameters, self.ends(), self.ledger.as_ref(), systems)
    }

    pub fn into_run(self) -> Run {
        Run {
            role: self.role,
            parameters: self.parameters,
            status: self.status,
            sender: self.sender.map(|report| report.end),
            receiver: self.receiver.map(|report| report.end),
            metric: self.metric,
            ledger: self.ledger,
            latency: self.latency,
            intervals: self.intervals,
            notes: [self.failures, self.record.notes].concat(),
            ..self.record
        }
    }
}

/// What follows from an end's figures, on whichever host it ran.
fn notes_on(end: &End) -> impl Iterator<Item = Note> + use<> {
    let quota = Some(throttled_share(end)).filter(|&share| share > TOLERANCE).map(|share| {
        let message = format!(
            "the cgroup's CPU quota stopped it for {} of the time; raise the container's CPU limit",
            percent(share)
        );
        Note::new(NoteCode::CpuQuota, message)
    });
    let paused = pauses_received(end).map(|(name, rise)| {
        let iface = end.setup.as_ref().and_then(|setup| setup.iface.as_deref()).unwrap_or("IFACE");
        let message = format!(
            "{name} rose by {}, so the link held packets back that a device would have dropped; \
             run: ethtool -A {iface} rx off tx off",
            grouped(rise)
        );
        Note::new(NoteCode::Paused, message)
    });
    [more_cores(end), quota, paused].into_iter().flatten()
}

fn more_cores(end: &End) -> Option<Note> {
    let cpus = end.cpus();
    let drivers = cpus.iter().filter(|&&cpu| end.workers.iter().all(|worker| worker.cpu != cpu));
    let message = format!(
        "this rate took {} cores, as the driver ran on CPU {}; --busy-poll keeps it on the workers'",
        cpus.len(),
        list(drivers.map(|&cpu| cpu as u32))
    );
    (cpus.len() > end.workers.len()).then(|| Note::new(NoteCode::DriverOnOtherCore, message))
}
