//! Fits tables and prose to the width of a terminal.

use std::sync::atomic::{AtomicUsize, Ordering};

use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, Width, presets};
use itertools::Itertools;
use textwrap::core::display_width;
use textwrap::{Options, WordSeparator, WordSplitter};

use super::table::Table;
use crate::text::printable;

/// Where the width is not known, it is that of a mail.
pub const DEFAULT_WIDTH: usize = 80;
const MIN_WIDTH: usize = 40;
const GAP: usize = 2;
/// A column of text is wrapped down to this before its table is split.
const NARROW_TEXT: usize = 16;
/// A gap that ends before this column follows a label, and the line's rest is indented to it.
const WIDEST_LABEL: usize = 32;

static WIDTH: AtomicUsize = AtomicUsize::new(DEFAULT_WIDTH);

/// Sets the width of all tables and of [`wrap`].
pub fn set_width(columns: usize) {
    WIDTH.store(columns.max(MIN_WIDTH), Ordering::Relaxed);
}

fn width() -> usize {
    WIDTH.load(Ordering::Relaxed)
}

/// Wraps each line that is too long at its words, with a hanging indent.
pub fn wrap(text: &str) -> String {
    wrap_to(text, width())
}

pub fn wrap_to(text: &str, width: usize) -> String {
    let wrap_line = |line: &str| {
        let head: String = line.chars().take(WIDEST_LABEL.min(width / 2)).collect();
        let margin = head.len() - head.trim_start().len();
        let label = head.trim_end().rfind("  ").filter(|&gap| gap >= margin);
        let indent = label.map_or(if margin > GAP { margin } else { margin + GAP }, |gap| {
            display_width(&head[..gap]) + GAP
        });
        // A long word, as in a command to copy, stays whole if it can.
        let room = line.split(' ').filter_map(|word| width.checked_sub(display_width(word))).min();
        let indent = " ".repeat(indent.min(room.unwrap_or(indent)));
        let options = Options::new(width)
            .subsequent_indent(&indent)
            .word_separator(WordSeparator::AsciiSpace);
        textwrap::fill(line, options.word_splitter(WordSplitter::NoHyphenation))
    };
    text.split('\n').map(wrap_line).join("\n")
}

pub fn list(items: &[String]) -> String {
    items.iter().map(|item| format!("  {}\n", printable(item))).collect()
}

/// A table that is too wide has its text wrapped, and then is split into several that repeat its
/// first columns. Figures are never broken.
pub fn table(table: &Table) -> String {
    let columns = Column::all(table);
    let keys = table.figures.start.clamp(1, 2).min(columns.len());
    let mut parts: Vec<Vec<Column>> = vec![columns[..keys].to_vec()];
    for &column in &columns[keys..] {
        let has_room = |part: &[Column]| least_width(part) + GAP + column.least <= width();
        match parts.last_mut() {
            Some(part) if part.len() == keys || has_room(part) => part.push(column),
            _ => parts.push([&columns[..keys], &[column]].concat()),
        }
    }
    let grids = parts.into_iter().map(|part| grid(table, part)).join("\n\n");
    format!("{grids}\n{}", list(&table.remarks))
}

/// Whether [`table`] need not split it.
pub fn fits(table: &Table) -> bool {
    least_width(&Column::all(table)) <= width()
}

#[derive(Clone, Copy)]
struct Column {
    index: usize,
    width: usize,
    least: usize,
}

impl Column {
    fn all(table: &Table) -> Vec<Self> {
        (0..table.header.len()).map(|index| Self::of(table, index)).collect()
    }

    fn of(table: &Table, index: usize) -> Self {
        let cells = || table.rows.iter().map(|row| printable(&row[index]));
        let longest_word = |text: &str| text.split(' ').map(display_width).max().unwrap_or(0);
        let widest = cells().map(|cell| display_width(&cell)).max().unwrap_or(0);
        let header = heading(table, index);
        let header = header.lines().max_by_key(|line| display_width(line)).unwrap_or_default();
        let least = if table.figures.contains(&index) {
            widest
        } else {
            let word = cells().map(|cell| longest_word(&cell)).max().unwrap_or(0);
            // The first column has names, such as those of kernel options, that should stay whole.
            let longest = if index == 0 { width() * 3 / 5 } else { width() / 3 };
            widest.min(word.min(longest).max(NARROW_TEXT))
        };
        let has_parts = table.header[index].contains(", ");
        let unbroken = if has_parts { display_width(header) } else { longest_word(header) };
        let least = least.max(unbroken.min(width() / 3)).max(1);
        Self { index, width: widest.max(display_width(header)).min(width()).max(least), least }
    }
}

/// What follows a comma, such as a figure's number of flows, has a line of its own.
fn heading(table: &Table, column: usize) -> String {
    printable(&table.header[column]).replace(", ", ",\n")
}

fn least_width(columns: &[Column]) -> usize {
    columns.iter().map(|column| GAP + column.least).sum()
}

fn grid(table: &Table, mut columns: Vec<Column>) -> String {
    let excess =
        columns.iter().map(|column| GAP + column.width).sum::<usize>().saturating_sub(width());
    for _ in 0..excess {
        // Headers give way first, as wrapping them costs one line for the whole table.
        let shrinkable = columns.iter_mut().filter(|column| column.width > column.least);
        let order = |column: &&mut Column| (table.figures.contains(&column.index), column.width);
        let Some(widest) = shrinkable.max_by_key(order) else { break };
        widest.width -= 1;
    }

    let mut grid = comfy_table::Table::new();
    grid.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Disabled);
    grid.add_row(columns.iter().map(|column| heading(table, column.index)));
    for row in &table.rows {
        grid.add_row(columns.iter().map(|column| printable(&row[column.index])));
    }
    for (drawn, column) in grid.column_iter_mut().zip(&columns) {
        drawn.set_padding((GAP as u16, 0));
        drawn.set_constraint(ColumnConstraint::Absolute(Width::Fixed((GAP + column.width) as u16)));
        if table.figures.contains(&column.index) {
            drawn.set_cell_alignment(CellAlignment::Right);
        }
    }
    grid.trim_fmt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wide_table_is_split_and_loses_no_figure() {
        let figures = || (0..12).map(|column| format!("{column}00.0 kpps"));
        let wide = Table {
            header: ["name".to_owned()]
                .into_iter()
                .chain((0..12).map(|column| format!("c{column}")))
                .collect(),
            rows: vec![
                ["東京 a rather long name of several words".into()]
                    .into_iter()
                    .chain(figures())
                    .collect(),
            ],
            figures: 1..13,
            ..Table::default()
        };
        let text = table(&wide);
        assert!(text.lines().all(|line| display_width(line) <= DEFAULT_WIDTH), "{text}");
        assert!(figures().all(|figure| text.contains(&figure)), "{text}");
        assert_eq!(text.matches("東京").count(), 3, "{text}");
    }

    #[test]
    fn a_wrapped_line_goes_on_under_its_text() {
        let text = "  cost      one two three four five six seven --rx-engine\nnote: one two three four five six seven eight\n";
        let expected = "  cost      one two three four five six\n            seven --rx-engine\nnote: one two three four five six seven\n  eight\n";
        assert_eq!(wrap_to(text, 40), expected);
    }
}
