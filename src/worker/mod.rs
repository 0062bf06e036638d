//! The pinned threads that move packets.
//!
//! A worker never allocates, locks, logs or formats. It publishes its counters once a batch into a
//! cache line of its own, and the thread that started it samples them.

pub mod inlets;
pub mod iperf3;
pub mod meter;
mod polling;
pub mod receive;
pub mod reflect;
pub mod request;
pub mod send;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use core_affinity::CoreId;
use crossbeam_utils::CachePadded;

use self::meter::Meter;
use crate::error::{Context, Error, Result};

/// Counters that one thread writes and another reads.
#[derive(Debug)]
pub struct Published<const N: usize>(CachePadded<[AtomicU64; N]>);

impl<const N: usize> Default for Published<N> {
    fn default() -> Self {
        Self(CachePadded::new([const { AtomicU64::new(0) }; N]))
    }
}

impl<const N: usize> Published<N> {
    #[inline]
    pub fn store(&self, values: [u64; N]) {
        self.0
            .iter()
            .zip(values)
            .for_each(|(counter, value)| counter.store(value, Ordering::Relaxed));
    }

    pub fn load(&self) -> [u64; N] {
        self.0.each_ref().map(|counter| counter.load(Ordering::Relaxed))
    }
}

/// A thread that is known to be on its CPU.
pub struct Pinned<T>(JoinHandle<Option<T>>);

impl<T: Send + 'static> Pinned<T> {
    pub fn spawn(role: &str, cpu: u32, work: impl FnOnce() -> T + Send + 'static) -> Result<Self> {
        Self::spawn_prepared(role, cpu, || (), |()| work())
    }

    /// As [`Self::spawn`], with a meter of the new thread that is ready by the time this returns.
    pub fn spawn_metered(
        role: &str,
        cpu: u32,
        work: impl FnOnce(Meter) -> T + Send + 'static,
    ) -> Result<Self> {
        Self::spawn_prepared(role, cpu, Meter::open, work)
    }

    fn spawn_prepared<P: 'static>(
        role: &str,
        cpu: u32,
        prepare: fn() -> P,
        work: impl FnOnce(P) -> T + Send + 'static,
    ) -> Result<Self> {
        let (report, is_pinned) = mpsc::sync_channel(1);
        let thread =
            thread::Builder::new().name(format!("xdpbench-{role}{cpu}")).spawn(move || {
                let pinned = core_affinity::set_for_current(CoreId { id: cpu as usize });
                // The default slack would wake a sleeping worker 50 µs late.
                let _ = rustix::thread::set_current_timer_slack(std::num::NonZero::new(1));
                let prepared = prepare();
                let _ = report.send(pinned);
                pinned.then(|| work(prepared))
            });
        let thread = thread.context("starting a worker")?;
        match is_pinned.recv() {
            Ok(true) => Ok(Self(thread)),
            _ => Err(Error::new(format!("cannot pin a worker to CPU {cpu}"))
                .remedy("choose other --cpus")),
        }
    }

    pub fn join(self) -> Result<T> {
        self.0.join().ok().flatten().ok_or_else(|| Error::new("a worker ended without its result"))
    }
}
