//! What `kernels` and `mitigations` share: delivering the result of many boots, and the user's side
//! of a campaign that reboots this host.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use super::exit;
use super::flags::reboot::RebootFlags;
use super::flags::tags::Tags;
use super::output::print;
use super::output::result_file::{self, ResultFile};
use crate::experiment::boots;
use crate::experiment::campaign::{self, Phase, Plan, State};
use crate::host::machine::sudo;
use results::analysis::comparison::{self, Comparison};
use results::error::{Context, Error, Result};
use results::record::Document;
use results::report::page::{self, sides};
use results::report::render::terminal;
use results::report::sections::Page;

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Delivery {
    /// Print the result as one JSON document
    #[arg(long)]
    pub json: bool,
    /// Save the result as JSON
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    pub tags: Tags,
}

impl Delivery {
    pub fn check_file(&self) -> Result<Option<ResultFile>> {
        self.output.as_deref().map(ResultFile::check).transpose()
    }

    /// The text goes to standard error whenever the JSON is on standard output.
    pub fn deliver(&self, document: &Document, text: &str, file: Option<ResultFile>) -> Result<()> {
        let saved = result_file::save_or_print(document, file, self.json);
        if !self.json && saved.is_ok() {
            return print::text(text);
        }
        text.lines().for_each(print::stderr);
        let printed = if self.json { print::json(document) } else { Ok(()) };
        saved.and(printed)
    }
}

/// Each side's figures, and each against the first.
pub fn comparison_text(document: &Document, comparison: &Comparison, is_verbose: bool) -> String {
    terminal::render(&sides::page(document, comparison, is_verbose))
}

pub fn costs_text(document: &Document) -> String {
    let costs = page::mitigations::sections(document).into_iter();
    terminal::render(&costs.chain(page::variants::ending(document)).collect::<Page>())
}

/// Prints `errors`, and gives the exit status of a command that has delivered its result.
pub fn status(errors: &[Error]) -> ExitCode {
    errors.iter().for_each(print::error);
    exit::interrupted().unwrap_or(ExitCode::from(if errors.is_empty() { 0 } else { exit::FAILED }))
}

pub fn minutes(time: Duration) -> String {
    match time.as_secs().div_ceil(60) {
        0 | 1 => "a minute".into(),
        minutes => format!("{minutes} minutes"),
    }
}

/// Prints `warning`, and fails unless the user agrees or has said `--yes`.
pub fn confirm(warning: &str, is_agreed: bool) -> Result<()> {
    warning.lines().for_each(print::stderr);
    if is_agreed {
        return Ok(());
    }
    if !io::stdin().is_terminal() {
        return Err(Error::new("there is no terminal to ask on").remedy("add --yes to agree"));
    }
    print::stderr("Go on? [y/N]");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).context("reading the answer")?;
    let is_yes = ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
    is_yes.then_some(()).ok_or_else(|| Error::new("nothing was changed"))
}

/// Completes `plan` from the flags, checks, asks, and then restarts the host.
pub fn start(
    mut plan: Plan,
    command: &str,
    flags: &RebootFlags,
    to: &Delivery,
) -> Result<ExitCode> {
    if to.json {
        return Err(Error::usage("--reboot has no result to print until it has ended")
            .remedy("use -o FILE, or --status --json afterwards"));
    }
    plan.output = match to.check_file()? {
        Some(ResultFile::Regular(path)) => Some(std::path::absolute(path).context("-o")?),
        Some(ResultFile::Special(path, _)) => {
            let cause = format!("{} will not be there after a reboot", path.display());
            return Err(Error::usage(cause).remedy("name a file"));
        }
        None => None,
    };
    plan.owner = plan.output.as_deref().and_then(sudo::owner_for);
    plan.arguments.extend(to.tags.arguments());
    plan.settle = flags.settle();
    plan.deadline = flags.deadline(plan.measuring_time);
    let warning = warning(&plan, command);
    campaign::start(plan, result_file::new_document(), || confirm(&warning, flags.yes))?;
    print::stderr("Restarting now.");
    Ok(ExitCode::SUCCESS)
}

fn warning(plan: &Plan, command: &str) -> String {
    let sides: String = plan.sides.iter().map(|side| format!("  {}\n", side.name)).collect();
    let restarts = plan.boots() + 1;
    let time = minutes(campaign::estimate(restarts, plan.settle, plan.measuring_time));
    let exposure = if plan.switches.is_empty() {
        "It runs on those kernels and flags, which may leave it unprotected."
    } else {
        "It runs UNPROTECTED meanwhile, so it must not run untrusted code."
    };
    format!(
        "This host will restart {restarts} times by kexec, over about {time}.\n\
         Each of these gets {} boots, and the last boot is as the present one:\n{sides}\
         Each restart stops every service and drops every connection, yours too.\n\
         {exposure}\n\
         Automatic updates pause, and any other reboot restores the host.\n\
         `xdpbench {command} --status` shows progress, and `--abort` ends it early.",
        plan.repeats
    )
}

/// Runs `--status` or `--abort`, if one was given.
pub fn manage(flags: &RebootFlags, delivery: &Delivery) -> Option<Result<ExitCode>> {
    if flags.abort {
        return Some(campaign::abort().map(|is_restarting| {
            let next = if is_restarting { ", and the original kernel is starting" } else { "" };
            print::stderr(&format!("The campaign has ended{next}."));
            ExitCode::SUCCESS
        }));
    }
    flags.status.then(|| show(delivery))
}

fn show(delivery: &Delivery) -> Result<ExitCode> {
    let state = State::load(Path::new("/"))?.ok_or_else(|| {
        Error::new("no campaign has run on this host").remedy("start one with --reboot")
    })?;
    let State { plan, done, document, .. } = &state;
    let count = format!("{done} of {} boots", plan.boots());
    let progress = match state.phase {
        Phase::Booting | Phase::Measuring => {
            let left =
                campaign::estimate(plan.boots() + 1 - done, plan.settle, plan.measuring_time);
            let now = &plan.side(*done).name;
            format!("Under way: {count} done, about {} left. Now: {now}.\n", minutes(left))
        }
        Phase::Returning => {
            format!("Under way: {count} done. Now: returning to the original kernel.\n")
        }
        Phase::Ended => return show_result(&state, &count, delivery),
    };
    delivery.deliver(document, &progress, delivery.check_file()?).map(|()| ExitCode::SUCCESS)
}

fn show_result(state: &State, count: &str, delivery: &Delivery) -> Result<ExitCode> {
    let document = &state.document;
    let figures = if state.plan.switches.is_empty() {
        let comparison = comparison::of_variants(document, &comparison::Options::default());
        comparison_text(document, &comparison.unwrap_or_default(), false)
    } else {
        costs_text(document)
    };
    let how = if state.was_aborted { "Aborted" } else { "Ended" };
    let is_saved = state.done > 0 && Path::new(campaign::RESULT).exists();
    let saved =
        if is_saved { format!("The result is {}.\n", campaign::RESULT) } else { String::new() };
    let text = format!("{figures}\n{how} after {count}.\n{saved}");
    delivery.deliver(document, text.trim_start(), delivery.check_file()?)?;
    let mut errors: Vec<_> =
        boots::failures(document).chain(state.errors.clone()).map(Error::new).collect();
    errors.dedup();
    Ok(status(&errors))
}
