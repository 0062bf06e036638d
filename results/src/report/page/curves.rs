//! Whatever a panel's runs swept, as curves.

use itertools::{Itertools, chain};

use super::panel::{Entry, Panel};
use crate::analysis::series::group_by;
use crate::analysis::workload::{Workload, varying_keys};
use crate::record::{End, Run, Trial};
use crate::report::chart::{Axis, Chart, Curve, MAX_LINES, Unit};
use crate::stats;

/// Each parameter but the rate, and the name of its axis.
const SWEEPS: [(&str, &str); 6] = [
    ("length", "payload bytes"),
    ("frame_bytes", "frame bytes"),
    ("flows", "flows"),
    ("batch", "batch"),
    ("workers", "workers"),
    ("streams", "streams"),
];

pub fn of(panel: &Panel<'_>) -> Vec<Chart> {
    let result = Axis::of_metric(&panel.entries[0].series.workload.metric);
    let value = |entry: &Entry<'_>| Some(entry.series.typical_value());
    let offered = Axis::new("offered pps", Unit::Number);
    let loss = Axis::new("loss", Unit::Percent);
    let mut charts = Vec::new();
    let mut add = |x: &Axis, y: &Axis, lines: Vec<Curve>| {
        charts.extend(Chart::split(&format!("{} against {}", y.label, x.label), x, y, lines));
    };

    // A rate can choose the number of workers.
    let rate_keys = ["pps", "bitrate", "line_share", "workers", "peer_workers"];
    let is_rate_sweep = |entries: &[&Entry<'_>]| {
        let rates = entries.iter().map(|entry| entry.series.runs[0].parameters.asked_pps());
        entries.len() > 1 && rates.map(|pps| pps.map(f64::to_bits)).all_unique()
    };
    let load = |entry: &Entry<'_>| entry.series.typical(offered_pps);
    add(&offered, &result, lines(panel, &rate_keys, &is_rate_sweep, &load, &value));
    add(&offered, &loss, lines(panel, &rate_keys, &is_rate_sweep, &load, &|entry| entry.loss()));

    let delivered = Axis::new("received pps", Unit::Number);
    add(&offered, &delivered, trial_lines(panel, |trial| trial.received_pps));
    add(&offered, &loss, trial_lines(panel, Trial::loss_ratio));

    for (key, label) in SWEEPS {
        let x = |entry: &Entry<'_>| entry.series.workload.parameters.get(key)?.as_f64();
        add(&Axis::new(label, Unit::Number), &result, lines(panel, &[key], &|_| true, &x, &value));
    }
    charts
}

/// A sender that fell short has not tested the rate that it was asked for.
fn offered_pps(run: &Run) -> Option<f64> {
    let tried =
        |end: &End| Some((end.packets? as f64 + end.dropped.unwrap_or(0) as f64) / end.seconds?);
    chain(run.parameters.asked_pps(), run.sender.as_ref().and_then(tried)).reduce(f64::min)
}

type Coordinate<'a> = &'a dyn Fn(&Entry<'_>) -> Option<f64>;

/// One line for each set of entries that differ only in `keys`.
fn lines(
    panel: &Panel<'_>,
    keys: &[&str],
    is_sweep: &dyn Fn(&[&Entry<'_>]) -> bool,
    x: Coordinate<'_>,
    y: Coordinate<'_>,
) -> Vec<Curve> {
    let without_keys = |entry: &Entry<'_>| {
        let mut workload = entry.series.workload.clone();
        let parameters = &mut workload.parameters;
        // A bit rate decides the packet rate, and TCP has one stream per worker by default.
        if parameters.contains_key("bitrate") || parameters.contains_key("line_share") {
            parameters.remove("pps");
        }
        if keys == ["frame_bytes"] {
            parameters.remove("length");
        }
        if keys == ["workers"] && parameters.get("streams") == parameters.get("workers") {
            parameters.remove("streams");
        }
        parameters.retain(|key, _| !keys.contains(&key.as_str()));
        workload
    };
    let groups = group_by(&panel.entries, |entry| (entry.system.as_str(), without_keys(entry)));
    let swept = groups.into_iter().filter(|(_, entries)| is_sweep(entries));
    let swept = swept.map(|((system, workload), entries)| {
        (system, workload, entries.iter().filter_map(|entry| x(entry).zip(y(entry))).collect())
    });
    named(panel, swept.collect(), 2)
}

/// One line for each search, through the median of its trials at each load.
fn trial_lines(panel: &Panel<'_>, y: fn(&Trial) -> f64) -> Vec<Curve> {
    let of_entry = panel.entries.iter().map(|entry| {
        let searches = entry.series.runs.iter().filter_map(|run| run.search.as_ref());
        let trials = searches.flat_map(|search| &search.trials);
        let point = |(_, same): (u64, Vec<&Trial>)| {
            let trial = stats::median_by(same, |trial| y(trial))?;
            Some((trial.pps.min(trial.offered as f64 / trial.seconds), y(trial)))
        };
        let points = group_by(trials, |trial| trial.pps.to_bits()).into_iter().filter_map(point);
        (entry.system.as_str(), entry.series.workload.clone(), points.collect())
    });
    named(panel, of_entry.collect(), 1)
}

type Points = Vec<(f64, f64)>;

/// Keeps those with `least` points or more, and names each by what sets it apart.
fn named(panel: &Panel<'_>, mut all: Vec<(&str, Workload, Points)>, least: usize) -> Vec<Curve> {
    for (_, _, points) in &mut all {
        points.retain(|(x, y)| *x > 0.0 && x.is_finite() && y.is_finite());
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
    }
    all.retain(|(_, _, points)| points.len() >= least);
    if all.iter().all(|(_, _, points)| points.len() == 1) {
        return Vec::new();
    }
    // A system then has the colour of its bars.
    let is_one_each = panel.entries.iter().all(|entry| entry.place < MAX_LINES)
        && all.iter().map(|line| line.0).all_unique();
    let varying = varying_keys(all.iter().map(|(_, workload, _)| workload));
    let is_one_system = all.iter().all(|(system, ..)| *system == all[0].0);
    let line = |(index, (system, workload, points)): (usize, &(&str, Workload, Points))| {
        let colour = is_one_each.then(|| panel.place_of(system)).flatten().unwrap_or(index);
        let name = match workload.describe(|key| varying.contains(key)) {
            run if run.is_empty() => (*system).to_owned(),
            run if is_one_system => run,
            run => format!("{system}, {run}"),
        };
        Curve { name, colour, points: points.clone() }
    };
    all.iter().enumerate().map(line).collect()
}
