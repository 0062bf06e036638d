//! What kept a sender from its rate. A cause is named only where the workers saw evidence of it.

use super::send_loop::SendReport;
use crate::engine::{Engine, advice};
use crate::host::device::Device;
use crate::host::path::Path;
use crate::measure::units::{grouped, percent};
use crate::plan::Stage;
use crate::record::{End, HeldBy, NoteCode};
use crate::workload::endpoint::EndpointReport;
use crate::workload::shortfall::{Shortfall, TOLERANCE};

/// Back-pressure in this share of a worker's time, or of its calls, is what limited it.
const HELD_BACK_SHARE: f64 = 0.25;
/// A worker that its CPU limits runs for at least this share of the time.
const BUSY_SHARE: f64 = 0.9;
/// A full socket puts its worker to sleep at least this often per second.
const MIN_BLOCKED_SLEEPS: f64 = 2.0;

pub struct Sender<'a> {
    pub engine: Engine,
    pub device: &'a Device,
    pub path: &'a Path,
    pub has_flows: bool,
}

/// What the workers saw, as shares of their time or of their calls.
#[derive(Debug, Clone, Copy, Default)]
struct Evidence {
    dropped: f64,
    blocked: f64,
    short_calls: f64,
    /// Per second and worker.
    blocked_sleeps: f64,
    paced: f64,
    on_cpu: f64,
}

impl Evidence {
    fn of(report: &EndpointReport, workers: &[SendReport]) -> Option<Self> {
        let sum = |of: fn(&SendReport) -> u64| workers.iter().map(of).sum::<u64>() as f64;
        let all_seconds = report.end.seconds? * workers.len() as f64;
        let cpu_ns: f64 = report.cpu.as_ref()?.workers.iter().map(|(_, it)| it.gross_ns).sum();
        Some(Self {
            dropped: report.end.dropped? as f64 / report.end.packets?.max(1) as f64,
            blocked: sum(|worker| worker.blocked_ns) / 1e9 / all_seconds,
            short_calls: sum(|worker| worker.short_calls) / sum(|worker| worker.calls).max(1.0),
            // One sleep each may have been a stop of the whole process.
            blocked_sleeps: sum(|worker| worker.blocked_sleeps.saturating_sub(1)) / all_seconds,
            paced: sum(|worker| worker.paced_ns) / 1e9 / all_seconds,
            on_cpu: cpu_ns / 1e9 / all_seconds,
        })
    }
    fn cause(self) -> Option<HeldBy> {
        let has_slept = self.blocked_sleeps >= MIN_BLOCKED_SLEEPS && self.on_cpu < BUSY_SHARE;
        if self.dropped > TOLERANCE {
            Some(HeldBy::Drops)
        } else if self.blocked.max(self.short_calls) > HELD_BACK_SHARE || has_slept {
            Some(HeldBy::Device)
        } else if self.paced > 1.0 - BUSY_SHARE {
            Some(HeldBy::Stalls)
        } else if self.on_cpu >= BUSY_SHARE {
            Some(HeldBy::Cpu)
        } else {
            None
        }
    }
}

impl Sender<'_> {
    /// Says what kept the sender from its rate and what to try, or else that it dropped packets.
    pub fn explain_rate(&self, stage: &Stage, report: &mut EndpointReport, workers: &[SendReport]) {
        let Some(evidence) = Evidence::of(report, workers) else { return };
        let End { packets: Some(packets), dropped: Some(dropped), seconds: Some(seconds), .. } =
            report.end
        else {
            return;
        };
        let name = self.device.name();
        let drops = format!(
            "{} packets were dropped on the way to {name}, by its driver, its qdisc or the firewall",
            grouped(dropped)
        );
        let shortfall = Shortfall::of(stage, packets as f64, stage.burst, seconds);
        report.end.held_by =
            evidence.cause().filter(|_| shortfall.is_some() || stage.rate.is_none());
        let Some(shortfall) = shortfall else {
            if dropped > 0 {
                report.note(NoteCode::SenderDropped, drops);
            }
            return;
        };
        let why = match evidence.cause() {
            Some(HeldBy::Drops) => format!("{drops}; ask for less, or give it more queues"),
            Some(HeldBy::Device) => format!(
                "{name} took packets no faster; the limit is the NIC, its link or a shaper, so try \
                 more --workers, for more queues"
            ),
            Some(HeldBy::Stalls) => {
                "the workers were stalled or descheduled, and a stall is not made up \
                              for with a flood; try --cpus that nothing else uses"
                    .into()
            }
            Some(HeldBy::Cpu) => {
                format!("the workers' CPUs were the limit; try {}", self.faster(workers.len()))
            }
            _ => format!(
                "the workers ran for only {} of the time, and what held them is not known; try \
                 idle --cpus, {}",
                percent(evidence.on_cpu),
                self.faster(workers.len())
            ),
        };
        report.notes.push(shortfall.note("pps", &why));
    }

    fn faster(&self, workers: usize) -> String {
        let needs_queues =
            self.engine.capabilities().binds_queues && self.device.tx_queues() as usize <= workers;
        let more = if needs_queues { "more queues and --workers" } else { "more --workers" };
        match advice::faster_engine(self.engine, self.device, self.path, self.has_flows) {
            Some(flag) => format!("{more}, or {flag}"),
            None => more.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cpu_is_blamed_only_if_it_was_full_and_nothing_pushed_back() {
        let busy = Evidence { on_cpu: 0.99, ..Evidence::default() };
        let cases = [
            (busy, Some(HeldBy::Cpu)),
            (Evidence { short_calls: 0.9, ..busy }, Some(HeldBy::Device)),
            (Evidence { blocked_sleeps: 500.0, on_cpu: 0.2, ..busy }, Some(HeldBy::Device)),
            (Evidence { on_cpu: 0.5, ..busy }, None),
        ];
        for (evidence, cause) in cases {
            assert_eq!(evidence.cause(), cause, "{evidence:?}");
        }
    }
}
