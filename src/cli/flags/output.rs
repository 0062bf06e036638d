//! The flags that say where a measuring command's output goes.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::tags::Tags;
use crate::cli::output::print;
use results::error::Result;
use results::units;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// Time between progress lines [default: 1]
    #[arg(long, value_name = "TIME", value_parser = units::parse_positive_time)]
    pub interval: Option<Duration>,
    /// Print the result as one JSON document
    #[arg(long)]
    pub json: bool,
    /// Print a line of JSON for each interval, then the result
    #[arg(long, conflicts_with = "json")]
    pub json_stream: bool,
    /// Show every figure and every note
    #[arg(long)]
    pub verbose: bool,
    /// Show only the result, and errors
    #[arg(long, conflicts_with = "verbose")]
    pub quiet: bool,
    /// Save the result as JSON
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// This system's name in reports [default: its kernel release]
    #[arg(long)]
    pub label: Option<String>,
    #[command(flatten)]
    pub tags: Tags,
    /// Sample the kernel, and show where its time went by function and by group
    #[arg(long)]
    pub profile: bool,
    /// Sample as suits a guest whose clock counts instructions.
    #[arg(long, hide = true, requires = "profile")]
    pub by_instructions: bool,
    /// Begin at this moment, in Unix seconds or as 2030-01-31T12:00:00Z, to start hosts together
    #[arg(long, value_name = "TIME", value_parser = moment, help_heading = "Duration")]
    pub start_at: Option<SystemTime>,
}

fn moment(text: &str) -> Result<SystemTime, String> {
    const YEAR_10000: f64 = 253_402_300_800.0;
    let seconds = text.parse().ok().filter(|seconds| (0.0..YEAR_10000).contains(seconds));
    let moment = seconds.map(|seconds| SystemTime::UNIX_EPOCH + Duration::from_secs_f64(seconds));
    moment
        .or_else(|| humantime::parse_rfc3339(text).ok())
        .ok_or_else(|| "write Unix seconds, or a time in UTC such as 2030-01-31T12:00:00Z".into())
}

impl Output {
    pub fn is_text(&self) -> bool {
        !self.json && !self.json_stream
    }

    /// With JSON on standard output, figures for people go to standard error.
    pub fn print(&self, text: &str, to_stdout: fn(&str) -> Result<()>) -> Result<()> {
        if self.is_text() {
            return to_stdout(text);
        } else if !self.quiet {
            text.lines().for_each(print::stderr);
        }
        Ok(())
    }
}
