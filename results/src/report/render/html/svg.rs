//! Charts as SVG: curves with axes, for the page and for files, and bars for files.

use maud::{Markup, PreEscaped, html};

use super::grid::colour;
use crate::report::chart::{Bars, Chart, Unit, largest};
use crate::text::printable;

pub const STYLE: &str = include_str!("svg.css");

const WIDTH: f64 = 480.0;
const HEIGHT: f64 = 290.0;
const LEFT: f64 = 68.0;
const RIGHT: f64 = WIDTH - 22.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 46.0;
const ROW: f64 = 22.0;
const MARGIN: f64 = 14.0;
/// About the widest that a character of a label is.
const CHARACTER: f64 = 7.5;
/// A line with more points than this has no dots, which would run together.
const MAX_DOTS: usize = 40;
const BAR_LENGTH: f64 = 360.0;
/// An x axis whose ends are this far apart is logarithmic.
const LOG_RATIO: f64 = 16.0;

struct Scale {
    ticks: Vec<f64>,
    is_log: bool,
}

impl Scale {
    /// From zero, in about five round steps.
    fn linear(most: f64, least_step: f64) -> Self {
        let power = 10_f64.powf((most / 5.0).log10().floor());
        let round = [1.0, 2.0, 5.0, 10.0].map(|factor| factor * power);
        let step = round.into_iter().find(|step| most / step <= 5.0);
        let step = step.unwrap_or(most).max(least_step);
        let steps = (most / step).ceil().clamp(1.0, 10.0) as u32;
        Self { ticks: (0..=steps).map(|index| f64::from(index) * step).collect(), is_log: false }
    }

    /// In powers of `base`, of which up to eight are shown.
    fn log(least: f64, most: f64, base: f64) -> Self {
        let first = (least.log(base) + 1e-9).floor() as i32;
        let count = ((most.log(base) - 1e-9).ceil() as i32 - first).max(1) as u32;
        let stride = count.div_ceil(7);
        let ticks =
            (0..=count.div_ceil(stride)).map(|index| base.powi(first + (index * stride) as i32));
        Self { ticks: ticks.collect(), is_log: true }
    }

    fn place(&self, value: f64, from: f64, to: f64) -> f64 {
        let along = |value: f64| if self.is_log { value.ln() } else { value };
        let [first, last] = [0, self.ticks.len() - 1].map(|index| along(self.ticks[index]));
        let place = from + (to - from) * ((along(value) - first) / (last - first)).clamp(0.0, 1.0);
        (10.0 * place).round() / 10.0
    }
}

/// A round number, without trailing zeros.
fn tick_label(value: f64, unit: Unit) -> String {
    let (value, step, suffixes): (f64, f64, &[&str]) = match unit {
        Unit::Percent => (100.0 * value, f64::INFINITY, &["%"]),
        Unit::Nanoseconds => (value, 1000.0, &[" ns", " µs", " ms", " s"]),
        Unit::Position => (value, f64::INFINITY, &[""]),
        Unit::Number if value % 100.0 != 0.0 => (value, f64::INFINITY, &[""]),
        Unit::Number => (value, 1000.0, &["", "k", "M", "G", "T"]),
    };
    let power = (0..suffixes.len()).rfind(|&power| value >= step.powi(power as i32)).unwrap_or(0);
    format!("{}{}", (value / step.powi(power as i32) * 1e6).round() / 1e6, suffixes[power])
}

fn plot(chart: &Chart) -> Markup {
    let points = || chart.lines.iter().flat_map(|line| &line.points);
    let least = points().map(|point| point.0).fold(f64::MAX, f64::min);
    let most = largest(points().map(|point| point.0));
    let x = match points().all(|point| point.0.log2().fract() == 0.0) {
        _ if most / least < LOG_RATIO || chart.x.unit == Unit::Position => Scale::linear(most, 1.0),
        true => Scale::log(least, most, 2.0),
        false => Scale::log(least, most, 10.0),
    };
    let y = Scale::linear(largest(points().map(|point| point.1)).max(0.01), 0.0);
    let at = |&(across, up): &(f64, f64)| (x.place(across, LEFT, RIGHT), y.place(up, BOTTOM, TOP));
    html! {
        @for &tick in &y.ticks {
            @let at = y.place(tick, BOTTOM, TOP);
            line x1=(LEFT) x2=(RIGHT) y1=(at) y2=(at) class=[(tick == 0.0).then_some("axis")] {}
            text.faint x=(LEFT - 6.0) y=(at + 4.0) text-anchor="end" { (tick_label(tick, chart.y.unit)) }
        }
        @for &tick in &x.ticks {
            @let at = x.place(tick, LEFT, RIGHT);
            line.axis x1=(at) x2=(at) y1=(BOTTOM) y2=(BOTTOM + 5.0) {}
            text.faint x=(at) y=(BOTTOM + 19.0) text-anchor="middle" { (tick_label(tick, chart.x.unit)) }
        }
        text x=((LEFT + RIGHT) / 2.0) y=(HEIGHT - 7.0) text-anchor="middle" {
            (chart.x.label) @if x.is_log { " (log scale)" }
        }
        text transform=(format!("translate(13 {}) rotate(-90)", (TOP + BOTTOM) / 2.0)) text-anchor="middle" {
            (printable(&chart.y.label))
        }
        @for (place, text) in &chart.marks {
            @let at = x.place(*place, LEFT, RIGHT);
            line.mark x1=(at) x2=(at) y1=(TOP) y2=(BOTTOM) stroke-dasharray="4 3" {}
            text x=(at - 4.0) y=(BOTTOM - 8.0) text-anchor="end" { (printable(text)) }
        }
        @for line in &chart.lines {
            g class=(colour(line.colour)) {
                @let corners = Vec::from_iter(line.points.iter().map(at).map(|(x, y)| format!("{x} {y}")));
                path d={ "M" (corners.join("L")) } {}
                @for (x, y) in line.points.iter().filter(|_| line.points.len() <= MAX_DOTS).map(at) { circle cx=(x) cy=(y) r="3.5" {} }
            }
        }
    }
}

/// For the page, whose own text has the title and the legend.
pub fn curves_figure(chart: &Chart) -> Markup {
    html! {
        figure {
            h3 { (printable(&chart.title)) }
            svg.plot viewBox=(format!("0 0 {WIDTH} {HEIGHT}")) role="img" aria-label=(printable(&chart.title)) { (plot(chart)) }
            figcaption.aside {
                @for line in &chart.lines {
                    span.key { i class=(colour(line.colour)) {} (printable(&line.name)) } " "
                }
            }
        }
    }
}

pub fn curves_file(chart: &Chart, title: Option<&str>) -> Markup {
    let names = chart.lines.iter().map(|line| text_width(&line.name) + LEFT + 20.0);
    let body = html! {
        (plot(chart))
        @for (index, line) in chart.lines.iter().enumerate() {
            @let y = HEIGHT + ROW * (index as f64 + 0.7);
            circle class=(colour(line.colour)) cx=(LEFT + 5.0) cy=(y - 4.0) r="5" {}
            text x=(LEFT + 16.0) y=(y) { (printable(&line.name)) }
        }
    };
    let height = HEIGHT + ROW * chart.lines.len() as f64;
    file(title, &chart.title, largest(names).max(WIDTH), height, &body)
}

pub fn bars(chart: &Bars, title: Option<&str>) -> Markup {
    let all = || chart.groups.iter().flat_map(|group| &group.1);
    let left = largest(all().map(|bar| text_width(&bar.name))) + MARGIN;
    let figures =
        largest(all().map(|bar| text_width(&bar.figure) + text_width(&bar.remark) + 2.0 * MARGIN));
    let headings =
        chart.groups.iter().map(|group| &group.0).chain([&chart.key]).map(|text| text_width(text));
    let full = chart.full();
    let at = |value: f64| (left + BAR_LENGTH * (value / full).clamp(0.0, 1.0)).round();
    let mut bottom = 0.0;
    let mut next_row = || {
        bottom += ROW;
        bottom - ROW
    };
    let body = html! {
        @for (heading, bars) in &chart.groups {
            @if !heading.is_empty() { text.faint y=(next_row() + 16.0) { (printable(heading)) } }
            @for bar in bars {
                g class=(colour(bar.colour)) transform=(format!("translate(0 {})", next_row())) {
                    text y="14" { (printable(&bar.name)) }
                    @if chart.has_dots {
                        line x1=(left) x2=(left + BAR_LENGTH) y1="9" y2="9" {}
                        @if bar.value > 0.0 { circle cx=(at(bar.value)) cy="9" r="6" {} }
                    } @else {
                        rect.filled x=(left) width=(at(bar.value) - left) height="18" {}
                    }
                    @if let Some((low, high)) = bar.interval { line.mark x1=(at(low)) x2=(at(high)) y1="9" y2="9" {} }
                    @if let Some(asked) = bar.asked { line.mark x1=(at(asked)) x2=(at(asked)) y1="-1" y2="19" {} }
                    text x=(left + BAR_LENGTH + MARGIN) y="14" { (bar.figure) tspan.faint dx="10" { (bar.remark) } }
                }
            }
        }
        @if !chart.key.is_empty() { text.faint y=(next_row() + 16.0) { (chart.key) } }
    };
    file(title, &chart.title, largest(headings).max(left + BAR_LENGTH + figures), bottom, &body)
}

fn text_width(text: &str) -> f64 {
    CHARACTER * textwrap::core::display_width(&printable(text)) as f64
}

fn file(report_title: Option<&str>, title: &str, width: f64, height: f64, body: &Markup) -> Markup {
    let title = report_title.map_or(title.into(), |first| format!("{first}: {title}"));
    let width = width.max(1.2 * text_width(&title)).ceil() + 2.0 * MARGIN;
    let height = height + 2.0 * (ROW + MARGIN / 2.0);
    html! {
        svg.plot xmlns="http://www.w3.org/2000/svg" width=(width) height=(height) viewBox=(format!("0 0 {width} {height}")) {
            title { (printable(&title)) }
            style { (PreEscaped(STYLE)) }
            rect.page width="100%" height="100%" {}
            text.title x=(MARGIN) y=(MARGIN + 12.0) { (printable(&title)) }
            g transform=(format!("translate({MARGIN} {})", 2.0 * ROW)) { (body) }
        }
    }
}
