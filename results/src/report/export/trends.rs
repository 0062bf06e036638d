//! Results in the JSON of Bencher and of Apache Otava, which track them over time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{SystemTime, UNIX_EPOCH};

use itertools::{Either, Itertools, chain};
use serde_json::{Map, Value, json};

use super::csv;
use crate::analysis::history::HistoryEntry;
use crate::analysis::series::SystemResults;
use crate::error::{Error, Result};
use crate::record::{Better, Document, MetricName, Run, timestamp};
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
                (MetricName::InstructionsPerPacket | MetricName::InstructionsPerMegabyte, _) => {
                    "instructions"
                }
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

/// The entries that have figures, in order of time, each with its time and its attributes. Otava takes
/// only those of one branch, which is `main` unless a tag says otherwise, and needs every attribute in each.
fn for_otava(entries: Vec<HistoryEntry>) -> Result<Vec<OtavaEntry>> {
    let entries =
        HistoryEntry::sorted(entries.into_iter().filter(|entry| !entry.figures.is_empty()));
    let tags = entries.iter().flat_map(|entry| entry.tags.keys());
    let blank_tags = Map::from_iter(tags.map(|key| (key.clone(), "".into())));
    let convert = |entry: &HistoryEntry| {
        let cause = || Error::new(format!("{} does not say when it was measured", entry.file));
        let time = entry
            .time
            .filter(|&time| time >= UNIX_EPOCH)
            .ok_or_else(|| cause().remedy("leave it out"))?;
        let kernel = entry.kernel.as_deref().unwrap_or_default();
        let mut attributes = blank_tags.clone();
        let own = [("branch", "main"), ("label", &entry.label), ("kernel", kernel)];
        let tags = entry.tags.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        attributes
            .extend(own.into_iter().chain(tags).map(|(key, value)| (key.into(), value.into())));
        let figures =
            entry.figures.iter().map(|figure| (figure.workload.in_full(), figure.value)).collect();
        Ok(OtavaEntry { file: entry.file.clone(), time, attributes, figures })
    };
    entries.iter().map(convert).collect()
}

struct OtavaEntry {
    file: String,
    time: SystemTime,
    attributes: Map<String, Value>,
    figures: BTreeMap<String, f64>,
}

/// Otava needs every metric in every entry, and reads a null as a gap.
pub fn otava(entries: Vec<HistoryEntry>) -> Result<Value> {
    let entries = for_otava(entries)?;
    let names = BTreeSet::from_iter(entries.iter().flat_map(|entry| entry.figures.keys()));
    let to_json = |entry: &OtavaEntry| {
        let metric = |&name: &&String| json!({ "name": name, "value": entry.figures.get(name) });
        let seconds = entry.time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        json!({ "timestamp": seconds, "metrics": Value::from_iter(names.iter().map(metric)), "attributes": entry.attributes })
    };
    Ok(entries.iter().map(to_json).collect())
}

/// Otava refuses an empty cell, so the columns are the last result's figures. The second value names
/// the files that lack one of those, and are left out.
pub fn otava_csv(entries: Vec<HistoryEntry>) -> Result<(String, Vec<String>)> {
    let entries = for_otava(entries)?;
    let Some(last) = entries.last() else { return Ok(Default::default()) };
    let names = chain(last.attributes.keys(), last.figures.keys()).map(|name| json!(name));
    let (rows, left_out): (Vec<_>, _) = entries.iter().partition_map(|entry| {
        let figures = last.figures.keys().map(|name| Some(json!(entry.figures.get(name)?)));
        let first = chain([json!(timestamp(entry.time))], entry.attributes.values().cloned());
        match first.map(Some).chain(figures).collect() {
            Some(row) => Either::Left(row),
            None => Either::Right(entry.file.clone()),
        }
    });
    Ok((csv::of_rows(chain([chain([json!("time")], names).collect()], rows))?, left_out))
}
