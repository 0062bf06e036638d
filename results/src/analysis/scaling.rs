//! How a rate grows with the sending cores, among cases that differ in workers or streams.

use std::collections::HashMap;

use itertools::Itertools;

use super::workload::Workload;
use crate::record::{Better, Run, Status};
use crate::stats;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Scaling {
    pub per_core: Option<f64>,
    /// The rate per worker, as a share of the rate with one worker.
    pub efficiency: Option<f64>,
}

struct Point {
    /// Without the workers.
    workload: Workload,
    workers: usize,
    cores: usize,
    rate: f64,
}

/// One for each case, which is the repeats of one workload.
pub fn of(cases: &[Vec<&Run>]) -> Vec<Scaling> {
    let points: Vec<_> = cases.iter().map(|case| point(case)).collect();
    let without_streams = |point: &Point| {
        let mut workload = point.workload.clone();
        workload.parameters.remove("streams");
        workload
    };
    let sizes = points.iter().flatten().counts_by(without_streams);
    // In `loopback`, a later case has a core for the receiver too, and replaces an earlier one.
    let single = points.iter().flatten().filter(|point| point.workers == 1);
    let with_one_worker: HashMap<_, _> =
        single.map(|point| (&point.workload, point.rate)).collect();
    let has_more_workers = points.iter().flatten().any(|point| point.workers > 1);
    let scaling = |point: &Point| Scaling {
        per_core: Some(point.rate / point.cores as f64),
        efficiency: with_one_worker
            .get(&point.workload)
            .filter(|&&one| one > 0.0 && has_more_workers)
            .map(|one| point.rate / point.workers as f64 / one),
    };
    let is_varied = |point: &&Point| sizes[&without_streams(point)] > 1;
    let of_case = |point: &Option<Point>| point.as_ref().filter(is_varied).map(scaling);
    points.iter().map(of_case).map(Option::unwrap_or_default).collect()
}

fn point(case: &[&Run]) -> Option<Point> {
    let complete = || case.iter().filter(|run| run.status == Status::Complete);
    let metrics = complete()
        .filter_map(|run| run.metric.as_ref().filter(|metric| metric.better == Better::Higher));
    let rate = stats::trimmed_mean(&Vec::from_iter(metrics.map(|metric| metric.value)))?;
    let run = complete().next()?;
    let sender = run.sender.as_ref().filter(|end| !end.workers.is_empty())?;
    let mut workload = Workload::of(run);
    workload.parameters.retain(|key, _| !key.ends_with("workers"));
    // TCP records its default of one stream per worker.
    if run.parameters.streams == run.parameters.workers && sender.packets.is_none() {
        workload.parameters.remove("streams");
    }
    Some(Point { workload, workers: sender.workers.len(), cores: sender.cpus().len(), rate })
}
