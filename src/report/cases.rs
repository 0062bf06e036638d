//! The table that ends a command of many runs.

use super::overview::{RECEIVER, SENDER, Side};
use super::scaling::{self, Scaling};
use super::summary::status;
use super::table::Table;
use super::{cost, figures, live, search, terminal};
use crate::measure::stats;
use crate::measure::units::{nanoseconds, percent, si};
use crate::record::{Document, End, MetricName, Run, Status, TestKind};

const TEST_COLUMN: usize = 1;
const SENT_COLUMN: usize = 10;
const RESULT_COLUMN: usize = 11;

/// A row for each case, with the typical figure of its complete repeats.
pub fn render(document: &Document) -> String {
    let mut cases: Vec<Vec<&Run>> = Vec::new();
    for run in &document.runs {
        let is_same = |case: &&mut Vec<&Run>| {
            (&case[0].test, &case[0].role, &case[0].parameters)
                == (&run.test, &run.role, &run.parameters)
        };
        match cases.iter_mut().find(is_same) {
            Some(case) => case.push(run),
            None => cases.push(vec![run]),
        }
    }
    let header = [
        "variant",
        "test",
        "path",
        "engine",
        "into",
        "length",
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
    let mut rows: Vec<_> =
        cases.iter().zip(scaling::of(&cases)).map(|(case, scaling)| row(case, scaling)).collect();
    let all_are = |test: TestKind| {
        document.runs.iter().all(|run| run.test == test && live::role(run).is_empty())
    };
    if all_are(TestKind::Udp) || all_are(TestKind::Search) {
        clear_column(&mut rows, TEST_COLUMN);
    }
    let metrics: Vec<_> =
        document.runs.iter().filter_map(|run| Some(&run.metric.as_ref()?.name)).collect();
    let mut header = header.map(String::from);
    match metrics.first().filter(|first| metrics.iter().all(|name| name == *first)) {
        Some(MetricName::SentPps) => clear_column(&mut rows, SENT_COLUMN),
        Some(MetricName::ReceivedPps) => header[RESULT_COLUMN] = "received".into(),
        Some(MetricName::TransactionsPerSecond) => header[RESULT_COLUMN] = "transactions".into(),
        Some(MetricName::P99Ns) => clear_column(&mut rows, RESULT_COLUMN),
        Some(MetricName::MaxLossPps) => {
            let max_loss = document.runs.iter().find_map(|run| run.parameters.max_loss);
            header[RESULT_COLUMN] = format!("≤ {} loss", percent(max_loss.unwrap_or(0.0)));
        }
        _ => {}
    }
    let title = document.systems.first().map(|system| system.label.clone()).unwrap_or_default();
    let table = terminal::layout(
        &Table { title, header: header.into(), rows, figures: 5..21, ..Table::default() }
            .without_empty_columns(),
    );
    [table].into_iter().chain(cost::profiles(document)).collect::<Vec<_>>().join("\n")
}

fn clear_column(rows: &mut [Vec<String>], column: usize) {
    for row in rows {
        row[column].clear();
    }
}

fn row(case: &[&Run], scaling: Scaling) -> Vec<String> {
    let first = case[0];
    let parameters = &case[0].parameters;
    let complete: Vec<_> =
        case.iter().copied().filter(|run| run.status == Status::Complete).collect();
    let values = |of: &dyn Fn(&Run) -> Option<f64>| {
        complete.iter().filter_map(|run| of(run)).collect::<Vec<_>>()
    };
    let mean = |of: &dyn Fn(&Run) -> Option<f64>| stats::trimmed_mean(&values(of));
    let text = |value: Option<u32>| value.map(|value| value.to_string());
    let engine = |end: &Option<End>| end.as_ref()?.engine.clone();

    let of_metric = |run: &Run| Some(run.metric.as_ref()?.value);
    let name = complete.iter().find_map(|run| Some(&run.metric.as_ref()?.name));
    let result = name.zip(mean(&of_metric)).map(|(name, value)| figures::value(name, value));
    let spread = stats::typical(&values(&of_metric)).filter(|typical| typical.value > 0.0);
    let spread = spread.map(|typical| {
        format!("±{} (95%)", percent((typical.high - typical.low) / 2.0 / typical.value))
    });
    let is_uncut =
        first.sender.as_ref().and_then(|end| end.setup.as_ref()?.segmented) == Some(false);
    let limits = search::limits_cell(&complete);
    let remarks = [
        Some(limits.as_str()).filter(|limits| !limits.is_empty()),
        spread.as_deref(),
        is_uncut.then_some("datagrams, not packets"),
        case.iter().find_map(|run| status(run)),
    ];
    let losses = values(&Run::loss_ratio);
    let cost = |end: Side| {
        let time = nanoseconds(mean(&|run| end(run)?.cost_per_unit()?.1.ns_per_packet())?);
        Some(match complete.iter().find_map(|run| end(run)?.cost_operation()) {
            None => time,
            Some(operation) => format!("{time} per {operation}"),
        })
    };
    let cells = [
        parameters.variant.clone(),
        Some(format!("{}{}", live::role(first), first.test)),
        parameters.path.as_ref().map(ToString::to_string),
        engine(&first.sender),
        engine(&first.receiver),
        text(parameters.length).or(parameters.imix.map(|_| "IMIX".into())),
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
        stats::mean(&losses).map(percent),
        cost(SENDER),
        cost(RECEIVER),
        Some(Vec::from_iter(remarks.into_iter().flatten()).join(", ")),
    ];
    cells.map(Option::unwrap_or_default).into()
}

/// Of the packets offered, those that never reached the sender's device.
fn dropped_share(run: &Run) -> Option<f64> {
    let sender = run.sender.as_ref()?;
    let dropped = sender.dropped? as f64;
    Some(dropped / (dropped + sender.packets? as f64).max(1.0))
}
