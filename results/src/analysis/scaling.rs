//! How a rate grows with the sending cores, among cases that differ in workers or streams.

use std::collections::HashMap;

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
    let mut sizes = HashMap::<_, usize>::new();
    let mut with_one_worker = HashMap::new();
    for point in points.iter().flatten() {
        *sizes.entry(without_streams(point)).or_default() += 1;
        if point.workers == 1 {
            // In `loopback`, a later case has a core for the receiver too.
            with_one_worker.insert(&point.workload, point.rate);
        }
    }
    let has_more_workers = points.iter().flatten().any(|point| point.workers > 1);
    let scaling = |point: &Point| Scaling {
        per_core: Some(point.rate / point.cores as f64),
        efficiency: with_one_worker
            .get(&point.workload)
            .filter(|&&one| one > 0.0 && has_more_workers)
            .map(|one| point.rate / point.workers as f64 / one),
    };
    let is_varied = |point: &&Point| sizes[&without_streams(point)] > 1;
    points
        .iter()
        .map(|point| point.as_ref().filter(is_varied).map(scaling).unwrap_or_default())
        .collect()
}

fn point(case: &[&Run]) -> Option<Point> {
    let complete = || case.iter().filter(|run| run.status == Status::Complete);
    let metrics =
        complete().filter_map(|run| run.metric.as_ref().filter(|it| it.better == Better::Higher));
    let rate = stats::trimmed_mean(&Vec::from_iter(metrics.map(|metric| metric.value)))?;
    let run = complete().next()?;
    let sender = run.sender.as_ref().filter(|end| !end.workers.is_empty())?;
    let mut workload = Workload::of(run);
    workload.parameters.retain(|key, _| !key.ends_with("workers"));
    // TCP records its default of one stream per worker.
    if run.parameters.streams == run.parameters.workers && run.sender.as_ref()?.packets.is_none() {
        workload.parameters.remove("streams");
    }
    Some(Point { workload, workers: sender.workers.len(), cores: sender.cpus().len(), rate })
}
