//! `--engine fastest` and `--rx-engine fastest`: short trials of each engine, with warm-up stamps.

use std::time::Duration;

use super::probe::{RECEIVER, SENDER, corrupt_pps, real_pps, trial};
use super::scheduler::{Rounds, Scheduler};
use super::stack_ends::{StackEnds, WHY_NOT_XDP};
use super::trials::Trials;
use super::tuning;
use crate::engine::Engine;
use crate::plan::{Procedure, TestPlan};
use crate::runner::{Event, TrialResult};
use results::analysis::cause::PATH_SHARE;
use results::error::{Error, Result};
use results::record::{End, Note, NoteCode, Tried, Tuned};
use results::stats;
use results::units::si;

/// Engines that are this close to the best rate are ranked by their cost.
const TIE: f64 = 0.02;
/// Noise does not put an engine below this share of the best rate, so it gets no more trials.
const CONTENDING_SHARE: f64 = 0.5;
const ROUNDS: u32 = 4;

struct Candidate {
    engine: Engine,
    /// Of each trial.
    rates: Vec<f64>,
    costs: Vec<f64>,
    /// The share of its packets that arrived corrupt.
    corrupt: f64,
    /// Why it cannot be chosen.
    reason: Option<String>,
}

/// A plan with its engines chosen, and what the choice rests on.
pub struct Choice {
    pub plan: TestPlan,
    senders: Vec<Tried>,
    receivers: Vec<Tried>,
    /// Of the sender and the receiver. `None` where only engines were tried.
    tuned: Option<[Vec<Tuned>; 2]>,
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
            // What a program counts and drops would pass for the kernel's drops.
            let engines =
                Engine::receivers().filter(|engine| engine.can_send() || !plan.traces_drops);
            (plan.rx_engine, receivers) = race(engines, stack.receiver, &plan, RECEIVER, trials)?;
        }
        if plan.fastest.sender {
            trials.show(Event::Activity("trying each sending engine"));
            (plan.io.engine, senders) =
                race(Engine::senders(), stack.sender, &plan, SENDER, trials)?;
        }
        // A rate that was reached needs no more, and a limit's floods vary the workers themselves.
        let chosen = plan.io.engine.filter(|_| plan.fastest.sender).map(Engine::name);
        let of_chosen = |tried: &&Tried| chosen.is_none_or(|name| name == tried.engine);
        let last: &Vec<Tried> = if plan.fastest.sender { &senders } else { &receivers };
        let most = last.iter().filter(of_chosen).filter_map(|tried| tried.pps).fold(0.0, f64::max);
        let is_short = plan.per_second().is_none_or(|asked| most < (1.0 - TIE) * asked);
        let is_asked = !last.is_empty() && !matches!(plan.procedure, Procedure::Limit(_));
        let tuned = is_asked.then(|| {
            [(SENDER, plan.fastest.sender), (RECEIVER, plan.fastest.receiver)].map(
                |(end, tries)| {
                    if tries && is_short {
                        tuning::tune(&mut plan, end, trials)
                    } else {
                        Vec::new()
                    }
                },
            )
        });
        Ok(Self { plan, senders, receivers, tuned, replaced })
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
        let Some(tuned) = &self.tuned else { return };
        let message = format!("to repeat that choice: {}", tuning::flags(&self.plan, result));
        result.record.notes.push(Note::new(NoteCode::FastestFlags, message));
        for (report, tuned) in [&mut result.sender, &mut result.receiver].into_iter().zip(tuned) {
            let setup = report.iter_mut().flat_map(|report| &mut report.end.setup);
            setup.for_each(|setup| setup.tuned.clone_from(tuned));
        }
    }
}

impl Candidate {
    /// At a set rate, noise can only lower a trial's figure, so the best one counts.
    fn pps(&self, plan: &TestPlan) -> Option<f64> {
        let best = || self.rates.iter().copied().reduce(f64::max);
        let pps = if plan.per_second().is_some() { best() } else { stats::mean(&self.rates) };
        pps.filter(|_| self.reason.is_none())
    }

    fn has_reached(&self, plan: &TestPlan) -> bool {
        self.pps(plan).zip(plan.per_second()).is_some_and(|(pps, asked)| pps >= (1.0 - TIE) * asked)
    }

    /// Its place in the order of `auto`, with the other engines last.
    fn rank(&self) -> usize {
        Engine::AUTO.iter().take_while(|&&engine| engine != self.engine).count()
    }

    fn try_once(&mut self, plan: &TestPlan, end: usize, trials: &mut dyn Trials) {
        let mut plan = plan.clone();
        *(if end == SENDER { &mut plan.io.engine } else { &mut plan.rx_engine }) =
            Some(self.engine);
        match trial(&plan, trials).and_then(|result| Ok((real_pps(&result, &plan)?, result))) {
            Ok((pps, result)) => {
                self.rates.push(pps);
                self.costs
                    .extend(result.ends()[end].and_then(|end| end.cost.as_ref()?.ns_per_packet()));
                self.corrupt = corrupt_pps(&result) / pps;
            }
            Err(error) if self.rates.is_empty() => self.reason = Some(error.to_string()),
            Err(_) => {}
        }
    }
}

/// Tries `engines` at `end`, round after round while more than one could be the choice. A queue
/// takes one engine at a time, so each turn is a whole trial.
fn race(
    engines: impl Iterator<Item = Engine>,
    needs_stack: bool,
    plan: &TestPlan,
    end: usize,
    trials: &mut dyn Trials,
) -> Result<(Option<Engine>, Vec<Tried>)> {
    let mut all = Vec::from_iter(engines.map(|engine| {
        let reason = (needs_stack && !engine.uses_stack()).then(|| WHY_NOT_XDP.into());
        Candidate { engine, rates: Vec::new(), costs: Vec::new(), corrupt: 0.0, reason }
    }));
    let mut scheduler = Scheduler::new(Rounds::Exactly(ROUNDS), fastrand::u32(..));
    let mut contenders =
        Vec::from_iter((0..all.len()).filter(|&index| all[index].reason.is_none()));
    while !contenders.is_empty() {
        for turn in scheduler.order(contenders.len()) {
            all[contenders[turn]].try_once(plan, end, trials);
        }
        let most = all.iter().filter_map(|each| each.pps(plan)).fold(0.0, f64::max);
        let to_beat = all.iter().filter(|each| each.has_reached(plan)).map(Candidate::rank).min();
        contenders.retain(|&index| {
            all[index].pps(plan).is_some_and(|pps| pps >= CONTENDING_SHARE * most)
                && to_beat.is_none_or(|rank| all[index].rank() < rank)
        });
        let is_decided = to_beat.is_none() && contenders.len() == 1;
        if is_decided || !scheduler.end_round(Duration::ZERO, || None) {
            break;
        }
    }
    choose(all, plan)
}

/// Of the engines that reach a set rate, the first in a fixed order, so that the choice repeats.
fn choose(mut all: Vec<Candidate>, plan: &TestPlan) -> Result<(Option<Engine>, Vec<Tried>)> {
    // A socket leaves its checksums unfinished on a virtual link, and damage then goes unseen.
    if all.iter().any(|each| each.corrupt > PATH_SHARE) {
        for each in all.iter_mut().filter(|each| each.corrupt == 0.0) {
            each.reason.get_or_insert("it would hide that the path corrupts packets".into());
        }
    }
    let most = all.iter().filter_map(|each| each.pps(plan)).fold(0.0, f64::max);
    let cost = |each: &Candidate| stats::mean(&each.costs).unwrap_or(f64::INFINITY);
    let close =
        all.iter().filter(|each| each.pps(plan).is_some_and(|pps| pps >= (1.0 - TIE) * most));
    let reaching = all.iter().filter(|each| each.has_reached(plan)).min_by_key(|each| each.rank());
    let Some(best) = reaching.or_else(|| close.min_by(|a, b| cost(a).total_cmp(&cost(b)))) else {
        let why = all.iter().find_map(|each| each.reason.as_deref()).unwrap_or_default();
        return Err(Error::new(format!("fastest found no engine that works: {why}")));
    };
    let tried = all.iter().map(|each| Tried {
        engine: each.engine.to_string(),
        pps: each.pps(plan),
        ns_per_packet: stats::mean(&each.costs),
        reason: each.reason.clone(),
    });
    Ok((Some(best.engine), tried.collect()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{Fastest, StageKind};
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
    fn the_rate_decides_and_only_contenders_get_more_trials() {
        let mut device = device();
        assert_eq!(sender(&mut device, Procedure::Single, None), Ok(Some(Engine::XdpLive)));
        // All five that open, then xdp-live and mmsg, then four placements and three batches,
        // each of which loses three rounds.
        assert_eq!(device.stages.len(), 5 + 2 * (ROUNDS as usize - 1) + 3 * (4 + 3));
        assert!(device.stages.iter().all(|stage| stage.kind == StageKind::Warmup));
    }

    #[test]
    fn at_a_set_rate_the_first_in_the_order_of_auto_that_reaches_it_is_chosen() {
        // xdp-copy sends 500,000 a second.
        for (pps, engine, stages) in
            [(1e3, Engine::XdpCopy, 5), (6e5, Engine::Mmsg, 8), (1.9e6, Engine::XdpLive, 8)]
        {
            let mut device = device();
            assert_eq!(sender(&mut device, Procedure::Single, Some(pps)), Ok(Some(engine)));
            assert_eq!(device.stages.len(), stages);
            assert!(device.stages.iter().all(|stage| stage.rate == Some(pps)));
        }
    }

    #[test]
    fn a_count_in_the_kernel_is_no_candidate_where_drops_are_traced() {
        let fastest = Fastest { sender: false, receiver: true };
        for (traces_drops, is_tried) in [(false, true), (true, false)] {
            let plan = TestPlan { fastest, traces_drops, ..plan(Procedure::Single, None) };
            let tried = Choice::make(&plan, false, &mut device()).unwrap().receivers;
            assert_eq!(tried.iter().any(|tried| tried.engine == "xdp-count"), is_tried);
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
