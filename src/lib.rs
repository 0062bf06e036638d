//! The implementation of the `xdpbench` command. It promises no Rust API, and exports only what its
//! tests, benchmarks and fuzz targets need.
//!
//! Data flows one way: flags → plan → trial → record → report. A module imports only from those
//! listed above it in docs/architecture.md.

mod campaign;
pub mod cli;
pub mod engine;
pub mod error;
pub mod guest;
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

/// Property tests see the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(5301),
        failure_persistence: None,
        ..Default::default()
    }
}
