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
use results::text::printable;

const EXAMPLES: &str = "\
Examples:
  xdpbench compare before.json after.json
  xdpbench compare 6.1/ 6.12/ --threshold 5% --fail-on-regression
  xdpbench compare last-week/ tonight.json --strict --junit > checks.xml
  xdpbench compare variants.json          each variant, or each system, against the first
  xdpbench compare mmsg.json xdp.json --ignore engine,rx_engine";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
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
    let inputs = inputs::load_each(&paths, required).map_err(|(index, error)| match index {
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
        args.formats.print(
            "compare",
            &comparison,
            || page::comparison::page(&comparison),
            &checks,
            &args.regression.gate,
        )?;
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

/// Whether the base's systems are one machine on several nights: no other side has their labels, or
/// those are only the kernels' releases.
fn are_nights(sides: &[Vec<SystemResults<'_>>]) -> bool {
    let (base, others) = (&sides[0], &sides[1..]);
    let is_release = |it: &SystemResults<'_>| {
        it.home_systems().iter().all(|it| it.kernel.as_ref() == Some(&it.label))
    };
    let is_unknown = |new: &SystemResults<'_>| base.iter().all(|night| night.name != new.name);
    base.len() > 1
        && others.iter().all(|side| side.len() == 1)
        && (base.iter().all(is_release) || others.iter().flatten().all(is_unknown))
}

/// A base with one system is compared with every other system. With several, each is compared with
/// the systems that have its label.
fn across(inputs: &[Input], options: &Options) -> Result<Comparison> {
    let mut sides: Vec<_> =
        inputs.iter().map(|input| SystemResults::by_system(&input.document)).collect();
    if inputs[0].is_folder && are_nights(&sides) {
        sides[0] = vec![SystemResults::pooled(inputs[0].name.clone(), &inputs[0].document)];
    }

    let uses = count_each(sides.iter().flatten().map(|subject| &subject.name));
    let bases: HashMap<&String, usize> = sides[0].iter().map(|base| &base.name).zip(0..).collect();
    let mut subjects = Vec::new();
    let mut pairs = Vec::new();
    for (place, (input, side)) in inputs.iter().zip(&sides).enumerate() {
        for subject in side {
            let base =
                if sides[0].len() == 1 { Some(0) } else { bases.get(&subject.name).copied() };
            pairs.extend(base.filter(|_| place > 0).map(|base| (base, subjects.len())));
            let is_unique = uses[&subject.name] == 1;
            let name = match side.len() {
                1 if is_unique => subject.name.clone(),
                1 => input.name.clone(),
                _ => format!("{} ({})", subject.name, input.name),
            };
            let mut subject = subject.clone();
            subject.name = name;
            subjects.push(subject);
        }
    }
    if pairs.is_empty() {
        let names = Vec::from_iter(sides[0].iter().map(|base| base.name.as_str())).join(", ");
        let cause =
            format!("the base holds several systems ({names}), and no other has their labels");
        return Err(Error::new(printable(&cause)).remedy("give a base of one system"));
    }
    Ok(comparison::of_pairs(&subjects, sides[0].len(), &pairs, options))
}
