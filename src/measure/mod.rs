//! The arithmetic of a measurement. Nothing here reads a clock or touches the system.

pub mod stats;
pub mod units;
