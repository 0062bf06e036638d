//! What differs between systems, as a table.

use itertools::chain;

use crate::analysis::differences::Difference;
use crate::report::table::Table;

/// The table of differences, with the longer of the two lists running down the page.
pub(super) fn table(names: &[String], differences: &[Difference]) -> Option<Table> {
    let header = chain(["system"], names.iter().map(String::as_str));
    let rows = differences.iter().map(|row| chain([&*row.key], row.texts()).map(String::from));
    let table = Table::new("What differs", header, rows, 0..0);
    match differences.len() {
        0 => None,
        few if few < names.len() && names.len() > 3 => Some(table.transposed()),
        _ => Some(table),
    }
}
