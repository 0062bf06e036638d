//! Puts a history's results in order, and tells its hosts apart.

use std::str::FromStr;
use std::time::{Duration, SystemTime};

use itertools::Itertools;

use super::entry::HistoryEntry;
use crate::analysis::series::group_by;
use crate::error::{Error, Result};
use crate::text::{join_some, printable};

/// Clocks may disagree by this much.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Order {
    Time,
    /// Of the files, with numbers by their value.
    Name,
    /// By this tag's value, in the same way.
    Tag(String),
}

impl FromStr for Order {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text, text.strip_prefix("tag:")) {
            ("time", _) => Ok(Self::Time),
            ("name", _) => Ok(Self::Name),
            (_, Some(key)) if !key.is_empty() => Ok(Self::Tag(key.into())),
            _ => Err("write time, name or tag:KEY"),
        }
    }
}

impl Order {
    /// Results that it cannot tell apart are in order of time.
    pub fn sort(&self, entries: Vec<HistoryEntry>, now: SystemTime) -> Result<Vec<HistoryEntry>> {
        let mut entries = HistoryEntry::sorted(entries);
        match self {
            Self::Time => {
                let times = || entries.iter().filter_map(|entry| Some((entry, entry.time?)));
                let future = times().find_position(|&(_, time)| time > now + CLOCK_TOLERANCE);
                // If all are, it is this host's clock that is wrong, and their order holds.
                if let Some((1.., (entry, _))) = future {
                    let date = entry.started.as_deref().unwrap_or_default();
                    let cause = format!("{} is dated {date}, which is in the future", entry.file);
                    return Err(
                        Error::new(printable(&cause)).remedy("remove it, or use --order name")
                    );
                }
            }
            Self::Name => entries.sort_by(|a, b| natord::compare(&a.file, &b.file)),
            Self::Tag(key) => {
                if let Some(entry) = entries.iter().find(|entry| !entry.tags.contains_key(key)) {
                    let cause = format!("{} has no tag {key}", entry.file);
                    return Err(Error::new(printable(&cause))
                        .remedy("leave it out, or choose another --order"));
                }
                entries.sort_by(|a, b| natord::compare(&a.tags[key], &b.tags[key]));
            }
        }
        Ok(entries)
    }
}

/// Each host's name and results. A single host has no name.
pub fn by_host(entries: Vec<HistoryEntry>) -> Vec<(Option<String>, Vec<HistoryEntry>)> {
    // A result that names no CPU, such as that of a boot that failed, stays with its label's others.
    let known = entries.iter().filter_map(|entry| Some((entry.label.clone(), entry.cpu.clone()?)));
    let of_label = known.collect::<std::collections::HashMap<_, _>>();
    let mut latest = entries.iter().find_map(|entry| entry.cpu.clone());
    let with_cpu = entries.into_iter().map(|entry| {
        latest = entry.cpu.clone().or(of_label.get(&entry.label).cloned()).or(latest.take());
        (latest.clone(), entry)
    });
    let models = group_by(with_cpu, |(cpu, _)| cpu.clone());
    let has_models = models.len() > 1;
    let hosts = models.into_iter().flat_map(|(cpu, entries)| {
        let entries = entries.into_iter().map(|(_, entry)| entry).collect_vec();
        let are_hosts = labels_are_hosts(&entries);
        let hosts =
            group_by(entries, |entry| entry.own_label().filter(|_| are_hosts).map(String::from));
        hosts.into_iter().map(move |(label, entries)| {
            (join_some([label, cpu.clone().filter(|_| has_models)], ", "), entries)
        })
    });
    let hosts = hosts.collect_vec();
    let has_several = hosts.len() > 1;
    let name = |name: String| if name.is_empty() { "no label".into() } else { name };
    hosts.into_iter().map(|(host, entries)| (has_several.then(|| name(host)), entries)).collect()
}

/// Labels may also name builds: each is then used for one night, or until the kernel or a tag changes,
/// and never again.
fn labels_are_hosts(entries: &[HistoryEntry]) -> bool {
    let entries = entries.iter().sorted_by_key(|entry| entry.time).collect_vec();
    let stretches = entries.chunk_by(|a, b| a.own_label() == b.own_label()).collect_vec();
    let has_return = !stretches.iter().filter_map(|stretch| stretch[0].own_label()).all_unique();
    let is_other_host = |(before, after): (&&[&HistoryEntry], &&[&HistoryEntry])| {
        let (last, next) = (before[before.len() - 1], after[0]);
        let is_one_night = before
            .iter()
            .flat_map(|entry| &entry.figures)
            .map(|figure| &figure.workload)
            .all_unique();
        last.own_label().and(next.own_label()).is_some()
            && !is_one_night
            && (&last.kernel, &last.tags) == (&next.kernel, &next.tags)
    };
    has_return || stretches.iter().tuple_windows().any(is_other_host)
}
