//! Every combination of the flags that take lists.

use super::io::Workers;
use super::stage::Rate;
use super::test::TestPlan;
use super::workload::{Payload, Workload};
use crate::engine::Engine;

/// One value of `--engine` or `--rx-engine`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EngineChoice {
    Auto,
    Fastest,
    All,
    Named(Engine),
}

#[derive(Debug, Clone)]
pub struct Matrix {
    pub payloads: Vec<Payload>,
    pub rates: Vec<Rate>,
    pub engines: Vec<EngineChoice>,
    pub batches: Vec<u32>,
    pub streams: Vec<u32>,
    pub workers: Vec<Workers>,
}

impl EngineChoice {
    pub fn named(self) -> Option<Engine> {
        if let Self::Named(engine) = self { Some(engine) } else { None }
    }
}

impl TestPlan {
    #[must_use]
    pub fn with_rx_engine(mut self, choice: EngineChoice) -> Self {
        self.rx_engine = choice.named();
        self.fastest.receiver = choice == EngineChoice::Fastest;
        self
    }
}

impl Matrix {
    /// One copy of `base` for each combination. An empty list keeps the value of `base`.
    pub fn expand(&self, base: &TestPlan) -> Vec<TestPlan> {
        let mut plans = vec![base.clone()];
        vary(&mut plans, &self.payloads, |plan, &payload| plan.payload = payload);
        vary(&mut plans, &self.rates, |plan, &rate| plan.rate = rate);
        vary(&mut plans, &self.engines_for(&base.workload), |plan, choice| {
            plan.io.engine = choice.named();
            plan.fastest.sender = *choice == EngineChoice::Fastest;
            plan.is_optional = self.engines.contains(&EngineChoice::All);
        });
        vary(&mut plans, &self.batches, |plan, &batch| plan.io.options.batch = Some(batch));
        if let [first, _, ..] = self.batches[..] {
            // An engine that cannot batch runs once, however many batches are listed.
            plans.retain_mut(|TestPlan { io, .. }| {
                io.engine.is_none_or(|engine| engine.capabilities().can_batch)
                    || io.options.batch.take() == Some(first)
            });
        }
        vary(&mut plans, &self.streams, |plan, &streams| plan.streams = Some(streams));
        vary(&mut plans, &self.workers, |plan, workers| plan.io.workers = workers.clone());
        // Where lists cross, some combinations leave a worker without a stream.
        let has_streams = |plan: &TestPlan| {
            plan.streams.is_none_or(|streams| plan.io.workers.count() <= Some(streams))
        };
        if self.workers.len() > 1 && self.streams.len() > 1 && plans.iter().any(has_streams) {
            plans.retain(has_streams);
        }
        plans
    }

    fn engines_for(&self, workload: &Workload) -> Vec<EngineChoice> {
        if !self.engines.contains(&EngineChoice::All) {
            return self.engines.clone();
        }
        let suits =
            |engine: &Engine| *workload != Workload::UdpRr || engine.capabilities().can_exchange;
        Engine::senders().filter(suits).map(EngineChoice::Named).collect()
    }
}

fn vary<T>(plans: &mut Vec<TestPlan>, values: &[T], set: impl Fn(&mut TestPlan, &T)) {
    if values.is_empty() {
        return;
    }
    for plan in std::mem::take(plans) {
        for value in values {
            set(plans.push_mut(plan.clone()), value);
        }
    }
}
