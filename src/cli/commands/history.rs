//! `xdpbench history`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::SystemTime;

use super::report::save_page;
use crate::cli::flags::regression::{Formats, Gate};
use crate::cli::inputs;
use results::analysis::history::{History, Order};
use results::error::Result;
use results::report::page::checks::FAILURES;
use results::report::page::history;
use results::report::render::html;

#[derive(clap::Args)]
#[command(after_help = "\
Each file is one result, and each host has its own series. One bad result is no \
change, but a last one that is far worse than all before it is suspect.

Examples:
  sudo xdpbench suite --tag commit=3f2a1c9 -o nights/$(date +%F).json
  xdpbench history nights/ --html nights.html
  xdpbench history nights/ --fail-on-regression --recent 7 --junit > checks.xml")]
#[command(mut_arg("fail_on_regression", |arg| arg.help("Exit with 3 if a workload failed or was suspect last night, or within the --recent results became slower, went missing or fell back to another engine")))]
pub struct Args {
    /// A folder of results, or the results themselves
    #[arg(required = true, value_name = "FOLDER")]
    paths: Vec<PathBuf>,
    /// Judge only changes among this many of the last results
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = recent)]
    recent: usize,
    /// Put the results in order of time, of their files' names, or of a tag's values
    #[arg(long, value_name = "time|name|tag:KEY", default_value = "time")]
    order: Order,
    #[command(flatten)]
    gate: Gate,
    #[command(flatten)]
    formats: Formats,
    /// Also write a self-contained page, with each figure's changes marked
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

fn recent(text: &str) -> Result<usize, &'static str> {
    let count = text.parse().ok().filter(|&count| count >= 2);
    count.ok_or("write a number of 2 or more, as one bad result is no change")
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let (entries, unreadable) = inputs::history_entries(&args.paths)?;
    let history = History::of(
        args.order.sort(entries, SystemTime::now())?,
        args.gate.threshold(),
        args.recent,
    );
    let checks = args.gate.apply(history::checks(&history).with_unreadable(&unreadable));
    if let Some(file) = &args.html {
        let mut page = history::page(&history).led_by(checks.summary());
        page.title = Some("xdpbench history".into());
        page.add_list(FAILURES, checks.failures());
        save_page(file, &html::render(&page))?;
    }
    args.formats.print("history", &history, || history::page(&history), &checks, &args.gate)?;
    Ok(args.gate.status(&checks))
}
