//! One trial: a plan, its ends, and the thread that runs and samples them.

pub mod drive;
mod duplex;
pub mod ends;
mod intervals;
mod ledger;
pub mod listener;
pub mod plan;
pub mod receiving;
pub mod reflecting;
pub mod requesting;
pub mod sending;
mod shortfall;
