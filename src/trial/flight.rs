//! One direction, from its first sample to its run.

use std::thread;
use std::time::{Duration, Instant, SystemTime};

use super::drive::{Direction, Observer, Party, SLIVER, TICK, Timing};
use super::ends::{Counts, Outcome, Progress};
use super::intervals::{Sample, Series};
use super::outcomes::{attach, metric, reconcile, totals, unsteadiness};
use super::{cost, ledger};
use crate::error::{Error, Result};
use crate::record::{Note, NoteCode, Run, Status};

/// A direction while it runs.
pub struct Flight<'a> {
    pub direction: &'a mut Direction,
    pub run: Run,
    pub series: Series,
    took_off: Instant,
    /// When the local ends were last looked at.
    seconds: f64,
    sent: Option<Counts>,
    received: Option<Counts>,
    pub is_over: bool,
    pub errors: Vec<Error>,
}

impl<'a> Flight<'a> {
    pub fn new(direction: &'a mut Direction) -> Self {
        let mut run = direction.heading.clone();
        let opened = |party: &Option<Party>| {
            party.as_ref().map(|party| on_system(party.participant.opened().clone(), party))
        };
        attach(&mut run, opened(&direction.sender), opened(&direction.receiver));
        let mut series =
            Series::new(run.sender.as_ref().is_some_and(|end| end.transactions.is_some()));
        series.has_packets = !run.test.to_string().starts_with("tcp");
        Self {
            direction,
            run,
            series,
            took_off: Instant::now(),
            seconds: 0.0,
            sent: None,
            received: None,
            is_over: false,
            errors: Vec::new(),
        }
    }

    /// Starts the sender, and with it this direction's clock.
    pub fn take_off(&mut self) -> Result<()> {
        let Direction { sender, load, .. } = &mut *self.direction;
        self.run.started = Some(humantime::format_rfc3339_millis(SystemTime::now()).to_string());
        sender.iter_mut().try_for_each(|party| party.participant.start(load))?;
        self.took_off = Instant::now();
        Ok(())
    }

    pub fn look_here(&mut self) {
        self.seconds = self.took_off.elapsed().as_secs_f64();
        self.look(true);
    }

    pub fn look_there(&mut self) {
        self.look(false);
    }

    fn look(&mut self, is_local: bool) {
        let ends = [
            (&mut self.direction.sender, &mut self.sent),
            (&mut self.direction.receiver, &mut self.received),
        ];
        for (party, counts) in ends {
            let Some(party) = party.as_mut().filter(|party| party.is_local() == is_local) else {
                continue;
            };
            let progress = party.participant.progress().unwrap_or_else(|error| {
                self.errors.push(error);
                Progress { counts: None, is_over: true }
            });
            *counts = progress.counts;
            self.is_over |= progress.is_over;
        }
    }

    pub fn sample(&self) -> Sample {
        Sample { seconds: self.seconds, sent: self.sent, received: self.received }
    }

    /// Waits until `expected` packets are accounted for, or none has come for the drain time.
    fn drain(&mut self, expected: u64, patience: Duration) {
        let Some(Party { participant, .. }) = &mut self.direction.receiver else { return };
        let (started, mut last_change, mut arrived) = (Instant::now(), Instant::now(), 0);
        while let Ok(Progress { counts, is_over: false }) = participant.progress() {
            match counts {
                Some(counts) if counts.packets.saturating_add(counts.dropped) >= expected => return,
                Some(counts) if counts.packets != arrived => {
                    (arrived, last_change) = (counts.packets, Instant::now());
                }
                Some(_) if last_change.elapsed() >= patience => return,
                _ if started.elapsed() >= patience.saturating_mul(10) => return,
                _ => {}
            }
            thread::sleep((started.elapsed() / 4).clamp(Duration::from_millis(1), TICK));
        }
    }

    /// A server gives a load that has only a count its own limit on time.
    fn cut_by_peer(&self, sent: &Outcome) -> Option<Note> {
        let Direction { load, sender, .. } = &*self.direction;
        let asked = load.count.filter(|_| load.time.is_none())?;
        let offered = sent.end.packets?.saturating_add(sent.end.dropped?);
        (!sender.as_ref()?.is_local() && offered < asked).then(|| {
            let message = format!(
                "the server stopped after {offered} of {asked} packets; raise its --max-time"
            );
            Note::new(NoteCode::CountNotReached, message)
        })
    }

    pub fn land(
        mut self,
        mut sent: Option<Outcome>,
        ran_alone: bool,
        elapsed: Duration,
        was_interrupted: bool,
        timing: Timing,
        observer: &mut dyn Observer,
    ) -> Run {
        if let Some(expected) = sent.as_ref().and_then(|sent| sent.end.packets) {
            self.drain(expected, timing.drain);
            let left = expected.saturating_sub(sent.as_ref().map_or(0, |sent| sent.nic_drops));
            self.direction.receiver.iter_mut().for_each(|party| party.participant.expect(left));
        }
        let mut received = finish(&mut self.direction.receiver, &mut self.errors);
        let mut run = Run { started: self.run.started.clone(), ..self.direction.heading.clone() };
        if let (Some(sent), Some(received)) = (&sent, &mut received) {
            run.notes.extend(reconcile(&sent.end, received));
            run.ledger = ledger::balance(sent, received);
        }
        cost::attribute(sent.as_mut(), received.as_mut(), ran_alone);
        let has_failed = !self.errors.is_empty()
            || sent.iter().chain(&received).any(|outcome| outcome.has_failed);
        run.status = match (has_failed, was_interrupted && self.direction.sender.is_some()) {
            (true, _) => Status::Failed,
            (false, true) => Status::Interrupted,
            (false, false) => Status::Complete,
        };
        if run.status == Status::Complete {
            run.notes.extend(sent.as_ref().and_then(|sent| self.cut_by_peer(sent)));
        }
        run.metric = metric(sent.as_ref(), received.as_ref());
        run.latency = sent.as_ref().and_then(|sent| sent.latency.clone());

        let seconds =
            sent.as_ref().and_then(|sent| sent.end.seconds).unwrap_or(elapsed.as_secs_f64());
        let totals = Sample {
            seconds,
            sent: sent.as_ref().and_then(totals),
            received: received.as_ref().and_then(totals),
        };
        let remainder;
        (run.intervals, remainder) =
            self.series.close(totals, timing.interval.as_secs_f64() * SLIVER);
        remainder.inspect(|interval| observer.interval(&self.run, interval));
        attach(&mut run, sent, received);
        if run.has_note(NoteCode::SplitStreams) {
            run.intervals.iter_mut().for_each(|interval| interval.lost = None); // one worker's gap was another's packet
        }
        run.notes.extend(unsteadiness(&run.intervals));
        run.notes.extend(self.errors.first().map(|error| Note::new(NoteCode::EndLost, error)));
        run
    }
}

/// The end's outcome. One that cannot be had leaves the set-up, without figures.
pub fn finish(party: &mut Option<Party>, errors: &mut Vec<Error>) -> Option<Outcome> {
    let party = party.as_mut()?;
    let outcome = party.participant.finish().unwrap_or_else(|error| {
        errors.push(error);
        party.participant.opened().clone()
    });
    Some(on_system(outcome, party))
}

fn on_system(mut outcome: Outcome, party: &Party) -> Outcome {
    outcome.end.system = party.system;
    outcome
}
