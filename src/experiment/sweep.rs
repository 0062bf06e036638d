//! Short trials at several batch sizes. A line through their costs has the cost of a system call
//! for its slope, and that of a packet for its intercept.

use std::time::{Duration, Instant};

use super::flows;
use super::state::{Engines, Experiment};
use crate::engine::Engine;
use crate::measure::stats::{self, Estimate};
use crate::plan::{IoConfig, Limit, TestPlan};
use crate::record::{CostSplit, Explanation, PathKind, Status, SweepPoint};
use crate::runner::Event;
use crate::sys::signal;

const BATCHES: [u32; 4] = [1, 64, 2, 8];
/// Many short trials see the same drift at every size, where a few long ones would not.
const ROUNDS: usize = 5;
/// Where setting up is slow, no further round begins after this.
const TIME_LIMIT: Duration = Duration::from_secs(12);
/// A trial's length against that of the ordinary runs, and the most that it may be.
const SHORTER_BY: u32 = 8;
const LONGEST_TRIAL: Duration = Duration::from_millis(250);

/// Runs `base`, a loopback plan, with its own engines, batches and time.
pub fn run(base: &TestPlan, experiment: &mut Experiment<'_>) -> Option<Explanation> {
    let path = base.parameters().path?;
    let mut sweeps = vec![(Engine::Mmsg, Vec::new())];
    if path == PathKind::Veth {
        sweeps.push((Engine::XdpCopy, Vec::new()));
    }
    (experiment.events)(Event::Activity("sweeping batch sizes"));
    let began = Instant::now();
    let rounds = (0..ROUNDS).take_while(|_| began.elapsed() < TIME_LIMIT);
    for batch in rounds.flat_map(|_| BATCHES) {
        for (engine, points) in &mut sweeps {
            if signal::received().is_some() {
                return None;
            }
            points.extend(point(base, *engine, batch, experiment));
        }
    }
    explain(path, sweeps)
}

/// `None` if the engine does not work here, which its ordinary run has explained.
fn point(
    base: &TestPlan,
    engine: Engine,
    batch: u32,
    experiment: &mut Experiment<'_>,
) -> Option<SweepPoint> {
    let plan = TestPlan {
        io: IoConfig { engine: Some(engine), batch: Some(batch), ..base.io.clone() },
        limit: Limit::time((base.limit.time? / SHORTER_BY).min(LONGEST_TRIAL)),
        warmup: Duration::ZERO,
        drain: Duration::ZERO,
        ..base.clone()
    };
    let mut flows = flows::open(&plan, Engines::of(&plan), experiment).ok()?;
    let run = experiment.run_quietly(&mut flows, false).ok()?;
    let cost = run.sender.filter(|_| run.status == Status::Complete)?.cost?;
    Some(SweepPoint {
        batch,
        syscalls_per_packet: cost.syscalls_per_packet?,
        ns_per_packet: cost.ns_per_packet()?,
    })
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
