//! The pool of pinned threads that every workload runs on, and the measuring of their CPU time.
//!
//! While packets flow, a worker never allocates, locks, logs or formats. It publishes its counters
//! once per batch into a cache line of its own, and another thread samples them.

pub(crate) mod counters;
pub(crate) mod idle;
pub(crate) mod meter;
pub(crate) mod poller;
pub(crate) mod pool;
pub(crate) mod user_time;
