//! Gathers what a sender's workers saw, and says what to try if they fell short of their rate.

use super::account::EgressDevice;
use super::send_loop::SendReport;
use crate::engine::advice;
use crate::host::net::path::Path;
use crate::plan::Stage;
use crate::workload::endpoint::EndpointReport;
use crate::workload::shortfall::Shortfall;
use results::analysis::cause::{Cause, Evidence, WorkerEvidence, limited_by};
use results::record::{End, NoteCode};
use results::units::{grouped, percent};

fn worker_evidence(report: &EndpointReport, workers: &[SendReport]) -> Option<WorkerEvidence> {
    let sum = |of: fn(&SendReport) -> u64| workers.iter().map(of).sum::<u64>() as f64;
    let all_seconds = report.end.seconds? * workers.len() as f64;
    let cpu_ns: f64 = report.cpu.as_ref()?.workers.iter().map(|(_, usage)| usage.gross_ns).sum();
    Some(WorkerEvidence {
        dropped: report.end.dropped? as f64 / report.end.packets?.max(1) as f64,
        blocked: sum(|worker| worker.blocked_ns) / 1e9 / all_seconds,
        short_calls: sum(|worker| worker.short_calls) / sum(|worker| worker.calls).max(1.0),
        // One sleep each may have been a stop of the whole process.
        blocked_sleeps: sum(|worker| worker.blocked_sleeps.saturating_sub(1)) / all_seconds,
        paced: sum(|worker| worker.paced_ns) / 1e9 / all_seconds,
        on_cpu: cpu_ns / 1e9 / all_seconds,
    })
}

pub struct RateAdvisor<'a> {
    pub egress: &'a EgressDevice,
    pub path: &'a Path,
    pub has_flows: bool,
}

impl RateAdvisor<'_> {
    /// Says what kept the sender from its rate and what to try, or else that it dropped packets.
    pub fn explain_rate(&self, stage: &Stage, report: &mut EndpointReport, workers: &[SendReport]) {
        let Some(seen) = worker_evidence(report, workers) else { return };
        let End { packets: Some(packets), dropped: Some(dropped), seconds: Some(seconds), .. } =
            report.end
        else {
            return;
        };
        let EgressDevice { engine, device, .. } = self.egress;
        let name = device.name();
        let drops = format!(
            "{} packets were dropped on the way to {name}, by its driver, its qdisc or the firewall",
            grouped(dropped)
        );
        let shortfall = Shortfall::of(stage, packets as f64, stage.burst, seconds);
        report.end.held_by = seen.held_by().filter(|_| shortfall.is_some() || stage.rate.is_none());
        let Some(shortfall) = shortfall else {
            if dropped > 0 {
                report.note(NoteCode::SenderDropped, drops);
            }
            return;
        };
        let finding = limited_by(&Evidence {
            held_by: seen.held_by(),
            qdisc: device.link.qdisc.clone().filter(|_| engine.uses_stack()),
            sends_on_veth: device.link.is_kind("veth") || device.link.is_loopback,
            ..Evidence::default()
        });
        let (sentence, faster) = (finding.sentence(), self.faster(workers.len()));
        let why = match finding.cause {
            Cause::SenderCpu => format!("{sentence}; try {faster}"),
            Cause::SenderStalls => format!("{sentence}; try --cpus that nothing else uses"),
            Cause::Unknown => format!(
                "{sentence}, whose workers ran for only {} of the time; try idle --cpus, {faster}",
                percent(seen.on_cpu)
            ),
            _ if dropped > 0 => format!("{drops}; ask for less, or give it more queues"),
            _ => format!("{sentence}; ask for less, or try more --workers, for more queues"),
        };
        report.notes.push(shortfall.note("pps", &why));
    }

    fn faster(&self, workers: usize) -> String {
        let EgressDevice { engine, device, .. } = self.egress;
        let needs_queues =
            engine.capabilities().binds_queues && device.tx_queues() as usize <= workers;
        let more = if needs_queues { "more queues and --workers" } else { "more --workers" };
        match advice::faster_engine(*engine, device, self.path, self.has_flows) {
            Some(flag) => format!("{more}, or {flag}"),
            None => more.into(),
        }
    }
}
