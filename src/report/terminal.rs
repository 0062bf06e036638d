//! A report as aligned text.

use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, Width, presets};

use super::bill::{self, Bill};
use super::overview::Overview;
use super::table::Table;
use crate::measure::text::printable;
use crate::record::Document;

/// Longer cells, such as kernel command lines, are wrapped.
const WIDEST_CELL: u16 = 48;

pub fn render(document: &Document) -> String {
    let overview = Overview::of(document);
    let tables = overview.tables().map(|table| layout(&table));
    let bill = Some(bill_text(document)).filter(|text| !text.is_empty());
    let sections = bill.into_iter().chain(tables).chain(list("Notes", &overview.notes));
    sections.collect::<Vec<_>>().join("\n")
}

/// What mitigations cost. Empty if the document does not say.
pub fn bill_text(document: &Document) -> String {
    let of_bill = |bill: &Bill<'_>| {
        let head = bill.caveat.map(|caveat| format!("{caveat}\n")).unwrap_or_default();
        let head = format!("{head}{}\n", printable(&bill.title));
        let tables = bill.tables().map(|table| layout(&table));
        let remarks = list(bill::REMARKS, &bill.remarks);
        Vec::from_iter([head].into_iter().chain(tables).chain(remarks)).join("\n")
    };
    Vec::from_iter(Bill::all(document).iter().map(of_bill)).join("\n")
}

pub fn two_columns(
    title: String,
    header: [&str; 2],
    rows: impl Iterator<Item = [String; 2]>,
) -> String {
    let header = header.map(String::from).into();
    layout(&Table { title, header, rows: rows.map(Vec::from).collect(), ..Table::default() })
}

pub(super) fn layout(table: &Table) -> String {
    let mut grid = comfy_table::Table::new();
    grid.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Disabled);
    for row in [&table.header].into_iter().chain(&table.rows) {
        grid.add_row(row.iter().map(|cell| printable(cell)));
    }
    for (index, column) in grid.column_iter_mut().enumerate() {
        column.set_padding((2, 0));
        column.set_constraint(ColumnConstraint::UpperBoundary(Width::Fixed(WIDEST_CELL)));
        if table.figures.contains(&index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    let separator = if table.caption.is_empty() { "" } else { ": " };
    let title = printable(&table.title);
    let caption = printable(&table.caption);
    format!("{title}{separator}{caption}\n{}\n", grid.trim_fmt())
}

/// `None` if there are no items.
pub(super) fn list(title: &str, items: &[String]) -> Option<String> {
    let lines: String = items.iter().map(|item| format!("  {}\n", printable(item))).collect();
    (!items.is_empty()).then(|| format!("{}\n{lines}", printable(title)))
}
