//! What each CPU mitigation costs: the same measurement as booted, and with each switch.

pub mod costs;
pub mod probe;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use self::costs::Sample;
use super::boots;
use super::kernels::{BootConfig, Machine};
use crate::boot::Boot;
use crate::cancel::Cancel;
use crate::host::machine::mitigations::{self, Switch};
use crate::plan::LocalPath;
use crate::procedure::scheduler::{Rounds, Scheduler};
use results::error::{Error, Result};
use results::record::Document;

/// What to measure, however the switches are made.
pub struct Request {
    /// Empty is every switch.
    pub only: Vec<String>,
    pub repeats: u32,
    pub path: LocalPath,
    /// Of each trial.
    pub time: Duration,
    pub cancel: Cancel,
}

/// The name of a switch's systems and runs in the result.
fn side_name(switch: Option<&Switch>) -> String {
    let Some(Switch { name, turns_on, .. }) = switch else { return "as booted".into() };
    format!("{name} {}", if *turns_on { "on" } else { "off" })
}

/// The names and the boot flags of the system as booted, and then of each switch.
pub fn sides(switches: &[Switch]) -> impl Iterator<Item = (String, &str)> {
    let sides = [None].into_iter().chain(switches.iter().map(Some));
    sides.map(|switch| (side_name(switch), switch.map_or("", |switch| &switch.how)))
}

impl Request {
    /// Those of `switches` that were asked for.
    pub fn select(&self, mut switches: Vec<Switch>) -> Result<Vec<Switch>> {
        if switches.is_empty() {
            return Err(Error::new("no mitigation that has a switch is in force")
                .remedy("boot without mitigations=off, or try another --guest-cpu"));
        }
        let is_known = |word: &String| switches.iter().any(|switch| switch.is_named(word));
        if let Some(word) = self.only.iter().find(|word| !is_known(word)) {
            let names =
                Vec::from_iter(switches.iter().map(|switch| switch.name.as_str())).join(", ");
            return Err(Error::new(format!(
                "--only {word} is no mitigation that can be switched here"
            ))
            .remedy(format!("choose from {names}")));
        }
        if !self.only.is_empty() {
            switches.retain(|switch| self.only.iter().any(|word| switch.is_named(word)));
        }
        Ok(switches)
    }

    /// The arguments of the xdpbench that measures one boot.
    pub fn arguments(&self) -> Vec<String> {
        let time = format!("--time={}", self.time.as_secs_f64());
        vec!["mitigations".into(), "--measure".into(), time, format!("--path={}", self.path.kind())]
    }

    /// About how long that takes.
    pub fn time_per_boot(&self) -> Duration {
        let trials = probe::ENGINES.len() as u32 * probe::ROUNDS_PER_BOOT;
        self.time.saturating_add(self.time / 10 + Duration::from_millis(200)).saturating_mul(trials)
    }

    /// Measures in guests, and returns what went wrong. The first boot shows what is in force.
    pub fn in_guests(
        &self,
        machine: &Machine,
        (release, cmdline): (&str, &str),
        document: &mut Document,
        mut boot: impl FnMut(usize, usize, &BootConfig) -> Result<Boot>,
    ) -> Result<Vec<Error>> {
        let config = |(name, flags): (String, &str)| {
            let cmdline = mitigations::with_flags(cmdline, flags);
            BootConfig { name, kernel: 0, release: release.into(), cmdline }
        };
        let as_booted = Vec::from_iter(sides(&[]).map(config));
        let (first, mut errors) = machine.take_turns(&as_booted, 0..1, &mut boot);
        errors.pop().map_or(Ok(()), Err)?;
        let Some(system) = first.iter().flat_map(|result| &result.systems).next() else {
            return Ok(errors);
        };
        let switches = self.select(mitigations::boot_switches(system))?;
        let configs = Vec::from_iter(sides(&switches).map(config));
        let turns = 1..configs.len() * self.repeats as usize;
        let (rest, errors) = machine.take_turns(&configs, turns, boot);
        let samples = first.into_iter().chain(rest).enumerate().map(|(turn, result)| {
            Sample::append(document, result, (turn % configs.len()).checked_sub(1), None)
        });
        let samples = Vec::from_iter(samples);
        costs::add(document, &switches, &samples);
        Ok(errors)
    }

    /// Measures without a reboot, and returns what went wrong. `round` gives a result for each of
    /// the sides, of which the first is the system as booted.
    pub fn in_rounds(
        &self,
        switches: &[Switch],
        rounds: Rounds,
        document: &mut Document,
        mut round: impl FnMut(&[Option<&Switch>], &mut Scheduler) -> Result<Vec<Document>>,
    ) -> Vec<Error> {
        let sides = Vec::from_iter([None].into_iter().chain(switches.iter().map(Some)));
        let (mut scheduler, started) = (Scheduler::new(rounds, fastrand::u32(..)), Instant::now());
        let (mut samples, mut errors) = (Vec::new(), Vec::new());
        while let Ok(results) = round(&sides, &mut scheduler).map_err(|error| errors.push(error)) {
            for (side, mut result) in results.into_iter().enumerate() {
                let repeat = scheduler.round();
                boots::assign(&mut result, &side_name(sides[side]), repeat, repeat);
                samples
                    .push(Sample::append(document, result, side.checked_sub(1), None).in_turns());
            }
            let margin = || costs::widest_margin(switches, &samples);
            if self.cancel.is_requested() || !scheduler.end_round(started.elapsed(), margin) {
                break;
            }
        }
        errors.extend(boots::failures(document).next().map(Error::new));
        costs::add(document, switches, &samples);
        document.schedule = scheduler.record();
        errors
    }
}
