//! A report's notes: merged across runs and systems, with those that change a conclusion first.

use std::cmp::Reverse;

use crate::analysis::series::{SystemResults, group_by, why_left_out};
use crate::analysis::workload::Workload;
use crate::record::{Note, NoteCode, Run, Severity, Status};

/// A merged note names this many systems, and counts the rest.
const MAX_NAMES: usize = 3;

#[derive(Default)]
pub struct Notes {
    /// Whoever misses one may misread the figures.
    pub warnings: Vec<String>,
    pub rest: Vec<String>,
}

impl Notes {
    pub fn of(subjects: &[SystemResults<'_>]) -> Self {
        let mut notes = Self::default();
        let left_out = subjects
            .iter()
            .flat_map(|subject| subject.left_out.iter().map(move |run| (subject, *run)));
        let line = |run: &Run| match (&run.status, run.notes.first()) {
            // Every test of an engine that a host lacks has the same reason.
            (Status::Unavailable, Some(why)) => format!("left out as unavailable: {}", why.message),
            _ => format!("left out {}, {}", Workload::of(run).in_full(), why_left_out(run)),
        };
        for (text, same) in group_by(left_out, |(_, run)| line(run)) {
            let list = if same[0].1.status == Status::Unavailable {
                &mut notes.rest
            } else {
                &mut notes.warnings
            };
            list.push(format!("{}: {text}", names(same.iter().map(|it| it.0))));
        }

        let noted = subjects.iter().flat_map(|subject| {
            let runs = subject.series.iter().flat_map(|series| &series.runs);
            // A figure that is no packet rate needs no other warning.
            let notes = runs.flat_map(|run| {
                run.notes
                    .iter()
                    .filter(|it| !run.is_unsegmented() || it.code == NoteCode::NotSegmented)
            });
            notes.map(move |note| (subject, note))
        });
        let mut by_code = group_by(noted, |(_, note)| &note.code);
        by_code.sort_by_key(|(code, same)| {
            (code.describe().severity == Severity::Info, Reverse(same.len()))
        });
        for (_, same) in by_code {
            let (first, note): (&SystemResults<'_>, &Note) = same[0];
            let is_alike = same.iter().all(|(_, other)| other.message == note.message);
            let all = names(same.iter().map(|it| it.0));
            let text = match same.len() {
                1 => format!("{all}: {}", note.message),
                count if is_alike => format!("{all}: {} ({count} times)", note.message),
                count if all == first.name => {
                    format!("{all}: {} (the first of {count} such notes)", note.message)
                }
                count => format!(
                    "{}: {} (the first of {count} such notes, on {all})",
                    first.name, note.message
                ),
            };
            if note.changes_conclusion() { &mut notes.warnings } else { &mut notes.rest }
                .push(text);
        }
        notes
    }
}

fn names<'a>(subjects: impl Iterator<Item = &'a SystemResults<'a>>) -> String {
    let mut names = Vec::from_iter(subjects.map(|subject| subject.name.as_str()));
    names.dedup();
    match names.split_at_checked(MAX_NAMES) {
        Some((named, rest)) if !rest.is_empty() => {
            format!("{} and {} more", named.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}
