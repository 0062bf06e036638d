//! Differences between NIC drivers that the kernel has no interface to query.
//!
//! `table.rs` has the facts. `doctor`, the refusals, the ledger and docs/drivers.md all read them.

mod facts;
#[cfg(test)]
mod manual;
mod table;

pub use facts::*;
