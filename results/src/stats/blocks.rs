//! The differences between several sides that were measured in turn, from few repeats each.
//!
//! Three boots say little about one side's noise. So the logarithm of each time is modelled as its
//! side's effect, plus its block's, plus noise that is the same for all (a randomised block
//! design). A block is a set of measurements made close together, whose shared drift cancels.

use std::collections::BTreeMap;

use itertools::Itertools;
use statrs::distribution::{ContinuousCDF, StudentsT};

use super::{Estimate, SLICED_FLOOR, mean, sum_of_squares};

/// Enough for the effects to settle where some blocks lack some sides.
const FITTING_ROUNDS: usize = 200;

/// One positive time.
#[derive(Debug, Clone, Copy)]
pub struct Observation {
    pub side: usize,
    pub block: u32,
    pub time: f64,
}

pub struct Blocks {
    /// By side and then by block.
    logs: BTreeMap<(usize, u32), f64>,
    noise: f64,
    /// The variance between blocks.
    drift: f64,
    freedom: f64,
}

/// How much longer one side takes than another.
#[derive(Debug, Clone, Copy)]
pub struct Excess {
    pub time: Estimate,
    /// As a share of the first side's time.
    pub share: Estimate,
    /// How often noise alone would give a difference this large.
    pub p_value: f64,
}

impl Blocks {
    /// `None` if there are too few observations to tell noise from effects. Several of one side in
    /// one block are pooled.
    pub fn fit(observations: &[Observation]) -> Option<Self> {
        let logs = means(observations.iter().map(|seen| ((seen.side, seen.block), seen.time.ln())));
        let mut of_sides = BTreeMap::new();
        let mut of_blocks = BTreeMap::from_iter(logs.keys().map(|&(_, block)| (block, 0.0)));
        let all = || logs.iter().map(|(&(side, block), log)| (side, block, log));
        for _ in 0..FITTING_ROUNDS {
            of_sides = means(all().map(|(side, block, log)| (side, log - of_blocks[&block])));
            of_blocks = means(all().map(|(side, block, log)| (block, log - of_sides[&side])));
        }
        let freedom = (logs.len() + 1).checked_sub(of_sides.len() + of_blocks.len())? as f64;
        let residuals = all().map(|(side, block, log)| log - of_sides[&side] - of_blocks[&block]);
        let noise = residuals.map(|residual| residual.powi(2)).sum::<f64>() / freedom;
        let of_blocks: Vec<_> = of_blocks.into_values().collect();
        let drift = sum_of_squares(&of_blocks)? / (of_blocks.len() - 1) as f64;
        (noise + drift).is_finite().then_some(Self { logs, noise, drift, freedom })
    }

    /// From the blocks that have both sides.
    pub fn excess(&self, side: usize, over: usize) -> Option<Excess> {
        let of_side = self.logs.range((side, 0)..=(side, u32::MAX));
        let (firsts, seconds): (Vec<f64>, Vec<f64>) = of_side
            .filter_map(|(&(_, block), log)| Some((log, self.logs.get(&(over, block))?)))
            .unzip();
        let pairs = firsts.len() as f64;
        let first = mean(&firsts)?.exp();
        let second = mean(&seconds)?.exp();

        let log_ratio = (second / first).ln();
        let log_error = (2.0 * self.noise / pairs).sqrt().hypot(SLICED_FLOOR);
        let ratio = Estimate::around(log_ratio, log_error, self.freedom)?;
        let share = Estimate {
            value: -ratio.value.exp_m1(),
            low: -ratio.high.exp_m1(),
            high: -ratio.low.exp_m1(),
        };
        // Noise and drift are in proportion to the times. Drift cancels in a ratio only.
        let variance =
            self.noise * (first.powi(2) + second.powi(2)) + self.drift * (first - second).powi(2);
        let time = Estimate::around(first - second, (variance / pairs).sqrt(), self.freedom)?;
        let t = log_ratio.abs() / log_error;
        let p_value = 2.0 * StudentsT::new(0.0, 1.0, self.freedom).ok()?.sf(t);
        Some(Excess { time, share, p_value })
    }
}

fn means<K: Ord + std::hash::Hash>(values: impl Iterator<Item = (K, f64)>) -> BTreeMap<K, f64> {
    let groups = values.into_group_map().into_iter();
    groups.filter_map(|(key, values)| Some((key, mean(&values)?))).collect()
}

#[cfg(test)]
mod tests {
    use statrs::distribution::Normal;

    use super::*;

    const TIMES: [f64; 5] = [1000.0, 400.0, 950.0, 1000.0, 1000.0];

    /// With 3% of noise and 10% of drift, and without the last side's first block.
    fn draw(random: &mut fastrand::Rng) -> Vec<Observation> {
        let mut factor =
            |spread: f64| (spread * Normal::standard().inverse_cdf(random.f64())).exp();
        let mut observations = Vec::new();
        for block in 0..3 {
            let drift = factor(0.1);
            for (side, time) in TIMES.into_iter().enumerate() {
                observations.push(Observation { side, block, time: time * drift * factor(0.03) });
            }
        }
        observations.remove(TIMES.len() - 1);
        observations
    }

    #[test]
    fn intervals_hold_the_truth_95_times_in_100() {
        const TRIALS: usize = 600;
        let mut random = fastrand::Rng::with_seed(1);
        let fits: Vec<_> = (0..TRIALS).map(|_| Blocks::fit(&draw(&mut random)).unwrap()).collect();
        for (side, time) in TIMES.into_iter().enumerate().skip(1) {
            let rate = |holds: &dyn Fn(Excess) -> bool| {
                let held = fits.iter().filter(|fit| holds(fit.excess(0, side).unwrap()));
                held.count() as f64 / TRIALS as f64
            };
            let truth = TIMES[0] - time;
            let times = rate(&|excess| (excess.time.low..excess.time.high).contains(&truth));
            let shares =
                rate(&|excess| (excess.share.low..excess.share.high).contains(&(truth / TIMES[0])));
            assert!((0.88..0.98).contains(&times), "side {side}: {times}");
            assert!((0.92..0.98).contains(&shares), "side {side}: {shares}");
            if truth == 0.0 {
                let false_alarms = rate(&|excess| excess.p_value < 0.05);
                assert!((0.02..0.08).contains(&false_alarms), "side {side}: {false_alarms}");
            }
        }
    }

    #[test]
    fn one_block_gives_no_interval() {
        let observations = [0, 1].map(|side| Observation { side, block: 0, time: TIMES[side] });
        assert!(Blocks::fit(&observations).is_none());
        assert!(Blocks::fit(&[]).is_none());
    }
}
