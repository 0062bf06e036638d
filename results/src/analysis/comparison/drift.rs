//! Tells a change from the machine's drift, between runs in slices that are from different times.
//!
//! Slices record three causes of drift: other work, the speed of the sender's core, and the distance
//! between the ends' cores. The errors that remain were measured; docs/performance.md has the check.

use itertools::Itertools;

use crate::analysis::series::Series;
use crate::record::{Run, Slices};
use crate::stats::{self, Level};

/// The standard deviation of an invocation's figure, beyond what its rounds show.
const INVOCATION_ERROR: f64 = 0.04;
/// What moves the rounds also moves an invocation, by this share of their standard deviation.
const SHARE_OF_ROUNDS: f64 = 0.5;
/// The further error if all slices are disturbed, as other work changes the cost of waking a core.
const BUSY_ERROR: f64 = 0.05;
/// Round trips within this factor are of cores that lie alike.
const SAME_DISTANCE: f64 = 1.4;
/// Where they do not, a packet's time is uncertain by this many round trips, up to a share of it.
const TRIPS_PER_PACKET: f64 = 0.7;
const MOST_DISTANCE_ERROR: f64 = 0.25;
/// Fewer degrees of freedom do not show how much rounds vary.
const LEAST_FREEDOM: usize = 3;

pub fn packets_per_loop(run: &Run) -> Option<f64> {
    Some(run.undisturbed_pps()? * run.slices.as_ref()?.reference_ns?)
}

fn round_trip_ns(run: &Run) -> Option<f64> {
    run.slices.as_ref()?.core_round_trip_ns
}

/// The logarithm of new ÷ base, for one invocation against another.
pub fn change(base: &Series, new: &Series) -> Option<Level> {
    let logs = |runs: &[&Run]| stats::logs(runs.iter().filter_map(|run| packets_per_loop(run)));
    let all = [base, new].map(|series| logs(&series.runs));
    let alike = at_same_distance(base, new).map(|sides| sides.each_ref().map(|runs| logs(runs)));
    let distance_error = if alike.is_some() { 0.0 } else { distance_error(base, new) };
    let [old, later] = alike.as_ref().unwrap_or(&all);

    let of_round = alike.as_ref().and_then(pooled_variance).or_else(|| pooled_variance(&all))?;
    let shares = [base, new].map(|series| {
        series.typical(|run| run.slices.as_ref().map(Slices::disturbed_share)).unwrap_or(0.0)
    });
    // A busy machine and an idle one differ in more than their disturbed slices.
    let unlike = (shares[0] - shares[1]).abs();
    let variance = |(logs, disturbed): (&Vec<f64>, f64)| {
        INVOCATION_ERROR.powi(2)
            + of_round * (SHARE_OF_ROUNDS.powi(2) + 1.0 / logs.len() as f64)
            + (BUSY_ERROR * (disturbed + unlike)).powi(2)
    };
    let error = [old, later].into_iter().zip(shares).map(variance).sum::<f64>().sqrt();
    let rise = stats::trimmed_mean(later)? - stats::trimmed_mean(old)?;
    Some(Level::known(rise, error.hypot(distance_error)))
}

fn pooled_variance(sides: &[Vec<f64>; 2]) -> Option<f64> {
    let freedom = sides.iter().map(Vec::len).sum::<usize>().checked_sub(2)?;
    let squares = sides.iter().map(|logs| stats::sum_of_squares(logs)).sum::<Option<f64>>()?;
    (freedom >= LEAST_FREEDOM).then(|| squares / freedom as f64)
}

/// Each side's runs at the distance of which both have the most.
fn at_same_distance<'a>(base: &Series<'a>, new: &Series<'a>) -> Option<[Vec<&'a Run>; 2]> {
    let near = |ns: f64| {
        let is_near = |own: f64| (own / ns).ln().abs() < SAME_DISTANCE.ln();
        let counts =
            |run: &&Run| packets_per_loop(run).is_some() && round_trip_ns(run).is_some_and(is_near);
        [base, new].map(|series| series.runs.iter().copied().filter(counts).collect_vec())
    };
    let weight = |[one, other]: &[Vec<&Run>; 2]| {
        1000 * one.len() * other.len() / (one.len() + other.len()).max(1)
    };
    let distances = [base, new].into_iter().flat_map(|series| series.each(round_trip_ns));
    distances.map(f64::round).dedup().map(near).max_by_key(weight).filter(|runs| weight(runs) > 0)
}

/// It is 0 where both ends share a CPU, which has no distance.
fn distance_error(base: &Series, new: &Series) -> f64 {
    match [base, new].map(|series| series.typical(round_trip_ns)) {
        [None, None] => 0.0,
        [Some(one), Some(other)] => {
            let share = (one - other).abs() * base.typical_value() / 1e9;
            (TRIPS_PER_PACKET * share).min(MOST_DISTANCE_ERROR)
        }
        _ => MOST_DISTANCE_ERROR,
    }
}

/// Whether the hypervisor had placed the two sides' CPUs differently in all of their runs.
pub fn have_moved(base: &Series, new: &Series) -> bool {
    at_same_distance(base, new).is_none() && distance_error(base, new) > 0.0
}
