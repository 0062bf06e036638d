//! Results in the JSON of Bencher and of Apache Otava, which track them over time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::UNIX_EPOCH;

use serde_json::{Map, Value, json};

use crate::analysis::history::HistoryEntry;
use crate::analysis::series::SystemResults;
use crate::error::{Error, Result};
use crate::record::{Better, Document, MetricName};
use crate::stats;

/// A benchmark's name has to be the same every night, so it has the system only among several.
pub fn bencher(document: &Document) -> Value {
    let subjects = match SystemResults::by_variant(document) {
        only if only.len() == 1 => only,
        _ => SystemResults::by_system(document),
    };
    let mut benchmarks = Map::new();
    for subject in &subjects {
        for (series, workload) in subject.series.iter().zip(subject.stable_workloads()) {
            let needs_name = subjects.len() > 1 && subject.boot_side(series).is_none();
            let system = if needs_name { format!("{}: ", subject.name) } else { String::new() };
            let measure = match (&workload.metric, series.better) {
                (MetricName::InstructionsPerPacket, _) => "instructions",
                (_, Better::Lower) => "latency",
                (_, Better::Higher) => "throughput",
            };
            let mut figure = json!({ "value": series.typical_value() });
            if let Some(typical) = stats::typical(&series.values()) {
                figure["lower_value"] = typical.low.max(0.0).into();
                figure["upper_value"] = typical.high.into();
            }
            benchmarks
                .insert(format!("{system}{}", workload.in_full()), json!({ measure: figure }));
        }
    }
    benchmarks.into()
}

/// Otava takes only the entries of one branch, which is `main` unless a tag says otherwise. It
/// needs every attribute and every metric in every entry, and reads a null as a gap.
pub fn otava(mut nights: Vec<HistoryEntry>) -> Result<Value> {
    nights.retain(|night| !night.figures.is_empty());
    HistoryEntry::sort(&mut nights);
    let figures = |night: &HistoryEntry| -> BTreeMap<String, f64> {
        night.figures.iter().map(|figure| (figure.workload.in_full(), figure.value)).collect()
    };
    let names = BTreeSet::from_iter(nights.iter().flat_map(|night| figures(night).into_keys()));
    let tags = nights.iter().flat_map(|night| night.tags.keys());
    let blank_tags = Map::from_iter(tags.map(|key| (key.clone(), "".into())));
    let entry = |night: &HistoryEntry| {
        let time =
            night.time.and_then(|time| time.duration_since(UNIX_EPOCH).ok()).ok_or_else(|| {
                Error::new(format!("{} does not say when it was measured", night.file))
                    .remedy("leave it out")
            })?;
        let figures = figures(night);
        let metric = |name: &String| json!({ "name": name, "value": figures.get(name) });
        let metrics = Value::from_iter(names.iter().map(metric));
        let kernel = night.kernel.as_deref().unwrap_or_default();
        let mut attributes = blank_tags.clone();
        let own = [("branch", "main"), ("label", &night.label), ("kernel", kernel)];
        let tags = night.tags.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        attributes.extend(own.into_iter().chain(tags).map(|(key, it)| (key.into(), it.into())));
        Ok(json!({ "timestamp": time.as_secs(), "metrics": metrics, "attributes": attributes }))
    };
    nights.iter().map(entry).collect()
}
