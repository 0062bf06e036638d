//! What each CPU mitigation costs: the same measurement as booted, and with each switch.

pub mod costs;
pub mod probe;

use std::time::Duration;

use self::costs::{AS_BOOTED, side};
use super::boots;
use super::kernels::{BootConfig, Kernels, Machine};
use crate::boot::Kernel;
use crate::cancel::Cancel;
use crate::host::machine::mitigations::{self, Switch, runtime};
use crate::plan::LocalPath;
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

/// The names and the boot flags of the system as booted, and of each switch.
pub fn sides(switches: &[Switch]) -> Vec<(String, &str)> {
    let switched = switches.iter().map(|switch| (side(switch), switch.how.as_str()));
    [(AS_BOOTED.to_owned(), "")].into_iter().chain(switched).collect()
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
            let names = Vec::from_iter(switches.iter().map(|it| it.name.as_str())).join(", ");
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
        let trials = probe::ENGINES.len() as u32 * probe::TRIALS_PER_BOOT;
        self.time.saturating_add(self.time / 10 + Duration::from_millis(200)).saturating_mul(trials)
    }

    /// Measures in guests, and returns what went wrong. The first boot shows what is in force.
    pub fn in_guests(
        &self,
        kernel: &Kernel,
        cmdline: &str,
        machine: Machine,
        document: &mut Document,
        mut progress: impl FnMut(usize, usize, &str),
    ) -> Result<Vec<Error>> {
        let configs = |switches: &[Switch]| {
            let config = |(name, flags)| BootConfig {
                name,
                kernel,
                cmdline: mitigations::with_flags(cmdline, flags),
            };
            sides(switches).into_iter().map(config).collect()
        };
        let mut boots = Kernels {
            configs: configs(&[]),
            repeats: 1,
            machine,
            commands: vec![self.arguments()],
        };
        if let Some(error) = boots.run(document, 0, &mut progress).pop() {
            return Err(error);
        }
        let Some(system) = document.systems.first() else { return Ok(Vec::new()) };
        let switches = self.select(mitigations::boot_switches(system))?;
        boots.configs = configs(&switches);
        boots.repeats = self.repeats;
        let errors = boots.run(document, 1, progress);
        costs::add(document, &switches);
        Ok(errors)
    }

    /// Measures on this host without a reboot. Each pair of runs is a block of its own.
    pub fn at_run_time(
        &self,
        switches: &[Switch],
        document: &mut Document,
        mut progress: impl FnMut(usize, usize, &str),
    ) -> Vec<Error> {
        let measure = || {
            let mut result = probe::measure(self.path, self.time, 1, &self.cancel)?;
            result.systems.iter_mut().for_each(|it| it.mitigations = Some(runtime::in_force()));
            Ok(result)
        };
        let total = 2 * switches.len() * self.repeats as usize;
        let mut errors = Vec::new();
        for turn in (0..total).take_while(|_| !self.cancel.is_requested()) {
            let pair = turn / 2;
            let switch = &switches[pair % switches.len()];
            // Which goes first alternates, so that a steady drift cancels.
            let is_switched = turn % 2 != pair / switches.len() % 2;
            let name = if is_switched { side(switch) } else { AS_BOOTED.into() };
            progress(turn, total, &name);
            match if is_switched { runtime::with_switch(switch, measure) } else { measure() } {
                Ok(mut result) => {
                    boots::assign(&mut result, &name, (pair / switches.len()) as u32, pair as u32);
                    document.append(result);
                }
                Err(error) => {
                    errors.push(error);
                    break;
                }
            }
        }
        errors.extend(boots::failures(document).next().map(Error::new));
        costs::add(document, switches);
        errors
    }
}
