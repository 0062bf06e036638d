//! Reading results: our own, iperf3's JSON, and the terminal text of iperf3 and iperf2.

mod both_ends;
mod connection;
mod counts;
mod decode;
mod dialect;
mod file;
mod headings;
mod invocation;
mod iperf2_text;
pub mod iperf3_defaults;
mod iperf3_json;
mod iperf3_text;
mod json;
mod lines;
mod log;
mod native;
mod recount;
mod row;
mod runs;
mod secrets;
mod to_run;
mod transfer;

pub use both_ends::join_ends;
pub use file::{Contents, MAX_BYTES, concatenate, read, read_with_warnings};
