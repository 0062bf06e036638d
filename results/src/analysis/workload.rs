//! The key that decides which runs are repeats of each other.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;

use super::figures;
use crate::record::{End, MetricName, Parameters, Role, Run, TestKind};
use crate::text::join_some;
use crate::units::{grouped, percent, si};

/// The parameters that come first in a description. The rest follow by name.
const LEADING: [&str; 7] =
    ["variant", "limit", "path", "engine", "rx_engine", "length", "frame_bytes"];

/// Parameters that may differ between matched runs if there is no exact match.
const INCIDENTAL: [&str; 5] = ["to", "port", "seconds", "count", "warmup_seconds"];

/// Parameters that xdpbench may choose itself, each with its name in words.
const CHOSEN: [(&str, &str); 4] = [
    ("engine", "the sending engine"),
    ("rx_engine", "the receiving engine"),
    ("workers", "the number of workers"),
    ("peer_workers", "the number of the peer's workers"),
];

/// The engines that `auto` tries, in this order.
pub const AUTO: [&str; 3] = ["xdp-zerocopy", "xdp-copy", "mmsg"];

/// How one request came to run as another workload. A fallback is the greater.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Substitution {
    /// `auto` got an engine that it takes only when the earlier one does not work.
    pub is_fallback: bool,
    pub message: String,
}

/// Runs on one system with equal workloads are repeats of each other.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Workload {
    pub test: TestKind,
    pub metric: MetricName,
    /// The datagrams were not segmented, so the figure does not rank with others.
    pub unsegmented: bool,
    /// Every parameter, with the engines obtained in place of those asked, and any `role`.
    pub parameters: BTreeMap<String, Value>,
}

impl Workload {
    pub fn of(run: &Run) -> Self {
        let mut parameters = match serde_json::to_value(&run.parameters) {
            Ok(Value::Object(fields)) => BTreeMap::from_iter(fields),
            _ => BTreeMap::new(),
        };
        let engine = |end: &Option<End>| end.as_ref()?.engine.clone();
        for (key, end) in [("engine", &run.sender), ("rx_engine", &run.receiver)] {
            // A limit is the same workload whichever engines reached it.
            if let Some(engine) = engine(end).filter(|_| run.test != TestKind::Limits) {
                parameters.insert(key.to_owned(), engine.into());
            }
        }
        // A rate can choose the number of workers, and a run with another number is another
        // workload.
        let key = if run.role == Role::Reverse { "peer_workers" } else { "workers" };
        let workers = run.sender.as_ref().map_or(0, |end| end.workers.len());
        let is_chosen =
            !parameters.contains_key(&format!("all_{key}")) && run.parameters.pps.is_some();
        if workers > 1 && is_chosen {
            parameters.entry(key.into()).or_insert(workers.into());
        }
        if run.role != Role::Forward {
            parameters.insert("role".into(), serde_json::json!(run.role));
        }
        // A switch at its default is the same as one that an older release did not have.
        let default = |key: &str| Value::Bool(key == "verify_checksums");
        parameters.retain(|key, value| !value.is_null() && *value != default(key));
        Self {
            test: run.test.clone(),
            metric: run.metric.as_ref().map(|metric| metric.name.clone()).unwrap_or_default(),
            unsegmented: run.is_unsegmented(),
            parameters,
        }
    }

    /// The workload without its incidental parameters, and without those `ignored`.
    #[must_use]
    pub fn essentials(&self, ignored: &[String]) -> Self {
        let mut essentials = self.clone();
        let is_essential = |key: &String| !INCIDENTAL.contains(&&**key) && !ignored.contains(key);
        essentials.parameters.retain(|key, _| is_essential(key));
        essentials
    }

    /// What was asked for: the workload with `asked`'s values in place of those that were chosen.
    #[must_use]
    pub fn request(&self, asked: &Parameters) -> Self {
        let mut request = Self { unsegmented: false, ..self.essentials(&[]) };
        // The engine of an imported run is its tool, which is no choice of ours.
        if asked.engine.is_some() {
            let asked = serde_json::json!(asked);
            for (key, _) in CHOSEN {
                request.parameters.insert(key.into(), asked[key].clone());
            }
        }
        request
    }

    /// What was chosen otherwise in `new`, if anything. Both workloads came of `request`.
    pub fn substitution(&self, new: &Self, request: &Self) -> Option<Substitution> {
        let change = |(key, choice): (&str, &str)| {
            // A single worker is not recorded.
            let [before, after] =
                [self, new].map(|side| side.parameters.get(key).map_or("1".into(), plain));
            let asked = request.parameters.get(key).and_then(Value::as_str);
            let mut later = AUTO.into_iter().skip_while(|name| *name != before).skip(1);
            let is_fallback =
                asked.is_none_or(|name| name == "auto") && later.any(|name| name == after);
            let message = match is_fallback {
                true => format!("auto fell back from {before} to {after} as {choice}"),
                false => format!("{choice} was {before}, and is now {after}"),
            };
            (before != after).then_some(Substitution { is_fallback, message })
        };
        let changes = Vec::from_iter(CHOSEN.into_iter().filter_map(change));
        Some(Substitution {
            is_fallback: changes.iter().map(|change| change.is_fallback).max()?,
            message: changes.iter().map(|change| &change.message).join("; "),
        })
    }

    pub fn differing_keys<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a str> {
        let keys = self.parameters.keys().chain(other.parameters.keys()).map(String::as_str);
        keys.filter(|key| self.parameters.get(*key) != other.parameters.get(*key)).collect()
    }

    /// A value of its metric, with the unit.
    pub fn format(&self, value: f64) -> String {
        figures::value(&self.metric, value)
    }

    /// Such as `udp, received pps`. Figures of one kind may share a scale.
    pub fn kind(&self) -> String {
        let metric = (self.metric != MetricName::default()).then(|| figures::name(&self.metric));
        let caveat = self.unsegmented.then(|| "not segmented".to_owned());
        join_some([Some(self.test.to_string()), metric, caveat], ", ")
    }

    /// Such as `udp, received pps (lo, mmsg, 16 B)`.
    pub fn in_full(&self) -> String {
        match self.describe(|_| true) {
            parameters if parameters.is_empty() => self.kind(),
            parameters => format!("{} ({parameters})", self.kind()),
        }
    }

    /// The same for a reader, where it need not stay the same from release to release.
    pub fn in_words(&self) -> String {
        let parameters = Some(self.label_without(&BTreeSet::new())).filter(|all| !all.is_empty());
        self.kind() + &parameters.map(|all| format!(" ({all})")).unwrap_or_default()
    }

    /// The parameters among `keys`, without those by which `kernels` makes a count repeat.
    pub fn label(&self, keys: &BTreeSet<&str>) -> String {
        const OF_COUNTING: [&str; 6] =
            ["guest", "pps", "burst", "count", "seconds", "warmup_seconds"];
        let is_counted = self.parameters.get("guest").is_some_and(|mode| mode == "icount");
        let wanted = |key: &str| keys.contains(key) && !(is_counted && OF_COUNTING.contains(&key));
        self.shown(wanted).map(|(key, value)| plain_phrase(key, value)).join(", ")
    }

    /// The same of all other parameters.
    pub fn label_without(&self, keys: &BTreeSet<&str>) -> String {
        self.label(
            &self.parameters.keys().map(String::as_str).filter(|key| !keys.contains(key)).collect(),
        )
    }

    /// The parameters whose keys are `wanted`, as they are in a workload's name.
    pub fn describe(&self, wanted: impl Fn(&str) -> bool) -> String {
        self.shown(wanted).map(|(key, value)| phrase(key, value)).join(", ")
    }

    fn shown(&self, wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = (&String, &Value)> {
        let is_redundant = |key: &str, value: &Value| {
            let is_shown = |other: &str| wanted(other) && self.parameters.contains_key(other);
            match key {
                "rx_engine" => wanted("engine") && self.parameters.get("engine") == Some(value),
                "pps" => self.parameters.contains_key("line_share") || is_shown("bitrate"),
                "length" => is_shown("frame_bytes"),
                _ => false,
            }
        };
        let shown =
            self.parameters.iter().filter(|(key, value)| wanted(key) && !is_redundant(key, value));
        let place =
            |key: &str| LEADING.iter().position(|leading| *leading == key).unwrap_or(usize::MAX);
        shown.sorted_by_key(|(key, _)| place(key))
    }
}

/// The keys on which `workloads` do not all agree.
pub fn varying_keys<'a>(workloads: impl IntoIterator<Item = &'a Workload>) -> BTreeSet<&'a str> {
    let mut workloads = workloads.into_iter();
    let Some(first) = workloads.next() else { return BTreeSet::new() };
    workloads.flat_map(|other| first.differing_keys(other)).collect()
}

fn phrase(key: &str, value: &Value) -> String {
    match (key, value, value.as_f64()) {
        ("variant" | "path" | "engine" | "role" | "flags" | "setup", Value::String(text), _) => {
            text.clone()
        }
        ("rx_engine", Value::String(engine), _) => format!("receiver {engine}"),
        ("length", _, Some(bytes)) => format!("{bytes} B"),
        ("frame_bytes", _, Some(bytes)) => format!("{bytes} B frames"),
        ("line_share", _, Some(share)) => format!("at {} of the link", percent(share)),
        ("link_bits_per_second", _, Some(speed)) => format!("link {}", exact(speed, "bit/s")),
        ("seconds", _, Some(seconds)) => format!("{seconds} s"),
        ("pps", _, Some(rate)) => format!("at {}", exact(rate, "pps")),
        ("bitrate", _, Some(rate)) => format!("at {}", exact(rate, "bit/s")),
        ("limit", Value::String(limit), _) => limit.replace('_', " "),
        ("flows" | "streams" | "workers" | "sockets", _, Some(1.0)) => {
            format!("1 {}", key.trim_end_matches('s'))
        }
        ("flows" | "streams" | "workers" | "sockets", ..) => format!("{value} {key}"),
        ("verify_checksums", ..) => "checksums not verified".into(),
        ("two_cpus", ..) => "two CPUs".into(),
        ("all_workers", ..) => "all workers".into(),
        ("all_peer_workers", ..) => "all peer workers".into(),
        (_, Value::Bool(true), _) => key.to_owned(),
        _ => format!("{key} {}", plain(value)),
    }
}

/// Names in trend tools keep the keys that [`phrase`] leaves in them. Tables have words for those.
fn plain_phrase(key: &str, value: &Value) -> String {
    let phrase = phrase(key, value);
    match (key.strip_suffix("_seconds"), value.as_f64()) {
        (Some(what), Some(seconds)) => format!("{what} {seconds} s"),
        (_, Some(loss)) if key == "max_loss" => format!("loss up to {}", percent(loss)),
        _ => phrase.strip_prefix(key).map_or(phrase.clone(), |rest| key.replace('_', " ") + rest),
    }
}

/// With all its digits if four are too few, so that two rates never share a name.
fn exact(rate: f64, unit: &str) -> String {
    match format!("{rate:.3e}").parse() == Ok(rate) {
        true => si(rate, unit),
        false if rate >= 1000.0 => format!("{} {unit}", grouped(rate.round() as u64)),
        false => format!("{rate} {unit}"),
    }
}

/// A JSON value as text, without quotes around a string.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
