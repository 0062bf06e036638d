//! Finding a series' counterpart in another subject, in a time that does not grow with its size.

use std::collections::HashMap;

use serde_json::Value;

use crate::analysis::series::{Series, SystemResults};
use crate::analysis::workload::{Substitution, Workload};
use crate::record::Better;

/// How many series are examined, in each of two ways, to explain why there is no match.
const MAX_CANDIDATES: usize = 32;

/// A subject's series, as indices, by what they may be looked up with.
pub struct Index<'s, 'a> {
    subject: &'s SystemResults<'a>,
    ignored: &'s [String],
    exact: HashMap<&'s Workload, usize>,
    near: HashMap<Workload, Vec<usize>>,
    by_request: HashMap<Workload, Vec<&'s Workload>>,
    by_kind: HashMap<String, Vec<usize>>,
    by_parameter: HashMap<(&'s str, &'s Value), Vec<usize>>,
}

impl<'s, 'a> Index<'s, 'a> {
    /// Near matches may differ in the `ignored` parameters too.
    pub fn new(subject: &'s SystemResults<'a>, ignored: &'s [String]) -> Self {
        let mut index = Self {
            subject,
            ignored,
            exact: HashMap::new(),
            near: HashMap::new(),
            by_request: HashMap::new(),
            by_kind: HashMap::new(),
            by_parameter: HashMap::new(),
        };
        for (place, series @ Series { workload, .. }) in subject.series.iter().enumerate() {
            index.by_request.entry(index.request(series)).or_default().push(workload);
            index.exact.insert(workload, place);
            index.near.entry(index.essentials(workload)).or_default().push(place);
            index.by_kind.entry(workload.kind()).or_default().push(place);
            for (key, value) in &workload.parameters {
                index.by_parameter.entry((key, value)).or_default().push(place);
            }
        }
        index
    }

    fn essentials(&self, workload: &Workload) -> Workload {
        workload.essentials(self.ignored)
    }

    pub fn request(&self, series: &Series) -> Workload {
        self.essentials(&series.workload).request(&series.runs[0].parameters)
    }

    /// How the request of `series`, which is the other side's, ran in this subject.
    pub fn substitution(&self, series: &Series, of_base: bool) -> Option<Substitution> {
        let request = self.request(series);
        let own = self.by_request.get(&request)?.iter().take(MAX_CANDIDATES);
        own.filter_map(|&own| match of_base {
            true => series.workload.substitution(own, &request),
            false => own.substitution(&series.workload, &request),
        })
        .max()
    }

    /// The series to compare with: an exact match, or else the only near match.
    pub fn counterpart(&self, workload: &Workload, better: Better) -> Option<&'s Series<'a>> {
        let only_near = || match self.near.get(&self.essentials(workload))?[..] {
            [place] => Some(place),
            _ => None,
        };
        let place = self.exact.get(workload).copied().or_else(only_near)?;
        Some(&self.subject.series[place]).filter(|series| series.better == better)
    }

    /// The series that share the workload's rarest parameters, and the first of its kind.
    fn candidates(&self, workload: &Workload) -> Vec<usize> {
        let parameters = workload.parameters.iter();
        let mut sharing: Vec<_> = parameters
            .filter_map(|(key, value)| self.by_parameter.get(&(key.as_str(), value)))
            .collect();
        sharing.sort_by_key(|places| places.len());
        let sharing = sharing.into_iter().flatten().take(MAX_CANDIDATES);
        let of_kind = self.by_kind.get(&workload.kind()).into_iter().flatten().take(MAX_CANDIDATES);
        of_kind.chain(sharing).copied().collect()
    }

    pub fn why_unmatched(&self, workload: &Workload) -> String {
        let name = &self.subject.name;
        let others = self.candidates(workload).into_iter();
        let others = others.map(|place| &self.subject.series[place].workload);
        let differing = others
            .filter(|other| other.ranks_with(workload))
            .map(|other| other.differing_keys(workload));
        match differing.min_by_key(|keys| keys.len()).filter(|keys| !keys.is_empty()) {
            Some(keys) => {
                format!("the nearest run of {name} differs in {}", Vec::from_iter(keys).join(", "))
            }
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
        let subjects = SystemResults::by_system(&document);
        let index = Index::new(&subjects[0], &[]);
        let workload = Workload::of(&run(2500, 2));
        assert!(index.candidates(&workload).len() < 100);
        assert!(index.why_unmatched(&workload).ends_with("differs in batch"));
    }
}
