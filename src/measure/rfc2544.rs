//! Which trial comes next in RFC 2544's loss curve, and in its search for the longest burst.

use results::record::LossPoint;

const LOSS_STEP: f64 = 0.1;
/// A device that loses frames at this share of the highest load does so at any.
const LEAST_SHARE: f64 = 1e-4;
/// The search for a burst ends when its bounds differ by less than this share, or by one frame.
const BURST_WIDTH: f64 = 0.01;

/// The share of the highest load to try after `asked`, until two trials in a row lose nothing.
/// `least` is the lowest share that is worth a trial.
pub fn next_load(points: &[LossPoint], asked: f64, least: f64) -> Option<f64> {
    let is_clean = |point: &LossPoint| point.loss_ratio == 0.0;
    if points.last_chunk::<2>().is_some_and(|last| last.iter().all(is_clean)) {
        return None;
    }
    // The steps that the generator cannot reach would only repeat the last trial.
    let reached = points.last()?.load_share;
    let step = |share: &f64| Some((share - LOSS_STEP).max(share / 2.0));
    let next = std::iter::successors(step(&asked), step).find(|&share| share <= reached)?;
    (next >= least.max(LEAST_SHARE)).then_some(next)
}

/// Bisects between the longest burst that passed and the shortest that did not.
#[derive(Debug, Clone, Copy)]
pub struct BurstSearch {
    pub passed: u64,
    failed: Option<u64>,
    longest: u64,
}

impl BurstSearch {
    pub fn up_to(longest: u64) -> Self {
        Self { passed: 0, failed: None, longest }
    }

    pub fn next(&self) -> Option<u64> {
        let Some(failed) = self.failed else { return (self.passed == 0).then_some(self.longest) };
        let middle = (self.passed.max(1) as f64 * failed as f64).sqrt() as u64;
        let is_open = (failed - self.passed) as f64 > (BURST_WIDTH * failed as f64).max(1.0);
        is_open.then(|| middle.clamp(self.passed + 1, failed - 1))
    }

    pub fn record(&mut self, frames: u64, has_passed: bool) {
        match has_passed {
            true => self.passed = frames,
            false => self.failed = Some(frames),
        }
    }

    pub fn has_failed(&self) -> bool {
        self.failed.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The loads in percent, for a generator and a device with these limits.
    fn loads(generator: f64, device: f64) -> Vec<f64> {
        let mut points = Vec::new();
        let mut next = Some(1.0_f64);
        while let Some(asked) = next {
            let load_share = asked.min(generator);
            let loss_ratio = (1.0 - device / load_share).max(0.0);
            points.push(LossPoint { offered_pps: 0.0, load_share, loss_ratio });
            next = next_load(&points, asked, 0.01);
        }
        points.iter().map(|point| (1e4 * point.load_share).round() / 100.0).collect()
    }

    #[test]
    fn the_load_falls_by_a_tenth_at_most_until_two_trials_are_clean() {
        assert_eq!(loads(1.0, 2.0), [100.0, 90.0]);
        assert_eq!(loads(1.0, 0.75), [100.0, 90.0, 80.0, 70.0, 60.0]);
        assert_eq!(loads(0.33, 0.06), [33.0, 30.0, 20.0, 10.0, 5.0, 2.5]);
        assert_eq!(loads(0.15, 0.0), [15.0, 10.0, 5.0, 2.5, 1.25]);
    }

    #[test]
    fn the_longest_burst_is_found_to_a_percent_or_exactly() {
        for truth in [0, 1, 2, 57, 99, 12_345, 2_999_999, 5_000_000] {
            let mut search = BurstSearch::up_to(3_000_000);
            let mut trials = 0;
            while let Some(frames) = search.next() {
                search.record(frames, frames <= truth);
                trials += 1;
            }
            let most = truth.min(3_000_000);
            assert!((most - most / 100..=most).contains(&search.passed), "{search:?}");
            assert_eq!(search.has_failed(), truth < 3_000_000);
            assert!(trials <= 13, "{trials} trials for {truth}");
        }
    }
}
