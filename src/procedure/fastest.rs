//! `--engine fastest` and `--rx-engine fastest`: a short trial of each engine, with warm-up stamps.

use std::time::Duration;

use super::stack_ends::{StackEnds, WHY_NOT_XDP};
use super::trials::{Purpose, Trials};
use crate::engine::Engine;
use crate::plan::{Limit, Procedure, Stage, StageKind, TestPlan};
use crate::runner::{Event, TrialResult};
use results::analysis::cause::PATH_SHARE;
use results::error::{Error, Result};
use results::record::{End, Note, NoteCode, Tried};
use results::units::si;

const TRIAL_TIME: Duration = Duration::from_millis(200);
/// A test of fewer packets would leave the trials too short to tell the engines apart.
const MIN_TRIAL_PACKETS: u64 = 10_000;
const MAX_DRAIN: Duration = Duration::from_millis(50);
/// Engines that are this close to the best rate, as all that reach an asked rate are, are ranked by
/// their cost.
const TIE: f64 = 0.02;
/// Places in [`TrialResult::ends`].
const SENDER: usize = 0;
const RECEIVER: usize = 1;

/// With the share of its packets that arrived corrupt.
type Candidate = (Engine, Tried, f64);

/// A plan with its engines chosen, and what the choice rests on.
pub struct Choice {
    pub plan: TestPlan,
    senders: Vec<Tried>,
    receivers: Vec<Tried>,
    replaced: StackEnds,
}

impl Choice {
    /// The receiver is chosen first, so that it holds no sender back.
    pub fn make(plan: &TestPlan, has_variants: bool, trials: &mut dyn Trials) -> Result<Self> {
        let stack = if has_variants { StackEnds::of(plan) } else { StackEnds::default() };
        let mut plan = plan.clone();
        let replaced = stack.replace_auto(&mut plan);
        let (mut senders, mut receivers) = Default::default();
        if plan.fastest.receiver {
            trials.show(Event::Activity("trying each receiving engine"));
            let tried = Engine::receivers().map(|engine| {
                plan.rx_engine = Some(engine);
                try_engine(engine, stack.receiver, &plan, RECEIVER, trials)
            });
            (plan.rx_engine, receivers) = choose(tried.collect())?;
        }
        if plan.fastest.sender {
            trials.show(Event::Activity("trying each sending engine"));
            let tried = Engine::senders().map(|engine| {
                plan.io.engine = Some(engine);
                try_engine(engine, stack.sender, &plan, SENDER, trials)
            });
            (plan.io.engine, senders) = choose(tried.collect())?;
        }
        Ok(Self { plan, senders, receivers, replaced })
    }

    pub fn record(&self, result: &mut TrialResult) {
        self.replaced.record(result);
        let ends = [
            ("sends", &mut result.sender, &self.senders),
            ("receives", &mut result.receiver, &self.receivers),
        ];
        for (verb, report, tried) in ends.into_iter().filter(|(.., tried)| !tried.is_empty()) {
            let Some(End { engine: Some(engine), setup: Some(setup), .. }) =
                report.as_mut().map(|report| &mut report.end)
            else {
                continue;
            };
            setup.tried.clone_from(tried);
            let rate = |tried: &Tried| Some(format!("{} {}", tried.engine, si(tried.pps?, "pps")));
            let rates = Vec::from_iter(tried.iter().filter_map(rate)).join(", ");
            let message = format!("fastest {verb} with {engine}, of {rates}");
            result.record.notes.push(Note::new(NoteCode::FastestEngine, message));
        }
    }
}

/// `end` is the one that has `engine`.
fn try_engine(
    engine: Engine,
    needs_stack: bool,
    plan: &TestPlan,
    end: usize,
    trials: &mut dyn Trials,
) -> Candidate {
    let tried = Tried { engine: engine.to_string(), ..Tried::default() };
    if needs_stack && !engine.uses_stack() {
        return (engine, Tried { reason: Some(WHY_NOT_XDP.into()), ..tried }, 0.0);
    }
    match trial(plan, trials).and_then(|result| Ok((real_pps(&result, plan)?, result))) {
        Ok((pps, result)) => {
            let cost = result.ends()[end].and_then(|end| end.cost.as_ref()?.ns_per_packet());
            let corrupt = corrupt_pps(&result) / pps;
            (engine, Tried { pps: Some(pps), ns_per_packet: cost, ..tried }, corrupt)
        }
        Err(error) => (engine, Tried { reason: Some(error.to_string()), ..tried }, 0.0),
    }
}

fn corrupt_pps(result: &TrialResult) -> f64 {
    let rate = |end: &End| Some(end.bad_checksums? as f64 / end.seconds?);
    result.ends()[RECEIVER].and_then(rate).unwrap_or(0.0)
}

/// No faster and no longer than the test itself, which the user and the server have allowed.
fn trial(plan: &TestPlan, trials: &mut dyn Trials) -> Result<TrialResult> {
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
    trials.attempt(&Stage { kind: StageKind::Warmup, ..plan.stage() })
}

fn real_pps(result: &TrialResult, plan: &TestPlan) -> Result<f64> {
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

fn choose(all: Vec<Candidate>) -> Result<(Option<Engine>, Vec<Tried>)> {
    // A socket leaves its checksums unfinished on a virtual link, and damage then goes unseen.
    let path_corrupts = all.iter().any(|&(.., corrupt)| corrupt > PATH_SHARE);
    let all = Vec::from_iter(all.into_iter().map(|(engine, mut tried, corrupt)| {
        if path_corrupts && corrupt == 0.0 && tried.pps.take().is_some() {
            tried.reason = Some("it would hide that the path corrupts packets".into());
        }
        (engine, tried)
    }));
    let most = all.iter().filter_map(|(_, tried)| tried.pps).fold(0.0, f64::max);
    let cost = |tried: &Tried| tried.ns_per_packet.unwrap_or(f64::INFINITY);
    let close =
        all.iter().filter(|(_, tried)| tried.pps.is_some_and(|pps| pps >= (1.0 - TIE) * most));
    let Some(&(best, _)) = close.min_by(|(_, a), (_, b)| cost(a).total_cmp(&cost(b))) else {
        let why = all.iter().find_map(|(_, tried)| tried.reason.as_deref()).unwrap_or_default();
        return Err(Error::new(format!("fastest found no engine that works: {why}")));
    };
    Ok((Some(best), all.into_iter().map(|(_, tried)| tried).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Fastest;
    use crate::procedure::scripted::{Bucket, Device, plan};
    use results::record::LimitKind;

    /// `xdp-live` is the fastest, `mmsg` close behind, and zero-copy does not open.
    fn device() -> Device {
        let sender_ns = |engine| match engine {
            Engine::XdpZerocopy => None,
            Engine::XdpLive => Some([500.0, 0.0]),
            Engine::Mmsg => Some([600.0, 0.0]),
            _ => Some([2000.0, 0.0]),
        };
        Device { sender_ns, ..Device::new() }
    }

    fn sender(
        device: &mut Device,
        procedure: Procedure,
        pps: Option<f64>,
    ) -> Result<Option<Engine>> {
        let plan =
            TestPlan { fastest: Fastest { sender: true, receiver: false }, ..plan(procedure, pps) };
        Choice::make(&plan, false, device).map(|choice| choice.plan.io.engine)
    }

    #[test]
    fn the_rate_decides_and_the_cost_breaks_a_tie() {
        for pps in [None, Some(1000.0)] {
            let mut device = device();
            assert_eq!(sender(&mut device, Procedure::Single, pps), Ok(Some(Engine::XdpLive)));
            assert_eq!(device.stages.len(), 5);
            assert!(
                device
                    .stages
                    .iter()
                    .all(|stage| stage.kind == StageKind::Warmup && stage.rate == pps)
            );
        }
    }

    #[test]
    fn an_engine_whose_packets_do_not_arrive_is_not_chosen() {
        let mut broken = Device { arrives: |sender, _, _| sender != Engine::XdpLive, ..device() };
        assert_eq!(sender(&mut broken, Procedure::Single, None), Ok(Some(Engine::Mmsg)));
        let error =
            sender(&mut Device { loss: 1.0, ..device() }, Procedure::Single, None).unwrap_err();
        assert!(error.cause.ends_with("no packet was counted; check the path"), "{error}");
    }

    #[test]
    fn a_buckets_burst_does_not_choose_the_engine_for_a_limit() {
        let mut device = Device { policer: Some(Bucket::new(1000.0, 50_000.0)), ..device() };
        assert_eq!(
            sender(&mut device, Procedure::Limit(LimitKind::Pps), None),
            Ok(Some(Engine::XdpLive))
        );
    }
}
