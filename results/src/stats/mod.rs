//! Estimates with 95% intervals.
//!
//! Whole runs are combined by the trimmed mean, so that one disturbed repeat neither makes a change
//! nor hides one: Tukey and McLaughlin's interval for one sample, and Yuen's for two. With fewer than
//! seven values nothing is trimmed, and these are Student's and Welch's intervals.

pub mod blocks;
pub mod changes;

use itertools::Itertools;
use statrs::distribution::{Binomial, ContinuousCDF, DiscreteCDF, StudentsT};

pub use crate::record::Estimate;

/// The share trimmed from each end, rounded down. The usual 20% loses too much statistical power at
/// ten repeats.
const TRIMMED_PERCENT: usize = 15;
/// Identical sides that take turns differ by this much, as the standard deviation of a ratio.
pub const SLICED_FLOOR: f64 = 0.0005;
/// Two invocations on an unchanged system differ in their rates by less than this factor.
pub const RATE_NOISE: f64 = 2.0;
/// The same for a high percentile of latency.
pub const TAIL_NOISE: f64 = 5.0;
/// The most repeats worth advising. Beyond that, the user needs a quieter machine.
pub const MAX_REPEATS: usize = 1000;

impl Estimate {
    pub fn around(value: f64, standard_error: f64, freedom: f64) -> Option<Self> {
        Level { centre: value, variance: standard_error.powi(2), freedom }.interval(1)
    }

    pub fn margin(self) -> f64 {
        (self.high - self.low) / 2.0
    }

    pub fn relative_margin(self) -> f64 {
        self.margin() / self.value.abs()
    }

    pub fn exp(self) -> Self {
        Self { value: self.value.exp(), low: self.low.exp(), high: self.high.exp() }
    }
}

/// For `rows` intervals that all hold 95 times in 100, by Bonferroni's correction.
fn t_quantile(freedom: f64, rows: usize) -> Option<f64> {
    Some(StudentsT::new(0.0, 1.0, freedom).ok()?.inverse_cdf(1.0 - 0.025 / rows.max(1) as f64))
}

pub fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

pub fn sum_of_squares(values: &[f64]) -> Option<f64> {
    let mean = mean(values)?;
    Some(values.iter().map(|value| (value - mean).powi(2)).sum())
}

/// The lowest value and the highest.
pub fn range(values: impl IntoIterator<Item = f64>) -> Option<(f64, f64)> {
    values.into_iter().map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

fn sorted(values: &[f64]) -> Vec<f64> {
    values.iter().copied().sorted_by(f64::total_cmp).collect()
}

/// The items that survive trimming, in order.
pub fn kept_by<T: Copy>(items: &[T], key: impl Fn(&T) -> f64) -> Vec<T> {
    let cut = items.len() * TRIMMED_PERCENT / 100;
    let sorted = items.iter().sorted_by(|one, other| key(one).total_cmp(&key(other)));
    sorted.skip(cut).take(items.len() - 2 * cut).copied().collect()
}

fn kept(values: &[f64]) -> Vec<f64> {
    kept_by(values, |&value| value)
}

pub fn logs(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    values.into_iter().map(f64::ln).collect()
}

/// The item in the middle, or the lower of the two there.
pub fn median_by<T>(mut items: Vec<T>, key: impl Fn(&T) -> f64) -> Option<T> {
    items.sort_by(|one, other| key(one).total_cmp(&key(other)));
    let middle = items.len().checked_sub(1)? / 2;
    Some(items.swap_remove(middle))
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    median_by(values.into_iter().collect(), |&value| value)
}

/// The sign test's interval for the median, which assumes nothing about the noise.
pub fn median_interval(values: &[f64]) -> Option<(f64, f64)> {
    let (sorted, below) = (sorted(values), Binomial::new(0.5, values.len() as u64).ok()?);
    let outside = (0..sorted.len()).take_while(|&count| below.cdf(count as u64) <= 0.025).last()?;
    Some((sorted[outside], sorted[sorted.len() - 1 - outside]))
}

pub fn trimmed_mean(values: &[f64]) -> Option<f64> {
    mean(&kept(values))
}

/// The trimmed mean of two or more repeats, with its interval.
pub fn typical(values: &[f64]) -> Option<Estimate> {
    Level::trimmed(values)?.interval(1)
}

/// A sample's centre and its uncertainty. For a ratio, the sample is of logarithms.
#[derive(Debug, Clone, Copy)]
pub struct Level {
    pub centre: f64,
    /// The variance of the centre, not of the values.
    variance: f64,
    freedom: f64,
}

impl Level {
    /// With a standard deviation that no sample had to show.
    pub fn known(centre: f64, deviation: f64) -> Self {
        Self { centre, variance: deviation.powi(2), freedom: MAX_REPEATS as f64 }
    }

    /// The trimmed mean of two or more values.
    pub fn trimmed(values: &[f64]) -> Option<Self> {
        Self::of(values, &kept(values))
    }

    /// The plain mean of two or more values, in which a rare large one counts in full.
    pub fn whole(values: &[f64]) -> Option<Self> {
        Self::of(values, &sorted(values))
    }

    fn of(values: &[f64], kept: &[f64]) -> Option<Self> {
        let &[least, .., most] = kept else { return None };
        if !values.iter().all(|value| value.is_finite()) {
            return None;
        }
        let winsorized: Vec<f64> = values.iter().map(|value| value.clamp(least, most)).collect();
        let count = kept.len() as f64;
        let variance = sum_of_squares(&winsorized)? / (count * (count - 1.0));
        Some(Self { centre: mean(kept)?, variance, freedom: count - 1.0 })
    }

    /// A single value, which is taken to vary as much as one of three or more `others`.
    pub fn of_one_like(value: f64, others: &[f64]) -> Option<Self> {
        let level = Self::trimmed(others).filter(|_| others.len() >= 3)?;
        Some(Self { centre: value, variance: level.variance * others.len() as f64, ..level })
    }

    /// The difference of independent levels, with Welch's degrees of freedom.
    #[must_use]
    pub fn minus(self, other: Self) -> Self {
        let variance = self.variance + other.variance;
        let share = |side: Self| (side.variance / variance).powi(2) / side.freedom;
        let freedom = match variance > 0.0 {
            true => 1.0 / (share(self) + share(other)),
            false => self.freedom + other.freedom,
        };
        Self { centre: self.centre - other.centre, variance, freedom }
    }

    /// With a further error that the sample cannot show, of this standard deviation.
    #[must_use]
    pub fn with_error(self, deviation: f64) -> Self {
        self.minus(Self::known(0.0, deviation))
    }

    /// One of `rows` intervals that all hold 95 times in 100.
    pub fn interval(self, rows: usize) -> Option<Estimate> {
        let Self { centre: value, variance, freedom } = self;
        if !(value + variance + freedom).is_finite() {
            return None;
        }
        let margin = t_quantile(freedom, rows)? * variance.sqrt();
        Some(Estimate { value, low: value - margin, high: value + margin })
    }
}

/// The mean of `new` less that of `base`. `least_variance` is that of the difference by sampling
/// alone, which a few repeats can understate and a single one cannot show.
pub fn difference(base: &[f64], new: &[f64], least_variance: f64) -> Option<Estimate> {
    let of_mean = |values: &[f64]| {
        let count = values.len() as f64;
        Some(sum_of_squares(values)? / (count * (count - 1.0).max(1.0)))
    };
    let variance = of_mean(base)? + of_mean(new)?;
    let value = mean(new)? - mean(base)?;
    // Only the variance above the least is an estimate from so few values (Satterthwaite).
    let freedom = match variance > least_variance {
        true => (base.len() + new.len() - 2) as f64 / (1.0 - least_variance / variance).powi(2),
        false => f64::INFINITY,
    };
    Estimate::around(value, variance.max(least_variance).sqrt(), freedom.min(MAX_REPEATS as f64))
}

/// How many times the variance of the counts in `rows` is that of independent samples: Pearson's χ²
/// for each degree of freedom. Each column is a part of the same population.
pub fn dispersion<const N: usize>(rows: &[[u64; N]]) -> Option<f64> {
    let total = |row: &[u64; N]| row.iter().sum::<u64>() as f64;
    let rows = Vec::from_iter(rows.iter().filter(|row| total(row) >= N as f64));
    let columns: [u64; N] = std::array::from_fn(|part| rows.iter().map(|row| row[part]).sum());
    let parts = Vec::from_iter((0..N).filter(|&part| columns[part] > 0));
    let cells = rows.iter().flat_map(|row| parts.iter().map(move |&part| (row, part)));
    let term = |(row, part): (&&[u64; N], usize)| {
        let expected = total(row) * columns[part] as f64 / total(&columns);
        (row[part] as f64 - expected).powi(2) / expected
    };
    let freedom = rows.len().saturating_sub(1) * parts.len().saturating_sub(1);
    (freedom > 0).then(|| cells.map(term).sum::<f64>() / freedom as f64)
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

/// The total repeats needed for a verdict on a ratio taken from `repeats`, if its estimate and its
/// noise stay the same. `None` if that is over [`MAX_REPEATS`].
pub fn repeats_needed(ratio: Estimate, repeats: usize, threshold: f64) -> Option<usize> {
    let margin_per_noise = |count: usize| {
        let kept = count - 2 * (count * TRIMMED_PERCENT / 100);
        Some(t_quantile(kept as f64 - 1.0, 1)? / (count as f64).sqrt())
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
    (repeats + 1..=MAX_REPEATS).find(settles)
}

/// The slope and the intercept of the least-squares line through `(x, y)` points, not all at one x.
pub fn fit_line(points: &[(f64, f64)]) -> Option<(f64, f64)> {
    let (xs, ys): (Vec<f64>, Vec<f64>) = points.iter().copied().unzip();
    let (mean_x, mean_y, spread_x) = (mean(&xs)?, mean(&ys)?, sum_of_squares(&xs)?);
    let slope = points.iter().map(|(x, y)| (x - mean_x) * (y - mean_y)).sum::<f64>() / spread_x;
    (!xs.iter().all_equal()).then_some((slope, mean_y - slope * mean_x))
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use super::*;

    const BASE: [f64; 10] = [100.0, 103.0, 98.0, 101.0, 60.0, 99.0, 102.0, 104.0, 97.0, 100.5];
    const NEW: [f64; 10] = [91.0, 92.0, 88.0, 93.0, 90.0, 87.0, 94.0, 90.2, 89.0, 140.0];
    const SIMULATIONS: usize = 2000;

    #[track_caller]
    fn assert_close(ours: Option<Estimate>, expected: [f64; 3]) {
        let ours = ours.unwrap();
        for (figure, expected) in [ours.value, ours.low, ours.high].into_iter().zip(expected) {
            assert!((figure / expected - 1.0).abs() < 1e-7, "{ours:?} against {expected}");
        }
    }

    fn unpaired(base: &[f64], new: &[f64]) -> Option<Estimate> {
        let [base, new] = [base, new].map(|values| Level::trimmed(&logs(values.to_vec())));
        new?.minus(base?).interval(1).map(Estimate::exp)
    }

    fn paired_ratio(pairs: &[(f64, f64)]) -> Option<Estimate> {
        typical(&logs(pairs.iter().map(|(base, new)| new / base))).map(Estimate::exp)
    }

    /// Each comment names the call in SciPy 1.17.1. Ratios are of logarithms.
    #[test]
    fn agrees_with_scipy() {
        let pairs: Vec<_> = BASE.into_iter().zip(NEW).collect();
        // ttest_ind(new - base, zeros(10), equal_var=False, trim=0.15)
        assert_close(paired_ratio(&pairs), [0.955653091, 0.802692462, 1.137761814]);
        // ttest_rel(new[:4], base[:4])
        assert_close(paired_ratio(&pairs[..4]), [0.905425125, 0.885921119, 0.925358520]);
        // ttest_ind(new[:7], base, equal_var=False, trim=0.15)
        assert_close(unpaired(&BASE, &NEW[..7]), [0.907429179, 0.874794128, 0.941281714]);
        // ttest_1samp(base[:4], 0)
        assert_close(typical(&BASE[..4]), [100.500000000, 97.187604866, 103.812395134]);

        // linregress
        let xs = [1.0, 0.5, 0.25, 0.125, 0.0625, 0.03125];
        let ys = [3010.0, 2890.0, 2790.0, 2770.0, 2735.0, 2741.0];
        let (slope, intercept) = fit_line(&xs.into_iter().zip(ys).collect_vec()).unwrap();
        assert!((slope - 288.523098792).abs() + (intercept - 2727.995024876).abs() < 1e-6);
    }

    #[test]
    fn dispersion_is_pearsons_statistic_for_each_degree_of_freedom() {
        assert_eq!(dispersion(&[[30, 10, 0], [10, 30, 0], [1, 0, 0]]), Some(20.0));
        assert_eq!(dispersion(&[[10, 20], [30, 60]]), Some(0.0));
        assert_eq!(dispersion(&[[10, 20]]), None);
    }

    #[test]
    fn too_little_gives_no_estimate() {
        assert_eq!(typical(&[1.0]), None);
        assert_eq!(typical(&[1.0, f64::NAN]), None);
        assert_eq!(paired_ratio(&[(1.0, 0.0), (1.0, 2.0)]), None);
        assert_eq!(unpaired(&[1.0, -1.0], &[1.0, 2.0]), None);
        assert_eq!(fit_line(&[(0.1, 1.0), (0.1, 2.0), (0.1, 3.0)]), None);
        assert!(Level::of_one_like(1.0, &[1.0, 1.1]).is_none());
    }

    #[test]
    fn repeats_without_noise_give_an_exact_ratio() {
        assert_close(unpaired(&[4.0, 4.0], &[5.0, 5.0]), [1.25; 3]);
    }

    #[test]
    fn a_change_must_be_both_sure_and_large() {
        let judge = |low, value, high| change(Estimate { value, low, high }, 0.02);
        assert_eq!(judge(0.90, 0.95, 0.999), Change::Fell);
        assert_eq!(judge(1.001, 1.03, 1.06), Change::Rose);
        assert_eq!(judge(1.005, 1.01, 1.015), Change::Negligible);
        assert_eq!(judge(1.005, 1.015, 1.025), Change::Unsettled);
        assert_eq!(judge(0.80, 0.90, 1.01), Change::Unsettled);
    }

    #[test]
    fn the_repeats_asked_for_settle_the_same_data() {
        let few = [(100.0, 90.0), (100.0, 95.0), (100.0, 100.0)];
        let ratio = paired_ratio(&few).unwrap();
        assert_eq!(change(ratio, 0.02), Change::Unsettled);
        let needed = repeats_needed(ratio, few.len(), 0.02).unwrap();
        assert!((4..=10).contains(&needed), "{needed}");
        let more: Vec<_> = few.into_iter().cycle().take(needed).collect();
        assert_eq!(change(paired_ratio(&more).unwrap(), 0.02), Change::Fell);

        let on_the_edge = Estimate { value: 1.0199, low: 0.9, high: 1.156 };
        assert_eq!(repeats_needed(on_the_edge, 5, 0.02), None);
    }

    /// Runs with 5% noise, on a machine whose speed wanders 1% per run, where one run in fifty is
    /// disturbed and loses 20 to 50%.
    struct Machine {
        random: fastrand::Rng,
        speed: f64,
    }

    impl Machine {
        fn normal(&mut self) -> f64 {
            (-2.0 * (1.0 - self.random.f64()).ln()).sqrt() * (TAU * self.random.f64()).cos()
        }

        fn run(&mut self) -> f64 {
            self.speed *= (0.01 * self.normal()).exp();
            let left = if self.random.u32(..50) == 0 { 0.5 + 0.3 * self.random.f64() } else { 1.0 };
            self.speed * left * (1.0 + 0.05 * self.normal())
        }
    }

    /// The share of simulated comparisons that end in one of `outcomes`.
    fn share(outcomes: &[Change], true_ratio: f64, repeats: usize, threshold: f64) -> f64 {
        let mut machine = Machine { random: fastrand::Rng::with_seed(5301), speed: 1e6 };
        let hits = (0..SIMULATIONS).filter(|_| {
            let pairs: Vec<_> =
                (0..repeats).map(|_| (machine.run(), machine.run() * true_ratio)).collect();
            outcomes.contains(&change(paired_ratio(&pairs).unwrap(), threshold))
        });
        hits.count() as f64 / SIMULATIONS as f64
    }

    #[test]
    fn like_against_like_is_rarely_called_a_change() {
        for repeats in [3, 5, 7, 10, 20] {
            // With no threshold to help, the interval alone must hold.
            let false_alarms = share(&[Change::Rose, Change::Fell], 1.0, repeats, 0.0);
            println!("{repeats} repeats: {false_alarms}");
            assert!(false_alarms <= 0.065, "{false_alarms} at {repeats} repeats");
        }
    }

    #[test]
    fn a_slowdown_of_a_tenth_is_found_in_ten_repeats() {
        let found = share(&[Change::Fell], 0.9, 10, 0.02);
        println!("found: {found}");
        assert!(found >= 0.9, "{found}");
    }
}
