//! `compare` and `report`, through the built binary. The files in logs/ are as iperf wrote them.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod comparing;
mod exporting;
mod old_logs;
mod releases;
mod saved_files;
mod support;
