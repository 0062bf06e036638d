//! `loopback` in one guest after another: every kernel and command line in turn, in a fresh boot
//! for each repeat.

mod instructions;

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

pub use self::instructions::LEAST_COUNT;

use crate::boot::{Acceleration, Boot, Guest, Kernel, Outcome};
use crate::error::{Context, Error, Result};
use crate::import;
use crate::plan::Limit;
use crate::record::{Document, End, Note, NoteCode, Run, Status, System, TestKind};

/// The exit status with which `loopback` refuses its flags.
const BAD_USAGE: u8 = 2;

/// One kernel with one set of boot flags.
pub struct BootConfig<'a> {
    /// Its systems' label and its runs' variant. No two configs share one.
    pub name: String,
    pub kernel: &'a Kernel,
    pub cmdline: String,
}

impl<'a> BootConfig<'a> {
    /// Every kernel with every command line.
    pub fn combinations(kernels: &'a [Kernel], cmdlines: &[String]) -> Vec<Self> {
        let mut configs: Vec<Self> = Vec::new();
        for kernel in kernels {
            for cmdline in cmdlines {
                let plain = format!("{} {}", kernel.release(), cmdline.trim()).trim().to_owned();
                // Two builds of one tree often have the same release.
                let (mut name, mut number) = (plain.clone(), 1);
                while configs.iter().any(|config| config.name == name) {
                    number += 1;
                    name = format!("{plain} #{number}");
                }
                configs.push(Self { name, kernel, cmdline: cmdline.clone() });
            }
        }
        configs
    }
}

pub struct Kernels<'a> {
    pub configs: Vec<BootConfig<'a>>,
    pub repeats: u32,
    /// The xdpbench that the guests run.
    pub binary: PathBuf,
    /// What `loopback` is to measure, as its flags.
    pub flags: Vec<String>,
    /// When each run ends. With neither limit, a default does.
    pub limit: Limit,
    pub acceleration: Acceleration,
    pub cpus: u32,
    /// A boot that takes longer has hung.
    pub deadline: Duration,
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
    /// Adds each boot to `document`, and returns what went wrong. A guest that fails is a result.
    /// A signal, or a failure on the host, ends the experiment. `progress` hears of each boot
    /// first.
    pub fn run(
        &self,
        document: &mut Document,
        mut progress: impl FnMut(usize, &BootConfig<'_>),
    ) -> Vec<Error> {
        let mut errors = Vec::new();
        let turns = (0..self.repeats)
            .flat_map(|repeat| self.configs.iter().map(move |config| (repeat, config)));
        for (done, (repeat, config)) in turns.enumerate() {
            progress(done, config);
            match self.measure(config, repeat) {
                Ok((result, failure)) => {
                    document.append(result);
                    let error = failure.map(|why| Error::new(format!("{}: {why}", config.name)));
                    errors.extend(error.filter(|error| !errors.contains(error)));
                }
                Err(error) => {
                    errors.push(error);
                    break;
                }
            }
        }
        errors
    }

    /// The result of one boot, and why it is not whole, if it is not.
    fn measure(&self, config: &BootConfig<'_>, repeat: u32) -> Result<(Document, Option<String>)> {
        let started = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let boot = self.guest(config).run(&self.script()?)?;
        if boot.outcome == Outcome::Exited(BAD_USAGE) {
            return Err(Error::usage(format!("loopback in the guest: {}", error_message(&boot))));
        }
        let mut result = match (boot.outcome, import::read(&boot.stdout, &config.name)) {
            (Outcome::Exited(_), Ok(result)) if !result.runs.is_empty() => result,
            _ => self.without_figures(config, &boot),
        };

        result.systems.iter_mut().for_each(|system| system.label.clone_from(&config.name));
        if self.counts_instructions() {
            instructions::restate(&mut result, &started);
        }
        for run in &mut result.runs {
            run.repeat = repeat;
            run.parameters.variant = Some(config.name.clone());
            // As a parameter, it keeps a guest's runs from being matched with a real machine's.
            run.parameters.other.insert("guest".into(), self.acceleration.name().into());
            run.notes.push(caveat(self.acceleration));
        }

        let failed = result.runs.iter().find(|run| run.status == Status::Failed);
        let failure = match boot.outcome {
            Outcome::Exited(1..) => Some(error_message(&boot)),
            _ => failed.and_then(|run| Some(run.notes.first()?.message.clone())),
        };
        Ok((result, failure))
    }

    fn counts_instructions(&self) -> bool {
        self.acceleration == Acceleration::CountInstructions
    }

    fn guest<'a>(&self, config: &BootConfig<'a>) -> Guest<'a> {
        let mut guest = Guest {
            cmdline: config.cmdline.clone(),
            cpus: self.cpus,
            acceleration: self.acceleration,
            programs: vec![self.binary.clone()],
            deadline: self.deadline,
            ..Guest::new(config.kernel)
        };
        // Without the module, veth may be built in. If it is not, `loopback` says so.
        guest.modules.extend(config.kernel.has_module("veth").then(|| "veth".into()));
        if self.counts_instructions() {
            guest.programs.push(instructions::LAUNCHER[0].into());
        }
        guest
    }

    fn script(&self) -> Result<String> {
        let binary = Path::new("/usr/local/bin").join(self.binary.file_name().unwrap_or_default());
        let mut words = vec![binary.display().to_string(), "loopback".into(), "--json".into()];
        words.extend_from_slice(&self.flags);
        if self.counts_instructions() {
            words.splice(..0, instructions::LAUNCHER.map(String::from));
            words.extend(instructions::flags(self.limit.count));
        } else {
            words.extend(self.limit.time.map(|time| format!("--time={}", time.as_secs_f64())));
            words.extend(self.limit.count.map(|count| format!("--count={count}")));
        }
        shlex::try_join(words.iter().map(String::as_str)).context("quoting the guest's command")
    }

    /// The result of a boot that gave none: what the host knows of the system, and one failed run.
    fn without_figures(&self, config: &BootConfig<'_>, boot: &Boot) -> Document {
        let cause = match boot.outcome {
            Outcome::Panicked => Note::new(
                NoteCode::GuestPanicked,
                boot.panic_message().map_or_else(
                    || "the guest reset or stopped without a word".into(),
                    |message| format!("the guest panicked: {message}"),
                ),
            ),
            Outcome::Hung => Note::new(
                NoteCode::GuestHung,
                format!(
                    "the guest hung, or needs more than --timeout {}",
                    self.deadline.as_secs_f64()
                ),
            ),
            Outcome::Exited(_) => Note::new(NoteCode::GuestFailed, error_message(boot)),
        };
        let console = Some(boot.console_tail()).filter(|tail| !tail.is_empty());
        let console = console.map(|tail| Note::new(NoteCode::GuestConsole, tail));
        let mut result = Document::new(Vec::new());
        result.systems.push(System {
            kernel: Some(config.kernel.release().into()),
            cmdline: Some(config.cmdline.clone()),
            ..System::default()
        });
        result.runs.push(Run {
            test: TestKind::Udp,
            status: Status::Failed,
            sender: Some(End { system: 0, ..End::default() }),
            notes: [cause].into_iter().chain(console).collect(),
            ..Run::default()
        });
        result
    }
}

/// Why the guest's `loopback` failed, in its own words.
fn error_message(boot: &Boot) -> String {
    let stderr = String::from_utf8_lossy(&boot.stderr);
    let error = stderr.lines().find_map(|line| line.strip_prefix("error: "));
    error.or(stderr.lines().last()).unwrap_or("loopback gave no result and no reason").into()
}
