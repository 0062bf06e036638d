//! What differs between systems.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::Serialize;
use serde_json::{Map, Value};

use super::series::SystemResults;
use super::workload::plain;
use crate::{stats, units};

/// Keys that are not compared as settings: names, the command, and a measurement that always varies.
const NOT_SETTINGS: [&str; 4] = ["label", "boot_id", "command", NULL_SYSCALL];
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
    /// One for each side, `None` where it was not recorded.
    pub values: Vec<Option<String>>,
}

impl Difference {
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.values.iter().map(|value| value.as_deref().unwrap_or("not recorded"))
    }

    /// With words for its key. A sysctl, a build option or an offload keeps its own name.
    #[must_use]
    pub fn in_words(self) -> Self {
        let own = self.key.trim_start_matches("peer.");
        let words = match own.split_once('.') {
            _ if own == NULL_SYSCALL => "null system call".into(),
            Some(("settings", name)) if let Some(option) = name.strip_prefix("config.") => {
                format!("CONFIG_{option}")
            }
            Some(("settings", name)) if name.matches('.').count() > 1 => name.into(),
            Some(("vulnerabilities" | "speculation", name)) => name.into(),
            Some((part @ ("cpu" | "nic"), name)) => {
                format!("{} {}", part.to_uppercase(), name.replace('_', " "))
            }
            _ => own.trim_start_matches("settings.").replace(['.', '_'], " "),
        };
        let whose = if own == self.key { "" } else { "peer: " };
        Self { key: format!("{whose}{words}"), ..self }
    }

    pub fn line(&self, between: &str) -> String {
        format!("{}: {}", self.key, self.texts().join(between))
    }
}

/// What is compared of one side's systems.
#[derive(Debug, Clone, Default)]
pub struct Facts {
    /// The values of each key.
    settings: BTreeMap<String, BTreeSet<String>>,
    timings: Timings,
}

/// Each time of the null system call, with its boot id.
type Timings = Vec<(Option<String>, f64)>;

impl Facts {
    pub fn of(side: &SystemResults) -> Self {
        let timings = side.home_systems().into_iter();
        let timings =
            timings.filter_map(|system| Some((system.boot_id.clone(), system.null_syscall_ns?)));
        let mut facts = Self { timings: timings.collect(), ..Self::default() };
        for (prefix, systems) in [("", side.home_systems()), ("peer.", side.peer_systems())] {
            for system in systems {
                let Ok(Value::Object(mut fields)) = serde_json::to_value(system) else { continue };
                fields.retain(|key, _| !NOT_SETTINGS.contains(&key.as_str()));
                facts.add(prefix, &fields);
            }
        }
        facts
    }

    fn add(&mut self, prefix: &str, fields: &Map<String, Value>) {
        for (name, value) in fields {
            if let Value::Object(inner) = value {
                self.add(&format!("{prefix}{name}."), inner);
            } else {
                self.settings.entry(format!("{prefix}{name}")).or_default().insert(plain(value));
            }
        }
    }
}

pub fn between(sides: impl IntoIterator<Item = Facts>) -> Vec<Difference> {
    let (facts, timings): (Vec<_>, Vec<_>) =
        sides.into_iter().map(|side| (side.settings, side.timings)).unzip();
    let keys: BTreeSet<&String> = facts.iter().flat_map(BTreeMap::keys).collect();
    let sections: Vec<BTreeSet<&str>> =
        facts.iter().map(|facts| facts.keys().map(|key| section(key)).collect()).collect();
    // A key that is missing is a difference only where the rest of its section was recorded.
    let differs = |key: &&String| {
        let recorded = facts.iter().zip(&sections).filter(|(_, has)| has.contains(section(key)));
        !recorded.map(|(facts, _)| facts.get(*key)).all_equal()
    };
    let difference = |key: &String| {
        let values = facts.iter().map(|facts| Some(facts.get(key)?.iter().join(" or ")));
        Difference { key: key.clone(), values: values.collect() }
    };
    let differences =
        keys.into_iter().filter(differs).map(difference).chain(null_syscall(&timings));
    let order =
        |difference: &Difference| (difference.key != "kernel", difference.key.contains('.'));
    differences.sorted_by_key(order).chain(unrecorded(&sections)).collect()
}

/// The section of a key, such as `cpu`, `nic` or `peer.settings`. A section is recorded whole or
/// not at all.
fn section(key: &str) -> &str {
    let (own, of_nic) = match key.strip_prefix("peer.") {
        Some(own) => (own, "peer.nic"),
        None => (key, "nic"),
    };
    let setting = own.strip_prefix("settings.").unwrap_or_default();
    if ["offload.", "qdisc", "irq_affinity"].iter().any(|name| setting.starts_with(name)) {
        return of_nic;
    }
    let prefix_len = key.len() - own.len();
    let name_len = own.find('.').unwrap_or(own.len());
    &key[..prefix_len + name_len]
}

/// One line for the sections that some sides have and others lack.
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

/// The null system call, if one side's timings lie clear of another's.
fn null_syscall(sides: &[Timings]) -> Option<Difference> {
    // A boot has one cost of a system call, so all of its timings are noise around that.
    let by_boot = sides
        .iter()
        .flatten()
        .filter_map(|(boot, ns)| Some((boot.as_ref()?, *ns)))
        .into_group_map();
    let own = |timings: &Timings| timings.iter().map(|(_, ns)| *ns).collect_vec();
    let plausible = |timings: &Timings| {
        let noise = if timings.len() < SEVERAL { NOISE_OF_ONE } else { NOISE_OF_SEVERAL };
        let of_boots = timings.iter().filter_map(|(boot, _)| by_boot.get(boot.as_ref()?));
        let (low, high) = stats::range(of_boots.flatten().copied().chain(own(timings)))?;
        Some((low / noise.sqrt(), high * noise.sqrt()))
    };
    let (lows, highs): (Vec<_>, Vec<_>) = sides.iter().filter_map(plausible).unzip();
    let (highest_low, lowest_high) = (stats::range(lows)?.1, stats::range(highs)?.0);
    let typical = |timings| stats::trimmed_mean(&own(timings)).map(units::nanoseconds);
    let values = sides.iter().map(typical).collect();
    (highest_low > lowest_high).then(|| Difference { key: NULL_SYSCALL.into(), values })
}
