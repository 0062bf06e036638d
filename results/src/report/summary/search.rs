//! What a rate search found.

use itertools::Itertools;

use crate::record::{Goal, Run, Search};
use crate::stats;
use crate::text::join_some;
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
    let found = goal.pps.map_or("none".into(), rate);
    format!("{found} {}: {}", condition(goal.max_loss), join_some(parts, ", "))
}

fn limit(goal: &Goal) -> String {
    goal.limited_by.as_ref().map_or("not settled".into(), |what| format!("limited by the {what}"))
}

/// The typical rate with no loss.
pub fn lossless_cell(repeats: &[&Run]) -> Option<String> {
    let goals = repeats.iter().filter_map(|run| run.search.as_ref()?.goals.first());
    stats::trimmed_mean(&goals.filter_map(Goal::settled_pps).collect_vec())
        .map(|pps| si(pps, "pps"))
}

/// Whatever limited the result in any repeat.
pub fn limits_cell(repeats: &[&Run]) -> Option<String> {
    let goals = repeats.iter().filter_map(|run| run.search.as_ref()?.goals.last());
    Some(goals.map(limit).sorted().dedup().join(", ")).filter(|limits| !limits.is_empty())
}
