//! A history as tables, lists and checks.

use crate::analysis::comparison::Verdict;
use crate::analysis::figures::in_percent;
use crate::analysis::history::{Change, History, HistoryEntry, Host, LEAST_RESULTS, Trend};
use crate::analysis::outcome::Outcome;
use crate::analysis::series::group_by;
use crate::analysis::workload::varying_keys;
use crate::record::Better;
use crate::report::chart::{Axis, Chart, Curve, Unit};
use crate::report::page::checks::{Check, Checks};
use crate::report::sections::{Block, Page, Section};
use crate::report::table::Table;
use crate::stats;
use crate::stats::changes::{is_far_beyond_all, level_left_by_last};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const MAX_BARS: usize = 30;
/// The bars span this share of the highest value at least, so that noise looks flat.
const LEAST_SPAN: f64 = 0.25;

pub fn page(history: &History) -> Page {
    let kinds = group_by(history.series.iter().enumerate(), |(_, trend)| {
        trend.host.naming(&trend.workload.kind())
    });
    let tables = kinds.into_iter().map(|(kind, trends)| table(history, kind, &trends));
    let mut page: Page = tables.map(Section::from).collect();
    for changes in history.changes.chunk_by(|a, b| a.index == b.index) {
        let (title, items) = of_one_entry(history, changes);
        page.add_list(&title, items);
    }
    // With too few results, the last list says so once for all.
    let is_long = history.results.len() >= LEAST_RESULTS;
    let is_listed = |check: &Check| match check.outcome {
        Outcome::Inconclusive => is_long,
        outcome => outcome.is_in_doubt(),
    };
    let doubts = checks(history).all.into_iter().filter(is_listed);
    let doubts = doubts.map(|check| format!("{}: {}", check.name, check.message));
    page.add_list("Not judged", doubts.collect());
    page.add_list("Results", history.hosts.iter().map(|host| span(history, host)).collect());
    let charts =
        history.series.iter().enumerate().map(|(place, trend)| chart(history, place, trend));
    page.sections.push(Section::new("Every figure", vec![Block::Curves(charts.collect())]));
    page
}

fn chart(history: &History, place: usize, trend: &Trend) -> Chart {
    let mark = |change: &Change| {
        (
            (change.index - trend.host.span.start) as f64 + 0.5,
            change.ratio.map_or("from 0".into(), in_percent),
        )
    };
    let points = trend
        .points()
        .map(|(index, value)| ((index - trend.host.span.start) as f64 + 1.0, value))
        .collect();
    Chart {
        title: trend.host.naming(&trend.workload.kind()),
        x: Axis::new("results, in order", Unit::Position),
        y: Axis::of_metric(&trend.workload.metric),
        lines: vec![Curve { name: trend.workload.describe(|_| true), colour: 0, points }],
        marks: history.changes_of(place).map(mark).collect(),
    }
}

fn span(history: &History, host: &Host) -> String {
    let results = &history.results[host.span.clone()];
    let [first, last] =
        [results.first(), results.last()].map(|entry| entry.map(name).unwrap_or_default());
    let count = results.len();
    let judged = match count {
        _ if host.is_retired => "it has no recent result, and is not judged".into(),
        ..LEAST_RESULTS => format!("a verdict takes {LEAST_RESULTS}"),
        _ => format!("only changes in the last {} are judged", history.recent.min(count)),
    };
    host.naming(&format!("{count} from {first} to {last}; {judged}"))
}

/// The title and the lines of the changes that have the same first result.
fn of_one_entry(history: &History, changes: &[Change]) -> (String, Vec<String>) {
    let change = &changes[0];
    let sides = match changes.iter().any(|change| change.verdict == Verdict::Slower) {
        true => ["last good", "first bad"],
        false => ["last before", "first after"],
    };
    let entries = sides.into_iter().zip([&change.last_before, &change.first_after]);
    let entries =
        entries.map(|(side, entry)| format!("{side}: {}, in {}", name(entry), entry.file));
    let differences = change.differences.iter().map(|difference| difference.line(", then "));
    let lines = changes.iter().map(|change| {
        format!("{}: {}, {}", change.workload.in_full(), change.verdict, size(history, change))
    });
    let recent = if change.recent { ", recently" } else { "" };
    let title = format!("Changed at {}{recent}", name(&change.first_after));
    (
        history.series[change.series].host.naming(&title),
        lines.chain(entries).chain(differences).collect(),
    )
}

fn name(entry: &HistoryEntry) -> String {
    let day = entry.started.as_ref().and_then(|started| started.get(..10));
    day.map_or_else(|| entry.label.clone(), |day| format!("{} ({day})", entry.label))
}

/// Such as `1.000 Mpps to 900.0 kpps, -10.0% (-12.1% to -7.9%)`.
fn size(history: &History, change: &Change) -> String {
    let [before, after] = [(change.index_before, change.before), (change.index, change.after)]
        .map(|(index, value)| history.series[change.series].format(index, value));
    let share = change.ratio.zip(change.interval).map(|(ratio, [low, high])| {
        format!(", {} ({} to {})", in_percent(ratio), in_percent(low), in_percent(high))
    });
    format!("{before} to {after}{}", share.unwrap_or_default())
}

fn table(history: &History, title: String, trends: &[(usize, &Trend)]) -> Table {
    let varying = varying_keys(trends.iter().map(|(_, trend)| &trend.workload));
    let row = |&(place, trend): &(usize, &Trend)| {
        let latest = trend
            .points()
            .next_back()
            .filter(|(index, _)| index + trend.period() >= trend.host.span.end);
        let changes = history.changes_of(place).count();
        vec![
            trend.workload.label(&varying),
            sparkline(&trend.values[trend.host.span.clone()]),
            latest.map_or("-".into(), |(index, value)| trend.format(index, value)),
            changes.to_string(),
        ]
    };
    let caption = trends[0].1.workload.label_without(&varying);
    let header = ["run", "history", "latest", "changes"];
    Table { caption, ..Table::new(title, header, trends.iter().map(row), 1..4) }
        .without_empty_columns()
}

/// Each bar is the median of its results, and a dot where they have no figure.
fn sparkline(values: &[Option<f64>]) -> String {
    let count = values.len().min(MAX_BARS);
    let medians = Vec::from_iter((0..count).map(|bar| {
        let part = &values[bar * values.len() / count..(bar + 1) * values.len() / count];
        stats::median(part.iter().flatten().copied())
    }));
    let highest = medians.iter().flatten().copied().fold(f64::MIN_POSITIVE, f64::max);
    let lowest = medians.iter().flatten().copied().fold((1.0 - LEAST_SPAN) * highest, f64::min);
    let bar = |value: f64| {
        BARS[((value - lowest) / (highest - lowest) * 7.0).round().clamp(0.0, 7.0) as usize]
    };
    medians.into_iter().map(|median| median.map_or('·', bar)).collect()
}

/// One for each figure that a recent result has, and for each run of the latest period that failed.
pub fn checks(history: &History) -> Checks {
    let of_trend = |(place, trend): (usize, &Trend)| {
        let (outcome, message) = judge(history, place).filter(|_| !trend.host.is_retired)?;
        Some(Check { name: trend.host.naming(&trend.workload.in_full()), outcome, message })
    };
    let failed = history.hosts.iter().filter(|host| !host.is_retired).flat_map(|host| {
        let latest =
            history.results[host.span.clone()].iter().rev().take(host.usual_period.unwrap_or(1));
        let failures = latest.flat_map(|entry| &entry.failures);
        let failures = group_by(failures, |(workload, outcome, _)| (workload, *outcome));
        failures.into_iter().map(|((workload, outcome), runs)| Check {
            name: host.naming(&format!("{}, completing each repeat", workload.in_full())),
            outcome,
            message: runs[0].2.clone(),
        })
    });
    let all = history.series.iter().enumerate().filter_map(of_trend).chain(failed);
    Checks { all: all.collect(), is_strict: false }
}

/// How the request of `trend`, whose `last` figure is past, ran most recently.
fn substitution(history: &History, trend: &Trend, last: usize) -> Option<(Outcome, String)> {
    let alike = history
        .series
        .iter()
        .filter(|other| (&other.host, &other.request) == (&trend.host, &trend.request));
    let ends = alike.filter_map(|other| Some((other, other.points().next_back()?)));
    let (other, (index, after)) = ends.max_by_key(|(_, (index, _))| *index)?;
    let found = trend.workload.substitution(&other.workload, &trend.request)?;
    let [before, after] = [trend.values[last]?, after].map(|value| trend.workload.format(value));
    let entry = name(&history.results[last]);
    let message = format!("{}, after {entry}: {before} to {after}", found.message);
    let is_current = index > last && index + other.period() >= other.host.span.end;
    is_current.then_some((Outcome::of_substitution(found.is_fallback), message))
}

/// `None` for a figure that no recent result has.
fn judge(history: &History, place: usize) -> Option<(Outcome, String)> {
    let trend = &history.series[place];
    let (last, latest) = trend.points().next_back()?;
    let text = |value| trend.format(last, value);
    let changes = history.changes_of(place);
    let recent = changes.clone().filter(|change| change.recent);
    let of_change = |change: &Change| {
        (
            change.verdict.into(),
            format!("{}, at {}", size(history, change), name(&change.first_after)),
        )
    };
    if let Some(slower) = recent.clone().rfind(|change| change.verdict == Verdict::Slower) {
        return Some(of_change(slower));
    }
    let is_overdue = last + trend.period() < trend.host.span.end;
    if is_overdue || trend.host.usual_period.is_none() {
        if last + 1 < history.first_recent(trend) {
            return None;
        }
        if let Some(found) = substitution(history, trend, last) {
            return Some(found);
        }
    }
    if is_overdue {
        let message = format!("no figure since {}", name(&history.results[last]));
        return Some((Outcome::Missing, message));
    }
    let values = Vec::from_iter(trend.points().map(|(_, value)| value));
    if values.len() < LEAST_RESULTS {
        return Some((Outcome::Inconclusive, format!("it has fewer than {LEAST_RESULTS} results")));
    }
    let changed_at = changes.map(|change| change.index).max().unwrap_or(0);
    let start = trend.points().take_while(|&(index, _)| index < changed_at).count();
    let is_worse = |level: &f64| (latest < *level) == (trend.better == Better::Higher);
    if let Some(level) = level_left_by_last(&values, start, history.threshold).filter(is_worse) {
        let is_higher_better = trend.better == Better::Higher;
        let is_suspect = is_far_beyond_all(&values, is_higher_better, history.threshold);
        let [latest, level] = [text(latest), trend.workload.format(level)];
        let message = format!("the last is {latest} against a usual {level}; the next will tell");
        return Some((if is_suspect { Outcome::Suspect } else { Outcome::Inconclusive }, message));
    }
    let last_change = recent.max_by_key(|change| change.index);
    Some(last_change.map_or_else(|| (Outcome::Unchanged, text(latest)), of_change))
}
