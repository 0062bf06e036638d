//! The receiving workers that a server's clients share. A port and a queue can be bound only once.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use socket2::Socket;

use crate::cancel;
use crate::host::net::network::Network;
use crate::plan::Workers;
use crate::workload::udp_stream::rx_pool::{RxPool, RxPoolSpec};
use results::error::{Error, Result};

/// How long a client waits while another's flows are answered.
const ANSWERING_TIMEOUT: Duration = Duration::from_secs(15);

type Sockets = Vec<Arc<Socket>>;

#[derive(Default)]
pub struct SharedPools(Mutex<Users>);

#[derive(Default)]
struct Users {
    /// Each open pool, with the index of its interface.
    pools: Vec<(Option<u32>, Weak<RxPool>)>,
    answerer: Weak<()>,
}

impl SharedPools {
    fn lock_without_answerer(&self) -> Result<MutexGuard<'_, Users>> {
        let lock = || Some(self.0.lock()).filter(|users| users.answerer.strong_count() == 0);
        cancel::retry(ANSWERING_TIMEOUT, lock).ok_or_else(|| {
            Error::new("the server is busy answering another test's flows")
                .remedy("try again later")
        })
    }

    /// Keeps new pools off the port, until the first value is dropped. The second has the sockets of
    /// the pools that are on it already.
    pub fn reserve_port(&self) -> Result<(Arc<()>, Option<Sockets>)> {
        let mut users = self.lock_without_answerer()?;
        let pools = users.pools.iter().filter_map(|(_, pool)| pool.upgrade());
        let sockets = pools.map(|pool| pool.resources.udp_sockets()).reduce(|a, b| [a, b].concat());
        let held = Arc::default();
        users.answerer = Arc::downgrade(&held);
        Ok((held, sockets))
    }

    /// The pool that other clients use, if it gets this client's packets too, or else a new one.
    pub fn get_or_open(&self, spec: &RxPoolSpec, network: &Arc<Network>) -> Result<Arc<RxPool>> {
        let device = spec.listen.device.as_ref().map(|device| device.link.index);
        let pools = &mut self.lock_without_answerer()?.pools;
        pools.retain(|(_, pool)| pool.strong_count() > 0);
        let open: Vec<_> =
            pools.iter().filter_map(|(device, pool)| Some((*device, pool.upgrade()?))).collect();
        if let Some((_, pool)) =
            open.iter().find(|(on, pool)| *on == device || pool.info.engine.uses_stack())
        {
            return share(pool, spec);
        }
        match (RxPool::open(spec, network), open.first()) {
            (Ok(pool), _) => {
                let pool = Arc::new(pool);
                pools.push((device, Arc::downgrade(&pool)));
                Ok(pool)
            }
            // The pool on another interface holds the port, and its fallback socket gets these too.
            (Err(_), Some((_, other))) => share(other, spec),
            (Err(error), None) => Err(error),
        }
    }

    /// Drops a client's endpoints. No pool opens meanwhile, as it would find the port or the queues
    /// still taken.
    pub fn close<T>(&self, endpoints: T) {
        let _pools = self.0.lock();
        drop(endpoints);
    }
}

/// Refuses a client whose result would not be of the test that it asked for.
fn share(pool: &Arc<RxPool>, spec: &RxPoolSpec) -> Result<Arc<RxPool>> {
    let engine = pool.info.engine;
    let is_other_engine = spec.io.engine.is_some_and(|requested| requested != engine);
    let is_other_workers =
        spec.io.workers != Workers::Default && spec.io.workers != pool.io.workers;
    let too_short = pool.info.max_payload.filter(|&most| spec.listen.longest > Some(most));
    let (how, remedy) = if is_other_engine || is_other_workers {
        ("and its workers".into(), "leave the far end's engine and workers to it")
    } else if let Some(most) = too_short {
        (format!("and buffers for payloads of {most} bytes"), "use a smaller -l")
    } else if pool.io.options.busy_poll && !spec.io.options.busy_poll {
        ("and busy polling".into(), "add --busy-poll")
    } else if !pool.io.options.busy_poll && spec.io.options.busy_poll {
        ("and no busy polling".into(), "leave out --busy-poll")
    } else if pool.io.options.verifies_checksums() != spec.io.options.verifies_checksums() {
        let remedy = "give --verify-checksums=false to both tests or to neither";
        ("and another way with checksums".into(), remedy)
    } else {
        return Ok(pool.clone());
    };
    Err(Error::new(format!("the server is busy counting another test with {engine} {how}"))
        .remedy(format!("{remedy}, or try again later")))
}
