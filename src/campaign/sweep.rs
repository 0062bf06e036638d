//! Short trials at several batch sizes. A line through their costs has the cost of a system call
//! for its slope, and that of a packet for its intercept.

use std::time::{Duration, Instant};

use super::loopback::{Loopback, Route};
use super::{Campaign, Case};
use crate::engine::Engine;
use crate::error::Result;
use crate::measure::stats::{self, Estimate};
use crate::record::{CostSplit, Explanation, PathKind, Run, Status, SweepPoint};
use crate::sys::signal;
use crate::trial::drive::{self, Timing, Unobserved};

const BATCHES: [u32; 4] = [1, 64, 2, 8];
/// Many short trials see the same drift at every size, where a few long ones would not.
const ROUNDS: usize = 5;
/// Where setting up is slow, no further round begins after this.
const PATIENCE: Duration = Duration::from_secs(12);
/// A trial's length against that of the ordinary runs, and the most that it may be.
const SHORTER_BY: u32 = 8;
const LONGEST_TRIAL: Duration = Duration::from_millis(250);

/// It adds the document's explanation, and no runs. Its engine, batch and time are its own.
pub struct Sweep(pub Loopback);

impl Sweep {
    /// `None` if it does not work here, which the engine's ordinary run has explained.
    fn point(&self, engine: Engine, batch: u32, campaign: &mut Campaign<'_>) -> Option<SweepPoint> {
        let mut case = self.0.clone();
        let traffic = &mut case.traffic;
        (traffic.means.engine, traffic.means.batch) = (Some(engine), Some(batch));
        traffic.time = Some((traffic.time? / SHORTER_BY).min(LONGEST_TRIAL));
        let direction = case.open(case.heading(), campaign).ok()?;
        let timing = Timing { warmup: Duration::ZERO, drain: Duration::ZERO, ..campaign.timing };
        let run = drive::run(&mut [direction], timing, false, &mut Unobserved).ok()?.pop()?;
        let cost = run.sender.filter(|_| run.status == Status::Complete)?.cost?;
        let syscalls_per_packet = cost.syscalls_per_packet?;
        Some(SweepPoint { batch, syscalls_per_packet, ns_per_packet: cost.ns_per_packet()? })
    }
}

impl Case for Sweep {
    fn heading(&self) -> Run {
        self.0.heading()
    }

    fn run(&self, heading: Run, campaign: &mut Campaign<'_>) -> Result<Vec<Run>> {
        if heading.repeat > 0 {
            return Ok(Vec::new());
        }
        let mut sweeps = vec![(Engine::Mmsg, Vec::new())];
        sweeps.extend((self.0.route == Route::Veth).then_some((Engine::XdpCopy, Vec::new())));
        campaign.audience.doing("sweeping batch sizes");
        let began = Instant::now();
        let rounds = (0..ROUNDS).take_while(|_| began.elapsed() < PATIENCE);
        for batch in rounds.flat_map(|_| BATCHES) {
            for (engine, points) in &mut sweeps {
                if signal::received().is_some() {
                    return Ok(Vec::new());
                }
                points.extend(self.point(*engine, batch, campaign));
            }
        }
        campaign.document.explanation =
            explain(heading.parameters.path.unwrap_or_default(), sweeps);
        Ok(Vec::new())
    }
}

fn explain(path: PathKind, sweeps: Vec<(Engine, Vec<SweepPoint>)>) -> Option<Explanation> {
    let split = |(engine, points): (Engine, Vec<SweepPoint>)| {
        let xy = points.iter().map(|point| (point.syscalls_per_packet, point.ns_per_packet));
        let line = stats::fit_line(&Vec::from_iter(xy))?;
        let engine = engine.to_string();
        Some(CostSplit {
            engine,
            ns_per_syscall: line.slope,
            ns_per_packet: line.intercept,
            points,
        })
    };
    let engines: Vec<_> = sweeps.into_iter().filter_map(split).collect();
    let stack_ns_per_packet = match &engines[..] {
        [] => return None,
        [socket, xdp] => Some(difference(socket.ns_per_packet, xdp.ns_per_packet)),
        _ => None,
    };
    Some(Explanation { path, engines, stack_ns_per_packet })
}

fn difference(more: Estimate, less: Estimate) -> Estimate {
    let value = more.value - less.value;
    let margin = (more.high - more.value).hypot(less.high - less.value);
    Estimate { value, low: value - margin, high: value + margin }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn points(call_ns: f64, packet_ns: f64) -> Vec<SweepPoint> {
        let point = |(index, batch): (usize, u32)| SweepPoint {
            batch,
            syscalls_per_packet: 1.0 / f64::from(batch),
            ns_per_packet: packet_ns + call_ns / f64::from(batch) + [-9.0, 0.0, 9.0][index % 3],
        };
        BATCHES.repeat(3).into_iter().enumerate().map(point).collect()
    }

    #[test]
    fn known_costs_are_found_again() {
        let sweeps =
            vec![(Engine::Mmsg, points(300.0, 2000.0)), (Engine::XdpCopy, points(200.0, 700.0))];
        let found = explain(PathKind::Veth, sweeps).unwrap();
        let is = |it: Estimate, truth: f64| (it.value - truth).abs() < 1e-6 && it.low < truth - 1.0;
        assert!(is(found.engines[0].ns_per_syscall, 300.0));
        assert!(is(found.engines[1].ns_per_packet, 700.0));
        assert!(is(found.stack_ns_per_packet.unwrap(), 1300.0));
    }

    #[test]
    fn an_engine_without_points_is_absent() {
        let sweeps = vec![(Engine::Mmsg, points(300.0, 2000.0)), (Engine::XdpCopy, Vec::new())];
        let found = explain(PathKind::Veth, sweeps).unwrap();
        assert_eq!((found.engines.len(), found.stack_ns_per_packet), (1, None));
    }
}
