//! A comparison or a history as a list of checks, which decide the exit status.

use std::collections::HashSet;

use crate::analysis::comparison::{Comparison, Match, Omission};
use crate::analysis::outcome::Outcome;
use crate::analysis::series::{count_each, group_by};
use crate::error::Error;
use crate::report::page::comparison;
use crate::text::{join_some, prefixed};

/// The title of [`Checks::failures`].
pub const FAILURES: &str = "Failed checks";

pub struct Check {
    pub name: String,
    pub outcome: Outcome,
    pub message: String,
}

pub struct Checks {
    pub all: Vec<Check>,
    /// What is inconclusive fails too.
    pub is_strict: bool,
}

impl Checks {
    pub fn of_comparison(comparison: &Comparison) -> Self {
        // A name has to be the same in every result, so it has the system only among several.
        let news = count_each(comparison.comparisons.iter().map(|found| &found.new.system));
        let name = |system: &str, workload: String| match news.len() {
            0 | 1 => workload,
            _ => format!("{system}: {workload}"),
        };
        let of_match = |found: &Match| {
            let [base, new] = [&found.base, &found.new].map(|side| side.text(&found.workload));
            let ratio = prefixed(", ratio ", comparison::ratio(&found.judgement));
            Check {
                name: name(&found.new.system, found.workload.in_full()),
                outcome: found.judgement.verdict.into(),
                message: format!("{base} to {new}{ratio}"),
            }
        };
        let outcome = |run: &Omission| Outcome::without_figure(run.status.as_ref()?);
        let failed = || comparison.left_out.iter().filter_map(|run| Some((run, outcome(run)?)));
        let has_base_failed = failed().any(|(run, _)| run.of_base);
        let of_omission = |omission: &Omission, outcome| Check {
            name: name(&omission.system, omission.workload.in_full()),
            outcome,
            message: omission.reason.clone(),
        };
        let unmatched = comparison.unmatched.iter().map(|omission| {
            let outcome = match omission.fell_back {
                Some(is_fallback) => Outcome::of_substitution(is_fallback),
                None if omission.of_base => Outcome::Missing,
                None if has_base_failed => Outcome::Inconclusive,
                None => Outcome::New,
            };
            of_omission(omission, outcome)
        });
        let failed = failed().filter(|(run, _)| !run.of_base);
        let failed = group_by(failed, |&(run, outcome)| (&run.system, &run.workload, outcome));
        let failed = failed.into_iter().map(|((.., outcome), runs)| {
            let check = of_omission(runs[0].0, outcome);
            Check { name: format!("{}, completing each repeat", check.name), ..check }
        });
        let all = comparison.comparisons.iter().map(of_match).chain(unmatched).chain(failed);
        Self { all: all.collect(), is_strict: false }
    }

    /// A file that cannot be read may be that of a run that crashed.
    #[must_use]
    pub fn with_unreadable<'a>(mut self, files: impl IntoIterator<Item = &'a Error>) -> Self {
        let causes = Vec::from_iter(files.into_iter().map(|error| error.cause.as_str()));
        self.all.extend((!causes.is_empty()).then(|| Check {
            name: "reading the files".into(),
            outcome: Outcome::Failed,
            message: causes.join("; "),
        }));
        self
    }

    /// Lets the workloads be missing whose names have every part of one of `patterns`.
    pub fn allow_missing(&mut self, patterns: &[String]) {
        fn parts(name: &str) -> HashSet<&str> {
            let parts = name.split([',', '(', ')', ':']).map(str::trim);
            parts.filter(|part| !part.is_empty()).collect()
        }
        for check in &mut self.all {
            let name = parts(&check.name);
            let mut wanted = patterns.iter().map(|pattern| parts(pattern));
            if matches!(check.outcome, Outcome::Missing | Outcome::FellBack)
                && wanted.any(|wanted| !wanted.is_empty() && wanted.is_subset(&name))
            {
                check.outcome = Outcome::Removed;
            }
        }
    }

    pub fn has(&self, outcome: Outcome) -> bool {
        self.all.iter().any(|check| check.outcome == outcome)
    }

    pub fn has_doubt(&self) -> bool {
        self.all.iter().any(|check| check.outcome.is_in_doubt())
    }

    pub fn has_failure(&self) -> bool {
        self.all.iter().any(|check| self.fails(check))
    }

    /// Whether a check fails even if what is inconclusive does not.
    pub fn has_regression(&self) -> bool {
        self.all.iter().any(|check| check.outcome.is_regression())
    }

    /// A line for each check that fails.
    pub fn failures(&self) -> Vec<String> {
        let line = |check: &Check| format!("{}: {}: {}", check.outcome, check.name, check.message);
        self.all.iter().filter(|check| self.fails(check)).map(line).collect()
    }

    pub fn fails(&self, check: &Check) -> bool {
        check.outcome.is_regression() || (self.is_strict && check.outcome == Outcome::Inconclusive)
    }

    pub fn is_skipped(&self, check: &Check) -> bool {
        !self.fails(check) && !matches!(check.outcome, Outcome::Faster | Outcome::Unchanged)
    }

    /// Such as `1 slower, 2 missing, 5 unchanged`.
    pub fn summary(&self) -> String {
        let counts = count_each(self.all.iter().map(|check| check.outcome));
        let outcomes = <Outcome as strum::VariantArray>::VARIANTS.iter();
        let parts = outcomes.map(|outcome| Some(format!("{} {outcome}", counts.get(outcome)?)));
        if self.all.is_empty() { "nothing to judge".into() } else { join_some(parts, ", ") }
    }
}
