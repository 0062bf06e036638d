//! The arithmetic of a measurement. Nothing here reads a clock or touches the system.

pub mod jitter;
pub mod pacer;
pub mod sequence;
pub mod settlement;
pub mod stats;
pub mod tally;
pub mod units;
