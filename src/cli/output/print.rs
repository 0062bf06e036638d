//! Writing to standard output and standard error.

use std::io::{self, ErrorKind, Write};

use serde::Serialize;

use crate::error::{Context, Error, Result};
use crate::measure::text::printable;

/// A reader that has left, as `head` does, is no failure.
pub fn stdout(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("writing to standard output"),
    }
}

pub fn to_json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(value).context("writing JSON")? + "\n")
}

pub fn json(value: &impl Serialize) -> Result<()> {
    stdout(&to_json(value)?)
}

pub fn error(error: &Error) {
    stderr(&format!("error: {error}"));
}

/// A line on standard error. A failure to write it is ignored, as it could not be reported.
pub fn stderr(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}
