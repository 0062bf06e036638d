//! `compare` and `report`, through the built binary.
//!
//! The `.txt` files in logs/, and those named `iperf-*` or `lossy-*`, are as iperf wrote them. The
//! others are typed in its layout, with invented figures.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod answering;
mod bad_parts;
mod comparing;
mod exporting;
mod gating;
mod history;
mod old_logs;
mod other_tools;
mod pasted_logs;
mod releases;
mod saved_files;
mod scorecard;
mod secrets;
mod support;
