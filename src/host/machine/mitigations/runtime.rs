//! The mitigations that can be switched without a reboot.

use std::collections::BTreeMap;
use std::fs;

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
    let enabled = FILES.iter().filter(|(_, file)| enabled_value(file).is_some());
    let files = Vec::from_iter(enabled.map(|(name, file)| (*name, format!("{file}=0"))));
    let all = (files.len() > 1).then(|| Switch { name: ALL.into(), ..Switch::of(files.clone()) });
    let features = FEATURES.into_iter().filter_map(|(name, control, feature)| {
        Some(Switch { turns_on: !is_mitigated(feature)?, ..Switch::of([(name, control.into())]) })
    });
    let each = files.into_iter().map(|file| Switch::of([file]));
    all.into_iter().chain(each).chain(features).collect()
}

/// The shell commands that put back what `switches` change for the whole host.
pub fn restoring_commands(switches: &[Switch]) -> Vec<String> {
    let is_switched = |name: &str| switches.iter().any(|switch| switch.has_member(name));
    let files = FILES.iter().filter(|(name, _)| is_switched(name));
    files
        .filter_map(|(_, file)| Some(format!("echo {} >{FOLDER}/{file}", enabled_value(file)?)))
        .collect()
}

fn enabled_value(file: &str) -> Option<String> {
    read(format!("{FOLDER}/{file}")).filter(|value| value != "0")
}

/// `None` if this thread has no say in it.
fn is_mitigated(feature: SpeculationFeature) -> Option<bool> {
    let state = speculative_feature_state(feature).ok()??;
    let is_free = state.contains(State::PRCTL) && !state.contains(State::FORCE_DISABLE);
    is_free.then(|| !state.contains(State::ENABLE))
}

/// A value for one of the files, or for one of this thread's features.
enum Setting {
    File(&'static str, String),
    Feature(SpeculationFeature, bool),
}

impl Setting {
    fn apply(&self) -> Result<()> {
        match self {
            Self::File(file, value) => fs::write(format!("{FOLDER}/{file}"), format!("{value}\n"))
                .context(format!("writing {value} to {FOLDER}/{file}")),
            Self::Feature(feature, is_mitigated) => {
                let control = if *is_mitigated { Control::DISABLE } else { Control::ENABLE };
                control_speculative_feature(*feature, control).context("PR_SET_SPECULATION_CTRL")
            }
        }
    }
}

/// Runs `work` with `switch` applied, and puts back whatever was changed.
pub fn with_switch<T>(switch: Option<&Switch>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let Some(switch) = switch else { return work() };
    let files = FILES.iter().filter(|(name, _)| switch.has_member(name)).filter_map(|(_, file)| {
        Some(["0".into(), enabled_value(file)?].map(|value| Setting::File(file, value)))
    });
    let features =
        FEATURES.iter().filter(|(name, ..)| switch.has_member(name)).map(|&(.., feature)| {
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
