//! After `fastest` has chosen an end's engine: short trials of other placements and batch sizes.

use itertools::Itertools;

use super::probe::{SENDER, real_pps, trial};
use super::scheduler::{Rounds, Scheduler};
use super::trials::Trials;
use crate::plan::{Direction, Route, TestPlan, Workers};
use crate::runner::{Event, TrialResult};
use results::record::{End, Tuned};
use results::stats;
use results::units::list;

/// An alternative has to win most rounds, and be this much faster over them all. Noise can cost even
/// one of twice the rate a round.
const ROUNDS: u32 = 7;
const MAX_LOST_ROUNDS: usize = 2;
const BETTER: f64 = 1.05;
const BATCH_FACTOR: u32 = 4;

struct Candidate {
    plan: TestPlan,
    /// What it ran with, which another plan may come to as well.
    cpus: Vec<u32>,
    batch: Option<u32>,
    rates: Vec<f64>,
}

impl Candidate {
    fn new(plan: TestPlan, end: usize, trials: &mut dyn Trials) -> Option<Self> {
        let result = trial(&plan, trials).ok()?;
        let (rates, end) = (vec![real_pps(&result, &plan).ok()?], result.ends()[end]?);
        Some(Self { plan, cpus: cpus(end), batch: end.setup.as_ref()?.batch, rates })
    }

    fn run_again(&mut self, trials: &mut dyn Trials) {
        let pps = trial(&self.plan, trials).and_then(|result| real_pps(&result, &self.plan));
        self.rates.push(pps.unwrap_or(0.0));
    }

    fn pps(&self) -> f64 {
        stats::mean(&self.rates).unwrap_or(0.0)
    }
}

fn cpus(end: &End) -> Vec<u32> {
    end.workers.iter().map(|worker| worker.cpu as u32).collect()
}

/// The workers of `end`, where `fastest` may move them.
fn movable(plan: &TestPlan, end: usize) -> Option<&Workers> {
    let is_remote = (end == SENDER) == (plan.direction == Direction::Reverse);
    let workers = match &plan.route {
        // With both ends on this host, no `--cpus` could repeat every placement.
        Route::Loopback(_) | Route::TwoPorts(_) => return None,
        _ if plan.direction == Direction::Both => return None,
        Route::Peer(peer) if is_remote => &peer.workers,
        _ => &plan.io.workers,
    };
    Some(workers).filter(|workers| !workers.are_listed())
}

/// Changes `plan` where that is faster, and returns what was tried.
pub(super) fn tune(plan: &mut TestPlan, end: usize, trials: &mut dyn Trials) -> Vec<Tuned> {
    let mut tried = Vec::new();
    let engine = if end == SENDER { plan.io.engine } else { plan.rx_engine };
    let Some(capabilities) = engine.map(|engine| engine.capabilities()) else { return tried };
    // An engine that cannot send counts in the kernel, and has no workers.
    if movable(plan, end).is_some() && capabilities.typical_pps.is_some() {
        let alternatives = |usual: &Candidate| usual.plan.with_other_placements(end == SENDER);
        tried.extend(race(plan, end, "trying other cores", alternatives, trials));
    }
    if end == SENDER && capabilities.can_batch && plan.io.options.batch.is_none() {
        let alternatives = |usual: &Candidate| {
            let with = |batch: u32| {
                let mut plan = usual.plan.clone();
                plan.io.options.batch = Some(batch.max(1));
                plan
            };
            let sizes = usual.batch.map(|batch| [batch / BATCH_FACTOR, batch * BATCH_FACTOR]);
            // `gso` has the most that the kernel takes already.
            let count = if capabilities.segments { 1 } else { 2 };
            sizes.into_iter().flatten().take(count).map(with).collect()
        };
        tried.extend(race(plan, end, "trying other batch sizes", alternatives, trials));
    }
    // The first race's winner ran in the second too.
    tried.into_iter().unique_by(|each| (each.cpus.clone(), each.batch)).collect()
}

fn race(
    plan: &mut TestPlan,
    end: usize,
    activity: &'static str,
    alternatives: impl Fn(&Candidate) -> Vec<TestPlan>,
    trials: &mut dyn Trials,
) -> Vec<Tuned> {
    trials.show(Event::Activity(activity));
    let Some(usual) = Candidate::new(plan.clone(), end, trials) else { return Vec::new() };
    let (others, mut all) = (alternatives(&usual), vec![usual]);
    for other in others.into_iter().filter_map(|other| Candidate::new(other, end, trials)) {
        if all.iter().all(|known| (&known.cpus, known.batch) != (&other.cpus, other.batch)) {
            all.push(other);
        }
    }
    let mut scheduler = Scheduler::new(Rounds::Exactly(ROUNDS), fastrand::u32(..));
    let mut winners = Vec::from_iter(1..all.len());
    for round in 0..ROUNDS {
        if round > 0 && !winners.is_empty() {
            for turn in scheduler.order(winners.len() + 1) {
                all[winners.get(turn).copied().unwrap_or(0)].run_again(trials);
            }
        }
        winners.retain(|&other| {
            let rounds = all[other].rates.iter().zip(&all[0].rates);
            rounds.filter(|(own, usual)| **own <= BETTER * **usual).count() <= MAX_LOST_ROUNDS
        });
    }
    winners.retain(|&other| all[other].pps() > BETTER * all[0].pps());
    if let Some(best) = winners.into_iter().max_by(|&a, &b| all[a].pps().total_cmp(&all[b].pps())) {
        *plan = all[best].plan.clone();
    }
    let record =
        |each: &Candidate| Tuned { cpus: each.cpus.clone(), batch: each.batch, pps: each.pps() };
    if all.len() > 1 { all.iter().map(record).collect() } else { Vec::new() }
}

/// The flags that run `plan` again as it gave `result`, with no trials.
pub(super) fn flags(plan: &TestPlan, result: &TrialResult) -> String {
    let engines = [
        ("engine", plan.io.engine, plan.fastest.sender),
        ("rx-engine", plan.rx_engine, plan.fastest.receiver),
    ];
    let engines = engines.into_iter().filter(|&(.., was_chosen)| was_chosen);
    let mut flags = Vec::from_iter(
        engines.filter_map(|(flag, engine, _)| Some(format!("--{flag} {}", engine?))),
    );
    flags.extend(plan.io.options.batch.map(|batch| format!("--batch {batch}")));
    let [senders, receivers] = result.ends().map(|end| end.map(cpus).unwrap_or_default());
    let moved = [plan.io.placement, plan.rx_placement].map(|placement| !placement.is_usual());
    let mut names = ["cpus", "peer-cpus"];
    names.rotate_left(usize::from(plan.direction == Direction::Reverse));
    let ends = names.into_iter().zip([senders, receivers]).zip(moved).filter(|&(_, moved)| moved);
    flags.extend(ends.map(|((flag, cpus), _)| format!("--{flag} {}", list(cpus))));
    flags.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Engine;
    use crate::plan::{Fastest, Placement, Procedure};
    use crate::procedure::scripted::{Device, plan};
    use results::record::NoteCode;

    /// The flags that `--engine fastest` prints, and its rate.
    fn choose(mut device: Device, change: impl Fn(&mut TestPlan)) -> (String, f64) {
        let fastest = Fastest { sender: true, receiver: false };
        let mut plan = TestPlan { fastest, ..plan(Procedure::Single, None) };
        change(&mut plan);
        let run = device.test(&plan);
        let note = run.notes.iter().find(|note| note.code == NoteCode::FastestFlags).unwrap();
        (note.message.split_once(": ").unwrap().1.into(), run.value().unwrap().round())
    }

    fn mmsg(
        call_ns: fn(Engine) -> Option<[f64; 2]>,
        slowdown: fn(Placement, usize) -> f64,
    ) -> Device {
        Device { sender_ns: call_ns, slowdown, ..Device::new() }
    }

    fn free_calls(engine: Engine) -> Option<[f64; 2]> {
        (engine == Engine::Mmsg).then_some([1000.0, 0.0])
    }

    fn busy_usual_core(placement: Placement, _: usize) -> f64 {
        if placement == Placement::Elsewhere { 1.0 } else { 2.0 }
    }

    #[test]
    fn a_faster_placement_and_batch_are_kept_and_their_flags_printed() {
        let dear_calls = |engine| (engine == Engine::Mmsg).then_some([900.0, 25_600.0]);
        let found = choose(mmsg(dear_calls, busy_usual_core), |_| ());
        assert_eq!(found, ("--engine mmsg --batch 256 --cpus 3".into(), 1e6));
        let reverse = |plan: &mut TestPlan| plan.direction = Direction::Reverse;
        assert_eq!(
            choose(mmsg(free_calls, busy_usual_core), reverse).0,
            "--engine mmsg --peer-cpus 3"
        );
    }

    #[test]
    fn an_alternative_that_is_faster_only_at_first_is_not_taken() {
        let lucky = |placement, stage| match placement {
            Placement::Elsewhere if stage < 9 => 0.5,
            _ => 1.0,
        };
        assert_eq!(choose(mmsg(free_calls, lucky), |_| ()), ("--engine mmsg".into(), 1e6));
    }

    #[test]
    fn listed_cpus_stay() {
        let listed = |plan: &mut TestPlan| plan.io.workers = Workers::Cpus(vec![0]);
        assert_eq!(
            choose(mmsg(free_calls, busy_usual_core), listed),
            ("--engine mmsg".into(), 5e5)
        );
    }
}
