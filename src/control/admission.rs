//! How many clients a server has at once, and which of them has it alone.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::lock;
use results::error::{Error, Result};

/// A client waits this long for a place, since a test that has just ended may still be closing.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Admission {
    clients: Mutex<Clients>,
    client_left: Condvar,
}

#[derive(Default)]
struct Clients {
    count: usize,
    is_exclusive: bool,
}

/// One client's place, until it is dropped.
pub struct Permit<'a>(&'a Admission);

impl Admission {
    pub fn admit(&self, is_exclusive: bool, max_clients: usize) -> Result<Permit<'_>> {
        let is_blocked = |clients: &mut Clients| {
            clients.count >= max_clients
                || (clients.count > 0 && (is_exclusive || clients.is_exclusive))
        };
        let waited =
            self.client_left.wait_timeout_while(lock(&self.clients), ADMISSION_TIMEOUT, is_blocked);
        let (mut clients, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        if wait.timed_out() {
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
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        lock(&self.0.clients).count -= 1;
        self.0.client_left.notify_all();
    }
}
