//! A report as one HTML page, with no script and no outside request.

mod bars;
mod charts;
mod svg;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::bars::Bars;
use super::bill::{self, Bill};
use super::checks::{Checks, FAILURES};
use super::curves::{self, Axis, Chart, Line, Unit};
use super::history::{History, Trend};
use super::overview::{Overview, Panel};
use super::rfc2544::{DEPARTURES, Sheet};
use super::scorecard::{BEST_MARK, Column, Scorecard};
use super::table::Table;
use super::{figures, history_text};
use crate::measure::text::{anchor, printable};
use crate::record::{Document, MetricName};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

pub fn render(document: &Document, title: Option<&str>) -> String {
    let overview = Overview::of(document);
    let title = printable(title.unwrap_or("xdpbench report"));
    let notes = Some("Notes").filter(|_| !overview.notes.rest.is_empty());
    let differences = overview.differences.as_ref().map(|table| table.title.as_str());
    let panels = overview.panels.iter().map(|panel| panel.title.as_str());
    let contents: Vec<_> = panels.chain(differences).chain(notes).collect();
    let body = html! {
        @for bill in &Bill::all(document) { (bill_section(bill)) }
        @for sheet in &Sheet::all(document) { (rfc2544_section(sheet)) }
        (scorecard(&overview.scorecard))
        @if !overview.notes.warnings.is_empty() {
            section.warnings { h2 { "Warnings" } (list(&overview.notes.warnings)) }
        }
        @if contents.len() > 2 {
            nav {
                h2 { "Contents" }
                ul {
                    @for title in &contents {
                        li { a href={ "#" (anchor(title)) } { (printable(title.split(" (").next().unwrap_or(title))) } }
                    }
                }
            }
        }
        @for panel in &overview.panels { (section(panel)) }
        @if let Some(differences) = &overview.differences {
            section id=(anchor(&differences.title)) { h2 { (differences.title) } (table(differences)) }
        }
        @if let Some(title) = notes {
            section id=(anchor(title)) { h2 { (title) } (list(&overview.notes.rest)) }
        }
    };
    page(&title, &body)
}

pub fn render_history(history: &History, checks: &Checks) -> String {
    let chart = |(place, trend): (usize, &Trend)| {
        let changes = history.changes.iter().filter(|change| change.series == place);
        let unit = if trend.workload.metric == MetricName::P99Ns {
            Unit::Nanoseconds
        } else {
            Unit::Number
        };
        let points = trend.points().map(|(index, value)| (index as f64 + 1.0, value)).collect();
        Chart {
            title: trend.workload.kind(),
            x: Axis::new("results, in order of time", Unit::Position),
            y: Axis::new(figures::name(&trend.workload.metric), unit),
            lines: vec![Line { name: trend.workload.describe(|_| true), colour: 0, points }],
            marks: changes
                .map(|it| {
                    (
                        it.index as f64 + 0.5,
                        it.ratio.map_or("from 0".into(), history_text::in_percent),
                    )
                })
                .collect(),
        }
    };
    let body = html! {
        p { strong { (checks.summary()) } ". Results: " (printable(&history_text::span(history))) "." }
        @if checks.has_failure() { section { h2 { (FAILURES) } (list(&checks.failures())) } }
        @for changes in history.changes.chunk_by(|a, b| a.index == b.index).rev() {
            @let (title, items) = history_text::of_one_night(changes);
            section { h2 { (printable(&title)) } (list(&items)) }
        }
        section {
            h2 { "Every figure" }
            div.curves { @for it in history.series.iter().enumerate().map(chart) { (svg::curves_figure(&it)) } }
        }
    };
    page("xdpbench history", &body)
}

fn page(title: &str, body: &Markup) -> String {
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
                (body)
                footer { "Made by xdpbench " (env!("CARGO_PKG_VERSION")) }
            }
        }
    };
    page.into_string()
}

/// Each chart as a file of its own: a name without a folder, and the contents.
pub fn svg_files(document: &Document, title: Option<&str>) -> Vec<(String, String)> {
    let overview = Overview::of(document);
    let mut charts = Vec::from_iter(
        Bars::of_scorecard(&overview.scorecard).map(|it| (it.title.clone(), svg::bars(&it, title))),
    );
    for bars in Bill::all(document).iter().filter_map(Bars::of_bill) {
        charts.push(("mitigations".into(), svg::bars(&bars, title)));
    }
    for chart in Sheet::all(document).iter().flat_map(Sheet::charts) {
        charts.push((format!("rfc2544 {}", chart.title), svg::curves_file(&chart, title)));
    }
    for panel in &overview.panels {
        let kind = panel.title.split(" (").next().unwrap_or_default();
        charts.push((kind.into(), svg::bars(&Bars::of_results(panel), title)));
        charts.extend(
            curves::of(panel).iter().map(|it| (it.title.clone(), svg::curves_file(it, title))),
        );
    }
    let file = |((name, svg), number): ((String, Markup), usize)| {
        (
            format!("{number:02}-{}.svg", String::from_iter(anchor(&name).chars().take(50))),
            svg.into_string(),
        )
    };
    charts.into_iter().zip(1..).map(file).collect()
}

fn list(items: &[String]) -> Markup {
    html! { ul { @for item in items { li { (printable(item)) } } } }
}

fn scorecard(card: &Scorecard) -> Markup {
    let columns = card.columns();
    let shared: Vec<_> = card.sentences().filter(|(alike, _)| alike.len() > 2).collect();
    let is_own =
        |limit: &&String| shared.iter().all(|(alike, _)| alike[0].limit.as_ref() != Some(limit));
    let highest = |column: &Column| {
        bars::largest(card.0.iter().filter_map(|row| Some(column.of(row)?.value)))
    };
    html! {
        @if !columns.is_empty() {
            section.scorecard {
                h2 { "Scorecard" }
                @if let Some(key) = card.key() { p.aside { (key) } }
                table {
                    thead { tr { th scope="col" { "system" } @for column in &columns { th.figure scope="col" { (column.name) } } } }
                    @for row in &card.0 {
                        tbody {
                            tr {
                                th scope="row" { (printable(&row.system)) }
                                @for column in &columns {
                                    @let figure = column.of(row);
                                    td.figure.best[figure.is_some_and(|it| it.best)] data-name=(column.name) {
                                        @if let Some(figure) = figure {
                                            (column.text(figure)) @if figure.best { (BEST_MARK) }
                                            span.meter { i.bar style=(bars::stretch(0.0, figure.value, highest(column))) {} }
                                        } @else { "-" }
                                    }
                                }
                            }
                            @if let Some(limit) = row.limit.as_ref().filter(is_own) {
                                tr { td.limit colspan=(columns.len() + 1) { (printable(limit)) "." } }
                            }
                        }
                    }
                }
                @for (_, sentence) in &shared { p.aside { (printable(sentence)) } }
            }
        }
    }
}

fn section(panel: &Panel) -> Markup {
    let curves = curves::of(panel);
    let results = Bars::of_results(panel).html();
    let detail = [charts::timelines(panel), charts::costs(panel), charts::profiles(panel)];
    // Curves that have a point for nearly every entry leave its bars nothing to add.
    let drawn = curves
        .iter()
        .map(|chart| chart.lines.iter().map(|line| line.points.len()).sum::<usize>())
        .max();
    let is_swept = panel.entries.len() > curves::MAX_LINES && drawn >= Some(panel.entries.len());
    html! {
        section id=(anchor(&panel.title)) {
            h2 { (printable(&panel.title)) }
            p.aside { (printable(&panel.caption)) }
            @if !curves.is_empty() { div.curves { @for chart in &curves { (svg::curves_figure(chart)) } } }
            @if is_swept { details { summary { "As bars" } (results) } } @else { (results) }
            (charts::latencies(panel))
            @if detail.iter().any(|chart| !chart.0.is_empty()) {
                details { summary { "Over time, and what it cost" } @for chart in &detail { (chart) } }
            }
            details { summary { "As a table" } (table(&panel.table())) }
        }
    }
}

fn bill_section(bill: &Bill) -> Markup {
    html! {
        section {
            @if let Some(caveat) = bill.caveat { p { strong { (caveat) } } }
            h2 { (printable(&bill.title)) }
            @if let Some(bars) = Bars::of_bill(bill) { (bars.html()) }
            @if !bill.remarks.is_empty() {
                h3 { (bill::REMARKS) }
                (list(&bill.remarks))
            }
            details {
                summary { "As tables" }
                @for it in bill.tables() { h3 { (printable(&it.title)) } (table(&it)) }
            }
        }
    }
}

fn rfc2544_section(sheet: &Sheet) -> Markup {
    html! {
        section {
            h2 { (printable(&sheet.title)) }
            div.curves { @for chart in &sheet.charts() { (svg::curves_figure(chart)) } }
            @for it in sheet.tables().iter().rev() { h3 { (it.title) } (table(it)) }
            h3 { (DEPARTURES) }
            (list(&sheet.departures()))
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
