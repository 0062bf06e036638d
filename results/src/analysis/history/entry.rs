//! One result, reduced to what a history needs.

use std::collections::BTreeMap;
use std::time::SystemTime;

use itertools::Itertools;
use serde::Serialize;
use serde_with::skip_serializing_none;

use crate::analysis::differences::Facts;
use crate::analysis::outcome::Outcome;
use crate::analysis::series::{SystemResults, why_left_out};
use crate::analysis::workload::Workload;
use crate::record::{Better, Document};

#[skip_serializing_none]
#[derive(Debug, Clone, Serialize)]
pub struct HistoryEntry {
    pub label: String,
    pub file: String,
    /// When its first run began, in RFC 3339.
    pub started: Option<String>,
    pub kernel: Option<String>,
    /// Its CPU's model.
    pub cpu: Option<String>,
    pub tags: BTreeMap<String, String>,
    #[serde(skip)]
    pub time: Option<SystemTime>,
    #[serde(skip)]
    pub figures: Vec<Figure>,
    /// Why each run that has no figure has none.
    #[serde(skip)]
    pub failures: Vec<(Workload, Outcome, String)>,
    #[serde(skip)]
    pub(super) facts: Facts,
}

#[derive(Debug, Clone)]
pub struct Figure {
    pub workload: Workload,
    pub(super) request: Workload,
    pub better: Better,
    pub value: f64,
    pub lower_bound: bool,
}

impl HistoryEntry {
    /// One for each system of `document`. Several variants are one result, of several workloads.
    pub fn all_of(document: &Document, file: &str) -> Vec<Self> {
        let mut sides = SystemResults::by_variant(document);
        match sides.len() {
            0 => sides = SystemResults::by_system(document),
            1 => {}
            _ => sides = vec![SystemResults::pooled(String::new(), document)],
        }
        sides.iter().map(|side| Self::of(side, file)).collect()
    }

    fn of(side: &SystemResults<'_>, file: &str) -> Self {
        let runs = side.runs().chain(side.left_out.iter().copied());
        let first = runs.filter_map(|run| run.start_time().zip(run.started.as_ref())).min();
        let figures = side.series.iter().zip(side.stable_workloads());
        let figures = figures.map(|(series, workload)| Figure {
            request: workload.request(&series.runs[0].parameters),
            workload,
            better: series.better,
            value: series.typical_value(),
            lower_bound: series.is_lower_bound(),
        });
        let failures = side.left_out.iter().filter_map(|run| {
            Some((Workload::of(run), Outcome::without_figure(&run.status)?, why_left_out(run)))
        });
        // Of several kernels, the first is the base and the last is the one under test.
        let has_kernels = side.series.iter().any(|series| side.boot_side(series).is_some());
        let homes = side.home_systems();
        let home = if has_kernels { homes.last() } else { homes.first() };
        let home = home.copied().or(side.systems.first()).cloned().unwrap_or_default();
        Self {
            label: home.label,
            file: file.into(),
            started: first.map(|(_, text)| text.clone()),
            kernel: home.kernel,
            cpu: home.cpu.and_then(|cpu| cpu.model),
            tags: home.tags,
            time: first.map(|(time, _)| time),
            figures: figures.collect(),
            failures: failures.collect(),
            facts: Facts::of(side),
        }
    }

    /// `None` for the default, which is the kernel's release, with any boot flags.
    pub(super) fn own_label(&self) -> Option<&str> {
        let release = self.kernel.as_deref().filter(|release| !release.is_empty());
        Some(&*self.label).filter(|label| release.is_none_or(|release| !label.starts_with(release)))
    }

    /// In order of time. One that has none stays behind the one that it follows.
    pub fn sorted(entries: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut latest = None;
        let timed = entries.into_iter().map(|entry| {
            latest = entry.time.or(latest);
            (latest, entry)
        });
        timed.sorted_by_key(|(time, _)| *time).map(|(_, entry)| entry).collect()
    }
}
