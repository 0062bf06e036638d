//! The highest rate that a path carries: many trials, in one run.

use super::diagnosis;
use super::two_sided::TwoSided;
use super::{Campaign, Case};
use crate::error::Result;
use crate::measure::search::{MAX_TRIALS, RateSearch};
use crate::measure::units::{percent, si};
use crate::record::{
    Goal, LimitedBy, Metric, MetricName, Note, NoteCode, Run, Search, Status, TestKind, Trial,
};
use crate::trial::drive::{self, Unobserved};
use crate::trial::plan::Load;

/// Notes that say how one trial went, and not what was set up.
const OF_ONE_TRIAL: [NoteCode; 4] = [
    NoteCode::RateNotReached,
    NoteCode::SenderDropped,
    NoteCode::ReceiverOverrun,
    NoteCode::Foreign,
];

pub struct Searching<'a> {
    /// Its time is a trial's, and its rate the ceiling.
    pub case: TwoSided<'a>,
    pub max_loss: f64,
    pub trials_a_load: usize,
    /// Is told of each trial, and of about how many are left.
    pub progress: &'a dyn Fn(&[Trial], usize),
}

impl Case for Searching<'_> {
    fn heading(&self) -> Run {
        let mut run = Run { test: TestKind::Search, ..self.case.heading() };
        run.parameters.max_loss = Some(self.max_loss);
        run.parameters.trials = Some(self.trials_a_load as u32);
        run
    }

    fn is_optional(&self) -> bool {
        self.case.is_optional()
    }

    fn run(&self, heading: Run, campaign: &mut Campaign<'_>) -> Result<Vec<Run>> {
        diagnosis::measure(&self.case, campaign, |engines, campaign| {
            self.search(&self.case.with_engines(engines), &heading, campaign)
        })
    }
}

impl Searching<'_> {
    /// Opens the ends once, for all trials.
    fn search(
        &self,
        case: &TwoSided<'_>,
        heading: &Run,
        campaign: &mut Campaign<'_>,
    ) -> Result<Vec<Run>> {
        let mut directions = case.open(heading, campaign)?;
        case.peer.warm_up(&mut directions, campaign)?;
        let (ceiling, timing) = (directions[0].load.pps, case.peer.timing(campaign));
        let mut measure = |pps| {
            directions[0].load = Load { run: fastrand::u32(..), pps, ..directions[0].load };
            drive::run(&mut directions, timing, campaign.wants_profile, &mut Unobserved)
                .map(|mut runs| runs.swap_remove(0))
        };
        let mut runs = vec![measure(ceiling)?];
        let Some(first) = as_trial(&runs[0], ceiling) else { return Ok(runs) };

        let mut search =
            RateSearch::new(self.max_loss, self.trials_a_load, first, ceiling.is_some());
        let mut cut_short = None;
        loop {
            (self.progress)(&search.trials, search.trials_left());
            let Some(pps) = search.next() else { break };
            let run = measure(Some(pps)).unwrap_or_else(|error| Run {
                notes: vec![Note::new(NoteCode::SetUpFailed, error)],
                ..heading.clone()
            });
            match as_trial(&run, Some(pps)) {
                Some(trial) => search.trials.push(trial),
                None => {
                    cut_short = Some(run);
                    break;
                }
            }
            runs.push(run);
        }
        Ok(vec![conclude(search, runs, cut_short)])
    }
}

/// `None` unless the run is complete. Without an asked rate, the load is what the generator gave.
fn as_trial(run: &Run, asked: Option<f64>) -> Option<Trial> {
    let (sender, receiver) = (run.sender.as_ref()?, run.receiver.as_ref()?);
    let (offered, seconds) = (sender.packets?.saturating_add(sender.dropped?), sender.seconds?);
    let trial = Trial {
        pps: asked.unwrap_or(offered as f64 / seconds),
        seconds,
        offered,
        received: receiver.packets?,
        received_pps: receiver.pps?,
    };
    (run.status == Status::Complete && trial.pps.is_normal()).then_some(trial)
}

/// The search as one run. Its ends are those of the trial that gave the result.
fn conclude(search: RateSearch, mut runs: Vec<Run>, cut_short: Option<Run>) -> Run {
    let goals = search.goals();
    let headline = goals.last().cloned().unwrap_or_default();
    let typical = headline.lower_pps.and_then(|pps| search.typical_trial(pps, headline.max_loss));
    let started = runs[0].started.clone();
    let mut run = Run { started, intervals: Vec::new(), ..runs.swap_remove(typical.unwrap_or(0)) };
    run.notes.retain(|note| !OF_ONE_TRIAL.contains(&note.code));
    let found_none = headline.limited_by.as_ref().map(|_| 0.0);
    run.metric = headline.pps.or(found_none).map(|pps| Metric::higher(MetricName::MaxLossPps, pps));
    match cut_short {
        Some(last) => {
            run.status = if last.status == Status::Interrupted {
                Status::Interrupted
            } else {
                Status::Failed
            };
            run.notes.extend(last.notes.into_iter().filter(Note::is_failure));
        }
        None => run.notes.extend(goals.iter().filter_map(remark)),
    }
    Run { search: Some(Search { goals, trials: search.trials }), ..run }
}

fn remark(goal: &Goal) -> Option<Note> {
    let at = format!("at {} loss", percent(goal.max_loss));
    Some(match (&goal.limited_by, goal.upper_pps.filter(|_| goal.pps.is_none())) {
        (None, _) => Note::new(
            NoteCode::NotConverged,
            format!(
                "{at}, {MAX_TRIALS} trials were too noisy to close in, so the rate is a lower bound; try a longer -t"
            ),
        ),
        (Some(_), Some(lowest)) => Note::new(
            NoteCode::NoRatePassed,
            format!(
                "{at}, not even {} passed; the path loses packets at any rate",
                si(lowest, "pps")
            ),
        ),
        (Some(LimitedBy::Generator), _) => Note::new(
            NoteCode::GeneratorLimited,
            format!(
                "{at}, the generator was the limit and not the path: its CPUs, or its own NIC or shaper holding it back; tx with a higher --pps says which"
            ),
        ),
        (Some(LimitedBy::Ceiling), _) => Note::new(
            NoteCode::CeilingReached,
            format!("{at}, the rate given as the ceiling was the limit and not the path"),
        ),
        _ => return None,
    })
}
