//! The ratio of two like series, and its verdict.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_with::skip_serializing_none;

use crate::measure::stats::{self, Change, Estimate, Sample};
use crate::record::Better;
use crate::report::series::{Series, Timeline};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Slower,
    Faster,
    Unchanged,
    Inconclusive,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    Paired,
    Unpaired,
    /// One side has a single run, whose intervals are used in place of repeats.
    WithinRun,
    /// Some results are zero, which has no logarithm.
    Zeros,
    /// The measurement cannot see what differs between the sides, so they were not compared.
    Withheld,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Serialize)]
pub struct Judgement {
    pub verdict: Verdict,
    /// New ÷ base. Absent when the base is zero, or the verdict is withheld.
    pub ratio: Option<f64>,
    /// The ratio's 95% interval.
    pub interval: Option<[f64; 2]>,
    pub method: Method,
    /// With `inconclusive`: about how many repeats per side would give a verdict.
    pub repeats_needed: Option<usize>,
}

impl Judgement {
    pub(super) fn withheld() -> Self {
        Self {
            verdict: Verdict::Inconclusive,
            ratio: None,
            interval: None,
            method: Method::Withheld,
            repeats_needed: None,
        }
    }

    pub(super) fn of(base: &Series, new: &Series, threshold: f64) -> Self {
        let (method, ratio, repeats) = estimate(base, new);
        let change = match ratio {
            Some(ratio) => stats::change(ratio, threshold),
            None if stopped(base, new) => Change::Fell,
            None if stopped(new, base) => Change::Rose,
            None => Change::Unsettled,
        };
        let verdict = match (change, new.better) {
            (Change::Rose, Better::Higher) | (Change::Fell, Better::Lower) => Verdict::Faster,
            (Change::Rose, Better::Lower) | (Change::Fell, Better::Higher) => Verdict::Slower,
            (Change::Negligible, _) => Verdict::Unchanged,
            (Change::Unsettled, _) => Verdict::Inconclusive,
        };
        let bare_ratio = Some(new.typical_value() / base.typical_value()).filter(|r| r.is_finite());
        Self {
            verdict,
            ratio: ratio.map(|ratio| ratio.value).or(bare_ratio),
            interval: ratio.map(|ratio| [ratio.low, ratio.high]),
            method,
            repeats_needed: ratio
                .filter(|_| verdict == Verdict::Inconclusive && method != Method::WithinRun)
                .and_then(|ratio| stats::repeats_needed(ratio, repeats, threshold)),
        }
    }
}

/// Whether every result `before` is positive and every result `after` is zero.
fn stopped(before: &Series, after: &Series) -> bool {
    before.values().iter().all(|value| *value > 0.0)
        && after.values().iter().all(|value| *value == 0.0)
}

/// The method, the ratio, and the number of repeats per side that it is based on.
fn estimate(base: &Series, new: &Series) -> (Method, Option<Estimate>, usize) {
    let repeats = base.runs.len().min(new.runs.len());
    if base.values().into_iter().chain(new.values()).any(|value| value <= 0.0) {
        return (Method::Zeros, None, repeats);
    }
    let pairs = pairs_by_repeat(base, new).or_else(|| pairs_by_time(base, new));
    if let Some(pairs) = pairs.filter(|pairs| pairs.len() > 1) {
        return (Method::Paired, stats::paired_ratio(&pairs), pairs.len());
    }
    let ratio =
        sample(base).zip(sample(new)).and_then(|(base, new)| stats::unpaired_ratio(base, new));
    (if repeats == 1 { Method::WithinRun } else { Method::Unpaired }, ratio, repeats)
}

fn sample(series: &Series) -> Option<Sample> {
    let [run] = series.runs[..] else { return Sample::of_repeats(&series.values()) };
    let rates: Vec<f64> = Timeline::of(run)?.points.iter().map(|(_, rate)| *rate).collect();
    Sample::of_one_run(series.typical_value(), &rates)
}

/// Pairs the variants of one campaign by repeat. Runs that share a repeat are not independent, and
/// count as one.
fn pairs_by_repeat(base: &Series, new: &Series) -> Option<Vec<(f64, f64)>> {
    let is_subject = |series: &Series| {
        series.runs[0].parameters.variant.is_some()
            && !series.workload.parameters.contains_key("variant")
    };
    if !is_subject(base) || !is_subject(new) {
        return None;
    }
    let [base, new] = [base, new].map(|series| {
        let mut by_repeat: BTreeMap<u32, Vec<f64>> = BTreeMap::new();
        for (run, value) in series.runs.iter().zip(series.values()) {
            by_repeat.entry(run.repeat).or_default().push(value);
        }
        by_repeat
    });
    let pairs = base.iter().filter_map(|(repeat, values)| {
        stats::trimmed_mean(values).zip(stats::trimmed_mean(new.get(repeat)?))
    });
    Some(pairs.collect())
}

/// Pairs runs that alternated in time, in either order within a pair.
fn pairs_by_time(base: &Series, new: &Series) -> Option<Vec<(f64, f64)>> {
    let mut runs = Vec::new();
    for (is_new, series) in [(false, base), (true, new)] {
        for (run, value) in series.runs.iter().zip(series.values()) {
            runs.push((humantime::parse_rfc3339_weak(run.started.as_ref()?).ok()?, is_new, value));
        }
    }
    runs.sort_by_key(|(started, ..)| *started);
    let pairs = runs.chunks(2).map(|turn| match *turn {
        [(_, false, base), (_, true, new)] | [(_, true, new), (_, false, base)] => {
            Some((base, new))
        }
        _ => None,
    });
    pairs.collect()
}
