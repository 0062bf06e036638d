//! Where in the kernel the cost moved between two series.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Serialize;
use serde::ser::SerializeMap;

use super::series::Series;
use crate::record::Profile;
use crate::stats;
use crate::units::{grouped, nanoseconds};

const MAX_CALLERS: usize = 3;

/// What a profile measures, per packet.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Unit {
    #[default]
    #[strum(to_string = "kernel time")]
    Nanoseconds,
    Instructions,
}

/// Each list is sorted by the size of the change, largest first.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ProfileChange {
    #[serde(skip)]
    pub unit: Unit,
    pub groups: Vec<Delta>,
    pub functions: Vec<Delta>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Delta {
    pub name: String,
    unit: Unit,
    pub base: f64,
    pub new: f64,
    /// The 95% interval of the change.
    pub interval: Option<[f64; 2]>,
    /// Sampling sees only part of this cost.
    pub lower_bound: bool,
    /// The call chain in which a function changed most, from its own caller out.
    pub callers: Vec<String>,
}

impl Unit {
    pub fn of(profile: &Profile) -> Self {
        match profile.resolution_instructions_per_packet {
            Some(_) => Self::Instructions,
            None => Self::Nanoseconds,
        }
    }

    pub fn text(self, value: f64) -> String {
        match self {
            Self::Nanoseconds => nanoseconds(value),
            Self::Instructions => grouped(value.round() as u64),
        }
    }

    pub fn signed(self, change: f64) -> String {
        format!("{}{}", if change < 0.0 { "-" } else { "+" }, self.text(change.abs()))
    }
}

impl Delta {
    pub fn change(&self) -> f64 {
        self.new - self.base
    }

    pub fn sum(deltas: &[Self]) -> Self {
        let sum = |of: fn(&Self) -> f64| deltas.iter().map(of).sum();
        Self { base: sum(|delta| delta.base), new: sum(|delta| delta.new), ..Self::default() }
    }
}

/// The keys of the figures have the unit in their names.
impl Serialize for Delta {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let unit = if self.unit == Unit::Instructions { "instructions" } else { "ns" };
        let mut map = out.serialize_map(None)?;
        map.serialize_entry("name", &self.name)?;
        for (side, value) in [("base", self.base), ("new", self.new), ("change", self.change())] {
            map.serialize_entry(&format!("{side}_{unit}_per_packet"), &value)?;
        }
        if let Some(interval) = self.interval {
            map.serialize_entry("interval", &interval)?;
        }
        map.serialize_entry("lower_bound", &self.lower_bound)?;
        if !self.callers.is_empty() {
            map.serialize_entry("callers", &self.callers)?;
        }
        map.end()
    }
}

/// A name, its cost per packet, and whether that is a lower bound.
type NamedCost<'a> = (&'a str, f64, bool);

fn groups(profile: &Profile) -> Vec<NamedCost<'_>> {
    profile.groups.iter().map(|g| (g.name.as_str(), g.cost.value(), g.lower_bound)).collect()
}

fn functions(profile: &Profile) -> Vec<NamedCost<'_>> {
    let is_bound = |group: &str| profile.groups.iter().any(|g| g.name == group && g.lower_bound);
    let functions = profile.functions.iter();
    functions.map(|f| (f.name.as_str(), f.cost.value(), is_bound(&f.group))).collect()
}

pub fn profiles<'a>(series: &Series<'a>) -> Vec<&'a Profile> {
    let profiles = series.runs.iter().filter_map(|run| run.profile.as_ref());
    profiles.filter(|profile| profile.samples > 0).collect()
}

/// Each name's cost in each profile, which is zero where a profile does not list it.
fn costs<'a>(
    profiles: &[&'a Profile],
    lines: fn(&Profile) -> Vec<NamedCost>,
) -> BTreeMap<&'a str, (Vec<f64>, bool)> {
    let mut costs = BTreeMap::new();
    for (index, profile) in profiles.iter().enumerate() {
        for (name, cost, lower_bound) in lines(profile) {
            let (of_each, is_bound) =
                costs.entry(name).or_insert_with(|| (vec![0.0; profiles.len()], false));
            of_each[index] += cost;
            *is_bound |= lower_bound;
        }
    }
    costs
}

/// Each group's mean nanoseconds per packet, and whether that is a lower bound.
pub fn mean_groups<'a>(series: &Series<'a>) -> BTreeMap<&'a str, (f64, bool)> {
    let mut of_time = profiles(series);
    of_time.retain(|profile| Unit::of(profile) == Unit::Nanoseconds);
    let mean = |(name, (of_each, is_bound)): (_, (Vec<f64>, _))| {
        Some((name, (stats::mean(&of_each)?, is_bound)))
    };
    costs(&of_time, groups).into_iter().filter_map(mean).collect()
}

/// The mean cost per packet of each call chain, from the outermost function in. A profile without
/// chains gives each function under its group.
pub fn mean_chains<'a>(profiles: &[&'a Profile]) -> BTreeMap<Vec<&'a str>, f64> {
    let mut chains = BTreeMap::new();
    let mut add =
        |chain, cost: f64| *chains.entry(chain).or_default() += cost / profiles.len() as f64;
    for profile in profiles {
        for (chain, samples) in profile.chains() {
            add(chain, samples as f64 * profile.resolution().unwrap_or(0.0));
        }
        for function in profile.functions.iter().filter(|_| profile.stacks.is_empty()) {
            add(vec![&function.group, &function.name], function.cost.value());
        }
    }
    chains
}

impl ProfileChange {
    /// `None` unless both sides were profiled.
    pub fn between(base: &Series, new: &Series) -> Option<Self> {
        let sides = [profiles(base), profiles(new)];
        let unit = Unit::of(sides[0].first()?);
        if sides[1].is_empty() || sides.iter().flatten().any(|profile| Unit::of(profile) != unit) {
            return None;
        }
        let mut functions = deltas(&sides, unit, functions);
        if sides.iter().flatten().all(|profile| !profile.stacks.is_empty()) {
            add_callers(&mut functions, &sides);
        }
        Some(Self { unit, groups: deltas(&sides, unit, groups), functions })
    }
}

fn deltas(
    sides: &[Vec<&Profile>; 2],
    unit: Unit,
    lines: fn(&Profile) -> Vec<NamedCost>,
) -> Vec<Delta> {
    let costs = sides.each_ref().map(|profiles| costs(profiles, lines));
    let names = costs.iter().flat_map(BTreeMap::keys).unique();
    let delta = |&name: &&str| {
        let [base, new] = [0, 1].map(|side| {
            costs[side].get(name).cloned().unwrap_or_else(|| (vec![0.0; sides[side].len()], false))
        });
        let variance =
            sampling_variance(&sides[0], &base.0).zip(sampling_variance(&sides[1], &new.0));
        let has_repeats = base.0.len().min(new.0.len()) > 1;
        let least_variance = variance.map(|(base, new)| base + new).or(has_repeats.then_some(0.0));
        let change = least_variance.and_then(|least| stats::difference(&base.0, &new.0, least));
        Delta {
            name: name.into(),
            unit,
            base: stats::mean(&base.0).unwrap_or(0.0),
            new: stats::mean(&new.0).unwrap_or(0.0),
            interval: change.map(|change| [change.low, change.high]),
            lower_bound: base.1 || new.1,
            callers: Vec::new(),
        }
    };
    names.map(delta).sorted_by(|a, b| b.change().abs().total_cmp(&a.change().abs())).collect()
}

/// Of the mean of `costs`. Samples are a Poisson count but for their dispersion, and one is added so that 0 has a variance.
fn sampling_variance(profiles: &[&Profile], costs: &[f64]) -> Option<f64> {
    let of_one = |(profile, cost): (&&Profile, &f64)| {
        let dispersion = profile.dispersion.map_or(1.0, |factor| factor.max(1.0));
        profile.resolution().map(|step| dispersion * step * (cost + step))
    };
    let sum: Option<f64> = profiles.iter().zip(costs).map(of_one).sum();
    Some(sum? / (profiles.len() as f64).powi(2))
}

fn add_callers(functions: &mut [Delta], sides: &[Vec<&Profile>; 2]) {
    let mut changes = BTreeMap::<&str, BTreeMap<Vec<&str>, f64>>::new();
    for (profiles, sign) in sides.iter().zip([-1.0, 1.0]) {
        for (chain, cost) in mean_chains(profiles) {
            let Some((function, callers)) = chain.split_last() else { continue };
            let callers = callers.iter().rev().take(MAX_CALLERS).copied().collect();
            *changes.entry(function).or_default().entry(callers).or_default() += sign * cost;
        }
    }
    for function in functions {
        let sign = function.change().signum();
        let of_each = changes.get(&*function.name).into_iter().flatten();
        if let Some((callers, _)) = of_each.max_by(|a, b| (sign * a.1).total_cmp(&(sign * b.1))) {
            function.callers = callers.iter().map(|&name| name.into()).collect();
        }
    }
}
