//! Finding a series' counterpart in another side, in a time that does not grow with its size.

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;
use serde_json::Value;

use super::mitigations;
use crate::analysis::series::{Series, SystemResults};
use crate::analysis::workload::{Substitution, Workload};
use crate::record::Better;

/// How many series are examined, in each of two ways, to explain why there is no match.
const MAX_CANDIDATES: usize = 32;

/// What was asked for, without the `ignored` parameters.
pub fn request(series: &Series, ignored: &[String]) -> Workload {
    series.workload.essentials(ignored).request(&series.runs[0].parameters)
}

/// One side of a comparison, with what every pair needs of it worked out once.
pub struct Index<'s, 'a> {
    pub results: &'s SystemResults<'a>,
    ignored: &'s [String],
    pub boots: BTreeSet<&'a str>,
    pub mitigation_flags: BTreeSet<&'a str>,
    exact: HashMap<&'s Workload, &'s Series<'a>>,
    near: HashMap<Workload, Vec<&'s Series<'a>>>,
    by_request: HashMap<Workload, Vec<&'s Series<'a>>>,
    by_kind: HashMap<String, Vec<&'s Workload>>,
    by_parameter: HashMap<(&'s str, &'s Value), Vec<&'s Workload>>,
}

impl<'s, 'a> Index<'s, 'a> {
    /// Near matches may differ in the `ignored` parameters too.
    pub fn new(results: &'s SystemResults<'a>, ignored: &'s [String]) -> Self {
        let all = || results.series.iter();
        let workloads = all().map(|series| &series.workload);
        let parameters = workloads.clone().flat_map(|workload| {
            workload.parameters.iter().map(move |(key, value)| ((key.as_str(), value), workload))
        });
        let systems = results.home_systems();
        let cmdlines = systems.iter().filter_map(|system| system.cmdline.as_deref());
        Self {
            results,
            ignored,
            boots: systems.iter().filter_map(|system| system.boot_id.as_deref()).collect(),
            mitigation_flags: cmdlines.flat_map(mitigations::flags).collect(),
            exact: all().map(|series| (&series.workload, series)).collect(),
            near: all().into_group_map_by(|series| series.workload.essentials(ignored)),
            by_request: all().into_group_map_by(|series| request(series, ignored)),
            by_kind: workloads.into_group_map_by(|workload| workload.kind()),
            by_parameter: parameters.into_group_map(),
        }
    }

    /// How the request of `series`, which is the other side's, ran on this side.
    pub fn substitution(&self, series: &Series, of_base: bool) -> Option<Substitution> {
        let request = request(series, self.ignored);
        let own = self.by_request.get(&request)?.iter().take(MAX_CANDIDATES);
        own.filter_map(|Series { workload: own, .. }| match of_base {
            true => series.workload.substitution(own, &request),
            false => own.substitution(&series.workload, &request),
        })
        .max()
    }

    /// The series to compare with: an exact match, or else the only near match.
    pub fn counterpart(&self, workload: &Workload, better: Better) -> Option<&'s Series<'a>> {
        let near = || self.near.get(&workload.essentials(self.ignored))?.iter().exactly_one().ok();
        let series = *self.exact.get(workload).or_else(near)?;
        (series.better == better).then_some(series)
    }

    /// The series that share the workload's rarest parameters, and the first of its kind.
    fn candidates(&self, workload: &'s Workload) -> Vec<&'s Workload> {
        let parameters = workload.parameters.iter();
        let sharing =
            parameters.filter_map(|(key, value)| self.by_parameter.get(&(key.as_str(), value)));
        let sharing = sharing.sorted_by_key(|others| others.len()).flatten().take(MAX_CANDIDATES);
        let of_kind = self.by_kind.get(&workload.kind()).into_iter().flatten().take(MAX_CANDIDATES);
        of_kind.chain(sharing).copied().collect()
    }

    pub fn why_unmatched(&self, workload: &'s Workload) -> String {
        let name = &self.results.name;
        let others = self.candidates(workload).into_iter();
        let alike = others.filter(|other| other.kind() == workload.kind());
        let nearest = alike.map(|other| other.differing_keys(workload)).min_by_key(BTreeSet::len);
        match nearest.filter(|keys| !keys.is_empty()).map(|keys| keys.iter().join(", ")) {
            Some(keys) => format!("the nearest run of {name} differs in {keys}"),
            None => format!("{name} has no complete run of this kind"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Document, Metric, MetricName, Parameters, Run, Status};

    fn run(length: u32, batch: u32) -> Run {
        Run {
            status: Status::Complete,
            metric: Some(Metric::higher(MetricName::SentPps, 1.0)),
            parameters: Parameters {
                length: Some(length),
                batch: Some(batch),
                streams: Some(1),
                ..Parameters::default()
            },
            ..Run::default()
        }
    }

    #[test]
    fn the_nearest_of_thousands_is_found_among_a_few() {
        let runs = (0..3000).map(|length| run(length, 1)).collect();
        let document = Document { runs, ..Document::new(Vec::new()) };
        let sides = SystemResults::by_system(&document);
        let index = Index::new(&sides[0], &[]);
        let workload = Workload::of(&run(2500, 2));
        assert!(index.candidates(&workload).len() < 100);
        assert!(index.why_unmatched(&workload).ends_with("differs in batch"));
    }
}
