//! Reading results: our own, iperf3's JSON, and the terminal text of iperf3 and iperf2.

mod counts;
mod decode;
mod file;
mod headings;
mod invocation;
mod iperf2_text;
mod iperf3_json;
mod iperf3_text;
mod json;
mod log;
mod native;
mod pattern;
mod row;
mod transfer;

pub use file::{MAX_BYTES, read};
