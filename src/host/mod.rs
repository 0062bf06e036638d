//! This machine: its devices, drivers, routes, privileges and settings.

pub(crate) mod attachments;
pub(crate) mod bypass;
pub(crate) mod checkup;
pub(crate) mod counters;
pub(crate) mod cpu_time;
#[cfg(test)]
pub(crate) mod described;
pub(crate) mod destination;
pub(crate) mod device;
pub(crate) mod drivers;
pub(crate) mod drop_reasons;
pub(crate) mod interrupts;
pub(crate) mod mitigations;
pub(crate) mod namespace_watch;
pub mod network;
pub(crate) mod offloads;
pub(crate) mod path;
pub(crate) mod privileges;
pub(crate) mod profile;
pub(crate) mod protocols;
pub(crate) mod refusal;
pub(crate) mod rss;
mod settings;
pub(crate) mod sudo;
pub(crate) mod system;
mod test_port;
pub(crate) mod topology;
pub(crate) mod two_ports;
pub(crate) mod veth;
pub(crate) mod xdp_limits;

use std::path::Path;

/// A file of /proc or /sys, trimmed. `None` if it is missing, unreadable or empty.
pub(crate) fn read(path: impl AsRef<Path>) -> Option<String> {
    let bytes = std::fs::read(path).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim().to_owned()).filter(|text| !text.is_empty())
}

/// The `name: value` lines of a file such as /proc/cpuinfo.
fn fields(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .map(|(name, value)| (name.trim(), value.trim()))
}

/// The names in a folder, sorted.
pub(crate) fn entries(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    names
}
