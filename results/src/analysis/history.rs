//! Results in order of time, and the points at which each figure changed.

use std::collections::{BTreeMap, HashMap};
use std::time::SystemTime;

use itertools::Itertools;
use serde::Serialize;
use serde_with::skip_serializing_none;

use super::comparison::Verdict;
use super::differences::{self, Difference, Facts};
use super::outcome::Outcome;
use super::series::{SystemResults, why_left_out};
use super::workload::Workload;
use crate::record::{Better, Document};
use crate::stats;
use crate::stats::changes::{self, Step};

/// A series that is shorter than this cannot show a change.
pub const LEAST_RESULTS: usize = 5;

/// One system's result, reduced to what a history needs.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize)]
pub struct HistoryEntry {
    pub label: String,
    pub file: String,
    /// When its first run began, in RFC 3339.
    pub started: Option<String>,
    pub kernel: Option<String>,
    pub tags: BTreeMap<String, String>,
    #[serde(skip)]
    pub time: Option<SystemTime>,
    #[serde(skip)]
    pub figures: Vec<Figure>,
    /// Why each run that has no figure has none.
    #[serde(skip)]
    pub failures: Vec<(Workload, Outcome, String)>,
    #[serde(skip)]
    facts: Facts,
}

#[derive(Debug, Clone)]
pub struct Figure {
    pub workload: Workload,
    request: Workload,
    better: Better,
    pub value: f64,
}

/// What `history --json` prints.
#[derive(Debug, Serialize)]
pub struct History {
    pub threshold: f64,
    /// A change among this many of the last results is recent.
    pub recent: usize,
    pub changes: Vec<Change>,
    pub results: Vec<HistoryEntry>,
    pub series: Vec<Trend>,
    /// The usual number of results from one figure of a workload to its next: the files of one
    /// night. `None` until a workload has two.
    #[serde(skip)]
    pub usual_period: Option<usize>,
}

#[derive(Debug, Serialize)]
pub struct Trend {
    #[serde(flatten)]
    pub workload: Workload,
    pub better: Better,
    /// One for each result, `None` where it has no such figure.
    pub values: Vec<Option<f64>>,
    #[serde(skip)]
    pub request: Workload,
}

#[skip_serializing_none]
#[derive(Debug, Serialize)]
pub struct Change {
    /// That of the first result after it.
    pub label: String,
    /// Of that result in `results`, and of its figure in `series`.
    pub index: usize,
    pub series: usize,
    #[serde(flatten)]
    pub workload: Workload,
    pub verdict: Verdict,
    pub recent: bool,
    pub before: f64,
    pub after: f64,
    /// Absent for a rise from 0.
    pub ratio: Option<f64>,
    pub interval: Option<[f64; 2]>,
    /// The last good and the first bad result, where the change is for the worse.
    pub last_before: HistoryEntry,
    pub first_after: HistoryEntry,
    /// Each has the values of those two.
    pub differences: Vec<Difference>,
}

impl HistoryEntry {
    /// One for each system of `document`. Several variants are one result, of several workloads.
    pub fn all_of(document: &Document, file: &str) -> Vec<Self> {
        let mut sides = SystemResults::by_variant(document);
        match sides.len() {
            0 => sides = SystemResults::by_system(document),
            1 => {}
            _ => sides = vec![SystemResults::pooled(String::new(), document)],
        }
        sides.iter().map(|side| Self::of(side, file)).collect()
    }

    fn of(side: &SystemResults<'_>, file: &str) -> Self {
        let runs = side.runs().chain(side.left_out.iter().copied());
        let first = runs.filter_map(|run| run.start_time().zip(run.started.as_ref())).min();
        let figures = side.series.iter().zip(side.stable_workloads());
        let figures = figures.map(|(series, workload)| Figure {
            request: workload.request(&series.runs[0].parameters),
            workload,
            better: series.better,
            value: series.typical_value(),
        });
        let failures = side.left_out.iter().filter_map(|run| {
            Some((Workload::of(run), Outcome::without_figure(&run.status)?, why_left_out(run)))
        });
        // Of several kernels, the first is the base and the last is the one under test.
        let has_kernels = side.series.iter().any(|series| side.boot_side(series).is_some());
        let homes = side.home_systems();
        let home = if has_kernels { homes.last() } else { homes.first() };
        let home = home.copied().or(side.systems.first()).cloned().unwrap_or_default();
        Self {
            label: home.label,
            file: file.into(),
            started: first.map(|(_, text)| text.clone()),
            kernel: home.kernel,
            tags: home.tags,
            time: first.map(|(time, _)| time),
            figures: figures.collect(),
            failures: failures.collect(),
            facts: Facts::of(side),
        }
    }

    /// In order of time. One that has none stays behind the one that it follows.
    pub fn sorted(entries: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut latest = None;
        let timed = entries.into_iter().map(|entry| {
            latest = entry.time.or(latest);
            (latest, entry)
        });
        timed.sorted_by_key(|(time, _)| *time).map(|(_, entry)| entry).collect()
    }
}

impl History {
    pub fn of(results: Vec<HistoryEntry>, threshold: f64, recent: usize) -> Self {
        let mut results = HistoryEntry::sorted(results);
        let count = results.len();
        let mut series = Vec::new();
        let mut places = HashMap::new();
        for (index, entry) in results.iter_mut().enumerate() {
            for Figure { workload, request, better, value } in std::mem::take(&mut entry.figures) {
                let place = *places.entry(workload).or_insert_with_key(|workload| {
                    let values = vec![None; count];
                    series.push(Trend { workload: workload.clone(), better, values, request });
                    series.len() - 1
                });
                series[place].values[index] =
                    Some(value).filter(|value| value.is_finite() && *value >= 0.0);
            }
        }
        let usual_period =
            stats::median(series.iter().flat_map(Trend::gaps)).map(|gap| gap as usize);
        let mut history =
            Self { threshold, recent, changes: Vec::new(), results, series, usual_period };
        for (place, trend) in history.series.iter().enumerate() {
            let (indices, values): (Vec<_>, Vec<_>) = trend.points().unzip();
            for step in changes::find(&values, threshold) {
                let around = [indices[step.index - 1], indices[step.index]];
                history.changes.push(history.change(place, step, around));
            }
        }
        history.changes.sort_by_key(|change| change.index);
        history
    }

    /// The changes of the trend at `place` in `series`.
    pub fn changes_of(&self, place: usize) -> impl DoubleEndedIterator<Item = &Change> + Clone {
        self.changes.iter().filter(move |change| change.series == place)
    }

    /// The index of the first result that is recent for `trend`.
    pub fn first_recent(&self, trend: &Trend) -> usize {
        self.results.len().saturating_sub(self.recent.saturating_mul(self.period(trend)))
    }

    /// The usual number of results from one of `trend`'s values to the next.
    pub fn period(&self, trend: &Trend) -> usize {
        let own = stats::median(trend.gaps()).filter(|_| trend.points().count() >= LEAST_RESULTS);
        own.map(|gap| gap as usize).or(self.usual_period).unwrap_or(self.results.len())
    }

    fn change(&self, series: usize, step: Step, around: [usize; 2]) -> Change {
        let trend = &self.series[series];
        let entries = around.map(|index| &self.results[index]);
        let is_better = (step.after > step.before) == (trend.better == Better::Higher);
        Change {
            label: entries[1].label.clone(),
            index: around[1],
            series,
            workload: trend.workload.clone(),
            verdict: if is_better { Verdict::Faster } else { Verdict::Slower },
            recent: around[1] >= self.first_recent(trend),
            before: step.before,
            after: step.after,
            ratio: step.ratio.map(|ratio| ratio.value),
            interval: step.ratio.map(|ratio| [ratio.low, ratio.high]),
            last_before: entries[0].clone(),
            first_after: entries[1].clone(),
            differences: differences::between(entries.map(|entry| entry.facts.clone())),
        }
    }
}

impl Trend {
    fn gaps(&self) -> impl Iterator<Item = f64> {
        self.points().tuple_windows().map(|(one, next)| (next.0 - one.0) as f64)
    }

    /// Each value with the index of its result.
    pub fn points(&self) -> impl DoubleEndedIterator<Item = (usize, f64)> {
        self.values.iter().enumerate().filter_map(|(index, value)| Some((index, (*value)?)))
    }
}
