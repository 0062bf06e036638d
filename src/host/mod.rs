//! This host: its CPUs, its devices and its network namespaces, and a description of them all.

pub(crate) mod checkup;
#[cfg(test)]
pub(crate) mod described;
pub(crate) mod machine;
pub mod net;
pub(crate) mod nic;
mod settings;
pub(crate) mod system;

use std::path::Path;

/// A file of /proc or /sys, trimmed. `None` if it is missing, unreadable or empty.
pub(crate) fn read(path: impl AsRef<Path>) -> Option<String> {
    let bytes = std::fs::read(path).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim().to_owned()).filter(|text| !text.is_empty())
}

/// Whether a file of /proc or /sys is there, and holds something other than 0.
fn is_on(path: impl AsRef<Path>) -> bool {
    read(path).is_some_and(|value| value != "0")
}

/// The `name: value` lines of a file such as /proc/cpuinfo.
fn fields(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .map(|(name, value)| (name.trim(), value.trim()))
}

/// The first value of `name` among the [`fields`].
fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    fields(text).find_map(|(found, value)| (found == name).then_some(value))
}

/// The names in a folder, sorted.
pub(crate) fn entries(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    names
}
