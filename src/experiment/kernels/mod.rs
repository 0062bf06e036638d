//! A measurement in one guest after another: every kernel and command line in turn, in a fresh boot
//! for each repeat.

mod instructions;
#[cfg(test)]
pub(super) mod tests;

use std::collections::VecDeque;
use std::num::NonZero;
use std::ops::Range;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, SystemTime};

pub use self::instructions::{Counted, LEAST_COUNT, Method, standard_set};

use super::boots;
use crate::boot::{Acceleration, Boot, Guest, Kernel, Outcome};
use crate::cancel::Cancel;
use results::error::{BAD_USAGE, Context, Error, Result};
use results::import;
use results::record::{Document, Note, NoteCode, redact, timestamp};

/// Each takes up to a gigabyte of memory.
const MAX_GUESTS: usize = 4;

/// One kernel with one set of boot flags.
pub struct BootConfig {
    /// Its systems' label and its runs' variant. No two configs share one.
    pub name: String,
    /// The kernel's place among those that were given.
    pub kernel: usize,
    pub release: String,
    pub cmdline: String,
}

/// Every kernel with every command line.
pub fn combinations<'a>(
    releases: impl Iterator<Item = &'a str>,
    cmdlines: &[String],
) -> Vec<BootConfig> {
    let mut configs: Vec<BootConfig> = Vec::new();
    for (kernel, release) in releases.enumerate() {
        for cmdline in cmdlines.iter().cloned() {
            let plain = format!("{release} {}", redact::cmdline(&cmdline)).trim().to_owned();
            let mut name = plain.clone();
            // Two builds of one tree often have the same release.
            for number in 2.. {
                if configs.iter().all(|config| config.name != name) {
                    break;
                }
                name = format!("{plain} #{number}");
            }
            configs.push(BootConfig { name, kernel, release: release.into(), cmdline });
        }
    }
    configs
}

/// The guest that each boot happens in.
pub struct Machine {
    /// The xdpbench that it runs.
    pub binary: PathBuf,
    pub acceleration: Acceleration,
    pub cpus: u32,
    pub cpu_model: Option<String>,
    /// A boot that takes longer has hung.
    pub deadline: Duration,
    pub cancel: Cancel,
}

/// What the figures do not show. Every run carries it.
pub fn caveat(acceleration: Acceleration) -> Note {
    match acceleration {
        Acceleration::Kvm => Note::new(
            NoteCode::VirtualMachine,
            "these are a KVM guest's figures, and the host's own mitigations are in all of them",
        ),
        Acceleration::Emulated => Note::new(
            NoteCode::EmulatedTime,
            "emulated time does not show what mitigations cost, nor how fast a real CPU would be",
        ),
        Acceleration::CountInstructions => Note::new(
            NoteCode::InstructionCounts,
            "instruction counts show changes in code; they do not show what mitigations cost, \
             nor cache misses or contention",
        ),
    }
}

impl Machine {
    /// Boots `configs` in turn, and returns each turn's result and what went wrong. A guest that
    /// fails is a result. A signal, or a failure on the host, ends the experiment. `boot` gets the
    /// turn, the number of turns and the config.
    pub fn take_turns(
        &self,
        configs: &[BootConfig],
        turns: Range<usize>,
        mut boot: impl FnMut(usize, usize, &BootConfig) -> Result<Boot>,
    ) -> (Vec<Document>, Vec<Error>) {
        let (mut results, mut errors) = (Vec::new(), Vec::new());
        for turn in turns.clone() {
            let config = &configs[turn % configs.len()];
            let started = timestamp(SystemTime::now());
            let boot = match boot(turn, turns.end, config) {
                Ok(boot) => boot,
                Err(error) => {
                    errors.extend((!self.cancel.is_requested()).then_some(error));
                    break;
                }
            };
            let result = self.result(&boot, config, (turn / configs.len()) as u32, &started);
            let failure = match boot.outcome {
                Outcome::Exited(1..) => {
                    Some(format!("{}: {}", config.name, boots::error_message(&boot.stderr)))
                }
                _ => boots::failures(&result).next(),
            };
            errors.extend(failure.map(Error::new).filter(|error| !errors.contains(error)));
            results.push(result);
        }
        (results, errors)
    }

    /// The guests that may run at once. Only counts do not depend on what else runs.
    pub fn guests_at_once(&self) -> usize {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        if self.acceleration == Acceleration::CountInstructions { cores.min(MAX_GUESTS) } else { 1 }
    }

    /// As [`Self::boot`], for each kernel with its command line at the same time.
    pub fn boot_all<'a>(
        &self,
        guests: impl Iterator<Item = (&'a Kernel, &'a str)>,
        commands: &[Vec<String>],
    ) -> VecDeque<Result<Boot>> {
        thread::scope(|scope| {
            let boot =
                |(kernel, cmdline)| scope.spawn(move || self.boot(kernel, cmdline, commands));
            let threads = Vec::from_iter(guests.map(boot));
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
                .collect()
        })
    }

    /// Runs an xdpbench with each of `commands` in one guest. Each prints a result.
    pub fn boot(&self, kernel: &Kernel, cmdline: &str, commands: &[Vec<String>]) -> Result<Boot> {
        let mut guest = Guest {
            cmdline: cmdline.into(),
            cpus: self.cpus,
            cpu_model: self.cpu_model.clone(),
            acceleration: self.acceleration,
            programs: vec![self.binary.clone()],
            deadline: self.deadline,
            cancel: self.cancel.clone(),
            ..Guest::new(kernel)
        };
        // Without its module, a device may be built in. If it is not, `loopback` says so.
        let arguments = || commands.iter().flatten();
        let has_bridge = arguments().any(|argument| argument == "--path=bridge");
        let modules = ["veth"].into_iter().chain(has_bridge.then_some("bridge"));
        guest.modules.extend(modules.filter(|name| kernel.has_module(name)).map(String::from));
        let setups =
            arguments().filter_map(|argument| argument.strip_prefix("--setup=")?.split_once('='));
        setups.for_each(|(_, command)| guest.provide_for(command));

        let binary = Path::new("/usr/local/bin").join(self.binary.file_name().unwrap_or_default());
        let (binary, is_counting) =
            (binary.display().to_string(), self.acceleration == Acceleration::CountInstructions);
        guest.programs.extend(is_counting.then(|| instructions::SCHEDULER.into()));
        let line = |command: &Vec<String>| {
            let launcher = if is_counting { instructions::launcher(command) } else { &[] };
            let words = [&binary].into_iter().chain(command).map(String::as_str);
            // A workload that a kernel cannot run must not cost the others their figures.
            shlex::try_join(launcher.iter().copied().chain(words))
                .map(|line| line + " || status=$?\n")
        };
        let lines: Result<String, _> = commands.iter().map(line).collect();
        let boot =
            guest.run(&(lines.context("quoting the guest's command")? + "exit ${status:-0}"))?;
        if boot.outcome == Outcome::Exited(BAD_USAGE) {
            let message = boots::error_message(&boot.stderr);
            return Err(Error::usage(format!("{} in the guest: {message}", commands[0][0])));
        }
        Ok(boot)
    }

    fn result(&self, boot: &Boot, config: &BootConfig, repeat: u32, started: &str) -> Document {
        let mut result = match (boot.outcome, import::read(&boot.stdout, &config.name)) {
            (Outcome::Exited(_), Ok(result)) if !result.runs.is_empty() => result,
            _ => boots::without_figures(&config.release, &config.cmdline, self.causes(boot)),
        };
        if self.acceleration == Acceleration::CountInstructions {
            instructions::convert_times(&mut result, started);
        }
        boots::assign(&mut result, &config.name, repeat, repeat);
        for run in &mut result.runs {
            // As a parameter, it keeps a guest's runs from being matched with a real machine's.
            run.parameters.other.insert("guest".into(), self.acceleration.to_string().into());
            run.notes.push(caveat(self.acceleration));
        }
        result
    }

    /// Why a boot gave no result.
    fn causes(&self, boot: &Boot) -> Vec<Note> {
        let cause = match boot.outcome {
            Outcome::Panicked => Note::new(
                NoteCode::GuestPanicked,
                boot.panic_message().map_or_else(
                    || "the guest reset or stopped with no console message".into(),
                    |message| format!("the guest panicked: {message}"),
                ),
            ),
            Outcome::Hung => {
                let seconds = self.deadline.as_secs_f64();
                let message = format!("the guest hung, or needs more than --timeout {seconds}");
                Note::new(NoteCode::GuestHung, message)
            }
            Outcome::Silent => {
                let remedy = match self.acceleration {
                    Acceleration::Kvm => "KVM may not work here, so try --emulate",
                    _ => "check QEMU, and that the kernel has CONFIG_SERIAL_8250_CONSOLE",
                };
                let message = format!("the guest printed nothing, and was given up; {remedy}");
                Note::new(NoteCode::GuestHung, message)
            }
            Outcome::Exited(_) => {
                Note::new(NoteCode::GuestFailed, boots::error_message(&boot.stderr))
            }
        };
        let console = Some(boot.console_tail()).filter(|tail| !tail.is_empty());
        let console = console.map(|tail| Note::new(NoteCode::GuestConsole, tail));
        [cause].into_iter().chain(console).collect()
    }
}
