//! Groups a document's runs by system and by workload.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use itertools::Itertools;

use super::cause::TOLERANCE;
use super::figures;
use super::workload::Workload;
use crate::record::{Better, Document, Interval, MetricName, Run, Status, System, TestKind};
use crate::stats;
use crate::text::prefixed;

/// One side of a report or a comparison: a machine with one kernel, or a variant.
#[derive(Debug, Clone)]
pub struct SystemResults<'a> {
    pub name: String,
    /// The document's systems, which the runs' ends refer to by index.
    pub systems: &'a [System],
    /// The command line that wrote the document.
    pub command: &'a [String],
    pub series: Vec<Series<'a>>,
    /// The runs that are incomplete or have no metric.
    pub left_out: Vec<&'a Run>,
}

/// The complete repeats of one workload. Never empty.
#[derive(Debug, Clone)]
pub struct Series<'a> {
    pub workload: Workload,
    pub better: Better,
    /// It is of one of a campaign's variants, which ran in turn within each block.
    pub is_variant: bool,
    pub runs: Vec<&'a Run>,
}

/// Groups in the order of first appearance.
pub fn group_by<T, K: Clone + Eq + Hash>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<(K, Vec<T>)> {
    let mut groups = Vec::new();
    let mut places = HashMap::new();
    for item in items {
        let place = *places.entry(key(&item)).or_insert_with_key(|key| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(item);
    }
    groups
}

/// How often each item occurs.
pub fn count_each<T: Eq + Hash>(items: impl IntoIterator<Item = T>) -> HashMap<T, usize> {
    items.into_iter().counts()
}

/// The system that gave the command, which a document lists before its peer.
pub fn home<'a>(systems: &'a [System], run: &Run) -> Option<&'a System> {
    systems.get(run.systems().min().unwrap_or(0))
}

impl<'a> SystemResults<'a> {
    /// One per label. Runs with the same label but different kernels are kept apart.
    pub fn by_system(document: &'a Document) -> Vec<Self> {
        let groups = group_by(&document.runs, |run| {
            let system = home(&document.systems, run);
            system.map_or(("", None), |system| (system.label.as_str(), system.kernel.as_deref()))
        });
        let uses = count_each(groups.iter().map(|((label, _), _)| *label));
        let all = groups.iter().map(|((label, kernel), runs)| match kernel {
            Some(kernel) if uses[label] > 1 => {
                Self::new(format!("{label} ({kernel})"), document, runs)
            }
            _ => Self::new((*label).to_owned(), document, runs),
        });
        all.collect()
    }

    /// One for each `parameters.variant`, in the order in which they first ran.
    pub fn by_variant(document: &'a Document) -> Vec<Self> {
        let groups = group_by(&document.runs, |run| run.parameters.variant.clone());
        let named = groups.into_iter().filter_map(|(variant, runs)| Some((variant?, runs)));
        let mut sides = named.map(|(name, runs)| Self::new(name, document, &runs)).collect_vec();
        for series in sides.iter_mut().flat_map(|side| &mut side.series) {
            series.workload.parameters.remove("variant");
            series.is_variant = true;
        }
        sides
    }

    /// The sides of a campaign of boots, which are its systems and its variants at once, or else
    /// the systems.
    pub fn of_report(document: &'a Document) -> Vec<Self> {
        let variants = Self::by_variant(document);
        let is_label = |side: &Self| side.home_systems().iter().all(|home| home.label == side.name);
        let are_boots = variants.len() > 1
            && variants.iter().all(is_label)
            && document.runs.iter().all(|run| run.parameters.variant.is_some());
        if are_boots { variants } else { Self::by_system(document) }
    }

    pub fn are_boots(sides: &[Self]) -> bool {
        sides.iter().flat_map(|side| &side.series).any(|series| series.is_variant)
    }

    /// All of a document's runs as one side, whatever their systems.
    pub fn pooled(name: String, document: &'a Document) -> Self {
        Self::new(name, document, &Vec::from_iter(&document.runs))
    }

    fn new(name: String, document: &'a Document, runs: &[&'a Run]) -> Self {
        // The sides of a campaign share their blocks, and results in a folder do not.
        let mut variants = HashMap::new();
        let has_sides = runs.iter().any(|run| run.parameters.variant.is_some())
            && document.runs.iter().any(|run| {
                *variants.entry(run.block()).or_insert(&run.parameters.variant)
                    != &run.parameters.variant
            });
        let (complete, left_out): (Vec<&Run>, _) =
            runs.iter().partition(|run| run.status == Status::Complete && run.metric.is_some());
        let groups = group_by(complete, |run| {
            let mut workload = Workload::of(run);
            // A kernel's variant repeats its system's label, and would match no other result's.
            let label = home(&document.systems, run).map(|system| &system.label);
            if run.parameters.variant.as_ref() == label && !has_sides {
                workload.parameters.remove("variant");
            }
            workload
        });
        let series = groups.into_iter().filter_map(|(workload, runs)| {
            let better = runs.first()?.metric.as_ref()?.better;
            Some(Series { workload, better, is_variant: false, runs })
        });
        let Document { systems, command, .. } = document;
        Self { name, systems, command, series: series.collect(), left_out }
    }

    /// Each series' workload as it is in every result: without incidental parameters, unless only those
    /// tell two apart, and with its [`Self::boot_side`] as the variant.
    pub fn stable_workloads(&self) -> Vec<Workload> {
        let whole = Vec::from_iter(self.series.iter().map(|series| {
            let mut workload = series.workload.clone();
            let side = self.boot_side(series).map(|side| ("variant".into(), side.into()));
            workload.parameters.extend(side);
            workload
        }));
        let essentials = Vec::from_iter(whole.iter().map(|workload| workload.essentials(&[])));
        let uses = count_each(&essentials);
        let both = whole.into_iter().zip(&essentials);
        both.map(|(whole, short)| if uses[short] == 1 { short.clone() } else { whole }).collect()
    }

    /// For a side of `kernels`, whose name has a release: its place and its boot flags, such as
    /// `side 2 nopti`.
    pub fn boot_side(&self, series: &Series) -> Option<String> {
        let system = home(self.systems, series.runs.first()?)?;
        let variant = series.workload.parameters.get("variant")?.as_str()?;
        let rest = variant
            .strip_prefix(system.kernel.as_deref().filter(|release| !release.is_empty())?)?;
        let flags = rest.rsplit_once(" #").map_or(rest, |(flags, _)| flags);
        // The sides boot in turn, so those before a label's first system are all different.
        let place = self.systems.iter().position(|other| other.label == system.label)?;
        Some(format!("side {}{flags}", place + 1))
    }

    /// The complete runs of every series.
    pub fn runs(&self) -> impl Iterator<Item = &'a Run> + Clone {
        self.series.iter().flat_map(|series| series.runs.iter().copied())
    }

    fn systems_of(&self, index: impl Fn(&Run) -> Option<usize>) -> Vec<&'a System> {
        let indices: BTreeSet<usize> = self.runs().filter_map(index).collect();
        indices.into_iter().filter_map(|index| self.systems.get(index)).collect()
    }

    pub fn home_systems(&self) -> Vec<&'a System> {
        self.systems_of(|run| run.systems().min().or(Some(0)))
    }

    pub fn peer_systems(&self) -> Vec<&'a System> {
        self.systems_of(|run| run.systems().max().filter(|&far| run.systems().any(|s| s < far)))
    }
}

impl<'a> Series<'a> {
    /// Each has its own seed or its own system, and each test in a log is one. A run that reached
    /// its asked rate does not drift, and stands alone too.
    pub fn invocations(&self) -> Vec<Vec<&'a Run>> {
        let is_paced = self.reached_its_rate();
        let groups = group_by(self.runs.iter().copied().enumerate(), |(index, run)| {
            let seed = run.slices.as_ref().map(|slices| slices.seed);
            (seed.ok_or(run.systems().min()), (is_paced || run.source.is_some()).then_some(*index))
        });
        groups.into_iter().map(|(_, runs)| runs.into_iter().map(|(_, run)| run).collect()).collect()
    }

    /// One figure's mean in each invocation that has it.
    pub fn by_invocation(&self, figure: impl Fn(&Run) -> Option<f64>) -> Vec<f64> {
        let mean =
            |runs: Vec<&Run>| stats::mean(&runs.into_iter().filter_map(&figure).collect_vec());
        self.invocations().into_iter().filter_map(mean).collect()
    }

    /// One figure of each repeat that has it.
    pub fn each(&self, figure: impl Fn(&Run) -> Option<f64>) -> Vec<f64> {
        self.runs.iter().filter_map(|run| figure(run)).collect()
    }

    pub fn values(&self) -> Vec<f64> {
        self.each(Run::value)
    }

    pub fn typical(&self, figure: impl Fn(&Run) -> Option<f64>) -> Option<f64> {
        stats::trimmed_mean(&self.each(figure))
    }

    /// Whether the runs reached their requested rate, and so do not show the system's limit.
    pub fn reached_its_rate(&self) -> bool {
        let share_of_asked = |run: &Run| {
            let metric = run.metric.as_ref()?;
            match metric.name {
                MetricName::BitsPerSecond => Some(metric.value / run.parameters.bitrate?),
                MetricName::SentPps
                | MetricName::ReceivedPps
                | MetricName::TransactionsPerSecond => {
                    Some(metric.value / run.parameters.asked_pps()?)
                }
                _ => None,
            }
        };
        self.typical(share_of_asked).is_some_and(|share| share >= 1.0 - TOLERANCE)
    }

    /// `value` with its unit, marked if any repeat's is a lower bound.
    pub fn format(&self, value: f64) -> String {
        figures::bound(self.is_lower_bound()).to_owned() + &self.workload.format(value)
    }

    pub fn is_lower_bound(&self) -> bool {
        self.runs.iter().any(|run| run.is_lower_bound())
    }

    pub fn typical_value(&self) -> f64 {
        stats::trimmed_mean(&self.values()).unwrap_or(f64::NAN)
    }
}

/// Such as `interrupted at line 12: its summary is missing`.
pub fn why_left_out(run: &Run) -> String {
    let status = if run.status == Status::Complete { "no figure" } else { run.status.as_ref() };
    let place = prefixed(" at line ", run.source.as_ref().map(|source| source.line));
    format!("{status}{place}{}", prefixed(": ", run.notes.first().map(|note| &note.message)))
}

/// A run's rate over time.
pub struct Timeline {
    /// The metric that the rates are in.
    pub metric: MetricName,
    /// The middle of each interval, in seconds, and its rate.
    pub points: Vec<(f64, f64)>,
}

impl Timeline {
    /// The timeline in the run's own metric, or in packets sent if the intervals lack that.
    pub fn of(run: &Run) -> Option<Self> {
        // The intervals of a search are trials at different rates.
        let metric = &run.metric.as_ref().filter(|_| run.test != TestKind::Search)?.name;
        let sent = || {
            Self::in_metric(run, &MetricName::SentPps)
                .filter(|_| *metric == MetricName::ReceivedPps)
        };
        Self::in_metric(run, metric).or_else(sent)
    }

    fn in_metric(run: &Run, metric: &MetricName) -> Option<Self> {
        let point = |interval: &Interval| {
            let count = match metric {
                MetricName::SentPps => interval.sent? as f64,
                MetricName::ReceivedPps => interval.received? as f64,
                MetricName::TransactionsPerSecond | MetricName::ConnectionsPerSecond => {
                    interval.transactions? as f64
                }
                MetricName::BitsPerSecond => {
                    8.0 * interval.received_bytes.or(interval.sent_bytes)? as f64
                }
                _ => return None,
            };
            Some((interval.start_seconds + interval.seconds / 2.0, count / interval.seconds))
        };
        // A short last interval has no meaningful rate. A stall can make any other long.
        let usual = stats::median(run.intervals.iter().map(|interval| interval.seconds))?;
        let whole = run.intervals.iter().filter(|interval| interval.seconds > usual / 2.0);
        let points: Vec<_> = whole.filter_map(point).collect();
        (!points.is_empty()).then(|| Self { metric: metric.clone(), points })
    }

    pub fn rates(&self) -> Vec<f64> {
        self.points.iter().map(|(_, rate)| *rate).collect()
    }
}
