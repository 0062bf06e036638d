//! The exit statuses. Scripts depend on them.

use std::process::ExitCode;

use crate::sys::signal;

pub const FAILED: u8 = 1;
pub const BAD_USAGE: u8 = 2;
pub const BELOW_THRESHOLD: u8 = 3;

/// The status for a command that a signal has cut short, if one has come.
pub fn interrupted() -> Option<ExitCode> {
    signal::received().map(|signal| ExitCode::from(128 + signal as u8))
}
