//! Finds the highest load whose loss is within a goal, when any trial may be spoiled by noise.
//!
//! As in MLRsearch, a load is judged by the majority of its trials, and the answer is below the
//! lowest load that fails. The bisection uses one trial per load, and only its final two bounds are
//! repeated until they have a majority. If a bound's verdict flips, the bisection resumes.
//!
//! A trial that did not offer its load says nothing about that load, and is repeated. A load that
//! the generator keeps missing is an upper bound.

use results::analysis::cause::TOLERANCE;
use results::record::{Goal, Trial};
use results::stats;

/// The search ends when the bounds differ by less than this share.
const WIDTH: f64 = 0.005;
/// A load is given up after this many trials that fell short, and two more for each that did not.
const MAX_SHORT_TRIALS: usize = 3;
/// The same if the generator has reached a higher load, and so was only stalled.
const MAX_STALLED_TRIALS: usize = 8;
/// A path that needs this much longer than the trial to deliver it has only queued the load.
const MAX_DELAY_SHARE: f64 = 0.02;
const MAX_DELAY_SECONDS: f64 = 0.03;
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
}

/// What lies above the load that a search has found.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Bound {
    /// The search has not finished.
    Open,
    /// Nothing, as this highest load passed.
    Passed(f64),
    /// A load that the generator did not give.
    Missed(f64),
    /// A load that lost too much.
    Failed(f64),
}

/// The trials of one load, against one goal.
#[derive(Debug, Clone, Copy)]
struct Verdict {
    pps: f64,
    passed: usize,
    failed: usize,
    /// Too many trials fell short of it.
    is_missed: bool,
    /// It was missed, and the path carried what the generator gave instead.
    is_generators_limit: bool,
}

fn passes(trial: &Trial, goal: f64) -> bool {
    trial.offered.saturating_sub(trial.received) as f64 <= goal * trial.offered as f64
        && !was_queued(trial)
}

/// Whether a queue grew during the trial, which a longer trial would overflow.
pub fn was_queued(trial: &Trial) -> bool {
    let delay_seconds = trial.received as f64 / trial.received_pps - trial.seconds;
    delay_seconds > MAX_DELAY_SECONDS + MAX_DELAY_SHARE * trial.seconds
}

pub fn fell_short(trial: &Trial) -> bool {
    ((trial.offered + 1) as f64) < (1.0 - TOLERANCE) * trial.pps * trial.seconds
}

impl RateSearch {
    /// Starts from a trial at the highest load: the user's ceiling, or the generator's maximum.
    /// Each bound is decided by a majority of `trials_per_load`.
    pub fn new(max_loss: f64, trials_per_load: usize, first: Trial) -> Self {
        let goals = if max_loss > 0.0 { vec![0.0, max_loss] } else { vec![0.0] };
        Self { goals, majority: trials_per_load / 2 + 1, trials: vec![first] }
    }

    /// The load to try next. The goal that allows loss goes first, as its trials bound the other.
    pub fn next(&self) -> Option<f64> {
        let pps = self.goals.iter().rev().find_map(|&goal| self.next_for(goal));
        pps.filter(|_| self.trials.len() < MAX_TRIALS)
    }

    fn next_for(&self, goal: f64) -> Option<f64> {
        let verdicts = self.verdicts(goal);
        let (lower, upper) = bounds(&verdicts);
        let uncertain = |verdict: &Verdict| {
            !verdict.is_missed
                && (verdict.passed.max(verdict.failed) < self.majority
                    || verdict.passed == verdict.failed)
        };
        let confirm = || upper.into_iter().chain(lower).find(uncertain).map(|verdict| verdict.pps);
        match (lower, upper) {
            (_, Some(upper)) if upper.passed == upper.failed && !upper.is_missed => Some(upper.pps),
            (_, Some(upper)) if upper.is_generators_limit => confirm(),
            (Some(lower), Some(upper)) if lower.pps < (1.0 - WIDTH) * upper.pps => {
                Some((lower.pps * upper.pps).sqrt())
            }
            (None, Some(upper)) if upper.pps > self.floor() => {
                // The delivered rate is the best guess. The steps down grow until a load passes.
                let delivered =
                    self.at(upper.pps).map(|trial| trial.received_pps).fold(0.0, f64::max);
                let step_down = upper.pps * 0.9_f64.powi(verdicts.len() as i32);
                Some(delivered.min(step_down).max(self.floor()))
            }
            _ => confirm(),
        }
    }

    /// The lowest load worth trying.
    fn floor(&self) -> f64 {
        let first = &self.trials[0];
        let enough_packets = MIN_PACKETS / first.seconds;
        match first.received {
            0 => enough_packets,
            _ => enough_packets.min(first.received_pps / 2.0),
        }
    }

    fn at(&self, pps: f64) -> impl Iterator<Item = &Trial> {
        self.trials.iter().filter(move |trial| trial.pps == pps)
    }

    /// One verdict per load, in ascending order.
    fn verdicts(&self, goal: f64) -> Vec<Verdict> {
        let mut trials = self.trials.clone();
        trials.sort_by(|a, b| a.pps.total_cmp(&b.pps));
        trials.chunk_by(|a, b| a.pps == b.pps).map(|trials| self.verdict(trials, goal)).collect()
    }

    fn verdict(&self, trials: &[Trial], goal: f64) -> Verdict {
        let pps = trials[0].pps;
        let (short, judged): (Vec<&Trial>, Vec<_>) =
            trials.iter().partition(|trial| fell_short(trial));
        let count_passes =
            |trials: &[&Trial]| trials.iter().filter(|trial| passes(trial, goal)).count();
        let passed = count_passes(&judged);
        let failed = judged.len() - passed;

        let has_reached_more =
            self.trials.iter().any(|trial| trial.pps > pps && trial.offered_pps() > pps);
        let allowed = if has_reached_more { MAX_STALLED_TRIALS } else { MAX_SHORT_TRIALS };
        let is_missed =
            short.len() >= allowed + 2 * judged.len() && passed.max(failed) < self.majority;
        let is_generators_limit =
            is_missed && failed <= passed && 2 * count_passes(&short) > short.len();
        Verdict { pps, passed, failed, is_missed, is_generators_limit }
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
    pub fn goals(&self) -> Vec<(Goal, Bound)> {
        let goal = |&max_loss: &f64| {
            let verdicts = self.verdicts(max_loss);
            let bound = bounds(&verdicts).1;
            let upper = bound.map(|upper| upper.pps);
            let is_certain = |verdict: &&Verdict| {
                verdict.passed >= self.majority && upper.is_none_or(|upper| verdict.pps < upper)
            };
            let mut lower = verdicts.iter().rfind(is_certain).map(|lower| lower.pps);
            let mut typical = lower.and_then(|lower| self.typical_trial(lower, max_loss, false));
            let is_paths = bound.is_some_and(|bound| !bound.is_generators_limit);
            // What the generator gave in place of a load that it missed is a load that passed.
            let given =
                upper.filter(|_| !is_paths).and_then(|pps| self.typical_trial(pps, max_loss, true));
            if given.map(Trial::offered_pps) > lower {
                lower = given.map(Trial::offered_pps);
                typical = given;
            }
            let bound = match upper {
                _ if self.next_for(max_loss).is_some() => Bound::Open,
                Some(pps) if is_paths => Bound::Failed(pps),
                Some(pps) => Bound::Missed(pps),
                None => Bound::Passed(self.trials[0].pps),
            };
            let goal = Goal {
                max_loss,
                pps: typical.map(|trial| trial.received_pps),
                lower_pps: lower,
                upper_pps: upper.filter(|_| is_paths),
                limited_by: None,
            };
            (goal, bound)
        };
        self.goals.iter().map(goal).collect()
    }

    /// The median of the trials that passed at `pps`: of those that fell short, or of the others.
    fn typical_trial(&self, pps: f64, goal: f64, is_short: bool) -> Option<&Trial> {
        let passed =
            self.at(pps).filter(|trial| passes(trial, goal) && fell_short(trial) == is_short);
        stats::median_by(passed.collect(), |trial| trial.received_pps)
    }
}

/// The lower and upper bounds. The upper is the lowest load that failed at least as often as it
/// passed, and the lower is the load below it.
fn bounds(verdicts: &[Verdict]) -> (Option<Verdict>, Option<Verdict>) {
    let has_passed = |verdict: &&Verdict| verdict.passed > verdict.failed && !verdict.is_missed;
    let passing = verdicts.iter().take_while(has_passed).count();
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
        let mut search = RateSearch::new(0.005, 5, trial(ceiling.unwrap_or(GENERATOR_PPS)));
        while let Some(pps) = search.next() {
            search.trials.push(trial(pps));
        }
        search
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
            assert!(matches!(found.goals()[..], [(_, Bound::Failed(_)), (_, Bound::Failed(_))]));
            let shares: Vec<f64> =
                found.goals().iter().map(|(goal, _)| goal.pps.unwrap() / capacity).collect();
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
        let rates: Vec<f64> = found.goals().iter().map(|(goal, _)| goal.pps.unwrap()).collect();
        assert!(
            (0.995e5..=1e5).contains(&rates[0]) && (4.97e5..=5e5).contains(&rates[1]),
            "{rates:?}"
        );
    }

    fn search_with(ceiling: f64, mut trial: impl FnMut(f64) -> Trial) -> Goal {
        let mut search = RateSearch::new(0.0, 1, trial(ceiling));
        while let Some(pps) = search.next() {
            search.trials.push(trial(pps));
        }
        let (goal, bound) = search.goals().remove(0);
        assert!(matches!(bound, Bound::Failed(_)));
        goal
    }

    #[test]
    fn a_stalled_trial_is_repeated_and_not_judged() {
        let mut number = 0;
        let goal = search_with(1e5, |pps| {
            number += 1;
            let offered = if number % 3 == 0 { pps } else { 0.6 * pps };
            let received = offered.min(5e4).floor();
            Trial {
                pps,
                seconds: 1.0,
                offered: offered as u64,
                received: received as u64,
                received_pps: received,
            }
        });
        assert!(
            [goal.lower_pps, goal.pps].iter().all(|pps| (4.97e4..=5.001e4).contains(&pps.unwrap())),
            "{goal:?}"
        );
    }

    #[test]
    fn a_load_that_a_deep_queue_only_delays_does_not_pass() {
        let goal = search_with(900.0, |pps| Trial {
            pps,
            seconds: 1.0,
            offered: pps as u64,
            received: pps as u64,
            received_pps: pps.min(240.0),
        });
        assert!((238.0..255.0).contains(&goal.lower_pps.unwrap()), "{goal:?}");
    }

    #[test]
    fn a_path_that_always_loses_has_no_rate() {
        for share in [0.99, 0.0] {
            let found = search(None, |offered| share * offered);
            assert!(
                found
                    .goals()
                    .iter()
                    .all(|(goal, bound)| goal.pps.is_none() && *bound != Bound::Open)
            );
            assert!(found.trials.len() < 20);
        }
    }
}
