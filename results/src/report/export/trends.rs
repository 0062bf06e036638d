//! Results in the JSON of Bencher and of Apache Otava, which track them over time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::UNIX_EPOCH;

use serde_json::{Map, Value, json};

use crate::analysis::history::HistoryEntry;
use crate::analysis::series::SystemResults;
use crate::error::{Error, Result};
use crate::record::{Better, Document, MetricName, Run};
use crate::stats;

/// A benchmark's name has to be the same in every result, so it has the system only among several.
pub fn bencher(document: &Document) -> Value {
    let sides = match SystemResults::by_variant(document) {
        only if only.len() == 1 => only,
        _ => SystemResults::by_system(document),
    };
    let mut benchmarks = Map::new();
    for side in &sides {
        for (series, workload) in side.series.iter().zip(side.stable_workloads()) {
            let needs_name = sides.len() > 1 && side.boot_side(series).is_none();
            let system = if needs_name { format!("{}: ", side.name) } else { String::new() };
            let measure = match (&workload.metric, series.better) {
                (MetricName::InstructionsPerPacket, _) => "instructions",
                (_, Better::Lower) => "latency",
                (_, Better::Higher) => "throughput",
            };
            let mut figure = json!({ "value": series.typical_value() });
            if let Some(typical) = stats::typical(&series.by_invocation(Run::value)) {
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
pub fn otava(entries: Vec<HistoryEntry>) -> Result<Value> {
    let entries =
        HistoryEntry::sorted(entries.into_iter().filter(|entry| !entry.figures.is_empty()));
    let figures = |entry: &HistoryEntry| -> BTreeMap<String, f64> {
        entry.figures.iter().map(|figure| (figure.workload.in_full(), figure.value)).collect()
    };
    let names = BTreeSet::from_iter(entries.iter().flat_map(|entry| figures(entry).into_keys()));
    let tags = entries.iter().flat_map(|entry| entry.tags.keys());
    let blank_tags = Map::from_iter(tags.map(|key| (key.clone(), "".into())));
    let to_json = |entry: &HistoryEntry| {
        let cause = || Error::new(format!("{} does not say when it was measured", entry.file));
        let time = entry.time.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let time = time.ok_or_else(|| cause().remedy("leave it out"))?;
        let figures = figures(entry);
        let metric = |name: &String| json!({ "name": name, "value": figures.get(name) });
        let metrics = Value::from_iter(names.iter().map(metric));
        let kernel = entry.kernel.as_deref().unwrap_or_default();
        let mut attributes = blank_tags.clone();
        let own = [("branch", "main"), ("label", &entry.label), ("kernel", kernel)];
        let tags = entry.tags.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        attributes
            .extend(own.into_iter().chain(tags).map(|(key, value)| (key.into(), value.into())));
        Ok(json!({ "timestamp": time.as_secs(), "metrics": metrics, "attributes": attributes }))
    };
    entries.iter().map(to_json).collect()
}
