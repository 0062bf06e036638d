//! `xdpbench kernels`

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs, thread};

use clap::value_parser;

use crate::boot::{Acceleration, Kernel};
use crate::cli::exit;
use crate::cli::flags::regression::RegressionFlags;
use crate::cli::flags::values::{self, EngineChoice};
use crate::cli::output::bar::Bar;
use crate::cli::output::print;
use crate::cli::output::result_file::{self, ResultFile};
use crate::engine::Engine;
use crate::error::{Context, Error, Result};
use crate::experiment::kernels::{self, BootConfig, Kernels, LEAST_COUNT};
use crate::measure::units;
use crate::plan::Limit;
use crate::record::Document;
use crate::report::comparison::{self, Comparison, mitigations};
use crate::report::{comparison_text, sides};
use crate::sys::signal;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// Every engine on both paths.
fn max_runs_per_length() -> u32 {
    2 * Engine::senders().count() as u32
}

const AFTER_HELP: &str = "\
Every kernel boots with every --cmdline, in turn, and is compared with the first. It needs QEMU and
busybox, and no root. Emulated time and instruction counts do not show what mitigations cost.

Examples:
  xdpbench kernels linux-image-6.1.deb linux-image-6.12.deb --instructions
  xdpbench kernels linux-image-6.12.deb linux-binary-7.2.deb,linux-modules-7.2.deb -o 7.2.json
  xdpbench kernels /boot/vmlinuz-$(uname -r),/lib/modules/$(uname -r) \\
      --cmdline '' --cmdline mitigations=off --repeat 10
  xdpbench kernels ../good . --instructions --path lo --engine send --bisect";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// A .deb, an image, an unpacked package or a built source tree. Commas join the parts of one
    /// kernel: IMAGE,MODULES or A.deb,B.deb
    #[arg(value_name = "KERNEL", required = true)]
    kernels: Vec<String>,
    /// Boot flags. Give it once for each set to compare; '' is none
    #[arg(long, value_name = "FLAGS", default_value = "", hide_default_value = true)]
    cmdline: Vec<String>,
    /// Boot every combination this often
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..=100_000))]
    repeat: u32,
    #[command(flatten)]
    machine: Machine,
    #[command(flatten)]
    traffic: Traffic,
    #[command(flatten, next_help_heading = "Comparing")]
    regression: RegressionFlags,
    /// Print the result as one JSON document
    #[arg(long, help_heading = "Output")]
    json: bool,
    /// Save the result as JSON
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    output: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Guest")]
struct Machine {
    /// Count instructions per packet, under emulation. The counts repeat on a busy machine too
    #[arg(long, conflicts_with_all = ["time", "guest_cpus"])]
    instructions: bool,
    /// Emulate the CPU even where there is KVM
    #[arg(long)]
    emulate: bool,
    /// The guest's CPUs [default: 2, or 1 if this machine has no more]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=255))]
    guest_cpus: Option<u32>,
    /// The xdpbench to run in the guest [default: this one]
    #[arg(long, value_name = "FILE")]
    guest_binary: Option<PathBuf>,
    /// A boot that takes longer has hung [default: 5m, and what --time adds]
    #[arg(long, value_name = "TIME", value_parser = units::parse_positive_time)]
    timeout: Option<Duration>,
}

/// The flags that are passed on to `loopback`.
#[derive(clap::Args)]
#[command(next_help_heading = "Traffic")]
struct Traffic {
    /// Where the packets go [default: both]
    #[arg(long, value_name = "PATH,...", value_parser = ["lo", "veth"], value_delimiter = ',')]
    path: Vec<String>,
    /// How to send
    #[arg(long, value_name = "ENGINE,...", value_parser = values::named_or_all(), value_delimiter = ',', default_value = "all")]
    engine: Vec<EngineChoice>,
    /// Payload bytes, from 16 to what the MTU holds
    #[arg(short, long, value_name = "BYTES,...", value_parser = values::length, value_delimiter = ',', default_value = "16")]
    length: Vec<u16>,
    /// Stop each run after this time [default: 1]
    #[arg(short, long, value_parser = units::parse_positive_time)]
    time: Option<Duration>,
    /// Stop each run after this many packets [default with --instructions: 6400]
    #[arg(long, value_name = "N", value_parser = units::parse_count)]
    count: Option<u64>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if args.regression.decides_status() && args.kernels.len() * args.cmdline.len() < 2 {
        return Err(Error::usage(
            "one kernel with one command line has nothing to be compared with",
        )
        .remedy("name the base first, then the kernel to judge"));
    }
    if args.machine.instructions && args.traffic.count.is_some_and(|count| count < LEAST_COUNT) {
        return Err(Error::usage("so few packets would give too low a count of instructions")
            .remedy(format!("use --count {LEAST_COUNT} or more")));
    }
    let outcome = measure_and_print(args);
    if let Some(status) = exit::interrupted() {
        return Ok(status);
    }
    match outcome {
        Ok(Findings { comparison, is_whole }) => Ok(args.regression.status(&comparison, is_whole)),
        Err(error) => args.regression.without_verdict(error),
    }
}

struct Findings {
    /// Empty if there is only one side.
    comparison: Comparison,
    /// No guest failed.
    is_whole: bool,
}

fn measure_and_print(args: &Args) -> Result<Findings> {
    let file = args.output.as_deref().map(ResultFile::check).transpose()?;
    // Before any package is unpacked, so that a signal leaves no folder behind.
    signal::catch()?;
    let binary = args.machine.binary()?;
    let kernels = args.kernels.iter().map(|parts| open(parts)).collect::<Result<Vec<_>>>()?;
    let experiment = Kernels {
        configs: BootConfig::combinations(&kernels, &args.cmdline),
        repeats: args.repeat,
        binary,
        flags: args.traffic.flags(),
        limit: Limit { time: args.traffic.time, count: args.traffic.count },
        acceleration: args.machine.acceleration(),
        cpus: args.machine.cpus(),
        deadline: args
            .machine
            .timeout
            .unwrap_or(DEFAULT_TIMEOUT.saturating_add(args.traffic.longest_time())),
    };

    if experiment.acceleration != Acceleration::Kvm && differ_in_mitigations(&args.cmdline) {
        print::stderr(&format!("warning: no verdict on mitigations: {}", mitigations::UNSEEN));
    }

    let mut document = result_file::new_document();
    let mut bar = Bar::default();
    let boots = experiment.configs.len() * args.repeat as usize;
    let mut errors =
        experiment.run(&mut document, |done, config| bar.show(done, boots, &config.name));
    drop(bar);
    if signal::received().is_some() {
        // The last is that of the boot which the signal cut short.
        errors.pop();
    }
    if document.runs.is_empty() {
        // Nothing was measured, so no earlier result is overwritten.
        return Err(errors.pop().unwrap_or_else(|| Error::new("no guest was booted")));
    }

    let comparison =
        comparison::of_variants(&document, &args.regression.options()).unwrap_or_default();
    let sections = [sides::render(&document), comparison_text::render(&comparison)];
    let sections = sections.into_iter().filter(|section| !section.is_empty());
    let text = sections.collect::<Vec<_>>().join("\n");
    let text = format!("Note: {}.\n\n{text}", kernels::caveat(experiment.acceleration).message);
    errors.extend(deliver(&document, &text, file, args.json).err());
    if experiment.configs.len() > 1 && comparison.comparisons.is_empty() && errors.is_empty() {
        errors.push(Error::new("no two sides completed a like run, so nothing was compared"));
    }
    errors.iter().for_each(print::error);
    Ok(Findings { comparison, is_whole: errors.is_empty() })
}

fn differ_in_mitigations(cmdlines: &[String]) -> bool {
    cmdlines.windows(2).any(|pair| mitigations::flags(&pair[0]) != mitigations::flags(&pair[1]))
}

/// The text goes to standard error whenever the JSON is on standard output.
fn deliver(document: &Document, text: &str, file: Option<ResultFile>, as_json: bool) -> Result<()> {
    let saved = result_file::save_or_print(document, file, as_json);
    if !as_json && saved.is_ok() {
        return print::stdout(text);
    }
    text.lines().for_each(print::stderr);
    let printed = if as_json { print::json(document) } else { Ok(()) };
    saved.and(printed)
}

fn open(parts: &str) -> Result<Kernel> {
    // A name may have a comma of its own.
    let parts = if Path::new(parts).exists() { vec![parts] } else { parts.split(',').collect() };
    if let Some(missing) = parts.iter().find(|part| !Path::new(part).exists()) {
        return Err(Error::new(format!("there is no file or folder {missing:?}"))
            .remedy("give a .deb, an image or a folder, with commas between a kernel's parts"));
    }
    Kernel::open(&parts)
}

impl Machine {
    fn acceleration(&self) -> Acceleration {
        if self.instructions {
            return Acceleration::CountInstructions;
        }
        if self.emulate {
            return Acceleration::Emulated;
        }
        match Acceleration::check_kvm() {
            Ok(()) => Acceleration::Kvm,
            Err(error) => {
                print::stderr(&format!(
                    "note: emulating, as KVM is not available ({})",
                    error.cause
                ));
                Acceleration::Emulated
            }
        }
    }

    fn cpus(&self) -> u32 {
        let has_two = thread::available_parallelism().map_or(1, NonZero::get) > 1;
        self.guest_cpus.unwrap_or(if has_two && !self.instructions { 2 } else { 1 })
    }

    fn binary(&self) -> Result<PathBuf> {
        let Some(path) = &self.guest_binary else {
            return env::current_exe().context("finding this program");
        };
        fs::canonicalize(path).ok().filter(|path| path.is_file()).ok_or_else(|| {
            Error::new(format!("--guest-binary {} is no file", path.display()))
                .remedy("give the path of an xdpbench built for x86-64")
        })
    }
}

impl Traffic {
    fn flags(&self) -> Vec<String> {
        let engine_name = |choice: &EngineChoice| match choice {
            EngineChoice::Auto => "auto",
            EngineChoice::Fastest => "fastest",
            EngineChoice::All => "all",
            EngineChoice::Named(engine) => engine.name(),
        };
        let paths = self.path.iter().map(|path| format!("--path={path}"));
        let engines = self.engine.iter().map(|choice| format!("--engine={}", engine_name(choice)));
        let lengths = self.length.iter().map(|length| format!("--length={length}"));
        paths.chain(engines).chain(lengths).collect()
    }

    fn longest_time(&self) -> Duration {
        let runs = max_runs_per_length().saturating_mul(self.length.len() as u32);
        self.time.unwrap_or_default().saturating_mul(runs)
    }
}
