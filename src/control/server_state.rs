//! A server's settings, and what its sessions share.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::access::AccessPolicy;
use super::admission::Admission;
use super::data_connections::DataConnections;
use super::lock;
use super::shared_pools::SharedPools;
use crate::engine::Engine;
use crate::host::net::network::Network;
use crate::host::nic::attachments::KeepAttached;
use crate::plan::Workers;

/// How long XDP programs stay attached for a client that has announced another test.
const LINGER: Duration = Duration::from_secs(10);

pub struct ServerConfig {
    pub policy: AccessPolicy,
    pub defaults: Defaults,
    pub label: Option<String>,
    /// When to close. `None` is on a signal.
    pub deadline: Option<Instant>,
    pub log: fn(&str),
    pub network: Arc<Network>,
}

/// For what a client leaves open.
pub struct Defaults {
    pub iface: Option<String>,
    pub engine: Option<Engine>,
    pub workers: Workers,
}

#[derive(Default)]
pub(super) struct ServerState {
    pub admission: Admission,
    pub pools: SharedPools,
    pub data_connections: DataConnections,
    lingering: Mutex<Option<(KeepAttached, Instant)>>,
}

impl ServerConfig {
    pub(super) fn is_closing(&self) -> bool {
        self.network.cancel.is_requested()
            || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }
}

impl ServerState {
    /// Keeps the programs attached for a while, or with `None` leaves that to the sessions.
    pub fn linger(&self, keep: Option<KeepAttached>) {
        *lock(&self.lingering) = keep.map(|keep| (keep, Instant::now() + LINGER));
    }

    pub fn end_overdue_lingering(&self) {
        lock(&self.lingering).take_if(|(_, deadline)| Instant::now() >= *deadline);
    }
}
