//! Runs a command's plans in turn, as often as asked, under each variant.
//!
//! Repeats are interleaved, so that drift affects all plans alike. A plan runs under one variant
//! straight after another, so that those runs make pairs.

use std::time::{Duration, SystemTime};

use super::live::LiveTrials;
use super::variants::Variants;
use crate::host::net::veth::VethPair;
use crate::plan::{Direction, LocalPath, Route, TestPlan};
use crate::procedure::limits::FoundLimits;
use crate::procedure::{Test, Trials, sweep};
use crate::runner::{self, Event, Events, Position, RunOptions};
use crate::setup::{Host, Testbed};
use crate::sys::perf::Sampling;
use results::analysis::limits;
use results::error::{Error, Result};
use results::record::{Document, End, Note, NoteCode, Role, Run, Status};

/// Setting up begins this long before `--start-at`, which is well within a server's idle timeout.
const SET_UP_LEAD: Duration = Duration::from_secs(8);
const START_TOLERANCE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct ExperimentOptions {
    pub repeats: u32,
    pub variants: Variants,
    pub interval: Duration,
    pub start_at: Option<SystemTime>,
    pub profile: bool,
    pub sampling: Sampling,
    pub label: Option<String>,
    /// After the runs, sweep this plan's batch size to split its cost.
    pub sweep: Option<TestPlan>,
}

pub struct Outcome {
    pub document: Document,
    /// Why each plan that could not be set up could not.
    pub unavailable: Vec<Unavailable>,
    /// The failures of the user's `--variant` and `--restore` commands.
    pub command_errors: Vec<Error>,
    /// A signal came before the last test.
    pub was_cut_short: bool,
}

pub struct Unavailable {
    pub error: Error,
    pub is_optional: bool,
}

pub fn run<'a>(
    plans: &[TestPlan],
    options: &ExperimentOptions,
    host: &'a Host,
    document: Document,
    events: &'a mut Events<'a>,
) -> Outcome {
    let cancel = host.network.cancel.clone();
    if let Some(moment) = options.start_at {
        runner::sleep_until(moment - SET_UP_LEAD, &cancel);
    }
    let ExperimentOptions { interval, start_at, profile, sampling, .. } = *options;
    let run_options =
        RunOptions { interval, start_at, profile, sampling, cancel, ..RunOptions::default() };
    let mut trials =
        LiveTrials::new(Testbed::new(host, options.label.clone()), run_options, events);
    let mut outcome = Outcome {
        document,
        unavailable: Vec::new(),
        command_errors: Vec::new(),
        was_cut_short: false,
    };
    let switched = take_turns(plans, options, &mut trials, &mut outcome);
    trials.testbed.kept_programs = None;

    let document = &mut outcome.document;
    if options.variants.is_empty() {
        document.limits = limits::summary(document.runs.iter());
    }
    if let Some(plan) = options.sweep.as_ref().filter(|_| !outcome.was_cut_short) {
        document.explanation = sweep::run(plan, &mut trials);
        trials.close();
    }
    if let (Some(due), Some(plan), Some(first)) =
        (start_at, plans.first(), document.runs.first_mut())
    {
        note_late_start(first, due + plan.warmup, trials.events);
    }
    document.systems = std::mem::take(&mut trials.testbed.systems);
    outcome
        .command_errors
        .extend(switched.err().into_iter().chain(options.variants.restore().err()));
    outcome
}

/// An error is that of a variant's command. A test that fails is a result.
fn take_turns(
    plans: &[TestPlan],
    options: &ExperimentOptions,
    trials: &mut LiveTrials<'_>,
    outcome: &mut Outcome,
) -> Result<()> {
    let variants = options.variants.turns();
    let mut found = vec![FoundLimits::new(); variants.len()];
    // A test that cannot be set up at first is left out of the later repeats.
    let mut round =
        Vec::from_iter(plans.iter().flat_map(|plan| {
            variants.iter().map(|variant| Some(Test::new(plan, variant.is_some())))
        }));
    let total = round.len() * options.repeats as usize;
    let is_private = |plan: &TestPlan| matches!(&plan.route, Route::Loopback(route) if route.path != LocalPath::Lo);
    let has_private = plans.iter().any(is_private) && VethPair::check_allowed().is_ok();
    for done in 0..total {
        let (repeat, index) = ((done / round.len()) as u32, done % round.len());
        let variant = variants[index % variants.len()];
        // A variant's command runs even if its test is skipped, as the next may rely on it.
        if let Some(variant) = variant.filter(|_| !trials.is_cancelled()) {
            // The command may change what an attached program forbids changing, such as the MTU.
            trials.testbed.kept_programs = None;
            // Once for each command is enough. Another program may change something later.
            if has_private && done < variants.len() {
                variant.switch_host_to(&trials.testbed.host.network)?;
            } else {
                variant.switch_to(&trials.options.cancel)?;
            }
        }
        if trials.is_cancelled() && (done > 0 || variant.is_some()) {
            outcome.was_cut_short = true;
            break;
        }
        let Some(test) = &mut round[index] else { continue };

        let last = outcome.document.runs.last();
        trials.show(Event::Beginning { done, total });
        trials.has_more = done + 1 < total && variant.is_none();
        trials.options.position = Position {
            group: last.map_or(0, |run| run.group + 1),
            repeat,
            variant: variant.map(|variant| variant.name.clone()),
        };
        let follows_another = last.is_some_and(|run| run.status != Status::Failed);
        let (plan, runs) =
            (test.plan, test.run(follows_another, &mut found[index % variants.len()], trials));
        trials.close();
        let runs = runs.unwrap_or_else(|error| {
            let run = without_figures(plan, &trials.options.position, &error);
            if repeat == 0 {
                round[index] = None;
                outcome.unavailable.push(Unavailable { error, is_optional: plan.is_optional });
            }
            vec![run]
        });
        outcome.was_cut_short |= runs.is_empty();
        let systems = &trials.testbed.systems;
        (trials.events)(Event::Finished { runs: &runs, systems, done: done + 1, total });
        outcome.document.runs.extend(runs);
    }
    Ok(())
}

/// The run of a plan that could not be set up. If the plan has worked before, that is a failure.
fn without_figures(plan: &TestPlan, position: &Position, error: &Error) -> Run {
    let role = if plan.direction == Direction::Reverse { Role::Reverse } else { Role::Forward };
    let mut run = position.empty_run(plan, role);
    let (status, code) = match position.repeat {
        0 => (Status::Unavailable, NoteCode::Unavailable),
        _ => (Status::Failed, NoteCode::SetUpFailed),
    };
    run.status = status;
    run.notes.push(Note::new(code, error));
    run.sender = Some(End { engine: run.parameters.engine.clone(), ..End::default() });
    run
}

fn note_late_start(first: &mut Run, due: SystemTime, events: &mut Events<'_>) {
    if let Some(late) = first.start_time().and_then(|started| started.duration_since(due).ok())
        && late > START_TOLERANCE
    {
        let message =
            format!("it started {:.1} s after --start-at; give a later time", late.as_secs_f64());
        first.notes.push(Note::new(NoteCode::StartedLate, message));
        events(Event::Noted(first));
    }
}
