//! Shows an experiment as it happens, by listening to its events.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use super::bar::Bar;
use super::{print, stream};
use crate::measure::search;
use crate::runner::{CoreCount, Event, LiveDetail};
use crate::sys::signal;
use results::error::{Error, Result};
use results::record::{Interval, Note, NoteCode, Role, Run, Severity, Status, System, Trial};
use results::report::summary::{self, live};
use results::units::{nanoseconds, percent, si};

/// Each says what was done in place of what the user may have expected.
const ALWAYS_SHOWN: [NoteCode; 6] = [
    NoteCode::EngineFallback,
    NoteCode::FastestEngine,
    NoteCode::GenericXdp,
    NoteCode::DriverOnOtherCore,
    NoteCode::NoDestination,
    NoteCode::OffloadsOff,
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    JsonStream,
}

/// How much is shown of each test while the experiment runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Its intervals and its summary.
    Full,
    /// As [`Self::Bar`], after the first test's announcement.
    Sweep,
    /// One step of a progress bar.
    Bar,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verbosity {
    Quiet,
    Normal,
    Verbose,
}

#[derive(Debug, Clone)]
pub struct Style {
    pub format: Format,
    pub detail: Detail,
    pub verbosity: Verbosity,
    /// `--interval` was given, so intervals are lines on a terminal too.
    pub wants_intervals: bool,
    /// This system's name.
    pub label: String,
}

pub struct ConsoleSink {
    style: Style,
    bar: Bar,
    /// The tests that are over, and all of them.
    tests: (usize, usize),
    /// When the present test began, how long it will take, and what it is doing.
    countdown: Option<(Instant, Duration, String)>,
    /// What is shown in place of each flow, by its role.
    live: BTreeMap<u8, String>,
    notes_shown: HashSet<String>,
    /// The first failure to write figures.
    write_error: Option<Error>,
}

impl Style {
    /// Whether the user has chosen the intervals, or a program reads them.
    pub fn shows_intervals(&self) -> bool {
        self.wants_intervals || self.format == Format::JsonStream
    }

    /// With JSON on standard output, figures for people go to standard error.
    pub fn print(&self, text: &str, to_stdout: fn(&str) -> Result<()>) -> Result<()> {
        match self.format {
            Format::Text => return to_stdout(text),
            _ if self.verbosity == Verbosity::Quiet => {}
            _ => text.lines().for_each(print::stderr),
        }
        Ok(())
    }
}

impl ConsoleSink {
    pub fn new(style: Style) -> Self {
        let (bar, live, notes_shown) = Default::default();
        Self { style, bar, tests: (0, 1), countdown: None, live, notes_shown, write_error: None }
    }

    /// Fails if any figures could not be written.
    pub fn close(self) -> Result<()> {
        self.write_error.map_or(Ok(()), Err)
    }

    pub fn handle(&mut self, event: Event<'_>) {
        signal::notice_closed_output();
        let is_quiet = self.style.verbosity == Verbosity::Quiet;
        match (event, self.style.detail) {
            (Event::Started(run), detail) => {
                if !is_quiet
                    && (detail == Detail::Full || (detail == Detail::Sweep && self.tests.0 == 0))
                {
                    self.bar.above(|| print::stderr(&live::announcement(run)));
                    // The announcement has said these.
                    let said = run.notes.iter().filter(|note| note.code == NoteCode::Bypassed);
                    self.notes_shown.extend(said.map(|note| note.message.clone()));
                }
                self.show_notes(&run.notes);
            }
            (Event::Noted(run), _) => self.show_notes(&run.notes),
            (Event::Interval(run, interval, detail), _) => {
                self.show_interval(run, interval, detail);
            }
            (Event::Finished { runs, systems, done, total }, _) => {
                self.show_finished(runs, systems, done, total);
            }
            (Event::Beginning { done, total }, _) => self.tests = (done, total),
            _ if is_quiet => {}
            (Event::SearchProgress { trials, left }, _) => self.show_search(trials, left),
            (Event::Step { done, total, what }, _) => {
                self.advance(done as f64 / total as f64, what);
            }
            (Event::Countdown { elapsed, left, what }, _) => {
                self.countdown = Some((Instant::now() - elapsed, elapsed + left, what.into()));
                self.count_down();
            }
            (Event::Tick, _) => self.count_down(),
            (Event::Activity(what), Detail::Full) => print::stderr(what),
            (Event::Activity(what), _) => self.advance(0.0, what),
        }
    }

    fn count_down(&mut self) {
        let Some((began, each, what)) = &self.countdown else { return };
        // Each later test is taken to last as long as this one.
        let ((done, total), elapsed) = (self.tests, began.elapsed().min(*each));
        let share = done as f64 + elapsed.div_duration_f64(*each);
        self.bar.count_down(share / total as f64, *each * (total - done) as u32 - elapsed, what);
    }

    /// `share` is of the present test.
    fn advance(&mut self, share: f64, message: &str) {
        let (done, total) = self.tests;
        self.bar.advance((done as f64 + share) / total as f64, message);
    }

    fn show_interval(&mut self, run: &Run, interval: &Interval, detail: &LiveDetail) {
        let seconds = interval.start_seconds + interval.seconds;
        let limit = run.parameters.seconds.or(run
            .parameters
            .count
            .zip(run.parameters.pps)
            .map(|(count, pps)| count as f64 / pps));
        let share = limit.map(|limit| (seconds / limit).min(1.0));
        let is_terminal = io::stdout().is_terminal() && io::stderr().is_terminal();
        if self.style.format == Format::JsonStream {
            let line = stream::line(&self.style.label, run, interval, detail);
            let printed = self.bar.above(|| print::stdout(&line));
            self.keep_error(printed);
        } else if self.style.verbosity == Verbosity::Quiet {
        } else if self.style.detail != Detail::Full {
            self.advance(share.unwrap_or(0.0), &live::rates(run, interval));
        } else if is_terminal && !self.style.wants_intervals {
            let order = match run.role {
                Role::Forward => 0,
                Role::Reverse => 1,
                _ => 2,
            };
            self.live.insert(order, live_lines(run, interval, detail));
            self.bar.show_lines(share, &Vec::from_iter(self.live.values().cloned()).join("\n"));
        } else {
            let printed = self.style.print(&(live::interval(run, interval) + "\n"), print::text);
            self.keep_error(printed);
        }
    }

    fn show_finished(&mut self, runs: &[Run], systems: &[System], done: usize, total: usize) {
        self.countdown = None;
        let Some(first) = runs.first() else { return };
        let Style { detail, verbosity, .. } = self.style;
        if detail == Detail::Full {
            self.bar.clear();
        }
        // The reason why a test is unavailable is printed at the end, as an error or as a note.
        let is_available = first.status != Status::Unavailable;
        if is_available {
            self.show_notes(runs.iter().flat_map(|run| &run.notes));
        }
        match detail {
            Detail::Full if is_available => {
                let details = summary::details(runs, systems, verbosity == Verbosity::Verbose);
                let details = if verbosity == Verbosity::Quiet { "" } else { &details };
                let printed = self.style.print(details, print::text);
                self.keep_error(
                    printed
                        .and_then(|()| self.style.print(&summary::headlines(runs), print::answer)),
                );
            }
            Detail::Sweep | Detail::Bar if verbosity != Verbosity::Quiet => {
                self.bar.show(done, total, &summary::one_line(first));
            }
            _ => {}
        }
    }

    fn show_search(&mut self, trials: &[Trial], left: usize) {
        let Some(trial) = trials.last() else { return };
        let loss = trial.loss_ratio();
        let outcome = if search::fell_short(trial) {
            "the sender fell short".into()
        } else if search::was_queued(trial) {
            format!("lost {}, and a queue grew", percent(loss))
        } else {
            format!("lost {}", percent(loss))
        };
        let message = format!("{}: {outcome}", si(trial.pps, "pps"));
        if self.style.detail == Detail::Full {
            self.bar.show(trials.len(), trials.len() + left, &message);
        } else {
            self.advance(trials.len() as f64 / (trials.len() + left) as f64, &message);
        }
    }

    /// Each note once, however many runs have it. Among many tests, only the first with each code,
    /// and the first fallback to each engine.
    fn show_notes<'a>(&mut self, notes: impl IntoIterator<Item = &'a Note>) {
        let Style { detail, verbosity, .. } = self.style;
        let is_wanted = |note: &&Note| match (verbosity, detail) {
            (Verbosity::Verbose, _) => true,
            // The second is needed if the process is killed.
            _ if note.is_failure() || note.code == NoteCode::OffloadsOff => true,
            (Verbosity::Quiet, _) => false,
            (_, Detail::Bar) => note.changes_conclusion() || note.code == NoteCode::GenericXdp,
            _ => {
                note.changes_conclusion()
                    || ALWAYS_SHOWN.contains(&note.code)
                    || note.code.describe().severity == Severity::Warning
            }
        };
        for note in notes.into_iter().filter(is_wanted) {
            let key = if detail == Detail::Full || note.is_failure() {
                note.message.clone()
            } else if note.code == NoteCode::EngineFallback {
                // The first sentence names the end and its engine.
                note.message.split_inclusive(". ").take(1).collect()
            } else {
                note.code.to_string()
            };
            if self.notes_shown.insert(key) {
                let kind = if note.is_failure() { "error" } else { "note" };
                self.bar.above(|| print::message(kind, &note.message));
            }
        }
    }

    fn keep_error(&mut self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.write_error.get_or_insert(error);
        }
    }
}

fn live_lines(run: &Run, interval: &Interval, detail: &LiveDetail) -> String {
    let cores = |verb: &str, cores: &[CoreCount]| {
        let core = |it: &CoreCount| {
            format!("CPU {} {}", it.cpu, si(it.packets as f64 / interval.seconds, "pps"))
        };
        (!cores.is_empty())
            .then(|| format!("  {verb:<10}{}", Vec::from_iter(cores.iter().map(core)).join(", ")))
    };
    let latency = detail.latency.map(|it| {
        format!(
            "  latency   median {}, p99 {}",
            nanoseconds(it.p50_ns as f64),
            nanoseconds(it.p99_ns as f64)
        )
    });
    let lines = [
        Some(live::rates(run, interval)),
        cores("sending", &detail.sender_cores),
        cores("receiving", &detail.receiver_cores),
        latency,
    ];
    Vec::from_iter(lines.into_iter().flatten()).join("\n")
}
