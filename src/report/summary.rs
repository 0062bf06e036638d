//! What a measuring command prints at its end: each run in full, or a row for each of many.

use std::fmt::Write;

use super::table::Table;
use super::text::printable;
use super::{cost, figures, latency, live, search, terminal};
use crate::measure::stats;
use crate::measure::units::{grouped, list, nanoseconds, percent, si};
use crate::record::{Document, End, Ledger, Run, Status};

/// One trial's runs, in full.
pub fn of_trial(runs: &[Run]) -> String {
    let mut text = String::new();
    for run in runs {
        let _ = writeln!(text, "{}{}", live::role(run), headline(run));
        for (name, value) in details(run) {
            let _ = writeln!(text, "  {name:<10}{}", printable(&value));
        }
    }
    text
}

fn status(run: &Run) -> Option<&str> {
    match &run.status {
        Status::Complete => None,
        Status::Interrupted => Some("interrupted"),
        Status::Failed => Some("failed"),
        Status::Unavailable => Some("unavailable"),
        Status::Other(other) => Some(other),
    }
}

fn headline(run: &Run) -> String {
    let goal = run.search.as_ref().and_then(|search| search.goals.last());
    let metric = run.metric.as_ref().map(|metric| match goal {
        Some(goal) => format!("{} {}", si(metric.value, "pps"), search::condition(goal.max_loss)),
        None => figures::phrase(&metric.name, metric.value),
    });
    let status = status(run).map(|status| format!(" ({status})")).unwrap_or_default();
    format!("{}{status}", metric.unwrap_or_else(|| "no rate was measured".into()))
}

fn details(run: &Run) -> Vec<(&'static str, String)> {
    let mut lines = Vec::from_iter(run.search.iter().flat_map(search::lines));
    lines.extend(transactions(run));
    lines.extend(run.latency.iter().flat_map(latency::lines));
    if let Some(sender) = &run.sender {
        lines.extend(volume(sender).map(|volume| ("sent", volume)));
        let achieved = run.parameters.pps.zip(sender.pps).filter(|_| run.search.is_none());
        lines.extend(achieved.map(|(asked, pps)| {
            ("asked", format!("{}, achieved {}", si(asked, "pps"), percent(pps / asked)))
        }));
        lines.extend(
            sender
                .dropped
                .map(|count| ("dropped", format!("{} before the device", grouped(count)))),
        );
        lines.extend(
            sender.retransmits.map(|count| ("resent", format!("{} TCP segments", grouped(count)))),
        );
        lines.extend(workers(sender));
        lines.extend(sender.cost.iter().flat_map(cost::lines));
    }
    if let Some(receiver) = &run.receiver {
        lines.extend(volume(receiver).map(|volume| ("received", volume)));
        let faults = faults(run, receiver).filter(|_| unanswered(run).is_none());
        lines.extend(faults.map(|faults| ("lost", faults)));
        lines.extend(workers(receiver));
        lines.extend(receiver.cost.iter().flat_map(cost::lines));
    }
    lines.extend(
        run.ledger
            .as_ref()
            .filter(|ledger| ledger.received != ledger.offered)
            .map(|ledger| ("ledger", drops(ledger))),
    );
    for (name, end) in [("sender", &run.sender), ("receiver", &run.receiver)] {
        let counters: Vec<_> = end
            .iter()
            .flat_map(|end| &end.counters)
            .map(|(name, rise)| format!("{name} +{rise}"))
            .collect();
        lines.extend(
            (!counters.is_empty())
                .then(|| ("counters", format!("{name}: {}", counters.join(", ")))),
        );
    }
    lines.extend(run.profile.iter().flat_map(cost::profile_lines));
    lines
}

/// The requests that got no reply, and their share.
fn unanswered(run: &Run) -> Option<(u64, f64)> {
    let sender = run.sender.as_ref()?;
    let (lost, answered) = (sender.lost?, sender.transactions?);
    Some((lost, lost as f64 / lost.saturating_add(answered).max(1) as f64))
}

fn transactions(run: &Run) -> Vec<(&'static str, String)> {
    let done = run.sender.as_ref().and_then(|sender| {
        let (count, seconds) = (sender.transactions?, sender.seconds?);
        let rate = si(count as f64 / seconds, "").replace(' ', "");
        let (count, time) = (grouped(count), nanoseconds(seconds * 1e9));
        Some(("completed", format!("{count} transactions in {time}: {rate} a second")))
    });
    let lost = unanswered(run).map(|(count, share)| {
        let outbound = run.receiver.as_ref().and_then(|end| end.lost).filter(|_| count > 0);
        let outbound = outbound
            .map(|count| format!(", {} of them as requests on the way out", grouped(count)));
        (
            "lost",
            format!(
                "{} replies ({}){}",
                grouped(count),
                percent(share),
                outbound.unwrap_or_default()
            ),
        )
    });
    done.into_iter().chain(lost).collect()
}

fn volume(end: &End) -> Option<String> {
    let bytes = end.bytes?;
    let amount = end
        .packets
        .map_or_else(|| si(bytes as f64, "B"), |packets| format!("{} packets", grouped(packets)));
    let Some(seconds) = end.seconds else { return Some(amount) };
    let pps = end.pps.map(|pps| format!("{}, ", si(pps, "pps"))).unwrap_or_default();
    Some(format!(
        "{amount} in {}: {pps}{} of payload",
        nanoseconds(seconds * 1e9),
        si(8.0 * bytes as f64 / seconds, "bit/s")
    ))
}

fn faults(run: &Run, end: &End) -> Option<String> {
    let share = run.loss_ratio().map(|ratio| format!(" ({})", percent(ratio))).unwrap_or_default();
    let counts = [
        ("reordered", end.reordered),
        ("duplicates", end.duplicates),
        ("dropped here", end.dropped),
    ];
    let counts =
        counts.into_iter().filter_map(|(name, count)| Some(format!("{name} {}", grouped(count?))));
    let jitter = end.jitter_ns.map(|ns| format!("jitter {}", nanoseconds(ns)));
    Some(
        [format!("{}{share}", grouped(end.lost?))]
            .into_iter()
            .chain(counts)
            .chain(jitter)
            .collect::<Vec<_>>()
            .join(", "),
    )
}

fn workers(end: &End) -> impl Iterator<Item = (&'static str, String)> {
    end.workers.iter().filter_map(|worker| {
        let queues = list(worker.queue.into_iter().chain(worker.queues.iter().copied()));
        let queues = if queues.is_empty() { queues } else { format!(", queue {queues}") };
        Some(("", format!("CPU {}{queues}: {}", worker.cpu, si(worker.pps?, "pps"))))
    })
}

fn drops(ledger: &Ledger) -> String {
    let booked = ledger
        .drops()
        .into_iter()
        .filter(|(_, count)| *count > 0)
        .map(|(place, count)| format!("{place} {}", grouped(count)));
    let shared =
        if ledger.shared { " (the receiver's drops are shared with other tests)" } else { "" };
    let rest = format!("unaccounted {}{shared}", ledger.unaccounted);
    booked.chain([rest]).collect::<Vec<_>>().join(", ")
}

/// A row for each case, with the typical figure of its complete repeats.
pub fn of_campaign(document: &Document) -> String {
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
        "variant", "test", "path", "engine", "into", "length", "batch", "streams", "workers",
        "asked", "sent", "result", "no loss", "median", "p99", "lost", "tx cost", "rx cost", "",
    ];
    let mut rows: Vec<_> = cases.iter().map(|case| row(case)).collect();
    if rows.iter().all(|row| row[1] == "udp") || rows.iter().all(|row| row[1] == "search") {
        rows.iter_mut().for_each(|row| row[1].clear());
    }
    let metrics: Vec<_> =
        document.runs.iter().filter_map(|run| Some(&run.metric.as_ref()?.name)).collect();
    let mut header = header.map(String::from);
    match metrics
        .first()
        .filter(|first| metrics.iter().all(|name| name == *first))
        .map(|name| name.as_str())
    {
        Some("sent_pps") => rows.iter_mut().for_each(|row| row[10].clear()),
        Some("received_pps") => header[11] = "received".into(),
        Some("transactions_per_second") => header[11] = "transactions".into(),
        Some("p99_ns") => rows.iter_mut().for_each(|row| row[11].clear()),
        Some("max_loss_pps") => {
            let max_loss = document.runs.iter().find_map(|run| run.parameters.max_loss);
            header[11] = format!("≤ {} loss", percent(max_loss.unwrap_or(0.0)));
        }
        _ => {}
    }
    let title = document.systems.first().map(|system| system.label.clone()).unwrap_or_default();
    let table = terminal::layout(
        &Table { title, header: header.into(), rows, figures: 5..18, ..Table::default() }
            .without_empty_columns(),
    );
    [table].into_iter().chain(cost::profiles(document)).collect::<Vec<_>>().join("\n")
}

fn row(case: &[&Run]) -> Vec<String> {
    let (first, parameters) = (case[0], &case[0].parameters);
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
    let losses = values(&|run| unanswered(run).map(|(_, share)| share).or(run.loss_ratio()));
    let cells = [
        parameters.variant.clone(),
        Some(format!("{}{}", live::role(first), first.test)),
        parameters.path.clone(),
        engine(&first.sender),
        engine(&first.receiver),
        text(parameters.length).or(parameters.imix.map(|_| "IMIX".into())),
        text(parameters.batch),
        text(parameters.streams),
        text(parameters.workers),
        parameters.pps.map(|pps| si(pps, "pps")),
        mean(&|run| run.sender.as_ref()?.pps).map(|pps| si(pps, "pps")),
        result,
        search::lossless_cell(&complete),
        mean(&|run| Some(run.latency.as_ref()?.p50_ns as f64)).map(nanoseconds),
        mean(&|run| Some(run.latency.as_ref()?.p99_ns as f64)).map(nanoseconds),
        stats::mean(&losses).map(percent),
        mean(&|run| run.sender.as_ref()?.cost.as_ref()?.ns_per_packet()).map(nanoseconds),
        mean(&|run| run.receiver.as_ref()?.cost.as_ref()?.ns_per_packet()).map(nanoseconds),
        Some(Vec::from_iter(remarks.into_iter().flatten()).join(", ")),
    ];
    cells.map(Option::unwrap_or_default).into()
}

/// What was run and what came of it.
pub fn in_a_line(run: &Run) -> String {
    let engine = run.sender.as_ref().and_then(|end| end.engine.as_ref());
    let names =
        [run.parameters.variant.as_ref(), Some(&run.test), run.parameters.path.as_ref(), engine];
    printable(&format!(
        "{}, {}",
        Vec::from_iter(names.into_iter().flatten().map(String::as_str)).join(" "),
        headline(run)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Metric;

    #[test]
    fn an_end_without_packets_is_told_in_bytes_transactions_and_retransmits() {
        let end = End { bytes: Some(4_000_000), seconds: Some(2.0), ..End::default() };
        let run = Run {
            status: Status::Complete,
            metric: Some(Metric::higher("transactions_per_second", 24_450.0)),
            sender: Some(End { transactions: Some(48_900), retransmits: Some(3), ..end.clone() }),
            receiver: Some(end),
            ..Run::default()
        };
        let expected = "\
24.45k transactions a second
  completed 48,900 transactions in 2.000 s: 24.45k a second
  sent      4.000 MB in 2.000 s: 16.00 Mbit/s of payload
  resent    3 TCP segments
  received  4.000 MB in 2.000 s: 16.00 Mbit/s of payload
";
        assert_eq!(of_trial(&[run]), expected);
    }
}
