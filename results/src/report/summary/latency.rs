//! Round-trip or one-way times, as percentiles and as a histogram.

use crate::record::Latency;
use crate::units::{grouped, nanoseconds, percent};

const LONGEST_BAR: f64 = 40.0;

/// A summary's lines.
pub fn lines(latency: &Latency) -> Vec<(&'static str, String)> {
    let marks = [
        ("min", latency.min_ns),
        ("median", latency.p50_ns),
        ("p99", latency.p99_ns),
        ("p99.9", latency.p999_ns),
        ("max", latency.max_ns),
    ];
    let marks = marks.map(|(name, ns)| format!("{name} {}", nanoseconds(ns as f64)));
    let bars = histogram(latency).into_iter().map(|bar| ("", bar));
    let name = if latency.one_way == Some(true) { "one way" } else { "latency" };
    let resolution = latency.resolution_ns.map(|ns| {
        let samples = grouped(latency.samples);
        ("", format!("of {samples} timed packets, to a resolution of {}", nanoseconds(ns as f64)))
    });
    [(name, marks.join(", "))].into_iter().chain(resolution).chain(bars).collect()
}

/// Every non-empty bucket gets at least one mark, so that the tail is visible. Consecutive empty
/// buckets share a line.
fn histogram(latency: &Latency) -> Vec<String> {
    let tallest = latency.histogram.iter().map(|bucket| bucket.count).max().unwrap_or(0).max(1);
    let rows = latency.histogram.chunk_by(|a, b| a.count == 0 && b.count == 0);
    let width = grouped(tallest).len();
    rows.filter_map(<[_]>::last)
        .map(|bucket| {
            let count = bucket.count as f64;
            let line = format!(
                "≤ {:>8}  {:>width$} {:>8}  {}",
                nanoseconds(bucket.up_to_ns as f64),
                grouped(bucket.count),
                percent(count / latency.samples.max(1) as f64),
                "#".repeat((LONGEST_BAR * count / tallest as f64).ceil() as usize),
            );
            line.trim_end().to_owned()
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Bucket;

    #[test]
    fn one_slow_sample_shows_and_the_gap_before_it_takes_one_line() {
        let buckets = [(10_000, 99_999), (15_000, 0), (20_000, 0), (30_000, 1)];
        let buckets = buckets.map(|(up_to_ns, count)| Bucket { up_to_ns, count });
        let latency = Latency { samples: 100_000, histogram: buckets.into(), ..Latency::default() };
        let bars: Vec<_> = histogram(&latency).iter().map(|bar| bar.matches('#').count()).collect();
        assert_eq!(bars, [40, 0, 1]);
    }
}
