//! Metrics in words.

use crate::measure::units::{nanoseconds, si};

/// A metric's value, in the unit that its name ends with.
pub fn value(metric: &str, value: f64) -> String {
    match metric {
        "bits_per_second" => si(value, "bit/s"),
        _ if metric.ends_with("pps") => si(value, "pps"),
        _ if metric.ends_with("_per_second") => si(value, "/s").replace(" /", "/"),
        _ if metric.ends_with("_ns") || metric.ends_with("ns_per_packet") => nanoseconds(value),
        _ => si(value, "").trim_end().to_owned(),
    }
}

pub fn name(metric: &str) -> String {
    metric.replace('_', " ")
}
