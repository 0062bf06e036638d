//! Trials on the real network and the real clock.

use std::time::{Duration, Instant};

use crate::plan::{Direction, Route, Stage, TestPlan};
use crate::procedure::{Purpose, Trials, worse_direction};
use crate::runner::{self, Event, Events, Flow, RunOptions, TrialResult, only_ticks};
use crate::setup::{self, Testbed};
use results::error::Result;
use results::record::System;

const TICK: Duration = Duration::from_millis(200);

pub struct LiveTrials<'a> {
    /// Declared first, as they are closed before the programs that the testbed keeps.
    flows: Vec<Flow>,
    purpose: Purpose,
    pub testbed: Testbed<'a>,
    pub options: RunOptions,
    pub events: &'a mut Events<'a>,
    /// Another test follows the present one at once.
    pub has_more: bool,
}

impl<'a> LiveTrials<'a> {
    pub fn new(testbed: Testbed<'a>, options: RunOptions, events: &'a mut Events<'a>) -> Self {
        Self {
            flows: Vec::new(),
            purpose: Purpose::Probe,
            testbed,
            options,
            events,
            has_more: false,
        }
    }

    /// Ends a test. The next may be under another variant, in which more flows get through.
    pub fn close(&mut self) {
        self.flows.clear();
        self.testbed.reached = None;
    }
}

impl Trials for LiveTrials<'_> {
    fn open(&mut self, plan: &TestPlan, purpose: Purpose) -> Result<()> {
        self.flows.clear();
        let is_probe = purpose == Purpose::Probe;
        if let (Route::Peer(peer), true) = (&plan.route, is_probe) {
            // A router may have reported a smaller MTU, which a probe would take for a silent one.
            peer.path.recheck_length(&self.testbed.host.network, plan.longest_payload())?;
        }
        self.flows = setup::open(plan, self.has_more || is_probe, &mut self.testbed)?;
        self.purpose = purpose;
        Ok(())
    }

    fn measure(&mut self) -> Result<Vec<TrialResult>> {
        runner::run(&mut self.flows, &self.options, self.events)
    }

    fn attempt(&mut self, stage: &Stage) -> Result<TrialResult> {
        for (flow, index) in self.flows.iter_mut().zip(0..) {
            flow.stage = Stage {
                run: stage.run.wrapping_add(index),
                max_rate: flow.stage.max_rate,
                ..*stage
            };
        }
        let options = match self.purpose {
            Purpose::Measurement => self.options.clone(),
            Purpose::Probe => RunOptions { start_at: None, profile: false, ..self.options.clone() },
        };
        let mut results = runner::run(&mut self.flows, &options, &mut only_ticks(self.events))?;
        if stage.is_trial && self.flows[0].plan.direction == Direction::Both {
            return Ok(worse_direction(results));
        }
        Ok(results.swap_remove(0))
    }

    fn systems(&self) -> &[System] {
        &self.testbed.systems
    }

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn sleep(&mut self, time: Duration) {
        let started = Instant::now();
        while time
            .checked_sub(started.elapsed())
            .is_some_and(|left| self.options.cancel.sleep(left.min(TICK)))
        {
            self.show(Event::Tick);
        }
    }

    fn is_cancelled(&self) -> bool {
        self.options.cancel.is_requested()
    }

    fn show(&mut self, event: Event<'_>) {
        (self.events)(event);
    }
}
