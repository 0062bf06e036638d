//! Results as people read them. Everything here reads records only, and returns text.

pub(crate) mod bill;
pub mod cases;
pub mod comparison;
pub mod comparison_text;
pub(crate) mod cost;
pub mod csv;
mod curves;
pub(crate) mod differences;
mod figures;
pub mod html;
mod latency;
pub mod layout;
pub mod limits;
pub(crate) mod live;
pub mod markdown;
mod notes;
mod overview;
pub(crate) mod profile_shift;
mod scaling;
pub(crate) mod scorecard;
mod search;
pub(crate) mod series;
pub(crate) mod sides;
pub mod summary;
mod table;
pub mod terminal;
pub(crate) mod workload;
