//! The arithmetic of a measurement. Nothing here reads a clock or touches the system.

pub(crate) mod blocks;
pub mod cadence;
pub(crate) mod cause;
pub(crate) mod changes;
pub mod counted;
pub mod delays;
pub(crate) mod framing;
pub(crate) mod jitter;
pub(crate) mod latency;
pub(crate) mod limits;
pub mod pacer;
pub mod pauses;
pub(crate) mod rfc2544;
pub(crate) mod search;
pub(crate) mod sequence;
pub mod settlement;
pub(crate) mod stats;
pub mod tally;
pub mod text;
pub mod units;
