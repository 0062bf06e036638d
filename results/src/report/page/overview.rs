//! The content of a report, independent of the output format.

use std::collections::BTreeSet;

use super::notes::Notes;
use super::scorecard::Scorecard;
use crate::analysis::series::{Series, SystemResults, group_by};
use crate::analysis::workload::varying_keys;
use crate::analysis::{differences, figures};
use crate::record::{Better, Cost, Document, End, Latency, Run};
use crate::report::table::Table;
use crate::stats::{self, Estimate};
use crate::units::{nanoseconds, percent};

pub struct Overview<'a> {
    pub scorecard: Scorecard,
    pub panels: Vec<Panel<'a>>,
    pub differences: Option<Table>,
    pub notes: Notes,
}

/// Figures of one kind, which may be ranked against each other.
pub struct Panel<'a> {
    pub kind: String,
    pub title: String,
    /// The parameters that all entries share.
    pub caption: String,
    pub entries: Vec<Entry<'a>>,
}

pub struct Entry<'a> {
    pub system: String,
    /// The parameters that distinguish this entry within its panel.
    pub run: String,
    pub series: Series<'a>,
}

impl<'a> Overview<'a> {
    pub fn of(document: &'a Document) -> Self {
        let subjects = SystemResults::by_system(document);
        let all =
            subjects.iter().flat_map(|subject| subject.series.iter().map(move |s| (subject, s)));
        let mut kinds = group_by(all, |(_, series)| series.workload.kind());
        kinds.sort_by_key(|(_, members)| members[0].1.workload.unsegmented);
        let names: Vec<String> = subjects.iter().map(|subject| subject.name.clone()).collect();
        Self {
            panels: kinds.into_iter().map(|(kind, members)| Panel::new(&kind, members)).collect(),
            differences: super::differences::table(&names, &differences::between(&subjects)),
            notes: Notes::of(&subjects),
            scorecard: Scorecard::of(&subjects),
        }
    }
}

impl<'a> Panel<'a> {
    fn new(kind: &str, members: Vec<(&SystemResults, &Series<'a>)>) -> Self {
        let first = members[0].1;
        let varying = varying_keys(members.iter().map(|(_, series)| &series.workload));
        let by_workload = group_by(members.iter().copied(), |(_, series)| &series.workload);
        let entries =
            by_workload.into_iter().flat_map(|(_, like)| like).map(|(subject, series)| {
                let run = series.workload.describe(|key| varying.contains(key));
                Entry { system: subject.name.clone(), run, series: series.clone() }
            });
        let better = if first.better == Better::Higher { "higher" } else { "lower" };
        Self {
            kind: kind.into(),
            title: format!("{kind} ({better} is better)"),
            caption: first
                .workload
                .describe(|key| !varying.contains(key) && key != "drain_seconds"),
            entries: entries.collect(),
        }
    }

    /// The names of its systems, sorted.
    pub fn systems(&self) -> Vec<&str> {
        Vec::from_iter(BTreeSet::from_iter(self.entries.iter().map(|entry| entry.system.as_str())))
    }

    /// What the costs are divided by, where that is not packets.
    pub fn cost_operation(&self) -> Option<&str> {
        let runs = self.entries.iter().flat_map(|entry| &entry.series.runs);
        let mut ends = runs.flat_map(|run| run.sender.iter().chain(&run.receiver));
        ends.find_map(End::cost_operation)
    }

    pub fn table(&self) -> Table {
        let [sending, receiving] = ["send", "receive"].map(|verb| match self.cost_operation() {
            None => format!("{verb} cost"),
            Some(operation) => format!("{verb} cost per {operation}"),
        });
        let header = [
            "system",
            "run",
            "repeats",
            "result",
            "95% interval",
            "loss",
            &sending,
            &receiving,
            "median",
            "p99",
            "p99.9",
        ];
        let table = Table {
            title: self.title.clone(),
            caption: self.caption.clone(),
            header: header.map(String::from).into(),
            rows: self.entries.iter().map(Entry::row).collect(),
            figures: 2..header.len(),
            ..Table::default()
        };
        table.without_empty_columns()
    }
}

impl Entry<'_> {
    pub fn format(&self, value: f64) -> String {
        figures::value(&self.series.workload.metric, value)
    }

    /// The 95% interval, cut off at zero, as a rate cannot be negative.
    pub fn interval(&self) -> Option<Estimate> {
        stats::typical(&self.series.values()).map(|it| Estimate { low: it.low.max(0.0), ..it })
    }

    pub fn cost(&self, end: Side, figure: fn(&Cost) -> Option<f64>) -> Option<f64> {
        self.series.typical(|run| figure(&end(run)?.cost_per_unit()?.1))
    }

    pub fn latency(&self, figure: fn(&Latency) -> u64) -> Option<f64> {
        self.series.typical(|run| Some(figure(run.latency.as_ref()?) as f64))
    }

    /// The mean loss ratio. It is not trimmed, so that loss in a single repeat still shows.
    pub fn loss(&self) -> Option<f64> {
        // A limit is found by overload, so its loss says nothing.
        stats::mean(&self.series.each(|run| run.loss_ratio().filter(|_| run.limit.is_none())))
    }

    fn row(&self) -> Vec<String> {
        let cost = |end| self.cost(end, Cost::ns_per_packet);
        let times = [
            cost(SENDER),
            cost(RECEIVER),
            self.latency(|latency| latency.p50_ns),
            self.latency(|latency| latency.p99_ns),
            self.latency(|latency| latency.p999_ns),
        ];
        let cells = [
            Some(self.system.clone()),
            Some(self.run.clone()),
            Some(self.series.runs.len().to_string()),
            Some(self.format(self.series.typical_value())),
            self.interval()
                .map(|it| format!("{} to {}", self.format(it.low), self.format(it.high))),
            self.loss().map(percent),
        ];
        let cells = cells.into_iter().chain(times.map(|time| time.map(nanoseconds)));
        cells.map(Option::unwrap_or_default).collect()
    }
}

/// Picks one end of a run.
pub type Side = fn(&Run) -> Option<&End>;
pub const SENDER: Side = |run| run.sender.as_ref();
pub const RECEIVER: Side = |run| run.receiver.as_ref();
