//! The page's charts of detail. Each is a grid of rows (name, picture, figure) on one scale from
//! zero, so that its text wraps and stays legible at any width.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::bars::{colour, largest, stretch};
use crate::measure::text::printable;
use crate::measure::units::nanoseconds;
use crate::record::Latency;

use crate::report::figures;
use crate::report::overview::{Entry, Panel, RECEIVER, SENDER};
use crate::report::profile_change::mean_groups;
use crate::report::series::Timeline;

/// Keeps the page small however long the runs were.
const MAX_POINTS: usize = 300;

struct Row<'a> {
    entry: &'a Entry<'a>,
    picture: Markup,
    figure: String,
}

fn chart(title: &str, key: Markup, rows: &[Row]) -> Markup {
    let one_system = rows.iter().all(|row| row.entry.system == rows[0].entry.system);
    let name = |entry: &Entry| {
        printable(if one_system && !entry.run.is_empty() { &entry.run } else { &entry.system })
    };
    html! { @if !rows.is_empty() {
        h3 { (title) }
        p.aside { (key) }
        div.chart {
            @for like in rows.chunk_by(|a, b| a.entry.run == b.entry.run) {
                @if !one_system { h4 { (printable(&like[0].entry.run)) } }
                @for row in like {
                    span.name { (name(row.entry)) }
                    div.track { (row.picture) }
                    span.figure { (row.figure) }
                }
            }
        }
    } }
}

fn legend(names: &[String]) -> Markup {
    html! { @for (index, name) in names.iter().enumerate() {
        span.key { i class=(colour(index)) {} (printable(name)) } " "
    } }
}

pub fn timelines(panel: &Panel) -> Markup {
    let of_entry = |entry: &Entry| -> Vec<Timeline> {
        let timelines = entry.series.runs.iter().filter_map(|run| Timeline::of(run));
        timelines.filter(|timeline| timeline.points.len() > 1).collect()
    };
    let all: Vec<_> = panel.entries.iter().map(|entry| (entry, of_entry(entry))).collect();
    let points = || all.iter().flat_map(|(_, lines)| lines).flat_map(|line| &line.points);
    let end = largest(points().map(|p| p.0));
    let full = largest(points().map(|p| p.1));

    let rows = all.iter().filter_map(|(entry, lines)| {
        let metric = &lines.first()?.metric;
        let rates = || lines.iter().flat_map(|line| &line.points).map(|(_, rate)| *rate);
        let [low, high] =
            [rates().reduce(f64::min)?, largest(rates())].map(|r| figures::value(metric, r));
        let picture = html! {
            svg viewBox="0 0 100 100" preserveAspectRatio="none" aria-hidden="true" {
                @for line in lines { polyline points=(polyline(&line.points, end, full)) {} }
            }
        };
        let stand_in = if *metric == entry.series.workload.metric { "" } else { " sent" };
        Some(Row { entry, picture, figure: format!("{low} to {high}{stand_in}") })
    });
    let key =
        html! { "One line per repeat, on one scale from zero, to " (format!("{end:.1}")) " s." };
    chart("Rate over time", key, &rows.collect::<Vec<_>>())
}

fn polyline(points: &[(f64, f64)], end: f64, full: f64) -> String {
    // Downsampling keeps each chunk's minimum and maximum, so that stalls stay visible.
    let kept = points.chunks(points.len().div_ceil(MAX_POINTS)).flat_map(|stretch| {
        let by_rate = |a: &&(f64, f64), b: &&(f64, f64)| a.1.total_cmp(&b.1);
        stretch.iter().min_by(by_rate).into_iter().chain(stretch.iter().max_by(by_rate))
    });
    let mut pairs: Vec<String> = kept
        .map(|(time, rate)| format!("{:.1},{:.1}", 100.0 * time / end, 100.0 - 95.0 * rate / full))
        .collect();
    pairs.dedup();
    pairs.join(" ")
}

/// Bars of nanoseconds, in one part for each of `names`.
fn stacked(
    title: &str,
    panel: &Panel,
    names: &[String],
    parts: impl Fn(&Entry) -> Vec<Option<f64>>,
) -> Markup {
    let all: Vec<_> = panel.entries.iter().map(|entry| (entry, parts(entry))).collect();
    let total = |parts: &[Option<f64>]| parts.iter().flatten().sum::<f64>();
    let full = largest(all.iter().map(|(_, parts)| total(parts)));
    let measured = all.iter().filter(|(_, parts)| parts.iter().any(Option::is_some));
    let rows = measured.map(|(entry, parts)| {
        let picture = html! { @for (index, part) in parts.iter().enumerate() {
            @if let Some(ns) = *part {
                @let from = total(&parts[..index]);
                i class={ "bar " (colour(index)) } style=(stretch(from, from + ns, full))
                    title={ (printable(&names[index])) ": " (nanoseconds(ns)) } {}
            }
        } };
        Row { entry, picture, figure: nanoseconds(total(parts)) }
    });
    chart(title, legend(names), &rows.collect::<Vec<_>>())
}

pub fn costs(panel: &Panel) -> Markup {
    let title = printable(&format!("Cost per {}", panel.cost_operation().unwrap_or("packet")));
    let lacks_split = |entry: &Entry| {
        [SENDER, RECEIVER].into_iter().any(|end| {
            entry
                .cost(end, |cost| {
                    cost.ns_per_packet().filter(|_| cost.user_ns_per_packet.is_none())
                })
                .is_some()
        })
    };
    if panel.entries.iter().any(lacks_split) {
        return stacked(&title, panel, &["sender", "receiver"].map(String::from), |entry| {
            [SENDER, RECEIVER].map(|end| entry.cost(end, |cost| cost.ns_per_packet())).into()
        });
    }
    let names = ["sender, kernel", "sender, user", "receiver, kernel", "receiver, user"];
    stacked(&title, panel, &names.map(String::from), |entry| {
        let mut parts = Vec::new();
        for end in [SENDER, RECEIVER] {
            parts.push(entry.cost(end, |cost| cost.kernel_ns_per_packet));
            parts.push(entry.cost(end, |cost| cost.user_ns_per_packet));
        }
        parts
    })
}

pub fn profiles(panel: &Panel) -> Markup {
    let all = panel.entries.iter().flat_map(|entry| mean_groups(&entry.series));
    let groups: BTreeSet<(&str, bool)> =
        all.map(|(name, (_, is_bound))| (name, is_bound)).collect();
    let name = |(name, is_bound): &(&str, bool)| {
        format!("{name}{}", if *is_bound { " (a lower bound)" } else { "" })
    };
    stacked("Kernel time per packet", panel, &Vec::from_iter(groups.iter().map(name)), |entry| {
        let means = mean_groups(&entry.series);
        let part = |(name, is_bound): &(&str, bool)| {
            means.get(name).filter(|(_, bound)| bound == is_bound).map(|(ns, _)| *ns)
        };
        groups.iter().map(part).collect()
    })
}

pub fn latencies(panel: &Panel) -> Markup {
    let percentiles: [fn(&Latency) -> u64; 3] = [|l| l.p50_ns, |l| l.p99_ns, |l| l.p999_ns];
    let full = largest(panel.entries.iter().filter_map(|entry| entry.latency(|l| l.p999_ns)));
    let rows = panel.entries.iter().filter_map(|entry| {
        let times: Vec<f64> =
            percentiles.iter().map(|p| entry.latency(*p)).collect::<Option<_>>()?;
        let picture = html! { @for (index, ns) in times.iter().enumerate().rev() {
            i class={ "bar " (colour(index)) } style=(stretch(0.0, *ns, full)) {}
        } };
        let figure = Vec::from_iter(times.into_iter().map(nanoseconds)).join(" / ");
        Some(Row { entry, picture, figure })
    });
    let key = legend(&["median", "p99", "p99.9"].map(String::from));
    let mut runs = panel.entries.iter().flat_map(|entry| &entry.series.runs);
    let is_one_way =
        runs.any(|run| run.latency.as_ref().is_some_and(|it| it.one_way == Some(true)));
    chart(
        if is_one_way { "One-way time" } else { "Round-trip time" },
        key,
        &rows.collect::<Vec<_>>(),
    )
}
