//! The implementation of the `xdpbench` command. It promises no Rust API, and exports only what its
//! tests, benchmarks and fuzz targets need.
//!
//! Data flows one way: flags → plan → trial → record → report. A module imports only from those
//! listed above it in docs/architecture.md.

pub mod boot;
mod campaign;
pub mod cli;
pub mod engine;
pub mod error;
pub mod host;
pub mod import;
pub mod measure;
pub mod packet;
pub mod peer;
pub mod record;
pub mod report;
pub mod sys;
mod tcp;
mod trial;
pub mod worker;

#[cfg(test)]
mod testing;
