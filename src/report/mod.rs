//! Results as people read them. Everything here reads records only, and returns text.

pub mod comparison;
pub mod comparison_text;
pub mod cost;
pub mod csv;
pub mod differences;
mod figures;
pub mod html;
pub mod iperf3;
mod latency;
pub mod live;
pub mod markdown;
pub mod operation_cost;
mod overview;
pub mod profile_shift;
mod search;
pub mod series;
pub mod sides;
pub mod summary;
mod table;
pub mod terminal;
pub mod text;
pub mod workload;
