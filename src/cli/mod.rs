//! The command line: one file per command.

mod compare;
mod inputs;
mod output;
mod report;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(version)]
enum Command {
    /// Did it change, by how much, and where?
    Compare(compare::Args),
    /// Any number of results as a table, CSV, Markdown or one HTML page
    Report(report::Args),
}

pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Compare(args) => compare::run(&args),
        Command::Report(args) => report::run(&args),
    };
    outcome.unwrap_or_else(|error| {
        output::complain(&error);
        ExitCode::from(if error.is_usage { 2 } else { 1 })
    })
}
