//! A server's settings, and what its sessions share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::access::AccessPolicy;
use super::data_connections::DataConnections;
use super::shared_pools::SharedPools;
use crate::engine::Engine;
use crate::host::net::network::Network;
use crate::host::nic::attachments::KeepAttached;
use crate::plan::Workers;
use results::error::{Error, Result};

/// A client waits this long for a place, since a test that has just ended may still be closing.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(2);
/// How long XDP programs stay attached for a client that has announced another test.
const LINGER: Duration = Duration::from_secs(10);

pub struct ServerConfig {
    pub policy: AccessPolicy,
    /// This and the next two are for what a client leaves open.
    pub iface: Option<String>,
    pub engine: Option<Engine>,
    pub workers: Workers,
    pub label: Option<String>,
    /// When to close. `None` is on a signal.
    pub deadline: Option<Instant>,
    pub log: fn(&str),
    pub network: Arc<Network>,
}

#[derive(Default)]
pub(super) struct ServerState {
    pub pools: SharedPools,
    pub data_connections: DataConnections,
    lingering: Mutex<Option<(KeepAttached, Instant)>>,
    clients: Mutex<Clients>,
    client_left: Condvar,
}

#[derive(Default)]
struct Clients {
    count: usize,
    is_exclusive: bool,
}

/// One client's place, until it is dropped.
pub(super) struct Permit<'a>(&'a ServerState);

impl ServerConfig {
    pub(super) fn is_closing(&self) -> bool {
        self.network.cancel.is_requested()
            || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }
}

impl ServerState {
    pub fn admit(&self, is_exclusive: bool, max_clients: usize) -> Result<Permit<'_>> {
        let is_blocked = |clients: &mut Clients| {
            clients.count >= max_clients
                || (clients.count > 0 && (is_exclusive || clients.is_exclusive))
        };
        let mut clients = self.clients.lock();
        self.client_left.wait_while_for(&mut clients, is_blocked, ADMISSION_TIMEOUT);
        if is_blocked(&mut clients) {
            let why = if clients.count >= max_clients {
                format!("its limit of {max_clients} clients is reached")
            } else {
                "a test other than plain tx needs it alone".into()
            };
            return Err(Error::new(format!("the server is busy: {why}"))
                .remedy("try again later, or start another on another --port"));
        }
        *clients = Clients { count: clients.count + 1, is_exclusive };
        Ok(Permit(self))
    }

    /// Keeps the programs attached for a while, or with `None` leaves that to the sessions.
    pub fn linger(&self, keep: Option<KeepAttached>) {
        *self.lingering.lock() = keep.map(|keep| (keep, Instant::now() + LINGER));
    }

    pub fn end_overdue_lingering(&self) {
        self.lingering.lock().take_if(|(_, deadline)| Instant::now() >= *deadline);
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.clients.lock().count -= 1;
        self.0.client_left.notify_all();
    }
}
