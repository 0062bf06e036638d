//! What results show: their series, comparisons, history, and what limited them. It lays nothing out.

pub mod cause;
pub mod comparison;
pub mod differences;
pub mod figures;
pub mod history;
pub mod limits;
pub mod outcome;
pub mod precision;
pub mod profile_change;
pub mod scaling;
pub mod series;
pub mod workload;
