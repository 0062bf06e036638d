//! Shows a campaign as it happens: figures on standard output, all else on standard error.

use std::collections::HashSet;

use serde::Serialize;

use super::output;
use crate::campaign::Audience;
use crate::record::{Interval, Role, Run, Status};
use crate::report::{live, summary};
use crate::trial::drive::Observer;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    JsonStream,
}

pub struct Screen {
    format: Format,
    /// Whether each trial gets its intervals and summary, or only a line of progress.
    in_full: bool,
    notes_shown: HashSet<String>,
}

#[derive(Serialize)]
struct StreamLine<'a> {
    group: u32,
    role: &'a Role,
    #[serde(flatten)]
    interval: &'a Interval,
}

impl Screen {
    pub fn new(format: Format, in_full: bool) -> Self {
        Self { format, in_full, notes_shown: HashSet::new() }
    }

    /// Each note once, however many runs have it.
    fn notes(&mut self, run: &Run) {
        for note in &run.notes {
            // Among many trials the table has the figures, and only the first of a kind is spelled out.
            let key = if self.in_full || note.is_failure() {
                note.message.clone()
            } else {
                note.code.to_string()
            };
            if self.notes_shown.insert(key) {
                output::eprint(&format!(
                    "{}: {}",
                    if note.is_failure() { "error" } else { "note" },
                    note.message
                ));
            }
        }
    }

    fn figures(&self, text: &str) {
        match self.format {
            Format::Text => drop(output::print(text)),
            Format::Json | Format::JsonStream => text.lines().for_each(output::eprint),
        }
    }
}

impl Observer for Screen {
    fn started(&mut self, run: &Run) {
        if self.in_full {
            output::eprint(&live::announcement(run));
        }
        self.notes(run);
    }

    fn interval(&mut self, run: &Run, interval: &Interval) {
        if self.format == Format::JsonStream {
            let line =
                serde_json::to_string(&StreamLine { group: run.group, role: &run.role, interval });
            let _ = output::print(&(line.unwrap_or_default() + "\n"));
        } else if self.in_full {
            self.figures(&(live::interval(run, interval) + "\n"));
        }
    }
}

impl Audience for Screen {
    fn noted(&mut self, run: &Run) {
        self.notes(run);
    }

    fn doing(&mut self, what: &str) {
        output::eprint(what);
    }

    fn finished(&mut self, runs: &[Run], done: usize, total: usize) {
        if runs.iter().all(|run| run.status == Status::Unavailable) {
            return; // said at the end, as an error or as a note
        }
        if self.in_full {
            self.figures(&summary::of_trial(runs));
        } else if let Some(run) = runs.first() {
            output::eprint(&format!("[{done}/{total}] {}", summary::in_a_line(run)));
        }
        runs.iter().for_each(|run| self.notes(run));
    }
}
