//! A campaign's variants side by side: a column for each, and a row for each workload.

use crate::analysis::figures;
use crate::analysis::series::{Series, SystemResults, group_by};
use crate::analysis::workload::{Workload, varying_keys};
use crate::record::Document;
use crate::report::sections::Page;
use crate::report::table::Table;

pub fn page(document: &Document) -> Page {
    let sides = SystemResults::by_variant(document);
    let all_series = sides.iter().flat_map(|side| &side.series);
    let workloads = group_by(all_series, |series| &series.workload).into_iter().map(|(key, _)| key);
    let kinds = group_by(workloads, |workload| workload.kind());
    kinds.into_iter().map(|(kind, workloads)| table(kind, &workloads, &sides).into()).collect()
}

fn table(title: String, workloads: &[&Workload], sides: &[SystemResults]) -> Table {
    let varying = varying_keys(workloads.iter().copied());
    let row = |&workload: &&Workload| {
        let of_each: Vec<_> = sides
            .iter()
            .map(|side| side.series.iter().find(|series| series.workload == *workload))
            .collect();
        let widest = of_each.iter().flatten().filter_map(|series| spread(series)).reduce(f64::max);
        let mut row = vec![workload.describe(|key| varying.contains(key))];
        row.extend(of_each.iter().map(|series| series.map_or("-".into(), figure)));
        row.push(widest.map(|share| format!("{:.2}%", 100.0 * share)).unwrap_or_default());
        row
    };
    let names = sides.iter().map(|side| side.name.as_str());
    let header = ["run"].into_iter().chain(names).chain(["widest spread"]);
    let table = Table {
        title,
        caption: workloads[0].describe(|key| !varying.contains(key)),
        header: header.map(String::from).collect(),
        rows: workloads.iter().map(row).collect(),
        figures: 1..sides.len() + 2,
        ..Table::default()
    };
    table.without_empty_columns()
}

fn figure(series: &Series) -> String {
    figures::value(&series.workload.metric, series.typical_value())
}

/// How far the highest repeat lies above the lowest, as a share.
fn spread(series: &Series) -> Option<f64> {
    let values = series.values();
    let lowest = values.iter().copied().reduce(f64::min)?;
    let highest = values.iter().copied().reduce(f64::max)?;
    (values.len() > 1 && lowest > 0.0).then(|| highest / lowest - 1.0)
}
