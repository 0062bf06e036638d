//! The pool of pinned threads that every workload runs on, and the measuring of their CPU time.
//!
//! While packets flow, a worker never allocates, locks, logs or formats. It publishes its counters
//! once per batch into a cache line of its own, and another thread samples them.

pub(crate) mod counters;
pub(crate) mod idle;
pub(crate) mod meter;
pub(crate) mod poller;
pub(crate) mod pool;

/// A CPU that this process may pin a thread to.
#[cfg(test)]
pub fn usable_cpu() -> u32 {
    core_affinity::get_core_ids().unwrap()[0].id as u32
}
