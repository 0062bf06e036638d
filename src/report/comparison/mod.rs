//! Matches equivalent runs across subjects, and judges whether each match changed.

mod judge;

use serde::Serialize;
use serde_with::skip_serializing_none;

use super::differences::{self, Difference};
use super::profile_shift::ProfileShift;
use super::series::{Series, Subject, why_left_out};
use super::workload::Workload;
use crate::record::{Better, Document, MetricName, Note, NoteCode, Run, Status};
pub use judge::{Judgement, Method, Verdict};

pub const DEFAULT_THRESHOLD: f64 = 0.02;
/// Parameters that may differ between matched runs if there is no exact match.
const INCIDENTAL: [&str; 5] = ["to", "port", "seconds", "count", "warmup_seconds"];
/// A paced run within this share of its rate reached it.
const PACED: f64 = 0.01;

#[derive(Debug, Clone)]
pub struct Options {
    /// The least change that matters, as a share.
    pub threshold: f64,
    /// More parameters in which matching runs may differ.
    pub ignored: Vec<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self { threshold: DEFAULT_THRESHOLD, ignored: Vec::new() }
    }
}

/// What `compare --json` prints.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Comparison {
    pub threshold: f64,
    pub comparisons: Vec<Match>,
    pub unmatched: Vec<Omission>,
    pub left_out: Vec<Omission>,
    pub warnings: Vec<Note>,
    /// The subjects, in the order of each difference's `values`.
    pub systems: Vec<String>,
    pub differences: Vec<Difference>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Serialize)]
pub struct Match {
    #[serde(flatten)]
    pub workload: Workload,
    pub better: Better,
    pub base: Side,
    pub new: Side,
    #[serde(flatten)]
    pub judgement: Judgement,
    pub profile: Option<ProfileShift>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Side {
    pub system: String,
    pub value: f64,
    pub repeats: usize,
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Omission {
    pub system: String,
    #[serde(flatten)]
    pub workload: Workload,
    /// The status of a run that was left out.
    pub status: Option<Status>,
    pub reason: String,
}

/// Compares a document's variants with its first, in pairs by `repeat`. `None` without two
/// variants.
pub fn of_variants(document: &Document, options: &Options) -> Option<Comparison> {
    let variants = Subject::by_variant(document);
    (variants.len() > 1).then(|| with_first(&variants, options))
}

/// Compares each subject with the first.
pub fn with_first(subjects: &[Subject], options: &Options) -> Comparison {
    let pairs: Vec<_> = (1..subjects.len()).map(|new| (0, new)).collect();
    of_pairs(subjects, &pairs, options)
}

/// Compares the subjects at each `(base, new)` pair of indices.
pub fn of_pairs(subjects: &[Subject], pairs: &[(usize, usize)], options: &Options) -> Comparison {
    let mut comparison = Comparison {
        threshold: options.threshold,
        systems: subjects.iter().map(|subject| subject.name.clone()).collect(),
        differences: differences::between(subjects),
        ..Comparison::default()
    };
    for &(base, new) in pairs {
        comparison.add_pair(&subjects[base], &subjects[new], options);
    }
    for (index, subject) in subjects.iter().enumerate() {
        for run in &subject.left_out {
            let omission = omission(subject, &Workload::of(run), why_left_out(run));
            comparison.left_out.push(Omission { status: Some(run.status.clone()), ..omission });
        }
        if !pairs.iter().any(|&(base, new)| base == index || new == index) {
            let lone =
                |s: &Series| omission(subject, &s.workload, "no system has its label".into());
            comparison.unmatched.extend(subject.series.iter().map(lone));
        }
    }
    comparison
}

fn omission(subject: &Subject, workload: &Workload, reason: String) -> Omission {
    Omission { system: subject.name.clone(), workload: workload.clone(), status: None, reason }
}

/// The series of `among` to compare with `series`: an exact match, or else the only near match.
fn counterpart<'s, 'a>(
    series: &Series,
    among: &'s Subject<'a>,
    options: &Options,
) -> Option<&'s Series<'a>> {
    let may_differ =
        |key: &&str| INCIDENTAL.contains(key) || options.ignored.iter().any(|k| k == key);
    let near: Vec<&Series> = among
        .series
        .iter()
        .filter(|other| {
            other.workload.ranks_with(&series.workload) && other.better == series.better
        })
        .filter(|other| other.workload.differing_keys(&series.workload).iter().all(may_differ))
        .collect();
    let equal = near.iter().find(|other| other.workload == series.workload);
    equal.or(near.first().filter(|_| near.len() == 1)).copied()
}

fn why_unmatched(series: &Series, among: &Subject) -> String {
    let comparable =
        among.series.iter().filter(|other| other.workload.ranks_with(&series.workload));
    let differing = comparable.map(|other| other.workload.differing_keys(&series.workload));
    match differing.min_by_key(|keys| keys.len()).filter(|keys| !keys.is_empty()) {
        Some(keys) => {
            format!(
                "the nearest run of {} differs in {}",
                among.name,
                Vec::from_iter(keys).join(", ")
            )
        }
        None => format!("{} has no complete run of this kind", among.name),
    }
}

/// Whether the runs reached their requested rate, and so do not show the system's limit.
fn reached_its_rate(series: &Series) -> bool {
    let share_of_asked = |run: &Run| {
        let asked = &run.parameters;
        let metric = run.metric.as_ref()?;
        let pps = asked.pps.or_else(|| Some(asked.bitrate? / (8.0 * f64::from(asked.length?))));
        match metric.name {
            MetricName::BitsPerSecond => Some(metric.value / asked.bitrate?),
            MetricName::SentPps | MetricName::ReceivedPps | MetricName::TransactionsPerSecond => {
                Some(metric.value / pps?)
            }
            _ => None,
        }
    };
    series.typical(share_of_asked).is_some_and(|share| share > 1.0 - PACED)
}

impl Comparison {
    pub fn has(&self, verdict: Verdict) -> bool {
        self.comparisons.iter().any(|found| found.judgement.verdict == verdict)
    }

    fn add_pair(&mut self, base: &Subject, new: &Subject, options: &Options) {
        let mut matched: Vec<&Workload> = Vec::new();
        for series in &new.series {
            let Some(base_series) = counterpart(series, base, options) else {
                self.unmatched.push(omission(new, &series.workload, why_unmatched(series, base)));
                continue;
            };
            matched.push(&base_series.workload);
            let side = |subject: &Subject, series: &Series| Side {
                system: subject.name.clone(),
                value: series.typical_value(),
                repeats: series.runs.len(),
            };
            let judgement = Judgement::of(base_series, series, options.threshold);
            self.warn_of_match(base_series, series, &judgement);
            self.comparisons.push(Match {
                workload: series.workload.clone(),
                better: series.better,
                base: side(base, base_series),
                new: side(new, series),
                judgement,
                profile: ProfileShift::between(base_series, series),
            });
        }
        for series in base.series.iter().filter(|series| !matched.contains(&&series.workload)) {
            self.unmatched.push(omission(base, &series.workload, why_unmatched(series, new)));
        }
        // If both sides come from the same boot, variation between boots cannot look like a change.
        let base_boots = base.boots();
        let new_boots = new.boots();
        if !matched.is_empty()
            && base_boots != new_boots
            && base_boots.len().min(new_boots.len()) == 1
        {
            let message = "one side was measured in a single boot, and results vary between boots; \
                           reboot between repeats";
            self.warn(NoteCode::OneBoot, message);
        }
    }

    fn warn_of_match(&mut self, base: &Series, new: &Series, judgement: &Judgement) {
        if base.runs.len().min(new.runs.len()) == 1 {
            let message = "a verdict rests on a single run, which cannot show how much runs differ; \
                           measure each side with --repeat 10";
            self.warn(NoteCode::SingleRuns, message);
        }
        if judgement.method == Method::Zeros {
            self.warn(
                NoteCode::ZeroResult,
                "some runs measured nothing, so their ratio has no interval",
            );
        }
        if reached_its_rate(base) || reached_its_rate(new) {
            let message = "some runs reached the rate that they were asked for, which hides any \
                           change above it; measure at the highest rate";
            self.warn(NoteCode::RateLimited, message);
        }
        if base.runs.iter().chain(&new.runs).any(|run| run.has_note(NoteCode::ParametersUnknown)) {
            let message = "a log does not say what was asked, so runs with different parameters may be matched; \
                           paste each command above its output";
            self.warn(NoteCode::ParametersUnknown, message);
        }
        if base.runs.iter().chain(&new.runs).any(|run| run.has_note(NoteCode::RepliesLost)) {
            let message = "some requests got no reply, and those are in no percentile";
            self.warn(NoteCode::RepliesLost, message);
        }
        for key in base.workload.differing_keys(&new.workload) {
            self.warn(
                NoteCode::ParametersDiffer,
                &format!("runs were matched that differ in {key}"),
            );
        }
    }

    fn warn(&mut self, code: NoteCode, message: &str) {
        let warning = Note::new(code, message);
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}
