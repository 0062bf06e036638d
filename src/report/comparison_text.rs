//! A comparison as aligned text.

use super::comparison::{Comparison, Judgement, Match, Method, Omission, Verdict};
use super::layout::{self, list};
use super::profile_shift::Shift;
use super::series::group_by;
use super::table::Table;
use super::workload::varying_keys;
use super::{differences, figures};
use crate::measure::stats::MAX_REPEATS;
use crate::measure::units::nanoseconds;
use crate::record::NoteCode;

pub fn render(comparison: &Comparison) -> String {
    let matches = &comparison.comparisons;
    let kinds = group_by(matches, |found| (found.workload.kind(), &found.base.system));
    let tables = kinds
        .iter()
        .map(|((kind, base), matches)| verdicts(format!("{kind}, against {base}"), matches))
        .chain(differences::table(&comparison.systems, &comparison.differences))
        .chain(matches.iter().filter_map(shifts));
    // Why a verdict is withheld comes before the figures, which would otherwise be taken for one.
    let messages = |is_leading: bool| -> Vec<String> {
        let notes = comparison.warnings.iter();
        let notes = notes.filter(|note| (note.code == NoteCode::MitigationsUnseen) == is_leading);
        notes.map(|note| note.message.clone()).collect()
    };
    let lead = list("No verdict on mitigations", &messages(true));
    let lists = [
        omissions("Without a match", &comparison.unmatched),
        omissions("Left out", &comparison.left_out),
        list("Warnings", &messages(false)),
    ];
    let sections = tables.map(|table| layout::table(&table)).chain(lists.into_iter().flatten());
    lead.into_iter().chain(sections).collect::<Vec<_>>().join("\n")
}

fn verdicts(title: String, matches: &[&Match]) -> Table {
    let varying = varying_keys(matches.iter().map(|found| &found.workload));
    let by_workload = group_by(matches, |found| &found.workload);
    let rows = by_workload.into_iter().flat_map(|(_, like)| like).map(|found| {
        let Match { workload, base, new, judgement, .. } = found;
        let paired = if judgement.method == Method::Paired { " paired" } else { "" };
        vec![
            new.system.clone(),
            workload.describe(|key| varying.contains(key)),
            format!("{}:{}{paired}", base.repeats, new.repeats),
            figures::value(&workload.metric, base.value),
            figures::value(&workload.metric, new.value),
            judgement.ratio.map(|ratio| format!("{ratio:.3}")).unwrap_or_default(),
            judgement
                .interval
                .map(|[low, high]| format!("{low:.3} to {high:.3}"))
                .unwrap_or_default(),
            verdict(judgement),
        ]
    });
    let header = ["system", "run", "repeats", "base", "new", "ratio", "95% interval", "verdict"];
    let table = Table {
        title,
        caption: matches[0].workload.describe(|key| !varying.contains(key)),
        header: header.map(String::from).into(),
        rows: rows.collect(),
        figures: 2..7,
        ..Table::default()
    };
    table.without_empty_columns()
}

fn verdict(judgement: &Judgement) -> String {
    match (judgement.verdict, judgement.method, judgement.repeats_needed) {
        (Verdict::Slower, ..) => "slower".into(),
        (Verdict::Faster, ..) => "faster".into(),
        (Verdict::Unchanged, ..) => "unchanged".into(),
        (_, Method::Withheld, _) => "no verdict".into(),
        (_, Method::Zeros, _) => "inconclusive".into(),
        (_, Method::WithinRun, _) => "inconclusive: needs repeats".into(),
        (_, _, Some(repeats)) => format!("inconclusive: needs about {repeats} repeats"),
        (_, _, None) => format!("inconclusive: needs over {MAX_REPEATS} repeats"),
    }
}

/// The profile's changes. They are shown only with a `slower` or `faster` verdict, as otherwise
/// they are noise.
fn shifts(found: &Match) -> Option<Table> {
    let has_changed = matches!(found.judgement.verdict, Verdict::Slower | Verdict::Faster);
    let profile = found.profile.as_ref().filter(|_| has_changed)?;
    let row = |kind: &str, shift: &Shift| {
        let sign = if shift.moved_ns() > 0.0 { "+" } else { "" };
        vec![
            kind.to_owned(),
            shift.name.clone(),
            nanoseconds(shift.base_ns_per_packet),
            nanoseconds(shift.new_ns_per_packet),
            format!("{sign}{}", nanoseconds(shift.moved_ns())),
            if shift.lower_bound { "lower bounds" } else { "" }.to_owned(),
        ]
    };
    let groups = profile.groups.iter().map(|shift| row("group", shift));
    let functions = profile.functions.iter().map(|shift| row("function", shift));
    Some(Table {
        title: format!(
            "Change in kernel time per packet, {} to {}",
            found.base.system, found.new.system
        ),
        caption: found.workload.describe(|_| true),
        header: ["", "name", "base", "new", "change", ""].map(String::from).into(),
        rows: groups.chain(functions).collect(),
        figures: 2..5,
        ..Table::default()
    })
}

fn omissions(title: &str, omissions: &[Omission]) -> Option<String> {
    let lines = omissions.iter().map(|Omission { system, workload, reason, .. }| {
        format!("{system}: {}: {reason}", workload.in_full())
    });
    let counted = group_by(lines, String::clone).into_iter().map(|(line, same)| match same.len() {
        1 => line,
        count => format!("{line} ({count} runs)"),
    });
    list(title, &counted.collect::<Vec<_>>())
}
