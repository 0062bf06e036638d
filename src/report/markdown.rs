//! A report as GitHub-flavoured Markdown.

use super::bill::{self, Bill};
use super::overview::Overview;
use super::rfc2544::{DEPARTURES, Sheet};
use super::table::Table;
use crate::measure::text::{anchor, printable};
use crate::record::Document;

pub fn render(document: &Document, title: Option<&str>) -> String {
    let overview = Overview::of(document);
    let mut sections = Vec::from_iter(title.map(|title| format!("# {}\n", escape(title))));
    for bill in Bill::all(document) {
        let caveat = bill.caveat.map(|caveat| format!("**{caveat}**\n\n")).unwrap_or_default();
        sections.push(format!("{caveat}## {}\n", escape(&bill.title)));
        sections.extend(bill.tables().map(|table| section(&table)));
        sections.extend(list(bill::REMARKS, &bill.remarks));
    }
    for sheet in Sheet::all(document) {
        sections.push(format!("## {}\n", escape(&sheet.title)));
        sections.extend(sheet.tables().iter().rev().map(section));
        sections.extend(list(DEPARTURES, &sheet.departures()));
    }
    sections.extend(overview.scorecard.table().as_ref().map(section));
    sections.extend(list("Warnings", &overview.notes.warnings));
    let tables: Vec<_> = overview.tables().collect();
    if tables.len() > 2 {
        let link =
            |table: &Table| format!("- [{}](#{})\n", escape(&table.title), anchor(&table.title));
        sections.push(format!("### Contents\n\n{}", String::from_iter(tables.iter().map(link))));
    }
    sections.extend(tables.iter().map(section));
    sections.extend(list("Notes", &overview.notes.rest));
    sections.join("\n")
}

/// `None` if there are no items.
pub(super) fn list(title: &str, items: &[String]) -> Option<String> {
    let lines: String = items.iter().map(|item| format!("- {}\n", escape(item))).collect();
    (!items.is_empty()).then(|| format!("### {title}\n\n{lines}"))
}

pub(super) fn section(table: &Table) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let row = |cells: &Vec<String>| line(cells.iter().map(|cell| escape(cell)).collect());
    let rule = |column| if table.figures.contains(&column) { "--:" } else { "---" }.to_owned();

    let mut text = format!("### {}\n\n", escape(&table.title));
    if !table.caption.is_empty() {
        text += &format!("{}\n\n", escape(&table.caption));
    }
    text += &row(&table.header);
    text += &line((0..table.header.len()).map(rule).collect());
    text.extend(table.rows.iter().map(row));
    if !table.remarks.is_empty() {
        text += "\n";
        text.extend(table.remarks.iter().map(|remark| format!("- {}\n", escape(remark))));
    }
    text
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    let text = printable(text);
    for (at, c) in text.char_indices() {
        match c {
            // GitHub notifies the user @name, even after a backslash. A zero-width space stops it.
            '@' if is_mention(&text[..at], &text[at + 1..]) => escaped += "@&#8203;",
            // Not every renderer honours a backslash before these.
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' => escaped.extend(['\\', c]),
            _ => escaped.push(c),
        }
    }
    escaped
}

/// Whether an `@` between these begins a name, unlike that in `root@host` or `CPU @ 2.60GHz`.
fn is_mention(before: &str, after: &str) -> bool {
    let is_letter = |c: char| c.is_ascii_alphanumeric();
    !before.ends_with(is_letter) && after.starts_with(is_letter)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_mentions_nobody() {
        assert_eq!(escape("@base (@new)"), "@&#8203;base (@&#8203;new)");
        assert_eq!(escape("root@host, CPU @ 2.60GHz @"), "root@host, CPU @ 2.60GHz @");
    }
}
