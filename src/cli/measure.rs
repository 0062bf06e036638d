//! What all measuring commands do with their plans: run them, deliver the result, and choose the
//! exit status.

use std::process::ExitCode;
use std::time::Duration;

use itertools::Either::{Left, Right};
use itertools::Itertools;

use super::exit::{self, BELOW_THRESHOLD, FAILED};
use super::flags::common::{Repeat, Span};
use super::flags::output::Output;
use super::flags::thresholds::Thresholds;
use super::output::console::{ConsoleSink, Detail};
use super::output::print;
use super::output::result_file::{self, ResultFile};
use crate::experiment::repeats::{self, ExperimentOptions, Outcome, Unavailable};
use crate::experiment::sliced;
use crate::plan::{Limit, Procedure, Route, TestPlan, Workload};
use crate::procedure::scheduler::Rounds;
use crate::setup::Host;
use crate::sys::perf::Sampling;
use crate::sys::signal;
use results::analysis::comparison::{self, DEFAULT_THRESHOLD};
use results::error::{Error, Result};
use results::record::{Document, Status};
use results::report::page::comparison::{answer, answer_last};
use results::report::page::{self, cases, cost, limits, rfc2544};
use results::report::render::terminal;
use results::report::sections::Page;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);
/// For a table of engines, which answers no single question.
const TABLE_ROUNDS: Rounds = Rounds::Until { precision: 0.01, time_limit: Duration::from_secs(10) };
/// Each open side has threads that wake now and then, so many would disturb each other.
const MAX_OPEN_SIDES: usize = 24;
/// A run's time, where sides that cannot be open together take turns. Congestion control and a
/// latency's tail need longer than a stream of packets.
const STREAM_TURN: Duration = Duration::from_millis(250);
const OTHER_TURN: Duration = Duration::from_secs(1);

/// A command whose output file is known to be writable, and which signals no longer kill.
pub struct Measurement<'a> {
    pub options: ExperimentOptions,
    pub thresholds: Thresholds,
    pub detail: Detail,
    output: &'a Output,
    repeat: Option<&'a Repeat>,
    file: Option<ResultFile>,
}

impl<'a> Measurement<'a> {
    pub fn prepare(output: &'a Output, repeat: Option<&'a Repeat>) -> Result<Self> {
        let rounds = repeat.map(|flags| match flags.repeat {
            None if flags.precision.is_given() => flags.precision.rounds(),
            repeats => Rounds::Exactly(repeats.unwrap_or(1)),
        });
        let options = ExperimentOptions {
            rounds: rounds.unwrap_or_default(),
            unsliced: None,
            variants: repeat.map(Repeat::variants).transpose()?.unwrap_or_default(),
            interval: output.interval.unwrap_or(DEFAULT_INTERVAL),
            start_at: output.start_at,
            profile: output.profile,
            sampling: if output.by_instructions { Sampling::Instructions } else { Sampling::Time },
            label: output.label.clone(),
            sweep: None,
        };
        let file = output.output.as_deref().map(ResultFile::check).transpose()?;
        signal::catch()?;
        let (thresholds, detail) = (Thresholds::default(), Detail::Full);
        Ok(Self { options, thresholds, detail, output, repeat, file })
    }

    /// As [`Self::run`], for plans that `span` limits. Where the flags leave it open, the sides of a
    /// comparison take short turns until the intervals are narrow.
    pub fn run_in_turns(
        mut self,
        mut plans: Vec<TestPlan>,
        span: &Span,
        host: &Host,
    ) -> Result<ExitCode> {
        let Output { interval, json_stream, profile, start_at, .. } = *self.output;
        let needs_whole_runs = interval.is_some()
            || json_stream
            || profile
            || start_at.is_some()
            || self.thresholds.are_given();
        let ExperimentOptions { rounds, unsliced, variants, .. } = &mut self.options;
        let sides = plans.len() * variants.sides();
        let is_open = span.is_open() && !needs_whole_runs;
        let can_slice = (is_open || (variants.are_setups && !needs_whole_runs))
            && sides <= MAX_OPEN_SIDES
            && plans.iter().all(sliced::can_slice);

        let mut whole_runs = (*rounds, plans[0].limit);
        let left_open = self.repeat.filter(|flags| flags.repeat.is_none());
        if let Some(Repeat { precision, .. }) = left_open {
            if precision.is_given() || variants.are_setups || (is_open && variants.can_alternate())
            {
                *rounds = precision.rounds();
                whole_runs.0 = *rounds;
            } else if can_slice && sides > 1 && variants.is_empty() {
                *rounds = TABLE_ROUNDS;
            }
        }
        let can_slice = can_slice
            && match *rounds {
                // The user has said how often the commands are to run.
                Rounds::Exactly(_) => !variants.change_host() && (sides > 1 || left_open.is_none()),
                Rounds::Until { .. } => true,
            };
        *unsliced = can_slice.then_some(whole_runs);
        for plan in plans.iter_mut().filter(|_| is_open && !matches!(rounds, Rounds::Exactly(_))) {
            plan.limit = Limit::time(match plan.workload {
                _ if can_slice => sliced::RUN_TIME,
                Workload::UdpStream => STREAM_TURN,
                _ => OTHER_TURN,
            });
        }
        self.run(&plans, host)
    }

    pub fn run(mut self, plans: &[TestPlan], host: &Host) -> Result<ExitCode> {
        plans.iter().try_for_each(TestPlan::check)?;
        let ExperimentOptions { rounds, variants, unsliced, .. } = &self.options;
        let is_one_test = plans.len() == 1
            && *rounds == Rounds::Exactly(1)
            && variants.is_empty()
            && unsliced.is_none();
        let output = self.output;
        let has_summaries = plans
            .iter()
            .all(|plan| matches!(plan.procedure, Procedure::Single | Procedure::Search(_)));
        let wants_summaries = is_one_test || output.interval.is_some() || output.verbose;
        let detail = match self.detail {
            _ if has_summaries && wants_summaries => Detail::Full,
            Detail::Full => Detail::Sweep,
            other => other,
        };
        let mut sink = ConsoleSink::new(output, detail);
        let document = result_file::new_document();
        let mut outcome =
            repeats::run(plans, &self.options, host, document, &mut |event| sink.handle(event));
        let shown = sink.close();
        output.tags.add_to(outcome.document.systems.first_mut());
        if outcome.document.runs.iter().all(|run| run.status == Status::Unavailable) {
            return self.end_without_result(outcome);
        }

        let breaches = self.thresholds.judge(&mut outcome.document);
        let Outcome { document, unavailable, command_errors, was_cut_short } = outcome;
        let (mut errors, notes) = reasons(unavailable);
        errors.extend(command_errors);
        // The table names what was unavailable.
        let has_table = self.detail == Detail::Bar && output.is_text() && !output.verbose;
        for reason in notes.iter().filter(|_| !output.quiet && !has_table) {
            print::message("note", &reason.to_string());
        }
        errors.extend(self.deliver(&document, is_one_test).and(shown).err());
        errors.iter().for_each(print::error);
        breaches.iter().for_each(|breach| print::message("threshold", breach));

        let has = |status| document.runs.iter().any(|run| run.status == status);
        let is_incomplete = was_cut_short || plans.len() > 1 || has(Status::Interrupted);
        // A signal is the normal end of `rx`.
        let is_listening = plans.iter().all(|plan| matches!(plan.route, Route::Listen(_)));
        if let Some(status) = exit::interrupted().filter(|_| is_incomplete && !is_listening) {
            if was_cut_short {
                print::message(
                    "note",
                    "interrupted, so the tests that were still to come are missing",
                );
            }
            return Ok(status);
        }
        Ok(ExitCode::from(if !errors.is_empty() || has(Status::Failed) {
            FAILED
        } else if !breaches.is_empty() {
            BELOW_THRESHOLD
        } else {
            0
        }))
    }

    /// Nothing was measured, so no earlier result is overwritten. The first plan's error says
    /// enough.
    fn end_without_result(&self, outcome: Outcome) -> Result<ExitCode> {
        self.print_json(&outcome.document)?;
        let (mut errors, notes) = reasons(outcome.unavailable);
        errors.truncate(1);
        errors.extend(outcome.command_errors);
        let last = errors.pop();
        errors.iter().for_each(print::error);
        match (last, exit::interrupted().filter(|_| outcome.was_cut_short)) {
            (Some(error), _) => Err(error),
            (None, Some(status)) => Ok(status),
            (None, None) => Err(Error::new(notes.iter().join(". "))),
        }
    }

    fn deliver(&mut self, document: &Document, is_one_test: bool) -> Result<()> {
        let output = self.output;
        let is_text = output.is_text();
        let threshold = self.repeat.and_then(|flags| flags.threshold).unwrap_or(DEFAULT_THRESHOLD);
        let options = comparison::Options { threshold, ignored: Vec::new() };
        let verdicts = comparison::of_variants(document, &options);
        let mut page = Page::default();
        if is_text && !is_one_test {
            page.sections.extend(cases::sections(document, output.verbose));
        }
        page.sections.extend(cost::explanation(document).filter(|_| is_text && !output.quiet));
        page.sections.extend(document.limits.iter().flat_map(limits::sections));
        page.sections.extend(rfc2544::sections(document));
        page.sections.extend(
            verdicts.iter().flat_map(|verdicts| {
                answer_last(verdicts, answer(verdicts), output.verbose).sections
            }),
        );
        page.sections.extend(page::variants::ending(document).filter(|_| !output.quiet));
        let text = if page.sections.is_empty() {
            String::new()
        } else {
            format!("\n{}", terminal::render(&page))
        };
        let answer = match (&document.limits, &verdicts) {
            (Some(found), _) => format!("Result: {}.\n", limits::sentence(found)),
            (None, Some(verdicts)) => page::variants::costs(verdicts),
            (None, None) if is_text && !is_one_test => cases::highest(document),
            (None, None) => String::new(),
        };
        let printed =
            output.print(&text, print::text).and_then(|()| output.print(&answer, print::answer));
        let saved = result_file::save_or_print(document, self.file.take(), !is_text);
        saved.and(printed).and(self.print_json(document))
    }

    fn print_json(&self, document: &Document) -> Result<()> {
        if self.output.json_stream {
            return print::json_line(document);
        }
        if self.output.json { print::json(document) } else { Ok(()) }
    }
}

impl Drop for Measurement<'_> {
    fn drop(&mut self) {
        if let Some(ResultFile::Regular(path)) = &self.file
            && path.exists()
        {
            let note =
                format!("nothing was saved, so {} is still the earlier file", path.display());
            print::message("note", &note);
        }
    }
}

/// The distinct reasons of the plans that had to work, and the other reasons of the optional ones.
fn reasons(unavailable: Vec<Unavailable>) -> (Vec<Error>, Vec<Error>) {
    let required_first = unavailable.into_iter().sorted_by_key(|plan| plan.is_optional);
    let distinct = required_first.unique_by(|plan| plan.error.to_string());
    distinct
        .partition_map(|plan| if plan.is_optional { Right(plan.error) } else { Left(plan.error) })
}
