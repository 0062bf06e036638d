//! Under `--variant`, an engine that the user did not name goes through the stack.

use crate::engine::Engine;
use crate::plan::{Direction, LocalPath, Route, TestPlan, Workload};
use crate::runner::TrialResult;
use results::record::{NoteCode, Refusal};

pub const WHY_NOT_XDP: &str =
    "it would bypass what --variant changes in the stack; to do that, name the engine";

/// Which ends of a test do.
#[derive(Debug, Clone, Copy, Default)]
pub struct StackEnds {
    pub sender: bool,
    pub receiver: bool,
}

impl StackEnds {
    /// Each end that has a choice of engines, with sockets among them. The receiver of `loopback`
    /// is part of its path.
    pub fn of(plan: &TestPlan) -> Self {
        let has_choice = match &plan.route {
            Route::Loopback(loopback) => loopback.path != LocalPath::Lo,
            route => route.path().is_some_and(|path| path.device.link.mac.is_some()),
        };
        let needs_xdp = plan.flows.is_some() || plan.io.queues.is_some();
        if !plan.workload.counts_packets() || !has_choice || needs_xdp {
            return Self::default();
        }
        let binds_queues = plan.io.engine.is_some_and(|engine| engine.capabilities().binds_queues);
        let follows_sender =
            plan.workload == Workload::UdpRr || (plan.direction == Direction::Both && binds_queues);
        Self {
            sender: plan.route.paths().all(|path| path.suits_sockets()),
            receiver: matches!(plan.route, Route::Peer(_)) && !follows_sender,
        }
    }

    /// Puts sockets in the place of `auto`, and returns the ends where it did.
    pub fn replace_auto(self, plan: &mut TestPlan) -> Self {
        let replace = |is_wanted: bool, engine: &mut Option<Engine>| {
            let is_replaced = is_wanted && engine.is_none();
            *engine = engine.or(is_replaced.then_some(Engine::PORTABLE));
            is_replaced
        };
        if let Some(load) = &mut plan.background {
            replace(self.sender, &mut load.engine);
        }
        Self {
            sender: replace(self.sender && !plan.fastest.sender, &mut plan.io.engine),
            receiver: replace(self.receiver && !plan.fastest.receiver, &mut plan.rx_engine),
        }
    }

    /// Records the ends that [`Self::replace_auto`] returned as `auto`'s choice.
    pub fn record(self, result: &mut TrialResult) {
        let senders = result.sender.iter_mut().filter(|_| self.sender);
        let ends = senders.chain(result.receiver.iter_mut().filter(|_| self.receiver));
        for setup in ends.filter_map(|report| report.end.setup.as_mut()) {
            let faster = Engine::AUTO.iter().filter(|engine| !engine.uses_stack());
            let refusal = |engine: &Engine| Refusal {
                engine: engine.to_string(),
                reason: WHY_NOT_XDP.into(),
            };
            setup.refused = faster.map(refusal).collect();
        }
        if self.sender || self.receiver {
            let message = format!("auto chose {}. Not AF_XDP: {WHY_NOT_XDP}.", Engine::PORTABLE);
            result.note(NoteCode::EngineFallback, message);
        }
    }
}
