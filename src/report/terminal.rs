//! A report as aligned text.

use super::bill::{self, Bill};
use super::layout::{self, list};
use super::overview::Overview;
use super::rfc2544::{DEPARTURES, Sheet};
use super::table::Table;
use crate::measure::text::printable;
use crate::record::Document;

pub fn render(document: &Document, title: Option<&str>) -> String {
    let overview = Overview::of(document);
    let tables: Vec<_> = overview.tables().collect();
    let titles = Vec::from_iter(tables.iter().map(|table| table.title.clone()));
    let head = [
        title.map(|title| format!("{}\n", printable(title))),
        Some(bill_text(document)).filter(|text| !text.is_empty()),
        Some(rfc2544_text(document)).filter(|text| !text.is_empty()),
        overview.scorecard.table().as_ref().map(layout::table),
        list("Warnings", &overview.notes.warnings),
        list("Contents", &titles).filter(|_| titles.len() > 2),
    ];
    let sections = head.into_iter().flatten().chain(tables.iter().map(layout::table));
    layout::wrap(&Vec::from_iter(sections.chain(list("Notes", &overview.notes.rest))).join("\n"))
}

/// What mitigations cost. Empty if the document does not say.
pub fn bill_text(document: &Document) -> String {
    let of_bill = |bill: &Bill<'_>| {
        let head = bill.caveat.map(|caveat| format!("{caveat}\n")).unwrap_or_default();
        let head = format!("{head}{}\n", printable(&bill.title));
        let tables = bill.tables().map(|table| layout::table(&table));
        let remarks = list(bill::REMARKS, &bill.remarks);
        Vec::from_iter([head].into_iter().chain(tables).chain(remarks)).join("\n")
    };
    Vec::from_iter(Bill::all(document).iter().map(of_bill)).join("\n")
}

/// Empty if the document has no such test.
pub fn rfc2544_text(document: &Document) -> String {
    let of_sheet = |sheet: &Sheet<'_>| {
        let head = [Some(printable(&sheet.title) + "\n"), list(DEPARTURES, &sheet.departures())];
        let tables = sheet.tables();
        Vec::from_iter(head.into_iter().flatten().chain(tables.iter().map(layout::table)))
            .join("\n")
    };
    Vec::from_iter(Sheet::all(document).iter().map(of_sheet)).join("\n")
}

pub fn two_columns(
    title: String,
    header: [&str; 2],
    rows: impl Iterator<Item = [String; 2]>,
) -> String {
    let header = header.map(String::from).into();
    layout::table(&Table { title, header, rows: rows.map(Vec::from).collect(), ..Table::default() })
}
