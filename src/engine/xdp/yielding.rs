//! Lets the host's own traffic out beside a sender that fills the device.
//!
//! `__dev_direct_xmit` ignores the byte queue limit, and the qdisc obeys it. So while we keep the
//! ring full, the stack sends nothing on that queue: no control message, and no SSH. A thread
//! watches the qdisc, and while packets are stuck there, the senders offer nothing and the ring
//! drains.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use crate::engine::transmit::{Burst, Sent, Transmit};
use crate::host::net::network::Network;
use crate::host::nic::device::Device;
use crate::sys::{CallResult, clock};
use results::error::{Context, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(4);
/// For a qdisc that stays full whatever we do, as a shaper does.
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(500);
const PAUSED_POLL_INTERVAL: Duration = Duration::from_micros(100);
/// With nothing of ours in flight for this long, something else is holding the qdisc up.
const MAX_IDLE_NS: u64 = 5_000_000;

#[derive(Default)]
struct Flags {
    /// A sender has found the device full since the watcher last looked.
    is_full: AtomicBool,
    is_paused: AtomicBool,
    is_stopped: AtomicBool,
}

/// Dropping it stops the thread.
pub struct QdiscWatch(Option<(Arc<CachePadded<Flags>>, JoinHandle<()>)>);

impl QdiscWatch {
    pub fn start(network: &Arc<Network>, device: &Device) -> Result<Self> {
        if device.link.is_virtual() || device.link.qdisc.as_deref() == Some("noqueue") {
            return Ok(Self(None));
        }
        let flags = Arc::new(CachePadded::new(Flags::default()));
        let (network, index, shared) = (network.clone(), device.link.index, flags.clone());
        let has_backlog =
            move || network.netlink.qdisc_statistics(index).is_ok_and(|qdisc| qdisc.queued > 0);
        let builder = thread::Builder::new().name("xdpbench-qdisc".into());
        let thread = builder.spawn(move || watch(&shared, has_backlog));
        Ok(Self(Some((flags, thread.context("starting a thread")?))))
    }

    pub fn guard(&self, sender: impl Transmit + 'static) -> Box<dyn Transmit> {
        match &self.0 {
            None => Box::new(sender),
            Some((flags, _)) => {
                Box::new(Yielding { sender, flags: flags.clone(), idle_since_ns: None, dropped: 0 })
            }
        }
    }
}

impl Drop for QdiscWatch {
    fn drop(&mut self) {
        if let Some((flags, thread)) = self.0.take() {
            flags.is_stopped.store(true, Ordering::Relaxed);
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

/// The watcher asks the kernel only while the device is full, so a run that the CPU limits is left
/// alone.
fn watch(flags: &Flags, has_backlog: impl Fn() -> bool) {
    let is_running = || !flags.is_stopped.load(Ordering::Relaxed);
    let mut interval = POLL_INTERVAL;
    while is_running() {
        thread::park_timeout(interval);
        if !flags.is_full.swap(false, Ordering::Relaxed) || !has_backlog() {
            interval = POLL_INTERVAL;
            continue;
        }
        flags.is_paused.store(true, Ordering::Relaxed);
        while is_running() && flags.is_paused.load(Ordering::Relaxed) && has_backlog() {
            thread::park_timeout(PAUSED_POLL_INTERVAL);
        }
        let has_helped = flags.is_paused.swap(false, Ordering::Relaxed);
        interval = if has_helped { POLL_INTERVAL } else { (2 * interval).min(MAX_POLL_INTERVAL) };
    }
}

struct Yielding<T> {
    sender: T,
    flags: Arc<CachePadded<Flags>>,
    /// During a pause, when the last frame had left.
    idle_since_ns: Option<u64>,
    dropped: u64,
}

impl<T: Transmit> Yielding<T> {
    #[cold]
    fn pause(&mut self) -> CallResult<()> {
        self.sender.flush()?;
        if self.sender.in_flight()? == 0 {
            let now = clock::now_ns();
            if now - *self.idle_since_ns.get_or_insert(now) > MAX_IDLE_NS {
                self.flags.is_paused.store(false, Ordering::Relaxed);
            }
        }
        Ok(())
    }
}

impl<T: Transmit> Transmit for Yielding<T> {
    fn send(&mut self, burst: &Burst) -> CallResult<u32> {
        if self.flags.is_paused.load(Ordering::Relaxed) {
            return self.pause().map(|()| 0);
        }
        self.idle_since_ns = None;
        let taken = self.sender.send(burst)?;
        // Live frames have no back-pressure, and a full device drops them.
        let dropped = std::mem::replace(&mut self.dropped, self.sender.sent().dropped);
        let is_full = taken == 0 || self.dropped > dropped;
        if is_full && !self.flags.is_full.load(Ordering::Relaxed) {
            self.flags.is_full.store(true, Ordering::Relaxed);
        }
        Ok(taken)
    }

    fn flush(&mut self) -> CallResult<()> {
        self.sender.flush()
    }

    fn in_flight(&self) -> CallResult<u64> {
        self.sender.in_flight()
    }

    fn sent(&self) -> Sent {
        self.sender.sent()
    }

    fn batch(&self) -> u32 {
        self.sender.batch()
    }
}
