//! Profiles as folded stacks, which flame graph tools read.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::analysis::profile_change::{mean_chains, profiles};
use crate::analysis::series::SystemResults;
use crate::analysis::workload::varying_keys;
use crate::error::{Error, Result};
use crate::record::Document;
use crate::text::printable;

/// The tools take whole numbers, so a line has the cost of this many packets.
const PACKETS: f64 = 1000.0;

/// Two sides give the two columns of a differential flame graph. With more, each is a root frame.
pub fn render(document: &Document) -> Result<String> {
    let mut sides = SystemResults::by_variant(document);
    let has_variants = sides.len() > 1;
    let spans_systems =
        |side: &SystemResults| !side.home_systems().iter().map(|system| &system.label).all_equal();
    if !has_variants || sides.iter().any(spans_systems) {
        sides = SystemResults::by_system(document);
    }
    for side in &mut sides {
        side.series.retain(|series| !profiles(series).is_empty());
        for series in side.series.iter_mut().filter(|_| !has_variants) {
            series.workload.parameters.remove("variant");
        }
    }
    sides.retain(|side| !side.series.is_empty());
    if sides.is_empty() {
        return Err(Error::new("no complete run has a profile").remedy("measure with --profile"));
    }
    let is_differential = sides.len() == 2;
    let workloads = Vec::from_iter(sides.iter().map(SystemResults::stable_workloads));
    let varying = varying_keys(workloads.iter().flatten());
    let mut lines = BTreeMap::<String, [u64; 2]>::new();
    for (index, side) in sides.iter().enumerate() {
        for (series, workload) in side.series.iter().zip(&workloads[index]) {
            let workload = workload.describe(|key| varying.contains(key));
            let roots = [if sides.len() > 2 { &*side.name } else { "" }, &workload];
            for (chain, cost) in mean_chains(&profiles(series)) {
                let frames = roots.into_iter().filter(|root| !root.is_empty()).chain(chain);
                let stack = frames.map(|frame| printable(frame).replace(';', ",")).join(";");
                let column =
                    &mut lines.entry(stack).or_default()[if is_differential { index } else { 0 }];
                *column = column.saturating_add((PACKETS * cost).round() as u64);
            }
        }
    }
    let line = |(stack, [first, second]): (String, [u64; 2])| match is_differential {
        true => format!("{stack} {first} {second}\n"),
        false => format!("{stack} {first}\n"),
    };
    Ok(lines.into_iter().map(line).collect())
}
