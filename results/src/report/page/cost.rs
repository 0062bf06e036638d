//! The profiles of several cases, and the explanation of `loopback`.

use std::collections::BTreeMap;

use crate::analysis::profile_change::mean_groups;
use crate::analysis::series::SystemResults;
use crate::analysis::workload::varying_keys;
use crate::record::{Document, System};
use crate::report::sections::Section;
use crate::report::summary::cost::bounded;
use crate::report::table::Table;
use crate::stats::Estimate;
use crate::units::nanoseconds;

/// A row of groups for each case that was profiled.
pub fn profiles(document: &Document) -> Option<Table> {
    let subjects = SystemResults::by_system(document);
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
