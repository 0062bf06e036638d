//! Each host's results in order, and the points at which each figure changed.

mod entry;
mod order;

use std::collections::HashMap;
use std::ops::Range;
use std::time::SystemTime;

use itertools::Itertools;
use serde::Serialize;
use serde_with::skip_serializing_none;

pub use self::entry::{Figure, HistoryEntry};
pub use self::order::Order;
use super::comparison::Verdict;
use super::differences::{self, Difference};
use super::figures::bound;
use super::workload::Workload;
use crate::record::Better;
use crate::stats;
use crate::stats::changes::{self, Step};

/// A series that is shorter than this cannot show a change.
pub const LEAST_RESULTS: usize = 5;
const DAY_SECONDS: f64 = 86_400.0;

/// What `history --json` prints.
#[derive(Debug, Serialize)]
pub struct History {
    pub threshold: f64,
    /// A change among this many of the last results is recent.
    pub recent: usize,
    pub changes: Vec<Change>,
    /// One host's after another's.
    pub results: Vec<HistoryEntry>,
    pub series: Vec<Trend>,
    #[serde(skip)]
    pub hosts: Vec<Host>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Host {
    /// `None` if it is the only one.
    pub name: Option<String>,
    /// Its part of `results`.
    pub span: Range<usize>,
    /// The usual number of results from one figure of a workload to its next: the files of one
    /// night. `None` until a workload has two.
    pub usual_period: Option<usize>,
    /// The others have gone on without it for long, so it is no longer judged.
    pub is_retired: bool,
}

#[derive(Debug, Serialize)]
pub struct Trend {
    #[serde(flatten)]
    pub workload: Workload,
    #[serde(serialize_with = "by_name", skip_serializing_if = "Host::is_only")]
    pub host: Host,
    pub better: Better,
    /// One for each result, `None` where it has no such figure.
    pub values: Vec<Option<f64>>,
    /// The results whose figure is a lower bound.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lower_bounds: Vec<usize>,
    #[serde(skip)]
    pub request: Workload,
}

fn by_name<S: serde::Serializer>(host: &Host, out: S) -> Result<S::Ok, S::Error> {
    host.name.serialize(out)
}

#[skip_serializing_none]
#[derive(Debug, Serialize)]
pub struct Change {
    /// That of the first result after it.
    pub label: String,
    /// Of that result in `results`, and of its figure in `series`.
    pub index: usize,
    pub series: usize,
    pub host: Option<String>,
    /// The index of the last result before it.
    #[serde(skip)]
    pub index_before: usize,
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

impl History {
    /// `ordered` is in the order that the user chose.
    pub fn of(ordered: Vec<HistoryEntry>, threshold: f64, recent: usize) -> Self {
        let newest = ordered.iter().filter_map(|entry| entry.time).max();
        let (count, hosts) = (ordered.len(), order::by_host(ordered));
        let (mut results, mut series, mut all) =
            (Vec::<HistoryEntry>::new(), Vec::<Trend>::new(), Vec::new());
        for (name, entries) in hosts {
            let (first_series, mut places) = (series.len(), HashMap::new());
            let span = results.len()..results.len() + entries.len();
            for (mut entry, index) in entries.into_iter().zip(span.clone()) {
                for Figure { workload, request, better, value, lower_bound } in
                    std::mem::take(&mut entry.figures)
                {
                    let place = *places.entry(workload).or_insert_with_key(|workload| {
                        let (workload, values) = (workload.clone(), vec![None; count]);
                        series.push(Trend {
                            workload,
                            host: Host::default(),
                            better,
                            values,
                            lower_bounds: Vec::new(),
                            request,
                        });
                        series.len() - 1
                    });
                    series[place].values[index] =
                        Some(value).filter(|value| value.is_finite() && *value >= 0.0);
                    series[place].lower_bounds.extend(lower_bound.then_some(index));
                }
                results.push(entry);
            }
            let own = &mut series[first_series..];
            let usual_period =
                stats::median(own.iter().flat_map(Trend::gaps)).map(|gap| gap as usize);
            let times =
                results[span.clone()].iter().filter_map(|entry| entry.time).minmax().into_option();
            let is_retired = times.zip(newest).is_some_and(|((first, last), newest)| {
                let seconds = |from, to: SystemTime| {
                    to.duration_since(from).unwrap_or_default().as_secs_f64()
                };
                let gaps = (span.len() / usual_period.unwrap_or(1)).saturating_sub(1).max(1);
                seconds(last, newest)
                    > recent as f64 * DAY_SECONDS.max(seconds(first, last) / gaps as f64)
            });
            let host = Host { name, span, usual_period, is_retired };
            own.iter_mut().for_each(|trend| trend.host = host.clone());
            all.push(host);
        }
        let mut history =
            Self { threshold, recent, changes: Vec::new(), results, series, hosts: all };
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
        trend.host.span.end.saturating_sub(self.recent.saturating_mul(trend.period()))
    }

    fn change(&self, series: usize, step: Step, around: [usize; 2]) -> Change {
        let trend = &self.series[series];
        let entries = around.map(|index| &self.results[index]);
        let is_better = (step.after > step.before) == (trend.better == Better::Higher);
        Change {
            label: entries[1].label.clone(),
            index: around[1],
            index_before: around[0],
            series,
            host: trend.host.name.clone(),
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

impl Host {
    fn is_only(&self) -> bool {
        self.name.is_none()
    }

    /// `what`, after the host's name if there are several.
    pub fn naming(&self, what: &str) -> String {
        self.name.as_ref().map_or_else(|| what.into(), |name| format!("{name}: {what}"))
    }
}

impl Trend {
    /// The usual number of results from one of its values to the next.
    pub fn period(&self) -> usize {
        let own = stats::median(self.gaps()).filter(|_| self.points().count() >= LEAST_RESULTS);
        own.map(|gap| gap as usize).or(self.host.usual_period).unwrap_or(self.host.span.len())
    }

    /// `value`, which is that of the result at `index`, or of the level around it.
    pub fn format(&self, index: usize, value: f64) -> String {
        bound(self.lower_bounds.contains(&index)).to_owned() + &self.workload.format(value)
    }

    fn gaps(&self) -> impl Iterator<Item = f64> {
        self.points().tuple_windows().map(|(one, next)| (next.0 - one.0) as f64)
    }

    /// Each value with the index of its result.
    pub fn points(&self) -> impl DoubleEndedIterator<Item = (usize, f64)> {
        self.values.iter().enumerate().filter_map(|(index, value)| Some((index, (*value)?)))
    }
}
