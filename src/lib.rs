//! The implementation of the `xdpbench` command. It promises no Rust API. What it exports is for
//! its own tests, benchmarks and fuzz targets, and is hidden from the documentation.
//!
//! Data flows one way: flags → plan → runner → record → report. A module imports only from those
//! above it in docs/architecture.md, which `tests/layers.rs` checks.

#[doc(hidden)]
pub mod boot;
#[doc(hidden)]
pub mod cancel;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod control;
#[doc(hidden)]
pub mod engine;
mod experiment;
#[doc(hidden)]
pub mod host;
#[doc(hidden)]
pub mod iperf3;
#[doc(hidden)]
pub mod measure;
#[doc(hidden)]
pub mod packet;
#[doc(hidden)]
pub mod plan;
#[doc(hidden)]
pub mod procedure;
mod runner;
mod setup;
#[doc(hidden)]
pub mod sys;
mod worker;
#[doc(hidden)]
pub mod workload;

#[cfg(test)]
mod testing;
