//! All that a procedure knows of the network and of time.

use std::time::{Duration, Instant};

use crate::plan::{Stage, TestPlan};
use crate::runner::{Event, TrialResult};
use results::error::{Error, Result};
use results::record::{Note, NoteCode, Status, System, Trial};

pub trait Trials {
    /// Sets `plan` up, in place of what was open.
    fn open(&mut self, plan: &TestPlan, purpose: Purpose) -> Result<()>;

    /// Runs the open plan as it is, and shows its progress. There is a result for each flow.
    fn measure(&mut self) -> Result<Vec<TrialResult>>;

    /// Runs `stage` on what is open, and returns the first flow's result, whatever its status.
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
            Some(counts) => Ok((result, counts)),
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
            Self::Error(error) => result.failures.push(Note::new(NoteCode::SetUpFailed, error)),
        }
    }
}

/// Lets one trial stand for many, by leaving out what says only how that one went.
pub fn generalise(result: &mut TrialResult) {
    use NoteCode::*;
    let of_one_trial = [ReceiverStalled, RateNotReached, SenderDropped, ReceiverOverrun, Foreign];
    result.record.notes.retain(|note| !of_one_trial.contains(&note.code));
}
