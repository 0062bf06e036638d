//! Intervals and verdicts on known answers: a side against itself, and a planted change.

use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::bed::Host;
use crate::rounds::median;

/// Takes a core for about a second, and leaves it for as long.
const SPELLS: &str = "bash -c 'while :; do timeout 0.$((RANDOM % 5 + 5)) sh -c \"while :; do :; done\"; \
                      sleep 0.$((RANDOM % 5 + 5)); done'";
const SETUPS: &str = "--setup none= --setup same= --setup 'pfifo=tc qdisc add dev lo root pfifo'";
/// The factor by which a planted change lowers every rate of a saved result.
const PLANTED: f64 = 0.8;

pub fn measure(rounds: usize, is_busy: bool) -> Result<()> {
    let host = Host::new()?;
    let _others: Vec<_> =
        (0..if is_busy { 2 } else { 0 }).map(|_| host.spawn(SPELLS)).collect::<Result<_>>()?;
    let folder = tempfile::tempdir()?;
    let file = |name: &str| folder.path().join(name).display().to_string();
    let rows = |files: &str| -> Result<Vec<Value>> {
        let found: Value =
            serde_json::from_str(&host.run(&format!("xdpbench compare {files} --json"))?)?;
        found["comparisons"].as_array().cloned().context("no comparison")
    };
    let timed = |arguments: String| {
        let started = Instant::now();
        host.run(&format!("xdpbench loopback --quiet {arguments}"))?;
        anyhow::Ok(started.elapsed().as_secs_f64())
    };

    let (mut seconds, mut margins, mut held, mut table_seconds) = (vec![], vec![], 0, vec![]);
    for round in 0..rounds {
        eprint!("round {} of {rounds}\r", round + 1);
        seconds.push(timed(format!("{SETUPS} -o {}", file("setups")))?);
        let interval =
            |row: &Value| [0, 1].map(|end| row["interval"][end].as_f64().unwrap_or(f64::NAN));
        let intervals = Vec::from_iter(rows(&file("setups"))?.iter().map(interval));
        margins.push(intervals.iter().map(|[low, high]| 50.0 * (high - low)).fold(0.0, f64::max));
        held += usize::from((intervals[0][0]..=intervals[0][1]).contains(&1.0));
        table_seconds.push(timed(format!("-o {}", file(&round.to_string())))?);
    }

    let (mut false_verdicts, mut found) = (0, 0);
    for round in 1..rounds {
        let [base, new] = [round - 1, round].map(|round| file(&round.to_string()));
        let is_verdict = |row: &Value| row["verdict"] == "slower" || row["verdict"] == "faster";
        false_verdicts += usize::from(rows(&format!("{base} {new}"))?.iter().any(is_verdict));
        std::fs::write(file("planted"), planted(&std::fs::read(&new)?)?.to_string())?;
        let changed = rows(&format!("{base} {}", file("planted")))?;
        found += usize::from(changed.iter().any(|row| row["verdict"] == "slower"));
    }
    let pairs = rounds - 1;
    println!("| Measure | Result |\n|---|---|");
    println!("| Three setups, median | ± {:.2}% in {:.0} s |", median(&margins), median(&seconds));
    println!("| The interval of identical sides holds 1 | {held} of {rounds} |");
    println!("| A default `loopback`, median | {:.1} s |", median(&table_seconds));
    println!("| Two of those: any false verdict | {false_verdicts} of {pairs} |");
    println!("| The same with a fifth taken off one's saved rates: found | {found} of {pairs} |");
    Ok(())
}

fn planted(saved: &[u8]) -> Result<Value> {
    let mut result: Value = serde_json::from_slice(saved)?;
    for run in result["runs"].as_array_mut().context("no runs")? {
        for key in ["/metric/value", "/slices/undisturbed_pps"] {
            if let Some(rate) = run.pointer_mut(key) {
                *rate = rate.as_f64().map(|rate| PLANTED * rate).into();
            }
        }
    }
    Ok(result)
}
