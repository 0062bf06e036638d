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
use crate::text::contains_any;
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
        lines.push(match mitigations(system).join(", ") {
            none if none.is_empty() => "Mitigations: none.".into(),
            all => format!("Mitigations: {all}. `xdpbench mitigations` finds their cost."),
        });
    }
    lines
}

/// The vulnerabilities that are mitigated. A state that starts with `Vulnerable` can say so too.
fn mitigations(system: &System) -> Vec<&str> {
    let is_in_force = |state: &str| {
        let partly =
            ["Vulnerable: Safe RET", "Vulnerable: Clear CPU buffers", "Vulnerable: Minimal"];
        state.contains("Mitigation: ") || contains_any(state, &partly)
    };
    let all = system.vulnerabilities.iter();
    all.filter(|(_, state)| is_in_force(state)).map(|(name, _)| name.as_str()).collect()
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
        let system = System { vulnerabilities, ..System::default() };
        assert_eq!(mitigations(&system), ["spec_rstack_overflow", "spectre_v2"]);
    }
}
