//! What the tests of one command share: this host, the peer, and their descriptions.

use std::sync::Arc;

use super::command::SetupCommand;
use super::establish::Reached;
use crate::cancel::Cancel;
use crate::control::client::ServerHistory;
use crate::control::secret::Secret;
use crate::host::net::network::Network;
use crate::host::nic::attachments::KeepAttached;
use crate::host::nic::device::Device;
use crate::host::system;
use crate::runner::PlacedEndpoint;
use crate::workload::EndpointSpec;
use results::error::{Error, Result};
use results::record::System;

/// This host, as a command's tests use it.
pub struct Host {
    pub network: Arc<Network>,
    /// The secret that a peer may ask for.
    pub secret: Option<Secret>,
}

pub struct Testbed<'a> {
    pub host: &'a Host,
    /// This host comes first.
    pub systems: Vec<System>,
    /// This system's name in reports.
    label: Option<String>,
    pub(super) server: ServerHistory,
    pub reached: Reached,
    pub kept_programs: Option<KeepAttached>,
    /// It runs in the private namespaces of each loopback test that is opened.
    pub setup: Option<SetupCommand>,
    /// Why that command has failed, which is no fault of the test.
    pub setup_error: Option<Error>,
    /// A loopback test that was opened had a shaping qdisc on its path.
    pub has_met_shaper: bool,
}

impl Host {
    pub fn current(cancel: &Cancel) -> Result<Self> {
        Ok(Self { network: Arc::new(Network::current(cancel)?), secret: None })
    }
}

impl<'a> Testbed<'a> {
    pub fn new(host: &'a Host, label: Option<String>) -> Self {
        let (systems, server, reached, kept_programs, setup, setup_error, has_met_shaper) =
            Default::default();
        Self {
            host,
            systems,
            label,
            server,
            reached,
            kept_programs,
            setup,
            setup_error,
            has_met_shaper,
        }
    }

    /// Opens an endpoint in this host's own network namespace.
    pub(super) fn open_local(&self, spec: EndpointSpec) -> Result<PlacedEndpoint> {
        PlacedEndpoint::open(spec, &self.host.network)
    }

    /// Describes this host with `device`, and leaves XDP programs attached from one test to the
    /// next, to spare the link its resets.
    pub(super) fn send_by(&mut self, device: &Device) {
        self.describe_local_system(Some(device));
        self.kept_programs.get_or_insert_with(|| self.host.network.attachments.keep());
    }

    /// Describes this host as the first system, with the first device that a test uses.
    pub(super) fn describe_local_system(&mut self, device: Option<&Device>) {
        let describe = || system::describe(self.label.as_deref(), device);
        match self.systems.first_mut() {
            None => self.systems.push(describe()),
            Some(local @ System { nic: None, .. }) if device.is_some() => *local = describe(),
            Some(_) => {}
        }
    }

    /// The index of a peer's system, which is added once.
    pub(super) fn add_remote_system(&mut self, system: System) -> usize {
        let systems = &mut self.systems;
        let is_same =
            |known: &System| known.boot_id == system.boot_id && known.label == system.label;
        (1..systems.len()).find(|&index| is_same(&systems[index])).unwrap_or_else(|| {
            systems.push(system);
            systems.len() - 1
        })
    }
}
