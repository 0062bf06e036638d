//! One short trial of a plan, by which `fastest` ranks it.

use std::time::Duration;

use super::trials::{Purpose, Trials};
use crate::plan::{Limit, Procedure, Stage, StageKind, TestPlan};
use crate::runner::TrialResult;
use results::error::{Error, Result};
use results::record::End;

const TRIAL_TIME: Duration = Duration::from_millis(200);
/// A test of fewer packets would leave the trials too short to tell the engines apart.
const MIN_TRIAL_PACKETS: u64 = 10_000;
const MAX_DRAIN: Duration = Duration::from_millis(50);
/// Places in [`TrialResult::ends`].
pub(super) const SENDER: usize = 0;
pub(super) const RECEIVER: usize = 1;

pub(super) fn corrupt_pps(result: &TrialResult) -> f64 {
    let rate = |end: &End| Some(end.bad_checksums? as f64 / end.seconds?);
    result.ends()[RECEIVER].and_then(rate).unwrap_or(0.0)
}

/// No faster and no longer than the test itself, which the user and the server have allowed.
pub(super) fn trial(plan: &TestPlan, trials: &mut dyn Trials) -> Result<TrialResult> {
    if trials.is_cancelled() {
        return Err(Error::new("interrupted"));
    }
    let plan = TestPlan {
        limit: Limit {
            time: Some(plan.limit.time.map_or(TRIAL_TIME, |time| time.min(TRIAL_TIME))),
            count: plan.limit.count.map(|count| count.max(MIN_TRIAL_PACKETS)),
        },
        warmup: Duration::ZERO,
        drain: plan.drain.min(MAX_DRAIN),
        ..plan.clone()
    };
    trials.open(&plan, Purpose::Probe)?;
    trials.attempt(&Stage { kind: StageKind::Warmup, is_trial: false, ..plan.stage() })
}

pub(super) fn real_pps(result: &TrialResult, plan: &TestPlan) -> Result<f64> {
    if let Some(failure) = result.failures.first() {
        return Err(Error::new(&failure.message));
    }
    // Without a receiver, only segmentation that is certain shows that datagrams became packets.
    let batches = result
        .sender
        .as_ref()
        .filter(|sender| sender.engine.is_some_and(|engine| engine.capabilities().segments));
    match batches.map(|sender| sender.end.setup.as_ref().and_then(|setup| setup.segmented)) {
        Some(Some(false)) => return Err(Error::new("its datagrams were not segmented")),
        Some(None) if result.receiver.is_none() => {
            return Err(Error::new("nothing shows that its datagrams were segmented"));
        }
        _ => {}
    }
    // An engine is not at fault for packets that the path damaged.
    let pps = result.metric.as_ref().map_or(0.0, |metric| metric.value) + corrupt_pps(result);
    match (&plan.procedure, &result.ledger) {
        _ if pps == 0.0 => Err(Error::new("no packet was counted; check the path")),
        // To find the path's limit, the ends must be able to exceed it. So its drops are not theirs.
        (Procedure::Limit(_), Some(ledger)) => {
            let arrived = ledger.received.saturating_add(ledger.corrupt.unwrap_or(0));
            Ok(pps * (1.0 + ledger.on_path() as f64 / arrived.max(1) as f64))
        }
        _ => Ok(pps),
    }
}
