//! Measures contenders in alternation, and compares them round by round.
//!
//! A shared machine's speed drifts from second to second, so only neighbours in time are compared.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use results::stats;
use results::units::si;
use xdpbench::procedure::scheduler::{self, Scheduler};

pub type Contender<'a, T> = (&'static str, &'a dyn Fn() -> Result<T>);

/// Each contender's figure in each round.
pub struct Rounds(BTreeMap<&'static str, Vec<f64>>);

impl Rounds {
    /// Measures each contender once a round.
    pub fn run(rounds: usize, unit: &str, contenders: &[Contender<'_, f64>]) -> Result<Self> {
        Self::settle(rounds, unit, contenders, Ok)
    }

    /// Starts each contender once a round, and has `measure` turn them all into their figures.
    pub fn settle<T>(
        rounds: usize,
        unit: &str,
        contenders: &[Contender<'_, T>],
        measure: impl Fn(Vec<T>) -> Result<Vec<f64>>,
    ) -> Result<Self> {
        let mut figures = BTreeMap::<_, Vec<f64>>::new();
        let mut scheduler =
            Scheduler::new(scheduler::Rounds::Exactly(rounds as u32), fastrand::u32(..));
        for round in 1..=rounds {
            eprint!("round {round} of {rounds}\r");
            let order = scheduler.order(contenders.len());
            let order = Vec::from_iter(order.into_iter().map(|index| contenders[index]));
            let started = order.iter().map(|(name, start)| start().context(*name));
            for ((name, _), figure) in order.iter().zip(measure(started.collect::<Result<_>>()?)?) {
                figures.entry(*name).or_default().push(figure);
            }
        }
        println!("| Contender | Median of {rounds} |\n|---|---|");
        for (name, _) in contenders {
            println!("| {name} | {} |", si(median(&figures[name]), unit));
        }
        println!("\n| Ratio | Median | 95% interval | Target |\n|---|---|---|---|");
        Ok(Self(figures))
    }

    /// The one of `names` with the highest median.
    pub fn best<'a>(&self, names: &[&'a str]) -> &'a str {
        let of = |name: &str| median(&self.0[name]);
        names.iter().copied().max_by(|a, b| of(a).total_cmp(&of(b))).unwrap_or_default()
    }

    pub fn compare(&self, ours: &str, theirs: &str, target: f64) {
        let ratios: Vec<f64> =
            self.0[ours].iter().zip(&self.0[theirs]).map(|(ours, theirs)| ours / theirs).collect();
        let ratio = median(&ratios);
        let interval = stats::median_interval(&ratios)
            .map_or("too few rounds".into(), |(low, high)| format!("{low:.3}-{high:.3}"));
        println!(
            "| {ours} ÷ {theirs} | {ratio:.3} | {interval} | {target}{} |",
            missed(ratio >= target)
        );
    }
}

pub fn missed(is_met: bool) -> &'static str {
    if is_met { "" } else { ", **missed**" }
}

pub fn median(values: &[f64]) -> f64 {
    stats::median(values.iter().copied()).unwrap_or(f64::NAN)
}
