//! What the tests of one command share: the document, the host, the listener, and the peer.

use std::sync::Arc;

use crate::control::secret::Secret;
use crate::engine::Engine;
use crate::error::Result;
use crate::host::attachments::KeepAttached;
use crate::host::device::Device;
use crate::host::network::Network;
use crate::host::system;
use crate::plan::{TestPlan, Workload};
use crate::record::{Document, Run, System};
use crate::runner::{self, Events, Flow, PlacedEndpoint, RunOptions};
use crate::workload::{self, EndpointSpec};

/// This host, as a command's tests use it.
pub struct Host {
    pub network: Arc<Network>,
    /// The secret that a peer may ask for.
    pub secret: Option<Secret>,
}

pub(super) struct Experiment<'a> {
    pub host: &'a Host,
    pub document: Document,
    pub options: RunOptions,
    pub events: &'a mut Events<'a>,
    /// This system's name in reports.
    pub label: Option<String>,
    /// Another test follows the present one at once.
    pub has_more: bool,
    /// Whether the last attempt to connect to the peer succeeded.
    pub peer_has_answered: bool,
    pub kept_programs: Option<KeepAttached>,
}

/// The engines to open. They differ from the plan's after a diagnosis. `None` is `auto`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Engines {
    pub sender: Option<Engine>,
    pub receiver: Option<Engine>,
}

impl Host {
    pub fn current() -> Result<Self> {
        Ok(Self { network: Arc::new(Network::current()?), secret: None })
    }
}

impl Engines {
    pub fn of(plan: &TestPlan) -> Self {
        let sender = plan.io.engine;
        // Both ends of request and response use the same engine by default.
        let default = sender.filter(|_| plan.workload == Workload::UdpRr);
        Self { sender, receiver: plan.rx_engine.or(default) }
    }
}

impl Experiment<'_> {
    pub fn run(&mut self, flows: &mut [Flow]) -> Result<Vec<Run>> {
        runner::run(flows, &self.options, self.events)
    }

    /// Runs one flow that is only a step towards a result, and that nobody watches.
    pub fn run_quietly(&self, flows: &mut [Flow], profile: bool) -> Result<Run> {
        let options = RunOptions { profile, ..self.options.clone() };
        Ok(runner::run(flows, &options, &mut |_| {})?.swap_remove(0))
    }

    /// Opens an endpoint in this host's own network namespace.
    pub fn open_local(&self, spec: EndpointSpec) -> Result<PlacedEndpoint> {
        workload::open(spec, &self.host.network).map(PlacedEndpoint::local)
    }

    /// Leaves XDP programs attached from one test to the next, to spare the link its resets.
    pub fn keep_programs(&mut self) {
        self.kept_programs.get_or_insert_with(|| self.host.network.attachments.keep());
    }

    /// Describes this host as the document's first system, with the first device that a test uses.
    pub fn describe_local_system(&mut self, device: Option<&Device>) {
        match self.document.systems.first_mut() {
            None => self.document.systems.push(system::describe(self.label.as_deref(), device)),
            Some(local @ System { nic: None, .. }) if device.is_some() => {
                *local = system::describe(self.label.as_deref(), device);
            }
            Some(_) => {}
        }
    }

    /// The index of a peer's system, which is added to the document once.
    pub fn add_remote_system(&mut self, system: System) -> usize {
        let systems = &mut self.document.systems;
        let is_same =
            |known: &System| known.boot_id == system.boot_id && known.label == system.label;
        (1..systems.len()).find(|&index| is_same(&systems[index])).unwrap_or_else(|| {
            systems.push(system);
            systems.len() - 1
        })
    }
}
