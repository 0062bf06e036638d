//! An end's cost and a run's profile, as lines of a summary.

use itertools::chain;

use crate::record::{End, Profile, ProfileFunction, ProfileGroup};
use crate::text::join_some;
use crate::units::{nanoseconds, percent, si};

const MAX_FUNCTIONS: usize = 8;

/// A summary's lines for one end.
pub fn lines(end: &End, is_verbose: bool) -> Vec<(&'static str, String)> {
    let Some((unit, cost)) = end.cost_per_unit() else { return Vec::new() };
    let time = |label: &str, ns: Option<f64>| ns.map(|ns| format!("{} {label}", nanoseconds(ns)));
    let count = |label, count: Option<f64>| Some(format!("{} {label}", si(count?, "").trim_end()));
    // Older results have a split of any quality, and no total.
    let is_vetted = cost.total_ns_per_packet.is_some();
    let shows_split = is_vetted || cost.resolution_ns_per_packet < cost.ns_per_packet();
    let times = [
        time(&format!("per {unit}"), cost.ns_per_packet()),
        time("user", cost.user_ns_per_packet.filter(|_| shows_split)),
        time("kernel", cost.kernel_ns_per_packet.filter(|_| shows_split)),
        time("of it in interrupts and NAPI threads", cost.outside_workers_ns_per_packet),
    ];
    let steal = cost.steal_percent.filter(|&steal| steal > 0.0);
    let counts = [
        count("system calls", cost.syscalls_per_packet),
        count("context switches", cost.context_switches_per_packet),
        count("cycles", cost.cycles_per_packet),
        count("instructions", cost.instructions_per_packet),
        steal.map(|steal| format!("steal {}", percent(steal / 100.0))),
    ];
    let counts = is_verbose.then(|| ("", join_some(counts, ", ")));
    let lines = chain([("cost", join_some(times, ", "))], counts);
    lines.filter(|(_, text)| !text.is_empty()).collect()
}

pub fn bounded(ns: f64, is_lower_bound: bool) -> String {
    format!("{}{}", if is_lower_bound { "≥ " } else { "" }, nanoseconds(ns))
}

/// A summary's lines: every group, then the costliest functions.
pub fn profile_lines(profile: &Profile) -> Vec<(&'static str, String)> {
    let heading = format!("kernel time per packet, from {} samples", profile.samples);
    let mut lines = vec![("profile", heading)];
    for ProfileGroup { name, cost, lower_bound } in &profile.groups {
        lines.push(("", format!("{:>11}  {name}", bounded(cost.value(), *lower_bound))));
    }
    lines.push(("", "the costliest functions".into()));
    for ProfileFunction { name, group, cost } in profile.functions.iter().take(MAX_FUNCTIONS) {
        lines.push(("", format!("{:>11}  {name} ({group})", nanoseconds(cost.value()))));
    }
    lines
}
