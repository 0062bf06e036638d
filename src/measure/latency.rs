//! Round-trip and one-way times, in an HDR histogram.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use hdrhistogram::Histogram;
use serde::Serialize;

use abi::delays::{DELAY_BITS, Delays, bucket, middle_of};
use results::error::{Context, Result};
use results::record::{Bucket, Latency};

/// One hour. Longer times are clamped to it.
const MAX_NS: u64 = 3_600_000_000_000;
/// Every percentile is right to this many digits.
const DIGITS: u8 = 3;

/// Each power of two has 2 to this power of [`Recent`]'s buckets, which makes them 3% wide.
const RECENT_BITS: u32 = 5;

/// The times since they were last taken, which another thread can read while a worker records.
#[derive(Debug, Clone)]
pub struct Recent(Arc<[AtomicU32]>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Percentiles {
    pub p50_ns: u64,
    pub p99_ns: u64,
    pub p999_ns: u64,
}

impl Recent {
    /// Empties them all. `None` if they had no samples.
    pub fn take(all: &[Self]) -> Option<Percentiles> {
        let mut up_to_each = Vec::new();
        let mut total = 0;
        for index in 0..all.first()?.0.len() {
            let take = |recent: &Self| u64::from(recent.0[index].swap(0, Ordering::Relaxed));
            total += all.iter().map(take).sum::<u64>();
            up_to_each.push(total);
        }
        let at = |quantile: f64| {
            let is_below = |&count: &u64| (count as f64) < quantile * total as f64;
            middle_of(up_to_each.partition_point(is_below), RECENT_BITS)
        };
        (total > 0).then(|| Percentiles { p50_ns: at(0.5), p99_ns: at(0.99), p999_ns: at(0.999) })
    }
}

#[derive(Debug, Clone)]
pub struct Latencies {
    pub recent: Recent,
    histogram: Histogram<u64>,
    min_ns: u64,
    max_ns: u64,
}

impl Latencies {
    /// Allocates the whole histogram, so that recording never allocates.
    pub fn new() -> Result<Self> {
        let histogram = Histogram::new_with_max(MAX_NS, DIGITS).context("making a histogram")?;
        let recent = Recent((0..=bucket(MAX_NS, RECENT_BITS)).map(|_| AtomicU32::new(0)).collect());
        Ok(Self { recent, histogram, min_ns: u64::MAX, max_ns: 0 })
    }

    #[inline]
    pub fn record(&mut self, ns: u64) {
        self.histogram.saturating_record(ns);
        self.recent.0[bucket(ns.min(MAX_NS), RECENT_BITS)].fetch_add(1, Ordering::Relaxed);
        self.min_ns = self.min_ns.min(ns);
        self.max_ns = self.max_ns.max(ns);
    }

    pub fn add(&mut self, other: &Self) {
        self.histogram += &other.histogram;
        self.min_ns = self.min_ns.min(other.min_ns);
        self.max_ns = self.max_ns.max(other.max_ns);
    }

    pub fn summary(&self) -> Option<Latency> {
        let Self { min_ns, max_ns, .. } = *self;
        let at = |quantile| self.histogram.value_at_quantile(quantile).clamp(min_ns, max_ns);
        (!self.histogram.is_empty()).then(|| Latency {
            samples: self.histogram.len(),
            min_ns,
            p50_ns: at(0.5),
            p99_ns: at(0.99),
            p999_ns: at(0.999),
            max_ns,
            histogram: self.buckets(),
            ..Latency::default()
        })
    }

    /// The summary of what the XDP programs have recorded on each CPU.
    pub fn one_way(of_each_cpu: &[Delays]) -> Result<Option<Latency>> {
        let mut all = Self::new()?;
        let mut sum_ns = 0;
        for delays in of_each_cpu {
            for (bucket, &count) in delays.counts.iter().enumerate().filter(|(_, n)| **n > 0) {
                all.histogram.saturating_record_n(middle_of(bucket, DELAY_BITS), count);
            }
            all.min_ns = all.min_ns.min(delays.min_ns);
            all.max_ns = all.max_ns.max(delays.max_ns);
            sum_ns += delays.sum_ns;
        }
        Ok(all.summary().map(|summary| Latency {
            one_way: Some(true),
            mean_ns: Some(sum_ns / summary.samples),
            ..summary
        }))
    }

    /// Buckets with round bounds, six per decade, from the first that has samples to the last.
    fn buckets(&self) -> Vec<Bucket> {
        let mut bounds =
            (0..13).flat_map(|power| [10, 15, 20, 30, 50, 70].map(|step| step * 10_u64.pow(power)));
        let mut buckets: Vec<Bucket> = Vec::new();
        for recorded in self.histogram.iter_recorded() {
            let ns = self.histogram.lowest_equivalent(recorded.value_iterated_to());
            while buckets.last().is_none_or(|last| last.up_to_ns < ns) {
                buckets.push(Bucket { up_to_ns: bounds.next().unwrap_or(u64::MAX), count: 0 });
            }
            if let Some(last) = buckets.last_mut() {
                last.count += recorded.count_at_value();
            }
        }
        buckets.into_iter().skip_while(|bucket| bucket.count == 0).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_way_percentiles_are_right_to_a_percent_and_the_rest_exactly() {
        let mut cpus = [Delays::NONE; 3];
        for us in 1..=10_000 {
            cpus[us as usize % 2].record(1000 * us);
        }
        let found = Latencies::one_way(&cpus).unwrap().unwrap();
        assert_eq!((found.samples, found.min_ns, found.max_ns), (10_000, 1000, 10_000_000));
        assert_eq!(found.mean_ns, Some(5_000_500));
        for (ns, truth) in [(found.p50_ns, 5e6), (found.p99_ns, 9.9e6)] {
            assert!((ns as f64 / truth - 1.0).abs() < 0.01, "{found:?}");
        }
        cpus[2].record(u32::MAX);
        assert_eq!(Latencies::one_way(&cpus).unwrap().unwrap().samples, 10_001);
        assert_eq!(Latencies::one_way(&[Delays::NONE]).unwrap(), None);
    }

    #[test]
    fn percentiles_are_right_to_three_digits_and_the_buckets_hold_every_sample() {
        let mut latencies = Latencies::new().unwrap();
        assert_eq!(latencies.summary(), None);
        (1..=10_000).for_each(|step| latencies.record(step * 1000));
        let summary = latencies.summary().unwrap();
        assert_eq!((summary.samples, summary.min_ns, summary.max_ns), (10_000, 1000, 10_000_000));
        for (found, exact) in
            [(summary.p50_ns, 5_000_000), (summary.p99_ns, 9_900_000), (summary.p999_ns, 9_990_000)]
        {
            assert!(found.abs_diff(exact) <= exact / 1000, "{found} for {exact}");
        }
        let recent = [latencies.recent];
        let Percentiles { p50_ns, p99_ns, .. } = Recent::take(&recent).unwrap();
        assert!(p50_ns.abs_diff(5_000_000) < 80_000 && p99_ns.abs_diff(9_900_000) < 160_000);
        assert_eq!(Recent::take(&recent), None);
        assert_eq!(summary.histogram[0], Bucket { up_to_ns: 1000, count: 1 });
        assert_eq!(summary.histogram.iter().map(|bucket| bucket.count).sum::<u64>(), 10_000);
    }
}
