//! Shows an experiment as it happens, by listening to its events.

use std::collections::HashSet;

use serde::Serialize;

use super::bar::Bar;
use super::print;
use crate::error::{Error, Result};
use crate::measure::search;
use crate::measure::units::{percent, si};
use crate::record::{Interval, Note, NoteCode, Role, Run, Status, Trial};
use crate::report::{live, summary};
use crate::runner::Event;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    JsonStream,
}

/// How much is shown of each test while the experiment runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Detail {
    /// Its intervals and its summary.
    #[default]
    Full,
    /// One line.
    Line,
    /// One step of a progress bar, and any failure.
    Bar,
}

pub struct ConsoleSink {
    format: Format,
    detail: Detail,
    bar: Bar,
    notes_shown: HashSet<String>,
    /// The first failure to write figures.
    write_error: Option<Error>,
}

#[derive(Serialize)]
struct StreamLine<'a> {
    group: u32,
    role: &'a Role,
    #[serde(flatten)]
    interval: &'a Interval,
}

impl ConsoleSink {
    pub fn new(format: Format, detail: Detail) -> Self {
        Self { format, detail, bar: Bar::default(), notes_shown: HashSet::new(), write_error: None }
    }

    /// Fails if any figures could not be written.
    pub fn close(self) -> Result<()> {
        self.write_error.map_or(Ok(()), Err)
    }

    pub fn handle(&mut self, event: Event<'_>) {
        match (event, self.detail) {
            (Event::Started(run), Detail::Bar) => {
                // The other notes can wait for the result. This one is needed if the process is
                // killed.
                self.show_notes(run.notes.iter().filter(|note| note.code == NoteCode::OffloadsOff));
            }
            (Event::Started(run), Detail::Full) => {
                print::stderr(&live::announcement(run));
                self.show_notes(&run.notes);
            }
            (Event::Started(run) | Event::Noted(run), _) => self.show_notes(&run.notes),
            (Event::Interval(run, interval), _) => self.show_interval(run, interval),
            (Event::Finished { runs, done, total }, _) => self.show_finished(runs, done, total),
            (Event::SearchProgress { .. } | Event::Activity(_), Detail::Bar) => {}
            (Event::SearchProgress { trials, left }, _) => self.show_search(trials, left),
            (Event::Activity(what), _) => print::stderr(what),
        }
    }

    fn show_interval(&mut self, run: &Run, interval: &Interval) {
        if self.format == Format::JsonStream {
            let line =
                serde_json::to_string(&StreamLine { group: run.group, role: &run.role, interval });
            self.print(&(line.unwrap_or_default() + "\n"));
        } else if self.detail == Detail::Full {
            self.show_figures(&(live::interval(run, interval) + "\n"));
        }
    }

    fn show_finished(&mut self, runs: &[Run], done: usize, total: usize) {
        let Some(first) = runs.first() else { return };
        match self.detail {
            Detail::Bar => {
                if let Some(why) = first.notes.iter().find(|note| note.is_failure()) {
                    print::stderr(&format!("error: {}: {}", first.test, why.message));
                }
                return self.bar.show(done, total, &summary::one_line(first));
            }
            // The reason is printed at the end, as an error or as a note.
            _ if first.status == Status::Unavailable => return,
            Detail::Full => self.show_figures(&summary::of_trial(runs)),
            Detail::Line => {
                print::stderr(&format!("[{done}/{total}] {}", summary::one_line(first)));
            }
        }
        self.show_notes(runs.iter().flat_map(|run| &run.notes));
    }

    fn show_search(&mut self, trials: &[Trial], left: usize) {
        let Some(trial) = trials.last() else { return };
        let loss =
            trial.offered.saturating_sub(trial.received) as f64 / trial.offered.max(1) as f64;
        let outcome = if search::fell_short(trial) {
            "the sender fell short".into()
        } else if search::was_queued(trial) {
            format!("lost {}, and a queue grew", percent(loss))
        } else {
            format!("lost {}", percent(loss))
        };
        let message = format!("{}: {outcome}", si(trial.pps, "pps"));
        self.bar.show(trials.len(), trials.len() + left, &message);
    }

    /// Each note once, however many runs have it. Among many tests, only the first with each code.
    fn show_notes<'a>(&mut self, notes: impl IntoIterator<Item = &'a Note>) {
        for note in notes {
            let key = if self.detail == Detail::Full || note.is_failure() {
                note.message.clone()
            } else {
                note.code.to_string()
            };
            if self.notes_shown.insert(key) {
                let prefix = if note.is_failure() { "error" } else { "note" };
                print::stderr(&format!("{prefix}: {}", note.message));
            }
        }
    }

    fn print(&mut self, text: &str) {
        if let Err(error) = print::stdout(text) {
            self.write_error.get_or_insert(error);
        }
    }

    /// With JSON on standard output, figures for people go to standard error.
    fn show_figures(&mut self, text: &str) {
        match self.format {
            Format::Text => self.print(text),
            Format::Json | Format::JsonStream => text.lines().for_each(print::stderr),
        }
    }
}
