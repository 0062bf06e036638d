//! `xdpbench compare`

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::ExitCode;

use crate::cli::flags::regression::{Formats, NoVerdict, RegressionFlags};
use crate::cli::inputs::{self, Input};
use crate::cli::output::print;
use results::analysis::comparison::{self, Comparison, Options};
use results::analysis::series::{SystemResults, count_each};
use results::error::{Error, Result};
use results::report::export::mail;
use results::report::page;
use results::report::page::comparison::{answer, answer_last};
use results::text::printable;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  xdpbench compare before.json after.json
  xdpbench compare 6.1/ 6.12/ --threshold 5% --fail-on-regression
  xdpbench compare last-week/ tonight.json --strict --junit > checks.xml
  xdpbench compare variants.json          each variant or system against the first
  xdpbench compare mmsg.json xdp.json --ignore engine,rx_engine")]
pub struct Args {
    /// A result, an iperf3 or iperf2 log, or a folder of repeats; - is standard input
    base: PathBuf,
    /// What to compare with it
    new: Vec<PathBuf>,
    /// Match runs even if these parameters differ
    #[arg(long, value_name = "KEYS", value_delimiter = ',')]
    ignore: Vec<String>,
    #[command(flatten)]
    regression: RegressionFlags,
    #[command(flatten)]
    formats: Formats,
    /// Print a plain-text report of 72 columns, for a mailing list
    #[arg(long, group = "format")]
    mail: bool,
    /// Show every difference between the systems, and every profile
    #[arg(long)]
    verbose: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    compare_and_print(args).or_else(|failure| args.regression.without_verdict(failure))
}

fn compare_and_print(args: &Args) -> Result<ExitCode, NoVerdict> {
    let options = Options {
        ignored: args.ignore.iter().map(|key| key.replace('-', "_")).collect(),
        ..args.regression.options()
    };
    let paths: Vec<PathBuf> = [&args.base].into_iter().chain(&args.new).cloned().collect();
    // With a gate, every argument must load.
    let required =
        if args.regression.decides_status() || paths.len() == 2 { paths.len() } else { 1 };
    let inputs = inputs::load(&paths, required).map_err(|(index, error)| match index {
        0 => NoVerdict::SetUp(error),
        _ => NoVerdict::NewSide(error),
    })?;
    let base = &inputs[0];
    if args.regression.is_bisecting() && base.document.runs.iter().all(|run| run.metric.is_none()) {
        return Err(
            Error::new(format!("the base, {}, has no figure", printable(&base.name))).into()
        );
    }
    let comparison = match &inputs[..] {
        [_] if paths.len() > 1 => {
            let error = Error::new("only the base holds a run");
            return Err(error.remedy("name a result or a log to compare it with").into());
        }
        [input] => within(input, &options)?,
        inputs => across(inputs, &options)?,
    };
    // A lone argument holds both sides.
    let new_sides = if paths.len() == 1 { &inputs[..] } else { &inputs[1..] };
    let unreadable = new_sides.iter().flat_map(|input| &input.unreadable);
    let checks = args.regression.checks(&comparison).with_unreadable(unreadable);
    if args.mail && !comparison.comparisons.is_empty() {
        print::stdout(&mail::render(&comparison, &checks))?;
    } else {
        let page = || match args.formats.is_markdown() {
            true => page::comparison::page(&comparison, args.verbose),
            false => answer_last(&comparison, answer(&comparison), args.verbose),
        };
        args.formats.print("compare", &comparison, page, &checks, &args.regression.gate)?;
    }
    if comparison.comparisons.is_empty() {
        let error = Error::new("no two complete runs are alike, so nothing was compared");
        print::error(&error.remedy(
            "measure both sides with the same flags, or name what may differ with --ignore",
        ));
    }
    Ok(args.regression.status(&checks, !comparison.comparisons.is_empty()))
}

fn within(input: &Input, options: &Options) -> Result<Comparison> {
    if let Some(comparison) = comparison::of_variants(&input.document, options) {
        return Ok(comparison);
    }
    let systems = SystemResults::by_system(&input.document);
    if systems.len() < 2 {
        let cause = format!("{} holds one system and no variants", printable(&input.name));
        return Err(Error::usage(cause).remedy("name a second result to compare it with"));
    }
    Ok(comparison::with_first(&systems, options))
}

/// Whether the base's systems are one machine at several times: no other side has their labels, or
/// those are only the kernels' releases.
fn is_one_machine(sides: &[Vec<SystemResults<'_>>]) -> bool {
    let (base, others) = (&sides[0], &sides[1..]);
    let is_release = |results: &SystemResults<'_>| {
        results.home_systems().iter().all(|system| system.kernel.as_ref() == Some(&system.label))
    };
    let is_unknown = |new: &SystemResults<'_>| base.iter().all(|old| old.name != new.name);
    base.len() > 1
        && others.iter().all(|side| side.len() == 1)
        && (base.iter().all(is_release) || others.iter().flatten().all(is_unknown))
}

/// A base with one system is compared with every other system. With several, each is compared with
/// the systems that have its label.
fn across(inputs: &[Input], options: &Options) -> Result<Comparison> {
    let mut sides: Vec<_> =
        inputs.iter().map(|input| SystemResults::by_system(&input.document)).collect();
    if inputs[0].is_folder && is_one_machine(&sides) {
        sides[0] = vec![SystemResults::pooled(inputs[0].name.clone(), &inputs[0].document)];
    }

    let uses = count_each(sides.iter().flatten().map(|system| &system.name));
    let bases: HashMap<&String, usize> = sides[0].iter().map(|base| &base.name).zip(0..).collect();
    let mut systems = Vec::new();
    let mut pairs = Vec::new();
    for (place, (input, side)) in inputs.iter().zip(&sides).enumerate() {
        for system in side {
            let base = if sides[0].len() == 1 { Some(0) } else { bases.get(&system.name).copied() };
            pairs.extend(base.filter(|_| place > 0).map(|base| (base, systems.len())));
            systems.push_mut(system.clone()).name = match side.len() {
                1 if uses[&system.name] == 1 => system.name.clone(),
                1 => input.name.clone(),
                _ => format!("{} ({})", system.name, input.name),
            };
        }
    }
    if pairs.is_empty() {
        let names = Vec::from_iter(sides[0].iter().map(|base| base.name.as_str())).join(", ");
        let cause =
            format!("the base holds several systems ({names}), and no other has their labels");
        return Err(Error::new(printable(&cause)).remedy("give a base of one system"));
    }
    Ok(comparison::of_pairs(&systems, sides[0].len(), &pairs, options))
}
