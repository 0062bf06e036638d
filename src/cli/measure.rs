//! What all measuring commands do with their plans: run them, deliver the result, and choose the
//! exit status.

use std::process::ExitCode;
use std::time::Duration;

use itertools::Either::{Left, Right};
use itertools::Itertools;

use super::exit::{self, BELOW_THRESHOLD, FAILED};
use super::flags::common::Repeat;
use super::flags::output::Output;
use super::flags::thresholds::Thresholds;
use super::output::console::{ConsoleSink, Detail};
use super::output::print;
use super::output::result_file::{self, ResultFile};
use crate::experiment::repeats::{self, ExperimentOptions, Outcome, Unavailable};
use crate::plan::{Procedure, Route, TestPlan};
use crate::setup::Host;
use crate::sys::perf::Sampling;
use crate::sys::signal;
use results::analysis::comparison;
use results::error::{Error, Result};
use results::record::{Document, Status};
use results::report::page::{self, cases, cost, limits, rfc2544};
use results::report::render::terminal;
use results::report::sections::Page;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);

/// A command whose output file is known to be writable, and which signals no longer kill.
pub struct Measurement<'a> {
    pub options: ExperimentOptions,
    pub thresholds: Thresholds,
    pub detail: Detail,
    output: &'a Output,
    file: Option<ResultFile>,
}

impl<'a> Measurement<'a> {
    pub fn prepare(output: &'a Output, repeat: Option<&Repeat>) -> Result<Self> {
        let options = ExperimentOptions {
            repeats: repeat.map_or(1, |repeat| repeat.repeat),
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
        Ok(Self { options, thresholds: Thresholds::default(), detail: Detail::Full, output, file })
    }

    pub fn run(mut self, plans: &[TestPlan], host: &Host) -> Result<ExitCode> {
        plans.iter().try_for_each(TestPlan::check)?;
        let is_one_test =
            plans.len() == 1 && self.options.repeats == 1 && self.options.variants.is_empty();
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
        for reason in notes.iter().filter(|_| !output.quiet) {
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
        let verdicts = comparison::of_variants(document, &comparison::Options::default());
        let mut page =
            Page::from_iter(cost::explanation(document).filter(|_| is_text && !output.quiet));
        if is_text && !is_one_test {
            page.sections.extend(cases::sections(document, output.verbose));
        }
        page.sections.extend(document.limits.iter().flat_map(limits::sections));
        page.sections.extend(rfc2544::sections(document));
        page.sections
            .extend(verdicts.iter().flat_map(|verdicts| page::comparison::page(verdicts).sections));
        let text = if page.sections.is_empty() {
            String::new()
        } else {
            format!("\n{}", terminal::render(&page))
        };
        let answer = match &document.limits {
            Some(found) => format!("Result: {}.\n", limits::sentence(found)),
            None if is_text && !is_one_test && verdicts.is_none() => cases::highest(document),
            None => String::new(),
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
