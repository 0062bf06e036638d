//! Short trials at several batch sizes. A line through their costs has the cost of a system call
//! for its slope, and that of a packet for its intercept.

use std::time::Duration;

use super::trials::{Purpose, Trials};
use crate::engine::{Engine, EngineOptions};
use crate::plan::{IoConfig, Limit, TestPlan};
use crate::runner::Event;
use results::record::{CostSplit, Explanation, PathKind, SweepPoint};
use results::stats;

const BATCHES: [u32; 4] = [1, 64, 2, 8];
/// Many short trials see the same drift at every size, where a few long ones would not.
const ROUNDS: usize = 5;
/// Where setting up is slow, no further round begins after this.
const TIME_LIMIT: Duration = Duration::from_secs(12);
/// A trial's length against that of the ordinary runs, and the most that it may be.
const SHORTER_BY: u32 = 8;
const LONGEST_TRIAL: Duration = Duration::from_millis(250);

/// Runs `base`, a loopback plan, with its own engines, batches and time.
pub fn run(base: &TestPlan, trials: &mut dyn Trials) -> Option<Explanation> {
    let path = base.parameters().path?;
    let mut sweeps = vec![(Engine::Mmsg, Vec::new())];
    if path == PathKind::Veth {
        sweeps.push((Engine::XdpCopy, Vec::new()));
    }
    trials.show(Event::Activity("sweeping batch sizes"));
    let began = trials.now();
    for _ in 0..ROUNDS {
        for batch in BATCHES {
            for (engine, points) in &mut sweeps {
                if trials.is_cancelled() {
                    return None;
                }
                points.extend(point(base, *engine, batch, trials));
            }
        }
        if trials.now() - began >= TIME_LIMIT {
            break;
        }
    }
    explain(path, sweeps)
}

/// `None` if the engine does not work here, which its ordinary run has explained.
fn point(
    base: &TestPlan,
    engine: Engine,
    batch: u32,
    trials: &mut dyn Trials,
) -> Option<SweepPoint> {
    let plan = TestPlan {
        io: IoConfig {
            engine: Some(engine),
            options: EngineOptions { batch: Some(batch), ..base.io.options },
            ..base.io.clone()
        },
        limit: Limit::time((base.limit.time? / SHORTER_BY).min(LONGEST_TRIAL)),
        warmup: Duration::ZERO,
        drain: Duration::ZERO,
        ..base.clone()
    };
    trials.open(&plan, Purpose::Probe).ok()?;
    let cost = trials.run(&plan.stage()).ok()?.sender?.end.cost?;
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
        [socket, xdp] => Some(socket.ns_per_packet.minus(xdp.ns_per_packet)),
        _ => None,
    };
    Some(Explanation { path, engines, stack_ns_per_packet })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{Cores, LocalPath, Loopback, Procedure, Route};
    use crate::procedure::scripted::{Device, plan};

    fn loopback(path: LocalPath) -> TestPlan {
        let cores = Cores { senders: vec![0], receivers: vec![1] };
        let route = Route::Loopback(Loopback { path, cores, port: None });
        TestPlan { route, ..plan(Procedure::Single, None) }
    }

    /// The nanoseconds of each engine's packet and call, and those of the stack.
    fn sweep(sender_ns: fn(Engine) -> Option<[f64; 2]>) -> (Vec<[f64; 2]>, Option<f64>) {
        let mut device = Device { sender_ns, ..Device::new() };
        let found = run(&loopback(LocalPath::Veth), &mut device).unwrap();
        let costs = |split: &CostSplit| {
            [split.ns_per_packet, split.ns_per_syscall].map(|ns| ns.value.round())
        };
        (
            found.engines.iter().map(costs).collect(),
            found.stack_ns_per_packet.map(|ns| ns.value.round()),
        )
    }

    #[test]
    fn known_costs_are_found_again() {
        let found = sweep(|engine| {
            Some(if engine == Engine::Mmsg { [2000.0, 300.0] } else { [700.0, 200.0] })
        });
        assert_eq!(found, (vec![[2000.0, 300.0], [700.0, 200.0]], Some(1300.0)));
    }

    #[test]
    fn an_engine_that_does_not_open_is_absent() {
        let found = sweep(|engine| (engine == Engine::Mmsg).then_some([2000.0, 300.0]));
        assert_eq!(found, (vec![[2000.0, 300.0]], None));
    }

    #[test]
    fn each_round_takes_every_batch_size_and_lo_has_only_sockets() {
        let found = run(&loopback(LocalPath::Lo), &mut Device::new()).unwrap();
        let [sockets] = &found.engines[..] else { panic!("{found:?}") };
        let batches = Vec::from_iter(sockets.points.iter().map(|point| point.batch));
        assert_eq!(batches, [1, 64, 2, 8].repeat(5));
    }

    #[test]
    fn a_sweep_that_is_cancelled_explains_nothing() {
        let mut device = Device { cancelled_after: Some(9), ..Device::new() };
        assert!(run(&loopback(LocalPath::Veth), &mut device).is_none());
        assert_eq!(device.stages.len(), 9);
    }
}
