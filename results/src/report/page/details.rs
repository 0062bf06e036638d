//! A panel's charts of detail: its rates over time, its costs and its latencies.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::panel::{Entry, Panel, RECEIVER, SENDER};
use crate::analysis::figures;
use crate::analysis::profile_change::mean_groups;
use crate::analysis::series::Timeline;
use crate::record::Cost;
use crate::report::chart::{DOTS_KEY, Picture, PictureRow, Rows, largest};
use crate::stats;
use crate::units::nanoseconds;

/// Keeps the page small however long the runs were.
const MAX_POINTS: usize = 300;

/// `None` without rows. With several systems, those that ran the same test are together.
fn chart<'a>(
    title: &str,
    legend: &[String],
    rows: impl Iterator<Item = (&'a Entry<'a>, Picture, String)>,
) -> Option<Rows> {
    let rows = Vec::from_iter(rows);
    let first = rows.first()?.0;
    let is_one_system = rows.iter().all(|(entry, ..)| entry.system == first.system);
    let chunks = rows.into_iter().chunk_by(|(entry, ..)| entry.heading(is_one_system));
    let row = |(entry, picture, figure): (&Entry, _, _)| PictureRow {
        name: entry.name(is_one_system),
        picture,
        figure,
    };
    let groups =
        chunks.into_iter().map(|(heading, like)| (heading, like.map(row).collect())).collect();
    Some(Rows { title: title.into(), key: String::new(), legend: legend.into(), groups })
}

pub fn timelines(panel: &Panel) -> Option<Rows> {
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
        let (low, high) = stats::range(lines.iter().flat_map(Timeline::rates))?;
        let [low, high] = [low, largest([high])].map(|rate| figures::value(metric, rate));
        let picture =
            Picture::Lines(lines.iter().map(|line| scaled(&line.points, end, full)).collect());
        let stand_in = if *metric == entry.series.workload.metric { "" } else { " sent" };
        Some((*entry, picture, format!("{low} to {high}{stand_in}")))
    });
    let key = format!("One line per repeat, on one scale from zero, to {end:.1} s.");
    Some(Rows { key, ..chart("Rate over time", &[], rows)? })
}

fn scaled(points: &[(f64, f64)], end: f64, full: f64) -> Vec<(f64, f64)> {
    // Downsampling keeps each chunk's minimum and maximum, so that stalls stay visible.
    let kept = points.chunks(points.len().div_ceil(MAX_POINTS)).flat_map(|stretch| {
        let by_rate = |a: &&(f64, f64), b: &&(f64, f64)| a.1.total_cmp(&b.1);
        stretch.iter().min_by(by_rate).into_iter().chain(stretch.iter().max_by(by_rate))
    });
    kept.map(|(time, rate)| (time / end, rate / full)).collect()
}

/// Nanoseconds, in one part for each of `names`. All bars have one length, as more is not better.
fn stacked(
    title: &str,
    panel: &Panel,
    names: &[String],
    parts: impl Fn(&Entry) -> Vec<Option<f64>>,
) -> Option<Rows> {
    let all: Vec<_> = panel.entries.iter().map(|entry| (entry, parts(entry))).collect();
    let total = |parts: &[Option<f64>]| parts.iter().flatten().sum::<f64>();
    let measured = all.iter().filter(|(_, parts)| parts.iter().any(Option::is_some));
    let rows = measured.map(|(entry, parts)| {
        let full = largest([total(parts)]);
        let boxes = parts.iter().enumerate().filter_map(|(index, part)| {
            let (from, ns) = (total(&parts[..index]), (*part)?);
            Some((index, from / full, (from + ns) / full, nanoseconds(ns)))
        });
        (*entry, Picture::Parts(boxes.collect()), nanoseconds(total(parts)))
    });
    Some(Rows { key: "Shares of each row's total.".into(), ..chart(title, names, rows)? })
}

pub fn costs(panel: &Panel) -> Option<Rows> {
    let title = format!("Cost per {}", panel.cost_operation().unwrap_or("packet"));
    let unsplit = |cost: &Cost| cost.ns_per_packet().filter(|_| cost.user_ns_per_packet.is_none());
    let lacks_split =
        |entry: &Entry| entry.cost(SENDER, unsplit).or(entry.cost(RECEIVER, unsplit)).is_some();
    if panel.entries.iter().any(lacks_split) {
        return stacked(&title, panel, &["sender", "receiver"].map(String::from), |entry| {
            [SENDER, RECEIVER].map(|end| entry.cost(end, |cost| cost.ns_per_packet())).into()
        });
    }
    let names = ["sender, kernel", "sender, user", "receiver, kernel", "receiver, user"];
    stacked(&title, panel, &names.map(String::from), |entry| {
        let kernel = |end| entry.cost(end, |cost| cost.kernel_ns_per_packet);
        let user = |end| entry.cost(end, |cost| cost.user_ns_per_packet);
        vec![kernel(SENDER), user(SENDER), kernel(RECEIVER), user(RECEIVER)]
    })
}

pub fn profiles(panel: &Panel) -> Option<Rows> {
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

pub fn latencies(panel: &Panel) -> Option<Rows> {
    let full = largest(panel.entries.iter().filter_map(|entry| entry.percentiles()[2]));
    let rows = panel.entries.iter().filter_map(|entry| {
        let times: Vec<f64> = entry.percentiles().into_iter().collect::<Option<_>>()?;
        let picture = Picture::Dots(times.iter().map(|&ns| (ns / full, nanoseconds(ns))).collect());
        Some((entry, picture, times.into_iter().map(nanoseconds).join(" / ")))
    });
    let is_one_way = panel.runs().filter_map(|run| run.latency.as_ref()?.one_way).contains(&true);
    let title = if is_one_way { "One-way time" } else { "Round-trip time" };
    let legend = ["median", "p99", "p99.9"].map(String::from);
    Some(Rows { key: DOTS_KEY.into(), ..chart(title, &legend, rows)? })
}
