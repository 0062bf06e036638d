//! All that a procedure knows of the network and of time.

use std::time::{Duration, Instant};

use crate::measure::search::was_queued;
use crate::plan::{Stage, TestPlan};
use crate::runner::{Event, TrialResult};
use results::error::{Error, Result};
use results::record::{Note, NoteCode, Status, System, Trial};

pub trait Trials {
    /// Sets `plan` up, in place of what was open.
    fn open(&mut self, plan: &TestPlan, purpose: Purpose) -> Result<()>;

    /// Runs the open plan as it is, and shows its progress. There is a result for each flow.
    fn measure(&mut self) -> Result<Vec<TrialResult>>;

    /// Runs `stage` on what is open, and returns the first flow's result, whatever its status. Of a
    /// trial in both directions, it returns the worse.
    fn attempt(&mut self, stage: &Stage) -> Result<TrialResult>;

    /// The hosts that a result's ends refer to.
    fn systems(&self) -> &[System];

    fn now(&self) -> Instant;

    /// Returns early if the command is cancelled.
    fn sleep(&mut self, time: Duration);

    fn is_cancelled(&self) -> bool;

    fn show(&mut self, event: Event<'_>);

    /// As [`Self::attempt`], for a trial that has to be complete.
    fn run(&mut self, stage: &Stage) -> Result<TrialResult, Stop> {
        if self.is_cancelled() {
            return Err(Stop::Interrupted);
        }
        match self.attempt(stage)? {
            result if result.status == Status::Complete => Ok(result),
            result => Err(Stop::CutShort(result.into())),
        }
    }

    /// As [`Self::run`], for a trial that has to have both ends' counts.
    fn count(&mut self, stage: &Stage) -> Result<(TrialResult, Trial), Stop> {
        let result = self.run(stage)?;
        match result.counts() {
            Some(counts) => {
                let evidence = result.evidence(self.systems());
                let tester_dropped = evidence.testers_drops(result.parameters.path.as_ref());
                Ok((result, Trial { tester_dropped, ..counts }))
            }
            None => Err(Stop::CutShort(result.into())),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Its figures go into the result. It waits for `--start-at`, and is profiled on request.
    Measurement,
    /// It only decides how to measure, and more follows it at once.
    Probe,
}

/// Why a procedure cannot go on.
#[derive(Debug)]
pub enum Stop {
    /// This trial failed, or was interrupted.
    CutShort(Box<TrialResult>),
    /// The command was cancelled between two trials.
    Interrupted,
    /// A trial could not be set up or started.
    Error(Error),
    /// The trials were complete, and show this failure.
    Failed(Note),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl Stop {
    pub fn is_interrupt(&self) -> bool {
        match self {
            Self::CutShort(trial) => trial.status == Status::Interrupted,
            other => matches!(other, Self::Interrupted),
        }
    }

    /// Gives this ending to what the earlier trials have found.
    pub fn end(self, result: &mut TrialResult) {
        result.status = if self.is_interrupt() { Status::Interrupted } else { Status::Failed };
        match self {
            Self::CutShort(trial) => result.failures.extend(trial.failures),
            Self::Interrupted => {}
            Self::Failed(note) => result.failures.push(note),
            Self::Error(error) => result.failures.push(Note::new(NoteCode::SetUpFailed, error)),
        }
    }
}

/// A load passes only if both directions carry it, and proves only what both have offered. The
/// latency is the higher one.
pub fn worse_direction(mut results: Vec<TrialResult>) -> TrialResult {
    let counts =
        [0, 1].map(|i| results[i].counts().filter(|_| results[i].status == Status::Complete));
    let [forward, reverse] = counts.map(|trial| {
        trial.map_or((true, f64::MAX, 0.0), |trial| {
            (was_queued(&trial), trial.loss_ratio(), -trial.received_pps)
        })
    });
    let worse = usize::from(reverse > forward);
    let other_pps = counts[1 - worse].map(|trial| trial.offered_pps());
    let latencies = results.iter_mut().filter_map(|result| result.latency.take());
    let latency = latencies.max_by_key(|latency| latency.mean_ns);
    TrialResult { other_pps, latency, ..results.swap_remove(worse) }
}

/// Lets one trial stand for many, by leaving out what says only how that one went.
pub fn generalise(result: &mut TrialResult) {
    use NoteCode::*;
    let of_one_trial = [ReceiverStalled, RateNotReached, SenderDropped, ReceiverOverrun, Foreign];
    result.record.notes.retain(|note| !of_one_trial.contains(&note.code));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::search::fell_short;
    use crate::plan::Procedure;
    use crate::procedure::scripted::{Device, plan};

    fn worse(devices: [Device; 2]) -> TrialResult {
        let plan = plan(Procedure::Single, Some(10e3));
        let run = |mut device: Device| {
            device.open(&plan, Purpose::Measurement).unwrap();
            device.measure().unwrap().remove(0)
        };
        worse_direction(devices.map(run).into())
    }

    #[test]
    fn a_little_loss_one_way_hides_no_queue_and_no_stall_the_other_way() {
        let lossy = || Device { loss: 0.001, ..Device::new() };
        let worse = |devices| worse(devices).counts().unwrap();
        assert!(was_queued(&worse([
            lossy(),
            Device { shaper: Some((5e3, 1e6)), ..Device::new() }
        ])));
        let trial = worse([Device { stalled: |_| 0.5, ..Device::new() }, lossy()]);
        assert_eq!((trial.received, trial.received_pps, fell_short(&trial)), (9990, 4995.0, true));
    }

    #[test]
    fn the_latency_is_the_slower_directions() {
        // A scripted device's latency is a microsecond for each earlier stage.
        let stages = vec![plan(Procedure::Single, None).stage(); 7];
        let result = worse([Device::new(), Device { stages, ..Device::new() }]);
        assert_eq!(result.latency.unwrap().mean_ns, Some(7000));
    }
}
