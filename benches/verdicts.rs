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

pub fn measure(rounds: usize, is_busy: bool) -> Result<()> {
    let bench = Bench { host: Host::new()?, folder: tempfile::tempdir()? };
    let (_, calibration) = bench.setups(&[0, CALIBRATING_RULES], "--time-limit 8")?;
    let per_rule = (number(&calibration[0], "/ratio").recip() - 1.0) / CALIBRATING_RULES as f64;
    let [one_percent, a_fifth] =
        [0.01, 0.25].map(|more_time| (more_time / per_rule).round() as usize);
    let slow_host = Host::new()?;
    slow_host.run(&bench.rules(a_fifth)?)?;
    bench.host.run(&bench.rules(0)?)?;

    let (mut precise, mut planted, mut identical, mut tables) = (vec![], vec![], vec![], vec![]);
    for round in 0..rounds {
        eprint!("round {} of {rounds}\r", round + 1);
        let _others = bed::spells(is_busy)?;
        let flags = if is_busy && round >= DEFAULT_ROUNDS { "--precision 0.5%" } else { "" };
        let (seconds, rows) = bench.setups(&[0, 0, one_percent], flags)?;
        let margin = |row| 50.0 * (number(row, "/interval/1") - number(row, "/interval/0"));
        let widest = rows.iter().map(margin).fold(0.0, f64::max);
        precise.extend(flags.is_empty().then_some((widest, seconds)));
        identical.push(holds_one(&rows[0]));
        planted.push(rows[1].clone());
        for _ in 0..SHORT_COMPARISONS {
            identical.push(holds_one(&bench.setups(&[0, 0], "--time-limit 3")?.1[0]));
        }
        let host = [&bench.host, &slow_host][round % 2];
        tables.push(loopback(host, &format!("-o {}", bench.file(round)))?);
    }

    // Results with the same rules lie an even number of rounds apart.
    let between = |[base, new]: [usize; 2]| {
        bench.compare(&format!("{} {}", bench.file(base), bench.file(new)))
    };
    let alike = (0..rounds).array_combinations().filter(|[base, new]| (new - base) % 2 == 0);
    let alike = alike.map(between).collect::<Result<Vec<_>>>()?;
    let unlike = (0..rounds).step_by(2).map(|base| [base, (base + 3) % (rounds / 2 * 2)]);
    let unlike = unlike.map(between).collect::<Result<Vec<_>>>()?;
    let has = |rows: &[Value], verdict: &str| rows.iter().any(|row| row["verdict"] == verdict);
    let cost = |rows: Vec<&Value>| {
        100.0 * (1.0 - median(&Vec::from_iter(rows.into_iter().map(|row| number(row, "/ratio")))))
    };
    let (margins, seconds): (Vec<_>, Vec<_>) = precise.into_iter().unzip();
    println!("| Measure | Result |\n|---|---|");
    println!("| Three setups, median | ± {:.2}% in {:.0} s |", median(&margins), median(&seconds));
    println!("| The interval of identical sides holds 1 | {} |", share(identical));
    println!(
        "| A planted 1% is found | {}, at a median of {:.2}% |",
        share(planted.iter().map(|row| row["verdict"] == "slower")),
        cost(planted.iter().collect())
    );
    println!("| A default `loopback`, median | {:.1} s |", median(&tables));
    println!(
        "| Two of those: any false verdict | {} |",
        share(alike.iter().map(|rows| has(rows, "slower") || has(rows, "faster")))
    );
    println!(
        "| The same with a planted 20% on `lo` with `send`: found | {}, at a median of {:.0}% |",
        share(unlike.iter().map(|rows| has(rows, "slower"))),
        cost(unlike.iter().map(|rows| &rows[0]).collect())
    );
    Ok(())
}
