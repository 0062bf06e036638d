//! One run in words: in full, or in a line.

pub mod cost;
mod latency;
pub mod live;
pub mod search;

use std::fmt::Write;

use itertools::Itertools;

use crate::analysis::figures;
use crate::framing;
use crate::record::{End, Ledger, PathKind, Run, Status, System, TestKind};
use crate::text::{join_some, prefixed, printable};
use crate::units::{grouped, list, nanoseconds, percent, si};

/// The figures behind one trial's results.
pub fn details(runs: &[Run], systems: &[System], is_verbose: bool) -> String {
    let mut text = String::new();
    for run in runs {
        if runs.len() > 1 {
            let role = live::role(run).trim_end_matches([':', ' ']);
            let _ = writeln!(text, "{}", if role.is_empty() { "forward" } else { role });
        }
        for (name, value) in lines(run, systems, is_verbose) {
            let _ = writeln!(text, "  {name:<10}{}", printable(&value));
        }
    }
    text
}

/// One trial's results, a line each.
pub fn headlines(runs: &[Run]) -> String {
    let line = |run| printable(&format!("{}{}", live::role(run), headline(run))) + "\n";
    runs.iter().map(line).collect()
}

pub fn status(run: &Run) -> Option<&str> {
    (run.status != Status::Complete).then(|| run.status.as_ref())
}

pub fn headline(run: &Run) -> String {
    let goal = run.search.as_ref().and_then(|search| search.goals.last());
    let metric = run.metric.as_ref().map(|metric| match goal {
        Some(goal) => {
            let each = run.parameters.bidir.map_or("", |_| " each way");
            format!("{}{each} {}", si(metric.value, "pps"), search::condition(goal.max_loss))
        }
        None if run.is_unsegmented() => "no rate: not segmented".into(),
        None => figures::phrase(&metric.name, metric.value),
    });
    let is_overload = run.search.is_some() || run.test == TestKind::Limits || run.is_unsegmented();
    let metric = metric.map(|text| figures::bound(run.is_lower_bound()).to_owned() + &text);
    let loss = run.loss_ratio().filter(|&loss| loss > 0.0 && !is_overload);
    let loss = loss.map(|loss| format!(", {} lost", percent(loss))).unwrap_or_default();
    let status = status(run).map(|status| format!(" ({status})")).unwrap_or_default();
    format!("{}{loss}{status}", metric.unwrap_or_else(|| "no rate was measured".into()))
}

fn lines(run: &Run, systems: &[System], is_verbose: bool) -> Vec<(&'static str, String)> {
    let mut lines = Vec::from_iter(run.search.iter().flat_map(search::lines));
    lines.extend(transactions(run));
    lines.extend(run.latency.iter().flat_map(latency::lines));
    let cores = |end| workers(end).filter(move |_| is_verbose || end.cpus().len() > 1);
    if let Some(sender) = &run.sender {
        lines.extend(volume(sender).map(|volume| ("sent", volume)));
        lines.extend(bit_rates(run, sender, systems).map(|rates| ("", rates)));
        lines.extend(cores(sender));
        if let (Some(asked), Some(pps), None) = (run.parameters.pps, sender.pps, &run.search) {
            let achieved = percent(pps / asked);
            lines.push(("asked", format!("{}, achieved {achieved}", si(asked, "pps"))));
        }
        if let Some(count) = sender.dropped.filter(|&count| is_verbose || count > 0) {
            lines.push(("dropped", format!("{} before the device", grouped(count))));
        }
        if let Some(count) = sender.retransmits {
            lines.push(("resent", format!("{} TCP segments", grouped(count))));
        }
        lines.extend(cost::lines(sender, is_verbose));
    }
    if let Some(receiver) = &run.receiver {
        lines.extend(volume(receiver).map(|volume| ("received", volume)));
        let is_as_sent = run.sender.is_some() && receiver.lost == Some(0) && !is_verbose;
        let rates = bit_rates(run, receiver, systems).filter(|_| !is_as_sent);
        lines.extend(rates.map(|rates| ("", rates)));
        lines.extend(cores(receiver));
        let faults = faults(run, receiver, is_verbose).filter(|_| run.unanswered().is_none());
        lines.extend(faults.map(|faults| ("lost", faults)));
        let ledger = run.ledger.as_ref().filter(|ledger| ledger.received != ledger.offered);
        lines.extend(ledger.map(|ledger| ("where", drops(ledger))));
        lines.extend(cost::lines(receiver, is_verbose));
    }
    let ends = [("sender", &run.sender), ("receiver", &run.receiver)];
    let ends = ends.into_iter().filter_map(|(side, end)| Some((side, end.as_ref()?)));
    let has_two_hosts = run.systems().any(|system| system > 0);
    for (side, end) in ends.clone() {
        let Some(reasons) = &end.drop_reasons else { continue };
        let whose = if has_two_hosts { format!("the {side}'s") } else { "the".into() };
        lines.push(("why", format!("{whose} kernel dropped {}", search::by_reason(reasons))));
    }
    // Without loss, the counters explain nothing.
    let has_drops = run.ledger.as_ref().is_none_or(|ledger| ledger.received != ledger.offered);
    for (side, end) in ends.filter(|(_, end)| !end.counters.is_empty() && (is_verbose || has_drops))
    {
        let mut counters = end.counters.iter().map(|(name, rise)| format!("{name} +{rise}"));
        lines.push(("counters", format!("{side}: {}", counters.join(", "))));
    }
    lines.extend(run.profile.iter().flat_map(cost::profile_lines));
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
        if let Some(requests) = run.receiver.as_ref().and_then(|end| end.lost).filter(|_| count > 0)
        {
            text += &format!(", {} of them as requests on the way out", grouped(requests));
        }
        lines.push(("lost", text));
    }
    lines
}

fn volume(end: &End) -> Option<String> {
    // Connections that are only opened and closed have no volume.
    let bytes = end.bytes.filter(|&bytes| bytes > 0 || end.transactions.is_none());
    let amount = end.packets.map(|packets| format!("{} packets", grouped(packets)));
    let amount = amount.or(bytes.map(|bytes| si(bytes as f64, "B")))?;
    let Some(seconds) = end.seconds else { return Some(amount) };
    let rate = end.pps.map(|pps| si(pps, "pps")).or_else(|| payload_rate(end))?;
    Some(format!("{amount} in {}: {rate}", nanoseconds(seconds * 1e9)))
}

fn payload_rate(end: &End) -> Option<String> {
    Some(format!("{} of payload", si(8.0 * end.bytes? as f64 / end.seconds?, "bit/s")))
}

/// Of an end that counts packets.
fn bit_rates(run: &Run, end: &End, systems: &[System]) -> Option<String> {
    let mut text = end.pps.and(payload_rate(end))?;
    let sender = run.sender.as_ref().unwrap_or(end);
    if let Some(bits) = framing::wire_bits_per_second(&run.parameters, sender, end) {
        text += &format!(", {} on the wire", si(bits, "bit/s"));
        let speed = systems.get(end.system).and_then(|system| system.nic.as_ref()?.speed_mbps);
        let speed = speed.filter(|&mbps| mbps > 0).map(|mbps| 1e6 * f64::from(mbps));
        if let Some(speed) = run.parameters.link_bits_per_second.or(speed) {
            text += &format!(" ({} of line rate)", percent(bits / speed));
        }
    }
    Some(text)
}

fn faults(run: &Run, end: &End, is_verbose: bool) -> Option<String> {
    let mut text = grouped(end.lost?);
    if let Some(ratio) = run.loss_ratio() {
        text += &format!(" ({})", percent(ratio));
    }
    let overrun = end.dropped.filter(|&count| is_verbose || (count > 0 && run.ledger.is_none()));
    for (name, count) in [
        ("reordered", end.reordered),
        ("duplicates", end.duplicates),
        ("corrupt", end.bad_checksums.filter(|_| run.ledger.is_none())),
        ("dropped by the receiver", overrun),
    ] {
        text += &prefixed(&format!(", {name} "), count.map(grouped));
    }
    Some(text + &prefixed(", jitter ", end.jitter_ns.map(nanoseconds)))
}

fn workers(end: &End) -> impl Iterator<Item = (&'static str, String)> {
    end.workers.iter().filter_map(|worker| {
        let queues = list(worker.queue.into_iter().chain(worker.queues.iter().copied()));
        let queues = if queues.is_empty() { queues } else { format!(", queue {queues}") };
        let driver = worker.driver_cpu.filter(|&cpu| cpu as usize != worker.cpu);
        let driver = prefixed(", driver on CPU ", driver);
        Some(("", format!("CPU {}{queues}{driver}: {}", worker.cpu, si(worker.pps?, "pps"))))
    })
}

fn drops(ledger: &Ledger) -> String {
    let attributed = ledger.drops().into_iter().filter(|(_, count)| *count > 0);
    let attributed = attributed.map(|(place, count)| format!("{place} {}", grouped(count)));
    let shared =
        if ledger.shared { " (the receiver's drops are shared with other tests)" } else { "" };
    let count = grouped(ledger.unaccounted.unsigned_abs());
    let rest = match ledger.unaccounted {
        0 => None,
        1.. => Some(format!("on the path, or with no counter {count}")),
        _ => Some(format!("of which other traffic {count}")),
    };
    attributed.chain(rest).join("; ") + shared
}

/// A run's description and result in one line.
pub fn one_line(run: &Run) -> String {
    let Run { parameters, test, .. } = run;
    let path =
        parameters.path.as_ref().filter(|path| !matches!(path, PathKind::Nic | PathKind::TwoPorts));
    let names = [
        parameters.variant.clone(),
        Some(test.to_string()),
        parameters.limit.as_ref().map(|limit| limit.to_string().replace('_', " ")),
        path.map(ToString::to_string),
        parameters.frame_bytes.map(|bytes| format!("{bytes} B")),
        run.sender.as_ref().and_then(|end| end.engine.clone()).filter(|_| *test == TestKind::Udp),
    ];
    let mut name = join_some(names, " ");
    if *test != TestKind::Limits {
        name += parameters.all_workers.map_or("", |_| " on all cores");
        let streams = parameters.streams.filter(|&count| count > 1);
        name.extend(streams.map(|count| format!(", {count} streams")));
    }
    let result =
        if run.status == Status::Unavailable { "unavailable".into() } else { headline(run) };
    printable(&format!("{}{name}: {result}", live::role(run)))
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
        let expected = "  completed 48,900 transactions in 2.000 s: 24.45k per second
  sent      4.000 MB in 2.000 s: 16.00 Mbit/s of payload
  resent    3 TCP segments
  received  4.000 MB in 2.000 s: 16.00 Mbit/s of payload
24.45k transactions per second
";
        let runs = [run];
        assert_eq!(details(&runs, &[], false) + &headlines(&runs), expected);
    }
}
