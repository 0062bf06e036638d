//! Runs a command's plans in turn, as often as asked, under each variant.
//!
//! Repeats are interleaved, so that drift affects all plans alike. A plan runs under one variant
//! straight after another, so that those runs make pairs.

use std::time::{Duration, SystemTime};

use super::fastest::Choice;
use super::state::{Experiment, Host};
use super::variants::Variants;
use super::{diagnosis, flows, limits, rfc2544, search, sweep};
use crate::error::{Error, Result};
use crate::host::veth::VethPair;
use crate::plan::{Direction, LocalPath, Route, TestPlan};
use crate::record::{Document, End, Note, NoteCode, Role, Run, Status};
use crate::runner::{self, Event, Events, Position, RunOptions};
use crate::sys::perf::Sampling;
use crate::sys::signal;

/// Setting up begins this long before `--start-at`, which is well within a server's idle timeout.
const SET_UP_LEAD: Duration = Duration::from_secs(8);
const START_TOLERANCE: Duration = Duration::from_millis(250);
/// A link that goes down this early in a test may be resetting after the test before.
const LATE_RESET_SECONDS: f64 = 2.0;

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
    if let Some(moment) = options.start_at {
        runner::sleep_until(moment - SET_UP_LEAD);
    }
    let experiment = Experiment {
        host,
        document,
        options: RunOptions {
            interval: options.interval,
            start_at: options.start_at,
            profile: options.profile,
            sampling: options.sampling,
            ..RunOptions::default()
        },
        events,
        label: options.label.clone(),
        has_more: false,
        peer_has_answered: false,
        kept_programs: None,
    };
    let mut rounds = Rounds { experiment, unavailable: Vec::new(), was_cut_short: false };
    let switched = rounds.run(plans, options);

    let Rounds { mut experiment, unavailable, was_cut_short } = rounds;
    experiment.kept_programs = None;
    if options.variants.is_empty() {
        experiment.document.limits =
            crate::measure::limits::summary(experiment.document.runs.iter());
    }
    if let Some(plan) = options.sweep.as_ref().filter(|_| !was_cut_short) {
        experiment.document.explanation = sweep::run(plan, &mut experiment);
    }
    if let (Some(due), Some(plan)) = (options.start_at, plans.first()) {
        note_late_start(&mut experiment, due + plan.warmup);
    }
    let command_errors =
        [switched, options.variants.restore()].into_iter().filter_map(Result::err).collect();
    Outcome { document: experiment.document, unavailable, command_errors, was_cut_short }
}

struct Rounds<'a> {
    experiment: Experiment<'a>,
    unavailable: Vec<Unavailable>,
    was_cut_short: bool,
}

impl Rounds<'_> {
    /// An error is that of a variant's command. A test that fails is a result.
    fn run(&mut self, plans: &[TestPlan], options: &ExperimentOptions) -> Result<()> {
        let turns = options.variants.turns();
        let round: Vec<_> = plans
            .iter()
            .flat_map(|plan| turns.iter().map(move |&variant| (plan, variant)))
            .collect();
        let mut is_available = vec![true; round.len()];
        // Every repeat keeps the engines that the first has chosen.
        let mut choices: Vec<_> = round.iter().map(|_| None).collect();
        let total = round.len() * options.repeats as usize;
        let is_private = |plan: &TestPlan| matches!(&plan.route, Route::Loopback(route) if route.path != LocalPath::Lo);
        let has_private = plans.iter().any(is_private) && VethPair::check_allowed().is_ok();
        for done in 0..total {
            let repeat = (done / round.len()) as u32;
            let index = done % round.len();
            let (plan, variant) = round[index];
            // A variant's command runs even if its test is skipped, as the next command may rely on
            // it.
            if let Some(variant) = variant.filter(|_| signal::received().is_none()) {
                // The command may change what an attached program forbids changing, such as the
                // MTU.
                self.experiment.kept_programs = None;
                // Once for each command is enough. Another program may change something later.
                if has_private && done < turns.len() {
                    variant.switch_host_to(&self.experiment.host.network)?;
                } else {
                    variant.switch_to()?;
                }
            }
            if signal::received().is_some() && (done > 0 || variant.is_some()) {
                self.was_cut_short = true;
                break;
            }
            if !is_available[index] {
                continue;
            }

            let experiment = &mut self.experiment;
            (experiment.events)(Event::Beginning { done, total });
            experiment.has_more = done + 1 < total && variant.is_none();
            experiment.options.position = Position {
                group: experiment.document.runs.last().map_or(0, |run| run.group + 1),
                repeat,
                variant: variant.map(|variant| variant.name.clone()),
            };
            let runs =
                choose_and_measure(plan, &mut choices[index], experiment).unwrap_or_else(|error| {
                    let run = without_figures(plan, &experiment.options.position, &error);
                    if repeat == 0 {
                        is_available[index] = false;
                        self.unavailable.push(Unavailable { error, is_optional: plan.is_optional });
                    }
                    vec![run]
                });
            let systems = &experiment.document.systems;
            (experiment.events)(Event::Finished { runs: &runs, systems, done: done + 1, total });
            experiment.document.runs.extend(runs);
        }
        Ok(())
    }
}

fn choose_and_measure(
    plan: &TestPlan,
    choice: &mut Option<Choice>,
    experiment: &mut Experiment<'_>,
) -> Result<Vec<Run>> {
    let choice = match choice {
        Some(choice) => choice,
        None => {
            // The trials come before `--start-at`, and the test follows them at once.
            let has_more = std::mem::replace(&mut experiment.has_more, true);
            let start_at = experiment.options.start_at.take();
            let made = Choice::make(plan, experiment);
            experiment.has_more = has_more;
            experiment.options.start_at = start_at;
            choice.insert(made?)
        }
    };
    let mut runs = match &plan.sought {
        Some(kind) => vec![limits::find(kind, &choice.plan, experiment)?],
        None => measure_past_reset(&choice.plan, experiment)?,
    };
    choice.record(&mut runs);
    Ok(runs)
}

/// Sets up, measures once and tears down. An error means that nothing was measured.
fn measure(plan: &TestPlan, experiment: &mut Experiment<'_>) -> Result<Vec<Run>> {
    diagnosis::measure(plan, experiment, |engines, experiment| {
        let mut flows = flows::open(plan, engines, experiment)?;
        match (plan.search, plan.rfc2544) {
            (Some(search), Some(tests)) => {
                Ok(vec![rfc2544::run(tests, search, &mut flows, experiment)?])
            }
            (Some(search), None) => Ok(vec![search::run(search, &mut flows, experiment)?]),
            (None, _) => experiment.run(&mut flows),
        }
    })
}

/// Some drivers reset the link a moment after a test has closed its sockets. The test that this
/// hits is repeated, once.
fn measure_past_reset(plan: &TestPlan, experiment: &mut Experiment<'_>) -> Result<Vec<Run>> {
    let runs = measure(plan, experiment)?;
    let was_hit = |run: &Run| {
        let seconds = run.sender.as_ref().and_then(|sender| sender.seconds);
        run.has_note(NoteCode::LinkLost) && seconds.is_some_and(|it| it < LATE_RESET_SECONDS)
    };
    let follows_another =
        experiment.document.runs.last().is_some_and(|it| it.status != Status::Failed);
    if !follows_another || !runs.iter().any(was_hit) || signal::received().is_some() {
        return Ok(runs);
    }
    let Ok(mut repeated) = measure(plan, experiment) else { return Ok(runs) };
    for run in &mut repeated {
        let message = "the link went down just after the test before, so this one was repeated";
        run.notes.push(Note::new(NoteCode::LinkReset, message));
    }
    Ok(repeated)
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

fn note_late_start(experiment: &mut Experiment<'_>, due: SystemTime) {
    let Some(first) = experiment.document.runs.first_mut() else { return };
    if let Some(late) = first.start_time().and_then(|started| started.duration_since(due).ok())
        && late > START_TOLERANCE
    {
        let message =
            format!("it started {:.1} s after --start-at; give a later time", late.as_secs_f64());
        first.notes.push(Note::new(NoteCode::StartedLate, message));
        (experiment.events)(Event::Noted(first));
    }
}
