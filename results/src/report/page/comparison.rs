//! A comparison as tables and lists.

use std::collections::BTreeSet;

use itertools::{Itertools, chain};

use crate::analysis::comparison::{
    Comparison, Judgement, Match, Method, Omission, SideValue, Verdict,
};
use crate::analysis::differences::Difference;
use crate::analysis::figures::{bound, compact};
use crate::analysis::profile_change::{Delta, ProfileChange, Unit};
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

/// The differences that are shown unless all are asked for, by the start of their keys. The likeliest
/// causes come first.
const TELLING: [&str; 13] = [
    "kernel",
    "cmdline",
    "cpu.model",
    "tags.",
    "settings.cpus.quota",
    "nic.driver",
    "null_syscall",
    "settings.config.PREEMPT",
    "settings.config.KASAN",
    "settings.config.PROVE_LOCKING",
    "settings.config.HARDENED_USERCOPY",
    "settings.config.INIT_ON_",
    "settings.config.HZ",
];
const MAX_DIFFERENCES: usize = 6;
/// For each workload, where several have changed.
const FEW_FUNCTIONS: usize = 3;

/// For a reader who starts at the top.
pub fn page(comparison: &Comparison, is_verbose: bool) -> Page {
    chain!(withheld(comparison), answer(comparison), details(comparison, is_verbose)).collect()
}

/// For a terminal, where the last lines stay in view.
pub fn answer_last(comparison: &Comparison, answer: Vec<Section>, is_verbose: bool) -> Page {
    chain!(withheld(comparison), details(comparison, is_verbose), answer).collect()
}

pub fn answer(comparison: &Comparison) -> Vec<Section> {
    let kinds =
        group_by(&comparison.comparisons, |found| (found.workload.kind(), &found.base.system));
    let tables = kinds
        .iter()
        .map(|((kind, base), matches)| verdicts(format!("{kind}, against {base}"), matches));
    tables.map(Section::from).collect()
}

fn warnings(comparison: &Comparison, is_wanted: fn(&NoteCode) -> bool) -> Vec<String> {
    let notes = comparison.warnings.iter().filter(|note| is_wanted(&note.code));
    notes.map(|note| note.message.clone()).collect()
}

/// It comes before the figures, which would otherwise be taken for a verdict.
fn withheld(comparison: &Comparison) -> Option<Section> {
    Section::list(
        "No verdict on mitigations",
        warnings(comparison, |code| *code == NoteCode::MitigationsUnseen),
    )
}

fn details(comparison: &Comparison, is_verbose: bool) -> Vec<Section> {
    let changed = comparison.comparisons.iter().filter_map(changed_profile).collect_vec();
    let profiles = match changed.len() {
        count if count < 2 || is_verbose => changed.iter().map(deltas).collect(),
        _ => vec![largest_changes(&changed)],
    };
    let differing = match is_verbose {
        true => differences(&comparison.systems, &comparison.differences),
        false => few_differences(&comparison.systems, &comparison.differences),
    };
    let lists = [
        Section::list("Without a match", omissions(&comparison.unmatched)),
        Section::list("Left out", omissions(&comparison.left_out)),
        Section::list(
            "Warnings",
            warnings(comparison, |code| *code != NoteCode::MitigationsUnseen),
        ),
    ];
    chain!(
        differing.map(Section::from),
        lists.into_iter().flatten(),
        profiles.into_iter().map(Section::from)
    )
    .collect()
}

fn few_differences(names: &[String], all: &[Difference]) -> Option<Table> {
    if all.len() <= MAX_DIFFERENCES {
        return differences(names, all);
    }
    // A setting that only the newer kernels have seldom tells much, and nor does a long sentence.
    let is_telling = |row: &&Difference| {
        let is_by_version = ["settings.config.", "settings.sysctl.", "vulnerabilities."]
            .iter()
            .any(|start| row.key.starts_with(start));
        !is_by_version || !row.values.iter().flatten().all_equal()
    };
    let rank = |row: &&Difference| {
        let place = TELLING.iter().position(|start| row.key.starts_with(start));
        (place.unwrap_or(TELLING.len()), row.texts().map(str::len).max())
    };
    let shortened = |row: &Difference| Difference {
        key: row.key.trim_start_matches("settings.").into(),
        ..row.clone()
    };
    let few = all
        .iter()
        .filter(is_telling)
        .sorted_by_key(rank)
        .take(MAX_DIFFERENCES)
        .map(shortened)
        .collect_vec();
    let table = differences(names, if few.is_empty() { &all[..1] } else { &few })?;
    let caption = format!("{} of {}; --verbose shows all", few.len().max(1), all.len());
    Some(Table { caption, ..table })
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
    // With a column for the drift, or with kernels' names, 80 columns leave no room for what every row has alike.
    let has_drift = matches.iter().any(|found| found.judgement.drift.is_some());
    let sides =
        matches.iter().map(|found| format!("{}, repeats {}", found.new.system, repeats(found)));
    let is_tight = has_drift || matches[0].workload.parameters.contains_key("guest");
    let alike = sides.dedup().exactly_one().ok().filter(|_| is_tight);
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
            workload.label(&varying),
            own(repeats(found)),
            value(base),
            value(new),
            judgement.drift.map(|factor| format!("{factor:.3}")).unwrap_or_default(),
            judgement.ratio.map(|ratio| format!("{ratio:.3}")).unwrap_or_default(),
            interval(judgement).unwrap_or_default(),
            if is_tight && judgement.found.is_some() {
                judgement.verdict.to_string()
            } else {
                verdict(judgement)
            },
        ]
    });
    let header =
        ["system", "run", "repeats", "base", "new", "drift", "ratio", "95% interval", "verdict"];
    let table = Table::new(title, header, rows, 2..8);
    let shared = matches[0].workload.label_without(&varying);
    let open = || {
        matches
            .iter()
            .map(|found| &found.judgement)
            .filter(|judgement| judgement.verdict == Verdict::Inconclusive)
    };
    let needed = open().filter_map(|judgement| judgement.repeats_needed).max().filter(|_| is_tight);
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

/// A profile's changes are shown only with a `slower` or `faster` verdict, as otherwise they are noise.
fn changed_profile(found: &Match) -> Option<(&Match, &ProfileChange)> {
    let has_changed = matches!(found.judgement.verdict, Verdict::Slower | Verdict::Faster);
    Some((found, found.profile.as_ref().filter(|_| has_changed)?))
}

fn margin(unit: Unit, delta: &Delta) -> String {
    delta
        .interval
        .map(|[low, high]| format!("± {}", unit.text((high - low) / 2.0)))
        .unwrap_or_default()
}

fn largest_changes(changed: &[(&Match, &ProfileChange)]) -> Table {
    let mut varying = varying_keys(changed.iter().map(|(found, _)| &found.workload));
    varying.extend(["path", "engine"]);
    let is_one_side = changed.iter().map(|(found, _)| &found.new.system).all_equal();
    let rows = changed.iter().flat_map(|&(found, ProfileChange { unit, functions, .. })| {
        let side = (!is_one_side).then(|| found.new.system.clone());
        let mut name = join_some(
            [side, Some(found.workload.label(&varying)).filter(|name| !name.is_empty())],
            ": ",
        );
        functions.iter().take(FEW_FUNCTIONS).map(move |delta| {
            [
                std::mem::take(&mut name),
                delta.name.clone(),
                unit.signed(delta.change()),
                margin(*unit, delta),
            ]
        })
    });
    let title = format!("Largest changes in {} per packet", changed[0].1.unit);
    let table = Table::new(title, ["run", "function", "change", "95%"], rows, 2..4);
    Table { caption: "--verbose shows more".into(), ..table }
}

fn deltas(&(found, profile): &(&Match, &ProfileChange)) -> Table {
    let unit = profile.unit;
    let row = |name: String, delta: &Delta| {
        let bound = if delta.lower_bound { "≥ " } else { "" };
        let [base, new] = [delta.base, delta.new].map(|cost| format!("{bound}{}", unit.text(cost)));
        vec![name, base, new, unit.signed(delta.change()), margin(unit, delta)]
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
    Table {
        caption: found.workload.label_without(&BTreeSet::new()),
        remarks: called.map(callers).collect(),
        ..Table::new(title, header, rows, 1..5)
    }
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
