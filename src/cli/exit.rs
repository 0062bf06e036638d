//! The exit statuses. Scripts depend on them.

use std::env;
use std::process::ExitCode;

use crate::sys::signal;
use results::error::BAD_USAGE;

pub const FAILED: u8 = 1;
pub const BELOW_THRESHOLD: u8 = 3;

/// What `git bisect run` takes for "bad", for "cannot be tested" and for "stop".
pub const BISECT_BAD: u8 = 1;
pub const BISECT_SKIP: u8 = 125;
const BISECT_STOP: u8 = 128;

/// The status for a failure. To `git bisect run` the usual ones would say "bad", even where the
/// command line could not be parsed.
pub fn failure(is_usage: bool) -> ExitCode {
    let is_bisecting = env::args_os().any(|word| word.as_encoded_bytes().starts_with(b"--bisect"));
    ExitCode::from(match (is_bisecting, is_usage) {
        (true, _) => BISECT_STOP,
        (false, true) => BAD_USAGE,
        (false, false) => FAILED,
    })
}

/// The status for a command that a signal has cut short, if one has come.
pub fn interrupted() -> Option<ExitCode> {
    signal::CANCEL.signal().map(|signal| ExitCode::from(128 + signal as u8))
}
