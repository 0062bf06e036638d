//! The highest rate that a path carries: many trials, in one run.

use super::state::Experiment;
use crate::error::{Error, Result};
use crate::measure::search::{MAX_TRIALS, RateSearch};
use crate::measure::units::{percent, si};
use crate::plan::{SearchPlan, Stage};
use crate::record::{
    Goal, Ledger, LimitedBy, Metric, MetricName, Note, NoteCode, PathKind, Run, Search, Status,
    Trial,
};
use crate::runner::{Event, Flow};

/// Notes that say how one trial went, and not what was set up.
pub(super) const OF_ONE_TRIAL: [NoteCode; 5] = [
    NoteCode::ReceiverStalled,
    NoteCode::RateNotReached,
    NoteCode::SenderDropped,
    NoteCode::ReceiverOverrun,
    NoteCode::Foreign,
];

/// `flows` has one flow, which stays open for all trials. The first trial is at the ceiling.
pub fn run(plan: SearchPlan, flows: &mut [Flow], experiment: &mut Experiment<'_>) -> Result<Run> {
    find(plan, flows, |flows, search| {
        if let Some(search) = search {
            let left = search.trials_left();
            (experiment.events)(Event::SearchProgress { trials: &search.trials, left });
        }
        experiment.run_quietly(flows, experiment.options.profile)
    })
}

/// As [`run`], where `measure` runs each trial. After the first, it gets the search so far.
pub(super) fn find(
    plan: SearchPlan,
    flows: &mut [Flow],
    mut measure: impl FnMut(&mut [Flow], Option<&RateSearch>) -> Result<Run>,
) -> Result<Run> {
    let ceiling = flows[0].stage.rate;
    let first = measure(flows, None)?;
    let Some(trial) = as_trial(&first, ceiling) else { return Ok(first) };
    let mut search =
        RateSearch::new(plan.max_loss, plan.trials_per_rate as usize, trial, ceiling.is_some());
    let mut runs = vec![first];
    loop {
        let Some(pps) = search.next() else { return Ok(conclude(search, runs, None)) };
        flows[0].stage =
            Stage { rate: Some(pps), run: flows[0].plan.stage().run, ..flows[0].stage };
        let run = measure(flows, Some(&search)).unwrap_or_else(failed);
        let Some(trial) = as_trial(&run, Some(pps)) else {
            return Ok(conclude(search, runs, Some(run)));
        };
        search.trials.push(trial);
        runs.push(run);
    }
}

/// A trial that could not be started.
pub(super) fn failed(error: Error) -> Run {
    let notes = vec![Note::new(NoteCode::SetUpFailed, error)];
    Run { status: Status::Failed, notes, ..Run::default() }
}

/// Gives a test of many trials the ending of the trial that cut it short.
pub(super) fn end_with(run: &mut Run, last: Run) {
    run.status = if last.status == Status::Interrupted { last.status } else { Status::Failed };
    run.notes.extend(last.notes.into_iter().filter(Note::is_failure));
}

/// Whether a trial between two ports lost packets only in this host.
pub(super) fn is_testers_loss(run: &Run) -> bool {
    let is_own = |it: &Ledger| it.received < it.offered && it.on_path() == 0;
    run.parameters.path == Some(PathKind::TwoPorts) && run.ledger.as_ref().is_some_and(is_own)
}

/// `None` unless the run is complete. Without an asked rate, the load is what the generator gave.
pub(super) fn as_trial(run: &Run, asked: Option<f64>) -> Option<Trial> {
    let sender = run.sender.as_ref()?;
    let receiver = run.receiver.as_ref()?;
    let offered = sender.packets?.saturating_add(sender.dropped?);
    let seconds = sender.seconds?;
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
    let mut goals = search.goals();
    let mut notes = Vec::from_iter(goals.iter().filter_map(remark));
    for goal in goals.iter_mut().filter(|goal| goal.limited_by == Some(LimitedBy::Path)) {
        let at_bound =
            search.trials.iter().zip(&runs).filter(|(it, _)| Some(it.pps) == goal.upper_pps);
        let lossy = Vec::from_iter(at_bound.filter(|(it, _)| it.received < it.offered));
        if !lossy.is_empty() && lossy.iter().all(|(_, run)| is_testers_loss(run)) {
            goal.limited_by = Some(LimitedBy::Generator);
            let message = format!(
                "at {} loss, this host dropped the packets and the device did not, so it may carry \
                 more; try --rx-engine xdp-count, or more queues",
                percent(goal.max_loss)
            );
            notes.push(Note::new(NoteCode::TesterDropped, message));
        }
    }
    let headline = goals.last().cloned().unwrap_or_default();
    let typical = search.trials.iter().position(|trial| Some(trial.received_pps) == headline.pps);
    let started = runs[0].started.clone();
    let mut run = Run { started, intervals: Vec::new(), ..runs.swap_remove(typical.unwrap_or(0)) };
    run.notes.retain(|note| !OF_ONE_TRIAL.contains(&note.code));
    let found_none = headline.limited_by.as_ref().map(|_| 0.0);
    run.metric = headline.pps.or(found_none).map(|pps| Metric::higher(MetricName::MaxLossPps, pps));
    match cut_short {
        Some(last) => end_with(&mut run, last),
        None => run.notes.extend(notes),
    }
    Run { search: Some(Search { goals, trials: search.trials }), ..run }
}

fn remark(goal: &Goal) -> Option<Note> {
    let at = format!("at {} loss", percent(goal.max_loss));
    Some(match (&goal.limited_by, goal.upper_pps.filter(|_| goal.pps.is_none())) {
        (None, _) => Note::new(
            NoteCode::NotConverged,
            format!(
                "{at}, {MAX_TRIALS} trials were too noisy to converge, so the rate is a lower \
                 bound; try a longer -t"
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
                "{at}, the generator was the limit and not the path: its CPUs, or its own \
                 NIC or shaper holding it back; tx with a higher --pps says which"
            ),
        ),
        (Some(LimitedBy::Ceiling), _) => Note::new(
            NoteCode::CeilingReached,
            format!("{at}, the rate given as the ceiling was the limit and not the path"),
        ),
        _ => return None,
    })
}
