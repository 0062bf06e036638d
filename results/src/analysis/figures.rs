//! Metrics in words.

use crate::record::MetricName;
use crate::units::{grouped, nanoseconds, si};

/// A metric's value with its unit.
pub fn value(metric: &MetricName, value: f64) -> String {
    match metric {
        MetricName::SentPps | MetricName::ReceivedPps | MetricName::MaxLossPps => si(value, "pps"),
        MetricName::BitsPerSecond | MetricName::FrameBitsPerSecond => si(value, "bit/s"),
        MetricName::TransactionsPerSecond
        | MetricName::ConnectionsPerSecond
        | MetricName::FlowsPerSecond => si(value, "/s").replace(" /", "/"),
        MetricName::P99Ns => nanoseconds(value),
        // Instruction counts repeat to more than three digits.
        MetricName::InstructionsPerPacket
        | MetricName::InstructionsPerMegabyte
        | MetricName::Flows => grouped(value.round() as u64),
        MetricName::Other(_) => compact(value),
    }
}

/// What stands before a figure, which is nothing unless the true one may be higher.
pub fn bound(is_lower_bound: bool) -> &'static str {
    if is_lower_bound { "≥ " } else { "" }
}

/// A ratio as a change, such as `+4.1%`.
pub fn in_percent(ratio: f64) -> String {
    format!("{:+.1}%", 100.0 * (ratio - 1.0))
}

/// A metric and its value as a phrase, such as `24.45k transactions per second`.
pub fn phrase(metric: &MetricName, figure: f64) -> String {
    let text = value(metric, figure);
    match metric {
        MetricName::SentPps => format!("{text} sent"),
        MetricName::ReceivedPps => format!("{text} received"),
        MetricName::BitsPerSecond => text,
        MetricName::FrameBitsPerSecond => format!("{text} of Ethernet frames"),
        MetricName::TransactionsPerSecond
        | MetricName::ConnectionsPerSecond
        | MetricName::FlowsPerSecond
        | MetricName::Flows => {
            format!("{} {}", compact(figure), name(metric))
        }
        MetricName::P99Ns => format!("{text} per round trip at the 99th percentile"),
        MetricName::MaxLossPps
        | MetricName::InstructionsPerPacket
        | MetricName::InstructionsPerMegabyte
        | MetricName::Other(_) => {
            format!("{}: {text}", name(metric))
        }
    }
}

pub fn name(metric: &MetricName) -> String {
    match metric {
        MetricName::MaxLossPps => "highest pps within the loss allowed".into(),
        MetricName::P99Ns => "p99 round-trip time".into(),
        _ => metric.to_string().replace('_', " "),
    }
}

/// A number with an SI prefix and no unit, such as `24.45k`.
pub fn compact(value: f64) -> String {
    si(value, "").replace(' ', "")
}
