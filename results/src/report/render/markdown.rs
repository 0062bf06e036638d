//! A page as GitHub-flavoured Markdown.

use itertools::{Itertools, chain};

use crate::report::sections::{Block, Page, Section};
use crate::report::table::Table;
use crate::text::printable;

pub fn render(page: &Page) -> String {
    let title = page.title.as_ref().map(|title| format!("# {}\n", escape(title)));
    chain(title, page.sections.iter().filter_map(section)).join("\n")
}

/// `None` if it has only charts.
fn section(section: &Section) -> Option<String> {
    let blocks = || section.blocks.iter().flat_map(Block::unfolded);
    let marks = if blocks().any(|block| matches!(block, Block::Section(_))) { "##" } else { "###" };
    let heading =
        (!section.title.is_empty()).then(|| format!("{marks} {}\n", escape(&section.title)));
    let caption = (!section.caption.is_empty()).then(|| escape(&section.caption) + "\n");
    let body = Vec::from_iter(blocks().filter_map(block));
    (!body.is_empty()).then(|| chain(heading, caption).chain(body).join("\n"))
}

fn block(block: &Block) -> Option<String> {
    Some(match block {
        Block::Emphasis(text) => format!("**{}**\n", escape(text)),
        Block::List(items) => list(items),
        Block::Table(rows) => table(rows),
        Block::Meters(meters) => table(&meters.table),
        Block::Section(part) => section(part)?,
        Block::Folded(..) | Block::Curves(_) | Block::Bars(_) | Block::Rows(_) => return None,
    })
}

fn list(items: &[String]) -> String {
    items.iter().map(|item| format!("- {}\n", escape(item))).collect()
}

fn table(table: &Table) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let row = |cells: &Vec<String>| line(cells.iter().map(|cell| escape(cell)).collect());
    let rule = |column| if table.figures.contains(&column) { "--:" } else { "---" }.to_owned();
    let mut text = row(&table.header) + &line((0..table.header.len()).map(rule).collect());
    text.extend(table.rows.iter().map(row));
    if !table.remarks.is_empty() {
        text += &format!("\n{}", list(&table.remarks));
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
