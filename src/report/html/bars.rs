//! Sorted bars of results, with what was asked and what was lost.

use maud::{Markup, html};

use crate::measure::bottleneck;
use crate::measure::text::printable;
use crate::measure::units::{nanoseconds, percent, si};
use crate::record::{Better, MetricName};
use crate::report::bill::{self, Bill};
use crate::report::curves::MAX_LINES as COLOURS;
use crate::report::overview::{Entry, Panel};
use crate::report::scorecard::Scorecard;

pub struct Bars {
    pub title: String,
    pub key: String,
    /// Each with its heading, which may be empty.
    pub groups: Vec<(String, Vec<Bar>)>,
}

#[derive(Default)]
pub struct Bar {
    pub name: String,
    pub colour: usize,
    pub value: f64,
    pub interval: Option<(f64, f64)>,
    /// The rate sent, where more was sent than arrived.
    pub sent: Option<f64>,
    pub asked: Option<f64>,
    pub figure: String,
    pub remark: String,
}

impl Bars {
    /// With several systems, those that ran the same test are side by side.
    pub fn of_results(panel: &Panel<'_>) -> Self {
        let systems = panel.systems();
        let is_one_system = systems.len() == 1;
        let bar = |entry: &Entry<'_>| {
            let name =
                if is_one_system && !entry.run.is_empty() { &entry.run } else { &entry.system };
            Bar {
                name: name.clone(),
                colour: systems.binary_search(&entry.system.as_str()).unwrap_or(0),
                ..Bar::of(entry)
            }
        };
        let sign = if panel.entries.iter().any(|it| it.series.better == Better::Lower) {
            1.0
        } else {
            -1.0
        };
        let order = |a: &Bar, b: &Bar| (sign * a.value).total_cmp(&(sign * b.value));
        let group = |like: &[Entry<'_>]| {
            let mut bars: Vec<_> = like.iter().map(bar).collect();
            bars.sort_by(order);
            (if is_one_system { String::new() } else { like[0].run.clone() }, bars)
        };
        let mut groups: Vec<_> =
            panel.entries.chunk_by(|a, b| is_one_system || a.run == b.run).map(group).collect();
        groups.sort_by(|a, b| order(&a.1[0], &b.1[0]));
        Self::new(panel.title.clone(), groups)
    }

    pub fn of_scorecard(card: &Scorecard) -> Option<Self> {
        let column = *card.columns().first()?;
        let bars = card.0.iter().zip(0..).filter_map(|(row, colour)| {
            let figure = column.of(row)?;
            Some(Bar {
                name: row.system.clone(),
                colour,
                value: figure.value,
                figure: column.text(figure),
                ..Bar::default()
            })
        });
        let mut bars: Vec<_> = bars.collect();
        bars.sort_by(|a, b| b.value.total_cmp(&a.value));
        Some(Self::new(column.name.into(), vec![(String::new(), bars)]))
    }

    pub fn of_bill(bill: &Bill<'_>) -> Option<Self> {
        let groups = bill.measured.iter().map(|cost| {
            let bars = cost.engines.iter().zip(0..).map(|(engine, colour)| Bar {
                name: engine.engine.clone(),
                colour,
                value: engine.ns_per_packet.value,
                interval: Some((engine.ns_per_packet.low, engine.ns_per_packet.high)),
                figure: nanoseconds(engine.ns_per_packet.value),
                remark: format!("{:.1}% of the rate", 100.0 * engine.share_of_rate.value),
                ..Bar::default()
            });
            (bill::name(cost), bars.collect())
        });
        let mut bars = Self::new(bill.title.clone(), groups.collect());
        bars.key = format!("Per packet. {} {}", bars.key, bill.caveat.unwrap_or_default());
        (!bars.groups.is_empty()).then_some(bars)
    }

    fn new(title: String, groups: Vec<(String, Vec<Bar>)>) -> Self {
        let has = |part: fn(&Bar) -> bool| groups.iter().flat_map(|group| &group.1).any(part);
        let keys = [
            (has(|it| it.sent.is_some()), "The pale part was sent and lost."),
            (has(|it| it.asked.is_some()), "A tick is the rate asked for."),
            (has(|it| it.interval.is_some()), "A whisker is the 95% interval."),
        ];
        let key =
            Vec::from_iter(keys.into_iter().filter_map(|(is_used, key)| is_used.then_some(key)))
                .join(" ");
        Self { title, key, groups }
    }

    /// The end of the scale.
    pub fn full(&self) -> f64 {
        // The interval of two repeats can be many times the value, and would flatten every bar.
        let end = |bar: &Bar| {
            let high = bar.interval.map_or(bar.value, |(_, high)| high.min(1.5 * bar.value));
            high.max(bar.sent.unwrap_or(0.0))
        };
        largest(self.groups.iter().flat_map(|group| &group.1).map(end))
    }

    /// A grid, so that its text wraps and stays legible at any width.
    pub fn html(&self) -> Markup {
        let full = self.full();
        html! {
            @if !self.key.is_empty() { p.aside { (self.key) } }
            div.chart {
                @for (heading, bars) in &self.groups {
                    @if !heading.is_empty() { h4 { (printable(heading)) } }
                    @for bar in bars {
                        span.name { (printable(&bar.name)) }
                        div.track {
                            @if let Some(sent) = bar.sent {
                                i class={ "bar lost " (colour(bar.colour)) } style=(stretch(bar.value, sent, full)) {}
                            }
                            i class={ "bar " (colour(bar.colour)) } style=(stretch(0.0, bar.value, full)) {}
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
}

impl Bar {
    fn of(entry: &Entry<'_>) -> Self {
        let series = &entry.series;
        let value = series.typical_value();
        let is_pps =
            matches!(series.workload.metric, MetricName::SentPps | MetricName::ReceivedPps);
        let asked = bottleneck::asked_pps(series.runs[0]).filter(|_| is_pps);
        let loss = entry.loss().filter(|&loss| loss > 0.0);
        let remarks = [
            asked.map(|pps| format!("{} asked", si(pps, "pps"))),
            loss.map(|loss| format!("{} lost", percent(loss))),
        ];
        Self {
            value,
            interval: entry.interval().map(|it| (it.low, it.high)),
            sent: series
                .typical(|run| run.sender.as_ref()?.pps)
                .filter(|&sent| is_pps && loss.is_some() && sent > value),
            asked,
            figure: entry.format(value),
            remark: Vec::from_iter(remarks.into_iter().flatten()).join(", "),
            ..Self::default()
        }
    }
}

pub fn largest(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(f64::MIN_POSITIVE, f64::max)
}

/// The style of a box that covers `from` to `to`, on a scale that ends at `full`.
pub fn stretch(from: f64, to: f64, full: f64) -> String {
    let [from, to] = [from, to].map(|value| (100.0 * value / full).clamp(0.0, 100.0));
    format!("left:{from:.2}%;width:{:.2}%", to - from)
}

pub fn colour(index: usize) -> String {
    format!("c{}", index % COLOURS)
}
