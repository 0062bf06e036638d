//! What a rate search found.

use crate::record::{Goal, Run, Search};
use crate::stats;
use crate::units::{percent, si};

/// Such as `with at most 0.5% loss`.
pub fn condition(max_loss: f64) -> String {
    if max_loss > 0.0 {
        format!("with at most {} loss", percent(max_loss))
    } else {
        "with no loss".into()
    }
}

/// A summary's lines: each goal, and which trial the lines after them describe.
pub fn lines(search: &Search) -> Vec<(&'static str, String)> {
    let goals = search.goals.iter().map(|goal| ("rate", in_words(goal)));
    let has_result = search.goals.last().is_some_and(|goal| goal.pps.is_some());
    let shown = if has_result { "the one that gave the result" } else { "the first" };
    goals.chain([("trials", format!("{}; below is {shown}", search.trials.len()))]).collect()
}

fn in_words(goal: &Goal) -> String {
    let rate = |pps| si(pps, "pps");
    let parts = [
        goal.lower_pps.map(|pps| format!("passed when asked for {}", rate(pps))),
        goal.upper_pps.map(|pps| format!("failed at {}", rate(pps))),
        Some(limit(goal)),
    ];
    format!(
        "{} {}: {}",
        goal.pps.map_or("none".into(), rate),
        condition(goal.max_loss),
        Vec::from_iter(parts.into_iter().flatten()).join(", ")
    )
}

fn limit(goal: &Goal) -> String {
    goal.limited_by.as_ref().map_or("not settled".into(), |what| format!("limited by the {what}"))
}

/// The typical rate with no loss. As in the metric, a search in which no load passed counts as 0.
pub fn lossless_cell(repeats: &[&Run]) -> Option<String> {
    let goals = repeats.iter().filter_map(|run| run.search.as_ref()?.goals.first());
    let rates = goals.filter_map(|goal| goal.pps.or(goal.limited_by.as_ref().map(|_| 0.0)));
    stats::trimmed_mean(&Vec::from_iter(rates)).map(|pps| si(pps, "pps"))
}

/// Whatever limited the result in any repeat.
pub fn limits_cell(repeats: &[&Run]) -> String {
    let goals = repeats.iter().filter_map(|run| run.search.as_ref()?.goals.last());
    let mut limits: Vec<_> = goals.map(limit).collect();
    limits.sort();
    limits.dedup();
    limits.join(", ")
}
