//! `xdpbench report`

use std::cell::LazyCell;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use itertools::{Itertools, chain};
use serde::Serialize;
use serde_json::{Value, json};

use crate::cli::inputs;
use crate::cli::output::print;
use crate::cli::output::result_file::ResultFile;
use crate::host::machine::sudo;
use results::error::{Error, Result};
use results::record::Document;
use results::report::export::{csv, folded, trends};
use results::report::page::document;
use results::report::page::scorecard::Scorecard;
use results::report::render::{html, markdown, terminal};
use results::report::sections::Page;
use results::text::printable;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  xdpbench report result.json
  xdpbench report AWS=a.json Azure=b.json gcp/ --title VMs --html vms.html
  xdpbench report a=a.json b=b.json --price a=0.09 --price b=0.07 --scorecard
  xdpbench report before.json after.json --folded | flamegraph.pl > change.svg
  xdpbench report old-iperf3-logs.txt --csv > runs.csv")]
pub struct Args {
    /// Results, iperf3 or iperf2 logs, or folders of repeats; - is standard input. NAME=FILE
    /// gives a file's system another name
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
    /// Print the profiles as folded stacks for a flame graph; of two sides, for a differential one
    #[arg(long, group = "format")]
    folded: bool,
    /// Print Bencher's JSON, for its adapter json_v0
    #[arg(long, group = "format")]
    bencher: bool,
    /// Print Apache Otava's JSON, with an entry for each file
    #[arg(long, group = "format", conflicts_with_all = ["html", "svg", "title"])]
    otava: bool,
    /// Print the same as CSV, for which Otava can be told that lower is better
    #[arg(long, group = "format", conflicts_with_all = ["html", "svg", "title"])]
    otava_csv: bool,
    /// Also write a self-contained page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write each chart as an SVG file in this folder
    #[arg(long, value_name = "FOLDER")]
    svg: Option<PathBuf>,
    /// Only the systems and their scorecard, as text, or with --markdown or --csv
    #[arg(long, conflicts_with_all = ["json", "folded", "bencher", "otava", "otava_csv"])]
    scorecard: bool,
    /// A system's price per hour, in any one currency. It adds packets and bits for the money
    #[arg(long, value_name = "NAME=AMOUNT", value_parser = price)]
    #[arg(conflicts_with_all = ["folded", "bencher", "otava", "otava_csv"])]
    price: Vec<(String, f64)>,
    /// The report's title
    #[arg(long)]
    title: Option<String>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if args.otava {
        print::json(&trends::otava(inputs::history_entries(&args.files)?.0)?)?;
        return Ok(ExitCode::SUCCESS);
    } else if args.otava_csv {
        let (text, left_out) = trends::otava_csv(inputs::history_entries(&args.files)?.0)?;
        for file in left_out {
            print::message(
                "warning",
                &printable(&format!("{file} lacks a figure of the last result, and is left out")),
            );
        }
        return print::stdout(&text).map(|()| ExitCode::SUCCESS);
    }
    let document = inputs::merged(inputs::load(&args.files, 0).map_err(|(_, error)| error)?);
    let title = args.title.as_deref();
    let scorecard = Scorecard::of(&document, &args.price.iter().cloned().collect());
    check_prices(&args.price, &scorecard)?;
    if args.scorecard && scorecard.figures().is_none() {
        return Err(Error::new("these results have none of the scorecard's figures")
            .remedy("leave out --scorecard"));
    }
    let page = LazyCell::new(|| {
        let page = match args.scorecard {
            true => Page::from_iter(chain(scorecard.systems(), scorecard.figures())),
            false => document::page(&document, &scorecard),
        };
        Page { title: args.title.clone(), ..page }
    });
    if let Some(file) = &args.html {
        save_page(file, &html::render(&page))?;
    }
    if let Some(folder) = &args.svg {
        make_folder(folder)?;
        for (name, contents) in html::svg_files(&page) {
            ResultFile::check(&folder.join(name))?.save(&contents)?;
        }
    }
    if args.json {
        print::json(&WithScorecard {
            title,
            scorecard: json!(scorecard.rows),
            document: &document,
        })?;
    } else if args.folded {
        print::stdout(&folded::render(&document)?)?;
    } else if args.bencher {
        print::json(&trends::bencher(&document))?;
    } else if args.csv && args.scorecard {
        print::stdout(&csv::of_rows(scorecard.cells())?)?;
    } else if args.csv {
        print::stdout(&csv::render(&document)?)?;
    } else if args.markdown {
        print::stdout(&markdown::render(&page))?;
    } else {
        print::stdout(&terminal::render(&page))?;
    }
    Ok(ExitCode::SUCCESS)
}

#[derive(Serialize)]
struct WithScorecard<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    title: Option<&'a str>,
    scorecard: Value,
    #[serde(flatten)]
    document: &'a Document,
}

fn price(text: &str) -> Result<(String, f64), &'static str> {
    let (name, amount) =
        text.rsplit_once('=').ok_or("give it as NAME=AMOUNT, such as c7i=0.089")?;
    let amount = amount.parse().ok().filter(|amount| (1e-9..1e12).contains(amount));
    Ok((name.into(), amount.ok_or("the amount is a number above 0, with a point and no currency")?))
}

fn check_prices(prices: &[(String, f64)], scorecard: &Scorecard<'_>) -> Result<()> {
    let mut priced = prices.iter().map(|(name, _)| name);
    let names = Vec::from_iter(scorecard.rows.iter().map(|row| &row.system));
    let (cause, remedy) = if let Some(name) = priced.clone().duplicates().next() {
        (format!("--price {name} is given twice"), "give each system one price".into())
    } else if let Some(name) = priced.find(|name| !names.contains(name)) {
        let remedy =
            format!("name one of {}, or name a file's as NAME=FILE", names.iter().join(", "));
        (format!("--price {name} is of no system here"), remedy)
    } else {
        return Ok(());
    };
    Err(Error::usage(printable(&cause)).remedy(printable(&remedy)))
}

fn make_folder(folder: &Path) -> Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    let owner = sudo::owner_for(folder);
    let made = fs::create_dir(folder).and_then(|()| File::open(folder));
    made.map(|made| sudo::give(made, owner)).map_err(|error| {
        Error::new(format!("cannot make {}: {error}", folder.display()))
            .remedy("name a folder inside one that you may write to")
    })
}

/// Refuses to replace a result, as `--html *.json` would the first of them.
pub(super) fn save_page(page: &Path, contents: &str) -> Result<()> {
    let is_page = page.extension().is_some_and(|extension| extension == "html");
    if !is_page && page.is_file() && inputs::load(&[page.to_owned()], 1).is_ok() {
        let cause = format!("--html would overwrite the results in {}", page.display());
        return Err(Error::usage(cause).remedy("name the page, as in --html report.html"));
    }
    ResultFile::check(page)?.save(contents)
}
