//! `xdpbench report`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use crate::cli::inputs;
use crate::cli::output::print;
use crate::cli::output::result_file::ResultFile;
use crate::error::{Error, Result};
use crate::report::{csv, html, markdown, terminal};

const EXAMPLES: &str = "\
Examples:
  xdpbench report result.json
  xdpbench report aws.json azure.json gcp/ --html clouds.html
  xdpbench report old-iperf3-logs.txt --csv > runs.csv";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Results, iperf3 or iperf2 logs, or folders of repeats; - is standard input
    #[arg(required = true, value_name = "FILES")]
    files: Vec<PathBuf>,
    /// Print CSV, one row per run
    #[arg(long, group = "format")]
    csv: bool,
    /// Print Markdown tables
    #[arg(long, group = "format")]
    markdown: bool,
    /// Print the runs as one result document
    #[arg(long, group = "format")]
    json: bool,
    /// Also write a self-contained page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let document = inputs::merged(inputs::load(&args.files, 0)?);
    if let Some(page) = &args.html {
        refuse_to_replace_a_result(page)?;
        ResultFile::check(page)?.save(&html::render(&document))?;
    }
    if args.json {
        print::json(&document)?;
    } else if args.csv {
        print::stdout(&csv::render(&document)?)?;
    } else if args.markdown {
        print::stdout(&markdown::render(&document))?;
    } else {
        print::stdout(&terminal::render(&document))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// `report --html *.json` would otherwise write over the first of them.
fn refuse_to_replace_a_result(page: &Path) -> Result<()> {
    let is_page = page.extension().is_some_and(|extension| extension == "html");
    if !is_page && page.is_file() && inputs::load(&[page.to_owned()], 1).is_ok() {
        let cause = format!("--html would overwrite the results in {}", page.display());
        return Err(Error::usage(cause).remedy("name the page, as in --html report.html"));
    }
    Ok(())
}
