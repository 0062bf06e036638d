//! One test from its plan to its runs: the choice of engines, its procedure, and a second try.

use super::fastest::Choice;
use super::limits::{self, FoundLimits};
use super::trials::{Purpose, Stop, Trials};
use super::{diagnosis, rfc2544, search, sustain, tracking};
use crate::plan::{Procedure, TestPlan};
use crate::runner::TrialResult;
use results::error::{Error, Result};
use results::record::{LimitKind, NoteCode, Parameters, Role, Run};

/// A link that goes down this early in a test may be resetting after the test before.
const LATE_RESET_SECONDS: f64 = 2.0;

pub struct Test<'a> {
    pub plan: &'a TestPlan,
    has_variants: bool,
    /// Every repeat keeps the engines that the first has chosen.
    choice: Option<Choice>,
}

impl<'a> Test<'a> {
    pub fn new(plan: &'a TestPlan, has_variants: bool) -> Self {
        Self { plan, has_variants, choice: None }
    }

    /// One repeat. It has no runs if it was cancelled before it had figures, and an error means
    /// that nothing was measured. `follows_another` says that a test has just ended in order.
    pub fn run(
        &mut self,
        follows_another: bool,
        found: &mut FoundLimits,
        trials: &mut dyn Trials,
    ) -> Result<Vec<Run>> {
        let plan = match self.choose(trials) {
            Err(_) if trials.is_cancelled() => return Ok(Vec::new()),
            chosen => chosen?,
        };
        let mut measure = |trials: &mut dyn Trials| {
            diagnosis::measure(plan, trials, |plan, trials| once(plan, found, trials))
        };
        let mut results = measure(trials)?;
        // Some drivers reset the link a moment after a test has closed its sockets.
        if follows_another
            && results.iter().any(has_lost_link_early)
            && !trials.is_cancelled()
            && let Ok(repeated) = measure(trials)
        {
            results = repeated;
            let message = "the link went down just after the test before, so this one was repeated";
            results.iter_mut().for_each(|result| result.note(NoteCode::LinkReset, message));
        }
        Ok(results.into_iter().map(|result| self.record(result)).collect())
    }

    /// The plan with its engines chosen.
    pub fn choose(&mut self, trials: &mut dyn Trials) -> Result<&TestPlan> {
        let choice = match self.choice.take() {
            Some(choice) => choice,
            None => Choice::make(self.plan, self.has_variants, trials)?,
        };
        Ok(&self.choice.insert(choice).plan)
    }

    /// `result` is of the plan that [`Self::choose`] returned.
    pub fn record(&self, mut result: TrialResult) -> Run {
        if let Some(choice) = self.choice.as_ref().filter(|_| result.role != Role::Load) {
            choice.record(&mut result);
            // What was asked, so that runs match whatever a procedure has varied.
            let Parameters { variant, limit, .. } = std::mem::take(&mut result.parameters);
            result.parameters = Parameters { variant, limit, ..self.plan.parameters() };
        }
        let mut run = result.into_run();
        if run.parameters.overload.is_some() {
            // The test is meant to cause these.
            let expected = [NoteCode::ReceiverOverrun, NoteCode::ReceiverStalled];
            run.notes.retain(|note| !expected.contains(&note.code));
        }
        run
    }
}

fn once(
    plan: &TestPlan,
    found: &mut FoundLimits,
    trials: &mut dyn Trials,
) -> Result<Vec<TrialResult>> {
    let outcome = match &plan.procedure {
        Procedure::Single => {
            return trials.open(plan, Purpose::Measurement).and_then(|()| trials.measure());
        }
        Procedure::Search(goal) => search::run(*goal, plan, trials),
        Procedure::Limit(_) if plan.opens_flows() => match tracking::run(plan, found, trials) {
            Ok(both) => return Ok(both.into()),
            Err(stop) => Err(stop),
        },
        Procedure::Limit(LimitKind::Sustained) => sustain::run(plan, found, trials),
        Procedure::Limit(kind) => limits::run(kind, plan, found, trials),
        Procedure::Rfc2544(timings) => rfc2544::run(*timings, plan, trials),
    };
    match outcome {
        Ok(result) => Ok(vec![result]),
        Err(Stop::CutShort(trial)) => Ok(vec![TrialResult { metric: None, ..*trial }]),
        Err(Stop::Interrupted) => Ok(Vec::new()),
        Err(Stop::Error(error)) => Err(error),
        Err(Stop::Failed(note)) => Err(Error::new(note.message)),
    }
}

fn has_lost_link_early(result: &TrialResult) -> bool {
    let seconds = result.sender.as_ref().and_then(|sender| sender.end.seconds);
    result.has_failure(&[NoteCode::LinkLost])
        && seconds.is_some_and(|seconds| seconds < LATE_RESET_SECONDS)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::procedure::scripted::{Device, plan};
    use results::record::Status;

    #[test]
    fn a_test_that_a_late_link_reset_hits_is_repeated_once() {
        let plan = plan(Procedure::Single, Some(1000.0));
        for (follows_another, failing, status, stages) in [
            (true, 0..1, Status::Complete, 2),
            (true, 0..2, Status::Failed, 2),
            (false, 0..1, Status::Failed, 1),
        ] {
            let mut device =
                Device { failing: Some((failing, NoteCode::LinkLost)), ..Device::new() };
            let runs =
                Test::new(&plan, false).run(follows_another, &mut FoundLimits::new(), &mut device);
            let run = runs.unwrap().remove(0);
            assert_eq!((&run.status, device.stages.len()), (&status, stages));
            assert_eq!(run.has_note(NoteCode::LinkReset), follows_another);
        }
    }
}
