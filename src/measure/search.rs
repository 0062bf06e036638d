//! Finds the highest load whose loss is within a goal, when any trial may be spoiled by noise.
//!
//! As in MLRsearch, a load is judged by the majority of its trials, and the answer is below the
//! lowest load that fails. The bisection uses one trial per load, and only its final two bounds are
//! repeated until they have a majority. If a bound's verdict flips, the bisection resumes.

use crate::record::{Goal, LimitedBy, Trial};

/// The search ends when the bounds differ by less than this share.
const WIDTH: f64 = 0.005;
/// A generator within this share of its load has reached it.
const SHORTFALL: f64 = 0.01;
/// Below this many packets, a trial can pass by luck.
const MIN_PACKETS: f64 = 1000.0;
pub const MAX_TRIALS: usize = 150;

#[derive(Debug, Clone)]
pub struct RateSearch {
    /// The loss ratios to search for, in ascending order.
    goals: Vec<f64>,
    /// This many trials that agree make a load certain.
    majority: usize,
    /// The first trial's load is the highest.
    pub trials: Vec<Trial>,
    has_set_ceiling: bool,
}

/// The trials of one load, against one goal.
#[derive(Debug, Clone, Copy)]
struct Verdict {
    pps: f64,
    passed: usize,
    failed: usize,
}

/// A trial does not fail because the generator fell short. The result is the delivered rate, not
/// the requested one, so a shortfall cannot inflate it.
fn passes(trial: &Trial, goal: f64) -> bool {
    trial.offered.saturating_sub(trial.received) as f64 <= goal * trial.offered as f64
}

fn fell_short(trial: &Trial) -> bool {
    ((trial.offered + 1) as f64) < (1.0 - SHORTFALL) * trial.pps * trial.seconds
}

impl RateSearch {
    /// Starts from a trial at the highest load: the user's ceiling, or the generator's maximum.
    /// Each bound is decided by a majority of `trials_per_load`.
    pub fn new(max_loss: f64, trials_per_load: usize, first: Trial, has_set_ceiling: bool) -> Self {
        let goals = if max_loss > 0.0 { vec![0.0, max_loss] } else { vec![0.0] };
        Self { goals, majority: trials_per_load / 2 + 1, trials: vec![first], has_set_ceiling }
    }

    /// The load to try next. The goal that allows loss goes first, as its trials bound the other.
    pub fn next(&self) -> Option<f64> {
        self.goals
            .iter()
            .rev()
            .find_map(|&goal| self.next_for(goal))
            .filter(|_| self.trials.len() < MAX_TRIALS)
    }

    fn next_for(&self, goal: f64) -> Option<f64> {
        let verdicts = self.verdicts(goal);
        let (lower, upper) = bounds(&verdicts);
        let uncertain = |verdict: &Verdict| {
            verdict.passed.max(verdict.failed) < self.majority || verdict.passed == verdict.failed
        };
        match (lower, upper) {
            (_, Some(upper)) if upper.passed == upper.failed => Some(upper.pps),
            (Some(lower), Some(upper)) if lower.pps < (1.0 - WIDTH) * upper.pps => {
                Some((lower.pps * upper.pps).sqrt())
            }
            (None, Some(upper)) if upper.pps > self.floor() => {
                // The delivered rate is the best guess. The steps down grow until a load passes.
                let delivered =
                    self.at(upper.pps).map(|trial| trial.received_pps).fold(0.0, f64::max);
                Some(
                    delivered
                        .min(upper.pps * 0.9_f64.powi(verdicts.len() as i32))
                        .max(self.floor()),
                )
            }
            _ => upper.into_iter().chain(lower).find(uncertain).map(|verdict| verdict.pps),
        }
    }

    /// The lowest load worth trying.
    fn floor(&self) -> f64 {
        let first = &self.trials[0];
        let enough_packets = MIN_PACKETS / first.seconds;
        if first.received == 0 {
            enough_packets
        } else {
            enough_packets.min(first.received_pps / 2.0)
        }
    }

    fn at(&self, pps: f64) -> impl Iterator<Item = &Trial> {
        self.trials.iter().filter(move |trial| trial.pps == pps)
    }

    /// One verdict per load, in ascending order.
    fn verdicts(&self, goal: f64) -> Vec<Verdict> {
        let mut trials = self.trials.clone();
        trials.sort_by(|a, b| a.pps.total_cmp(&b.pps));
        let verdict = |trials: &[Trial]| {
            let passed = trials.iter().filter(|trial| passes(trial, goal)).count();
            Verdict { pps: trials[0].pps, passed, failed: trials.len() - passed }
        };
        trials.chunk_by(|a, b| a.pps == b.pps).map(verdict).collect()
    }

    /// An estimate of the trials that remain, for the progress bar.
    pub fn trials_left(&self) -> usize {
        let left = |&goal: &f64| match (self.next_for(goal), bounds(&self.verdicts(goal))) {
            (None, _) => 0,
            (_, (Some(lower), Some(upper))) => {
                let halvings =
                    ((upper.pps / lower.pps).ln() / WIDTH).log2().ceil().max(0.0) as usize;
                halvings + (2 * self.majority).saturating_sub(lower.passed + upper.failed).max(1)
            }
            (_, (Some(_), None)) => self.majority,
            (_, (None, _)) => 8 + 2 * self.majority,
        };
        self.goals.iter().map(left).sum()
    }

    /// The current result for each goal. Only a load with a majority counts as a lower bound.
    pub fn goals(&self) -> Vec<Goal> {
        let goal = |&max_loss: &f64| {
            let verdicts = self.verdicts(max_loss);
            let upper = bounds(&verdicts).1.map(|upper| upper.pps);
            let is_certain = |verdict: &&Verdict| {
                verdict.passed >= self.majority && upper.is_none_or(|upper| verdict.pps < upper)
            };
            let lower = verdicts.iter().rfind(is_certain).map(|lower| lower.pps);
            let typical = lower
                .and_then(|lower| self.typical_trial(lower, max_loss))
                .map(|index| &self.trials[index]);
            let limited_by = match upper {
                Some(_) => LimitedBy::Path,
                None if self.has_set_ceiling && !typical.is_some_and(fell_short) => {
                    LimitedBy::Ceiling
                }
                None => LimitedBy::Generator,
            };
            Goal {
                max_loss,
                pps: typical.map(|trial| trial.received_pps),
                lower_pps: lower,
                upper_pps: upper,
                limited_by: self.next_for(max_loss).is_none().then_some(limited_by),
            }
        };
        self.goals.iter().map(goal).collect()
    }

    /// The index of the median of the trials that passed at `pps`.
    pub fn typical_trial(&self, pps: f64, goal: f64) -> Option<usize> {
        let mut passed: Vec<_> = self
            .trials
            .iter()
            .enumerate()
            .filter(|(_, trial)| trial.pps == pps && passes(trial, goal))
            .collect();
        passed.sort_by(|a, b| a.1.received_pps.total_cmp(&b.1.received_pps));
        passed.get(passed.len().saturating_sub(1) / 2).map(|(index, _)| *index)
    }
}

/// The lower and upper bounds. The upper is the lowest load that failed at least as often as it
/// passed, and the lower is the load below it.
fn bounds(verdicts: &[Verdict]) -> (Option<Verdict>, Option<Verdict>) {
    let passing = verdicts.iter().take_while(|verdict| verdict.passed > verdict.failed).count();
    (verdicts[..passing].last().copied(), verdicts.get(passing).copied())
}

#[cfg(test)]
mod tests {
    use super::*;

    const GENERATOR_PPS: f64 = 2e6;

    /// Searches a simulated path. `carry` maps the offered rate to the delivered rate.
    fn search(ceiling: Option<f64>, mut carry: impl FnMut(f64) -> f64) -> RateSearch {
        let mut trial = |pps: f64| {
            let offered = pps.min(GENERATOR_PPS).round();
            let received = carry(offered).min(offered).floor();
            Trial {
                pps,
                seconds: 1.0,
                offered: offered as u64,
                received: received as u64,
                received_pps: received,
            }
        };
        let mut search =
            RateSearch::new(0.005, 5, trial(ceiling.unwrap_or(GENERATOR_PPS)), ceiling.is_some());
        while let Some(pps) = search.next() {
            search.trials.push(trial(pps));
        }
        search
    }

    fn limits(search: &RateSearch) -> Vec<String> {
        search.goals().into_iter().map(|goal| goal.limited_by.unwrap().to_string()).collect()
    }

    #[test]
    fn it_converges_in_a_bounded_number_of_trials_when_some_are_spoiled() {
        let mut random = fastrand::Rng::with_seed(5301);
        let mut within_width = 0;
        for _ in 0..1000 {
            let capacity = 10_f64.powf(4.0 + 2.2 * random.f64());
            let found = search(None, |offered| {
                offered.min(capacity)
                    * if random.f64() < 0.1 { 0.98 - 0.5 * random.f64() } else { 1.0 }
            });
            assert!(found.trials.len() <= 90, "{} trials for {capacity}", found.trials.len());
            assert_eq!(limits(&found), ["path", "path"]);
            let shares: Vec<f64> =
                found.goals().iter().map(|goal| goal.pps.unwrap() / capacity).collect();
            assert!(shares.iter().all(|&share| share <= 1.0), "noise must never raise the result");
            within_width += usize::from(shares.iter().all(|&share| share > 1.0 - 2.0 * WIDTH));
        }
        assert!(within_width >= 970, "{within_width}");
    }

    #[test]
    fn the_two_goals_differ_where_loss_sets_in_gently() {
        let found = search(
            None,
            |offered| if offered > 1e5 { (0.999 * offered).min(5e5) } else { offered },
        );
        let rates: Vec<f64> = found.goals().iter().map(|goal| goal.pps.unwrap()).collect();
        assert!(
            (0.995e5..=1e5).contains(&rates[0]) && (4.97e5..=5e5).contains(&rates[1]),
            "{rates:?}"
        );
    }

    #[test]
    fn it_says_what_the_limit_was() {
        assert_eq!(limits(&search(None, |offered| offered)), ["generator"; 2]);
        assert_eq!(limits(&search(Some(5e6), |offered| offered)), ["generator"; 2]);
        assert_eq!(limits(&search(Some(1e6), |offered| offered)), ["ceiling"; 2]);
    }

    #[test]
    fn a_path_that_always_loses_has_no_rate() {
        for share in [0.99, 0.0] {
            let found = search(None, |offered| share * offered);
            assert!(
                found.goals().iter().all(|goal| goal.pps.is_none() && goal.limited_by.is_some())
            );
            assert!(found.trials.len() < 20);
        }
    }
}
