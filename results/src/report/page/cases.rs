//! The table that ends a command of many runs.

use std::ops::Range;

use itertools::{Itertools, chain};

use super::cost;
use super::overview::{PickEnd, RECEIVER, SENDER};
use crate::analysis::figures;
use crate::analysis::scaling::{self, Scaling};
use crate::analysis::series::{SystemResults, group_by};
use crate::analysis::workload::{Workload, varying_keys};
use crate::record::{Document, End, MetricName, Run, Status, TestKind};
use crate::report::layout;
use crate::report::sections::Section;
use crate::report::summary::{live, search, status};
use crate::report::table::Table;
use crate::stats;
use crate::text::{join_some, prefixed, printable};
use crate::units::{nanoseconds, percent, si};

const HEADER: [&str; 23] = [
    "variant",
    "test",
    "path",
    "engine",
    "receiver",
    "length",
    "frame",
    "batch",
    "streams",
    "workers",
    "asked",
    "sent",
    "result",
    "per core",
    "efficiency",
    "no loss",
    "median",
    "p99",
    "dropped",
    "lost",
    "tx cost",
    "rx cost",
    "",
];
/// The columns that say which case a row is.
const PARAMETERS: Range<usize> = 0..11;
/// In a narrow terminal these give way, in this order.
const DETAIL: [&str; 6] = ["median", "rx cost", "sent", "receiver", "dropped", "tx cost"];
const NO_RATE: &str = "no rate";

/// A row for each case, with the typical figure of its complete repeats. Unless `is_verbose`, it
/// leaves out detail in order to fit.
pub fn sections(document: &Document, is_verbose: bool) -> Vec<Section> {
    let is_case = |run: &&Run| !matches!(run.test, TestKind::Limits | TestKind::Rfc2544);
    let key = |run: &&Run| format!("{:?}", (&run.test, &run.role, &run.parameters));
    let cases =
        group_by(document.runs.iter().filter(is_case), key).into_iter().map(|(_, case)| case);
    let (cases, unavailable): (Vec<_>, Vec<_>) =
        cases.partition(|case| case.iter().any(|run| run.status != Status::Unavailable));
    if cases.is_empty() {
        return Vec::new();
    }
    let rows =
        cases.iter().zip(scaling::of(&cases)).map(|(case, scaling)| row(case, scaling, is_verbose));
    let title = document.systems.first().map_or("", |system| &system.label);
    let mut table = Table::new(title, HEADER, rows, 5..HEADER.len() - 1);
    if cases.iter().any(|case| case[0].test != cases[0][0].test) && !is_verbose {
        table = of_mixed_tests(table, &cases);
    } else {
        name_result(&mut table, &cases);
        if table.rows.len() > 1 {
            move_constants_to_caption(&mut table);
        }
    }
    table = table.without_empty_columns();
    for name in DETAIL.into_iter().filter(|_| !is_verbose) {
        let column = table.header.iter().position(|heading| heading == name);
        if let Some(column) = column.filter(|_| !layout::fits(&table)) {
            table.remove_column(column);
        }
    }

    if cases.iter().any(|case| case[0].is_unsegmented()) {
        table.remarks.push(if is_verbose {
            "gso's figures count datagrams that were not segmented.".into()
        } else {
            format!("{NO_RATE}: gso's datagrams were not segmented.")
        });
    }
    let engines = unavailable.iter().filter_map(|case| case[0].parameters.engine.as_deref());
    let engines = engines.unique().collect_vec();
    table.remarks.extend(match engines[..] {
        [] => None,
        ["auto"] => Some("some cases could not run here.".into()),
        _ => Some(format!("unavailable in some or all cases: {}.", engines.join(", "))),
    });
    cost::profiles(document).into_iter().chain([table]).map(Section::from).collect()
}

/// The highest packet rate, where the cases are of one kind. Empty otherwise.
pub fn highest(document: &Document) -> String {
    let sides = SystemResults::by_system(document);
    let all = sides.iter().flat_map(|side| &side.series);
    let all = all.filter(|series| !series.workload.unsegmented);
    let is_udp = all.clone().all(|series| series.workload.test == TestKind::Udp);
    let best = all.clone().max_by(|a, b| a.typical_value().total_cmp(&b.typical_value()));
    let Some(best) = best.filter(|_| is_udp) else { return String::new() };
    let varying = varying_keys(all.map(|series| &series.workload));
    let rate = figures::phrase(&best.workload.metric, best.typical_value());
    printable(&match best.workload.describe(|key| varying.contains(key) && key != "rx_engine") {
        case if case.is_empty() => rate,
        case => format!("Highest: {rate} ({case})"),
    }) + "\n"
}

fn column(name: &str) -> usize {
    HEADER.iter().position(|it| *it == name).unwrap_or(0)
}

fn clear(table: &mut Table, name: &str) {
    table.rows.iter_mut().for_each(|row| row[column(name)].clear());
}

fn name_result(table: &mut Table, cases: &[Vec<&Run>]) {
    let runs = || cases.iter().flatten();
    let mut metrics = runs().filter_map(|run| Some(&run.metric.as_ref()?.name));
    let result = column("result");
    match metrics.all_equal_value().ok() {
        Some(MetricName::SentPps) => clear(table, "sent"),
        Some(MetricName::ReceivedPps) => table.header[result] = "received".into(),
        Some(MetricName::TransactionsPerSecond) => table.header[result] = "transactions".into(),
        Some(MetricName::P99Ns) => clear(table, "result"),
        Some(MetricName::MaxLossPps) => {
            let max_loss = runs().find_map(|run| run.parameters.max_loss);
            table.header[result] = format!("≤ {} loss", percent(max_loss.unwrap_or(0.0)));
        }
        _ => {}
    }
}

fn move_constants_to_caption(table: &mut Table) {
    let mut constants = Vec::new();
    for name in &HEADER[PARAMETERS] {
        let first = table.rows[0][column(name)].clone();
        if !first.is_empty() && table.rows.iter().all(|row| row[column(name)] == first) {
            let is_plain = ["test", "path", "engine"].contains(name);
            constants.push(if is_plain { first } else { format!("{name} {first}") });
            clear(table, name);
        }
    }
    table.caption = constants.join(", ");
}

/// Tests of different kinds have few columns in common, so each is described in words.
fn of_mixed_tests(full: Table, cases: &[Vec<&Run>]) -> Table {
    let workloads: Vec<_> = cases.iter().map(|case| Workload::of(case[0])).collect();
    let kept = ["result", "lost", "p99"];
    let row = |(workload, row): (&Workload, &Vec<String>)| {
        let varying = varying_keys(workloads.iter().filter(|other| other.test == workload.test));
        let is_shown = |key: &str| {
            varying.contains(key) && !["rx_engine", "pps", "drain_seconds"].contains(&key)
        };
        let parts =
            [workload.test.to_string(), workload.describe(is_shown), row[column("")].clone()];
        let test = parts.iter().filter(|part| !part.is_empty()).join(", ");
        chain([test], kept.map(|name| row[column(name)].clone()))
    };
    let rows = workloads.iter().zip(&full.rows).map(row);
    Table::new(&full.title, chain(["test"], kept), rows, 1..kept.len() + 1)
}

fn row(case: &[&Run], scaling: Scaling, is_verbose: bool) -> Vec<String> {
    let first = case[0];
    let parameters = &case[0].parameters;
    let complete: Vec<_> =
        case.iter().copied().filter(|run| run.status == Status::Complete).collect();
    let values =
        |of: &dyn Fn(&Run) -> Option<f64>| complete.iter().copied().filter_map(of).collect_vec();
    let mean = |of: &dyn Fn(&Run) -> Option<f64>| stats::trimmed_mean(&values(of));
    let text = |value: Option<u32>| value.map(|value| value.to_string());
    let engine = |end: &Option<End>| end.as_ref()?.engine.clone();

    let name = complete.iter().find_map(|run| Some(&run.metric.as_ref()?.name));
    let result = name.zip(mean(&Run::value)).map(|(name, value)| figures::value(name, value));
    let spread = stats::typical(&values(&Run::value)).filter(|typical| typical.value > 0.0);
    let spread = spread.map(|typical| {
        format!("±{} (95%)", percent((typical.high - typical.low) / 2.0 / typical.value))
    });
    let remarks = [
        search::limits_cell(&complete),
        spread,
        case.iter().find_map(|run| status(run)).map(String::from),
    ];

    let cost = |end: PickEnd| {
        let time = nanoseconds(mean(&|run| end(run)?.cost_per_unit()?.1.ns_per_packet())?);
        Some(time + &prefixed(" per ", complete.iter().find_map(|run| end(run)?.cost_operation())))
    };
    let cells = [
        parameters.variant.clone(),
        Some(format!("{}{}", live::role(first), first.test)),
        parameters.path.as_ref().map(ToString::to_string),
        engine(&first.sender),
        engine(&first.receiver),
        text(parameters.length.filter(|_| parameters.frame_bytes.is_none()))
            .or(parameters.imix.map(|_| "IMIX".into())),
        text(parameters.frame_bytes),
        text(parameters.batch),
        text(parameters.streams),
        text(parameters.workers).or(parameters.all_workers.map(|_| "all".into())),
        parameters.pps.map(|pps| si(pps, "pps")),
        mean(&|run| run.sender.as_ref()?.pps).map(|pps| si(pps, "pps")),
        result,
        name.zip(scaling.per_core).map(|(name, value)| figures::value(name, value)),
        scaling.efficiency.map(percent),
        search::lossless_cell(&complete),
        mean(&|run| Some(run.latency.as_ref()?.p50_ns as f64)).map(nanoseconds),
        mean(&|run| Some(run.latency.as_ref()?.p99_ns as f64)).map(nanoseconds),
        stats::mean(&values(&dropped_share)).filter(|&share| share > 0.0).map(percent),
        stats::mean(&values(&Run::loss_ratio)).map(percent),
        cost(SENDER),
        cost(RECEIVER),
        Some(join_some(remarks, ", ")),
    ];
    let mut cells: Vec<_> = cells.map(Option::unwrap_or_default).into();
    if first.is_unsegmented() && !is_verbose {
        cells[PARAMETERS.end..].fill(String::new());
        cells[column("result")] = NO_RATE.into();
    }
    cells
}

/// Of the packets offered, those that never reached the sender's device.
fn dropped_share(run: &Run) -> Option<f64> {
    let sender = run.sender.as_ref()?;
    let dropped = sender.dropped? as f64;
    Some(dropped / (dropped + sender.packets? as f64).max(1.0))
}
