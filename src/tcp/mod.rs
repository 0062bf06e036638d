//! The TCP workloads. Each is a [`lane::Lane`], and a [`crew::Crew`] of pinned workers steps them.

pub mod crew;
pub mod lane;
pub mod pump;
pub mod tuning;
