//! Short runs at several batch sizes. A line through their costs has the cost of a system call for
//! its slope, and that of a packet for its intercept.

use std::time::Duration;

use itertools::{Itertools, iproduct};

use super::scheduler::Rounds;
use crate::engine::Engine;
use crate::plan::{Limit, Route, TestPlan};
use results::analysis::series::group_by;
use results::record::{CostSplit, Document, Explanation, PathKind, Run, Status, SweepPoint};
use results::stats;

const BATCHES: [u32; 2] = [1, 64];
const RUN_TIME: Duration = Duration::from_millis(50);
const PRECISION: f64 = 0.1;
const TIME_LIMIT: Duration = Duration::from_secs(7);
/// With short runs, the sweep takes no more than this many of them.
const MOST_RUN_TIMES: u32 = 70;

/// `base` is a loopback plan.
pub fn plans(base: &TestPlan) -> (Vec<TestPlan>, Rounds) {
    let has_xdp = base.parameters().path == Some(PathKind::Veth);
    let engines = [Engine::Mmsg].into_iter().chain(has_xdp.then_some(Engine::XdpCopy));
    let plans = iproduct!(engines, BATCHES).map(|(engine, batch)| {
        let mut plan =
            TestPlan { limit: Limit::time(RUN_TIME), warmup: Duration::ZERO, ..base.clone() };
        // Its sides are open together, and so need a port each.
        if let Route::Loopback(route) = &mut plan.route {
            route.port = None;
        }
        plan.traces_drops = false;
        (plan.io.engine, plan.io.options.batch) = (Some(engine), Some(batch));
        plan
    });
    let longest = base.limit.time.unwrap_or(TIME_LIMIT).saturating_mul(MOST_RUN_TIMES);
    (plans.collect(), Rounds::Until { precision: PRECISION, time_limit: longest.min(TIME_LIMIT) })
}

pub fn margin(swept: &Document) -> Option<f64> {
    let engines = explain(swept)?.engines;
    engines.iter().map(|split| split.ns_per_syscall.relative_margin()).reduce(f64::max)
}

/// Each round has a line of its own, in which the machine's drift cancels. The intervals are across
/// the rounds. An engine that does not work here is absent.
pub fn explain(swept: &Document) -> Option<Explanation> {
    let complete = swept.runs.iter().filter(|run| run.status == Status::Complete);
    let mut intercepts = Vec::new();
    let engines = group_by(complete, |run| run.parameters.engine.clone()).into_iter();
    let engines = Vec::from_iter(engines.filter_map(|(engine, runs)| {
        let rounds = runs.chunk_by(|one, next| one.repeat == next.repeat);
        let (repeats, lines): (Vec<u32>, Vec<_>) = rounds
            .filter_map(|round| {
                let points = round.iter().filter_map(|run| point(run));
                let xy = points.map(|point| (point.syscalls_per_packet, point.ns_per_packet));
                Some((round[0].repeat, stats::fit_line(&xy.collect_vec())?))
            })
            .unzip();
        let (slopes, own): (Vec<f64>, Vec<f64>) = lines.into_iter().unzip();
        let split = CostSplit {
            engine: engine?,
            ns_per_syscall: stats::typical(&slopes)?,
            ns_per_packet: stats::typical(&own)?,
            points: runs.iter().filter_map(|run| point(run)).collect(),
        };
        intercepts.extend(repeats.into_iter().zip(own));
        Some(split)
    }));
    let by_round = intercepts.into_iter().into_group_map().into_values();
    let stack = by_round.filter_map(|of_engines| Some(of_engines[0] - of_engines.get(1)?));
    let stack_ns_per_packet = stats::typical(&stack.collect_vec());
    let path = swept.runs.first()?.parameters.path.clone()?;
    (!engines.is_empty()).then_some(Explanation { path, engines, stack_ns_per_packet })
}

fn point(run: &Run) -> Option<SweepPoint> {
    let cost = run.sender.as_ref()?.cost.as_ref()?;
    Some(SweepPoint {
        batch: run.parameters.batch?,
        syscalls_per_packet: cost.syscalls_per_packet?,
        ns_per_packet: cost.ns_per_packet()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{Cores, LocalPath, Loopback, Procedure};
    use crate::procedure::Test;
    use crate::procedure::limits::FoundLimits;
    use crate::procedure::scripted::{Device, plan};

    /// Three rounds, the last on a machine of half the speed.
    fn sweep(path: LocalPath, sender_ns: fn(Engine) -> Option<[f64; 2]>) -> Explanation {
        let cores = Cores { senders: vec![0], receivers: vec![1] };
        let route = Route::Loopback(Loopback::new(path, cores));
        let (plans, _) = plans(&TestPlan { route, ..plan(Procedure::Single, None) });
        let (mut device, mut swept) =
            (Device { sender_ns, ..Device::new() }, Document::new(Vec::new()));
        for (repeat, plan) in iproduct!(0..3, &plans) {
            let runs = Test::new(plan, false).run(false, &mut FoundLimits::new(), &mut device);
            for mut run in runs.into_iter().flatten() {
                let cost = run.sender.as_mut().unwrap().cost.as_mut().unwrap();
                *cost.total_ns_per_packet.as_mut().unwrap() *= if repeat == 2 { 2.0 } else { 1.0 };
                swept.runs.push(Run { repeat, ..run });
            }
        }
        explain(&swept).unwrap()
    }

    fn costs(found: &Explanation) -> Vec<[f64; 2]> {
        let each = found.engines.iter().map(|split| [split.ns_per_packet, split.ns_per_syscall]);
        each.map(|costs| costs.map(|ns| ns.value.round())).collect()
    }

    #[test]
    fn known_costs_are_found_again_with_an_interval_across_the_rounds() {
        let found = sweep(LocalPath::Veth, |engine| {
            Some(if engine == Engine::Mmsg { [1800.0, 300.0] } else { [600.0, 150.0] })
        });
        assert_eq!(costs(&found), [[2400.0, 400.0], [800.0, 200.0]]);
        assert_eq!(found.stack_ns_per_packet.unwrap().value.round(), 1600.0);
        // 300, 300 and 600 have a standard error of 100, and t is 4.303.
        assert_eq!(found.engines[0].ns_per_syscall.margin().round(), 430.0);
    }

    #[test]
    fn an_engine_that_does_not_open_is_absent_and_lo_has_only_sockets() {
        for found in [
            sweep(LocalPath::Veth, |engine| (engine == Engine::Mmsg).then_some([1800.0, 300.0])),
            sweep(LocalPath::Lo, |_| Some([1800.0, 300.0])),
        ] {
            assert_eq!((costs(&found), found.stack_ns_per_packet), (vec![[2400.0, 400.0]], None));
        }
    }
}
