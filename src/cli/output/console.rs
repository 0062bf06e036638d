//! Shows an experiment as it happens, by listening to its events.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant, SystemTime};

use itertools::{Itertools, chain};

use super::bar::Bar;
use super::print;
use crate::cli::flags::output::Output;
use crate::host::system;
use crate::measure::search;
use crate::runner::{CoreCount, Event, LiveDetail};
use crate::sys::signal;
use results::error::{Error, Result};
use results::record::{
    Interval, Note, NoteCode, Parameters, Role, Run, Severity, Status, System, Trial, timestamp,
};
use results::report::summary::{self, live};
use results::units::{nanoseconds, percent, si};

/// Each says what was done in place of what the user may have expected.
const ALWAYS_SHOWN: [NoteCode; 8] = [
    NoteCode::EngineFallback,
    NoteCode::NicSetting,
    NoteCode::FastestEngine,
    NoteCode::FastestFlags,
    NoteCode::GenericXdp,
    NoteCode::DriverOnOtherCore,
    NoteCode::NoDestination,
    NoteCode::OffloadsOff,
];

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

/// A line of `--json-stream`.
#[serde_with::skip_serializing_none]
#[derive(serde::Serialize)]
struct IntervalLine<'a> {
    group: u32,
    role: &'a Role,
    #[serde(flatten)]
    interval: &'a Interval,
    /// When the interval ended, in RFC 3339.
    time: String,
    label: String,
    asked_pps: Option<f64>,
    #[serde(flatten)]
    detail: &'a LiveDetail,
}

pub struct ConsoleSink<'a> {
    output: &'a Output,
    detail: Detail,
    bar: Bar,
    /// The tests that are over, and all of them.
    tests: (usize, usize),
    /// The share of the rounds that is done, once progress is by rounds.
    rounds: Option<f64>,
    /// When the present test began, how long it will take, and what it is doing.
    countdown: Option<(Instant, Duration, String)>,
    /// What is shown in place of each flow, by its role.
    live: BTreeMap<u8, String>,
    notes_shown: HashSet<String>,
    /// The first failure to write figures.
    write_error: Option<Error>,
}

impl<'a> ConsoleSink<'a> {
    pub fn new(output: &'a Output, detail: Detail) -> Self {
        let (bar, rounds, countdown, live, notes_shown, write_error) = Default::default();
        Self {
            output,
            detail,
            bar,
            tests: (0, 1),
            rounds,
            countdown,
            live,
            notes_shown,
            write_error,
        }
    }

    /// Fails if any figures could not be written.
    pub fn close(self) -> Result<()> {
        self.write_error.map_or(Ok(()), Err)
    }

    pub fn handle(&mut self, event: Event<'_>) {
        signal::notice_closed_output();
        let is_quiet = self.output.quiet;
        let is_full = self.detail == Detail::Full;
        match event {
            Event::Started(run) => {
                if !is_quiet && (is_full || (self.detail == Detail::Sweep && self.tests.0 == 0)) {
                    self.bar.above(|| print::stderr(&live::announcement(run)));
                    // The announcement has said these.
                    let said = run.notes.iter().filter(|note| note.code == NoteCode::Bypassed);
                    self.notes_shown.extend(said.map(|note| note.message.clone()));
                }
                self.show_notes(&run.notes);
            }
            Event::Noted(run) => self.show_notes(&run.notes),
            Event::Interval(run, interval, detail) => self.show_interval(run, interval, detail),
            Event::Finished { runs, systems, done, total } => {
                self.show_finished(runs, systems, done, total);
            }
            Event::Beginning { done, total } => self.tests = (done, total),
            Event::Round { runs, progress, what } => self.show_round(runs, progress, what),
            _ if is_quiet || self.rounds.is_some() => {}
            Event::SearchProgress { trials, left } => self.show_search(trials, left),
            Event::Step { done, total, what } => self.advance(done as f64 / total as f64, what),
            Event::Countdown { elapsed, left, what } => {
                self.countdown = Some((Instant::now() - elapsed, elapsed + left, what.into()));
                self.count_down();
            }
            Event::Tick => self.count_down(),
            Event::Activity(what) if is_full => print::stderr(what),
            Event::Activity(what) => self.advance(0.0, what),
        }
    }

    fn show_round(&mut self, runs: &[Run], progress: f64, what: &str) {
        let available = runs.iter().filter(|run| run.status != Status::Unavailable);
        self.show_notes(available.flat_map(|run| &run.notes));
        let before = self.rounds.replace(progress);
        if !self.output.quiet {
            self.bar.show_share(before, progress, what);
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
        let Parameters { count, pps, .. } = run.parameters;
        let limit = run.parameters.seconds.or_else(|| Some(count? as f64 / pps?));
        let share = limit.map(|limit| (seconds / limit).min(1.0));
        let is_terminal = io::stdout().is_terminal() && io::stderr().is_terminal();
        if self.output.json_stream {
            let line = IntervalLine {
                group: run.group,
                role: &run.role,
                interval,
                time: timestamp(SystemTime::now()),
                label: self.output.label.clone().unwrap_or_else(system::kernel_release),
                asked_pps: pps,
                detail,
            };
            let printed = self.bar.above(|| print::json_line(&line));
            self.keep_error(printed);
        } else if self.output.quiet || (self.rounds.is_some() && self.detail != Detail::Full) {
        } else if self.detail != Detail::Full {
            self.advance(share.unwrap_or(0.0), &live::rates(run, interval));
        } else if is_terminal && self.output.interval.is_none() {
            let order = match run.role {
                Role::Forward => 0,
                Role::Reverse => 1,
                _ => 2,
            };
            self.live.insert(order, live_lines(run, interval, detail));
            self.bar.show_lines(share, &self.live.values().join("\n"));
        } else {
            let printed = self.output.print(&(live::interval(run, interval) + "\n"), print::text);
            self.keep_error(printed);
        }
    }

    fn show_finished(&mut self, runs: &[Run], systems: &[System], done: usize, total: usize) {
        self.countdown = None;
        let Some(first) = runs.first() else { return };
        let is_full = self.detail == Detail::Full;
        if is_full {
            self.bar.clear();
        }
        // The reason why a test is unavailable is printed at the end, as an error or as a note.
        let is_available = first.status != Status::Unavailable;
        if is_available {
            self.show_notes(runs.iter().flat_map(|run| &run.notes));
        }
        let output = self.output;
        if is_full && is_available {
            let details = summary::details(runs, systems, output.verbose);
            let printed = output.print(if output.quiet { "" } else { &details }, print::text);
            let headlines = summary::headlines(runs);
            self.keep_error(printed.and_then(|()| output.print(&headlines, print::answer)));
        } else if !is_full && !output.quiet && self.rounds.is_none() {
            self.bar.show(done, total, &summary::one_line(first));
        }
    }

    fn show_search(&mut self, trials: &[Trial], left: usize) {
        let Some(trial) = trials.last() else { return };
        let loss = trial.loss_ratio();
        let outcome = if search::fell_short(trial) {
            format!("the sender fell short, lost {}", percent(loss))
        } else if search::was_queued(trial) {
            format!("lost {}, and a queue grew", percent(loss))
        } else {
            format!("lost {}", percent(loss))
        };
        let message = format!("{}: {outcome}", si(trial.pps, "pps"));
        if self.detail == Detail::Full {
            self.bar.show(trials.len(), trials.len() + left, &message);
        } else {
            self.advance(trials.len() as f64 / (trials.len() + left) as f64, &message);
        }
    }

    /// Each note once, however many runs have it. Among many tests, only the first with each code,
    /// and the first fallback to each engine.
    fn show_notes<'n>(&mut self, notes: impl IntoIterator<Item = &'n Note>) {
        let Self { output, detail, .. } = *self;
        let is_wanted = |note: &&Note| match detail {
            // The last is needed if the process is killed.
            _ if output.verbose || note.is_failure() || note.code == NoteCode::OffloadsOff => true,
            _ if output.quiet => false,
            Detail::Bar => note.changes_conclusion() || note.code == NoteCode::GenericXdp,
            _ => {
                note.changes_conclusion()
                    || ALWAYS_SHOWN.contains(&note.code)
                    || note.code.describe().severity == Severity::Warning
            }
        };
        for note in notes.into_iter().filter(is_wanted) {
            let key = if detail == Detail::Full || note.is_failure() {
                note.message.clone()
            } else {
                note.topic()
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
        let pps = |core: &CoreCount| si(core.packets as f64 / interval.seconds, "pps");
        let rates = cores.iter().map(|core| format!("CPU {} {}", core.cpu, pps(core))).join(", ");
        (!cores.is_empty()).then(|| format!("  {verb:<10}{rates}"))
    };
    let latency = detail.latency.map(|latency| {
        let [median, p99] = [latency.p50_ns, latency.p99_ns].map(|ns| nanoseconds(ns as f64));
        format!("  latency   median {median}, p99 {p99}")
    });
    let sending = cores("sending", &detail.sender_cores);
    let receiving = cores("receiving", &detail.receiver_cores);
    chain!([live::rates(run, interval)], sending, receiving, latency).join("\n")
}
