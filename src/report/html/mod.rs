//! A report as one HTML page, with no script and no outside request.

mod charts;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::bill::{self, Bill};
use super::overview::{Overview, Panel};
use super::table::Table;
use crate::measure::text::printable;
use crate::record::Document;

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

pub fn render(document: &Document) -> String {
    let overview = Overview::of(document);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                link rel="icon" href="data:,";
                title { "xdpbench report" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { "xdpbench report" }
                @for bill in &Bill::all(document) { (bill_section(bill)) }
                @for panel in &overview.panels { (section(panel)) }
                @if let Some(differences) = &overview.differences {
                    section { h2 { (differences.title) } (table(differences)) }
                }
                @if !overview.notes.is_empty() {
                    section {
                        h2 { "Notes" }
                        ul { @for note in &overview.notes { li { (printable(note)) } } }
                    }
                }
                footer { "Made by xdpbench " (env!("CARGO_PKG_VERSION")) }
            }
        }
    };
    page.into_string()
}

fn section(panel: &Panel) -> Markup {
    html! {
        section {
            h2 { (printable(&panel.title)) }
            p.aside { (printable(&panel.caption)) }
            (charts::results(panel))
            (charts::timelines(panel))
            (charts::costs(panel))
            (charts::profiles(panel))
            (charts::latencies(panel))
            details { summary { "As a table" } (table(&panel.table())) }
        }
    }
}

fn bill_section(bill: &Bill) -> Markup {
    html! {
        section {
            @if let Some(caveat) = bill.caveat { p { strong { (caveat) } } }
            h2 { (printable(&bill.title)) }
            (charts::bill(bill))
            @if !bill.remarks.is_empty() {
                h3 { (bill::REMARKS) }
                ul { @for remark in &bill.remarks { li { (printable(remark)) } } }
            }
            details {
                summary { "As tables" }
                @for it in bill.tables() { h3 { (printable(&it.title)) } (table(&it)) }
            }
        }
    }
}

fn table(table: &Table) -> Markup {
    let is_figure = |column| table.figures.contains(&column);
    html! {
        div.scroll tabindex="0" { table {
            thead { tr {
                @for (column, name) in table.header.iter().enumerate() {
                    th.figure[is_figure(column)] scope="col" { (printable(name)) }
                }
            } }
            tbody { @for row in &table.rows { tr {
                @for (column, cell) in row.iter().enumerate() {
                    td.figure[is_figure(column)] { (printable(cell)) }
                }
            } } }
        } }
    }
}
