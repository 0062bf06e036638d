//! Gathers what a sender's workers saw, and says what to try if they fell short of their rate.

use super::account::EgressDevice;
use super::send_loop::SendReport;
use crate::plan::Stage;
use crate::workload::endpoint::EndpointReport;
use crate::workload::shortfall::Shortfall;
use results::analysis::cause::{
    Cause, Evidence, WorkerEvidence, limited_by, pauses_received, throttled_share,
};
use results::record::{HeldBy, Note, NoteCode};
use results::units::{grouped, percent};

/// Says what kept the sender from its rate and what to try, or else that it dropped packets.
/// `faster_engine` is called only where its advice is given, as it may have to probe the kernel.
pub fn explain_rate(
    EgressDevice { engine, device, .. }: &EgressDevice,
    stage: &Stage,
    report: &mut EndpointReport,
    workers: &[SendReport],
    faster_engine: impl Fn() -> Option<&'static str>,
) -> Option<Note> {
    let (packets, dropped) = (report.end.packets?, report.end.dropped?);
    let seconds = report.end.seconds?;
    let sum = |of: fn(&SendReport) -> u64| workers.iter().map(of).sum::<u64>() as f64;
    let all_seconds = seconds * workers.len() as f64;
    let cpu_ns =
        Vec::from_iter(report.cpu.as_ref()?.workers.iter().map(|(_, usage)| usage.gross_ns));
    // A long call that kept its CPU was only slow, as under emulation.
    let stalls = workers.iter().zip(&cpu_ns).map(|(worker, cpu_ns)| {
        (worker.stalled_ns as f64 / 1e9).min(seconds - cpu_ns / 1e9).max(0.0)
    });
    let seen = WorkerEvidence {
        dropped: dropped as f64 / packets.max(1) as f64,
        blocked: sum(|worker| worker.blocked_ns) / 1e9 / all_seconds,
        short_calls: sum(|worker| worker.short_calls) / sum(|worker| worker.calls).max(1.0),
        // One sleep each may have been a stop of the whole process.
        blocked_sleeps: sum(|worker| worker.blocked_sleeps.saturating_sub(1)) / all_seconds,
        paced: sum(|worker| worker.paced_ns) / 1e9 / all_seconds,
        on_cpu: cpu_ns.iter().sum::<f64>() / 1e9 / all_seconds,
        stalled: stalls.clone().sum::<f64>() / all_seconds,
        throttled: throttled_share(&report.end),
    };
    // A full socket puts its worker to sleep in the call too.
    let is_blocked = seen.held_by() == Some(HeldBy::Device) && engine.uses_stack();
    // In a flood any one worker keeps the path full, but at a set rate each has its part.
    let mean = stage.rate.map(|_| seen.stalled * seconds);
    report.end.stalled_seconds =
        mean.or(stalls.reduce(f64::min)).filter(|_| !is_blocked && !stage.is_sliced);
    let drops = format!(
        "{} packets were dropped on the way to {}, by its driver, its qdisc or the firewall",
        grouped(dropped),
        device.name()
    );
    let shortfall = Shortfall::of(stage, packets as f64, stage.burst, seconds);
    report.end.held_by = seen.held_by().filter(|_| shortfall.is_some() || stage.rate.is_none());
    let Some(shortfall) = shortfall else {
        return (dropped > 0).then(|| Note::new(NoteCode::SenderDropped, drops));
    };

    let finding = limited_by(&Evidence {
        held_by: seen.held_by(),
        paused: pauses_received(&report.end),
        qdisc: device.link.qdisc.clone().filter(|_| engine.uses_stack()),
        sends_on_veth: device.link.is_kind("veth") || device.link.is_loopback,
        ..Evidence::default()
    });
    let needs_queues =
        engine.capabilities().binds_queues && device.tx_queues() as usize <= workers.len();
    let more = if needs_queues { "more queues and --workers" } else { "more --workers" };
    let faster = || faster_engine().map_or(more.into(), |flag| format!("{more}, or {flag}"));
    let sentence = finding.sentence();
    let why = match finding.cause {
        _ if seen.held_by() == Some(HeldBy::Drops) => {
            format!("{drops}; ask for less, or give it more queues")
        }
        Cause::SenderCpu => format!("{sentence}; try {}", faster()),
        Cause::SenderStalls => {
            format!("{sentence}; try --cpus that nothing else uses, {}", faster())
        }
        Cause::SenderQuota | Cause::Paused => sentence,
        Cause::Unknown => format!(
            "{sentence}, whose workers ran for only {} of the time; try idle --cpus, {}",
            percent(seen.on_cpu),
            faster()
        ),
        _ => format!("{sentence}; ask for less, or try more --workers, for more queues"),
    };
    Some(shortfall.note("pps", &why))
}
