//! A report's notes: merged across runs and systems, with those that change a conclusion first.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::analysis::series::{SystemResults, group_by, why_left_out};
use crate::analysis::workload::Workload;
use crate::record::{Note, NoteCode, Run, Severity, Status};

/// A merged note names this many systems, and counts the rest.
const MAX_NAMES: usize = 3;

/// The warnings, without which a reader may misread the figures, and the other notes.
pub fn of(sides: &[SystemResults<'_>]) -> (Vec<String>, Vec<String>) {
    let (mut warnings, mut rest) = (Vec::new(), Vec::new());
    let mut add = |text, is_warning| if is_warning { warnings.push(text) } else { rest.push(text) };
    let left_out = sides.iter().flat_map(|side| side.left_out.iter().map(move |run| (side, *run)));
    let line = |run: &Run| match (&run.status, run.notes.first()) {
        // Every test of an engine that a host lacks has the same reason.
        (Status::Unavailable, Some(why)) => format!("left out as unavailable: {}", why.message),
        _ => format!("left out {}, {}", Workload::of(run).in_words(), why_left_out(run)),
    };
    for (text, same) in group_by(left_out, |(_, run)| line(run)) {
        let names = names(same.iter().map(|(side, _)| *side));
        add(format!("{names}: {text}"), same[0].1.status != Status::Unavailable);
    }

    let noted = sides.iter().flat_map(|side| {
        // A figure that is no packet rate needs no other warning.
        let counts =
            |run: &Run, note: &Note| !run.is_unsegmented() || note.code == NoteCode::NotSegmented;
        let notes =
            side.runs().flat_map(move |run| run.notes.iter().filter(move |note| counts(run, note)));
        notes.map(move |note| (side, note))
    });
    let mut by_topic = group_by(noted, |(_, note)| note.topic());
    by_topic.sort_by_key(|(_, same)| {
        (same[0].1.code.describe().severity == Severity::Info, Reverse(same.len()))
    });
    for (_, same) in by_topic {
        let (first, note): (&SystemResults<'_>, &Note) = same[0];
        let is_alike = same.iter().all(|(_, other)| other.message == note.message);
        let all = names(same.iter().map(|noted| noted.0));
        let (message, first) = (&note.message, &first.name);
        let text = match same.len() {
            1 => format!("{all}: {message}"),
            count if is_alike => format!("{all}: {message} ({count} times)"),
            count if all == *first => {
                format!("{all}: {message} (the first of {count} such notes)")
            }
            count => format!("{first}: {message} (the first of {count} such notes, on {all})"),
        };
        add(text, note.changes_conclusion());
    }
    (warnings, rest)
}

fn names<'a>(sides: impl Iterator<Item = &'a SystemResults<'a>>) -> String {
    let names = sides.map(|side| &side.name).dedup().collect_vec();
    let named = names.iter().take(MAX_NAMES).join(", ");
    if names.len() > MAX_NAMES {
        format!("{named} and {} more", names.len() - MAX_NAMES)
    } else {
        named
    }
}
