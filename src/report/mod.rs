//! Results as people read them. Everything here reads records only, and returns text.

pub(crate) mod bill;
pub(crate) mod cases;
pub mod comparison;
pub mod comparison_text;
pub(crate) mod cost;
pub mod csv;
pub(crate) mod differences;
mod figures;
pub mod html;
mod latency;
pub(crate) mod live;
pub mod markdown;
mod overview;
pub(crate) mod profile_shift;
mod scaling;
mod search;
pub(crate) mod series;
pub(crate) mod sides;
pub mod summary;
mod table;
pub mod terminal;
pub(crate) mod workload;
