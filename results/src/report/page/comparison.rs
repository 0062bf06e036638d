//! A comparison as tables and lists.

use itertools::{Itertools, chain};

use crate::analysis::comparison::{
    Comparison, Judgement, Match, Method, Omission, SideValue, Verdict,
};
use crate::analysis::differences::Difference;
use crate::analysis::figures::{bound, compact};
use crate::analysis::profile_change::Delta;
use crate::analysis::series::group_by;
use crate::analysis::workload::varying_keys;
use crate::record::NoteCode;
use crate::report::sections::{Page, Section};
use crate::report::table::Table;
use crate::stats::MAX_REPEATS;
use crate::text::join_some;

const MAX_FUNCTIONS: usize = 8;
const DRIFT: &str = "new ÷ base is drift × ratio. Drift is the machine's speed, and other work.";
const MORE_RESULTS: &str =
    "Three or more results of each side, in two folders, narrow the intervals.";

pub fn page(comparison: &Comparison) -> Page {
    let matches = &comparison.comparisons;
    let kinds = group_by(matches, |found| (found.workload.kind(), &found.base.system));
    let tables = kinds
        .iter()
        .map(|((kind, base), matches)| verdicts(format!("{kind}, against {base}"), matches))
        .chain(differences(&comparison.systems, &comparison.differences))
        .chain(matches.iter().filter_map(deltas));
    // Why a verdict is withheld comes before the figures, which would otherwise be taken for one.
    let messages = |is_leading: bool| -> Vec<String> {
        let notes = comparison.warnings.iter();
        let notes = notes.filter(|note| (note.code == NoteCode::MitigationsUnseen) == is_leading);
        notes.map(|note| note.message.clone()).collect()
    };
    let first = Section::list("No verdict on mitigations", messages(true));
    let last = [
        Section::list("Without a match", omissions(&comparison.unmatched)),
        Section::list("Left out", omissions(&comparison.left_out)),
        Section::list("Warnings", messages(false)),
    ];
    chain!(first, tables.map(Section::from), last.into_iter().flatten()).collect()
}

/// The table of differences, with the longer of the two lists running down the page.
pub(super) fn differences(names: &[String], all: &[Difference]) -> Option<Table> {
    let header = chain(["system"], names.iter().map(String::as_str));
    let rows = all.iter().map(|row| chain([&*row.key], row.texts()).map(String::from));
    let table = Table::new("What differs", header, rows, 0..0);
    match all.len() {
        0 => None,
        few if few < names.len() && names.len() > 3 => Some(table.transposed()),
        _ => Some(table),
    }
}

/// Such as `0.900 (0.880 to 0.920)`.
pub fn ratio(judgement: &Judgement) -> Option<String> {
    let interval = interval(judgement).map(|ends| format!(" ({ends})"));
    Some(format!("{:.3}{}", judgement.ratio?, interval.unwrap_or_default()))
}

fn interval(judgement: &Judgement) -> Option<String> {
    judgement.interval.map(|[low, high]| format!("{low:.3} to {high:.3}"))
}

fn verdicts(title: String, matches: &[&Match]) -> Table {
    let varying = varying_keys(matches.iter().map(|found| &found.workload));
    let repeats = |Match { base, new, judgement, .. }: &Match| {
        let paired = if judgement.method == Method::Paired { " paired" } else { "" };
        format!("{}:{}{paired}", base.repeats, new.repeats)
    };
    // With a column for the drift, 80 columns leave no room for what every row has alike.
    let has_drift = matches.iter().any(|found| found.judgement.drift.is_some());
    let sides =
        matches.iter().map(|found| format!("{}, repeats {}", found.new.system, repeats(found)));
    let alike = sides.dedup().exactly_one().ok().filter(|_| has_drift);
    let by_workload = group_by(matches, |found| &found.workload);
    let rows = by_workload.into_iter().flat_map(|(_, like)| like).map(|found| {
        let Match { workload, base, new, judgement, .. } = found;
        let own = |text: String| if alike.is_none() { text } else { String::new() };
        let value = |side: &SideValue| match side.text(workload) {
            text if has_drift && text.ends_with("pps") => {
                bound(side.lower_bound).to_owned() + &compact(side.value)
            }
            text => text,
        };
        vec![
            own(new.system.clone()),
            workload.describe(|key| varying.contains(key)),
            own(repeats(found)),
            value(base),
            value(new),
            judgement.drift.map(|factor| format!("{factor:.3}")).unwrap_or_default(),
            judgement.ratio.map(|ratio| format!("{ratio:.3}")).unwrap_or_default(),
            interval(judgement).unwrap_or_default(),
            if has_drift && judgement.found.is_some() {
                judgement.verdict.to_string()
            } else {
                verdict(judgement)
            },
        ]
    });
    let header =
        ["system", "run", "repeats", "base", "new", "drift", "ratio", "95% interval", "verdict"];
    let table = Table::new(title, header, rows, 2..8);
    let shared = matches[0].workload.describe(|key| !varying.contains(key));
    let open = || {
        matches
            .iter()
            .map(|found| &found.judgement)
            .filter(|judgement| judgement.verdict == Verdict::Inconclusive)
    };
    let needed =
        open().filter_map(|judgement| judgement.repeats_needed).max().filter(|_| has_drift);
    let remarks = [
        has_drift.then(|| DRIFT.to_owned()),
        open()
            .any(|judgement| judgement.method == Method::Reference)
            .then(|| MORE_RESULTS.to_owned()),
        needed.map(|repeats| format!("What is inconclusive needs about {repeats} repeats.")),
    ];
    Table {
        caption: join_some([Some(shared).filter(|text| !text.is_empty()), alike], "; "),
        remarks: remarks.into_iter().flatten().collect(),
        ..table
    }
    .without_empty_columns()
}

fn verdict(judgement: &Judgement) -> String {
    match (judgement.verdict, judgement.method, judgement.repeats_needed) {
        (verdict, ..) if verdict != Verdict::Inconclusive => verdict.to_string(),
        (_, Method::Withheld, _) => "no verdict".into(),
        (_, Method::Zeros | Method::Reference, _) => "inconclusive".into(),
        (_, Method::OneInvocation | Method::Prediction, _) => {
            "inconclusive: needs more invocations".into()
        }
        (_, _, Some(repeats)) => format!("inconclusive: needs about {repeats} repeats"),
        (_, _, None) => format!("inconclusive: needs over {MAX_REPEATS} repeats"),
    }
}

/// The profile's changes. They are shown only with a `slower` or `faster` verdict, as otherwise
/// they are noise.
fn deltas(found: &Match) -> Option<Table> {
    let has_changed = matches!(found.judgement.verdict, Verdict::Slower | Verdict::Faster);
    let profile = found.profile.as_ref().filter(|_| has_changed)?;
    let unit = profile.unit;
    let row = |name: String, delta: &Delta| {
        let bound = if delta.lower_bound { "≥ " } else { "" };
        let margin =
            delta.interval.map(|[low, high]| format!("± {}", unit.text((high - low) / 2.0)));
        let [base, new] = [delta.base, delta.new].map(|cost| format!("{bound}{}", unit.text(cost)));
        vec![name, base, new, unit.signed(delta.change()), margin.unwrap_or_default()]
    };
    let (shown, rest) = profile.functions.split_at(profile.functions.len().min(MAX_FUNCTIONS));
    let groups = profile.groups.iter().map(|group| row(format!("[{}]", group.name), group));
    let functions = shown.iter().map(|function| row(function.name.clone(), function));
    let others = (!rest.is_empty())
        .then(|| row(format!("{} other functions", rest.len()), &Delta::sum(rest)));
    let all = row("all functions".into(), &Delta::sum(&profile.functions));
    let callers = |delta: &Delta| format!("{} < {}", delta.name, delta.callers.join(" < "));
    let called = shown.iter().filter(|function| !function.callers.is_empty());
    let (base, new) = (&found.base.system, &found.new.system);
    let title = format!("Change in {unit} per packet, {base} to {new}");
    let header = ["[group] or function", "base", "new", "change", "95%"];
    let rows = groups.chain(functions).chain(others).chain([all]);
    Some(Table {
        caption: found.workload.describe(|_| true),
        remarks: called.map(callers).collect(),
        ..Table::new(title, header, rows, 1..5)
    })
}

fn omissions(omissions: &[Omission]) -> Vec<String> {
    let lines = omissions.iter().map(|Omission { system, workload, reason, .. }| {
        format!("{system}: {}: {reason}", workload.in_full())
    });
    let counted = group_by(lines, String::clone).into_iter().map(|(line, same)| match same.len() {
        1 => line,
        count => format!("{line} ({count} runs)"),
    });
    counted.collect()
}
