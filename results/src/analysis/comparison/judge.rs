//! The verdict on two like series.

use serde::Serialize;
use serde_with::skip_serializing_none;

use super::ratio::{self, Context, Method, Ratio};
use crate::analysis::series::Series;
use crate::record::{Better, MetricName};
use crate::stats::{self, Change, RATE_NOISE, TAIL_NOISE};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Verdict {
    Slower,
    Faster,
    Unchanged,
    Inconclusive,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Serialize)]
pub struct Judgement {
    pub verdict: Verdict,
    /// New ÷ base. Absent when the base is zero, or the verdict is withheld.
    pub ratio: Option<f64>,
    /// The ratio's interval. Those of all rows hold together 95 times in 100.
    pub interval: Option<[f64; 2]>,
    /// The factor of the figures' quotient that is put down to the machine, and is not in `ratio`.
    pub drift: Option<f64>,
    pub method: Method,
    /// With `inconclusive`: about how many rounds or invocations per side would give a verdict.
    pub repeats_needed: Option<usize>,
    #[serde(skip)]
    pub found: Option<Ratio>,
}

impl Judgement {
    pub fn withheld() -> Self {
        let (verdict, method) = (Verdict::Inconclusive, Method::Withheld);
        let (ratio, interval, drift, repeats_needed, found) = Default::default();
        Self { verdict, method, ratio, interval, drift, repeats_needed, found }
    }

    pub fn of(base: &Series, new: &Series, threshold: f64, context: Context) -> Self {
        let bare_ratio = Some(new.typical_value() / base.typical_value()).filter(|r| r.is_finite());
        let share_of_zeros =
            |all: &Series| 1.0 - without_zeros(all).runs.len() as f64 / all.runs.len() as f64;
        let [base_zeros, new_zeros] = [base, new].map(share_of_zeros);
        let [base, new] = &[base, new].map(without_zeros);
        let found = ratio::estimate(base, new, context);
        let mut method = found.map_or(Method::OneInvocation, |found| found.method);
        let mut change =
            found.map_or(Change::Unsettled, |found| stats::change(found.estimate, threshold));
        // Other work alone can halve a rate, which the slices show.
        if change == Change::Unsettled
            && method != Method::Reference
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
        let found = found.filter(|_| base_zeros.max(new_zeros) < 0.5);
        let drift =
            found.map(|Ratio { values: [base, new], estimate, .. }| new / base / estimate.value);
        let has_repeats = matches!(method, Method::Paired | Method::Unpaired);
        Self {
            verdict,
            ratio: found.map(|found| found.estimate.value).or(bare_ratio),
            interval: found.map(|found| [found.estimate.low, found.estimate.high]),
            drift: drift.filter(|factor| (factor - 1.0).abs() >= 0.002),
            method,
            repeats_needed: found
                .filter(|_| verdict == Verdict::Inconclusive && has_repeats)
                .and_then(|found| stats::repeats_needed(found.estimate, found.samples, threshold)),
            found,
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
