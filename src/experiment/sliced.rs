//! One round of a comparison whose sides are all open, and take turns in short slices.

use std::panic::resume_unwind;
use std::thread;
use std::time::Duration;

use crate::cancel::Cancel;
use crate::engine::Engine;
use crate::plan::{Limit, Rate, Route, TestPlan, Workload};
use crate::procedure::scheduler::Scheduler;
use crate::procedure::{Purpose, Trials};
use crate::runner::{Flow, Position, Slice, SlicedTrial, TrialResult};
use results::analysis::cause::TOLERANCE;
use results::error::Result;
use results::record::HeldBy;

pub const SLICE: Duration = Duration::from_millis(1);
/// A NAPI thread takes longer to finish a slice, which would be a large part of a short one.
pub const THREADED_SLICE: Duration = Duration::from_millis(4);
/// A command leaves the caches cold.
pub const SLICE_AFTER_COMMAND: Duration = Duration::from_millis(10);
/// Each side's time in a round, by default.
pub const RUN_TIME: Duration = Duration::from_millis(100);
/// Long enough to empty a usual token bucket.
const PILOT_TIME: Duration = Duration::from_millis(250);

/// Whether the plan floods within this host, and leaves the CPUs alone between its slices.
pub fn can_slice(plan: &TestPlan) -> bool {
    matches!(&plan.route, Route::Loopback(route) if route.port.is_none() && !route.overloads_reader)
        && plan.workload == Workload::UdpStream
        && (plan.rate, plan.limit.count, plan.warmup) == (Rate::Max, None, Duration::ZERO)
        && !plan.traces_drops
        && !plan.io.options.busy_poll
}

/// Whether the path holds back a flood with no pauses. A shaper or a policer would save up its
/// allowance between slices, and pass more than its rate.
pub fn is_held_back(plan: &TestPlan, trials: &mut dyn Trials) -> Result<bool> {
    let plan = TestPlan { limit: Limit::time(PILOT_TIME), ..plan.clone() };
    trials.open(&plan, Purpose::Probe)?;
    let TrialResult { sender, ledger, .. } = trials.attempt(&plan.stage())?;
    // An XDP engine meets no qdisc, and is held only by a full ring.
    let socket = sender.filter(|sender| sender.engine.is_some_and(Engine::uses_stack));
    let held_by = socket.and_then(|sender| sender.end.held_by);
    Ok(matches!(held_by, Some(HeldBy::Drops | HeldBy::Device))
        || ledger.is_some_and(|all| all.on_path() as f64 > TOLERANCE * all.offered as f64))
}

/// Runs `flows` in turn, for the time of the first one's plan each. `run` gets a flow's index and
/// its trial, and makes one slice. The round ends early on its first error, which comes with the
/// results.
pub fn round(
    mut flows: Vec<(Flow, Position)>,
    scheduler: &mut Scheduler,
    cancel: &Cancel,
    mut run: impl FnMut(usize, &mut SlicedTrial<'_>) -> Result<Option<Slice>>,
) -> Result<(Vec<TrialResult>, Result<()>)> {
    let time = flows.first().and_then(|(flow, _)| flow.plan.limit.time).unwrap_or(RUN_TIME);
    let trials = flows.iter_mut().map(|(flow, position)| SlicedTrial::start(flow, position));
    let mut trials = trials.collect::<Result<Vec<_>>>()?;
    let mut outcome = Ok(());
    let slices = scheduler.take_turns(trials.len(), time, |side| {
        let slice =
            (outcome.is_ok() && !cancel.is_requested()).then(|| run(side, &mut trials[side]))?;
        slice.map_err(|error| outcome = Err(error)).ok()?
    });
    let results = in_parallel(trials.into_iter().zip(slices), |(trial, slices)| {
        trial.finish(&slices, scheduler.seed(), cancel)
    });
    in_parallel(flows, drop);
    Ok((results, outcome))
}

/// Ending a flow is mostly waiting, for a receiver's timeout or for RCU.
fn in_parallel<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(items.into_iter().map(|item| scope.spawn(|| work(item))));
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|why| resume_unwind(why)))
            .collect()
    })
}
