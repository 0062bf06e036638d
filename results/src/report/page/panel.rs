//! The figures of a report, in a panel for each kind.

use itertools::chain;

use crate::analysis::series::{Series, SystemResults, group_by};
use crate::analysis::workload::varying_keys;
use crate::record::{Better, Cost, End, Latency, Run};
use crate::report::table::Table;
use crate::stats::{self, Estimate};
use crate::text::prefixed;
use crate::units::{nanoseconds, percent};

const UNSEGMENTED: &str =
    "The path carried gso's batches whole, so these are not packets on a wire";

/// Figures of one kind, which may be ranked against each other.
pub struct Panel<'a> {
    pub kind: String,
    pub title: String,
    pub better: Better,
    /// The parameters that all entries share.
    pub caption: String,
    pub entries: Vec<Entry<'a>>,
}

pub struct Entry<'a> {
    pub system: String,
    /// Its system's place in the report, which gives its colour.
    pub place: usize,
    /// The parameters that distinguish this entry within its panel.
    pub run: String,
    pub series: Series<'a>,
}

impl<'a> Panel<'a> {
    pub fn all(sides: &[SystemResults<'a>]) -> Vec<Self> {
        let all = sides.iter().enumerate().flat_map(|(place, side)| {
            side.series.iter().map(move |series| ((place, side.name.as_str()), series))
        });
        // The limits have a section of their own.
        let all = all.filter(|(_, series)| series.runs[0].limit.is_none());
        let mut kinds = group_by(all, |(_, series)| series.workload.kind());
        kinds.sort_by_key(|(_, members)| members[0].1.workload.unsegmented);
        kinds.into_iter().map(|(kind, members)| Self::new(&kind, members)).collect()
    }

    fn new(kind: &str, members: Vec<((usize, &str), &Series<'a>)>) -> Self {
        let first = members[0].1;
        let varying = varying_keys(members.iter().map(|(_, series)| &series.workload));
        let by_workload = group_by(members.iter().copied(), |(_, series)| &series.workload);
        let entries =
            by_workload.into_iter().flat_map(|(_, like)| like).map(|((place, name), series)| {
                let run = series.workload.label(&varying);
                Entry { system: name.into(), place, run, series: series.clone() }
            });
        let mut unshared = varying.clone();
        unshared.insert("drain_seconds");
        let caveat = first.workload.unsegmented.then_some(UNSEGMENTED);
        let better = if first.better == Better::Higher { "higher" } else { "lower" };
        Self {
            kind: kind.into(),
            title: format!("{kind} ({better} is better)"),
            better: first.better,
            caption: first.workload.label_without(&unshared) + &prefixed(". ", caveat),
            entries: entries.collect(),
        }
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.entries.iter().flat_map(|entry| entry.series.runs.iter().copied())
    }

    /// The place in the report of one of its systems.
    pub fn place_of(&self, system: &str) -> Option<usize> {
        self.entries.iter().find(|entry| entry.system == system).map(|entry| entry.place)
    }

    /// What the costs are divided by, where that is not packets.
    pub fn cost_operation(&self) -> Option<&str> {
        self.runs().flat_map(Run::ends).find_map(End::cost_operation)
    }

    pub fn table(&self) -> Table {
        let [sending, receiving] = ["send", "receive"].map(|verb| match self.cost_operation() {
            None => format!("{verb} cost"),
            Some(operation) => format!("{verb} cost per {operation}"),
        });
        let names = ["system", "run", "repeats", "result", "95% interval", "loss"];
        let header = [&names[..], &[&sending, &receiving, "median", "p99", "p99.9"]].concat();
        let figures = 2..header.len();
        let table = Table::new(&self.title, header, self.entries.iter().map(Entry::row), figures);
        Table { caption: self.caption.clone(), ..table }.without_empty_columns()
    }
}

impl Entry<'_> {
    /// Its name in a chart. With several systems, the run is in the [`Self::heading`].
    pub fn name(&self, is_one_system: bool) -> String {
        if is_one_system && !self.run.is_empty() { &self.run } else { &self.system }.clone()
    }

    pub fn heading(&self, is_one_system: bool) -> String {
        if is_one_system { String::new() } else { self.run.clone() }
    }

    /// The 95% interval, cut off at zero, as a rate cannot be negative.
    pub fn interval(&self) -> Option<Estimate> {
        stats::typical(&self.series.values())
            .map(|range| Estimate { low: range.low.max(0.0), ..range })
    }

    pub fn cost(&self, end: PickEnd, figure: fn(&Cost) -> Option<f64>) -> Option<f64> {
        self.series.typical(|run| figure(&end(run)?.cost_per_unit()?.1))
    }

    /// The median, p99 and p99.9 of the latency.
    pub fn percentiles(&self) -> [Option<f64>; 3] {
        let all = |latency: &Latency| [latency.p50_ns, latency.p99_ns, latency.p999_ns];
        [0, 1, 2].map(|at| self.series.typical(|run| Some(all(run.latency.as_ref()?)[at] as f64)))
    }

    /// The mean loss ratio. It is not trimmed, so that loss in a single repeat still shows.
    pub fn loss(&self) -> Option<f64> {
        stats::mean(&self.series.each(Run::loss_ratio))
    }

    fn row(&self) -> Vec<String> {
        let format = |value| self.series.workload.format(value);
        let cells = [
            Some(self.system.clone()),
            Some(self.run.clone()),
            Some(self.series.runs.len().to_string()),
            Some(self.series.format(self.series.typical_value())),
            self.interval().map(|Estimate { low, high, .. }| [low, high].map(format).join(" to ")),
            self.loss().map(percent),
        ];
        let costs = [SENDER, RECEIVER].map(|end| self.cost(end, Cost::ns_per_packet));
        let times = chain(costs, self.percentiles()).map(|time| time.map(nanoseconds));
        chain(cells, times).map(Option::unwrap_or_default).collect()
    }
}

/// Picks one end of a run.
pub type PickEnd = fn(&Run) -> Option<&End>;
pub const SENDER: PickEnd = |run| run.sender.as_ref();
pub const RECEIVER: PickEnd = |run| run.receiver.as_ref();
