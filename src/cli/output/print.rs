//! Writing to standard output and standard error.

use std::env;
use std::io::{self, ErrorKind, Write};

use console::{Color, Term, style};
use serde::Serialize;

use results::error::{Context, Error, Result};
use results::report::layout;
use results::text::printable;

/// A reader that has left, as `head` does, is no failure.
pub fn stdout(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("writing to standard output"),
    }
}

/// Fits tables and text to `COLUMNS`, or else to the terminal on standard output.
pub fn fit_to_terminal() {
    layout::set_width(columns(&Term::stdout()).unwrap_or(layout::DEFAULT_WIDTH));
}

fn columns(terminal: &Term) -> Option<usize> {
    let given =
        env::var("COLUMNS").ok().and_then(|text| text.parse().ok()).filter(|&columns| columns > 0);
    given.or_else(|| terminal.size_checked().map(|(_, columns)| columns.into()))
}

/// Text for people, on standard output.
pub fn text(text: &str) -> Result<()> {
    stdout(&layout::wrap(text))
}

/// The same, so that it stands out.
pub fn answer(text: &str) -> Result<()> {
    let line = |line: &str| {
        format!("{}\n", style(line).bold().green().force_styling(has_colour(&Term::stdout())))
    };
    stdout(&String::from_iter(layout::wrap(text).lines().map(line)))
}

fn has_colour(terminal: &Term) -> bool {
    let is_refused = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
        || env::var_os("TERM").is_some_and(|name| name == "dumb");
    terminal.is_term() && !is_refused
}

pub fn to_json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(value).context("writing JSON")? + "\n")
}

pub fn json(value: &impl Serialize) -> Result<()> {
    stdout(&to_json(value)?)
}

pub fn json_line(value: &impl Serialize) -> Result<()> {
    stdout(&(serde_json::to_string(value).context("writing JSON")? + "\n"))
}

pub fn error(error: &Error) {
    message("error", &error.to_string());
}

/// A line on standard error that begins with `kind`, such as `note`.
pub fn message(kind: &str, text: &str) {
    let terminal = Term::stderr();
    let line = printable(&format!("{kind}: {text}"));
    let is_error = kind == "error";
    // A script looks for an error's words, so in a log it stays on one line.
    let line = if is_error && !terminal.is_term() { line } else { fitted(&line) };
    let colour = if is_error { Color::Red } else { Color::Yellow };
    let shown = style(kind).bold().fg(colour).force_styling(has_colour(&terminal));
    write_line(&line.replacen(kind, &shown.to_string(), 1));
}

/// A line on standard error, wrapped where the width is known.
pub fn stderr(line: &str) {
    write_line(&fitted(&printable(line)));
}

/// The same, for text whose form is promised.
pub fn stderr_verbatim(line: &str) {
    write_line(&printable(line));
}

pub fn fitted(text: &str) -> String {
    columns(&Term::stderr()).map_or_else(|| text.into(), |columns| layout::wrap_to(text, columns))
}

/// A failure is ignored, as it could not be reported.
fn write_line(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}
