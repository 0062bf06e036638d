//! Builds the sections of each report.

mod bars;
pub mod cases;
pub mod checks;
pub mod comparison;
pub mod cost;
mod curves;
mod details;
pub mod document;
pub mod history;
pub mod limits;
pub mod mitigations;
mod notes;
mod panel;
pub mod rfc2544;
pub mod scorecard;
pub mod sides;
pub mod variants;
