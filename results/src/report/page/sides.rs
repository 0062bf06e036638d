//! A campaign's sides next to each other: a column for each, and a row for each workload.

use itertools::{Itertools, chain};

use super::comparison;
use crate::analysis::comparison::{Comparison, Match, Verdict};
use crate::analysis::figures::in_percent;
use crate::analysis::series::{Series, SystemResults, group_by};
use crate::analysis::workload::{Workload, varying_keys};
use crate::record::Document;
use crate::report::sections::{Page, Section};
use crate::report::table::Table;
use crate::stats;

/// It ends with the first side's figures, and the others' changes.
pub fn page(document: &Document, comparison: &Comparison, is_verbose: bool) -> Page {
    let sides = SystemResults::by_variant(document);
    let names = short_names(&sides.iter().map(|side| side.name.as_str()).collect_vec());
    let workloads =
        sides.iter().flat_map(|side| &side.series).map(|series| &series.workload).unique();
    let kinds = group_by(workloads, |workload| workload.kind());
    // The sides' names already say which kernel and which flags each had.
    let mut shown = Comparison { systems: names.clone(), ..comparison.clone() };
    shown.differences.retain(|row| is_verbose || !["kernel", "cmdline"].contains(&&*row.key));
    let view = View { sides: &sides, names, comparison, is_verbose };
    let tables = kinds.into_iter().map(|(kind, workloads)| view.table(kind, &workloads));
    let verdicts = if is_verbose { comparison::answer(comparison) } else { Vec::new() };
    comparison::answer_last(
        &shown,
        chain(tables.map(Section::from), verdicts).collect(),
        is_verbose,
    )
}

struct View<'a> {
    sides: &'a [SystemResults<'a>],
    names: Vec<String>,
    comparison: &'a Comparison,
    is_verbose: bool,
}

impl View<'_> {
    fn table(&self, title: String, workloads: &[&Workload]) -> Table {
        let varying = varying_keys(workloads.iter().copied());
        let has_two = self.sides.len() == 2;
        let row = |&workload: &&Workload| {
            let is_same = |series: &&Series| series.workload == *workload;
            let of_each =
                self.sides.iter().map(|side| side.series.iter().find(is_same)).collect_vec();
            let found = |side: &SystemResults| {
                let mut matches = self.comparison.comparisons.iter();
                matches.find(|found| found.workload == *workload && found.new.system == side.name)
            };
            let cell = |(side, series): (&SystemResults, &Option<&Series>)| {
                let change = found(side).and_then(change).filter(|_| !has_two && !self.is_verbose);
                change
                    .or(series.map(|series| series.format(series.typical_value())))
                    .unwrap_or("-".into())
            };
            let last = if self.is_verbose || self.sides.len() == 1 {
                let widest =
                    of_each.iter().flatten().filter_map(|series| spread(series)).reduce(f64::max);
                widest.map(|share| format!("{:.2}%", 100.0 * share))
            } else {
                self.sides.last().filter(|_| has_two).and_then(found).and_then(change)
            };
            let cells = self.sides.iter().zip(&of_each).map(cell);
            chain!([workload.label(&varying)], cells, [last.unwrap_or_default()]).collect_vec()
        };
        let last = if has_two && !self.is_verbose { "change" } else { "widest spread" };
        let header = chain!(["run"], self.names.iter().map(String::as_str), [last]);
        let table = Table::new(title, header, workloads.iter().map(row), 1..self.sides.len() + 2);
        let has_doubt =
            table.rows.iter().flat_map(|row| &row[1..]).any(|cell| cell.ends_with(DOUBT));
        let remarks =
            Vec::from_iter(has_doubt.then(|| "? is inconclusive: use a higher --repeat.".into()));
        Table { caption: workloads[0].label_without(&varying), remarks, ..table }
            .without_empty_columns()
    }
}

const DOUBT: &str = "?     ";

/// Such as `+4.1% slower`. The words have one width, so that the figures line up.
fn change(Match { judgement, .. }: &Match) -> Option<String> {
    let verdict = match judgement.verdict {
        Verdict::Slower => "slower",
        Verdict::Faster => "faster",
        Verdict::Unchanged => "same  ",
        Verdict::Inconclusive => DOUBT,
    };
    Some(format!("{} {verdict}", in_percent(judgement.ratio?)))
}

/// Without the ending that all releases share, such as `+deb13-amd64`. Boot flags follow a release.
pub fn short_names(names: &[&str]) -> Vec<String> {
    let parts = names.iter().map(|name| name.split_once(' ').unwrap_or((name, ""))).collect_vec();
    let Some(&(first, _)) = parts.first() else { return Vec::new() };
    let mut endings = first.match_indices(['+', '-']).map(|(at, _)| &first[at..]);
    let shared = endings.find(|ending| parts.iter().all(|(release, _)| release.ends_with(ending)));
    let is_one_release = parts.iter().all(|(release, _)| *release == first);
    let short = |&(release, flags): &(&str, &str)| match flags {
        _ if is_one_release && !flags.is_empty() && !flags.starts_with('#') && parts.len() > 1 => {
            flags.to_owned()
        }
        _ => format!("{} {flags}", release.strip_suffix(shared.unwrap_or("")).unwrap_or(release))
            .trim()
            .to_owned(),
    };
    let short = parts.iter().map(short).collect_vec();
    if short.iter().all_unique() { short } else { names.iter().map(|&name| name.into()).collect() }
}

/// How far the highest repeat lies above the lowest, as a share.
fn spread(series: &Series) -> Option<f64> {
    let (lowest, highest) = stats::range(series.values())?;
    (series.runs.len() > 1 && lowest > 0.0).then(|| highest / lowest - 1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_keep_only_what_tells_them_apart() {
        assert_eq!(
            short_names(&["6.1.0-50-amd64", "6.12.9+deb12-amd64"]),
            ["6.1.0-50", "6.12.9+deb12"]
        );
        assert_eq!(
            short_names(&["6.18+d-amd64", "6.18+d-amd64 nopti", "6.18+d-amd64 #2"]),
            ["6.18", "nopti", "6.18 #2"]
        );
    }
}
