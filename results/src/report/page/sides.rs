//! A campaign's variants side by side: a column for each, and a row for each workload.

use itertools::Itertools;

use crate::analysis::series::{Series, SystemResults, group_by};
use crate::analysis::workload::{Workload, varying_keys};
use crate::record::Document;
use crate::report::sections::Page;
use crate::report::table::Table;
use crate::stats;

pub fn page(document: &Document) -> Page {
    let sides = SystemResults::by_variant(document);
    let workloads =
        sides.iter().flat_map(|side| &side.series).map(|series| &series.workload).unique();
    let kinds = group_by(workloads, |workload| workload.kind());
    kinds.into_iter().map(|(kind, workloads)| table(kind, &workloads, &sides).into()).collect()
}

fn table(title: String, workloads: &[&Workload], sides: &[SystemResults]) -> Table {
    let varying = varying_keys(workloads.iter().copied());
    let row = |&workload: &&Workload| {
        let is_same = |series: &&Series| series.workload == *workload;
        let of_each = sides.iter().map(|side| side.series.iter().find(is_same)).collect_vec();
        let widest = of_each.iter().flatten().filter_map(|series| spread(series)).reduce(f64::max);
        let figure = |series: &Series| series.format(series.typical_value());
        let mut row = vec![workload.describe(|key| varying.contains(key))];
        row.extend(of_each.iter().map(|series| series.map_or("-".into(), figure)));
        row.push(widest.map(|share| format!("{:.2}%", 100.0 * share)).unwrap_or_default());
        row
    };
    let names = sides.iter().map(|side| side.name.as_str());
    let header = ["run"].into_iter().chain(names).chain(["widest spread"]);
    let table = Table::new(title, header, workloads.iter().map(row), 1..sides.len() + 2);
    let caption = workloads[0].describe(|key| !varying.contains(key));
    Table { caption, ..table }.without_empty_columns()
}

/// How far the highest repeat lies above the lowest, as a share.
fn spread(series: &Series) -> Option<f64> {
    let (lowest, highest) = stats::range(series.values())?;
    (series.runs.len() > 1 && lowest > 0.0).then(|| highest / lowest - 1.0)
}
