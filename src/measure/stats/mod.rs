//! Estimates with 95% intervals.
//!
//! Everything rests on the trimmed mean, so that one disturbed repeat neither makes a change nor
//! hides one: Tukey and McLaughlin's interval for one sample, and Yuen's for two. With fewer than
//! seven values nothing is trimmed, and these are Student's and Welch's intervals.

#[cfg(test)]
mod tests;

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

pub use crate::record::Estimate;

/// Left out at each end, rounded down. The customary 20% loses too much power at ten repeats.
const TRIMMED_PERCENT: usize = 15;
/// Neighbouring seconds of a run are alike, so they are averaged into this many stretches.
const STRETCHES: usize = 5;
/// Past this many repeats, a quieter machine is the better advice.
pub const MOST_REPEATS: usize = 1000;

impl Estimate {
    fn around(value: f64, standard_error: f64, freedom: f64) -> Option<Self> {
        if !(value + standard_error + freedom).is_finite() {
            return None;
        }
        let margin = t_quantile(freedom)? * standard_error;
        Some(Self { value, low: value - margin, high: value + margin })
    }

    fn exp(self) -> Self {
        Self { value: self.value.exp(), low: self.low.exp(), high: self.high.exp() }
    }
}

fn t_quantile(freedom: f64) -> Option<f64> {
    Some(StudentsT::new(0.0, 1.0, freedom).ok()?.inverse_cdf(0.975))
}

pub fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

fn sum_of_squares(values: &[f64]) -> Option<f64> {
    let mean = mean(values)?;
    Some(values.iter().map(|value| (value - mean).powi(2)).sum())
}

/// The values that survive trimming, in order.
fn kept(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let cut = values.len() * TRIMMED_PERCENT / 100;
    sorted[cut..values.len() - cut].to_vec()
}

pub fn trimmed_mean(values: &[f64]) -> Option<f64> {
    mean(&kept(values))
}

/// The trimmed mean of repeats, with its interval. It takes two or more.
pub fn typical(values: &[f64]) -> Option<Estimate> {
    let level = Level::of(values)?;
    Estimate::around(level.centre, level.variance.sqrt(), level.freedom)
}

/// Where a sample lies, and how well that is known.
#[derive(Debug, Clone, Copy)]
struct Level {
    centre: f64,
    /// Of the centre, not of the values.
    variance: f64,
    freedom: f64,
}

impl Level {
    fn of(values: &[f64]) -> Option<Self> {
        let kept = kept(values);
        let &[least, .., most] = kept.as_slice() else { return None };
        if !values.iter().all(|value| value.is_finite()) {
            return None;
        }
        let winsorized: Vec<f64> = values.iter().map(|value| value.clamp(least, most)).collect();
        let count = kept.len() as f64;
        let variance = sum_of_squares(&winsorized)? / (count * (count - 1.0));
        Some(Self { centre: mean(&kept)?, variance, freedom: count - 1.0 })
    }
}

/// One side of an unpaired ratio.
#[derive(Debug, Clone, Copy)]
pub struct Sample(Level);

impl Sample {
    /// It takes two or more, all positive.
    pub fn of_repeats(values: &[f64]) -> Option<Self> {
        Level::of(&values.iter().map(|value| value.ln()).collect::<Vec<_>>()).map(Self)
    }

    /// A lone run, as uncertain as its `rates` over time (three or more) were unsteady. That
    /// misses whatever changes only from run to run.
    pub fn of_one_run(value: f64, rates: &[f64]) -> Option<Self> {
        let count = rates.len().min(STRETCHES);
        if count < 3 {
            return None;
        }
        let stretch = |i: usize| &rates[i * rates.len() / count..(i + 1) * rates.len() / count];
        let means: Vec<f64> = (0..count).filter_map(|i| mean(stretch(i))).collect();
        Some(Self(Level { centre: value.ln(), ..Self::of_repeats(&means)?.0 }))
    }
}

/// New ÷ base, from samples taken apart.
pub fn unpaired_ratio(Sample(base): Sample, Sample(new): Sample) -> Option<Estimate> {
    let variance = base.variance + new.variance;
    let freedom = if variance > 0.0 {
        let share = |side: Level| (side.variance / variance).powi(2) / side.freedom;
        1.0 / (share(base) + share(new))
    } else {
        base.freedom + new.freedom
    };
    Estimate::around(new.centre - base.centre, variance.sqrt(), freedom).map(Estimate::exp)
}

/// New ÷ base, from two or more positive `(base, new)` pairs. Drift that a pair shares cancels.
pub fn paired_ratio(pairs: &[(f64, f64)]) -> Option<Estimate> {
    let logs: Vec<f64> = pairs.iter().map(|(base, new)| new.ln() - base.ln()).collect();
    typical(&logs).map(Estimate::exp)
}

/// What a ratio shows, given the least change that matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Rose,
    Fell,
    Negligible,
    Unsettled,
}

pub fn change(ratio: Estimate, threshold: f64) -> Change {
    if ratio.low > 1.0 && ratio.value > 1.0 + threshold {
        Change::Rose
    } else if ratio.high < 1.0 && ratio.value < 1.0 - threshold {
        Change::Fell
    } else if ratio.low >= 1.0 - threshold && ratio.high <= 1.0 + threshold {
        Change::Negligible
    } else {
        Change::Unsettled
    }
}

/// How many repeats in all would settle a ratio taken from `repeats`, if its estimate and its
/// noise stayed as they are. `None` if [`MOST_REPEATS`] would not.
pub fn repeats_needed(ratio: Estimate, repeats: usize, threshold: f64) -> Option<usize> {
    let margin_per_noise = |count: usize| {
        let kept = count - 2 * (count * TRIMMED_PERCENT / 100);
        Some(t_quantile(kept as f64 - 1.0)? / (count as f64).sqrt())
    };
    let noise = (ratio.high / ratio.value).ln() / margin_per_noise(repeats)?;
    let settles = |count: &usize| {
        margin_per_noise(*count).is_some_and(|margin| {
            let factor = (noise * margin).exp();
            let narrowed =
                Estimate { low: ratio.value / factor, high: ratio.value * factor, ..ratio };
            change(narrowed, threshold) != Change::Unsettled
        })
    };
    (repeats + 1..=MOST_REPEATS).find(settles)
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Line {
    pub slope: Estimate,
    pub intercept: Estimate,
}

/// The least-squares line through three or more `(x, y)` points, not all at one x.
pub fn fit_line(points: &[(f64, f64)]) -> Option<Line> {
    let (xs, ys): (Vec<f64>, Vec<f64>) = points.iter().copied().unzip();
    if xs.len() < 3 || xs.iter().all(|x| *x == xs[0]) {
        return None;
    }
    let (mean_x, mean_y, spread_x) = (mean(&xs)?, mean(&ys)?, sum_of_squares(&xs)?);
    let slope = points.iter().map(|(x, y)| (x - mean_x) * (y - mean_y)).sum::<f64>() / spread_x;
    let intercept = mean_y - slope * mean_x;

    let count = points.len() as f64;
    let freedom = count - 2.0;
    let residuals = points.iter().map(|(x, y)| (y - intercept - slope * x).powi(2));
    let variance = residuals.sum::<f64>() / freedom;
    let intercept_variance = variance * (1.0 / count + mean_x.powi(2) / spread_x);
    Some(Line {
        slope: Estimate::around(slope, (variance / spread_x).sqrt(), freedom)?,
        intercept: Estimate::around(intercept, intercept_variance.sqrt(), freedom)?,
    })
}
