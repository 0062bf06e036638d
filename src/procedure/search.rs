//! The highest rate that a path carries: many trials, in one run.

use std::time::{Duration, Instant};

use super::trials::{Purpose, Stop, Trials, generalise};
use crate::measure::search::{Bound, MAX_TRIALS, RateSearch, fails_on_path};
use crate::plan::{Direction, Limit, SearchPlan, Stage, TestPlan};
use crate::runner::{Event, TrialResult};
use results::analysis::cause::{Cause, Evidence, Finding, limited_by};
use results::record::{Goal, LimitedBy, Metric, MetricName, Note, NoteCode, Role, Search, Trial};
use results::units::{percent, si};

/// What a device gets to recover from an overload in which it delivered nothing, and is then sent.
const RECOVERY_TIME: Duration = Duration::from_secs(1);
const PROBE_PACKETS: u64 = 20;
const PROBE_PPS: f64 = 100.0;
/// A trial that is repeated for its stalls starts again once they have taken this share of its time,
/// so that it finds the next quiet spell. That goes on for so many times its length.
const RESTART_SHARE: f64 = 0.02;
const RESTART_TIME: u32 = 3;
/// A flood that ran for less of its time says too little about the generator's rate.
const MIN_RUNNING_SHARE: f64 = 0.1;

pub fn run(
    goal: SearchPlan,
    plan: &TestPlan,
    trials: &mut dyn Trials,
) -> Result<TrialResult, Stop> {
    let mut shown = 0;
    let show = |trials: &mut dyn Trials, search: Option<&RateSearch>| {
        // A trial that starts again has nothing new to show.
        if let Some(search) = search.filter(|search| search.trials.len() > shown) {
            shown = search.trials.len();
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
    /// The trial at the ceiling that offered the most.
    pub highest: Trial,
}

/// Calls `before_trial` with the search so far. What it opens stays open for all trials.
pub fn find(
    goal: SearchPlan,
    plan: &TestPlan,
    trials: &mut dyn Trials,
    mut before_trial: impl FnMut(&mut dyn Trials, Option<&RateSearch>),
) -> Result<Found, Stop> {
    trials.open(plan, Purpose::Measurement)?;
    let began = trials.now();
    before_trial(trials, None);
    let (result, mut first) = trials.count(&plan.stage())?;
    // A stalled flood's load is what it offered while it ran, so it fell short like any other trial.
    if result.stage.rate.is_none() && result.was_stalled() {
        first.pps /= (1.0 - result.stalled_share()).max(MIN_RUNNING_SHARE);
    }
    let mut search = RateSearch::new(goal.max_loss, goal.trials_per_rate as usize, first);
    let mut results = vec![result];
    let mut try_load = |pps: f64, search: &mut RateSearch| {
        let time = plan.limit.time.filter(|_| search.lacks_proof(pps)).unwrap_or_default();
        let restarts_until = trials.now() + time * RESTART_TIME;
        let (result, trial) = loop {
            let max_stall = (trials.now() < restarts_until).then(|| time.mul_f64(RESTART_SHARE));
            before_trial(trials, Some(search));
            let (result, trial) =
                trials.count(&Stage { rate: Some(pps), max_stall, ..plan.stage() })?;
            if max_stall.is_none() || trial.seconds >= (1.0 - RESTART_SHARE) * time.as_secs_f64() {
                break (result, trial);
            }
        };
        if search.trials.iter().any(|earlier| earlier.received > 0) {
            check_forwarding(&trial, plan, trials, began, "the search")?;
        }
        search.trials.push(trial);
        results.push(result);
        Ok(())
    };
    let stop = loop {
        let Some(pps) = search.next() else { break None };
        if let Err(stop) = try_load(pps, &mut search) {
            break Some::<Stop>(stop);
        }
    };

    let all = Vec::from_iter(search.trials.iter().zip(&results));
    let judged = search.goals().into_iter().map(|(goal, bound)| judge(goal, bound, &all, trials));
    let (goals, notes): (Vec<Goal>, Vec<Option<Note>>) = judged.unzip();
    let headline = goals.last().cloned().unwrap_or_default();
    let typical = search.best(headline.max_loss);
    let at_ceiling = search.trials.iter().filter(|trial| trial.pps == first.pps);
    let highest = *at_ceiling.max_by_key(|trial| trial.offered).unwrap_or(&first);
    let started = results[0].record.started.take();
    let paused = results
        .iter()
        .flat_map(|result| &result.record.notes)
        .find(|note| note.code == NoteCode::Paused)
        .cloned();
    let mut result = results.swap_remove(typical.unwrap_or(0));
    generalise(&mut result);
    result.record.notes.retain(|note| note.code != NoteCode::Paused);
    result.record.notes.extend(paused);
    result.intervals.clear();
    if plan.direction == Direction::Both {
        result.role = Role::Forward;
    }
    let value = headline.settled_pps().filter(|_| stop.is_none());
    result.metric = value.map(|pps| Metric::higher(MetricName::MaxLossPps, pps));
    result.record.started = started;
    result.record.search = Some(Search { goals, trials: search.trials });
    match stop {
        Some(stop) => stop.end(&mut result),
        None => result.record.notes.extend(notes.into_iter().flatten()),
    }
    Ok(Found { result, pps: headline.pps, highest })
}

/// Fails if `trial` delivered nothing, and a few slow packets do not arrive either. A device that
/// has hung must not pass for one with a low limit.
pub fn check_forwarding(
    trial: &Trial,
    plan: &TestPlan,
    trials: &mut dyn Trials,
    began: Instant,
    test: &str,
) -> Result<(), Stop> {
    if trial.received > 0 || trial.offered == 0 {
        return Ok(());
    }
    let seconds = (trials.now() - began).as_secs_f64();
    trials.sleep(RECOVERY_TIME);
    let limit = Limit { count: Some(PROBE_PACKETS), ..plan.limit };
    let stage = Stage { rate: Some(trial.pps.min(PROBE_PPS)), limit, ..plan.stage() };
    if trials.count(&stage)?.1.received > 0 {
        return Ok(());
    }
    let message = format!(
        "the path stopped delivering packets after {seconds:.0} s, during {test}; check the device"
    );
    Err(Stop::Failed(Note::new(NoteCode::PathStopped, message)))
}

/// Says what limited a goal, from the trials at its upper bound.
fn judge(
    mut goal: Goal,
    bound: Bound,
    all: &[(&Trial, &TrialResult)],
    trials: &dyn Trials,
) -> (Goal, Option<Note>) {
    let at = |pps: f64| all.iter().filter(move |(trial, _)| trial.pps == pps);
    // The trial that shows best why `pps` failed, and what it shows.
    let failure = |pps: f64, is_on_path: bool| {
        let alike = at(pps).filter(|(trial, _)| fails_on_path(trial, goal.max_loss) == is_on_path);
        let (trial, result) = alike.max_by(|a, b| a.0.loss_ratio().total_cmp(&b.0.loss_ratio()))?;
        let evidence =
            Evidence { allowed_loss: Some(goal.max_loss), ..result.evidence(trials.systems()) };
        let why = match trial.loss_ratio() > goal.max_loss {
            true => limited_by(&evidence).evidence,
            false => "a queue kept growing".into(),
        };
        let is_reverse = result.role == Role::Reverse && result.parameters.bidir.is_some();
        let reasons =
            result.ends().into_iter().flatten().filter_map(|end| end.drop_reasons.clone());
        let reasons = reasons.reduce(|mut all, more| {
            more.into_iter()
                .for_each(|(reason, packets)| *all.entry(reason).or_default() += packets);
            all
        });
        Some((format!("{}{why}", if is_reverse { "in reverse " } else { "" }), reasons))
    };
    let failed = goal.upper_pps.and_then(|pps| failure(pps, !matches!(bound, Bound::Dropped(_))));
    let (limited_by, note) = match bound {
        Bound::Open => {
            let message = format!(
                "{MAX_TRIALS} trials were too noisy to converge, so the rate is a lower bound; try a longer -t"
            );
            (None, Some((NoteCode::NotConverged, message)))
        }
        Bound::Passed(_) if all[0].1.stage.rate.is_some() => {
            let message = "the rate given as the ceiling was the limit and not the path";
            (Some(LimitedBy::Ceiling), Some((NoteCode::CeilingReached, message.into())))
        }
        Bound::Passed(pps) | Bound::Missed(pps) => {
            let has_evidence = |(_, result): &&(_, &TrialResult)| {
                result.ends()[0].is_some_and(|end| end.held_by.is_some())
            };
            // The fastest trial was the least disturbed.
            let fastest = at(pps)
                .filter(has_evidence)
                .max_by(|a, b| a.0.offered_pps().total_cmp(&b.0.offered_pps()));
            let evidence = fastest.unwrap_or(&all[0]).1.evidence(trials.systems());
            match limited_by(&Evidence { ledger: None, loss: None, ..evidence }) {
                // The device is overloaded, and says so in place of dropping packets.
                Finding { cause: Cause::Paused, .. } => (Some(LimitedBy::Path), None),
                finding => {
                    let what = match goal.upper_pps {
                        Some(_) => "the generator fell short of the loads near the path's limit",
                        None => "the generator was the limit and not the path",
                    };
                    let message = format!("{what}; {}", finding.sentence());
                    (Some(LimitedBy::Generator), Some((NoteCode::GeneratorLimited, message)))
                }
            }
        }
        Bound::Dropped(_) => {
            let why = failed.as_ref().map_or("the tester dropped packets", |(why, _)| why);
            let message = format!(
                "{why}, so the path may carry more; try --rx-engine xdp-count, or more queues"
            );
            (Some(LimitedBy::Generator), Some((NoteCode::TesterDropped, message)))
        }
        Bound::Failed(pps) if goal.pps.is_none() => {
            let message = format!("not even {} passed, the lowest tried", si(pps, "pps"));
            (Some(LimitedBy::Path), Some((NoteCode::NoRatePassed, message)))
        }
        Bound::Failed(_) => (Some(LimitedBy::Path), None),
    };
    let at_loss =
        |(code, message)| Note::new(code, format!("at {} loss, {message}", percent(goal.max_loss)));
    let note = note.map(at_loss);
    (goal.failure, goal.drop_reasons) =
        failed.map_or((None, None), |(why, reasons)| (Some(why), reasons));
    (Goal { limited_by, ..goal }, note)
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
            let shown = run.receiver.unwrap();
            assert!(shown.loss_ratio() <= Some(0.005), "{pps}: {shown:?}");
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
    fn no_result_lies_below_a_rate_that_a_trial_delivered() {
        let run =
            search(&mut Device { loss: 0.001, stalled: |_| 0.15, ..Device::new() }, Some(50e3));
        assert_eq!((run.value().map(f64::round), run.is_lower_bound()), (Some(42_457.0), true));
        assert!(
            run.notes.iter().any(|note| note.message.contains("stalls of the sender")),
            "{run:?}"
        );
    }

    #[test]
    fn spells_of_stalls_take_longer_and_do_not_move_the_result() {
        let found = |stalled| {
            let mut device =
                Device { policer: Some(Bucket::new(50e3, 100.0)), stalled, ..Device::new() };
            let run = search(&mut device, None);
            assert!(
                (48.5e3..50.2e3).contains(&run.value().unwrap()) && !run.is_lower_bound(),
                "{run:?}"
            );
            device.elapsed
        };
        assert!(found(|stage| [0.3, 0.1, 0.0, 0.45, 0.2][stage % 5]) < 3 * found(|_| 0.0));
    }

    #[test]
    fn a_stalled_first_flood_is_not_the_generators_limit() {
        let stalled = |stage| if stage == 0 { 0.5 } else { 0.0 };
        let run = search(&mut Device { stalled, ..Device::new() }, None);
        assert_eq!(goals(&run), ["1000000 generator"; 2]);
        let slowdown = |_, stage| if stage == 0 { 1.0 } else { 1.25 };
        let run = search(&mut Device { stalled, slowdown, ..Device::new() }, None);
        assert!(run.notes[0].message.ends_with("its workers were busy throughout"), "{run:?}");
        // It passes the shaper, and fails the policer at a mean rate that would pass.
        let shaped = Device { shaper: Some((8e5, 3e5)), stalled, ..Device::new() };
        let policed = Device { policer: Some(Bucket::new(8e5, 0.0)), stalled, ..Device::new() };
        for mut device in [shaped, policed] {
            let run = search(&mut device, None);
            assert!(
                (7.96e5..=8e5).contains(&run.value().unwrap()) && !run.is_lower_bound(),
                "{run:?}"
            );
        }
    }

    #[test]
    fn it_says_why_the_first_failing_rate_failed() {
        let run =
            search(&mut Device { policer: Some(Bucket::new(1000.0, 0.0)), ..Device::new() }, None);
        let why = run.search.unwrap().goals.remove(0).failure.unwrap();
        assert!(why.starts_with("the path dropped 0."), "{why}");
    }

    #[test]
    fn a_path_that_stops_is_a_failure_and_no_low_limit() {
        let policer = Some(Bucket::new(1000.0, 0.0));
        let run = search(&mut Device { policer, stops_at: Some(4), ..Device::new() }, None);
        assert_eq!((&run.status, &run.notes[0].code), (&Status::Failed, &NoteCode::PathStopped));
        assert!(run.notes[0].message.contains("after 6 s, during the search"), "{run:?}");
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
