//! A worker's thread, from pinning to joining.

use std::num::NonZero;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use core_affinity::CoreId;

use super::meter::Meter;
use crate::error::{Context, Error, Result};

/// A thread that is known to be on its CPU. Dropping it stops it and waits.
pub struct Pinned<T> {
    flags: Arc<Flags>,
    thread: Option<JoinHandle<Option<T>>>,
}

#[derive(Default)]
struct Flags {
    stop: Stop,
    is_over: AtomicBool,
}

/// How a worker learns that it is to end.
#[derive(Default)]
pub struct Stop(AtomicBool);

impl Stop {
    #[inline]
    pub fn is_asked(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

impl<T: Send + 'static> Pinned<T> {
    /// Returns once the thread is pinned and has its meter. When `work` ends, the caller is unparked.
    pub fn spawn(
        role: &str,
        cpu: u32,
        work: impl FnOnce(Meter, &Stop) -> T + Send + 'static,
    ) -> Result<Self> {
        let (report, is_pinned) = mpsc::sync_channel(1);
        let (flags, sampler) = (Arc::new(Flags::default()), thread::current());
        let shared = flags.clone();
        let body = move || {
            let pinned = core_affinity::set_for_current(CoreId { id: cpu as usize });
            // The default slack would wake a sleeping worker 50 µs late.
            let _ = rustix::thread::set_current_timer_slack(NonZero::new(1));
            let meter = Meter::open();
            let _ = report.send(pinned);
            let outcome = pinned.then(|| work(meter, &shared.stop));
            shared.is_over.store(true, Ordering::Release);
            sampler.unpark();
            outcome
        };
        let thread = thread::Builder::new().name(format!("xdpbench-{role}{cpu}")).spawn(body);
        let worker = Self { flags, thread: Some(thread.context("starting a worker")?) };
        if is_pinned.recv() == Ok(true) {
            return Ok(worker);
        }
        Err(Error::new(format!("cannot pin a worker to CPU {cpu}")).remedy("choose other --cpus"))
    }
}

impl<T> Pinned<T> {
    /// It does not wait, so that many workers can end at once.
    pub fn stop(&self) {
        self.flags.stop.0.store(true, Ordering::Relaxed);
    }

    pub fn is_over(&self) -> bool {
        self.flags.is_over.load(Ordering::Acquire)
    }

    /// Waits for the work's result, without stopping it.
    pub fn join(mut self) -> Result<T> {
        let outcome = self.thread.take().and_then(|thread| thread.join().ok().flatten());
        outcome.ok_or_else(|| Error::new("a worker ended without its result"))
    }
}

impl<T> Drop for Pinned<T> {
    fn drop(&mut self) {
        self.stop();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
