//! Runs the directions of a trial together, samples them, and turns each into a run.

use std::thread;
use std::time::{Duration, Instant, SystemTime};

use super::ends::{Counts, Outcome, Participant, Progress};
use super::intervals::{Sample, Series};
use super::ledger;
use super::plan::Load;
use crate::error::{Error, Result};
use crate::record::{End, Interval, Metric, Note, Role, Run, Status};
use crate::sys::signal;

/// How often the ends are looked at. Each look costs some worker's core a few microseconds.
const TICK: Duration = Duration::from_millis(100);
/// An interval this much shorter than the rest is too short to show.
const SLIVER: f64 = 0.1;

/// Sees a trial as it happens.
pub trait Observer {
    /// The run has its ends' set-up and no figures.
    fn started(&mut self, run: &Run);
    fn interval(&mut self, run: &Run, interval: &Interval);
}

/// One end of a direction, and the index of its system.
pub struct Party {
    pub system: usize,
    pub participant: Box<dyn Participant>,
}

pub struct Direction {
    /// The run's test, role, group, repeat and parameters.
    pub heading: Run,
    pub load: Load,
    pub sender: Option<Party>,
    pub receiver: Option<Party>,
}

#[derive(Debug, Clone, Copy)]
pub struct Timing {
    pub warmup: Duration,
    pub interval: Duration,
    /// How long a receiver waits for the next late packet.
    pub drain: Duration,
}

/// Warms up, then measures. An error means that nothing was measured.
pub fn run(
    directions: &mut [Direction],
    timing: Timing,
    observer: &mut dyn Observer,
) -> Result<Vec<Run>> {
    let mut flights: Vec<_> = directions.iter_mut().map(Flight::new).collect();
    if !timing.warmup.is_zero() {
        warm_up(&mut flights, timing, observer)?;
    }
    for flight in &mut flights {
        let load = flight.direction.load.clone();
        flight
            .direction
            .receiver
            .iter_mut()
            .try_for_each(|party| party.participant.start(&load))?;
    }
    if timing.warmup.is_zero() {
        flights.iter().for_each(|flight| observer.started(&flight.run));
    }
    for flight in &mut flights {
        let load = flight.direction.load.clone();
        flight.run.started = Some(humantime::format_rfc3339_millis(SystemTime::now()).to_string());
        flight.direction.sender.iter_mut().try_for_each(|party| party.participant.start(&load))?;
    }

    let started = Instant::now();
    let time = flights[0].direction.load.time;
    // A receiver that is alone has no sender to end the run.
    let own_deadline = time.filter(|_| flights[0].direction.sender.is_none());
    let mut boundary = timing.interval;
    let was_interrupted = loop {
        let until = own_deadline.map_or(boundary, |deadline| deadline.min(boundary));
        thread::park_timeout(until.saturating_sub(started.elapsed()).min(TICK));
        let elapsed = started.elapsed();
        let is_over =
            look(&mut flights) || own_deadline.is_some_and(|deadline| elapsed >= deadline);
        if is_over || signal::received().is_some() {
            break !is_over;
        }
        if elapsed >= boundary {
            // The last interval waits for the final counts.
            if time.is_none_or(|time| elapsed + timing.interval.mul_f64(SLIVER) < time) {
                for flight in &mut flights {
                    let interval = flight.series.add(flight.sample(elapsed.as_secs_f64()));
                    observer.interval(&flight.run, &interval);
                }
            }
            boundary =
                timing.interval.mul_f64(elapsed.div_duration_f64(timing.interval).floor() + 1.0);
        }
    };
    let elapsed = started.elapsed();
    let sent: Vec<_> = flights
        .iter_mut()
        .map(|flight| finish(&mut flight.direction.sender, &mut flight.errors))
        .collect();
    let land = |(flight, sent): (Flight<'_>, _)| {
        flight.land(sent, elapsed, was_interrupted, timing, observer)
    };
    Ok(flights.into_iter().zip(sent).map(land).collect())
}

/// Samples every end, and returns whether the trial is over.
fn look(flights: &mut [Flight<'_>]) -> bool {
    signal::notice_closed_output();
    flights.iter_mut().for_each(Flight::look);
    flights.iter().filter(|flight| flight.run.role != Role::Load).all(|flight| flight.is_over)
}

/// Senders send packets that no receiver counts. A receiver that is alone lets its first ones go by.
fn warm_up(flights: &mut [Flight<'_>], timing: Timing, observer: &mut dyn Observer) -> Result<()> {
    for flight in &mut *flights {
        let Direction { load, sender, receiver, .. } = &mut *flight.direction;
        let load = Load {
            run: !load.run,
            is_warmup: true,
            time: Some(timing.warmup),
            count: None,
            ..*load
        };
        sender
            .iter_mut()
            .chain(receiver)
            .take(1)
            .try_for_each(|party| party.participant.start(&load))?;
        observer.started(&flight.run);
    }
    for flight in flights {
        let Direction { load, sender, receiver, .. } = &mut *flight.direction;
        let is_alone = sender.is_none();
        let Some(Party { participant, .. }) = sender.as_mut().or(receiver.as_mut()) else {
            continue;
        };
        let mut until = |patience, is_done: fn(Progress) -> bool| {
            signal::wait_for(patience, || {
                participant.progress().map(|progress| is_done(progress).then_some(()))
            })
        };
        if is_alone {
            until(load.time.unwrap_or(Duration::MAX), |now| {
                now.is_over || now.counts.is_some_and(|counts| counts.packets > 0)
            })?;
        }
        until(if is_alone { timing.warmup } else { Duration::MAX }, |now| now.is_over)?;
        let outcome = participant.finish()?;
        if let Some(why) = outcome.notes.last().filter(|_| outcome.has_failed) {
            return Err(Error::new(format!("the warm-up failed: {}", why.message)));
        }
    }
    Ok(())
}

/// A direction while it runs.
struct Flight<'a> {
    direction: &'a mut Direction,
    run: Run,
    series: Series,
    sent: Option<Counts>,
    received: Option<Counts>,
    is_over: bool,
    errors: Vec<Error>,
}

impl<'a> Flight<'a> {
    fn new(direction: &'a mut Direction) -> Self {
        let mut run = direction.heading.clone();
        let opened = |party: &Option<Party>| {
            party.as_ref().map(|party| on_system(party.participant.opened().clone(), party))
        };
        attach(&mut run, opened(&direction.sender), opened(&direction.receiver));
        let series = Series::new(run.sender.as_ref().is_some_and(|end| end.transactions.is_some()));
        Self {
            direction,
            run,
            series,
            sent: None,
            received: None,
            is_over: false,
            errors: Vec::new(),
        }
    }

    fn look(&mut self) {
        let ends = [
            (&mut self.direction.sender, &mut self.sent),
            (&mut self.direction.receiver, &mut self.received),
        ];
        for (party, counts) in ends {
            let progress = party
                .as_mut()
                .map(|party| party.participant.progress())
                .transpose()
                .unwrap_or_else(|error| {
                    self.errors.push(error);
                    Some(Progress { counts: None, is_over: true })
                });
            *counts = progress.as_ref().and_then(|progress| progress.counts);
            self.is_over |= progress.is_some_and(|progress| progress.is_over);
        }
    }

    fn sample(&self, seconds: f64) -> Sample {
        Sample { seconds, sent: self.sent, received: self.received }
    }

    /// Waits until `expected` packets are accounted for, or none has come for the drain time.
    fn drain(&mut self, expected: u64, patience: Duration) {
        let Some(Party { participant, .. }) = &mut self.direction.receiver else { return };
        let (started, mut last_change, mut arrived) = (Instant::now(), Instant::now(), 0);
        while let Ok(Progress { counts, is_over: false }) = participant.progress() {
            match counts {
                Some(counts) if counts.packets.saturating_add(counts.dropped) >= expected => return,
                Some(counts) if counts.packets != arrived => {
                    (arrived, last_change) = (counts.packets, Instant::now())
                }
                Some(_) if last_change.elapsed() >= patience => return,
                _ if started.elapsed() >= patience.saturating_mul(10) => return,
                _ => {}
            }
            thread::sleep((started.elapsed() / 4).clamp(Duration::from_millis(1), TICK));
        }
    }

    fn land(
        mut self,
        sent: Option<Outcome>,
        elapsed: Duration,
        was_interrupted: bool,
        timing: Timing,
        observer: &mut dyn Observer,
    ) -> Run {
        if let Some(expected) = sent.as_ref().and_then(|sent| sent.end.packets) {
            self.drain(expected, timing.drain);
        }
        let mut received = finish(&mut self.direction.receiver, &mut self.errors);
        let mut run = Run { started: self.run.started.clone(), ..self.direction.heading.clone() };
        if let (Some(sent), Some(received)) = (&sent, &mut received) {
            run.notes.extend(reconcile(&sent.end, received));
            run.ledger = ledger::balance(sent, received);
        }
        let has_failed = !self.errors.is_empty()
            || sent.iter().chain(&received).any(|outcome| outcome.has_failed);
        run.status = match (has_failed, was_interrupted && self.direction.sender.is_some()) {
            (true, _) => Status::Failed,
            (false, true) => Status::Interrupted,
            (false, false) => Status::Complete,
        };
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
        if run.has_note("split-streams") {
            run.intervals.iter_mut().for_each(|interval| interval.lost = None); // one worker's gap was another's packet
        }
        run.notes.extend(self.errors.first().map(|error| Note::new("end-lost", error)));
        run
    }
}

/// The end's outcome. One that cannot be had leaves the set-up, without figures.
fn finish(party: &mut Option<Party>, errors: &mut Vec<Error>) -> Option<Outcome> {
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

fn attach(run: &mut Run, sent: Option<Outcome>, received: Option<Outcome>) {
    let both = sent.is_some() && received.is_some();
    for (side, outcome, end) in
        [("sender", sent, &mut run.sender), ("receiver", received, &mut run.receiver)]
    {
        let Some(outcome) = outcome else { continue };
        let named = |note: Note| {
            if both { Note { message: format!("{side}: {}", note.message), ..note } } else { note }
        };
        run.notes.extend(outcome.notes.into_iter().map(named));
        *end = Some(outcome.end);
    }
}

/// With the sender's count, loss is exact, the tail included, and the rate is over the time of sending.
fn reconcile(sent: &End, received: &mut Outcome) -> Option<Note> {
    received.notes.retain(|note| note.code != "joined-late");
    let (packets, arrived) = (sent.packets?, received.end.packets?);
    received.end.lost = Some(packets.saturating_sub(arrived));
    // A queue that drains after the sender has stopped must not raise the rate. The span of a few
    // packets is too coarse to go by.
    let span = received.end.seconds.filter(|_| arrived >= 1000).unwrap_or(0.0);
    received.end.set_seconds(sent.seconds?.max(span));
    match arrived {
        0 if packets > 0 => Some(Note::new(
            "nothing-received",
            "no packet arrived; check the firewalls on the way, for this UDP port",
        )),
        _ if arrived > packets => Some(Note::new(
            "count-mismatch",
            format!("{arrived} packets arrived, and the sender could confirm only {packets}"),
        )),
        _ => None,
    }
}

fn metric(sent: Option<&Outcome>, received: Option<&Outcome>) -> Option<Metric> {
    let rate = |name, end: &End| {
        end.pps.or((end.packets == Some(0)).then_some(0.0)).map(|pps| Metric::higher(name, pps))
    };
    let own = received.into_iter().chain(sent).find_map(|outcome| outcome.metric.clone());
    own.or_else(|| {
        received.map_or_else(
            || rate("sent_pps", &sent?.end),
            |received| rate("received_pps", &received.end),
        )
    })
}

fn totals(outcome: &Outcome) -> Option<Counts> {
    let end = &outcome.end;
    Some(Counts {
        packets: end.packets?,
        bytes: end.bytes?,
        dropped: end.dropped.unwrap_or(0),
        gaps: end.lost.unwrap_or(0),
        foreign: end.foreign.unwrap_or(0),
        transactions: end.transactions.unwrap_or(0),
    })
}
