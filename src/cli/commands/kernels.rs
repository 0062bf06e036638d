//! `xdpbench kernels`

use std::process::ExitCode;
use std::time::Duration;

use clap::value_parser;

use super::loopback;
use crate::boot::kexec::Installed;
use crate::boot::{Acceleration, Kernel};
use crate::cli::boots::{self, Delivery};
use crate::cli::exit;
use crate::cli::flags::common::given_or;
use crate::cli::flags::guest::{self, GuestFlags};
use crate::cli::flags::reboot::RebootFlags;
use crate::cli::flags::regression::{NoVerdict, RegressionFlags};
use crate::cli::flags::values::{self, EngineChoice, PathFlag};
use crate::cli::output::bar::Bar;
use crate::cli::output::{print, result_file};
use crate::engine::Engine;
use crate::experiment::campaign::{self, Plan, Side};
use crate::experiment::kernels::{self, BootConfig, LEAST_COUNT};
use crate::plan::LocalPath;
use crate::sys::signal;
use results::analysis::comparison::{self, mitigations};
use results::error::{Error, Result};
use results::record::Run;
use results::units;

/// Under emulation, a profile of instructions takes this many times the usual time of a run.
const PROFILING_SLOWDOWN: u32 = 30;

const AFTER_HELP: &str = "\
Every kernel boots with every --cmdline, in turn, and is compared with the first. In guests it needs
QEMU and busybox, and no root. Emulated time and instruction counts do not show what mitigations
cost. With --reboot, the kernels are this host's installed ones, and by default all of them.

Examples:
  xdpbench kernels linux-image-6.1.deb linux-image-6.12.deb --instructions
  xdpbench kernels linux-image-6.12.deb linux-binary-7.2.deb,linux-modules-7.2.deb -o 7.2.json
  xdpbench kernels /boot/vmlinuz-$(uname -r),/lib/modules/$(uname -r) \\
      --cmdline '' --cmdline mitigations=off --repeat 10
  xdpbench kernels ../good . --instructions --path lo --engine send --bisect
  xdpbench kernels ../good . --instructions --profile --path lo --engine send
  sudo xdpbench kernels --reboot 6.1.0-50-amd64 6.1.0-50-cloud-amd64";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// A .deb, an image, an unpacked package or a built source tree. Commas join the parts of one
    /// kernel: IMAGE,MODULES or A.deb,B.deb. With --reboot, a release or its image in /boot
    #[arg(value_name = "KERNEL", required_unless_present = "mode")]
    kernels: Vec<String>,
    /// Boot flags. Give it once for each set to compare; '' is none
    #[arg(long, value_name = "FLAGS", default_value = "", hide_default_value = true)]
    cmdline: Vec<String>,
    /// Boot every combination this often
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..=100_000))]
    repeat: u32,
    /// Count instructions per packet, under emulation. The counts repeat on a busy machine too
    #[arg(long, conflicts_with_all = ["time", "guest_cpus", "mode"])]
    instructions: bool,
    /// Also sample the kernel, so that a change is shown by function
    #[arg(long)]
    profile: bool,
    #[command(flatten)]
    guest: GuestFlags,
    #[command(flatten)]
    booting: RebootFlags,
    #[command(flatten)]
    traffic: Traffic,
    #[command(flatten, next_help_heading = "Comparing")]
    regression: RegressionFlags,
    #[command(flatten)]
    delivery: Delivery,
}

/// The flags that are passed on to `loopback`.
#[derive(clap::Args)]
#[command(next_help_heading = "Traffic")]
struct Traffic {
    /// Where the packets go [default: lo,veth]
    #[arg(long, value_name = "PATH,...", value_delimiter = ',')]
    path: Vec<PathFlag>,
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
    let RebootFlags { reboot, status, abort, .. } = args.booting;
    if (reboot || status || abort) && args.regression.is_given() {
        return Err(Error::usage("a campaign's result is judged after it has ended")
            .remedy(format!("give those flags to `xdpbench compare {}`", campaign::RESULT)));
    }
    if let Some(outcome) = boots::manage(&args.booting, &args.delivery) {
        return outcome;
    }
    if reboot {
        return start_campaign(args);
    }
    if args.regression.decides_status() && args.kernels.len() * args.cmdline.len() < 2 {
        return Err(Error::usage(
            "one kernel with one command line has nothing to be compared with",
        )
        .remedy("name the base first, then the kernel to judge"));
    }
    if args.instructions && args.traffic.count.is_some_and(|count| count < LEAST_COUNT) {
        return Err(Error::usage("so few packets would give too low a count of instructions")
            .remedy(format!("use --count {LEAST_COUNT} or more")));
    }
    let outcome = measure_and_print(args);
    if let Some(status) = exit::interrupted() {
        return Ok(status);
    }
    outcome.or_else(|failure| args.regression.without_verdict(failure))
}

fn measure_and_print(args: &Args) -> Result<ExitCode, NoVerdict> {
    let file = args.delivery.check_file()?;
    // Before any package is unpacked, so that a signal leaves no folder behind.
    signal::catch().map_err(Error::from)?;
    let slowdown = if args.instructions && args.profile { PROFILING_SLOWDOWN } else { 1 };
    let deadline = args.booting.deadline(args.traffic.longest_time().saturating_mul(slowdown));
    let machine = args.guest.machine(args.instructions, deadline)?;
    let acceleration = machine.acceleration;
    let open = |(index, parts): (usize, &String)| {
        let kind = if index == 0 { NoVerdict::SetUp } else { NoVerdict::NewSide };
        guest::open_kernel(parts).map_err(kind)
    };
    let kernels = args.kernels.iter().enumerate().map(open).collect::<Result<Vec<_>, _>>()?;
    let configs = kernels::combinations(kernels.iter().map(Kernel::release), &args.cmdline);
    if acceleration != Acceleration::Kvm && differ_in_mitigations(&args.cmdline) {
        print::message("warning", &format!("no verdict on mitigations: {}", mitigations::UNSEEN));
    }

    let mut document = result_file::new_document();
    let mut bar = Bar::default();
    let turns = 0..configs.len() * args.repeat as usize;
    let (results, mut errors) = machine.take_turns(&configs, turns, |done, total, config| {
        bar.show(done, total, &config.name);
        machine.boot(&kernels[config.kernel], &config.cmdline, &args.commands())
    });
    drop(bar);
    results.into_iter().for_each(|result| document.append(result));
    if document.runs.is_empty() {
        // Nothing was measured, so no earlier result is overwritten.
        return Err(errors.pop().unwrap_or_else(|| Error::new("no guest was booted")).into());
    }
    args.delivery.tags.add_to(&mut document.systems);

    let comparison =
        comparison::of_variants(&document, &args.regression.options()).unwrap_or_default();
    let text = boots::comparison_text(&document, &comparison);
    let checks = args.regression.checks(&comparison);
    let summary = (configs.len() > 1).then(|| format!("\nResult: {}.\n", checks.summary()));
    let caveat = kernels::caveat(acceleration).message;
    let text = format!("Note: {caveat}.\n\n{text}{}", summary.unwrap_or_default());
    errors.extend(args.delivery.deliver(&document, &text, file).err());
    if configs.len() > 1 && comparison.comparisons.is_empty() && errors.is_empty() {
        errors.push(Error::new("no two sides completed a like run, so nothing was compared"));
    }
    errors.iter().for_each(print::error);
    let base = &configs[0].name;
    let is_of_base = |run: &&Run| run.parameters.variant.as_ref() == Some(base);
    if args.regression.is_bisecting()
        && document.runs.iter().filter(is_of_base).all(|run| run.metric.is_none())
    {
        return Err(Error::new(format!("the base, {base}, gave no figure")).into());
    }
    Ok(args.regression.status(&checks, errors.is_empty()))
}

fn start_campaign(args: &Args) -> Result<ExitCode> {
    args.traffic.check()?;
    campaign::check_host()?;
    let kernels = if args.kernels.is_empty() {
        Installed::all()
    } else {
        args.kernels.iter().map(|name| Installed::find(name)).collect::<Result<_>>()?
    };
    let configs =
        kernels::combinations(kernels.iter().map(|kernel| &*kernel.release), &args.cmdline);
    if configs.len() < 2 {
        return Err(Error::new("one kernel with one command line has nothing to be compared with")
            .remedy("install or name another kernel, or give --cmdline twice"));
    }
    let side = |BootConfig { name, kernel, cmdline, .. }| {
        Side::new(name, kernels[kernel].clone(), &cmdline)
    };
    let plan = Plan {
        sides: configs.into_iter().map(side).collect(),
        repeats: args.repeat,
        arguments: args.commands().concat(),
        measuring_time: args.traffic.longest_time(),
        ..Plan::default()
    };
    boots::start(plan, "kernels", &args.booting, &args.delivery)
}

fn differ_in_mitigations(cmdlines: &[String]) -> bool {
    cmdlines.windows(2).any(|pair| mitigations::flags(&pair[0]) != mitigations::flags(&pair[1]))
}

impl Args {
    /// The arguments of each xdpbench that measures one boot.
    fn commands(&self) -> Vec<Vec<String>> {
        let Traffic { time, count, .. } = self.traffic;
        let with = |flags: Vec<String>| [self.traffic.arguments(), flags].concat();
        if self.instructions {
            let mut commands = vec![with(kernels::counting_flags(count))];
            commands.extend(self.profile.then(kernels::profiling_flags).map(with));
            return commands;
        }
        let flags = [
            // A boot gives one run of each workload, in slices unless the flags below rule them out.
            Some("--repeat=1".into()),
            time.map(|time| format!("--time={}", time.as_secs_f64())),
            count.map(|count| format!("--count={count}")),
            self.profile.then(|| "--profile".into()),
        ];
        vec![with(flags.into_iter().flatten().collect())]
    }
}

impl Traffic {
    fn arguments(&self) -> Vec<String> {
        let engine_name = |choice: &EngineChoice| match choice {
            EngineChoice::Auto => "auto",
            EngineChoice::Fastest => "fastest",
            EngineChoice::All => "all",
            EngineChoice::Named(engine) => engine.name(),
        };
        let paths =
            self.path.iter().map(|&path| format!("--path={}", LocalPath::from(path).kind()));
        let engines = given_or(&self.engine, EngineChoice::All);
        let engines = engines.iter().map(|choice| format!("--engine={}", engine_name(choice)));
        let lengths = self.length.iter().map(|length| format!("--length={length}"));
        let command = ["loopback", "--json"].map(String::from).into_iter();
        command.chain(paths).chain(engines).chain(lengths).collect()
    }

    /// Refuses now what `loopback` would refuse after every reboot.
    fn check(&self) -> Result<()> {
        let is_for_veth = |choice: &EngineChoice| matches!(choice, EngineChoice::Named(engine) if !engine.uses_stack());
        if self.path == [PathFlag::Lo] && self.engine.iter().all(is_for_veth) {
            return Err(loopback::no_engine_for_lo());
        }
        Ok(())
    }

    fn longest_time(&self) -> Duration {
        let runs_per_length = (self.path.len().max(2) * Engine::senders().count()) as u32;
        let runs = runs_per_length.saturating_mul(self.length.len() as u32);
        self.time.unwrap_or(loopback::DEFAULT_TIME).saturating_mul(runs)
    }
}
