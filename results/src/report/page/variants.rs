//! What each variant costs, and why the sides stopped taking turns.

use crate::analysis::comparison::{Comparison, Match, Verdict};
use crate::analysis::workload::varying_keys;
use crate::record::{Document, Estimate, MetricName, Schedule, StoppedBy};
use crate::report::sections::{Block, Section};
use crate::text::{prefixed, printable};

/// A line for each packet rate that has an interval, such as
/// `pfifo costs 252 ns per packet (248 to 256), 5.5% of the rate`.
pub fn costs(comparison: &Comparison) -> String {
    let varying = varying_keys(comparison.comparisons.iter().map(|found| &found.workload));
    let line = |found: &Match| {
        let is_rate =
            matches!(found.workload.metric, MetricName::SentPps | MetricName::ReceivedPps);
        let is_flood = !found.workload.parameters.contains_key("pps");
        let ratio = found.judgement.found.filter(|_| is_rate && is_flood)?;
        let case = found.workload.describe(|key| varying.contains(key) && key != "rx_engine");
        let name = found.new.system.clone()
            + &prefixed(" on ", Some(case).filter(|_| !varying.is_empty()));
        Some(
            printable(&format!(
                "{name} {}",
                cost(ratio.estimate, ratio.basis, found.judgement.verdict)
            )) + "\n",
        )
    };
    comparison.comparisons.iter().filter_map(line).collect()
}

fn cost(ratio: Estimate, base_pps: f64, verdict: Verdict) -> String {
    let more_ns = |ratio: f64| 1e9 / base_pps * (ratio.recip() - 1.0);
    let [value, least, most] = [ratio.value, ratio.high, ratio.low].map(more_ns);
    let digits = usize::from(most - least < 2.0);
    let share = 100.0 * (ratio.value - 1.0).abs();
    let change = |verb: &str, [value, low, high]: [f64; 3]| {
        let interval = format!("{low:.digits$} to {high:.digits$}");
        format!("{verb} {value:.digits$} ns per packet ({interval}), {share:.1}% of the rate")
    };
    if least > 0.0 {
        change("costs", [value, least, most])
    } else if most < 0.0 {
        change("saves", [-value, -most, -least])
    } else {
        let what = if verdict == Verdict::Inconclusive {
            "is inconclusive"
        } else {
            "has no measurable cost"
        };
        format!("{what} ({least:.digits$} to {most:.digits$} ns per packet)")
    }
}

pub fn ending(document: &Document) -> Option<Section> {
    let Schedule { rounds, seconds, margin, stopped_by, .. } = document.schedule.as_ref()?;
    let why = match stopped_by {
        StoppedBy::Precision => "Reached --precision",
        StoppedBy::TimeLimit => "Stopped at --time-limit",
        _ => "Cut short",
    };
    let margin = margin.map(|margin| format!("± {:.2}%", 100.0 * margin));
    let margin = prefixed(", within ", margin);
    let line = format!("{why} after {rounds} rounds in {seconds:.0} s{margin}.");
    Some(Section::new("", vec![Block::Emphasis(line)]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cost_is_named_only_where_its_interval_excludes_zero() {
        let line =
            |low, value, high| cost(Estimate { value, low, high }, 250e3, Verdict::Unchanged);
        assert_eq!(
            line(0.79, 0.8, 0.81),
            "costs 1000 ns per packet (938 to 1063), 20.0% of the rate"
        );
        assert_eq!(
            line(1.24, 1.25, 1.26),
            "saves 800 ns per packet (774 to 825), 25.0% of the rate"
        );
        assert_eq!(line(0.99, 1.0, 1.01), "has no measurable cost (-40 to 40 ns per packet)");
    }
}
