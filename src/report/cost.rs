//! Costs, profiles and the explanation of `loopback`, in words.

use std::collections::BTreeMap;

use super::profile_change::mean_groups;
use super::sections::Section;
use super::series::Subject;
use super::table::Table;
use super::workload::varying_keys;
use crate::measure::stats::Estimate;
use crate::measure::units::{nanoseconds, percent, si};
use crate::record::{Document, End, Profile, System};

const MAX_FUNCTIONS: usize = 8;

/// A summary's lines for one end.
pub(super) fn lines(end: &End, is_verbose: bool) -> Vec<(&'static str, String)> {
    let Some((unit, cost)) = end.cost_per_unit() else { return Vec::new() };
    let time = |label: &str, ns: Option<f64>| ns.map(|ns| format!("{} {label}", nanoseconds(ns)));
    let count = |label, count: Option<f64>| Some(format!("{} {label}", si(count?, "").trim_end()));
    // The first release stored a split of any quality, and no total.
    let is_vetted = cost.total_ns_per_packet.is_some();
    let shows_split = is_vetted || cost.resolution_ns_per_packet < cost.ns_per_packet();
    let times = [
        time(&format!("per {unit}"), cost.ns_per_packet()),
        time("user", cost.user_ns_per_packet.filter(|_| shows_split)),
        time("kernel", cost.kernel_ns_per_packet.filter(|_| shows_split)),
        time("of it in interrupts and NAPI threads", cost.outside_workers_ns_per_packet),
    ];
    let counts = [
        count("system calls", cost.syscalls_per_packet),
        count("context switches", cost.context_switches_per_packet),
        count("cycles", cost.cycles_per_packet),
        count("instructions", cost.instructions_per_packet),
        cost.steal_percent
            .filter(|&it| it > 0.0)
            .map(|it| format!("steal {}", percent(it / 100.0))),
    ];
    let join =
        |parts: &[Option<String>]| Vec::from_iter(parts.iter().flatten().cloned()).join(", ");
    let lines = [("cost", join(&times)), ("", join(&counts))];
    lines
        .into_iter()
        .take(if is_verbose { 2 } else { 1 })
        .filter(|(_, text)| !text.is_empty())
        .collect()
}

fn bounded(ns: f64, is_lower_bound: bool) -> String {
    format!("{}{}", if is_lower_bound { "≥ " } else { "" }, nanoseconds(ns))
}

/// A summary's lines: every group, then the costliest functions.
pub(super) fn profile_lines(profile: &Profile) -> Vec<(&'static str, String)> {
    let line = |time: String, name: &str| ("", format!("{time:>11}  {name}"));
    let groups =
        profile.groups.iter().map(|it| line(bounded(it.cost.value(), it.lower_bound), &it.name));
    let functions = profile.functions.iter().take(MAX_FUNCTIONS);
    let functions = functions
        .map(|it| line(nanoseconds(it.cost.value()), &format!("{} ({})", it.name, it.group)));
    let heading = ("profile", format!("kernel time per packet, from {} samples", profile.samples));
    let between = ("", "the costliest functions".into());
    [heading].into_iter().chain(groups).chain([between]).chain(functions).collect()
}

/// A row of groups for each case that was profiled.
pub(super) fn profiles(document: &Document) -> Option<Table> {
    let subjects = Subject::by_system(document);
    let series = || subjects.iter().flat_map(|subject| &subject.series);
    let varying = varying_keys(series().map(|series| &series.workload));
    let cases: Vec<_> = series()
        .map(|series| (series.workload.describe(|key| varying.contains(key)), mean_groups(series)))
        .filter(|(_, groups)| !groups.is_empty())
        .collect();
    let names: BTreeMap<_, _> = cases.iter().flat_map(|(_, groups)| groups).collect();
    let row = |(case, groups): &(String, BTreeMap<&str, (f64, bool)>)| {
        let cell = |name: &&&str| groups.get(**name).map(|&(ns, is_bound)| bounded(ns, is_bound));
        [case.clone()]
            .into_iter()
            .chain(names.keys().map(cell).map(Option::unwrap_or_default))
            .collect()
    };
    let table = Table {
        title: "Kernel time per packet".into(),
        header: [""].into_iter().chain(names.keys().map(|name| **name)).map(String::from).collect(),
        rows: cases.iter().map(row).collect(),
        figures: 1..names.len() + 1,
        ..Table::default()
    };
    (!cases.is_empty()).then_some(table)
}

/// The cost per system call and per packet.
pub fn explanation(document: &Document) -> Option<Section> {
    let explanation = document.explanation.as_ref()?;
    let mut rows: Vec<_> = explanation
        .engines
        .iter()
        .map(|it| vec![it.engine.clone(), estimate(it.ns_per_syscall), estimate(it.ns_per_packet)])
        .collect();
    let stack = |ns| vec!["the stack over AF_XDP".into(), String::new(), estimate(ns)];
    rows.extend(explanation.stack_ns_per_packet.map(stack));
    let table = Table {
        title: format!("What sending costs on {}", explanation.path),
        caption: "from a sweep of batch sizes, with 95% intervals".into(),
        header: ["", "each system call", "each packet"].map(String::from).into(),
        rows,
        figures: 1..3,
        remarks: document.systems.first().map(context).unwrap_or_default(),
    };
    Some(table.into())
}

/// An interval that includes 0 gives only an upper bound.
fn estimate(Estimate { value, low, high }: Estimate) -> String {
    if low <= 0.0 && high > 0.0 {
        format!("under {}", nanoseconds(high))
    } else {
        format!("{} ± {}", nanoseconds(value), nanoseconds(high - value))
    }
}

fn context(system: &System) -> Vec<String> {
    let call = |ns| format!("A system call that does nothing takes {}.", nanoseconds(ns));
    let mut lines = Vec::from_iter(system.null_syscall_ns.map(call));
    if !system.vulnerabilities.is_empty() {
        let mitigations = Some(mitigations(system).join("; ")).filter(|all| !all.is_empty());
        lines.push(format!("Mitigations: {}", mitigations.as_deref().unwrap_or("none")));
        lines.push("`xdpbench mitigations` says how to measure what each costs.".into());
    }
    lines
}

/// The first clause of each active mitigation. A line that starts with `Vulnerable` can name one.
fn mitigations(system: &System) -> Vec<String> {
    let in_force = |(name, state): (&String, &String)| {
        let partly = state.strip_prefix("Vulnerable: ").filter(|rest| {
            ["Safe RET", "Clear CPU buffers", "Minimal"].iter().any(|it| rest.starts_with(it))
        });
        let means = state.split_once("Mitigation: ").map(|(_, means)| means).or(partly)?;
        Some(format!("{name}: {}", means.split([';', ',']).next()?))
    };
    system.vulnerabilities.iter().filter_map(in_force).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cost_that_may_be_nothing_is_given_as_a_bound() {
        assert_eq!(estimate(Estimate { value: 50.0, low: -100.0, high: 200.0 }), "under 200.0 ns");
        assert_eq!(
            estimate(Estimate { value: 150.0, low: 100.0, high: 200.0 }),
            "150.0 ns ± 50.00 ns"
        );
    }

    #[test]
    fn only_mitigations_in_force_are_named() {
        let states = [
            ("mds", "Not affected"),
            ("spec_rstack_overflow", "Vulnerable: Safe RET, no microcode"),
            ("spectre_v2", "Mitigation: Retpolines; STIBP: disabled"),
            ("tsa", "Vulnerable: No microcode"),
        ];
        let vulnerabilities = states.map(|(name, state)| (name.into(), state.into())).into();
        let found = mitigations(&System { vulnerabilities, ..System::default() });
        assert_eq!(found, ["spec_rstack_overflow: Safe RET", "spectre_v2: Retpolines"]);
    }
}
