//! The CPU mitigations and hardening options that are in force, and what switches each.

pub mod inherited;
pub mod runtime;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::OpenOptionsExt;

use serde::{Deserialize, Serialize};

pub use self::table::version;
use self::table::{BootState, MITIGATIONS, Mitigation};
use super::topology::cpu_field;
use crate::host::read;
use results::record::System;

/// The name of the switch for everything together.
pub const ALL: &str = "all";

/// One change to the system as it was booted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Switch {
    /// Its members joined by `+`, or [`ALL`].
    pub name: String,
    /// The mitigations that it must change.
    pub members: Vec<String>,
    /// Boot flags, or else a description of the change.
    pub how: String,
    /// Its members are off as the system was booted.
    pub turns_on: bool,
}

impl Switch {
    /// Turns off every member: each is a mitigation's name, and how to turn it off.
    fn of<'a>(members: impl IntoIterator<Item = (&'a str, String)>) -> Self {
        let (members, how): (Vec<String>, Vec<String>) =
            members.into_iter().map(|(name, how)| (name.to_owned(), how)).unzip();
        Self { name: members.join("+"), members, how: how.join(" "), turns_on: false }
    }

    fn has_member(&self, name: &str) -> bool {
        self.members.iter().any(|member| member == name)
    }

    /// Whether `--only` with this word means it: a member, a flag, or a file in sysfs.
    pub fn is_named(&self, word: &str) -> bool {
        let is_member = |member: &String| {
            let mut rows = MITIGATIONS.iter().filter(|row| row.name == member);
            member == word || rows.any(|row| row.flag == word || row.file == word)
        };
        self.name == word || (self.name != ALL && self.members.iter().any(is_member))
    }
}

/// The mitigations that a boot flag could turn off on this machine, each with its state.
pub fn in_force(system: &System) -> BTreeMap<String, String> {
    let cmdline = &read("/proc/cmdline").unwrap_or_default();
    shown_by(&BootState { system, cmdline, cpu_flags: &cpu_field("flags"), log: &kernel_log() })
}

fn shown_by(evidence: &BootState<'_>) -> BTreeMap<String, String> {
    MITIGATIONS.iter().filter_map(|row| Some((row.name.into(), row.state(evidence)?))).collect()
}

/// What is left of it. Empty where only root may read it.
pub fn kernel_log() -> String {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg");
    let lines =
        file.into_iter().flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
    Vec::from_iter(lines).join("\n")
}

/// The boot flags for what `system` has in force: for all together, and then for each alone.
pub fn boot_switches(system: &System) -> Vec<Switch> {
    let is_in_force = |row: &&Mitigation| row.applies_to(system) && row.is_listed_by(system);
    let found: Vec<_> = MITIGATIONS.iter().filter(is_in_force).collect();
    let switch =
        |rows: &[&Mitigation]| Switch::of(rows.iter().map(|row| (row.name, row.flag.into())));
    let mut switches: Vec<_> =
        found.chunk_by(|one, next| one.uses_verw && next.uses_verw).map(switch).collect();
    if !found.is_empty() {
        // `mitigations=off` leaves out hardening, and yields to a flag such as `pti=on`.
        let each = switch(&found);
        let how = format!("mitigations=off {}", each.how);
        switches.insert(0, Switch { name: ALL.into(), how, ..each });
    }
    switches
}

/// The vulnerabilities that `system` mitigates by means that no switch here changes.
pub fn without_switch(system: &System) -> Vec<&str> {
    let has_switch =
        |file: &str| MITIGATIONS.iter().any(|row| row.file == file && row.is_listed_by(system));
    let mitigated = system.vulnerabilities.iter().filter(|(_, state)| state.contains("Mitigation"));
    mitigated.map(|(file, _)| file.as_str()).filter(|file| !has_switch(file)).collect()
}

/// `cmdline` with `flags` in place of those that set the same thing, as `pti=on` and `nopti` do.
pub fn with_flags(cmdline: &str, flags: &str) -> String {
    let parameter = |flag: &str| {
        let name = flag.split('=').next().unwrap_or_default();
        name.strip_prefix("no").unwrap_or(name).replace('-', "_")
    };
    let mut replaced: Vec<_> = flags.split_whitespace().map(parameter).collect();
    // Each of these adds a unit.
    replaced.retain(|name| name != "systemd.wants" && name != "systemd.mask");
    let words = split_cmdline(cmdline);
    // What follows `--` is for init.
    let (for_kernel, for_init) =
        words.split_at(words.iter().take_while(|word| **word != "--").count());
    let kept = for_kernel.iter().copied().filter(|word| !replaced.contains(&parameter(word)));
    Vec::from_iter(kept.chain(flags.split_whitespace()).chain(for_init.iter().copied())).join(" ")
}

/// Splits at spaces outside double quotes, as the kernel's `next_arg` does.
pub fn split_cmdline(cmdline: &str) -> Vec<&str> {
    let mut is_quoted = false;
    let words = cmdline.split(|c: char| {
        is_quoted ^= c == '"';
        c.is_whitespace() && !is_quoted
    });
    words.filter(|word| !word.is_empty()).collect()
}
