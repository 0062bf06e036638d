//! `--engine fastest` and `--rx-engine fastest`: a short trial of each engine, with warm-up stamps.

use std::time::Duration;

use super::flows;
use super::state::{Engines, Experiment};
use super::variants::{StackEnds, WHY_NOT_XDP};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::measure::units::si;
use crate::plan::{Limit, StageKind, TestPlan};
use crate::record::{End, Note, NoteCode, Role, Run, Status, Tried};
use crate::runner::Event;
use crate::sys::signal;

const TRIAL_TIME: Duration = Duration::from_millis(200);
/// A test of fewer packets would leave the trials too short to tell the engines apart.
const MIN_TRIAL_PACKETS: u64 = 10_000;
const MAX_DRAIN: Duration = Duration::from_millis(50);
/// Engines that are this close to the best rate, as all that reach an asked rate are, are ranked by
/// their cost.
const TIE: f64 = 0.02;

type EndOf = fn(&Run) -> &Option<End>;

/// A plan with its engines chosen, and what the choice rests on.
pub struct Choice {
    pub plan: TestPlan,
    senders: Vec<Tried>,
    receivers: Vec<Tried>,
    replaced: StackEnds,
}

impl Choice {
    /// The receiver is chosen first, so that it holds no sender back.
    pub fn make(plan: &TestPlan, experiment: &mut Experiment<'_>) -> Result<Self> {
        let has_variant = experiment.options.position.variant.is_some();
        let stack = if has_variant { StackEnds::of(plan) } else { StackEnds::default() };
        let mut chosen = plan.clone();
        let replaced = stack.replace_auto(&mut chosen);
        let mut choice =
            Self { plan: chosen, senders: Vec::new(), receivers: Vec::new(), replaced };
        if plan.fastest.receiver {
            (experiment.events)(Event::Activity("trying each receiving engine"));
            for engine in Engine::receivers() {
                choice.plan.rx_engine = Some(engine);
                let end: EndOf = |run| &run.receiver;
                let tried = try_engine(engine, stack.receiver, &choice.plan, end, experiment);
                choice.receivers.push(tried);
            }
            choice.plan.rx_engine = Some(best(&choice.receivers)?);
        }
        if plan.fastest.sender {
            (experiment.events)(Event::Activity("trying each sending engine"));
            for engine in Engine::senders() {
                choice.plan.io.engine = Some(engine);
                let end: EndOf = |run| &run.sender;
                let tried = try_engine(engine, stack.sender, &choice.plan, end, experiment);
                choice.senders.push(tried);
            }
            choice.plan.io.engine = Some(best(&choice.senders)?);
        }
        Ok(choice)
    }

    pub fn record(&self, runs: &mut [Run]) {
        for run in runs.iter_mut().filter(|run| run.role != Role::Load) {
            self.replaced.record(run);
            let ends = [
                ("sends", &mut run.sender, &self.senders),
                ("receives", &mut run.receiver, &self.receivers),
            ];
            for (verb, end, tried) in ends {
                let Some(End { engine: Some(engine), setup: Some(setup), .. }) = end else {
                    continue;
                };
                if tried.is_empty() {
                    continue;
                }
                setup.tried.clone_from(tried);
                let rates: Vec<_> = tried
                    .iter()
                    .filter_map(|it| Some(format!("{} {}", it.engine, si(it.pps?, "pps"))))
                    .collect();
                let message = format!("fastest {verb} with {engine}, of {}", rates.join(", "));
                run.notes.push(Note::new(NoteCode::FastestEngine, message));
            }
        }
    }
}

fn try_engine(
    engine: Engine,
    needs_stack: bool,
    plan: &TestPlan,
    end: EndOf,
    experiment: &mut Experiment<'_>,
) -> Tried {
    let tried = Tried { engine: engine.to_string(), ..Tried::default() };
    if needs_stack && !engine.uses_stack() {
        return Tried { reason: Some(WHY_NOT_XDP.into()), ..tried };
    }
    match trial(plan, experiment).and_then(|run| Ok((real_pps(&run, plan)?, run))) {
        Ok((pps, run)) => {
            let cost = end(&run).as_ref().and_then(|end| end.cost.as_ref()?.ns_per_packet());
            Tried { pps: Some(pps), ns_per_packet: cost, ..tried }
        }
        Err(error) => Tried { reason: Some(error.to_string()), ..tried },
    }
}

/// No faster and no longer than the test itself, which the user and the server have allowed.
fn trial(plan: &TestPlan, experiment: &mut Experiment<'_>) -> Result<Run> {
    if signal::received().is_some() {
        return Err(Error::new("interrupted"));
    }
    let time = plan.limit.time.map_or(TRIAL_TIME, |time| time.min(TRIAL_TIME));
    let plan = TestPlan {
        limit: Limit {
            time: Some(time),
            count: plan.limit.count.map(|count| count.max(MIN_TRIAL_PACKETS)),
        },
        warmup: Duration::ZERO,
        drain: plan.drain.min(MAX_DRAIN),
        ..plan.clone()
    };
    let mut flows = flows::open(&plan, Engines::of(&plan), experiment)?;
    // All of a search for limits is trials, and the first release's server counts no warm-up.
    if plan.sought.is_none() {
        flows.iter_mut().for_each(|flow| flow.stage.kind = StageKind::Warmup);
    }
    experiment.run_quietly(&mut flows, false)
}

fn real_pps(run: &Run, plan: &TestPlan) -> Result<f64> {
    // Without a receiver, only segmentation that is certain shows that datagrams became packets.
    let doubt = |note: &&Note| {
        note.is_failure()
            || note.code == NoteCode::NotSegmented
            || (note.code == NoteCode::SegmentationUnknown && run.receiver.is_none())
    };
    if let Some(note) = run.notes.iter().find(doubt) {
        return Err(Error::new(&note.message));
    }
    let mut pps = run.value();
    // To find the path's limit, the ends must be able to exceed it. So its drops are not theirs.
    if let Some(ledger) = run.ledger.as_ref().filter(|it| plan.sought.is_some() && it.received > 0)
    {
        pps =
            pps.map(|pps| pps * (1.0 + ledger.unaccounted.max(0) as f64 / ledger.received as f64));
    }
    pps.filter(|&pps| pps > 0.0 && run.status == Status::Complete).ok_or_else(|| {
        Error::new(
            "no packet was counted; check the path, and that a server is not too old for fastest",
        )
    })
}

fn best(tried: &[Tried]) -> Result<Engine> {
    let most = tried.iter().filter_map(|it| it.pps).fold(0.0, f64::max);
    let cost = |it: &Tried| it.ns_per_packet.unwrap_or(f64::INFINITY);
    let close = tried.iter().filter(|it| it.pps.is_some_and(|pps| pps >= (1.0 - TIE) * most));
    let best =
        close.min_by(|a, b| cost(a).total_cmp(&cost(b))).and_then(|it| it.engine.parse().ok());
    best.ok_or_else(|| {
        let why = tried.iter().find_map(|it| it.reason.as_deref()).unwrap_or_default();
        Error::new(format!("fastest found no engine that works: {why}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_decides_and_the_cost_breaks_a_tie() {
        let tried = |(engine, pps, ns): (&str, Option<f64>, f64)| Tried {
            engine: engine.into(),
            pps,
            ns_per_packet: Some(ns),
            reason: None,
        };
        let all = [
            ("send", Some(100.0), 9.0),
            ("mmsg", Some(99.0), 8.0),
            ("gso", Some(90.0), 1.0),
            ("xdp-copy", None, 0.0),
        ];
        assert_eq!(best(&all.map(tried)), Ok(Engine::Mmsg));
        assert!(best(&[tried(all[3])]).is_err());
    }
}
