//! Runs a command's plans under each variant, round after round.
//!
//! A round has one run of each side, so that drift affects all alike, and its runs make pairs.

use std::ops::Range;
use std::time::{Duration, Instant, SystemTime};

use super::live::LiveTrials;
use super::sliced::{self, SLICE, SLICE_AFTER_COMMAND, THREADED_SLICE};
use super::variants::Variants;
use crate::host::net::veth::VethPair;
use crate::plan::{Direction, Limit, LocalPath, Route, TestPlan};
use crate::procedure::limits::FoundLimits;
use crate::procedure::scheduler::{Rounds, Scheduler};
use crate::procedure::{Test, Trials, sweep};
use crate::runner::{self, Event, Events, Flow, Position, RunOptions};
use crate::setup::{self, Host, Testbed};
use crate::sys::perf::Sampling;
use results::analysis::{limits, precision};
use results::error::{Error, Result};
use results::record::{Document, End, Note, NoteCode, Role, Run, Status};

/// Setting up begins this long before `--start-at`, which is well within a server's idle timeout.
const SET_UP_LEAD: Duration = Duration::from_secs(8);
const START_TOLERANCE: Duration = Duration::from_millis(250);
/// The share of the time before a sweep.
const BEFORE_SWEEP: f64 = 0.6;
/// A command that takes longer would leave the slices too little of the time.
const LONGEST_COMMAND: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct ExperimentOptions {
    pub rounds: Rounds,
    /// Present if the sides take turns in slices: how the plans run where those would mislead.
    pub unsliced: Option<(Rounds, Limit)>,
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
    /// The failures of the user's `--variant`, `--setup` and `--restore` commands.
    pub command_errors: Vec<Error>,
    /// A signal came before the last test.
    pub was_cut_short: bool,
}

pub struct Unavailable {
    pub error: Error,
    pub is_optional: bool,
}

/// One plan under one variant.
struct Side<'a> {
    test: Test<'a>,
    variant: usize,
    /// A test that cannot be set up at first is left out of the later rounds.
    is_available: bool,
}

/// Its methods' errors are those of the user's commands. A test that fails is a result.
struct Experiment<'a> {
    trials: LiveTrials<'a>,
    variants: Variants,
    /// For each variant.
    found: Vec<FoundLimits>,
    outcome: Outcome,
    /// The part of the progress bar that the present rounds fill, and the words before their status.
    phase: (Range<f64>, &'static str),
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
    let mut variants = options.variants.clone();
    let is_private = |plan| local_path(plan).is_some_and(|path| path != LocalPath::Lo);
    variants.has_private_path = plans.iter().any(is_private) && VethPair::check_allowed().is_ok();
    let mut experiment = Experiment {
        trials: LiveTrials::new(Testbed::new(host, options.label.clone()), run_options, events),
        found: vec![FoundLimits::new(); variants.sides()],
        variants,
        outcome: Outcome::new(document),
        phase: (0.0..if options.sweep.is_some() { BEFORE_SWEEP } else { 1.0 }, ""),
    };
    let switched = experiment.measure(plans, options);
    if let Some(plan) = options.sweep.as_ref().filter(|_| !experiment.outcome.was_cut_short) {
        experiment.sweep(plan);
    }

    let Experiment { mut trials, variants, mut outcome, .. } = experiment;
    trials.testbed.kept_programs = None;
    let document = &mut outcome.document;
    if variants.is_empty() {
        document.limits = limits::summary(document.runs.iter());
    }
    if let (Some(due), Some(plan), Some(first)) =
        (start_at, plans.first(), document.runs.first_mut())
    {
        note_late_start(first, due + plan.warmup, trials.events);
    }
    document.systems = std::mem::take(&mut trials.testbed.systems);
    outcome.command_errors.extend(switched.err().into_iter().chain(variants.restore().err()));
    outcome
}

fn local_path(plan: &TestPlan) -> Option<LocalPath> {
    if let Route::Loopback(route) = &plan.route { Some(route.path) } else { None }
}

impl Outcome {
    fn new(document: Document) -> Self {
        Self { document, unavailable: Vec::new(), command_errors: Vec::new(), was_cut_short: false }
    }
}

impl Experiment<'_> {
    fn measure(&mut self, plans: &[TestPlan], options: &ExperimentOptions) -> Result<()> {
        let margin = precision::widest_margin;
        let Some((rounds, limit)) = options.unsliced else {
            return self.repeat(plans, options.rounds, false, margin);
        };
        let Some(why) = self.obstacle_to_slices(plans)? else {
            return self.repeat(plans, options.rounds, true, margin);
        };
        let plans = Vec::from_iter(plans.iter().map(|plan| TestPlan { limit, ..plan.clone() }));
        let outcome = self.repeat(&plans, rounds, false, margin);
        if let Some(first) = self.outcome.document.runs.first_mut() {
            let message =
                format!("{why}, so the sides took turns in whole runs, which is less precise");
            first.notes.push(Note::new(NoteCode::LongSlices, message));
            self.trials.show(Event::Noted(first));
        }
        outcome
    }

    /// Tries each variant's command, and each side on whose path the user may have put a limit.
    fn obstacle_to_slices(&mut self, plans: &[TestPlan]) -> Result<Option<&'static str>> {
        let are_setups = self.variants.are_setups;
        let is_users = |plan: &&TestPlan| are_setups || local_path(plan) == Some(LocalPath::Lo);
        for variant in 0..self.variants.sides() {
            self.variants.switch_to(variant, &mut self.trials.testbed)?;
            if self.variants.longest_command > LONGEST_COMMAND {
                return Ok(Some("a variant's command takes long"));
            }
            for plan in plans.iter().filter(is_users) {
                let mut test = Test::new(plan, !self.variants.is_empty());
                let is_held_back = test
                    .choose(&mut self.trials)
                    .and_then(|plan| sliced::is_held_back(plan, &mut self.trials));
                self.trials.close();
                self.check_setup()?;
                if is_held_back == Ok(true) || self.trials.testbed.has_met_shaper {
                    return Ok(Some("the path shapes, delays or drops packets"));
                }
            }
        }
        Ok(None)
    }

    fn sweep(&mut self, base: &TestPlan) {
        let measured =
            std::mem::replace(&mut self.outcome, Outcome::new(Document::new(Vec::new())));
        let (plans, rounds) = sweep::plans(base);
        self.phase = (BEFORE_SWEEP..1.0, "batch sizes: ");
        // With no variants, no command can fail.
        let _ = self.repeat(&plans, rounds, true, sweep::margin);
        let swept = std::mem::replace(&mut self.outcome, measured);
        self.outcome.document.explanation =
            sweep::explain(&swept.document).filter(|_| !swept.was_cut_short);
    }

    /// `margin` gives the widest half-width of the figures that the rounds are for.
    fn repeat(
        &mut self,
        plans: &[TestPlan],
        rounds: Rounds,
        is_sliced: bool,
        margin: fn(&Document) -> Option<f64>,
    ) -> Result<()> {
        let (has_variants, variants) = (!self.variants.is_empty(), self.variants.sides());
        let mut sides = Vec::from_iter(plans.iter().flat_map(|plan| {
            let test = move || Test::new(plan, has_variants);
            (0..variants).map(move |variant| Side { test: test(), variant, is_available: true })
        }));
        let (mut scheduler, started) = (Scheduler::new(rounds, fastrand::u32(..)), Instant::now());
        let shows_rounds = is_sliced || scheduler.record().is_some();
        let (mut shown, mut has_more) = (0, true);
        loop {
            if shows_rounds {
                let (runs, (Range { start, end }, title)) =
                    (&self.outcome.document.runs[shown..], &self.phase);
                let progress = start + (end - start) * scheduler.progress();
                let what = &format!("{title}{}", scheduler.status());
                self.trials.show(Event::Round { runs, progress, what });
                shown += runs.len();
            }
            self.outcome.document.schedule = scheduler.record();
            if !has_more || sides.iter().all(|side| !side.is_available) {
                return Ok(());
            }
            match is_sliced {
                true => self.in_slices(&mut sides, &mut scheduler)?,
                false => self.one_by_one(&mut sides, &mut scheduler, rounds)?,
            }
            if self.outcome.was_cut_short {
                return Ok(());
            }
            let document = &self.outcome.document;
            // A variant that fails would have no interval, and fail on up to the time limit.
            let has_failed = document.runs[shown..].iter().any(|run| run.status == Status::Failed);
            has_more = scheduler.end_round(started.elapsed(), || margin(document))
                && !(has_failed && has_variants && scheduler.record().is_some());
        }
    }

    /// One round of whole runs. A given number of rounds keeps the order of the sides. So does the
    /// first round, whose order names the base, and in which a test may rely on an earlier one.
    fn one_by_one(
        &mut self,
        sides: &mut [Side<'_>],
        scheduler: &mut Scheduler,
        rounds: Rounds,
    ) -> Result<()> {
        let (repeat, count) = (scheduler.round(), sides.len());
        let (order, total) = match rounds {
            Rounds::Exactly(rounds) => (Vec::from_iter(0..count), count * rounds as usize),
            Rounds::Until { .. } if repeat == 0 => (Vec::from_iter(0..count), usize::MAX),
            Rounds::Until { .. } => (scheduler.order(count), usize::MAX),
        };
        for (index, done) in order.into_iter().zip(repeat as usize * count..) {
            let side = &mut sides[index];
            self.variants.switch_to(side.variant, &mut self.trials.testbed)?;
            if self.trials.is_cancelled() && (done > 0 || !self.variants.is_empty()) {
                self.outcome.was_cut_short = true;
                break;
            }
            if !side.is_available {
                continue;
            }
            self.trials.show(Event::Beginning { done, total });
            self.trials.has_more = done + 1 < total && self.variants.is_empty();
            self.trials.options.position = self.position(side, repeat);
            let last = self.outcome.document.runs.last();
            let follows_another = last.is_some_and(|run| run.status != Status::Failed);
            let found = &mut self.found[side.variant];
            let runs = side.test.run(follows_another, found, &mut self.trials);
            self.trials.close();
            let runs = if self.check_setup()? { runs } else { Ok(Vec::new()) };
            let runs = runs.unwrap_or_else(|error| vec![self.not_set_up(side, repeat, error)]);
            self.outcome.was_cut_short |= runs.is_empty();
            let LiveTrials { testbed: Testbed { systems, .. }, events, .. } = &mut self.trials;
            events(Event::Finished { runs: &runs, systems, done: done + 1, total });
            self.outcome.document.runs.extend(runs);
        }
        Ok(())
    }

    /// One round in which all sides are open together.
    fn in_slices(&mut self, sides: &mut [Side<'_>], scheduler: &mut Scheduler) -> Result<()> {
        let repeat = scheduler.round();
        let (mut flows, mut opened, mut runs) = (Vec::new(), Vec::new(), Vec::new());
        // What is set up first may be better off in memory, so that order is random too.
        for index in scheduler.order(sides.len()) {
            let side = &mut sides[index];
            if !side.is_available || self.trials.is_cancelled() {
                continue;
            }
            self.variants.switch_to(side.variant, &mut self.trials.testbed)?;
            let plan = side.test.choose(&mut self.trials);
            self.trials.close();
            let flow = plan.and_then(|plan| setup::open(plan, false, &mut self.trials.testbed));
            if !self.check_setup()? {
                continue;
            }
            match flow {
                Ok(mut flow) => {
                    flows.push((flow.swap_remove(0), self.position(side, repeat)));
                    opened.push(index);
                }
                Err(error) => runs.push((index, self.not_set_up(side, repeat, error))),
            }
        }

        let cancel = self.trials.options.cancel.clone();
        let is_threaded = |flow: &Flow| {
            let setup = flow.receiver.as_ref().and_then(|receiver| receiver.end().setup.as_ref());
            setup.is_some_and(|setup| setup.threaded_napi == Some(true))
        };
        let time = match flows.iter().any(|(flow, _)| is_threaded(flow)) {
            _ if self.variants.change_host() => SLICE_AFTER_COMMAND,
            true => THREADED_SLICE,
            false => SLICE,
        };
        let round = sliced::round(flows, scheduler, &cancel, |flow, trial| {
            self.variants.switch_to(sides[opened[flow]].variant, &mut self.trials.testbed)?;
            Ok(trial.slice(time))
        });
        let (results, switched) = round?;
        let measured = opened.into_iter().zip(results);
        runs.extend(measured.map(|(index, result)| (index, sides[index].test.record(result))));
        runs.sort_by_key(|&(index, _)| index);
        self.outcome.was_cut_short = cancel.is_requested();
        let all = &mut self.outcome.document.runs;
        let groups = all.last().map_or(0, |run| run.group + 1)..;
        all.extend(runs.into_iter().zip(groups).map(|((_, run), group)| Run { group, ..run }));
        switched
    }

    fn position(&self, side: &Side<'_>, repeat: u32) -> Position {
        let group = self.outcome.document.runs.last().map_or(0, |run| run.group + 1);
        Position { group, repeat, variant: self.variants.name(side.variant) }
    }

    /// False if a signal has ended the command of a `--setup`, which is no error.
    fn check_setup(&mut self) -> Result<bool> {
        match self.trials.testbed.setup_error.take() {
            Some(error) if !self.trials.is_cancelled() => Err(error),
            error => Ok(error.is_none()),
        }
    }

    fn not_set_up(&mut self, side: &mut Side<'_>, repeat: u32, error: Error) -> Run {
        let plan = side.test.plan;
        let run = without_figures(plan, &self.position(side, repeat), &error);
        if repeat == 0 {
            side.is_available = false;
            self.outcome.unavailable.push(Unavailable { error, is_optional: plan.is_optional });
        }
        run
    }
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
