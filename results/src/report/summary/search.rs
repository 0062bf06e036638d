//! What a rate search found.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::{Itertools, chain};

use crate::analysis::figures::bound;
use crate::record::{Goal, Run, Search};
use crate::stats;
use crate::text::{join_some, prefixed};
use crate::units::{grouped, percent, si};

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
    let failures = search.goals.iter().filter_map(failure).dedup().map(|why| ("why", why));
    chain!(goals, failures, [("trials", format!("{}; below is {shown}", search.trials.len()))])
        .collect()
}

/// Why the first failing rate failed.
pub fn failure(goal: &Goal) -> Option<String> {
    let reasons = prefixed("; the kernel dropped ", goal.drop_reasons.as_ref().map(by_reason));
    Some(format!("at {} {}{reasons}", si(goal.upper_pps?, "pps"), goal.failure.as_ref()?))
}

fn in_words(goal: &Goal) -> String {
    let rate = |pps| si(pps, "pps");
    let parts = [
        goal.lower_pps.map(|pps| format!("passed a load of {}", rate(pps))),
        goal.upper_pps.map(|pps| format!("failed at {}", rate(pps))),
        Some(limit(goal)),
    ];
    let found = goal.pps.map_or("none".into(), rate);
    format!(
        "{}{found} {}: {}",
        bound(goal.is_lower_bound()),
        condition(goal.max_loss),
        join_some(parts, ", ")
    )
}

fn limit(goal: &Goal) -> String {
    goal.limited_by.as_ref().map_or("not settled".into(), |what| format!("limited by the {what}"))
}

/// The typical rate with no loss.
pub fn lossless_cell(repeats: &[&Run]) -> Option<String> {
    let goals = repeats.iter().filter_map(|run| run.search.as_ref()?.goals.first());
    let pps = stats::trimmed_mean(&goals.clone().filter_map(Goal::settled_pps).collect_vec())?;
    Some(bound(goals.into_iter().any(Goal::is_lower_bound)).to_owned() + &si(pps, "pps"))
}

/// Whatever limited the result in any repeat.
pub fn limits_cell(repeats: &[&Run]) -> Option<String> {
    let goals = repeats.iter().filter_map(|run| run.search.as_ref()?.goals.last());
    Some(goals.map(limit).sorted().dedup().join(", ")).filter(|limits| !limits.is_empty())
}

pub(super) fn by_reason(reasons: &BTreeMap<String, u64>) -> String {
    let most_first = reasons.iter().sorted_by_key(|&(_, &packets)| Reverse(packets));
    let mut each =
        most_first.map(|(reason, &packets)| format!("{} for {reason}", grouped(packets)));
    if reasons.is_empty() { "none".into() } else { each.join(", ") }
}
