//! One trial: a plan, its ends, and the thread that runs and samples them.

mod apart;
pub mod cost;
pub mod drive;
mod duplex;
pub mod ends;
mod flight;
mod intervals;
pub mod iperf3;
mod ledger;
pub mod listener;
mod outcomes;
pub mod plan;
mod profiling;
pub mod receiving;
pub mod reflecting;
pub mod requesting;
pub mod sending;
mod shortfall;
pub mod tcp;
