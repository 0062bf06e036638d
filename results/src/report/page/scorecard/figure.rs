//! One figure of the scorecard, and whether it may be ranked against others.

use itertools::Itertools;
use serde::Serialize;
use serde_with::skip_serializing_none;

use crate::analysis::comparison::DEFAULT_THRESHOLD;
use crate::analysis::series::Series;
use crate::record::{Better, MetricName, Run};
use crate::stats::{self, RATE_NOISE};
use crate::text::join_some;

const ONE_SIDED: &str = "with no receiver";

#[skip_serializing_none]
#[derive(Clone, Serialize)]
pub struct Figure {
    pub value: f64,
    /// The test asked for no more, or our own ends could do no more.
    pub lower_bound: bool,
    /// Its interval lies beyond every other system's.
    pub best: bool,
    pub flows: Option<u64>,
    /// Where the true value lies, as shares of it.
    #[serde(skip)]
    pub range: (f64, f64),
    /// How it was measured, in words. Only figures with the same basis are ranked.
    #[serde(skip)]
    pub basis: String,
    /// It counts packets that were lost later, which on veth cost their sender less.
    #[serde(skip)]
    pub counts_lost: bool,
}

impl Figure {
    pub fn new(series: &Series<'_>, of: impl Fn(&Run) -> Option<f64>) -> Option<Self> {
        Self::with_noise(series, RATE_NOISE, of)
    }

    /// The typical value of `series`. Its range is across invocations, as only they show drift.
    /// With too few, figures may differ by a factor of `noise`.
    pub fn with_noise(
        series: &Series<'_>,
        noise: f64,
        of: impl Fn(&Run) -> Option<f64>,
    ) -> Option<Self> {
        let (run, workload) = (series.runs[0], &series.workload);
        let value = series.typical(&of)?;
        let samples = match &run.limit {
            // A cap does not drift with the machine.
            Some(cap) if !cap.lower_bound && series.runs.len() == 1 => cap.estimates.clone(),
            _ => series.by_invocation(of),
        };
        let range = match stats::typical(&samples).filter(|mean| mean.value > 0.0) {
            Some(mean) if samples.len() > 2 => (mean.low / mean.value, mean.high / mean.value),
            _ => (noise.sqrt().recip(), noise.sqrt()),
        };
        let setting = workload.label(&["path", "length", "imix", "guest"].into());
        let basis = [
            Some(workload.test.to_string()),
            Some(setting).filter(|setting| !setting.is_empty()),
            (workload.metric == MetricName::SentPps).then(|| ONE_SIDED.into()),
            (workload.metric == MetricName::P99Ns).then(|| "at a set rate".into()),
        ];
        let streams = || run.sender.as_ref()?.streams.or(run.parameters.streams.map(u64::from));
        // A log may not say.
        let flows = run.parameters.flows.map(u64::from).or_else(streams);
        let flows = flows.or(run.source.is_none().then_some(1));
        let basis = join_some(basis, ", ");
        Some(Self {
            value,
            lower_bound: false,
            best: false,
            flows,
            range,
            basis,
            counts_lost: false,
        })
    }

    /// The best of a single flow is unlike the best of tests that include several.
    pub fn highest(all: impl Iterator<Item = Self>) -> Option<Self> {
        let all = all.collect_vec();
        let has_several = all.iter().any(|figure| figure.flows > Some(1));
        let mut highest = all.into_iter().max_by(|a, b| a.value.total_cmp(&b.value))?;
        highest.basis += if has_several { ", several flows" } else { "" };
        Some(highest)
    }

    #[must_use]
    pub fn per(&self, price: f64) -> Self {
        Self { value: self.value / price, ..self.clone() }
    }

    pub fn is_one_sided(&self) -> bool {
        self.basis.contains(ONE_SIDED)
    }

    pub fn are_alike<'a>(all: impl Iterator<Item = &'a Self> + Clone) -> bool {
        all.clone().map(|figure| &figure.basis).all_equal()
            && !all.clone().any(|one| one.counts_lost)
    }

    /// Whether it is better than `other` for certain.
    pub fn beats(&self, other: &Self, better: Better) -> bool {
        let (higher, lower) = if better == Better::Higher { (self, other) } else { (other, self) };
        let most = (1.0 + DEFAULT_THRESHOLD) * lower.value * lower.range.1;
        higher.value * higher.range.0 > most && !lower.lower_bound
    }
}
