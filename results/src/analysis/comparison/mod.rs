//! Matches equivalent runs across sides, and judges whether each match changed.

mod drift;
mod judge;
mod matching;
pub mod mitigations;
mod ratio;

use std::collections::HashSet;

use itertools::Itertools;
use serde::Serialize;
use serde_with::skip_serializing_none;
use statrs::statistics::Statistics;

use super::differences::{self, Difference, Facts};
use super::profile_change::ProfileChange;
use super::series::{Series, SystemResults, home, why_left_out};
use super::workload::Workload;
use crate::record::{Better, Document, Note, NoteCode, Status, System};
use crate::text::prefixed;
pub use judge::{Judgement, Verdict};
use matching::{Index, request};
use ratio::Context;
pub use ratio::{Method, Ratio};

pub const DEFAULT_THRESHOLD: f64 = 0.02;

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
    /// The sides, in the order of each difference's `values`.
    pub systems: Vec<String>,
    pub differences: Vec<Difference>,
    /// One for each of `systems`.
    #[serde(skip)]
    pub(crate) origins: Vec<Origin>,
}

/// Where and how a side was last measured.
#[derive(Debug, Clone)]
pub struct Origin {
    pub system: Option<System>,
    pub command: Vec<String>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Serialize)]
pub struct Match {
    #[serde(flatten)]
    pub workload: Workload,
    pub better: Better,
    pub base: SideValue,
    pub new: SideValue,
    #[serde(flatten)]
    pub judgement: Judgement,
    pub profile: Option<ProfileChange>,
}

#[derive(Debug, Clone, Serialize)]
pub struct SideValue {
    pub system: String,
    pub value: f64,
    pub repeats: usize,
    /// It is of a search or a limit, and the path may carry more.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lower_bound: bool,
    /// The standard deviation of two or more repeats, as a share of `value`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deviation: Option<f64>,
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
    /// It is of a side that others were compared with.
    pub of_base: bool,
    /// Present if the other side ran the same request with other engines or workers: whether `auto`
    /// fell back.
    pub fell_back: Option<bool>,
}

/// Compares a document's variants with its first, in pairs by block. `None` without two
/// variants.
pub fn of_variants(document: &Document, options: &Options) -> Option<Comparison> {
    let variants = SystemResults::by_variant(document);
    (variants.len() > 1).then(|| with_first(&variants, options))
}

/// Compares each side with the first.
pub fn with_first(sides: &[SystemResults], options: &Options) -> Comparison {
    let pairs: Vec<_> = (1..sides.len()).map(|new| (0, new)).collect();
    of_pairs(sides, 1, &pairs, options)
}

/// Compares the sides at each `(base, new)` pair of indices. The first `bases` sides are the
/// base's.
pub fn of_pairs(
    sides: &[SystemResults],
    bases: usize,
    pairs: &[(usize, usize)],
    options: &Options,
) -> Comparison {
    let origin = |side: &SystemResults| {
        let last = side.runs().max_by_key(|run| &run.started);
        let system = last.and_then(|run| home(side.systems, run)).cloned();
        Origin { system, command: side.command.into() }
    };
    let mut comparison = Comparison {
        origins: sides.iter().map(origin).collect(),
        threshold: options.threshold,
        systems: sides.iter().map(|results| results.name.clone()).collect(),
        differences: differences::between(sides.iter().map(Facts::of)),
        ..Comparison::default()
    };
    let indices: Vec<_> =
        sides.iter().map(|results| Index::new(results, &options.ignored)).collect();
    let matches = |&(base, new): &(usize, usize)| {
        let series = sides[new].series.iter();
        series.filter_map(|new| indices[base].counterpart(&new.workload, new.better)).count()
    };
    let rows = pairs.iter().map(matches).sum();
    for &(base, new) in pairs {
        comparison.add_pair(&indices[base], &indices[new], &options.ignored, rows);
    }
    let mut seen = HashSet::new();
    comparison.warnings.retain(|note| seen.insert(note.message.clone()));

    let paired: HashSet<usize> = pairs.iter().flat_map(|&(base, new)| [base, new]).collect();
    for (index, results) in sides.iter().enumerate() {
        let of_base = index < bases;
        for run in &results.left_out {
            let omission = Omission::new(results, &Workload::of(run), why_left_out(run), of_base);
            comparison.left_out.push(Omission { status: Some(run.status.clone()), ..omission });
        }
        if !paired.contains(&index) {
            for Series { workload, .. } in &results.series {
                let reason = "no system has its label".into();
                comparison.unmatched.push(Omission::new(results, workload, reason, of_base));
            }
        }
    }
    comparison
}

impl SideValue {
    fn of(results: &SystemResults, series: &Series, value: Option<f64>) -> Self {
        let value = value.unwrap_or_else(|| series.typical_value());
        let deviation = Some(series.values().std_dev() / value).filter(|share| share.is_finite());
        let (repeats, lower_bound) = (series.runs.len(), series.is_lower_bound());
        Self { system: results.name.clone(), value, repeats, lower_bound, deviation }
    }

    pub fn text(&self, workload: &Workload) -> String {
        super::figures::bound(self.lower_bound).to_owned() + &workload.format(self.value)
    }
}

impl Omission {
    fn new(results: &SystemResults, workload: &Workload, reason: String, of_base: bool) -> Self {
        let (system, workload) = (results.name.clone(), workload.clone());
        Self { system, workload, status: None, reason, of_base, fell_back: None }
    }
}

/// Why `other` has no match for one of `own`'s series.
fn unmatched<'s>(
    own: &Index,
    series: &'s Series,
    other: &Index<'s, '_>,
    of_base: bool,
) -> Omission {
    let mut reason = other.why_unmatched(&series.workload);
    let substitution = other.substitution(series, of_base);
    let fell_back = substitution.as_ref().map(|found| found.is_fallback);
    reason += &prefixed("; ", substitution.map(|found| found.message));
    Omission { fell_back, ..Omission::new(own.results, &series.workload, reason, of_base) }
}

impl Comparison {
    pub fn has(&self, verdict: Verdict) -> bool {
        self.comparisons.iter().any(|found| found.judgement.verdict == verdict)
    }

    pub fn origin(&self, system: &str) -> Option<&Origin> {
        self.origins.get(self.systems.iter().position(|name| name == system)?)
    }

    fn add_pair<'s>(
        &mut self,
        base: &Index<'s, '_>,
        new: &Index<'s, '_>,
        ignored: &[String],
        rows: usize,
    ) {
        let mut matched: HashSet<&Workload> = HashSet::new();
        let mut only_new = Vec::new();
        let systems = [base, new].into_iter().flat_map(|side| side.results.home_systems());
        let context = Context { rows, has_same_cpu: systems.map(|system| &system.cpu).all_equal() };
        for series in &new.results.series {
            let Some(base_series) = base.counterpart(&series.workload, series.better) else {
                only_new.push(series);
                continue;
            };
            matched.insert(&base_series.workload);

            let is_unseen = base.mitigation_flags != new.mitigation_flags
                && (mitigations::cannot_show(base_series) || mitigations::cannot_show(series));
            let judgement = if is_unseen {
                self.warn(NoteCode::MitigationsUnseen, mitigations::UNSEEN);
                Judgement::withheld()
            } else {
                let judgement = Judgement::of(base_series, series, self.threshold, context);
                self.warn_of_match(base_series, series, &judgement);
                judgement
            };
            let value = |side: usize| judgement.found.map(|found| found.values[side]);
            self.comparisons.push(Match {
                workload: series.workload.clone(),
                better: series.better,
                base: SideValue::of(base.results, base_series, value(0)),
                new: SideValue::of(new.results, series, value(1)),
                judgement,
                profile: ProfileChange::between(base_series, series),
            });
        }
        let only_base = base.results.series.iter().filter(|old| !matched.contains(&old.workload));
        let requests: HashSet<_> = only_base.clone().map(|old| request(old, ignored)).collect();
        for series in only_new {
            let mut omission = unmatched(new, series, base, false);
            // A substitution counts once, and under the base's name if that has gone.
            omission.fell_back.take_if(|_| requests.contains(&request(series, ignored)));
            self.unmatched.push(omission);
        }
        self.unmatched.extend(only_base.map(|series| unmatched(base, series, new, true)));
        // If both sides come from the same boot, variation between boots cannot look like a change.
        if !matched.is_empty()
            && base.boots != new.boots
            && base.boots.len().min(new.boots.len()) == 1
        {
            let message = "one side was measured in a single boot, and results vary between boots; \
                           reboot between repeats";
            self.warn(NoteCode::OneBoot, message);
        }
    }

    fn warn_of_match(&mut self, base: &Series, new: &Series, judgement: &Judgement) {
        if judgement.method == Method::OneInvocation {
            let message = "one invocation cannot show how far the next will lie, however often it \
                           repeats; alternate the sides with --variant or --setup, or save \
                           several results of each side in a folder";
            self.warn(NoteCode::SingleRuns, message);
        }
        if judgement.method == Method::Reference && drift::have_moved(base, new) {
            let message = "the sender's and the receiver's CPUs lay further apart on one side, \
                           which widens the intervals; measure again, or with one CPU in --cpus";
            self.warn(NoteCode::CoresMoved, message);
        }
        if judgement.method == Method::Zeros {
            self.warn(NoteCode::ZeroResult, "some runs measured nothing, and are in no interval");
        }
        if base.reached_its_rate() || new.reached_its_rate() {
            let message = "some runs reached the rate that they were asked for, which hides any \
                           change above it; measure at the highest rate";
            self.warn(NoteCode::RateLimited, message);
        }
        let notes = || base.runs.iter().chain(&new.runs).flat_map(|run| &run.notes);
        let note = |code| notes().find(|note| note.code == code);
        if note(NoteCode::ParametersUnknown).is_some() {
            let message = "a log does not say what was asked, so runs with different parameters may be matched; \
                           paste each command above its output";
            self.warn(NoteCode::ParametersUnknown, message);
        }
        if note(NoteCode::RepliesLost).is_some() {
            let message = "some requests got no reply, and those are in no percentile";
            self.warn(NoteCode::RepliesLost, message);
        }
        self.warnings.extend(note(NoteCode::LossIncludesOmitted).cloned());
        for (code, message) in [
            (NoteCode::BusyCore, "other work shared the workers' CPUs in some runs"),
            (NoteCode::Steal, "the hypervisor took the workers' CPUs away in some runs"),
            (NoteCode::Unsteady, "the rate swung widely within some runs"),
        ] {
            self.warnings.extend(note(code.clone()).map(|_| Note::new(code, message)));
        }
        for key in base.workload.differing_keys(&new.workload) {
            let message = format!("runs were matched that differ in {key}");
            self.warn(NoteCode::ParametersDiffer, &message);
        }
    }

    fn warn(&mut self, code: NoteCode, message: &str) {
        self.warnings.push(Note::new(code, message));
    }
}
