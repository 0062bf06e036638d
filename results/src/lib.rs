//! xdpbench's results: the document, its statistics and analysis, and the reports. It needs no
//! Linux, and promises no Rust API.

pub mod analysis;
pub mod error;
pub mod framing;
pub mod import;
pub mod record;
pub mod report;
pub mod stats;
pub mod text;
pub mod units;

#[cfg(test)]
#[path = "../../src/testing.rs"]
mod testing;
