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
        if let (Some(asked), Some(pps), None) = (run.parameters.pps, sender.pps, &run.search) {
            let achieved = percent(pps / asked);
            lines.push(("asked", format!("{}, achieved {achieved}", si(asked, "pps"))));
        }
        if let Some(count) = sender.dropped {
            lines.push(("dropped", format!("{} before the device", grouped(count))));
        }
        if let Some(count) = sender.retransmits {
            lines.push(("resent", format!("{} TCP segments", grouped(count))));
        }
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
    if let Some(ledger) = &run.ledger
        && ledger.received != ledger.offered
    {
        lines.push(("ledger", drops(ledger)));
    }
    for (side, end) in [("sender", &run.sender), ("receiver", &run.receiver)] {
        if let Some(end) = end
            && !end.counters.is_empty()
        {
            let counters: Vec<_> =
                end.counters.iter().map(|(name, rise)| format!("{name} +{rise}")).collect();
            lines.push(("counters", format!("{side}: {}", counters.join(", "))));
        }
    }
    if let Some(profile) = &run.profile {
        lines.extend(cost::profile_lines(profile));
    }
    lines
}

fn transactions(run: &Run) -> Vec<(&'static str, String)> {
    let mut lines = Vec::new();
    if let Some(sender) = &run.sender
        && let (Some(count), Some(seconds)) = (sender.transactions, sender.seconds)
    {
        let rate = figures::compact(count as f64 / seconds);
        let time = nanoseconds(seconds * 1e9);
        let text = format!("{} transactions in {time}: {rate} per second", grouped(count));
        lines.push(("completed", text));
    }
    if let Some((count, share)) = run.unanswered() {
        let mut text = format!("{} replies ({})", grouped(count), percent(share));
        if count > 0
            && let Some(requests) = run.receiver.as_ref().and_then(|end| end.lost)
        {
            text += &format!(", {} of them as requests on the way out", grouped(requests));
        }
        lines.push(("lost", text));
    }
    lines
}

fn volume(end: &End) -> Option<String> {
    if let (None, Some(packets), Some(seconds), Some(pps)) =
        (end.bytes, end.packets, end.seconds, end.pps)
    {
        return Some(format!(
            "{} packets in {}: {}",
            grouped(packets),
            nanoseconds(seconds * 1e9),
            si(pps, "pps")
        ));
    }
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
    let mut text = grouped(end.lost?);
    if let Some(ratio) = run.loss_ratio() {
        text += &format!(" ({})", percent(ratio));
    }
    let counts = [
        ("reordered", end.reordered),
        ("duplicates", end.duplicates),
        ("dropped here", end.dropped),
    ];
    for (name, count) in counts {
        if let Some(count) = count {
            text += &format!(", {name} {}", grouped(count));
        }
    }
    if let Some(ns) = end.jitter_ns {
        text += &format!(", jitter {}", nanoseconds(ns));
    }
    Some(text)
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
    let attributed = ledger
        .drops()
        .into_iter()
        .filter(|(_, count)| *count > 0)
        .map(|(place, count)| format!("{place} {}", grouped(count)));
    let shared =
        if ledger.shared { " (the receiver's drops are shared with other tests)" } else { "" };
    let rest = format!("unaccounted {}{shared}", ledger.unaccounted);
    attributed.chain([rest]).collect::<Vec<_>>().join(", ")
}

/// A run's description and result in one line.
pub fn one_line(run: &Run) -> String {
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
  completed 48,900 transactions in 2.000 s: 24.45k per second
  sent      4.000 MB in 2.000 s: 16.00 Mbit/s of payload
  resent    3 TCP segments
  received  4.000 MB in 2.000 s: 16.00 Mbit/s of payload
";
        assert_eq!(of_trial(&[run]), expected);
    }
}
