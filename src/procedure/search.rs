//! The highest rate that a path carries: many trials, in one run.

use super::trials::{Purpose, Stop, Trials, generalise};
use crate::measure::search::{Bound, MAX_TRIALS, RateSearch};
use crate::plan::{SearchPlan, Stage, TestPlan};
use crate::runner::{Event, TrialResult};
use results::analysis::cause::{Evidence, Finding, limited_by};
use results::record::{Goal, LimitedBy, Metric, MetricName, Note, NoteCode, Search, Trial};
use results::units::{percent, si};

pub fn run(
    goal: SearchPlan,
    plan: &TestPlan,
    trials: &mut dyn Trials,
) -> Result<TrialResult, Stop> {
    let show = |trials: &mut dyn Trials, search: Option<&RateSearch>| {
        if let Some(search) = search {
            trials
                .show(Event::SearchProgress { trials: &search.trials, left: search.trials_left() });
        }
    };
    find(goal, plan, trials, show).map(|found| found.result)
}

pub struct Found {
    /// Its ends are those of the trial that gave the rate.
    pub result: TrialResult,
    pub pps: Option<f64>,
    /// The trial at the ceiling.
    pub first: Trial,
}

/// Calls `before_trial` with the search so far. What it opens stays open for all trials.
pub fn find(
    goal: SearchPlan,
    plan: &TestPlan,
    trials: &mut dyn Trials,
    mut before_trial: impl FnMut(&mut dyn Trials, Option<&RateSearch>),
) -> Result<Found, Stop> {
    trials.open(plan, Purpose::Measurement)?;
    before_trial(trials, None);
    let (result, first) = trials.count(&plan.stage())?;
    let mut search = RateSearch::new(goal.max_loss, goal.trials_per_rate as usize, first);
    let mut results = vec![result];
    let stop = loop {
        let Some(pps) = search.next() else { break None };
        before_trial(trials, Some(&search));
        match trials.count(&Stage { rate: Some(pps), ..plan.stage() }) {
            Ok((result, trial)) => {
                search.trials.push(trial);
                results.push(result);
            }
            Err(stop) => break Some(stop),
        }
    };

    let judged =
        search.goals().into_iter().map(|(goal, bound)| judge(goal, bound, &results, trials));
    let (goals, notes): (Vec<Goal>, Vec<Option<Note>>) = judged.unzip();
    let headline = goals.last().cloned().unwrap_or_default();
    let typical = search.trials.iter().position(|trial| Some(trial.received_pps) == headline.pps);
    let started = results[0].record.started.take();
    let mut result = results.swap_remove(typical.unwrap_or(0));
    generalise(&mut result);
    result.intervals.clear();
    let value = headline.pps.or(headline.limited_by.map(|_| 0.0));
    result.metric = value.map(|pps| Metric::higher(MetricName::MaxLossPps, pps));
    result.record.started = started;
    result.record.search = Some(Search { goals, trials: search.trials });
    match stop {
        Some(stop) => stop.end(&mut result),
        None => result.record.notes.extend(notes.into_iter().flatten()),
    }
    Ok(Found { result, pps: headline.pps, first })
}

/// Why a trial lost more than `allowed`, if it was the tester that dropped the packets.
pub fn testers_loss(result: &TrialResult, allowed: f64, trials: &dyn Trials) -> Option<Finding> {
    let evidence = Evidence { allowed_loss: Some(allowed), ..result.evidence(trials.systems()) };
    let has_lost = result.counts().is_some_and(|trial| trial.loss_ratio() > allowed);
    Some(limited_by(&evidence)).filter(|finding| {
        has_lost && finding.cause.is_testers_loss(result.parameters.path.as_ref())
    })
}

/// Says what limited a goal, from the trials at its upper bound.
fn judge(
    mut goal: Goal,
    bound: Bound,
    results: &[TrialResult],
    trials: &dyn Trials,
) -> (Goal, Option<Note>) {
    let at = |pps: f64| {
        results.iter().filter(move |result| result.counts().is_some_and(|trial| trial.pps == pps))
    };
    let (limited_by, note) = match bound {
        Bound::Open => {
            let message = format!(
                "{MAX_TRIALS} trials were too noisy to converge, so the rate is a lower bound; try a longer -t"
            );
            (None, Some((NoteCode::NotConverged, message)))
        }
        Bound::Passed(_) if results[0].stage.rate.is_some() => {
            let message = "the rate given as the ceiling was the limit and not the path";
            (Some(LimitedBy::Ceiling), Some((NoteCode::CeilingReached, message.into())))
        }
        Bound::Passed(pps) | Bound::Missed(pps) => {
            let has_evidence =
                |result: &&TrialResult| result.ends()[0].is_some_and(|end| end.held_by.is_some());
            let evidence =
                at(pps).find(has_evidence).unwrap_or(&results[0]).evidence(trials.systems());
            let why = limited_by(&Evidence { ledger: None, loss: None, ..evidence }).sentence();
            let message = format!("the generator was the limit and not the path; {why}");
            (Some(LimitedBy::Generator), Some((NoteCode::GeneratorLimited, message)))
        }
        Bound::Failed(pps) => {
            let has_failed = |result: &&TrialResult| {
                result.counts().is_some_and(|trial| trial.loss_ratio() > goal.max_loss)
            };
            let own: Option<Vec<Finding>> = at(pps)
                .filter(has_failed)
                .map(|result| testers_loss(result, goal.max_loss, trials))
                .collect();
            match (own.as_deref(), goal.pps) {
                (Some([finding, ..]), _) => {
                    let message = format!(
                        "{}, so the path may carry more; try --rx-engine xdp-count, or more queues",
                        finding.evidence
                    );
                    (Some(LimitedBy::Generator), Some((NoteCode::TesterDropped, message)))
                }
                (_, None) => {
                    let message = format!("not even {} passed, the lowest tried", si(pps, "pps"));
                    (Some(LimitedBy::Path), Some((NoteCode::NoRatePassed, message)))
                }
                (_, Some(_)) => (Some(LimitedBy::Path), None),
            }
        }
    };
    goal.limited_by = limited_by;
    let at_loss =
        |(code, message)| Note::new(code, format!("at {} loss, {message}", percent(goal.max_loss)));
    let note = note.map(at_loss);
    (goal, note)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Procedure;
    use crate::procedure::scripted::{Bucket, Device, plan};
    use results::record::{Run, Status};

    fn search(device: &mut Device, ceiling: Option<f64>) -> Run {
        let procedure = Procedure::Search(SearchPlan { max_loss: 0.005, trials_per_rate: 3 });
        device.test(&plan(procedure, ceiling))
    }

    /// Each goal's rate and limit.
    fn goals(run: &Run) -> Vec<String> {
        let describe = |goal: &Goal| {
            format!(
                "{:.0} {}",
                goal.pps.unwrap_or(0.0),
                goal.limited_by.clone().unwrap_or_default()
            )
        };
        run.search.as_ref().unwrap().goals.iter().map(describe).collect()
    }

    #[test]
    fn a_policer_is_found_to_half_a_percent_and_never_exceeded() {
        for pps in [240.0, 1000.0, 50_000.0, 900_000.0] {
            let run =
                search(&mut Device { policer: Some(Bucket::new(pps, 0.0)), ..Device::new() }, None);
            for goal in &run.search.as_ref().unwrap().goals {
                assert!((0.995 * pps..=pps).contains(&goal.pps.unwrap()), "{pps}: {goal:?}");
                assert_eq!(goal.limited_by, Some(LimitedBy::Path));
            }
            assert_eq!(run.value(), run.search.as_ref().unwrap().goals[1].pps);
            assert_eq!(run.notes, []);
        }
    }

    #[test]
    fn a_shapers_queue_does_not_raise_the_rate() {
        let run =
            search(&mut Device { shaper: Some((1000.0, 10_000.0)), ..Device::new() }, Some(5000.0));
        assert_eq!(goals(&run), ["1000 path"; 2]);
    }

    #[test]
    fn it_says_when_the_path_was_not_the_limit() {
        let run = search(&mut Device::new(), Some(20_000.0));
        assert_eq!(goals(&run), ["20000 ceiling"; 2]);
        assert!(run.has_note(NoteCode::CeilingReached));

        for ceiling in [None, Some(5e6)] {
            let run = search(&mut Device::new(), ceiling);
            assert_eq!(goals(&run), ["1000000 generator"; 2]);
            assert!(
                run.notes[0]
                    .message
                    .ends_with("the sender's CPU: its workers were busy throughout")
            );
        }

        let run = search(&mut Device { receiver_pps: 30_000.0, ..Device::new() }, None);
        assert_eq!(goals(&run), ["30000 generator"; 2]);
        assert!(run.has_note(NoteCode::TesterDropped));
    }

    #[test]
    fn a_path_that_loses_at_any_rate_has_none() {
        let run = search(&mut Device { loss: 0.1, ..Device::new() }, None);
        assert_eq!((goals(&run), run.value()), (vec!["0 path".to_owned(); 2], Some(0.0)));
        assert!(run.has_note(NoteCode::NoRatePassed));
    }

    #[test]
    fn a_search_that_is_cut_short_keeps_its_trials_and_claims_no_rate() {
        let policer = Some(Bucket::new(1000.0, 0.0));
        let cancelled = Device { policer, cancelled_after: Some(2), ..Device::new() };
        let broken = Device { policer, failing: Some((2..3, NoteCode::EndLost)), ..Device::new() };
        for (mut device, status) in [(cancelled, Status::Interrupted), (broken, Status::Failed)] {
            let run = search(&mut device, None);
            assert_eq!((&run.status, run.value()), (&status, None));
            assert_eq!(run.has_note(NoteCode::EndLost), status == Status::Failed);
            assert_eq!(run.search.unwrap().trials.len(), 2);
        }
    }
}
