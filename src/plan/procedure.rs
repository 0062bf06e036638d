//! The kinds of test, with RFC 2544's timings and how they depart from the standard's.

use std::time::Duration;

use results::record::LimitKind;

/// How many trials a test has, and what it makes of them.
#[derive(Debug, Clone)]
pub enum Procedure {
    Single,
    /// The plan's `rate` is the ceiling, and its `limit` is one trial's.
    Search(SearchPlan),
    /// The plan's `rate` is the ceiling, and its `limit` is the longest trial's.
    Limit(LimitKind),
    /// As a search, which is that of the throughput.
    Rfc2544(Rfc2544Plan),
}

#[derive(Debug, Clone, Copy)]
pub struct SearchPlan {
    pub max_loss: f64,
    pub trials_per_rate: u32,
}

/// A test with no trials is left out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rfc2544Plan {
    pub is_quick: bool,
    /// Of a trial of throughput or of loss.
    pub trial: Duration,
    /// How long late frames are waited for.
    pub drain: Duration,
    /// Between two trials: the device's rest, and the wait before sending.
    pub pause: Duration,
    pub latency_trial: Duration,
    pub latency_trials: u32,
    pub has_loss_curve: bool,
    pub longest_burst: Duration,
    pub burst_searches: u32,
}

impl Rfc2544Plan {
    /// Sections 23, 24 and 26.
    pub const STANDARD: Self = Self {
        is_quick: false,
        trial: Duration::from_secs(60),
        drain: Duration::from_secs(2),
        pause: Duration::from_secs(5 + 2),
        latency_trial: Duration::from_secs(120),
        latency_trials: 20,
        has_loss_curve: true,
        longest_burst: Duration::from_secs(2),
        burst_searches: 50,
    };

    pub const QUICK: Self = Self {
        is_quick: true,
        trial: Duration::from_secs(1),
        drain: Duration::from_millis(50),
        pause: Duration::from_millis(50),
        latency_trial: Duration::from_secs(1),
        latency_trials: 1,
        has_loss_curve: true,
        longest_burst: Duration::from_millis(500),
        burst_searches: 1,
    };

    /// A short trial is easily spoiled, so a load has to fail twice.
    pub fn throughput(&self) -> SearchPlan {
        SearchPlan { max_loss: 0.0, trials_per_rate: if self.is_quick { 3 } else { 1 } }
    }

    /// Each of its timings that falls short of the standard's.
    pub fn departures(&self) -> Vec<String> {
        let standard = Self::STANDARD;
        let shorter = |what: &str, time: fn(&Self) -> Duration| {
            let [ours, theirs] = [self, &standard].map(|plan| time(plan).as_secs_f64());
            (ours < theirs).then(|| format!("{what} {ours} s, not {theirs} s"))
        };
        let fewer = |test: &str, count: fn(&Self) -> u32| match (count(self), count(&standard)) {
            (0, _) => Some(format!("{test} was left out")),
            (ours, theirs) if ours < theirs => {
                Some(format!("{test} had {ours} of {theirs} repeats"))
            }
            _ => None,
        };
        let all = [
            shorter("trials lasted", |plan| plan.trial),
            shorter("the wait for late frames was", |plan| plan.drain),
            shorter("the pause between trials was", |plan| plan.pause),
            shorter("trials of latency lasted", |plan| plan.latency_trial)
                .filter(|_| self.latency_trials > 0),
            fewer("the latency test", |plan| plan.latency_trials),
            fewer("the loss curve", |plan| plan.has_loss_curve.into()),
            shorter("bursts lasted up to", |plan| plan.longest_burst)
                .filter(|_| self.burst_searches > 0),
            fewer("the back-to-back test", |plan| plan.burst_searches),
        ];
        all.into_iter().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shortened_timing_is_a_departure() {
        assert_eq!(Rfc2544Plan::STANDARD.departures(), [""; 0]);
        let quick = Rfc2544Plan::QUICK.departures();
        assert_eq!((quick.len(), &*quick[0]), (7, "trials lasted 1 s, not 60 s"));
        let without = Rfc2544Plan { latency_trials: 0, ..Rfc2544Plan::STANDARD };
        assert_eq!(without.departures(), ["the latency test was left out"]);
    }
}
