//! `xdpbench kernels`

use std::collections::VecDeque;
use std::process::ExitCode;
use std::time::Duration;

use clap::value_parser;
use itertools::chain;

use super::loopback;
use crate::boot::kexec::Installed;
use crate::boot::{Acceleration, Kernel};
use crate::cli::boots::{self, Delivery};
use crate::cli::exit;
use crate::cli::flags::guest::{self, GuestFlags};
use crate::cli::flags::reboot::RebootFlags;
use crate::cli::flags::regression::{NoVerdict, RegressionFlags};
use crate::cli::flags::values::{self, EngineChoice, PathFlag};
use crate::cli::flags::workloads::WorkloadFlags;
use crate::cli::output::bar::Bar;
use crate::cli::output::{print, result_file};
use crate::engine::Engine;
use crate::experiment::campaign::{self, Plan, Side};
use crate::experiment::kernels::{self, BootConfig, Counted, LEAST_COUNT, Method};
use crate::experiment::variants::{Variant, Variants};
use crate::plan::LocalPath;
use crate::sys::signal;
use results::analysis::comparison::{self, mitigations};
use results::error::{Error, Result};
use results::record::Run;
use results::units;

/// Under emulation, a profile of instructions takes this many times the usual time of a run.
const PROFILING_SLOWDOWN: u32 = 30;
/// The same for the standard set, with room for a busy machine.
const STANDARD_SLOWDOWN: u32 = 125;

const AFTER_HELP: &str = "\
Every kernel boots with every --cmdline, in turn, and is compared with the first. In guests it needs
QEMU and busybox, and no root. Emulated time and instruction counts do not show what mitigations
cost. With --reboot, the kernels are this host's installed ones, and by default all of them.

Examples:
  xdpbench kernels linux-image-6.1.deb linux-image-6.12.deb --standard
  xdpbench kernels linux-image.deb kernel-core.rpm,kernel-modules-core.rpm
  xdpbench kernels linux-binary-7.2.deb,linux-modules-7.2.deb -o 7.2.json
  xdpbench kernels /boot/vmlinuz-$(uname -r),/lib/modules/$(uname -r) \\
      --cmdline '' --cmdline mitigations=off --repeat 10
  xdpbench kernels ../good . --instructions --path lo --engine send --bisect
  xdpbench kernels ../good . --instructions --profile --path lo --engine send
  sudo xdpbench kernels --reboot 6.1.0-50-amd64 6.1.0-50-cloud-amd64";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// A .deb, an .rpm, an image, an unpacked package or a built source tree. Commas join the parts of one
    /// kernel: IMAGE,MODULES or A.deb,B.deb. With --reboot, a release or its image in /boot
    #[arg(value_name = "KERNEL", required_unless_present = "mode")]
    kernels: Vec<String>,
    /// Boot flags. Give it once for each set to compare; '' is none
    #[arg(long, value_name = "FLAGS", default_value = "", hide_default_value = true)]
    cmdline: Vec<String>,
    /// Boot every combination this often
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..=100_000))]
    repeat: u32,
    /// Count instructions per packet, under emulation. The counts repeat on a busy machine too. The
    /// ends share a CPU, unless --guest-cpus is 2
    #[arg(long, conflicts_with_all = ["time", "mode"])]
    instructions: bool,
    /// Count and profile eight workloads in which kernels have changed before. Start here
    #[arg(long, conflicts_with_all = ["time", "guest_cpus", "mode", "path", "engine", "length", "workload", "setup"])]
    standard: bool,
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
    /// Show every difference between the systems, every interval and every profile
    #[arg(long, conflicts_with = "mode")]
    verbose: bool,
}

/// The flags that are passed on to `loopback`.
#[derive(clap::Args)]
#[command(next_help_heading = "Traffic")]
struct Traffic {
    /// Where the packets go [default: lo,veth]
    #[arg(long, value_name = "PATH,...", value_delimiter = ',')]
    path: Vec<PathFlag>,
    /// How to send [default: all]
    #[arg(long, value_name = "ENGINE,...", value_parser = values::named_or_all(), value_delimiter = ',')]
    engine: Vec<EngineChoice>,
    /// Payload bytes, from 16 to what the MTU holds [default: 16]
    #[arg(short, long, value_name = "BYTES,...", value_parser = values::length, value_delimiter = ',')]
    length: Vec<u16>,
    /// Stop each run after this time [default: 1]
    #[arg(short, long, value_parser = units::parse_positive_time)]
    time: Option<Duration>,
    /// Stop each run after this many packets [default with --instructions: 6400]
    #[arg(long, value_name = "N", value_parser = units::parse_count)]
    count: Option<u64>,
    #[command(flatten)]
    workload: WorkloadFlags,
    /// Measure in private namespaces in which this command has run, as in loopback. A guest gets the
    /// programs, files and modules that it names
    #[arg(long, value_name = "NAME=COMMAND")]
    setup: Vec<Variant>,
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
    Variants::setups(args.traffic.setup.clone(), true)?;
    args.traffic.check(args.profile)?;
    if reboot {
        return start_campaign(args);
    }
    if args.regression.decides_status() && args.kernels.len() * args.cmdline.len() < 2 {
        return Err(Error::usage(
            "one kernel with one command line has nothing to be compared with",
        )
        .remedy("name the base first, then the kernel to judge"));
    }
    args.check_method()?;
    if args.counts() && args.traffic.count.is_some_and(|count| count < LEAST_COUNT) {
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
    let slowdown = match (args.standard, args.instructions && args.profile) {
        (true, _) => STANDARD_SLOWDOWN,
        (_, true) => PROFILING_SLOWDOWN,
        _ => 1,
    };
    let deadline = args.booting.deadline(args.traffic.longest_time().saturating_mul(slowdown));
    let mut machine = args.guest.machine(args.counts(), deadline)?;
    if args.standard || args.traffic.workload.overload {
        machine.cpus = args.guest.guest_cpus.unwrap_or(2);
    }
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
    let (mut bar, mut booted) = (Bar::default(), VecDeque::new());
    let turns = 0..configs.len() * args.repeat as usize;
    let (results, mut errors) = machine.take_turns(&configs, turns, |done, total, config| {
        if booted.is_empty() {
            bar.show(done, total, &config.name);
            let next = (done..total)
                .take(machine.guests_at_once())
                .map(|turn| &configs[turn % configs.len()]);
            booted = machine.boot_all(
                next.map(|config| (&kernels[config.kernel], &*config.cmdline)),
                &args.commands(),
            );
        }
        booted.pop_front().unwrap_or_else(|| Err(Error::new("no guest was booted")))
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
    let text = boots::comparison_text(&document, &comparison, args.verbose);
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
    fn counts(&self) -> bool {
        self.instructions || self.standard
    }

    fn method(&self) -> Method {
        match (&self.traffic.workload, self.guest.guest_cpus) {
            (WorkloadFlags { overload: true, .. }, _) => Method::Overload,
            (WorkloadFlags { tcp: true, .. }, _) => Method::Tcp,
            (_, Some(2..)) => Method::TwoCpus,
            _ => Method::OneCpu,
        }
    }

    fn check_method(&self) -> Result<()> {
        let (method, cpus) = (self.method(), self.guest.guest_cpus.unwrap_or(1));
        let is_paced = matches!(method, Method::OneCpu | Method::TwoCpus);
        if self.instructions && cpus > if method == Method::Tcp { 1 } else { 2 } {
            return Err(Error::usage(
                "instructions are counted on two CPUs at most, and those of TCP on one",
            )
            .remedy("use fewer --guest-cpus"));
        }
        if self.instructions && !is_paced && (self.profile || self.traffic.count.is_some()) {
            return Err(Error::usage("the instructions of --tcp and --overload are counted over a fixed time, and as a whole")
                .remedy("leave out --count and --profile"));
        }
        Ok(())
    }

    /// The arguments of each xdpbench that measures one boot.
    fn commands(&self) -> Vec<Vec<String>> {
        let Traffic { time, count, .. } = self.traffic;
        if self.standard {
            return kernels::standard_set()
                .iter()
                .flat_map(|counted| counted.commands(count, true))
                .collect();
        } else if self.instructions {
            let counted =
                Counted { flags: self.traffic.arguments(), method: self.method(), is_brief: false };
            return counted.commands(count, self.profile);
        }
        let flags = [
            Some("loopback".into()),
            Some("--json".into()),
            // A boot gives one run of each workload, in slices unless the flags below rule them out.
            Some("--repeat=1".into()),
            time.map(|time| format!("--time={}", time.as_secs_f64())),
            count.map(|count| format!("--count={count}")),
            self.profile.then(|| "--profile".into()),
        ];
        vec![flags.into_iter().flatten().chain(self.traffic.arguments()).collect()]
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
        let engines = self.engine.iter().map(|choice| format!("--engine={}", engine_name(choice)));
        let lengths = self.length.iter().map(|length| format!("--length={length}"));
        let setups =
            self.setup.iter().map(|setup| format!("--setup={}={}", setup.name, setup.command));
        let is_plain = self.engine.is_empty() && self.setup.is_empty() && !self.workload.is_given();
        // With no engine named, `loopback` would go on to sweep the batch size.
        let more = [
            is_plain.then_some("--engine=all"),
            (self.setup.len() == 1).then_some("--single-setup"),
        ];
        let more = more.into_iter().flatten().map(String::from);
        chain!(paths, engines, lengths, setups, self.workload.arguments(), more).collect()
    }

    /// Refuses now what `loopback` would refuse in every boot.
    fn check(&self, is_profiled: bool) -> Result<()> {
        let is_for_veth = |choice: &EngineChoice| matches!(choice, EngineChoice::Named(engine) if !engine.uses_stack());
        let WorkloadFlags { overload, tcp, .. } = self.workload;
        let is_lo_by_default = !overload && (self.workload.is_given() || !self.setup.is_empty());
        let is_lo = self.path == [PathFlag::Lo] || (self.path.is_empty() && is_lo_by_default);
        if is_lo && !self.engine.is_empty() && self.engine.iter().all(is_for_veth) {
            return Err(loopback::no_engine_for_lo());
        } else if tcp && is_profiled {
            return Err(Error::usage("a profile is per packet, and TCP tests count none")
                .remedy("leave out --profile"));
        }
        self.path.iter().try_for_each(|&path| self.workload.check_path(path.into()))
    }

    fn longest_time(&self) -> Duration {
        let runs_per_length = (self.path.len().max(2) * Engine::senders().count()) as u32;
        let runs = [self.length.len(), self.setup.len(), self.workload.sockets.len()]
            .iter()
            .fold(runs_per_length, |runs, &count| runs.saturating_mul(count.max(1) as u32));
        self.time.unwrap_or(loopback::DEFAULT_TIME).saturating_mul(runs)
    }
}
