//! The plan of each limit, and the lengths and loads of its trials.

use std::time::Duration;

use crate::plan::{Direction, Fastest, Payload, Procedure, Route, Stage, TestPlan, Workers};
use results::framing;
use results::record::LimitKind;

/// Enough for RSS to fill every queue of a large instance.
const HOST_FLOWS: u32 = 128;
pub const USUAL_MTU: usize = 1500;
/// The least time for the longest trial, with which the shortest still gives a rate.
pub const MIN_TIME: Duration = Duration::from_millis(300);
/// The pairs of a short and a long flood.
pub const PAIRS: usize = 3;
pub const SHORT_SHARE: f64 = 1.0 / 3.0;
/// The load of a trial above a limit, as a share of it.
pub const ABOVE: f64 = 1.3;
/// Another configuration must deliver this much more to be taken.
pub const BETTER: f64 = 1.1;
/// Short, so that a token bucket has little time to fill between trials.
pub const DRAIN: Duration = Duration::from_millis(50);

/// `base` has the route, the direction, the ceiling and the longest trial's time. `length` is for
/// the limits in bits.
pub fn plan(kind: &LimitKind, base: &TestPlan, length: Option<u16>) -> TestPlan {
    let longest = length.map_or_else(|| largest_payload(base, USUAL_MTU), Payload::Bytes);
    let mut plan = TestPlan {
        procedure: Procedure::Limit(kind.clone()),
        fastest: Fastest { sender: true, receiver: true },
        payload: if kind.counts_bits() { longest } else { Payload::SHORTEST },
        streams: Some(if kind.is_of_one_flow() { 1 } else { HOST_FLOWS }),
        drain: base.drain.min(DRAIN),
        is_portable: true,
        ..base.clone()
    };
    let all_by_default = |workers: &mut Workers| {
        if *workers == Workers::Default {
            *workers = Workers::All;
        }
    };
    all_by_default(&mut plan.io.workers);
    if let Route::Peer(peer) = &mut plan.route {
        all_by_default(&mut peer.workers);
    }
    if kind.is_of_one_flow() {
        // Between two ports, the second half of a list receives.
        let listed = if matches!(base.route, Route::TwoPorts(_)) { 2 } else { 1 };
        match senders(&mut plan) {
            Workers::Cpus(cpus) => {
                *cpus = cpus.iter().step_by(cpus.len().div_ceil(listed)).copied().collect();
            }
            workers => *workers = Workers::Count(1),
        }
    }
    plan
}

pub fn senders(plan: &mut TestPlan) -> &mut Workers {
    match &mut plan.route {
        Route::Peer(peer) if plan.direction == Direction::Reverse => &mut peer.workers,
        _ => &mut plan.io.workers,
    }
}

pub fn largest_payload(plan: &TestPlan, most_mtu: usize) -> Payload {
    let mtu = plan.route.path().map_or(USUAL_MTU, |path| path.mtu());
    let length = mtu.min(most_mtu).saturating_sub(framing::header_len(plan.route.destination()));
    Payload::Bytes(length as u16)
}

/// What one packet counts for.
pub fn unit(kind: &LimitKind, plan: &TestPlan) -> f64 {
    if kind.counts_bits() { 8.0 * plan.frame_bytes() } else { 1.0 }
}

/// `share` is of the longest trial's time. Without `pps`, it floods up to the ceiling.
pub fn stage(plan: &TestPlan, share: f64, pps: Option<f64>) -> Stage {
    let mut stage = plan.stage();
    stage.rate = [pps, stage.rate].into_iter().flatten().reduce(f64::min);
    stage.limit.time = stage.limit.time.map(|time| time.mul_f64(share));
    stage
}
