//! What differs between systems.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;
use serde_json::Value;

use super::series::SystemResults;
use super::workload::plain;
use crate::record::System;
use crate::{stats, units};

/// Keys that are not compared as settings: two names, and a measurement that always varies.
const NOT_SETTINGS: [&str; 3] = ["label", "boot_id", NULL_SYSCALL];
const NULL_SYSCALL: &str = "null_syscall_ns";
/// Single timings of the null system call can differ by this factor on an unchanged machine.
const NOISE_OF_ONE: f64 = 1.5;
/// With enough timings to show their own spread, a gap of this factor between them is a difference.
const NOISE_OF_SEVERAL: f64 = 1.1;
const SEVERAL: usize = 3;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Difference {
    /// The path within a system, such as `cpu.microcode`.
    pub key: String,
    /// One for each subject, `None` where it was not recorded.
    pub values: Vec<Option<String>>,
}

impl Difference {
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.values.iter().map(|value| value.as_deref().unwrap_or("not recorded"))
    }
}

type Facts = BTreeMap<String, BTreeSet<String>>;

pub fn between(subjects: &[SystemResults]) -> Vec<Difference> {
    let facts: Vec<Facts> = subjects.iter().map(facts).collect();
    let keys: BTreeSet<&String> = facts.iter().flat_map(Facts::keys).collect();
    let sections: Vec<BTreeSet<&str>> =
        facts.iter().map(|facts| facts.keys().map(|key| section(key)).collect()).collect();
    // A key that is missing is a difference only where the rest of its section was recorded.
    let differs = |key: &&String| {
        let recorded = facts.iter().zip(&sections).filter(|(_, has)| has.contains(section(key)));
        BTreeSet::from_iter(recorded.map(|(facts, _)| facts.get(*key))).len() > 1
    };
    let mut differences: Vec<Difference> = keys
        .into_iter()
        .filter(differs)
        .map(|key| {
            let joined = |values: &BTreeSet<String>| Vec::from_iter(values.clone()).join(" or ");
            let values = facts.iter().map(|facts| facts.get(key).map(joined)).collect();
            Difference { key: key.clone(), values }
        })
        .chain(null_syscall(subjects))
        .collect();
    differences
        .sort_by_key(|difference| (difference.key != "kernel", difference.key.contains('.')));
    differences.extend(unrecorded(&sections));
    differences
}

/// The section of a key, such as `cpu`, `nic` or `peer.settings`. A section is recorded whole or
/// not at all.
fn section(key: &str) -> &str {
    let (own, of_nic) = match key.strip_prefix("peer.") {
        Some(own) => (own, "peer.nic"),
        None => (key, "nic"),
    };
    if ["offload.", "qdisc", "irq_affinity"]
        .iter()
        .any(|name| own.strip_prefix("settings.").is_some_and(|it| it.starts_with(name)))
    {
        return of_nic;
    }
    let prefix_len = key.len() - own.len();
    let name_len = own.find('.').unwrap_or(own.len());
    &key[..prefix_len + name_len]
}

/// One line for the sections that some subjects have and others lack.
fn unrecorded(sections: &[BTreeSet<&str>]) -> Option<Difference> {
    const MAX_NAMED: usize = 3;
    let all: BTreeSet<&str> = sections.iter().flatten().copied().collect();
    let lacking = |has: &BTreeSet<&str>| {
        let has_peer = has.iter().any(|section| section.starts_with("peer."));
        let name = |&section| {
            if !has_peer && str::starts_with(section, "peer.") { "peer" } else { section }
        };
        let names: BTreeSet<&str> = all.difference(has).map(name).collect();
        Some(match names.len() {
            0 => "nothing".into(),
            1..=MAX_NAMED => Vec::from_iter(names).join(", "),
            _ => "most of it".into(),
        })
    };
    let is_uneven = sections.iter().any(|has| *has != all);
    is_uneven.then(|| Difference {
        key: "unrecorded".into(),
        values: sections.iter().map(lacking).collect(),
    })
}

fn facts(subject: &SystemResults) -> Facts {
    let mut facts = Facts::new();
    for (prefix, systems) in [("", subject.home_systems()), ("peer.", subject.peer_systems())] {
        for system in systems {
            let Ok(Value::Object(fields)) = serde_json::to_value(system) else { continue };
            for (key, value) in
                fields.iter().filter(|(key, _)| !NOT_SETTINGS.contains(&key.as_str()))
            {
                flatten(format!("{prefix}{key}"), value, &mut facts);
            }
        }
    }
    facts
}

fn flatten(key: String, value: &Value, facts: &mut Facts) {
    if let Value::Object(fields) = value {
        for (name, value) in fields {
            flatten(format!("{key}.{name}"), value, facts);
        }
    } else {
        facts.entry(key).or_default().insert(plain(value));
    }
}

/// The null system call, if one subject's timings lie clear of another's.
fn null_syscall(subjects: &[SystemResults]) -> Option<Difference> {
    let systems: Vec<Vec<&System>> = subjects.iter().map(SystemResults::home_systems).collect();
    // A boot has one cost of a system call, so all of its timings are noise around that.
    let mut by_boot: HashMap<&str, Range> = HashMap::new();
    for system in systems.iter().flatten() {
        if let Some((boot, time)) = system.boot_id.as_deref().zip(system.null_syscall_ns) {
            let range = by_boot.entry(boot).or_insert(Range::at(time));
            *range = range.union(Range::at(time));
        }
    }
    let plausible = |systems: &Vec<&System>| {
        let of_system = |system: &&System| {
            let own = Range::at(system.null_syscall_ns?);
            Some(system.boot_id.as_deref().map_or(own, |boot| by_boot[boot]))
        };
        let ranges: Vec<Range> = systems.iter().filter_map(of_system).collect();
        let noise = if ranges.len() < SEVERAL { NOISE_OF_ONE } else { NOISE_OF_SEVERAL };
        let Range { low, high } = ranges.into_iter().reduce(Range::union)?;
        Some(Range { low: low / noise.sqrt(), high: high * noise.sqrt() })
    };
    let ranges: Vec<Range> = systems.iter().filter_map(plausible).collect();
    let highest_low = ranges.iter().map(|range| range.low).reduce(f64::max)?;
    let lowest_high = ranges.iter().map(|range| range.high).reduce(f64::min)?;

    let typical = |systems: &Vec<&System>| {
        let times: Vec<f64> = systems.iter().filter_map(|system| system.null_syscall_ns).collect();
        stats::trimmed_mean(&times).map(units::nanoseconds)
    };
    (highest_low > lowest_high).then(|| Difference {
        key: NULL_SYSCALL.into(),
        values: systems.iter().map(typical).collect(),
    })
}

#[derive(Clone, Copy)]
struct Range {
    low: f64,
    high: f64,
}

impl Range {
    fn at(value: f64) -> Self {
        Self { low: value, high: value }
    }

    fn union(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }
}
