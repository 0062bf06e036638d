//! Metrics in words.

use crate::measure::units::{grouped, nanoseconds, si};

/// A metric's value, in the unit that its name ends with.
pub fn value(metric: &str, value: f64) -> String {
    match metric {
        "bits_per_second" => si(value, "bit/s"),
        // These repeat to more than three digits.
        "instructions_per_packet" => grouped(value.round() as u64),
        _ if metric.ends_with("pps") => si(value, "pps"),
        _ if metric.ends_with("_per_second") => si(value, "/s").replace(" /", "/"),
        _ if metric.ends_with("_ns") || metric.ends_with("ns_per_packet") => nanoseconds(value),
        _ => si(value, "").trim_end().to_owned(),
    }
}

/// A metric and its value as a phrase, such as `24.45k transactions a second`.
pub fn phrase(metric: &str, figure: f64) -> String {
    let text = value(metric, figure);
    if metric == "bits_per_second" {
        text
    } else if let Some(things) = metric.strip_suffix("_per_second") {
        format!("{} {} a second", si(figure, "").replace(' ', ""), name(things))
    } else if let Some(verb) = metric.strip_suffix("_pps") {
        format!("{text} {}", name(verb))
    } else if metric == "p99_ns" {
        format!("{text} a round trip at the 99th percentile")
    } else {
        format!("{}: {text}", name(metric))
    }
}

pub fn name(metric: &str) -> String {
    metric.replace('_', " ")
}
