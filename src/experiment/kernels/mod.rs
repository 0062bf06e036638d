//! A measurement in one guest after another: every kernel and command line in turn, in a fresh boot
//! for each repeat.

mod instructions;

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

pub use self::instructions::{LEAST_COUNT, counting_flags, profiling_flags};

use super::boots;
use crate::boot::{Acceleration, Boot, Guest, Kernel, Outcome};
use crate::cancel::Cancel;
use results::error::{BAD_USAGE, Context, Error, Result};
use results::import;
use results::record::{Document, Note, NoteCode, redact, timestamp};

/// One kernel with one set of boot flags.
pub struct BootConfig<'a, K = Kernel> {
    /// Its systems' label and its runs' variant. No two configs share one.
    pub name: String,
    pub kernel: &'a K,
    pub cmdline: String,
}

impl<'a, K> BootConfig<'a, K> {
    /// Every kernel with every command line.
    pub fn combinations(
        kernels: &'a [K],
        release: fn(&K) -> &str,
        cmdlines: &[String],
    ) -> Vec<Self> {
        let mut configs: Vec<Self> = Vec::new();
        for kernel in kernels {
            for cmdline in cmdlines {
                let plain = format!("{} {}", release(kernel), redact::cmdline(cmdline));
                // Two builds of one tree often have the same release.
                let taken = Vec::from_iter(configs.iter().map(|config| config.name.as_str()));
                let name = boots::unique_name(plain.trim(), &taken);
                configs.push(Self { name, kernel, cmdline: cmdline.clone() });
            }
        }
        configs
    }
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

pub struct Kernels<'a> {
    pub configs: Vec<BootConfig<'a>>,
    pub repeats: u32,
    pub machine: Machine,
    /// The arguments of each xdpbench that a boot runs. Each prints a result.
    pub commands: Vec<Vec<String>>,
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

impl Kernels<'_> {
    /// Adds each boot after the first `done` to `document`, and returns what went wrong. A guest
    /// that fails is a result. A signal, or a failure on the host, ends the experiment. `progress`
    /// is called before each boot.
    pub fn run(
        &self,
        document: &mut Document,
        done: usize,
        mut progress: impl FnMut(usize, usize, &str),
    ) -> Vec<Error> {
        let mut errors = Vec::new();
        let total = self.configs.len() * self.repeats as usize;
        for turn in done..total {
            let config = &self.configs[turn % self.configs.len()];
            progress(turn, total, &config.name);
            match self.measure(config, (turn / self.configs.len()) as u32) {
                Ok((result, failure)) => {
                    document.append(result);
                    errors.extend(failure.map(Error::new).filter(|error| !errors.contains(error)));
                }
                Err(error) => {
                    errors.extend((!self.machine.cancel.is_requested()).then_some(error));
                    break;
                }
            }
        }
        errors
    }

    /// The result of one boot, and why it is not whole, if it is not.
    fn measure(&self, config: &BootConfig<'_>, repeat: u32) -> Result<(Document, Option<String>)> {
        let started = timestamp(SystemTime::now());
        let boot = self.guest(config).run(&self.script()?)?;
        let message = boots::error_message(&boot.stderr);
        if boot.outcome == Outcome::Exited(BAD_USAGE) {
            return Err(Error::usage(format!("{} in the guest: {message}", self.commands[0][0])));
        }
        let mut result = match (boot.outcome, import::read(&boot.stdout, &config.name)) {
            (Outcome::Exited(_), Ok(result)) if !result.runs.is_empty() => result,
            _ => {
                boots::without_figures(config.kernel.release(), &config.cmdline, self.causes(&boot))
            }
        };
        if self.counts_instructions() {
            instructions::convert_times(&mut result, &started);
        }
        boots::assign(&mut result, &config.name, repeat, repeat);
        let acceleration = self.machine.acceleration;
        for run in &mut result.runs {
            // As a parameter, it keeps a guest's runs from being matched with a real machine's.
            run.parameters.other.insert("guest".into(), acceleration.name().into());
            run.notes.push(caveat(acceleration));
        }
        let failure = match boot.outcome {
            Outcome::Exited(1..) => Some(format!("{}: {message}", config.name)),
            _ => boots::failures(&result).next(),
        };
        Ok((result, failure))
    }

    fn counts_instructions(&self) -> bool {
        self.machine.acceleration == Acceleration::CountInstructions
    }

    fn guest<'a>(&self, config: &BootConfig<'a>) -> Guest<'a> {
        let mut guest = Guest {
            cmdline: config.cmdline.clone(),
            cpus: self.machine.cpus,
            cpu_model: self.machine.cpu_model.clone(),
            acceleration: self.machine.acceleration,
            programs: vec![self.machine.binary.clone()],
            deadline: self.machine.deadline,
            cancel: self.machine.cancel.clone(),
            ..Guest::new(config.kernel)
        };
        // Without its module, a device may be built in. If it is not, `loopback` says so.
        let has_bridge = self.commands[0].iter().any(|argument| argument == "--path=bridge");
        let modules = ["veth"].into_iter().chain(has_bridge.then_some("bridge"));
        guest.modules.extend(modules.filter(|it| config.kernel.has_module(it)).map(String::from));
        if self.counts_instructions() {
            guest.programs.push(instructions::LAUNCHER[0].into());
        }
        guest
    }

    fn script(&self) -> Result<String> {
        let name = self.machine.binary.file_name().unwrap_or_default();
        let binary = Path::new("/usr/local/bin").join(name).display().to_string();
        let launcher = instructions::LAUNCHER.into_iter().filter(|_| self.counts_instructions());
        let lines = self.commands.iter().map(|arguments| {
            let words = launcher.clone().map(String::from).chain([binary.clone()]);
            let words = Vec::from_iter(words.chain(arguments.iter().cloned()));
            shlex::try_join(words.iter().map(String::as_str))
        });
        let lines: Result<Vec<_>, _> = lines.collect();
        Ok(lines.context("quoting the guest's command")?.join(" && "))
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
                let seconds = self.machine.deadline.as_secs_f64();
                let message = format!("the guest hung, or needs more than --timeout {seconds}");
                Note::new(NoteCode::GuestHung, message)
            }
            Outcome::Silent => {
                let remedy = match self.machine.acceleration {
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
