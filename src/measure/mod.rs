//! The arithmetic of a measurement. Nothing here reads a clock or touches the system.

pub mod cadence;
pub(crate) mod jitter;
pub(crate) mod latency;
pub(crate) mod lateness;
pub mod pacer;
pub(crate) mod rfc2544;
pub(crate) mod search;
pub mod settlement;
pub mod tally;
