//! What NIC drivers do differently, where the kernel has no way to ask.
//!
//! `table.rs` has the facts. `doctor`, the refusals, the ledger and docs/drivers.md all read them.

mod facts;
#[cfg(test)]
mod manual;
mod table;

pub use facts::*;
