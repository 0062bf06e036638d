//! What kept a sender from its rate. A cause is named only where the workers saw evidence of it.

use super::send_loop::SendReport;
use crate::engine::{Engine, advice};
use crate::host::device::Device;
use crate::host::path::Path;
use crate::measure::units::{grouped, percent};
use crate::plan::Stage;
use crate::record::{Note, NoteCode};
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

#[derive(Debug, PartialEq)]
enum Cause {
    Drops,
    BackPressure,
    Stalls,
    Cpu,
    Unknown,
}

impl Evidence {
    fn cause(self) -> Cause {
        let has_slept = self.blocked_sleeps >= MIN_BLOCKED_SLEEPS && self.on_cpu < BUSY_SHARE;
        if self.dropped > TOLERANCE {
            Cause::Drops
        } else if self.blocked.max(self.short_calls) > HELD_BACK_SHARE || has_slept {
            Cause::BackPressure
        } else if self.paced > 1.0 - BUSY_SHARE {
            Cause::Stalls
        } else if self.on_cpu >= BUSY_SHARE {
            Cause::Cpu
        } else {
            Cause::Unknown
        }
    }
}

impl Sender<'_> {
    /// Says what kept the sender from its rate and what to try, or else that it dropped packets.
    pub fn explain_rate(
        &self,
        stage: &Stage,
        report: &EndpointReport,
        workers: &[SendReport],
    ) -> Option<Note> {
        let packets = report.end.packets? as f64;
        let dropped = report.end.dropped?;
        let seconds = report.end.seconds?;
        let name = self.device.name();
        let drops = format!(
            "{} packets were dropped on the way to {name}, by its driver, its qdisc or the firewall",
            grouped(dropped)
        );
        let Some(shortfall) = Shortfall::of(stage, packets, stage.burst, seconds) else {
            return (dropped > 0).then(|| Note::new(NoteCode::SenderDropped, drops));
        };

        let sum = |of: fn(&SendReport) -> u64| workers.iter().map(of).sum::<u64>() as f64;
        let all_seconds = seconds * workers.len() as f64;
        let cpu_ns: f64 = report.cpu.as_ref()?.workers.iter().map(|(_, it)| it.gross_ns).sum();
        let evidence = Evidence {
            dropped: dropped as f64 / packets.max(1.0),
            blocked: sum(|worker| worker.blocked_ns) / 1e9 / all_seconds,
            short_calls: sum(|worker| worker.short_calls) / sum(|worker| worker.calls).max(1.0),
            // One sleep each may have been a stop of the whole process.
            blocked_sleeps: sum(|worker| worker.blocked_sleeps.saturating_sub(1)) / all_seconds,
            paced: sum(|worker| worker.paced_ns) / 1e9 / all_seconds,
            on_cpu: cpu_ns / 1e9 / all_seconds,
        };
        let why = match evidence.cause() {
            Cause::Drops => format!("{drops}; ask for less, or give it more queues"),
            Cause::BackPressure => format!(
                "{name} took packets no faster; the limit is the NIC, its link or a shaper, so try \
                 more --workers, for more queues"
            ),
            Cause::Stalls => "the workers were stalled or descheduled, and a stall is not made up \
                              for with a flood; try --cpus that nothing else uses"
                .into(),
            Cause::Cpu => {
                format!("the workers' CPUs were the limit; try {}", self.faster(workers.len()))
            }
            Cause::Unknown => format!(
                "the workers ran for only {} of the time, and what held them is not known; try \
                 idle --cpus, {}",
                percent(evidence.on_cpu),
                self.faster(workers.len())
            ),
        };
        Some(shortfall.note("pps", &why))
    }

    fn faster(&self, workers: usize) -> String {
        let needs_queues =
            self.engine.capabilities().binds_queues && self.device.tx_queues() as usize <= workers;
        let more = if needs_queues { "more queues and --workers" } else { "more --workers" };
        match advice::faster_engine(self.engine, self.device, self.path) {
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
            (busy, Cause::Cpu),
            (Evidence { short_calls: 0.9, ..busy }, Cause::BackPressure),
            (Evidence { blocked_sleeps: 500.0, on_cpu: 0.2, ..busy }, Cause::BackPressure),
            (Evidence { on_cpu: 0.5, ..busy }, Cause::Unknown),
        ];
        for (evidence, cause) in cases {
            assert_eq!(evidence.cause(), cause, "{evidence:?}");
        }
    }
}
