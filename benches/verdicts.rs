//! Intervals and verdicts on known answers: a side against itself, and a planted change.
//!
//! The planted work is firewall rules that match nothing, as many as cost the share that is wanted.

use std::time::Instant;

use anyhow::{Context, Result};
use itertools::Itertools;
use serde_json::Value;
use tempfile::TempDir;

use crate::bed::{self, Host};
use crate::rounds::median;

/// Enough rules for their cost to be measured to a few percent.
const CALIBRATING_RULES: usize = 200;
/// Further comparisons of identical sides in each round, which stop at a time limit.
const SHORT_COMPARISONS: usize = 4;
/// On a busy machine, the rounds after these ask for less precision, to save time.
const DEFAULT_ROUNDS: usize = 5;
/// Results that are compared lie so many invocations apart, which is over two minutes.
const LEAST_APART: usize = 8;

struct Bench {
    host: Host,
    folder: TempDir,
}

impl Bench {
    fn file(&self, name: impl ToString) -> String {
        self.folder.path().join(name.to_string()).display().to_string()
    }

    /// The command that installs one rule, and `more` of them.
    fn rules(&self, more: usize) -> Result<String> {
        let (file, rules) =
            (self.file(format!("{more}.nft")), "meta mark 1 drop\n".repeat(1 + more));
        let chain = format!("chain out {{ type filter hook output priority 0\n{rules}}}");
        std::fs::write(&file, format!("table ip planted {{\n{chain}\n}}\n"))?;
        Ok(format!("nft -f {file}"))
    }

    fn compare(&self, arguments: &str) -> Result<Vec<Value>> {
        let found: Value =
            serde_json::from_str(&self.host.run(&format!("xdpbench compare {arguments} --json"))?)?;
        found["comparisons"].as_array().cloned().context("no comparison")
    }

    /// The seconds that a comparison takes, and its rows. Each side has this many more rules.
    fn setups(&self, sides: &[usize], flags: &str) -> Result<(f64, Vec<Value>)> {
        let setup = |(&more, name)| Ok(format!("--setup '{name}={}'", self.rules(more)?));
        let setups = sides.iter().zip('a'..).map(setup).collect::<Result<Vec<_>>>()?.join(" ");
        let file = self.file("setups");
        let seconds = loopback(&self.host, &format!("{setups} {flags} -o {file}"))?;
        Ok((seconds, self.compare(&format!("{file} --threshold 0.5%"))?))
    }
}

fn loopback(host: &Host, flags: &str) -> Result<f64> {
    let started = Instant::now();
    host.run(&format!("xdpbench loopback --quiet {flags}"))?;
    Ok(started.elapsed().as_secs_f64())
}

fn number(row: &Value, pointer: &str) -> f64 {
    row.pointer(pointer).and_then(Value::as_f64).unwrap_or(f64::NAN)
}

fn holds_one(row: &Value) -> bool {
    (number(row, "/interval/0")..=number(row, "/interval/1")).contains(&1.0)
}

fn share(answers: impl IntoIterator<Item = bool>) -> String {
    let answers = Vec::from_iter(answers);
    format!("{} of {}", answers.iter().filter(|&&is_true| is_true).count(), answers.len())
}

impl Bench {
    /// Also returns the number of rules that add all of a packet's time again.
    fn calibrated() -> Result<(Self, f64)> {
        let bench = Self { host: Host::new()?, folder: tempfile::tempdir()? };
        let (_, rows) = bench.setups(&[0, CALIBRATING_RULES], "--time-limit 8")?;
        Ok((bench, CALIBRATING_RULES as f64 / (number(&rows[0], "/ratio").recip() - 1.0)))
    }
}

fn cost<'a>(rows: impl Iterator<Item = &'a Value>) -> f64 {
    100.0 * (1.0 - median(&Vec::from_iter(rows.map(|row| number(row, "/ratio")))))
}

/// Sides that take turns.
pub fn of_setups(rounds: usize, is_busy: bool) -> Result<()> {
    let (bench, doubling) = Bench::calibrated()?;
    let (mut precise, mut planted, mut identical) = (vec![], vec![], vec![]);
    for round in 0..rounds {
        eprint!("round {} of {rounds}\r", round + 1);
        let _others = bed::spells(is_busy)?;
        let flags = if is_busy && round >= DEFAULT_ROUNDS { "--precision 0.5%" } else { "" };
        let (seconds, rows) = bench.setups(&[0, 0, (0.01 * doubling).round() as usize], flags)?;
        let margin = |row| 50.0 * (number(row, "/interval/1") - number(row, "/interval/0"));
        let widest = rows.iter().map(margin).fold(0.0, f64::max);
        precise.extend(flags.is_empty().then_some((widest, seconds)));
        identical.push(holds_one(&rows[0]));
        planted.push(rows[1].clone());
        for _ in 0..SHORT_COMPARISONS {
            identical.push(holds_one(&bench.setups(&[0, 0], "--time-limit 3")?.1[0]));
        }
    }
    let (margins, seconds): (Vec<_>, Vec<_>) = precise.into_iter().unzip();
    let found = share(planted.iter().map(|row| row["verdict"] == "slower"));
    println!("| Measure | Result |\n|---|---|");
    println!("| Three setups, median | ± {:.2}% in {:.0} s |", median(&margins), median(&seconds));
    println!("| The interval of identical sides holds 1 | {} |", share(identical));
    println!("| A planted 1% is found | {found}, at a median of {:.2}% |", cost(planted.iter()));
    Ok(())
}

/// Default results from different times. Every second one has the planted work.
pub fn of_invocations(rounds: usize, is_busy: bool) -> Result<()> {
    let (bench, doubling) = Bench::calibrated()?;
    let hosts = [Host::new()?, Host::new()?];
    for (host, more) in hosts.iter().zip([0, (0.25 * doubling).round() as usize]) {
        host.run(&bench.rules(more)?)?;
    }
    let invoke = |round: usize| {
        let _others = bed::spells(is_busy)?;
        loopback(&hosts[round % 2], &format!("-o {}", bench.file(round)))
    };
    let seconds = (0..rounds).map(invoke).collect::<Result<Vec<_>>>()?;

    let between = |[base, new]: [usize; 2]| {
        bench.compare(&format!("{} {}", bench.file(base), bench.file(new)))
    };
    let apart = (0..rounds).array_combinations().filter(|[base, new]| new - base >= LEAST_APART);
    let alike = apart.filter(|[base, new]| (new - base) % 2 == 0).map(between);
    let unlike = (0..rounds)
        .step_by(2)
        .map(|base| between([base, (base + LEAST_APART + 1) % (rounds / 2 * 2)]));
    let (alike, unlike) = (alike.collect::<Result<Vec<_>>>()?, unlike.collect::<Result<Vec<_>>>()?);
    let has = |rows: &[Value], verdict: &str| rows.iter().any(|row| row["verdict"] == verdict);
    let wrong = share(alike.iter().map(|rows| has(rows, "slower") || has(rows, "faster")));
    let found = share(unlike.iter().map(|rows| has(rows, "slower")));
    let planted = cost(unlike.iter().map(|rows| &rows[0]));
    println!("| Measure | Result |\n|---|---|");
    println!("| A default `loopback`, median | {:.1} s |", median(&seconds));
    println!("| Two of those, minutes apart: any false verdict | {wrong} |");
    println!(
        "| A planted 20% on `lo` with `send` is found | {found}, at a median of {planted:.0}% |"
    );
    Ok(())
}
