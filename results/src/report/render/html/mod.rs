//! A page as HTML, with no script and no outside request.

mod grid;
mod svg;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::report::sections::{Block, Page, Section};
use crate::report::table::Table;
use crate::text::{anchor, printable};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

pub fn render(page: &Page) -> String {
    let title = printable(page.title.as_deref().unwrap_or("xdpbench report"));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                link rel="icon" href="data:,";
                title { (title) }
                style { (PreEscaped(svg::STYLE)) (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { (title) }
                @for section in &page.sections {
                    section.warnings[section.is_warning] id=[Some(anchor(&section.title)).filter(|id| !id.is_empty())] {
                        @let heading = html! { @if !section.title.is_empty() { h2 { (printable(&section.title)) } } };
                        @if section.is_folded {
                            details { summary { (heading) } (contents(section)) }
                        } @else {
                            (heading) (contents(section))
                        }
                    }
                }
                footer { "Made by xdpbench " (env!("CARGO_PKG_VERSION")) }
            }
        }
    };
    page.into_string()
}

/// Each chart as a file of its own: a name without a folder, and the contents.
pub fn svg_files(page: &Page) -> Vec<(String, String)> {
    let title = page.title.as_deref();
    let blocks = page.sections.iter().flat_map(|section| &section.blocks).flat_map(Block::unfolded);
    let (mut bars, mut curves) = (Vec::new(), Vec::new());
    for block in blocks {
        match block {
            Block::Meters(meters) => bars.extend(&meters.bars),
            Block::Bars(chart) => bars.push(chart),
            Block::Curves(charts) => curves.extend(charts),
            _ => {}
        }
    }
    let bars = bars.into_iter().map(|chart| (&chart.name, svg::bars(chart, title)));
    let curves = curves.into_iter().map(|chart| (&chart.title, svg::curves_file(chart, title)));
    let files = bars.chain(curves).zip(1..).map(|((name, svg), number)| {
        (format!("{number:02}-{:.50}.svg", anchor(name)), svg.into_string())
    });
    files.collect()
}

fn contents(section: &Section) -> Markup {
    html! {
        @if !section.caption.is_empty() { p.aside { (printable(&section.caption)) } }
        @for part in &section.blocks { (block(part)) }
    }
}

fn block(part: &Block) -> Markup {
    match part {
        Block::Emphasis(text) => html! { p { strong { (printable(text)) } } },
        Block::List(items) => list(items),
        Block::Table(rows) => table(rows),
        Block::Meters(table) => grid::meters(table),
        Block::Section(section) => html! { h3 { (printable(&section.title)) } (contents(section)) },
        Block::Folded(name, blocks) => html! {
            @if !blocks.is_empty() { details { summary { (name) } @for part in blocks { (block(part)) } } }
        },
        Block::Curves(charts) => html! {
            @if !charts.is_empty() { div.curves { @for chart in charts { (svg::curves_figure(chart)) } } }
        },
        Block::Bars(bars) => grid::bars(bars),
        Block::Rows(rows) => grid::rows(rows),
    }
}

fn list(items: &[String]) -> Markup {
    html! { ul { @for item in items { li { (printable(item)) } } } }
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
        @if !table.remarks.is_empty() { (list(&table.remarks)) }
    }
}
