//! The profiles of several cases, and the explanation of `loopback`.

use itertools::{Itertools, chain};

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
    let sides = SystemResults::by_system(document);
    let series = || sides.iter().flat_map(|side| &side.series);
    let varying = varying_keys(series().map(|series| &series.workload));
    let cases: Vec<_> = series()
        .map(|series| (series.workload.describe(|key| varying.contains(key)), mean_groups(series)))
        .filter(|(_, groups)| !groups.is_empty())
        .collect();
    let names = cases.iter().flat_map(|(_, groups)| groups.keys().copied()).sorted().dedup();
    let rows = cases.iter().map(|(case, groups)| {
        let cell = |name| groups.get(name).map(|&(ns, is_bound)| bounded(ns, is_bound));
        chain([case.clone()], names.clone().map(cell).map(Option::unwrap_or_default))
    });
    let header = chain([""], names.clone()).collect_vec();
    let figures = 1..header.len();
    (!cases.is_empty()).then(|| Table::new("Kernel time per packet", header, rows, figures))
}

/// The cost per system call and per packet.
pub fn explanation(document: &Document) -> Option<Section> {
    let explanation = document.explanation.as_ref()?;
    let engines = explanation.engines.iter().map(|split| {
        [split.engine.clone(), estimate(split.ns_per_syscall), estimate(split.ns_per_packet)]
    });
    let stack = |ns| ["the stack over AF_XDP".into(), String::new(), estimate(ns)];
    let rows = engines.chain(explanation.stack_ns_per_packet.map(stack));
    let title = format!("What sending costs on {}", explanation.path);
    let table = Table {
        caption: "from a sweep of batch sizes, with 95% intervals".into(),
        remarks: document.systems.first().map(context).unwrap_or_default(),
        ..Table::new(title, ["", "each system call", "each packet"], rows, 1..3)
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
            ["Safe RET", "Clear CPU buffers", "Minimal"].iter().any(|start| rest.starts_with(start))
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
