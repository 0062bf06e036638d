//! Finds the steps in a series that has noise, drift and outliers.
//!
//! The candidates are those of Fearnhead and Rigaill, "Changepoint detection in the presence of
//! outliers" (2019): the best fit of constant levels, where each value costs its squared distance up
//! to a cap, and each step costs a penalty. Slow drift gets steps too. So a candidate is kept only if
//! a t-test on the values close to it confirms it.

use std::ops::Range;

use itertools::Itertools;
use statrs::distribution::{ContinuousCDF, StudentsT};

use super::{Estimate, median};
use crate::stats;

/// A value this many standard deviations from its level is an outlier.
const CAP: f64 = 3.0;
/// The cost of a step, between that of one outlier and two. So a new level takes two values at an
/// end of the series, and four inside it.
const PENALTY: f64 = 14.0;
const LEAST_AT_END: usize = 2;
const LEAST_INSIDE: usize = 4;
/// The test uses this many values on each side at most, so that drift adds little.
const WINDOW: usize = 12;
/// It is small, because every place of every series is a chance for a false step.
const SIGNIFICANCE: f64 = 2e-5;
/// A single value this many standard deviations away is worth a word.
const FAR: f64 = 5.0;
/// The noise floor, for a series that has none, such as exact counts.
const LEAST_NOISE: f64 = 1e-3;
/// Stands for 0, which has no logarithm, as a share of the highest value.
const ZERO: f64 = 1e-6;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Step {
    /// Of the first value after it.
    pub index: usize,
    /// The levels on either side.
    pub before: f64,
    pub after: f64,
    /// `None` for a step up from 0.
    pub ratio: Option<Estimate>,
}

/// A step among the logarithms.
struct LogStep {
    index: usize,
    levels: [f64; 2],
    change: Estimate,
}

/// The steps of more than `threshold`, in order. No value is negative.
pub fn find(values: &[f64], threshold: f64) -> Vec<Step> {
    let (logs, zero) = logarithms(values);
    let step = |found: LogStep| {
        let [before, after] =
            found.levels.map(|log| Some(log.exp()).filter(|&level| level > 2.0 * zero));
        Step {
            index: found.index,
            before: before.unwrap_or(0.0),
            after: after.unwrap_or(0.0),
            ratio: before.map(|_| found.change.exp()),
        }
    };
    let mut steps = log_steps(&logs, threshold);
    for at in 0..steps.len() {
        let start = at.checked_sub(1).map_or(0, |before| steps[before].index);
        let end = steps.get(at + 1).map_or(logs.len(), |after| after.index);
        steps[at].index = nearer_edge(&logs, &steps[at], start + 1..end);
    }
    steps.into_iter().map(step).collect()
}

/// Where `step` is, `within` those places, once the values at its edge belong to the nearer level.
/// To the fit, an outlier of both levels costs the same on either side.
fn nearer_edge(logs: &[f64], step: &LogStep, within: Range<usize>) -> usize {
    let is_after =
        |index: usize| (logs[index] - step.levels[1]).abs() < (logs[index] - step.levels[0]).abs();
    let later = (step.index..within.end - 1).take_while(|&index| !is_after(index)).count();
    let earlier = (within.start..step.index).rev().take_while(|&index| is_after(index)).count();
    if later > 0 { step.index + later } else { step.index - earlier }
}

/// The level of the values from `start` on, if the last lies far from it: an outlier, or the start
/// of a step that cannot be confirmed yet.
pub fn level_left_by_last(values: &[f64], start: usize, threshold: f64) -> Option<f64> {
    let (logs, _) = logarithms(values);
    let (last, earlier) = logs.split_last()?;
    let recent = earlier.get(start.max(earlier.len().saturating_sub(WINDOW))..)?;
    let noise = noise_between_neighbours(&logs)?.max(noise_between_neighbours(recent)?);
    let level = median(recent.iter().copied())?;
    let change = last - level;
    (change.abs() > FAR * noise && change.exp_m1().abs() > threshold).then(|| level.exp())
}

/// Whether the last value, or the last few, lie far below every earlier one, or else far above.
pub fn is_far_beyond_all(values: &[f64], is_below: bool, threshold: f64) -> bool {
    let logs = Vec::from_iter(
        logarithms(values).0.into_iter().map(|log| if is_below { -log } else { log }),
    );
    let is_beyond_from = |start: usize| {
        let (earlier, last) = logs.split_at(start);
        let gap = stats::range(last.iter().copied())?.0 - stats::range(earlier.iter().copied())?.1;
        // From few values, the median distance may be far too low.
        let steps = earlier.windows(2).map(|pair| (pair[1] - pair[0]).abs());
        let widest = steps.fold(0.0, f64::max) * f64::from(earlier.len() < WINDOW);
        Some(
            gap > (FAR * noise_between_neighbours(earlier)?)
                .max(2.0 * widest)
                .max(threshold.ln_1p()),
        )
    };
    (logs.len().saturating_sub(LEAST_INSIDE).max(LEAST_INSIDE)..logs.len())
        .any(|start| is_beyond_from(start) == Some(true))
}

/// With the value that stands for 0.
fn logarithms(values: &[f64]) -> (Vec<f64>, f64) {
    let zero = ZERO * values.iter().copied().fold(f64::MIN_POSITIVE / ZERO, f64::max);
    (values.iter().map(|value| value.max(zero).ln()).collect(), zero)
}

fn log_steps(logs: &[f64], threshold: f64) -> Vec<LogStep> {
    let Some(rough) = noise_between_neighbours(logs) else { return Vec::new() };
    let Some(Range { start, end }) = noisier_stretch(logs, rough, threshold) else {
        return log_steps_in_even_noise(logs, rough, threshold);
    };
    let within = |part: Range<usize>| {
        let found = log_steps(&logs[part.clone()], threshold).into_iter();
        found.map(move |step| LogStep { index: part.start + step.index, ..step })
    };
    let near = |index: usize, part: &Range<usize>| {
        &logs[part.start.max(index.saturating_sub(WINDOW))..part.end.min(index + WINDOW)]
    };
    let parts = [0..start, start..end, end..logs.len()];
    let into = edge(start, [near(start, &parts[0]), near(start, &parts[1])], 1);
    let out_of = edge(end, [near(end, &parts[1]), near(end, &parts[2])], 0);
    let edges = into.into_iter().chain(out_of);
    let edges = edges.filter(|step| step.change.value.exp_m1().abs() > threshold);
    parts.into_iter().flat_map(within).chain(edges).sorted_by_key(|step| step.index).collect()
}

/// The first stretch that stays on one side of the level before it, and is far noisier than the
/// series. The fit would take it for outliers, as when a paced run stops reaching its rate.
fn noisier_stretch(logs: &[f64], noise: f64, threshold: f64) -> Option<Range<usize>> {
    const LEVEL_LEN: usize = 5;
    let margin = (CAP * noise).max(threshold.ln_1p());
    (LEVEL_LEN.div_ceil(2)..logs.len()).find_map(|start| {
        let level = median(logs[start.saturating_sub(LEVEL_LEN)..start].iter().copied())?;
        let side = (logs[start] - level).signum();
        let is_beyond = |log: &&f64| side * (*log - level) > margin;
        if is_beyond(&&logs[start - 1]) {
            return None;
        }
        let end = start + logs[start..].iter().take_while(is_beyond).count();
        let first = &logs[start..end.min(start + WINDOW)];
        let own_noise = noise_between_neighbours(first)?;
        let distance = (median(first.iter().copied())? - level).abs();
        let least_len = if end == logs.len() { LEAST_AT_END } else { LEAST_INSIDE };
        (end - start >= least_len && own_noise > CAP * noise && distance > 2.0 * own_noise)
            .then_some(start..end)
    })
}

/// The step at an end of a noisier stretch, which is `sides[noisy]`. Its range is the interval.
fn edge(index: usize, sides: [&[f64]; 2], noisy: usize) -> Option<LogStep> {
    let levels = [median(sides[0].iter().copied())?, median(sides[1].iter().copied())?];
    let changes = sides[noisy].iter().map(|&log| match noisy {
        0 => levels[1] - log,
        _ => log - levels[0],
    });
    let (low, high) = stats::range(changes)?;
    Some(LogStep { index, levels, change: Estimate { value: levels[1] - levels[0], low, high } })
}

fn log_steps_in_even_noise(logs: &[f64], rough: f64, threshold: f64) -> Vec<LogStep> {
    let noise = noise_around_levels(logs, &partition(logs, rough), rough);
    // A few values may understate the noise, and those within the threshold of a level are no outliers.
    let spread = noise.max(threshold / (CAP + 1.0));
    let mut starts = partition(logs, spread);
    // The fit takes two last values for outliers if they differ a little, however far both have moved.
    let (last, end) =
        (starts.last().copied().unwrap_or(0), logs.len().saturating_sub(LEAST_AT_END));
    if let Some(level) = logs.get(last..end).and_then(|before| median(before.iter().copied()))
        && logs[end..].iter().all(|log| (log - level).abs() > 2.0 * FAR * spread)
    {
        starts.push(end);
    }
    loop {
        let freedom = logs.len().saturating_sub(starts.len()).max(1) as f64;
        let Ok(distribution) = StudentsT::new(0.0, 1.0, freedom) else { return Vec::new() };
        let [quantile, critical] =
            [0.975, 1.0 - SIGNIFICANCE / 2.0].map(|share| distribution.inverse_cdf(share));
        let bounds = starts.iter().copied().chain([logs.len()]).tuple_windows();
        let (steps, statistics): (Vec<_>, Vec<_>) =
            bounds.map(|bounds| t_test(logs, bounds, [noise, spread], quantile)).unzip();
        let fails = |&at: &usize| {
            statistics[at] < critical || steps[at].change.value.exp_m1().abs() <= threshold
        };
        let failing = (0..steps.len()).filter(fails);
        match failing.min_by(|&a, &b| statistics[a].total_cmp(&statistics[b])) {
            Some(weakest) => drop(starts.remove(weakest + 1)),
            None => return steps,
        }
    }
}

/// The step at `index`, between segments that span from `start` to `end`, and its t statistic. Its
/// interval reaches `quantile` standard errors each way.
fn t_test(
    logs: &[f64],
    (start, index, end): (usize, usize, usize),
    [noise, spread]: [f64; 2],
    quantile: f64,
) -> (LogStep, f64) {
    let before = &logs[start.max(index.saturating_sub(WINDOW))..index];
    let after = &logs[index..end.min(index + WINDOW)];
    let sides = [before, after].map(|side| inliers(side, spread));
    let error = noise * sides.iter().map(|side| 1.0 / side.len() as f64).sum::<f64>().sqrt();
    let levels = sides.map(|side| stats::mean(&side).unwrap_or_default());
    let value = levels[1] - levels[0];
    let change = Estimate { value, low: value - quantile * error, high: value + quantile * error };
    (LogStep { index, levels, change }, value.abs() / error)
}

/// The standard deviation, by the median distance of neighbours, which a few steps do not move.
fn noise_between_neighbours(logs: &[f64]) -> Option<f64> {
    const MEDIAN_DISTANCE: f64 = 0.954;
    let distance = median(logs.windows(2).map(|pair| (pair[1] - pair[0]).abs()))?;
    Some((distance / MEDIAN_DISTANCE).max(LEAST_NOISE))
}

/// A more precise one, from the values around each segment's level.
fn noise_around_levels(logs: &[f64], starts: &[usize], rough: f64) -> f64 {
    let ends = starts.iter().skip(1).copied().chain([logs.len()]);
    let segments = starts.iter().zip(ends).map(|(&start, end)| inliers(&logs[start..end], rough));
    let (squares, freedom) = segments.fold((0.0, 0), |(squares, freedom), kept| {
        (squares + stats::sum_of_squares(&kept).unwrap_or(0.0), freedom + kept.len() - 1)
    });
    (squares / freedom.max(1) as f64).sqrt().max(LEAST_NOISE)
}

/// The values near the level that fits best. It has one at least, if `logs` has.
fn inliers(logs: &[f64], noise: f64) -> Vec<f64> {
    let near =
        |level: f64| logs.iter().copied().filter(move |log| (log - level).abs() <= CAP * noise);
    let middle = median(logs.iter().copied()).unwrap_or_default();
    let centre = stats::mean(&Vec::from_iter(near(middle))).unwrap_or(middle);
    near(centre).collect()
}

/// Where each segment of the best fit starts. The levels come from a grid, which makes the time
/// linear in the length.
fn partition(logs: &[f64], noise: f64) -> Vec<usize> {
    const LEVELS_PER_DEVIATION: f64 = 4.0;
    let scaled = Vec::from_iter(logs.iter().map(|log| log / noise));
    let on_grid = |value: f64| (value * LEVELS_PER_DEVIATION).round() / LEVELS_PER_DEVIATION;
    // The best level of a segment of two values is halfway between them.
    let halfway = scaled.windows(2).map(|pair| pair[0].midpoint(pair[1]));
    let levels = scaled.iter().copied().chain(halfway).map(on_grid);
    let levels = levels.sorted_by(f64::total_cmp).dedup().collect_vec();
    // For each level, the best fit so far that ends at it: its cost, and its last segment's start.
    let mut fits = vec![(0.0, 0); levels.len()];
    let mut best_cost = 0.0;
    let mut last_starts = Vec::new();
    for (index, value) in scaled.iter().enumerate() {
        let mut best = (f64::INFINITY, 0);
        for (fit, level) in fits.iter_mut().zip(&levels) {
            if best_cost + PENALTY < fit.0 {
                *fit = (best_cost + PENALTY, index);
            }
            fit.0 += (value - level).powi(2).min(CAP * CAP);
            if fit.0 < best.0 {
                best = *fit;
            }
        }
        best_cost = best.0;
        last_starts.push(best.1);
    }
    let earlier = |&start: &usize| Some(last_starts[start.checked_sub(1)?]);
    let mut starts = Vec::from_iter(std::iter::successors(last_starts.last().copied(), earlier));
    starts.reverse();
    starts
}

#[cfg(test)]
mod tests {
    use super::*;

    const NIGHTS: usize = 60;

    /// 3% noise. The level drifts by up to 3% in all and wanders by 0.3% per night, and one night in
    /// twenty is 20 to 50% slower.
    fn history(random: &mut fastrand::Rng, step_at: usize) -> Vec<f64> {
        let slope = (2.0 * random.f64() - 1.0) * 0.03 / NIGHTS as f64;
        let mut level = 0.0;
        let night = |index| {
            let mut normal = || (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
            level += slope + 0.003 * normal();
            let value = 1e6 * (1.0 + level + 0.03 * normal());
            let spoiled = if random.f64() < 0.05 { 0.5 + 0.3 * random.f64() } else { 1.0 };
            value * spoiled * if index >= step_at { 0.9 } else { 1.0 }
        };
        (0..NIGHTS).map(night).collect()
    }

    fn indices(values: &[f64]) -> Vec<usize> {
        find(values, 0.02).iter().map(|step| step.index).collect()
    }

    #[test]
    fn flat_histories_show_no_change_and_a_step_of_a_tenth_is_found() {
        let count = |holds: &dyn Fn(&mut fastrand::Rng) -> bool| {
            (0..1000).filter(|&seed| holds(&mut fastrand::Rng::with_seed(seed))).count()
        };
        let false_changes = count(&|random| !indices(&history(random, NIGHTS)).is_empty());
        let step = |random: &mut _| {
            find(&history(random, 50), 0.02).into_iter().find(|step| step.index.abs_diff(50) <= 1)
        };
        let found = count(&|random| step(random).is_some());
        let covered = count(&|random| {
            step(random)
                .and_then(|step| step.ratio)
                .is_some_and(|ratio| (ratio.low..ratio.high).contains(&0.9))
        });
        let suspect = count(&|random| is_far_beyond_all(&history(random, NIGHTS), true, 0.02));
        assert!(suspect <= 10);
        println!(
            "of 1000: {suspect} suspect, {false_changes} false, {found} found, {covered} with 0.9 in the interval"
        );
        assert!(false_changes <= 50 && found >= 900 && 100 * covered >= 88 * found);
    }

    #[test]
    fn one_bad_night_is_no_change_wherever_it_falls() {
        for bad in 0..20 {
            let mut values = [1e6; 20];
            values[bad] = 0.0;
            assert_eq!(indices(&values), [0; 0]);
        }
        assert_eq!([&[][..], &[1.0], &[1.0, 9.0], &[0.0; 9]].map(indices), [[0; 0]; 4]);
    }

    #[test]
    fn a_night_at_a_steps_edge_belongs_to_the_nearer_level() {
        let nights = [
            20465.0, 20433.0, 20662.0, 20663.0, 20641.0, 20660.0, 20661.0, 20453.0, 10305.0,
            10303.0,
        ];
        assert_eq!(indices(&nights), [8]);
        assert!(
            is_far_beyond_all(&nights[..9], true, 0.02)
                && !is_far_beyond_all(&nights[..9], false, 0.02)
        );
        for last in [[0.7, 0.85], [0.85, 0.7]] {
            assert!(is_far_beyond_all(&[&[1.0; 8][..], &last].concat(), true, 0.02));
        }
        for (edge, first) in [(0.9, 9), (0.6, 8)] {
            assert_eq!(indices(&[&[1.0; 8][..], &[edge], &[0.5; 8]].concat()), [first]);
        }
    }

    #[test]
    fn four_slow_nights_and_two_good_ones_are_two_changes() {
        let found = (0..1000).map(|seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            let levels = [&[1.0; 8][..], &[0.7; 4], &[1.0; 2]].concat();
            indices(&Vec::from_iter(
                levels.iter().map(|level| level * (0.99 + 0.02 * random.f64())),
            ))
        });
        assert_eq!(found.filter(|found| *found == [8, 12]).count(), 986);
    }

    #[test]
    fn exact_counts_give_each_step_past_the_threshold_and_zeros_are_a_step() {
        let values = [[100.0; 6], [101.0; 6], [120.0; 6], [0.0; 6], [120.0; 6]].concat();
        assert_eq!(indices(&values), [12, 18, 24]);
        let steps = find(&values, 0.02);
        assert_eq!((steps[1].after, steps[2].ratio), (0.0, None));
        assert_eq!(indices(&[1.0, 1.01, 0.99, 1.0, 1.0, 0.5, 0.5]), [5]);
    }

    #[test]
    fn a_step_into_far_more_noise_is_found_on_its_night_and_so_is_the_way_back() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let noisy = Vec::from_iter((0..15).map(|_| 0.64 + 0.12 * random.f64()));
            for len in [2, 3, 5, 15] {
                let steps = find(&[&[1.0; 20], &noisy[..len]].concat(), 0.02);
                let ratio = steps[0].ratio.unwrap();
                assert!(steps[0].index == 20 && ratio.low > 0.6 && ratio.high < 0.8, "{steps:?}");
            }
            let found = indices(&[&[1.0; 20], &noisy[..6], &[1.0; 5]].concat());
            assert_eq!([found[0], found[found.len() - 1]], [20, 26], "{noisy:?}");
        }
    }

    #[test]
    fn a_last_value_far_from_its_level_is_noticed() {
        let left = |values: &[f64]| level_left_by_last(values, 0, 0.02).is_some();
        assert!(left(&[1.0, 1.03, 0.97, 0.5, 0.52]) && left(&[1.0, 1.0, 1.0, 1.0, 0.0]));
        assert!(!left(&[1.0, 1.03, 0.97, 1.0, 0.93]) && !left(&[1.0, 1.0, 1.0, 1.0, 0.99]));
    }
}
