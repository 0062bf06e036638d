//! The table that ends a command of many runs.

use std::ops::Range;

use itertools::{Itertools, chain};

use super::cost;
use super::panel::{PickEnd, RECEIVER, SENDER};
use crate::analysis::figures;
use crate::analysis::scaling::{self, Scaling};
use crate::analysis::series::{SystemResults, group_by};
use crate::analysis::workload::{Workload, varying_keys};
use crate::record::{Document, End, MetricName, PathKind, Run, Status, TestKind};
use crate::report::layout;
use crate::report::sections::Section;
use crate::report::summary::{live, search, status};
use crate::report::table::Table;
use crate::stats;
use crate::text::{join_some, prefixed, printable};
use crate::units::{nanoseconds, percent, si};

/// The columns that say which case a row is.
const PARAMETERS: Range<usize> = 0..12;
/// In a narrow terminal these give way, in this order.
const DETAIL: [&str; 6] = ["median", "rx cost", "sent", "receiver", "dropped", "tx cost"];

const INTERVAL: &str = "at 95%";
const UNCUT: &str = "gso's figures count datagrams that were not segmented.";

/// A row for each case, with the typical figure of its complete repeats. Unless `is_verbose`, it
/// leaves out detail in order to fit.
pub fn sections(document: &Document, is_verbose: bool) -> Vec<Section> {
    let is_case = |run: &&Run| !matches!(run.test, TestKind::Limits | TestKind::Rfc2544);
    let key = |run: &&Run| format!("{:?}", (&run.test, &run.role, &run.parameters));
    let cases =
        group_by(document.runs.iter().filter(is_case), key).into_iter().map(|(_, case)| case);
    let (cases, unavailable): (Vec<_>, Vec<_>) =
        cases.partition(|case| case.iter().any(|run| run.status != Status::Unavailable));
    let has_rates = cases.iter().any(|case| !case[0].is_unsegmented());
    let (cases, uncut): (Vec<_>, Vec<_>) =
        cases.into_iter().partition(|case| !case[0].is_unsegmented() || is_verbose || !has_rates);
    let rows = cases.iter().zip(scaling::of(&cases));
    let rows = rows.map(|(case, scaling)| row(case, scaling).into_iter().unzip());
    let (headers, rows): (Vec<Vec<_>>, Vec<Vec<_>>) = rows.unzip();
    let Some(header) = headers.first() else { return Vec::new() };
    let title = document.systems.first().map_or("", |system| &system.label);
    let mut table = Table::new(title, header.clone(), rows, 5..header.len() - 1);
    if cases.iter().any(|case| case[0].test != cases[0][0].test) && !is_verbose {
        table = of_mixed_tests(&table, &cases);
    } else {
        name_result(&mut table, &cases);
        if table.rows.len() > 1 {
            move_constants_to_caption(&mut table);
        }
    }
    table = table.without_empty_columns();
    for name in DETAIL.into_iter().filter(|_| !is_verbose) {
        if let Some(column) = table.column(name).filter(|_| !layout::fits(&table)) {
            table.remove_column(column);
        }
    }

    let has_drops = table.column("dropped").is_some();
    let remarks = [
        has_drops.then(|| "dropped: refused by the sender's own queue, and so not sent.".into()),
        (has_drops && table.column("lost").is_some())
            .then(|| "lost: sent, and not received.".into()),
        cases.iter().any(|case| case[0].is_unsegmented()).then(|| UNCUT.into()),
        (!uncut.is_empty()).then(|| {
            let paths = uncut.iter().filter_map(|case| case[0].parameters.path.as_ref());
            let paths = paths.filter(|&path| *path != PathKind::Nic);
            let paths = Some(paths.map(ToString::to_string).unique().join(" and "));
            let place = prefixed(" on ", paths.filter(|paths| !paths.is_empty()));
            format!("gso is left out{place}, where its datagrams were not segmented.")
        }),
    ];
    table.remarks.extend(remarks.into_iter().flatten());
    table.remarks.extend(unavailable_remarks(&unavailable, &cases));
    cost::profiles(document).into_iter().chain([table]).map(Section::from).collect()
}

/// Why a whole path could not be used, and then the engines that could not run on the others.
fn unavailable_remarks(unavailable: &[Vec<&Run>], cases: &[Vec<&Run>]) -> Vec<String> {
    let was_used =
        |run: &&Run| cases.iter().any(|case| case[0].parameters.path == run.parameters.path);
    let (of_engines, of_paths): (Vec<_>, Vec<_>) =
        unavailable.iter().map(|case| case[0]).partition(was_used);
    let paths = of_paths.into_iter().unique_by(|run| &run.parameters.path).filter_map(|run| {
        Some(format!(
            "{} is unavailable: {}.",
            run.parameters.path.as_ref()?,
            run.notes.first()?.message
        ))
    });
    let engines = of_engines.iter().filter_map(|run| run.parameters.engine.as_deref()).unique();
    let engines = match engines.collect_vec()[..] {
        [] => None,
        ["auto"] => Some("Some cases could not run here; --verbose says why.".into()),
        ref all => Some(format!("Unavailable: {}; --verbose says why.", all.join(", "))),
    };
    paths.chain(engines).collect()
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
    if varying.contains("sockets") {
        return String::new(); // these are loads on the kernel, and no choices
    }
    let rate = figures::phrase(&best.workload.metric, best.typical_value());
    printable(&match best.workload.describe(|key| varying.contains(key) && key != "rx_engine") {
        case if case.is_empty() => rate,
        case => format!("Highest: {rate} ({case})"),
    }) + "\n"
}

fn name_result(table: &mut Table, cases: &[Vec<&Run>]) {
    let runs = || cases.iter().flatten();
    let mut metrics = runs().filter_map(|run| Some(&run.metric.as_ref()?.name));
    let max_loss = runs().find_map(|run| run.parameters.max_loss).unwrap_or(0.0);
    let Some((sent, result)) = table.column("sent").zip(table.column("result")) else { return };
    match metrics.all_equal_value() {
        Ok(MetricName::SentPps) => table.remove_column(sent),
        Ok(MetricName::ReceivedPps) => table.header[result] = "received".into(),
        Ok(MetricName::TransactionsPerSecond) => table.header[result] = "transactions".into(),
        Ok(MetricName::P99Ns) => table.remove_column(result),
        Ok(MetricName::MaxLossPps) => {
            table.header[result] = format!("≤ {} loss", percent(max_loss));
        }
        _ => {}
    }
}

fn move_constants_to_caption(table: &mut Table) {
    let mut constants = Vec::new();
    for column in PARAMETERS {
        let (name, first) = (&*table.header[column], table.rows[0][column].clone());
        if !first.is_empty() && table.rows.iter().all(|row| row[column] == first) {
            let is_plain = ["test", "path", "engine"].contains(&name);
            constants.push(if is_plain { first } else { format!("{name} {first}") });
            table.rows.iter_mut().for_each(|row| row[column].clear());
        }
    }
    table.caption = constants.join(", ");
}

/// Tests of different kinds have few columns in common, so each is described in words.
fn of_mixed_tests(full: &Table, cases: &[Vec<&Run>]) -> Table {
    let workloads: Vec<_> = cases.iter().map(|case| Workload::of(case[0])).collect();
    let kept = ["result", INTERVAL, "lost", "p99"];
    let row = |(workload, row): (&Workload, &Vec<String>)| {
        let varying = varying_keys(workloads.iter().filter(|other| other.test == workload.test));
        let is_shown = |key: &str| {
            varying.contains(key) && !["rx_engine", "pps", "drain_seconds"].contains(&key)
        };
        let cell = |name| full.column(name).map_or_else(String::new, |column| row[column].clone());
        let parts = [workload.test.to_string(), workload.describe(is_shown), cell("")];
        let test = parts.iter().filter(|part| !part.is_empty()).join(", ");
        chain([test], kept.map(cell))
    };
    let rows = workloads.iter().zip(&full.rows).map(row);
    Table::new(&full.title, chain(["test"], kept), rows, 1..kept.len() + 1)
}

/// Each cell with the heading of its column.
fn row(case: &[&Run], scaling: Scaling) -> Vec<(&'static str, String)> {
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
    let bound = figures::bound(complete.iter().any(|run| run.is_lower_bound()));
    let result = name.zip(mean(&Run::value));
    let result = result.map(|(name, value)| bound.to_owned() + &figures::value(name, value));
    let spread = stats::typical(&values(&Run::value)).filter(|typical| typical.value > 0.0);
    let spread = spread
        .map(|typical| format!("±{}", percent((typical.high - typical.low) / 2.0 / typical.value)));
    let remarks =
        [search::limits_cell(&complete), case.iter().find_map(|run| status(run)).map(String::from)];

    let cost = |end: PickEnd| {
        let time = nanoseconds(mean(&|run| end(run)?.cost_per_unit()?.1.ns_per_packet())?);
        Some(time + &prefixed(" per ", complete.iter().find_map(|run| end(run)?.cost_operation())))
    };
    let cells = [
        ("variant", parameters.variant.clone()),
        ("test", Some(format!("{}{}", live::role(first), first.test))),
        ("path", parameters.path.as_ref().map(ToString::to_string)),
        ("engine", engine(&first.sender)),
        ("receiver", engine(&first.receiver)),
        (
            "length",
            text(parameters.length.filter(|_| parameters.frame_bytes.is_none()))
                .or(parameters.imix.map(|_| "IMIX".into())),
        ),
        ("frame", text(parameters.frame_bytes)),
        ("batch", text(parameters.batch)),
        ("streams", text(parameters.streams)),
        ("sockets", text(parameters.sockets)),
        ("workers", text(parameters.workers).or(parameters.all_workers.map(|_| "all".into()))),
        ("asked", parameters.pps.map(|pps| si(pps, "pps"))),
        ("sent", mean(&sent_pps).map(|pps| si(pps, "pps"))),
        ("result", result),
        (INTERVAL, spread),
        ("per core", name.zip(scaling.per_core).map(|(name, value)| figures::value(name, value))),
        ("efficiency", scaling.efficiency.map(percent)),
        ("no loss", search::lossless_cell(&complete)),
        ("median", mean(&|run| Some(run.latency.as_ref()?.p50_ns as f64)).map(nanoseconds)),
        ("p99", mean(&|run| Some(run.latency.as_ref()?.p99_ns as f64)).map(nanoseconds)),
        ("dropped", stats::mean(&values(&dropped_share)).filter(|&share| share > 0.0).map(percent)),
        ("lost", stats::mean(&values(&Run::loss_ratio)).map(percent)),
        ("tx cost", cost(SENDER)),
        ("rx cost", cost(RECEIVER)),
        ("", Some(join_some(remarks, ", "))),
    ];
    cells.map(|(heading, cell)| (heading, cell.unwrap_or_default())).into()
}

/// A receiver finishes each slice after its sender, so with no loss the two rates differ only by that.
fn sent_pps(run: &Run) -> Option<f64> {
    run.sender.as_ref()?.pps.filter(|_| run.slices.is_none() || run.loss_ratio() != Some(0.0))
}

/// Of the packets offered, those that never reached the sender's device.
fn dropped_share(run: &Run) -> Option<f64> {
    let sender = run.sender.as_ref()?;
    let dropped = sender.dropped? as f64;
    Some(dropped / (dropped + sender.packets? as f64).max(1.0))
}
