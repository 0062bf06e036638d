//! The TCP workloads. Each is a [`lane::Lane`], and a [`crew::Crew`] of pinned workers steps them.

pub mod connect;
pub mod crew;
pub mod exchange;
pub mod framing;
mod hand;
pub mod lane;
pub mod pump;
pub mod tuning;
