//! The flags that several commands share. Each means the same in all of them.

pub mod common;
pub mod flows;
pub mod guest;
pub mod output;
pub mod peer;
pub mod reboot;
pub mod regression;
pub mod tags;
pub mod target;
pub mod thresholds;
pub mod values;
pub mod workloads;
