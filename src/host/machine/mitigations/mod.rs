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
use self::table::{Evidence, MITIGATIONS};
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
    /// Whether `--only` with this word means it: a member, a flag, or a file in sysfs.
    pub fn is_named(&self, word: &str) -> bool {
        let is_member = |member: &String| {
            let known = MITIGATIONS.iter().filter(|it| it.name == member);
            member == word || known.flat_map(|it| [it.flag, it.file]).any(|name| name == word)
        };
        self.name == word || (self.name != ALL && self.members.iter().any(is_member))
    }
}

/// The mitigations that a boot flag could turn off on this machine, each with its state.
pub fn in_force(system: &System) -> BTreeMap<String, String> {
    let cmdline = &read("/proc/cmdline").unwrap_or_default();
    shown_by(&Evidence { system, cmdline, cpu_flags: &cpu_field("flags"), log: &kernel_log() })
}

fn shown_by(evidence: &Evidence<'_>) -> BTreeMap<String, String> {
    let states =
        MITIGATIONS.iter().filter_map(|it| Some((it.name.to_owned(), it.state(evidence)?)));
    states.collect()
}

/// What is left of it. Empty where only root may read it.
fn kernel_log() -> String {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg");
    let lines =
        file.into_iter().flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
    Vec::from_iter(lines).join("\n")
}

/// The boot flags for what `system` has in force: for all together, and then for each alone.
pub fn boot_switches(system: &System) -> Vec<Switch> {
    let is_in_force = |name| system.mitigations.as_ref().is_some_and(|all| all.contains_key(name));
    let found: Vec<_> =
        MITIGATIONS.iter().filter(|it| it.applies_to(system) && is_in_force(it.name)).collect();
    let switch = |group: &[&table::Mitigation]| {
        let members = Vec::from_iter(group.iter().map(|it| it.name.to_owned()));
        let how = Vec::from_iter(group.iter().map(|it| it.flag)).join(" ");
        Switch { name: members.join("+"), members, how, turns_on: false }
    };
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

/// The vulnerabilities that `system` mitigates in a way that no switch here changes.
pub fn without_switch(system: &System) -> Vec<&str> {
    let has_switch = |file: &str| {
        let mut known = MITIGATIONS.iter().filter(|it| it.file == file);
        known.any(|it| system.mitigations.as_ref().is_some_and(|all| all.contains_key(it.name)))
    };
    let mitigated = system.vulnerabilities.iter().filter(|(_, state)| state.contains("Mitigation"));
    mitigated.map(|(file, _)| file.as_str()).filter(|file| !has_switch(file)).collect()
}

/// `cmdline` with `flags` in place of those that set the same thing, as `pti=on` and `nopti` do.
pub fn with_flags(cmdline: &str, flags: &str) -> String {
    let subject = |flag: &str| {
        let name = flag.split('=').next().unwrap_or_default();
        name.strip_prefix("no").unwrap_or(name).replace('-', "_")
    };
    let mut replaced: Vec<_> = flags.split_whitespace().map(subject).collect();
    // Each of these adds a unit.
    replaced.retain(|name| name != "systemd.wants" && name != "systemd.mask");
    let words = split_cmdline(cmdline);
    // What follows `--` is for init.
    let (for_kernel, for_init) = words.split_at(words.iter().take_while(|it| **it != "--").count());
    let kept = for_kernel.iter().copied().filter(|word| !replaced.contains(&subject(word)));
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
