//! Bars and other pictures as a grid of names, pictures and figures, so that their text wraps and
//! stays legible at any width.

use itertools::Itertools;
use maud::{Markup, html};

use crate::report::chart::{Bars, MAX_LINES, Meters, Picture, Rows};
use crate::text::printable;

pub fn bars(chart: &Bars) -> Markup {
    let full = chart.full();
    html! {
        @if !chart.key.is_empty() { p.aside { (chart.key) } }
        div.chart {
            @for (heading, bars) in &chart.groups {
                @if !heading.is_empty() { h4 { (printable(heading)) } }
                @for bar in bars {
                    span.name { (printable(&bar.name)) }
                    div.track {
                        @let (shape, from) = if chart.has_dots { ("dot ", bar.value) } else { ("bar ", 0.0) };
                        @if bar.value > 0.0 { i class={ (shape) (colour(bar.colour)) } style=(stretch(from, bar.value, full)) {} }
                        @if let Some((low, high)) = bar.interval {
                            i.whisker.open[high > full] style=(stretch(low, high, full)) {}
                        }
                        @if let Some(asked) = bar.asked { i.asked style=(stretch(asked, asked, full)) {} }
                    }
                    span.figure { @if !bar.remark.is_empty() { small { (bar.remark) } " " } (bar.figure) }
                }
            }
        }
    }
}

pub fn rows(chart: &Rows) -> Markup {
    let polyline = |points: &[(f64, f64)]| {
        let pairs = points.iter().map(|(x, y)| format!("{:.1},{:.1}", 100.0 * x, 100.0 - 95.0 * y));
        pairs.dedup().join(" ")
    };
    let picture = |picture: &Picture| match picture {
        Picture::Parts(boxes) => html! {
            @for (index, from, to, figure) in boxes {
                i class={ "bar " (colour(*index)) } style=(stretch(*from, *to, 1.0))
                    title={ (printable(&chart.legend[*index])) ": " (figure) } {}
            }
        },
        Picture::Dots(dots) => html! {
            @for (index, (at, figure)) in dots.iter().enumerate().rev() {
                i class={ "dot " (colour(index)) } style=(stretch(*at, *at, 1.0))
                    title={ (printable(&chart.legend[index])) ": " (figure) } {}
            }
        },
        Picture::Lines(lines) => html! {
            svg viewBox="0 0 100 100" preserveAspectRatio="none" aria-hidden="true" {
                @for line in lines { polyline points=(polyline(line)) {} }
            }
        },
    };
    html! {
        h3 { (printable(&chart.title)) }
        p.aside {
            (chart.key) " "
            @for (index, name) in chart.legend.iter().enumerate() {
                span.key { i class=(colour(index)) {} (printable(name)) } " "
            }
        }
        div.chart {
            @for (heading, rows) in &chart.groups {
                @if !heading.is_empty() { h4 { (printable(heading)) } }
                @for row in rows {
                    span.name { (printable(&row.name)) }
                    div.track { (picture(&row.picture)) }
                    span.figure { (row.figure) }
                }
            }
        }
    }
}

pub fn meters(meters: &Meters) -> Markup {
    let header = &meters.table.header;
    html! {
        div.scorecard {
            table {
                thead { tr { @for (column, name) in header.iter().enumerate() { th.figure[column > 0] scope="col" {
                    @for line in name.split(", ") { div { (line) } }
                } } } }
                @for row in &meters.rows {
                    tbody {
                        tr {
                            th scope="row" { (printable(&row.name)) }
                            @for (cell, name) in row.cells.iter().zip(&header[1..]) {
                                td.figure.best[matches!(cell, Some((_, true, _)))] data-name=(name) {
                                    @if let Some((text, _, share)) = cell {
                                        (text)
                                        @if let Some(share) = share { span.meter { i.bar style=(stretch(0.0, *share, 1.0)) {} } }
                                    } @else { "-" }
                                }
                            }
                        }
                        @if let Some(remark) = &row.remark {
                            tr { td.limit colspan=(header.len()) { (printable(remark)) "." } }
                        }
                    }
                }
            }
            @for remark in &meters.remarks { p.aside { (printable(remark)) } }
        }
    }
}

/// The style of a box that covers `from` to `to`, on a scale that ends at `full`.
pub fn stretch(from: f64, to: f64, full: f64) -> String {
    let [from, to] = [from, to].map(|value| (100.0 * value / full).clamp(0.0, 100.0));
    format!("left:{from:.2}%;width:{:.2}%", to - from)
}

pub fn colour(index: usize) -> String {
    format!("c{}", index % MAX_LINES)
}
