//! The first thing in a report: six figures for each system, and what limited it.

use std::cell::Cell;

use itertools::{Itertools, chain};
use serde::Serialize;
use serde_with::skip_serializing_none;

use super::limits;
use crate::analysis::cause::{self, Cause, Evidence, OVERLOAD_SHARE, limited_by};
use crate::analysis::comparison::DEFAULT_THRESHOLD;
use crate::analysis::figures::{bound, compact};
use crate::analysis::limits as found;
use crate::analysis::series::{Series, SystemResults, group_by};
use crate::record::{Better, Bottleneck, HeldBy, LimitKind, MetricName, Role, Run, TestKind};
use crate::report::chart::{Bar, Bars, MeterRow, Meters, largest};
use crate::report::sections::{Block, Section};
use crate::report::table::Table;
use crate::stats::{self, RATE_NOISE, TAIL_NOISE};
use crate::text::join_some;
use crate::units::{nanoseconds, percent, si};

/// Tests that lose much, and deliver rates this close, have met one cap.
const FLAT_SHARE: f64 = 0.9;
const BEST_MARK: &str = "*";

struct Column {
    name: &'static str,
    better: Better,
    figure: fn(&Scores) -> &Option<Figure>,
}

const COLUMNS: [Column; 6] = [
    Column { name: "peak pps", better: Better::Higher, figure: |row| &row.peak_pps },
    Column { name: "no-loss pps", better: Better::Higher, figure: |row| &row.no_loss_pps },
    Column { name: "pps per core", better: Better::Higher, figure: |row| &row.pps_per_core },
    Column { name: "cost per packet", better: Better::Lower, figure: |row| &row.ns_per_packet },
    Column { name: "TCP bit/s", better: Better::Higher, figure: |row| &row.tcp_bits_per_second },
    Column { name: "p99 latency", better: Better::Lower, figure: |row| &row.p99_ns },
];

#[derive(Serialize)]
pub struct Scorecard(pub Vec<Scores>);

#[skip_serializing_none]
#[derive(Serialize)]
pub struct Scores {
    pub system: String,
    pub peak_pps: Option<Figure>,
    no_loss_pps: Option<Figure>,
    /// Sent, as is the cost.
    pps_per_core: Option<Figure>,
    ns_per_packet: Option<Figure>,
    tcp_bits_per_second: Option<Figure>,
    p99_ns: Option<Figure>,
    /// For people.
    pub limit: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct Figure {
    pub value: f64,
    /// The test asked for no more, or our own ends could do no more.
    pub lower_bound: bool,
    /// Its interval lies beyond every other system's.
    pub best: Cell<bool>,
    /// Where the true value lies.
    #[serde(skip)]
    range: (f64, f64),
    /// Only figures with the same basis are ranked.
    #[serde(skip)]
    basis: (MetricName, Option<u32>),
}

impl Scorecard {
    pub fn of(sides: &[SystemResults<'_>]) -> Self {
        let mut rows: Vec<_> = sides.iter().map(Scores::of).collect();
        let peak = |row: &Scores| row.peak_pps.as_ref().map_or(0.0, |figure| figure.value);
        rows.sort_by(|one, other| peak(other).total_cmp(&peak(one)));
        for figure in COLUMNS.iter().filter_map(|column| best(&rows, column)) {
            figure.best.set(true);
        }
        Self(rows)
    }

    /// Those in which some system has a figure.
    fn columns(&self) -> Vec<&'static Column> {
        COLUMNS.iter().filter(|column| self.0.iter().any(|row| column.of(row).is_some())).collect()
    }

    /// What the marks mean, as far as there are any.
    fn key(&self) -> String {
        let figures =
            || self.0.iter().flat_map(|row| COLUMNS.iter().filter_map(|column| column.of(row)));
        let is_one_sided = |row: &Scores| {
            row.peak_pps.as_ref().is_some_and(|peak| peak.basis.0 == MetricName::SentPps)
        };
        let marks = [
            (figures().any(|figure| figure.best.get()), "* best, beyond the noise"),
            (figures().any(|figure| figure.lower_bound), "≥ a lower bound"),
            (self.0.iter().any(is_one_sided), "with no receiver, the peak is what was sent"),
        ];
        join_some(marks.map(|(is_used, mark)| is_used.then_some(mark)), "; ")
    }

    /// What limited the systems, with those that are alike in one sentence.
    fn sentences(&self) -> impl Iterator<Item = (Vec<&Scores>, String)> {
        group_by(&self.0, |row| &row.limit).into_iter().filter_map(|(limit, alike)| {
            let names = alike.iter().map(|row| &row.system).join(", ");
            Some((alike, format!("{names}: {}.", limit.as_ref()?)))
        })
    }

    /// `None` if no system has any of the figures.
    pub fn section(&self) -> Option<Section> {
        let columns = self.columns();
        let (shared, remarks): (Vec<_>, _) =
            self.sentences().filter(|(alike, _)| alike.len() > 2).unzip();
        let cell = |row: &Scores, column: &Column| {
            let highest = largest(self.0.iter().filter_map(|row| Some(column.of(row)?.value)));
            let figure = column.of(row)?;
            let mark = if figure.best.get() { BEST_MARK } else { "" };
            Some((column.text(figure) + mark, figure.best.get(), figure.value / highest))
        };
        let is_shared = |row: &Scores| shared.iter().any(|alike| alike[0].limit == row.limit);
        let row = |row: &Scores| MeterRow {
            name: row.system.clone(),
            cells: columns.iter().map(|column| cell(row, column)).collect(),
            remark: row.limit.clone().filter(|_| !is_shared(row)),
        };
        let rows = self.0.iter().map(row).collect();
        let meters = Meters { table: self.table(), rows, remarks, bars: self.bars() };
        let section = Section::new("Scorecard", vec![Block::Meters(meters)]);
        (!columns.is_empty()).then(|| Section { caption: self.key(), ..section })
    }

    /// Of the first column.
    fn bars(&self) -> Option<Bars> {
        let column = *self.columns().first()?;
        let bars = self.0.iter().zip(0..).filter_map(|(row, colour)| {
            let figure = column.of(row)?;
            let (name, value) = (row.system.clone(), figure.value);
            Some(Bar { name, colour, value, figure: column.text(figure), ..Bar::default() })
        });
        let bars = bars.sorted_by(|a, b| b.value.total_cmp(&a.value)).collect();
        Some(Bars::new(column.name.into(), vec![(String::new(), bars)]))
    }

    fn table(&self) -> Table {
        let columns = self.columns();
        let has_best = |column: &Column| {
            self.0.iter().filter_map(|row| column.of(row)).any(|figure| figure.best.get())
        };
        let cell = |row: &Scores, column: &Column| match column.of(row) {
            Some(figure) if figure.best.get() => format!("{}{BEST_MARK}", column.text(figure)),
            Some(figure) if has_best(column) => format!("{} ", column.text(figure)),
            Some(figure) => column.text(figure),
            None => "-".into(),
        };
        let cells = |row| columns.iter().map(move |column| cell(row, column));
        let rows = self.0.iter().map(|row| chain([row.system.clone()], cells(row)));
        let header = chain(["system"], columns.iter().map(|column| column.name));
        let remarks = self.sentences().map(|(_, sentence)| sentence).collect();
        Table { remarks, ..Table::new("", header, rows, 1..columns.len() + 1) }
    }
}

impl Column {
    fn of<'a>(&self, row: &'a Scores) -> Option<&'a Figure> {
        (self.figure)(row).as_ref()
    }

    fn text(&self, figure: &Figure) -> String {
        let format = if self.better == Better::Higher { compact } else { nanoseconds };
        format!("{}{}", bound(figure.lower_bound), format(figure.value))
    }
}

/// The figure that beats every other's for certain.
fn best<'a>(rows: &'a [Scores], column: &Column) -> Option<&'a Figure> {
    let mut others: Vec<_> = rows.iter().filter_map(|row| column.of(row)).collect();
    let beats = |one: &Figure, other: &Figure| {
        let (higher, lower) =
            if column.better == Better::Higher { (one, other) } else { (other, one) };
        let is_apart = higher.range.0 > (1.0 + DEFAULT_THRESHOLD) * lower.range.1;
        is_apart && !lower.lower_bound && one.basis == other.basis
    };
    let sign = if column.better == Better::Higher { 1.0 } else { -1.0 };
    others.sort_by(|a, b| (sign * a.value).total_cmp(&(sign * b.value)));
    let leader = others.pop().filter(|_| !others.is_empty())?;
    others.iter().all(|other| beats(leader, other)).then_some(leader)
}

impl Figure {
    /// The typical value of `series`. Its range is across invocations, as only they show drift.
    fn new(series: &Series<'_>, of: impl Fn(&Run) -> Option<f64>) -> Option<Self> {
        let value = series.typical(&of)?;
        let samples = match &series.runs[0].limit {
            // A cap does not drift with the machine.
            Some(cap) if !cap.lower_bound && series.runs.len() == 1 => cap.estimates.clone(),
            _ => series.by_invocation(of),
        };
        let is_tail = series.workload.metric == MetricName::P99Ns;
        let noise = if is_tail { TAIL_NOISE } else { RATE_NOISE }.sqrt();
        let shares = match stats::typical(&samples).filter(|mean| mean.value > 0.0) {
            Some(mean) if samples.len() > 2 => (mean.low / mean.value, mean.high / mean.value),
            _ => (noise.recip(), noise),
        };
        let range = (value * shares.0, value * shares.1);
        let basis = (series.workload.metric.clone(), series.runs[0].parameters.length);
        Some(Self { value, lower_bound: false, best: false.into(), range, basis })
    }
}

fn sent_per_core(run: &Run) -> Option<f64> {
    let sender = run.sender.as_ref().filter(|sender| !sender.workers.is_empty())?;
    // Otherwise the rate is that of the pacer or the device, and says nothing of the core.
    let is_flat_out = match sender.held_by {
        Some(HeldBy::Cpu) => true,
        Some(HeldBy::Device) => false,
        _ => run.parameters.asked_pps().is_none(),
    };
    is_flat_out.then_some(sender.pps? / sender.cpus().len() as f64)
}

impl Scores {
    fn of(side: &SystemResults<'_>) -> Self {
        let ranked = side.series.iter().filter(|series| !series.workload.unsegmented);
        let of_kind = |test| ranked.clone().filter(move |series| series.workload.test == test);
        let highest = |test: TestKind, figure: &dyn Fn(&Series<'_>) -> Option<Figure>| {
            of_kind(test).filter_map(figure).max_by(|a, b| a.value.total_cmp(&b.value))
        };
        let tcp = |role: Role| {
            highest(TestKind::TcpStream, &|series| {
                Figure::new(series, Run::value).filter(|_| series.runs[0].role == role)
            })
        };
        let is_pps = |metric: &_| matches!(metric, MetricName::SentPps | MetricName::ReceivedPps);
        let udp = || of_kind(TestKind::Udp).filter(|series| is_pps(&series.workload.metric));

        // The limit leaves out a token bucket's burst, and what was received outranks what was
        // sent.
        let is_limit =
            |series: &&Series<'_>| series.runs[0].parameters.limit == Some(LimitKind::Pps);
        let peak = udp().chain(of_kind(TestKind::Limits).filter(is_limit)).max_by(|a, b| {
            let rank = |series: &&Series<'_>| {
                let is_forward = series.runs[0].role == Role::Forward;
                (
                    is_limit(series),
                    is_limit(series) && is_forward,
                    series.workload.metric == MetricName::ReceivedPps,
                )
            };
            rank(a).cmp(&rank(b)).then(a.typical_value().total_cmp(&b.typical_value()))
        });
        let peak_pps = peak.and_then(|series| {
            let run = series.runs[0];
            let is_all_asked = limited_by(&Evidence::of(run, side.systems)).cause == Cause::Ceiling;
            let lower_bound = run.limit.as_ref().map_or(is_all_asked, |limit| limit.lower_bound);
            Some(Figure { lower_bound, ..Figure::new(series, Run::value)? })
        });

        let per_core = udp().filter_map(|series| Some((series.typical(sent_per_core)?, series)));
        let fastest_core = per_core.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, series)| series);
        let cost = |run: &Run| run.sender.as_ref()?.cost.as_ref()?.ns_per_packet();
        let p99 = |series: &Series<'_>| {
            Figure::new(series, |run| Some(run.latency.as_ref()?.p99_ns as f64))
        };
        let round_trips = of_kind(TestKind::Rtt).chain(of_kind(TestKind::TcpRtt));
        let unloaded = |series: &&Series<'_>| series.runs[0].parameters.load_length.is_none();

        Self {
            system: side.name.clone(),
            peak_pps,
            no_loss_pps: highest(TestKind::Search, &no_loss),
            pps_per_core: fastest_core.and_then(|series| Figure::new(series, sent_per_core)),
            // Behind an overloaded path, a limit's flood has no typical cost.
            ns_per_packet: fastest_core
                .or(peak.filter(|series| !is_limit(series)))
                .and_then(|series| Figure::new(series, cost)),
            // A cloud limits what a host sends, and seldom what it receives.
            tcp_bits_per_second: tcp(Role::Forward).or_else(|| tcp(Role::Reverse)),
            p99_ns: round_trips.filter(unloaded).find_map(p99),
            limit: limits_found(side).or_else(|| peak.map(|peak| what_limited(side, peak, udp()))),
        }
    }
}

/// Each variant has its own.
fn limits_found(side: &SystemResults<'_>) -> Option<String> {
    let variants = group_by(side.runs(), |run| run.parameters.variant.clone());
    let sentences = variants.iter().filter_map(|(name, runs)| {
        let sentence = limits::sentence(&found::summary(runs.iter().copied())?);
        let name = name.as_ref().filter(|_| variants.len() > 1);
        Some(name.map_or(sentence.clone(), |name| format!("as {name}, {sentence}")))
    });
    Some(sentences.into_iter().join("; ")).filter(|text| !text.is_empty())
}

fn no_loss(series: &Series<'_>) -> Option<Figure> {
    let goal =
        |run: &Run| run.search.as_ref()?.goals.first().filter(|goal| goal.max_loss == 0.0).cloned();
    let rate = |run: &Run| goal(run)?.settled_pps();
    let figure = Figure::new(series, rate)?;
    let first = goal(series.runs[0])?;
    // A single search has a load that passed, and one that failed.
    let bounds = first.upper_pps.filter(|_| series.runs.len() == 1);
    let range = bounds.map_or(figure.range, |upper| (figure.value, upper));
    Some(Figure { lower_bound: first.is_lower_bound(), range, ..figure })
}

/// From the tests of a system on which `limits` did not run.
fn what_limited<'a>(
    side: &SystemResults<'a>,
    peak: &Series<'a>,
    all: impl Iterator<Item = &'a Series<'a>>,
) -> String {
    let rate = si(peak.typical_value(), "pps");
    let loss = |series: &Series<'_>| {
        stats::mean(&series.each(Run::loss_ratio)).filter(|&loss| loss > OVERLOAD_SHARE)
    };
    let flat = all.filter(|series| series.typical_value() > FLAT_SHARE * peak.typical_value());
    let losses: Vec<f64> = flat.filter_map(loss).collect();
    let finding = limited_by(&Evidence::of(peak.runs[0], side.systems));
    let evidence = finding.evidence;
    match finding.cause.bottleneck() {
        cause
            if losses.len() > 1
                && ![Bottleneck::ReceiverCpu, Bottleneck::CpuQuota].contains(&cause) =>
        {
            let (tests, most) = (losses.len(), percent(largest(losses)));
            format!("capped at about {rate}: {tests} tests delivered that, and lost up to {most}")
        }
        Bottleneck::Ceiling => format!("no limit was reached, as {evidence}"),
        Bottleneck::Unknown => format!("it reached {rate}: {evidence}"),
        cause => format!("limited to {rate} by {}: {evidence}", cause::in_words(&cause)),
    }
}
