//! Where in the kernel the cost moved between two series.

use std::collections::BTreeMap;

use serde::Serialize;

use super::series::Series;
use crate::record::Profile;

const MAX_FUNCTIONS: usize = 5;

/// Each list is sorted by the size of the change, largest first.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ProfileShift {
    pub groups: Vec<Shift>,
    pub functions: Vec<Shift>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Shift {
    pub name: String,
    pub base_ns_per_packet: f64,
    pub new_ns_per_packet: f64,
    /// Sampling sees only part of this cost.
    pub lower_bound: bool,
}

impl Shift {
    pub fn moved_ns(&self) -> f64 {
        self.new_ns_per_packet - self.base_ns_per_packet
    }
}

/// A name, its nanoseconds per packet, and whether that is a lower bound.
type Line<'a> = (&'a str, f64, bool);

fn groups(profile: &Profile) -> Vec<Line<'_>> {
    profile.groups.iter().map(|g| (g.name.as_str(), g.ns_per_packet, g.lower_bound)).collect()
}

fn functions(profile: &Profile) -> Vec<Line<'_>> {
    let is_bound = |group: &str| profile.groups.iter().any(|g| g.name == group && g.lower_bound);
    profile
        .functions
        .iter()
        .map(|f| (f.name.as_str(), f.ns_per_packet, is_bound(&f.group)))
        .collect()
}

fn profiles<'a>(series: &Series<'a>) -> Vec<&'a Profile> {
    let profiles = series.runs.iter().filter_map(|run| run.profile.as_ref());
    profiles.filter(|profile| profile.samples > 0).collect()
}

/// The mean over the repeats. A name that a profile does not list counts as zero there.
fn means<'a>(
    series: &Series<'a>,
    lines: fn(&Profile) -> Vec<Line>,
) -> BTreeMap<&'a str, (f64, bool)> {
    let profiles = profiles(series);
    let mut means: BTreeMap<&str, (f64, bool)> = BTreeMap::new();
    for (name, ns, lower_bound) in profiles.iter().flat_map(|profile| lines(profile)) {
        let (mean, is_bound) = means.entry(name).or_default();
        *mean += ns / profiles.len() as f64;
        *is_bound |= lower_bound;
    }
    means
}

/// Each group's mean nanoseconds per packet, and whether that is a lower bound.
pub(super) fn mean_groups<'a>(series: &Series<'a>) -> BTreeMap<&'a str, (f64, bool)> {
    means(series, groups)
}

impl ProfileShift {
    /// `None` unless both sides were profiled.
    pub fn between(base: &Series, new: &Series) -> Option<Self> {
        if profiles(base).is_empty() || profiles(new).is_empty() {
            return None;
        }
        let mut functions = shifts(base, new, functions);
        functions.truncate(MAX_FUNCTIONS);
        Some(Self { groups: shifts(base, new, groups), functions })
    }
}

fn shifts(base: &Series, new: &Series, lines: fn(&Profile) -> Vec<Line>) -> Vec<Shift> {
    let base = means(base, lines);
    let new = means(new, lines);
    let names = base.keys().chain(new.keys().filter(|name| !base.contains_key(*name)));
    let mut shifts: Vec<Shift> = names
        .map(|name| {
            let [base, new] = [&base, &new].map(|side| side.get(name).copied().unwrap_or_default());
            Shift {
                name: (*name).to_owned(),
                base_ns_per_packet: base.0,
                new_ns_per_packet: new.0,
                lower_bound: base.1 || new.1,
            }
        })
        .collect();
    shifts.sort_by(|a, b| b.moved_ns().abs().total_cmp(&a.moved_ns().abs()));
    shifts
}
