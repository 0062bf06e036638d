//! One run in words: in full, or in a line.

use std::fmt::Write;

use super::{cost, figures, latency, live, search};
use crate::measure::text::printable;
use crate::measure::units::{grouped, list, nanoseconds, percent, si};
use crate::record::{End, Ledger, Run, Status};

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

pub(super) fn status(run: &Run) -> Option<&str> {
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
        lines.extend(cost::lines(sender));
    }
    if let Some(receiver) = &run.receiver {
        lines.extend(volume(receiver).map(|volume| ("received", volume)));
        let faults = faults(run, receiver).filter(|_| run.unanswered().is_none());
        lines.extend(faults.map(|faults| ("lost", faults)));
        lines.extend(workers(receiver));
        lines.extend(cost::lines(receiver));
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

fn transactions(run: &Run) -> Vec<(&'static str, String)> {
    let done = run.sender.as_ref().and_then(|sender| {
        let (count, seconds) = (sender.transactions?, sender.seconds?);
        let rate = si(count as f64 / seconds, "").replace(' ', "");
        let (count, time) = (grouped(count), nanoseconds(seconds * 1e9));
        Some(("completed", format!("{count} transactions in {time}: {rate} a second")))
    });
    let lost = run.unanswered().map(|(count, share)| {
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
    // Connections that are only opened and closed have no volume.
    let bytes = end
        .bytes
        .filter(|&bytes| bytes > 0 || end.packets.is_some() || end.transactions.is_none())?;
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
        let driver = worker.driver_cpu.filter(|&cpu| cpu as usize != worker.cpu);
        let driver = driver.map(|cpu| format!(", driver on CPU {cpu}")).unwrap_or_default();
        Some(("", format!("CPU {}{queues}{driver}: {}", worker.cpu, si(worker.pps?, "pps"))))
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

/// What was run and what came of it.
pub fn in_a_line(run: &Run) -> String {
    let names = [
        run.parameters.variant.clone(),
        Some(run.test.to_string()),
        run.parameters.path.as_ref().map(ToString::to_string),
        run.sender.as_ref().and_then(|end| end.engine.clone()),
    ];
    let names = Vec::from_iter(names.into_iter().flatten()).join(" ");
    let cores = run.parameters.all_workers.map_or("", |_| " on all cores");
    let streams =
        run.parameters.streams.filter(|&count| count > 1).map(|count| format!(", {count} streams"));
    printable(&format!(
        "{}{names}{cores}{}, {}",
        live::role(run),
        streams.unwrap_or_default(),
        headline(run)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Metric, MetricName};

    #[test]
    fn an_end_without_packets_is_told_in_bytes_transactions_and_retransmits() {
        let end = End { bytes: Some(4_000_000), seconds: Some(2.0), ..End::default() };
        let run = Run {
            status: Status::Complete,
            metric: Some(Metric::higher(MetricName::TransactionsPerSecond, 24_450.0)),
            sender: Some(End { transactions: Some(48_900), retransmits: Some(3), ..end.clone() }),
            receiver: Some(end),
            ..Run::default()
        };
        let expected = "\
24.45k transactions per second
  completed 48,900 transactions in 2.000 s: 24.45k a second
  sent      4.000 MB in 2.000 s: 16.00 Mbit/s of payload
  resent    3 TCP segments
  received  4.000 MB in 2.000 s: 16.00 Mbit/s of payload
";
        assert_eq!(of_trial(&[run]), expected);
    }
}
