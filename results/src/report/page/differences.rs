//! What differs between systems, as a table.

use crate::analysis::differences::Difference;
use crate::report::table::Table;

/// The table of differences, with the longer of the two lists running down the page.
pub(super) fn table(names: &[String], differences: &[Difference]) -> Option<Table> {
    let header = ["system".to_owned()].into_iter().chain(names.iter().cloned()).collect();
    let rows = differences.iter().map(|difference| {
        [&*difference.key].into_iter().chain(difference.texts()).map(String::from).collect()
    });
    let table =
        Table { title: "What differs".into(), header, rows: rows.collect(), ..Table::default() };
    match differences.len() {
        0 => None,
        few if few < names.len() && names.len() > 3 => Some(table.transposed()),
        _ => Some(table),
    }
}
