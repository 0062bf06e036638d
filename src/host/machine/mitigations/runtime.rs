//! The mitigations that can be switched without a reboot.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use rustix::process::{
    SpeculationFeature, SpeculationFeatureControl as Control, SpeculationFeatureState as State,
    control_speculative_feature, speculative_feature_state,
};

use super::{ALL, Switch};
use crate::host::read;
use results::error::{Context, Result};

/// RHEL 6 and 7 have these. Each holds 0 when its mitigation is off.
const FOLDER: &str = "/sys/kernel/debug/x86";
const FILES: [(&str, &str); 3] =
    [("pti", "pti_enabled"), ("retpoline", "retp_enabled"), ("ibrs", "ibrs_enabled")];

/// A thread has these only if it asks, and its new threads inherit them.
const FEATURES: [(&str, &str, SpeculationFeature); 2] = [
    ("spec_store_bypass", "PR_SPEC_STORE_BYPASS", SpeculationFeature::SpeculativeStoreBypass),
    ("spectre_v2_user", "PR_SPEC_INDIRECT_BRANCH", SpeculationFeature::IndirectBranchSpeculation),
];

/// Those that are on now, for the calling thread.
pub fn in_force() -> BTreeMap<String, String> {
    let files = FILES.iter().filter_map(|(name, file)| Some((*name, enabled_value(file)?)));
    let features = FEATURES.iter().filter(|(_, _, feature)| is_mitigated(*feature) == Some(true));
    let features = features.map(|(name, ..)| (*name, "on".to_owned()));
    files.chain(features).map(|(name, state)| (name.to_owned(), state)).collect()
}

pub fn switches() -> Vec<Switch> {
    let alone = |name: &str, how, turns_on| Switch {
        name: name.into(),
        members: vec![name.into()],
        how,
        turns_on,
    };
    let enabled = FILES.iter().filter(|(_, file)| enabled_value(file).is_some());
    let mut switches: Vec<_> =
        enabled.map(|(name, file)| alone(name, format!("{file}=0"), false)).collect();
    if switches.len() > 1 {
        let members = switches.iter().map(|it| it.name.clone()).collect();
        let how = Vec::from_iter(switches.iter().map(|it| it.how.as_str())).join(" ");
        switches.insert(0, Switch { name: ALL.into(), members, how, turns_on: false });
    }
    for (name, control, feature) in FEATURES {
        switches.extend(is_mitigated(feature).map(|is_on| alone(name, control.into(), !is_on)));
    }
    switches
}

/// The shell commands that put back what `switches` change for the whole host.
pub fn restoring_commands(switches: &[Switch]) -> Vec<String> {
    let is_switched = |name: &str| switches.iter().flat_map(|it| &it.members).any(|it| it == name);
    let files = FILES.iter().filter(|(name, _)| is_switched(name));
    files
        .filter_map(|(_, file)| Some(format!("echo {} >{FOLDER}/{file}", enabled_value(file)?)))
        .collect()
}

fn path(file: &str) -> PathBuf {
    [FOLDER, file].iter().collect()
}

fn enabled_value(file: &str) -> Option<String> {
    read(path(file)).filter(|value| value != "0")
}

/// `None` if this thread has no say in it.
fn is_mitigated(feature: SpeculationFeature) -> Option<bool> {
    let state = speculative_feature_state(feature).ok()??;
    let is_free = state.contains(State::PRCTL) && !state.contains(State::FORCE_DISABLE);
    is_free.then(|| !state.contains(State::ENABLE))
}

/// Makes one setting so.
enum Setting {
    File(PathBuf, String),
    Feature(SpeculationFeature, bool),
}

impl Setting {
    fn apply(&self) -> Result<()> {
        match self {
            Self::File(path, value) => fs::write(path, format!("{value}\n"))
                .context(format!("writing {value} to {}", path.display())),
            Self::Feature(feature, is_mitigated) => {
                let control = if *is_mitigated { Control::DISABLE } else { Control::ENABLE };
                control_speculative_feature(*feature, control).context("PR_SET_SPECULATION_CTRL")
            }
        }
    }
}

/// Runs `work` with `switch` applied, and puts back whatever was changed.
pub fn with_switch<T>(switch: &Switch, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let is_member = |name: &str| switch.members.iter().any(|member| member == name);
    let files = FILES.iter().filter(|(name, _)| is_member(name)).filter_map(|(_, file)| {
        Some([
            Setting::File(path(file), "0".into()),
            Setting::File(path(file), enabled_value(file)?),
        ])
    });
    let features = FEATURES.iter().filter(|(name, ..)| is_member(name)).map(|&(_, _, feature)| {
        [switch.turns_on, !switch.turns_on].map(|is_on| Setting::Feature(feature, is_on))
    });
    // Read before any is written, as writing one of RHEL's files can change another.
    let changes: Vec<_> = files.chain(features).collect();

    let applied = changes.iter().take_while(|[wanted, _]| wanted.apply().is_ok()).count();
    // A refused write leaves its mitigation in force, and the measurement records that.
    let outcome = work();
    let restored: Vec<_> =
        changes[..applied].iter().rev().map(|[_, before]| before.apply()).collect();
    restored.into_iter().collect::<Result<()>>().context("a mitigation could not be restored")?;
    outcome
}
