//! One direction of a test: its endpoints, and the stages that they are to run.

use std::any::Any;
use std::sync::Arc;

use crate::host::net::network::Network;
use crate::plan::{Limit, Stage, StageKind, TestPlan};
use crate::workload::endpoint::Endpoint;
use crate::workload::{self, EndpointSpec};
use results::error::Result;
use results::record::{End, Note, Parameters, Role, Run, System};

pub struct Flow {
    pub plan: TestPlan,
    pub role: Role,
    /// Runs once, before the first measured stage.
    pub warmup: Option<Stage>,
    pub stage: Stage,
    /// Declared before the receiver, so that it is closed first: it may use the receiver's queues.
    pub sender: Option<PlacedEndpoint>,
    pub receiver: Option<PlacedEndpoint>,
    /// Notes from setting the flow up, which belong to neither end.
    pub notes: Vec<Note>,
    /// What the far end answered before the test.
    pub answered: Option<Answered>,
    /// Whatever has to outlast the endpoints, such as a namespace between them.
    pub kept: Option<Box<dyn Any + Send>>,
}

#[derive(Debug, Clone, Default)]
pub struct Answered {
    pub flows: u64,
    /// By number.
    pub streams: Vec<u16>,
}

pub struct PlacedEndpoint {
    /// Index into the document's `systems`. This host is 0.
    pub system: usize,
    pub endpoint: Box<dyn Endpoint>,
}

/// Where a test's runs stand in their document.
#[derive(Debug, Clone, Default)]
pub struct Position {
    pub group: u32,
    pub repeat: u32,
    pub variant: Option<String>,
}

impl Flow {
    /// Such as one in another container.
    pub fn has_peer_on_this_machine(&self, systems: &[System]) -> bool {
        let peer = self.sender.iter().chain(&self.receiver).find(|end| !end.is_local());
        let boot_id = &systems[0].boot_id;
        peer.is_some_and(|peer| boot_id.is_some() && *boot_id == systems[peer.system].boot_id)
    }

    pub fn new(
        plan: &TestPlan,
        role: Role,
        sender: Option<PlacedEndpoint>,
        receiver: Option<PlacedEndpoint>,
    ) -> Self {
        let mut stage = plan.stage();
        let mut limit = Limit::time(plan.warmup);
        if role == Role::Load {
            // A background load begins before the other flows, and is stopped when they end.
            stage.limit.time = None;
            limit = stage.limit;
        }
        let warmup = Stage { kind: StageKind::Warmup, limit, ..plan.stage() };
        let warmup = (!plan.warmup.is_zero()).then_some(warmup);
        let plan = plan.clone();
        Self {
            plan,
            role,
            warmup,
            stage,
            sender,
            receiver,
            notes: Vec::new(),
            answered: None,
            kept: None,
        }
    }
}

impl PlacedEndpoint {
    pub fn local(endpoint: Box<dyn Endpoint>) -> Self {
        Self { system: 0, endpoint }
    }

    pub fn open(spec: EndpointSpec, network: &Arc<Network>) -> Result<Self> {
        workload::open(spec, network).map(Self::local)
    }

    /// The end's set-up, without figures.
    pub fn end(&self) -> &End {
        &self.endpoint.opened().end
    }

    pub fn is_local(&self) -> bool {
        self.system == 0
    }
}

impl Position {
    /// A run of `plan` that has no ends or figures yet.
    pub fn empty_run(&self, plan: &TestPlan, role: Role) -> Run {
        Run {
            test: plan.test_kind(),
            role,
            group: self.group,
            repeat: self.repeat,
            block: self.variant.as_ref().map(|_| self.repeat),
            parameters: Parameters { variant: self.variant.clone(), ..plan.parameters() },
            ..Run::default()
        }
    }
}
