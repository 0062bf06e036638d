//! The ratio of two like series, and its verdict.

use itertools::Itertools;
use serde::Serialize;
use serde_with::skip_serializing_none;

use crate::analysis::series::{Series, Timeline};
use crate::record::{Better, MetricName};
use crate::stats::{self, Change, Estimate, Level};

/// Two runs on an unchanged system differ by less than these factors.
const RATE_NOISE: f64 = 2.0;
const TAIL_NOISE: f64 = 5.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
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
    /// One side has a single run, which is taken to vary as the other's repeats do.
    Prediction,
    /// The sides lie so far apart that no interval is needed.
    FarApart,
    /// Some results are zero, which has no logarithm. The ratio is that of the others.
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
    pub fn withheld() -> Self {
        let (verdict, method) = (Verdict::Inconclusive, Method::Withheld);
        Self { verdict, method, ratio: None, interval: None, repeats_needed: None }
    }

    pub fn of(base: &Series, new: &Series, threshold: f64) -> Self {
        let bare_ratio = Some(new.typical_value() / base.typical_value()).filter(|r| r.is_finite());
        let share_of_zeros =
            |all: &Series| 1.0 - without_zeros(all).runs.len() as f64 / all.runs.len() as f64;
        let [base_zeros, new_zeros] = [base, new].map(share_of_zeros);
        let [base, new] = &[base, new].map(without_zeros);
        let (mut method, ratio, repeats) = estimate(base, new);
        let mut change = ratio.map_or(Change::Unsettled, |ratio| stats::change(ratio, threshold));
        if change == Change::Unsettled
            && let Some(far) = far_apart(base, new, threshold)
        {
            change = far;
            method = Method::FarApart;
        }
        if base_zeros + new_zeros > 0.0 {
            change = with_zeros(change, new_zeros - base_zeros);
            method = Method::Zeros;
        }
        let verdict = match (change, new.better) {
            (Change::Rose, Better::Higher) | (Change::Fell, Better::Lower) => Verdict::Faster,
            (Change::Rose, Better::Lower) | (Change::Fell, Better::Higher) => Verdict::Slower,
            (Change::Negligible, _) => Verdict::Unchanged,
            (Change::Unsettled, _) => Verdict::Inconclusive,
        };
        // Where most results are zero, the ratio of the others would say the wrong thing.
        let ratio = ratio.filter(|_| base_zeros.max(new_zeros) < 0.5);
        let has_repeats = matches!(method, Method::Paired | Method::Unpaired);
        Self {
            verdict,
            ratio: ratio.map(|ratio| ratio.value).or(bare_ratio),
            interval: ratio.map(|ratio| [ratio.low, ratio.high]),
            method,
            repeats_needed: ratio
                .filter(|_| verdict == Verdict::Inconclusive && has_repeats)
                .and_then(|ratio| stats::repeats_needed(ratio, repeats, threshold)),
        }
    }
}

/// It may have no runs.
fn without_zeros<'a>(series: &Series<'a>) -> Series<'a> {
    let mut series = series.clone();
    series.runs.retain(|run| run.value().is_some_and(|value| value > 0.0));
    series
}

/// `change` is that of the other results, and `more_zeros` the rise in the share of zeros. A fall
/// is never withheld, and nothing with zeros is unchanged.
fn with_zeros(change: Change, more_zeros: f64) -> Change {
    match change {
        _ if more_zeros >= 0.5 => Change::Fell,
        Change::Fell => Change::Fell,
        _ if more_zeros <= -0.5 => Change::Rose,
        Change::Rose if more_zeros <= 0.0 => Change::Rose,
        _ => Change::Unsettled,
    }
}

/// The change, if every result of one side lies beyond any noise from every one of the other.
fn far_apart(base: &Series, new: &Series, threshold: f64) -> Option<Change> {
    let noise = if new.workload.metric == MetricName::P99Ns { TAIL_NOISE } else { RATE_NOISE };
    let (base_least, base_most) = stats::range(base.values())?;
    let (new_least, new_most) = stats::range(new.values())?;
    if new_most / base_least < noise.recip().min(1.0 - threshold) {
        Some(Change::Fell)
    } else {
        (new_least / base_most > noise.max(1.0 + threshold)).then_some(Change::Rose)
    }
}

/// The method, the ratio, and the number of repeats per side that it is based on.
fn estimate(base: &Series, new: &Series) -> (Method, Option<Estimate>, usize) {
    let repeats = base.runs.len().min(new.runs.len());
    if repeats == 0 {
        return (Method::Zeros, None, repeats);
    }
    let pairs = pairs_by_block(base, new).or_else(|| pairs_by_time(base, new));
    if let Some(pairs) = pairs.filter(|pairs| pairs.len() > 1) {
        return (Method::Paired, stats::paired_ratio(&pairs), pairs.len());
    }
    let samples = sample(base, new).zip(sample(new, base));
    let method = match (repeats, base.runs.len().max(new.runs.len())) {
        (1, 3..) => Method::Prediction,
        (1, _) => Method::WithinRun,
        _ => Method::Unpaired,
    };
    (method, samples.and_then(|(base, new)| stats::unpaired_ratio(base, new)), repeats)
}

fn sample(series: &Series, other: &Series) -> Option<Level> {
    let [run] = series.runs[..] else { return Level::of_repeats(&series.values()) };
    let value = series.typical_value();
    let own = Timeline::of(run).and_then(|timeline| Level::of_one_run(value, &timeline.rates()));
    Level::of_one_like(value, &other.values(), own).or(own)
}

/// Pairs the variants of one campaign by block. Runs that share a block are not independent, and
/// count as one.
fn pairs_by_block(base: &Series, new: &Series) -> Option<Vec<(f64, f64)>> {
    if !base.is_variant || !new.is_variant {
        return None;
    }
    let [base, new] = [base, new].map(|series| {
        series.runs.iter().map(|run| run.block()).zip(series.values()).into_group_map()
    });
    let pairs = base.keys().sorted().filter_map(|block| {
        stats::trimmed_mean(&base[block]).zip(stats::trimmed_mean(new.get(block)?))
    });
    Some(pairs.collect())
}

/// Pairs runs that alternated in time, in either order within a pair.
fn pairs_by_time(base: &Series, new: &Series) -> Option<Vec<(f64, f64)>> {
    let mut runs = Vec::new();
    for (is_new, series) in [(false, base), (true, new)] {
        for (run, value) in series.runs.iter().zip(series.values()) {
            runs.push((run.start_time()?, is_new, value));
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
