//! New ÷ base for two like series, with an interval over the highest level that varies: the round
//! where the sides took turns, and otherwise the invocation.

use std::cmp::max_by;
use std::time::SystemTime;

use itertools::Itertools;
use serde::Serialize;

use super::drift;
use crate::analysis::series::{Series, group_by};
use crate::record::Run;
use crate::stats::{self, Estimate, Level, SLICED_FLOOR};

/// A side is taken to cause its own disturbance if chance would do so once in this many times 20.
const OWN_DISTURBANCE_ODDS: usize = 50;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    Paired,
    Unpaired,
    /// One side has a single invocation, which is taken to vary as the other's do.
    Prediction,
    /// From different times, with slices that show how fast and how busy the machine was.
    Reference,
    /// Too few invocations, and nothing to show the machine's drift, so there is no interval.
    OneInvocation,
    /// The sides lie so far apart that no interval is needed.
    FarApart,
    /// Some results are zero, which has no logarithm. The ratio is that of the others.
    Zeros,
    /// The measurement cannot see what differs between the sides, so they were not compared.
    Withheld,
}

#[derive(Debug, Clone, Copy)]
pub struct Ratio {
    pub method: Method,
    pub estimate: Estimate,
    /// The base's and the new figure that were really reached, in the samples that count.
    pub values: [f64; 2],
    /// The base's figure that `estimate` applies to. With slices, it is without other work.
    pub basis: f64,
    /// For each side.
    pub samples: usize,
}

/// The runs of one round or one invocation, which are not independent.
type Sample<'a> = Vec<&'a Run>;
type Figure = fn(&Run) -> Option<f64>;

/// What a ratio depends on beyond its two series.
#[derive(Debug, Clone, Copy)]
pub struct Context {
    /// The number of intervals that are to hold together.
    pub rows: usize,
    /// So a change in the reference loop's time is the machine's drift.
    pub has_same_cpu: bool,
}

pub fn estimate(
    base: &Series,
    new: &Series,
    Context { rows, has_same_cpu }: Context,
) -> Option<Ratio> {
    let [old, later] = [base, new].map(Series::invocations);
    let pairs = pairs_by_block(base, new).or_else(|| pairs_by_time(&old, &later));
    match pairs.filter(|pairs| pairs.len() > 1) {
        Some(pairs) => in_slices(&pairs, rows).or_else(|| paired(&pairs, has_same_cpu, rows)),
        None => {
            let corrected = has_same_cpu.then(|| by_reference(base, new, rows)).flatten();
            corrected.or_else(|| unpaired(&old, &later, Run::value, rows))
        }
    }
}

fn log_of(sample: &Sample, figure: Figure) -> Option<f64> {
    stats::trimmed_mean(&stats::logs(sample.iter().filter_map(|run| figure(run))))
}

fn log_value(sample: &Sample) -> f64 {
    log_of(sample, Run::value).unwrap_or(f64::NAN)
}

/// Of one figure of each side, over `pairs`.
fn geometric_means(pairs: &[[f64; 2]]) -> Option<[f64; 2]> {
    let [base, new] =
        [0, 1].map(|side| stats::mean(&pairs.iter().map(|pair| pair[side]).collect_vec()));
    Some([base?.exp(), new?.exp()])
}

/// Pairs of whole runs, invocations or boots. Where all have slices, the machine's drift is left out.
fn paired(pairs: &[[Sample; 2]], has_same_cpu: bool, rows: usize) -> Option<Ratio> {
    let per_loop = |sample: &Sample| log_of(sample, drift::packets_per_loop);
    let is_corrected = has_same_cpu && pairs.iter().flatten().all(|side| per_loop(side).is_some());
    let figure = |sample| per_loop(sample).filter(|_| is_corrected).unwrap_or(log_value(sample));
    let rises = pairs.iter().map(|[base, new]| figure(new) - figure(base)).collect_vec();
    let estimate = Level::trimmed(&rises)?.interval(rows)?.exp();
    let kept = stats::kept_by(&pairs.iter().zip(rises).collect_vec(), |(_, rise)| *rise);
    let reached = kept.iter().map(|(pair, _)| pair.each_ref().map(log_value)).collect_vec();
    let values = geometric_means(&reached)?;
    Some(Ratio { method: Method::Paired, estimate, values, basis: values[0], samples: pairs.len() })
}

/// Rounds of slices within one invocation. None is trimmed, so that a cost which comes in rare lumps counts in full.
fn in_slices(pairs: &[[Sample; 2]], rows: usize) -> Option<Ratio> {
    let only = |sample: &Sample| sample.iter().exactly_one().ok()?.slices.clone();
    let slices = pairs.iter().map(|[base, new]| Some([only(base)?, only(new)?]));
    let slices = slices.collect::<Option<Vec<_>>>()?;
    slices.iter().all(|[base, new]| base.seed == new.seed).then_some(())?;
    let reached = pairs.iter().map(|pair| pair.each_ref().map(log_value)).collect_vec();

    // Work that a side leaves to a kernel thread looks like a disturbance, but only of that side.
    let more_disturbed =
        slices.iter().map(|[base, new]| new.disturbed_share() - base.disturbed_share());
    let more = Level::whole(&more_disturbed.collect_vec())?.interval(OWN_DISTURBANCE_ODDS)?;
    let undisturbed =
        Vec::from_iter(slices.iter().filter_map(|[base, new]| {
            Some([base.undisturbed_pps?.ln(), new.undisturbed_pps?.ln()])
        }));
    let is_others_work = (more.low..=more.high).contains(&0.0);
    let logs =
        if is_others_work && 2 * undisturbed.len() > pairs.len() { &undisturbed } else { &reached };

    let level = Level::whole(&logs.iter().map(|[base, new]| new - base).collect_vec())?;
    let unshared =
        pairs.iter().map(|[base, _]| log_of(base, Run::unshared_pps).unwrap_or(log_value(base)));
    Some(Ratio {
        method: Method::Paired,
        estimate: level.with_error(SLICED_FLOOR).interval(rows)?.exp(),
        values: geometric_means(&reached)?,
        basis: stats::mean(&unshared.collect_vec())?.exp(),
        samples: logs.len(),
    })
}

fn unpaired(base: &[Sample], new: &[Sample], figure: Figure, rows: usize) -> Option<Ratio> {
    let logs = |samples: &[Sample]| {
        Vec::from_iter(samples.iter().filter_map(|sample| log_of(sample, figure)))
    };
    let [base, new] = [base, new].map(logs);
    let level = |own: &[f64], other: &[f64]| match own {
        &[only] => Level::of_one_like(only, other),
        _ => Level::trimmed(own),
    };
    let (old, later) = level(&base, &new).zip(level(&new, &base))?;
    let samples = base.len().min(new.len());
    Some(Ratio {
        method: if samples == 1 { Method::Prediction } else { Method::Unpaired },
        estimate: later.minus(old).interval(rows)?.exp(),
        values: [old, later].map(|level| level.centre.exp()),
        basis: old.centre.exp(),
        samples,
    })
}

/// Three invocations on each side show their own spread. With fewer, it has to be assumed.
fn by_reference(base: &Series, new: &Series, rows: usize) -> Option<Ratio> {
    let by_floor = drift::change(base, new)?.interval(rows)?.exp();
    let [old, later] = [base, new].map(Series::invocations);
    let estimate = match unpaired(&old, &later, drift::packets_per_loop, rows) {
        Some(spread) if spread.samples >= 3 => spread.estimate,
        Some(spread) if old.len().max(later.len()) >= 3 => {
            max_by(spread.estimate, by_floor, |a, b| {
                a.relative_margin().total_cmp(&b.relative_margin())
            })
        }
        _ => by_floor,
    };
    let values = [base.typical_value(), new.typical_value()];
    Some(Ratio { method: Method::Reference, estimate, values, basis: values[0], samples: 1 })
}

/// Pairs the variants of one campaign by block.
fn pairs_by_block<'a>(base: &Series<'a>, new: &Series<'a>) -> Option<Vec<[Sample<'a>; 2]>> {
    if !base.is_variant || !new.is_variant {
        return None;
    }
    let mut later = new.runs.iter().copied().into_group_map_by(|run| run.block());
    let blocks = group_by(base.runs.iter().copied(), |run| run.block()).into_iter();
    Some(blocks.filter_map(|(block, runs)| Some([runs, later.remove(&block)?])).collect())
}

/// Pairs invocations that alternated in time, in either order within a pair.
fn pairs_by_time<'a>(base: &[Sample<'a>], new: &[Sample<'a>]) -> Option<Vec<[Sample<'a>; 2]>> {
    let mut all: Vec<(SystemTime, bool, &Sample)> = Vec::new();
    for (is_new, samples) in [(false, base), (true, new)] {
        for sample in samples {
            all.push((sample[0].start_time()?, is_new, sample));
        }
    }
    all.sort_by_key(|(started, ..)| *started);
    let pairs = all.chunks(2).map(|turn| match *turn {
        [(_, false, base), (_, true, new)] | [(_, true, new), (_, false, base)] => {
            Some([base.clone(), new.clone()])
        }
        _ => None,
    });
    pairs.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_basis_of_a_cost_has_no_time_that_other_work_had() {
        let basis = |undisturbed_pps: Option<f64>| {
            let run = |pps: f64| -> Run {
                let end = |ns| json!({ "system": 0, "cost": { "total_ns_per_packet": ns } });
                from_value(json!({
                    "test": "udp", "status": "complete", "sender": end(5000), "receiver": end(2000),
                    "metric": { "name": "received_pps", "value": pps, "better": "higher" },
                    "slices": { "count": 9, "disturbed": 5, "undisturbed_pps": undisturbed_pps },
                }))
                .unwrap()
            };
            let (base, new) = (run(20e3), run(16e3));
            in_slices(&vec![[vec![&base], vec![&new]]; 3], 1).unwrap().basis.round()
        };
        assert_eq!([None, Some(190e3)].map(basis), [200e3, 190e3]);
    }
}
