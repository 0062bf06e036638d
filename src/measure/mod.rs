//! The arithmetic of a measurement. Nothing here reads a clock or touches the system.

pub mod jitter;
pub mod latency;
pub mod pacer;
pub mod search;
pub mod sequence;
pub mod settlement;
pub mod stats;
pub mod tally;
pub mod units;
