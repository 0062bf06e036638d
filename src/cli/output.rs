//! Writing to standard output and standard error.

use std::io::{self, ErrorKind, Write};

use serde::Serialize;

use crate::error::{Context, Error, Result};
use crate::measure::text::printable;

/// A reader that has left, as `head` does, is no failure.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("writing to standard output"),
    }
}

pub fn json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(value).context("writing JSON")? + "\n")
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(&json(value)?)
}

pub fn print_error(error: &Error) {
    eprint(&format!("error: {error}"));
}

/// A line on standard error. With that gone there is nobody left to tell.
pub fn eprint(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}
