//! Finds the highest load whose loss is within a goal, when any trial may be spoiled by noise.
//!
//! Noise can only add loss, so one trial that passes proves the rate that it offered. The bisection
//! uses one trial per load, and its final upper bound must fail several times, as in MLRsearch. If
//! it passes once, the bisection resumes.
//!
//! A sender that was stalled offers less than its load, with no burst. If such a trial fails, its
//! load would have failed too. If it passes, its load guides the bisection, and is repeated once
//! the result rests on it.

use results::analysis::cause::TOLERANCE;
use results::record::{Goal, Trial};
use results::stats;

/// The search ends when the bounds differ by less than this share.
const WIDTH: f64 = 0.005;
/// The same once more than [`MAX_SHORT_TRIALS`] have fallen short, as stalls blur the limit by more.
const DISTURBED_WIDTH: f64 = 0.015;
/// No load is repeated for a proof after this many trials have fallen short in all.
const MAX_ALL_SHORT_TRIALS: usize = 30;
/// A trial that offered this share of its load guides the bisection alone.
const GUIDING_SHARE: f64 = 0.8;
/// A load is given up after this many trials that fell short.
const MAX_SHORT_TRIALS: usize = 3;
/// The same if the generator can reach it, and so was only stalled.
const MAX_STALLED_TRIALS: usize = 8;
/// The trials more that a load must fail, if only the tester's own drops fail it.
const MORE_FOR_OWN_DROPS: usize = 2;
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
    /// This many failed trials make a load's failure certain.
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
    /// A load at which the tester itself dropped too much.
    Dropped(f64),
    /// A load that lost too much.
    Failed(f64),
}

/// What the trials so far show, against one goal. Each figure is a load.
#[derive(Debug, Clone, Copy)]
struct Bounds {
    proven: Option<f64>,
    /// Above `proven`, and passed only by trials that fell short of it.
    likely: Option<f64>,
    failing: Option<f64>,
    /// The share to which the bounds are brought together.
    width: f64,
}

fn passes(trial: &Trial, goal: f64) -> bool {
    trial.offered.saturating_sub(trial.received) as f64 <= goal * trial.offered as f64
        && !was_queued(trial)
}

/// Whether `trial` would have failed even without the tester's own drops.
pub fn fails_on_path(trial: &Trial, goal: f64) -> bool {
    let lost = trial.offered.saturating_sub(trial.passed());
    lost as f64 > goal * trial.offered as f64 || (trial.tester_dropped == 0 && was_queued(trial))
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
    /// Starts from a trial at the highest load: the user's ceiling, or the generator's maximum. The
    /// upper bound has to fail a majority of `trials_per_load`.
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
        let bounds @ Bounds { proven, likely, failing, width } = self.bounds(goal);
        let highest = self.trials[0].pps;
        let Some(upper) = failing else {
            return (proven < Some(highest) && !self.is_given_up(highest)).then_some(highest);
        };
        match likely.or(proven) {
            Some(lower) if lower < (1.0 - width) * upper => Some((lower * upper).sqrt()),
            None if upper > self.floor() => {
                // The delivered rate is the best guess. The steps down grow until a load passes.
                let delivered = self.at(upper).map(|trial| trial.received_pps).fold(0.0, f64::max);
                let step_down = upper * 0.9_f64.powi(self.trials.len() as i32);
                Some(delivered.min(step_down).max(self.floor()))
            }
            _ => {
                let unproven = likely.filter(|&pps| !bounds.is_settled() && !self.is_given_up(pps));
                let is_certain = self.failures_on_path(upper, goal) >= self.majority
                    || self.failures(upper, goal) >= self.majority + MORE_FOR_OWN_DROPS;
                // A stalled trial just above the limit often passes, and shows nothing.
                unproven.or((!is_certain).then_some(highest.min(upper * self.confirming_factor())))
            }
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

    /// Whether a trial has passed at this load, but fell short of it.
    pub fn lacks_proof(&self, pps: f64) -> bool {
        self.at(pps)
            .any(|trial| fell_short(trial) && self.goals.iter().any(|&goal| passes(trial, goal)))
    }

    fn short_trials(&self) -> usize {
        self.trials.iter().filter(|trial| fell_short(trial)).count()
    }

    /// A failure at up to this many times a load confirms that load's.
    fn confirming_factor(&self) -> f64 {
        if self.short_trials() > MAX_SHORT_TRIALS { 1.0 + DISTURBED_WIDTH } else { 1.0 }
    }

    fn confirming(&self, pps: f64) -> impl Iterator<Item = &Trial> {
        let loads = pps..=pps * self.confirming_factor();
        self.trials.iter().filter(move |trial| loads.contains(&trial.pps))
    }

    fn failures(&self, pps: f64, goal: f64) -> usize {
        self.confirming(pps).filter(|trial| !passes(trial, goal)).count()
    }

    fn failures_on_path(&self, pps: f64, goal: f64) -> usize {
        self.confirming(pps).filter(|trial| fails_on_path(trial, goal)).count()
    }

    /// A generator that is at its limit falls short by the same each time, and a stalled one does not.
    fn is_given_up(&self, pps: f64) -> bool {
        let has_reached = self.trials.iter().any(|trial| trial.offered_pps() > pps);
        let offered = stats::range(self.at(pps).map(Trial::offered_pps));
        let is_near = offered.is_some_and(|(least, most)| most - least > (pps - most) / 2.0);
        self.at(pps).count()
            >= if has_reached || is_near { MAX_STALLED_TRIALS } else { MAX_SHORT_TRIALS }
            || self.short_trials() >= MAX_ALL_SHORT_TRIALS
    }

    /// A trial that was stalled throughout has lost nothing, but proves no load.
    fn passed(&self, goal: f64) -> impl Iterator<Item = &Trial> {
        self.trials.iter().filter(move |trial| trial.offered > 0 && passes(trial, goal))
    }

    /// The place of the trial that delivered the most within `goal`.
    pub fn best(&self, goal: f64) -> Option<usize> {
        let best = self.passed(goal).max_by(|a, b| a.received_pps.total_cmp(&b.received_pps))?;
        self.trials.iter().position(|trial| trial == best)
    }

    fn bounds(&self, goal: f64) -> Bounds {
        let load = |trial: &Trial| if fell_short(trial) { trial.offered_pps() } else { trial.pps };
        let proven = self.passed(goal).map(load).reduce(f64::max);
        let is_open = |trial: &&Trial| Some(trial.pps) > proven;
        let failed = self.trials.iter().filter(is_open).filter(|trial| !passes(trial, goal));
        let failing = failed.map(|trial| trial.pps).reduce(f64::min);
        let guides = |trial: &&Trial| {
            failing.is_none_or(|upper| trial.pps < upper)
                && (trial.offered_pps() >= GUIDING_SHARE * trial.pps
                    || self.at(trial.pps).count() >= MAX_SHORT_TRIALS)
        };
        let likely = self
            .passed(goal)
            .filter(is_open)
            .filter(guides)
            .map(|trial| trial.pps)
            .reduce(f64::max);
        let width = if self.short_trials() > MAX_SHORT_TRIALS { DISTURBED_WIDTH } else { WIDTH };
        Bounds { proven, likely, failing, width }
    }

    /// An estimate of the trials that remain, for the progress bar.
    pub fn trials_left(&self) -> usize {
        let left = |&goal: &f64| {
            let Bounds { proven, likely, failing, width } = self.bounds(goal);
            match (self.next_for(goal), likely.or(proven), failing) {
                (None, ..) => 0,
                (_, Some(lower), Some(upper)) => {
                    let halvings = ((upper / lower).ln() / width).log2().ceil().max(0.0) as usize;
                    halvings + self.majority.saturating_sub(self.failures(upper, goal)).max(1)
                }
                (_, Some(_), None) => 1,
                (_, None, _) => 8 + self.majority,
            }
        };
        self.goals.iter().map(left).sum()
    }

    /// The current result for each goal.
    pub fn goals(&self) -> Vec<(Goal, Bound)> {
        let goal = |&max_loss: &f64| {
            let bounds @ Bounds { proven, likely, failing, .. } = self.bounds(max_loss);
            let highest = self.trials[0].pps;
            let bound = match (likely, failing) {
                _ if self.next_for(max_loss).is_some() => Bound::Open,
                (_, None) if proven == Some(highest) => Bound::Passed(highest),
                (_, None) => Bound::Missed(highest),
                (Some(pps), _) if !bounds.is_settled() => Bound::Missed(pps),
                (_, Some(pps)) if self.failures_on_path(pps, max_loss) >= self.majority => {
                    Bound::Failed(pps)
                }
                (_, Some(pps)) => Bound::Dropped(pps),
            };
            let goal = Goal {
                max_loss,
                pps: self.best(max_loss).map(|best| self.trials[best].received_pps),
                lower_pps: proven,
                upper_pps: failing,
                ..Goal::default()
            };
            (goal, bound)
        };
        self.goals.iter().map(goal).collect()
    }
}

impl Bounds {
    /// Whether the rate that was proven is so close to a failing load that it is the path's.
    fn is_settled(self) -> bool {
        self.proven
            .zip(self.failing)
            .is_some_and(|(lower, upper)| lower >= (1.0 - 2.0 * self.width) * upper)
    }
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
                tester_dropped: 0,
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
    fn stalled_trials_do_not_lower_the_result() {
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
                tester_dropped: 0,
            }
        });
        assert!(
            [goal.lower_pps, goal.pps].iter().all(|pps| (4.9e4..=5.001e4).contains(&pps.unwrap())),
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
            tester_dropped: 0,
        });
        assert!((238.0..255.0).contains(&goal.lower_pps.unwrap()), "{goal:?}");
    }

    #[test]
    fn a_trial_that_offered_nothing_proves_nothing() {
        let lost = |pps, offered| Trial { pps, seconds: 1.0, offered, ..Trial::default() };
        for offered in [[0, 5000], [5000, 0]] {
            let mut search = RateSearch::new(0.0, 1, lost(5000.0, offered[0]));
            search.trials.push(lost(5000.0, offered[1]));
            assert_eq!((search.next(), search.trials_left()), (Some(MIN_PACKETS), 9));
            let (goal, _) = search.goals().remove(0);
            assert_eq!([goal.pps, goal.lower_pps], [None; 2]);
        }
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
