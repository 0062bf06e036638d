//! Runs the directions of a trial together, samples them, and turns each into a run.

use std::thread;
use std::time::{Duration, Instant, SystemTime};

use super::ends::{Participant, Progress};
use super::flight::{Flight, finish};
use super::plan::Load;
use super::profiling::Profiling;
use crate::error::{Error, Result};
use crate::record::{Interval, Role, Run};
use crate::sys::signal;

/// How often the ends are looked at. Each look costs some worker's core a few microseconds.
pub(super) const TICK: Duration = Duration::from_millis(100);
/// An interval this much shorter than the rest is too short to show.
pub(super) const SLIVER: f64 = 0.1;
/// A background load gets this long to fill the path's queues before anything is timed.
const LOAD_LEAD: Duration = Duration::from_millis(500);

/// Sees a trial as it happens.
pub trait Observer {
    /// The run has its ends' set-up and no figures.
    fn started(&mut self, run: &Run);
    fn interval(&mut self, run: &Run, interval: &Interval);
}

/// For trials that are only a step on the way to a run.
pub struct Unobserved;

impl Observer for Unobserved {
    fn started(&mut self, _: &Run) {}
    fn interval(&mut self, _: &Run, _: &Interval) {}
}

/// One end of a direction, and the index of its system.
pub struct Party {
    pub system: usize,
    pub participant: Box<dyn Participant>,
}

impl Party {
    /// This host is a document's first system.
    pub(super) fn is_local(&self) -> bool {
        self.system == 0
    }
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
    /// No trial begins before this.
    pub start_at: Option<SystemTime>,
}

/// Sleeps until `moment` by the wall clock, or until a signal comes.
pub fn sleep_until(moment: SystemTime) {
    while let (Ok(left), None) = (moment.duration_since(SystemTime::now()), signal::received()) {
        thread::sleep(left.min(TICK));
    }
}

/// Warms up, then measures. An error means that nothing was measured.
pub fn run(
    directions: &mut [Direction],
    timing: Timing,
    wants_profile: bool,
    observer: &mut dyn Observer,
) -> Result<Vec<Run>> {
    let mut flights: Vec<_> = directions.iter_mut().map(Flight::new).collect();
    let mut profiling = Profiling::prepare(wants_profile);
    if let Some(moment) = timing.start_at {
        sleep_until(moment);
    }
    if !timing.warmup.is_zero() {
        warm_up(&mut flights, timing, observer)?;
    }
    profiling.start();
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
    let (loads, mut in_order): (Vec<_>, Vec<_>) =
        flights.iter_mut().partition(|flight| flight.run.role == Role::Load);
    for load in loads {
        load.take_off()?;
        sleep_until(SystemTime::now() + LOAD_LEAD);
    }
    // A peer is asked first, while nothing from here crowds out the request.
    in_order.sort_by_key(|flight| flight.direction.sender.as_ref().is_some_and(Party::is_local));
    in_order.into_iter().try_for_each(Flight::take_off)?;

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
        profiling.collect();
        if is_over || signal::received().is_some() {
            break !is_over;
        }
        if elapsed >= boundary {
            // The last interval waits for the final counts.
            if time.is_none_or(|time| elapsed + timing.interval.mul_f64(SLIVER) < time) {
                for flight in &mut flights {
                    let interval = flight.series.add(flight.sample());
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
    let ran_alone = flights.len() == 1;
    let land = |(flight, sent): (Flight<'_>, _)| {
        flight.land(sent, ran_alone, elapsed, was_interrupted, timing, observer)
    };
    let mut runs: Vec<_> = flights.into_iter().zip(sent).map(land).collect();
    profiling.finish(&mut runs);
    Ok(runs)
}

/// Samples every end, and returns whether the trial is over.
fn look(flights: &mut [Flight<'_>]) -> bool {
    signal::notice_closed_output();
    // The local ends go first, so that no wait for a peer comes between them and the clock.
    flights.iter_mut().for_each(Flight::look_here);
    flights.iter_mut().for_each(Flight::look_there);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trial::ends::{Counts, Outcome};

    /// Counts a packet a millisecond, and takes `delay` to say so.
    struct Ticker {
        delay: Duration,
        started: Instant,
        opened: Outcome,
    }

    impl Participant for Ticker {
        fn opened(&self) -> &Outcome {
            &self.opened
        }

        fn start(&mut self, _: &Load) -> Result<()> {
            thread::sleep(self.delay);
            self.started = Instant::now();
            Ok(())
        }

        fn progress(&mut self) -> Result<Progress> {
            thread::sleep(self.delay);
            let packets = self.started.elapsed().as_millis() as u64;
            let counts = Some(Counts { packets, ..Counts::default() });
            Ok(Progress { counts, is_over: packets > 1200 })
        }

        fn finish(&mut self) -> Result<Outcome> {
            Ok(Outcome::default())
        }
    }

    #[test]
    fn a_slow_peer_does_not_skew_the_local_intervals() {
        let mut directions = [(0, 0), (1, 400), (0, 0)].map(|(system, delay_ms)| {
            let (delay, started) = (Duration::from_millis(delay_ms), Instant::now());
            let participant = Box::new(Ticker { delay, started, opened: Outcome::default() });
            let (heading, load) = (Run::default(), Load::new(None, None, None));
            Direction { heading, load, sender: Some(Party { system, participant }), receiver: None }
        });
        let timing = Timing { warmup: Duration::ZERO, interval: TICK, drain: TICK, start_at: None };
        let runs = run(&mut directions, timing, false, &mut Unobserved).unwrap();
        for first in [&runs[0].intervals[0], &runs[2].intervals[0]] {
            assert!((first.sent.unwrap() as f64 - 1e3 * first.seconds).abs() < 200.0, "{first:?}");
        }
    }
}
