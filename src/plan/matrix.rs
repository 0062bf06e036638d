//! Every combination of the flags that take lists.

use super::io::IoConfig;
use super::stage::Rate;
use super::test::TestPlan;
use super::workload::Payload;
use crate::engine::Engine;

#[derive(Debug, Clone)]
pub struct Matrix {
    pub payloads: Vec<Payload>,
    pub rates: Vec<Rate>,
    /// `None` is `auto`.
    pub engines: Vec<Option<Engine>>,
    /// The engines are there because of `all`, so some may not work.
    pub is_optional: bool,
    pub batches: Vec<Option<u32>>,
}

impl Matrix {
    /// One copy of `base` for each combination.
    pub fn expand(&self, base: &TestPlan) -> Vec<TestPlan> {
        let mut plans = Vec::new();
        for &payload in &self.payloads {
            for &rate in &self.rates {
                for &engine in &self.engines {
                    for &batch in self.batches_for(engine) {
                        plans.push(TestPlan {
                            io: IoConfig { engine, batch, ..base.io.clone() },
                            payload,
                            rate,
                            is_optional: self.is_optional,
                            ..base.clone()
                        });
                    }
                }
            }
        }
        plans
    }

    /// An engine that cannot batch runs once, however many batches are listed.
    fn batches_for(&self, engine: Option<Engine>) -> &[Option<u32>] {
        let can_batch = engine.is_none_or(|engine| engine.capabilities().can_batch);
        if can_batch || self.batches.len() == 1 { &self.batches } else { &[None] }
    }
}
