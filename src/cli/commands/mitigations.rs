//! `xdpbench mitigations`

use std::process::ExitCode;
use std::time::Duration;

use clap::value_parser;
use serde_json::json;

use crate::boot::kexec::Installed;
use crate::cli::boots::{self, Delivery};
use crate::cli::flags::common::Precision;
use crate::cli::flags::guest::{self, GuestFlags};
use crate::cli::flags::reboot::RebootFlags;
use crate::cli::flags::values::PathFlag;
use crate::cli::output::bar::Bar;
use crate::cli::output::print;
use crate::cli::output::result_file::{self, ResultFile};
use crate::experiment::campaign::{self, Plan, Side};
use crate::experiment::mitigations::probe::Probe;
use crate::experiment::mitigations::{Request, sides};
use crate::host::machine::mitigations::{self, ALL, Switch, runtime};
use crate::host::net::veth::VethPair;
use crate::host::system;
use crate::procedure::scheduler::Rounds;
use crate::sys::signal;
use results::error::{Error, Result};
use results::record::{Document, System};
use results::report::render::terminal;
use results::report::sections::Page;
use results::report::table::Table;
use results::text::printable;
use results::units;

const DEFAULT_BOOTS: u32 = 3;
const DEFAULT_TIME: Duration = Duration::from_secs(1);
/// Longer than it takes to load a run's XDP program.
const ROUND_TIME: Duration = Duration::from_millis(200);

const AFTER_HELP: &str = "\
Alone, it lists what is in force and changes nothing. The other modes measure send, mmsg and
xdp-copy on one core: as booted, with all off, and with each off alone.

Examples:
  xdpbench mitigations
  sudo xdpbench mitigations --reboot --only all,pti -o costs.json
  xdpbench mitigations --status
  xdpbench mitigations --guest linux-image-6.12.deb
  sudo xdpbench mitigations --runtime
  xdpbench mitigations --runtime --path lo";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
#[command(mut_group("guest_flags", |flags| flags.requires("guest")))]
#[command(mut_group("Precision", |flags| flags.requires("runtime")))]
pub struct Args {
    /// Measure in QEMU, with this host's own mitigations left on. KERNEL is as for `kernels`
    #[arg(long, value_name = "KERNEL", group = "mode")]
    guest: Option<String>,
    /// Measure those that this host can switch without a reboot
    #[arg(long, group = "mode")]
    runtime: bool,
    /// Only these. `all` is all off together
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    only: Vec<String>,
    /// The boots of each [default: 3], or with --runtime the rounds
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(2..=1000), conflicts_with = "Precision")]
    repeat: Option<u32>,
    #[command(flatten)]
    precision: Precision,
    /// The time of each run [default: 1, or 0.2 until --precision]
    #[arg(short, long, value_parser = units::parse_positive_time)]
    time: Option<Duration>,
    /// Where the packets go: lo, veth, or by route, bridge or xdp-redirect, which the same core does
    #[arg(long, default_value = "veth", hide_possible_values = true)]
    path: PathFlag,
    /// The guest's boot flags, to which each switch is added
    #[arg(long, value_name = "FLAGS", requires = "guest")]
    cmdline: Option<String>,
    /// Print one boot's measurement.
    #[arg(long, group = "mode", hide = true)]
    measure: bool,
    /// Take a campaign's next step.
    #[arg(long = "continue", group = "mode", hide = true)]
    resume: bool,
    #[command(flatten)]
    booting: RebootFlags,
    #[command(flatten)]
    machine: GuestFlags,
    #[command(flatten)]
    delivery: Delivery,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let is_until_precise = args.runtime && args.repeat.is_none();
    let request = Request {
        cancel: signal::CANCEL.clone(),
        only: args.only.clone(),
        repeats: args.repeat.unwrap_or(DEFAULT_BOOTS),
        path: args.path.into(),
        time: args.time.unwrap_or(if is_until_precise { ROUND_TIME } else { DEFAULT_TIME }),
    };
    if let Some(outcome) = boots::manage(&args.booting, &args.delivery) {
        outcome
    } else if let Some(kernel) = &args.guest {
        in_guests(args, &request, kernel)
    } else if args.booting.reboot {
        start_campaign(args, &request)
    } else if args.runtime {
        at_run_time(args, &request)
    } else if args.measure {
        measure_this_boot(args, &request)
    } else if args.resume {
        signal::catch()?;
        campaign::resume(&request.cancel).map(|()| ExitCode::SUCCESS)
    } else {
        list(args, &request)
    }
}

fn this_system() -> System {
    let system = system::describe(None, None);
    System { mitigations: Some(mitigations::in_force(&system)), ..system }
}

fn measure_this_boot(args: &Args, request: &Request) -> Result<ExitCode> {
    let mut result = Probe::new(request.path, request.time, &request.cancel)?.measure_boot()?;
    for system in &mut result.systems {
        system.mitigations = Some(mitigations::in_force(system));
    }
    args.delivery.tags.add_to(&mut result.systems);
    print::json(&result).map(|()| ExitCode::SUCCESS)
}

fn start_campaign(args: &Args, request: &Request) -> Result<ExitCode> {
    campaign::check_host()?;
    let switches = request.select(mitigations::boot_switches(&this_system()))?;
    let kernel = Installed::running()?;
    // A host that cannot be measured is not worth a reboot.
    Probe::new(request.path, request.time, &request.cancel)?;
    let side = |(name, flags)| Side::new(name, kernel.clone(), flags);
    let plan = Plan {
        sides: sides(&switches).map(side).collect(),
        repeats: request.repeats,
        arguments: request.arguments(),
        measuring_time: request.time_per_boot(),
        switches,
        ..Plan::default()
    };
    boots::start(plan, "mitigations", &args.booting, &args.delivery)
}

fn in_guests(args: &Args, request: &Request, kernel: &str) -> Result<ExitCode> {
    let file = args.delivery.check_file()?;
    signal::catch()?;
    let machine = args.machine.machine(false, args.booting.deadline(request.time_per_boot()))?;
    let kernel = guest::open_kernel(kernel)?;
    let cmdline = args.cmdline.as_deref().unwrap_or_default();
    let mut document = result_file::new_document();
    let mut bar = Bar::default();
    let system = (kernel.release(), cmdline);
    let errors = request.in_guests(&machine, system, &mut document, |done, total, config| {
        bar.show(done, total, &config.name);
        machine.boot(&kernel, &config.cmdline, &[request.arguments()])
    })?;
    drop(bar);
    deliver(args, document, file, errors)
}

fn at_run_time(args: &Args, request: &Request) -> Result<ExitCode> {
    let file = args.delivery.check_file()?;
    let switches = runtime::switches();
    if switches.is_empty() {
        return Err(Error::new(
            "this host has no switch in /sys/kernel/debug/x86 that you may read, and no control \
             in prctl",
        )
        .remedy("use --reboot or --guest"));
    }
    let switches = request.select(switches)?;
    let restoring = runtime::restoring_commands(&switches);
    if !restoring.is_empty() {
        let warning = format!(
            "This host will run UNPROTECTED during the measurements. Only SIGKILL\n\
             leaves it so, and then this restores it:\n  {}",
            restoring.join("\n  ")
        );
        boots::confirm(&warning, args.booting.yes)?;
    }
    VethPair::gain_permission();
    signal::catch()?;
    let probe = Probe::new(request.path, request.time, &request.cancel)?;
    let mut document = result_file::new_document();
    let (mut bar, mut shown) = (Bar::default(), None);
    let rounds = args.repeat.map_or(args.precision.rounds(), Rounds::Exactly);
    let errors = request.in_rounds(&switches, rounds, &mut document, move |sides, scheduler| {
        let progress = scheduler.progress();
        bar.show_share(shown.replace(progress), progress, &scheduler.status());
        probe.measure_round(sides, scheduler)
    });
    deliver(args, document, file, errors)
}

fn deliver(
    args: &Args,
    mut document: Document,
    file: Option<ResultFile>,
    mut errors: Vec<Error>,
) -> Result<ExitCode> {
    if document.runs.is_empty() {
        return Err(errors.pop().unwrap_or_else(|| Error::new("nothing was measured")));
    }
    args.delivery.tags.add_to(&mut document.systems);
    errors.extend(args.delivery.deliver(&document, &boots::costs_text(&document), file).err());
    Ok(boots::status(&errors))
}

fn list(args: &Args, request: &Request) -> Result<ExitCode> {
    if args.delivery.check_file()?.is_some() {
        return Err(Error::usage("a listing has no result for -o")
            .remedy("add --reboot, --guest or --runtime to measure"));
    }
    let system = this_system();
    let mut switches = mitigations::boot_switches(&system);
    if !request.only.is_empty() {
        switches = request.select(switches)?;
    }
    let boots =
        if switches.is_empty() { 0 } else { (switches.len() + 1) * request.repeats as usize + 1 };
    let time = campaign::estimate(boots, args.booting.settle(), request.time_per_boot());
    let each = switches.iter().filter(|switch| switch.name != ALL);
    let state =
        |switch: &Switch| system.mitigations.as_ref()?.get(switch.members.first()?).cloned();
    let at_run_time = runtime::switches();

    if args.delivery.json {
        let entry = |switch: &Switch| json!({ "name": switch.name, "switch": switch.how, "state": state(switch) });
        let listing = json!({
            "mitigations": Vec::from_iter(each.map(entry)),
            "without_switch": mitigations::without_switch(&system),
            "runtime": Vec::from_iter(at_run_time.iter().map(|switch| json!({ "name": switch.name, "switch": switch.how }))),
            "boots": boots,
            "minutes": time.as_secs().div_ceil(60),
            "system": system,
        });
        return print::json(&listing).map(|()| ExitCode::SUCCESS);
    }

    let kernel = printable(system.kernel.as_deref().unwrap_or_default());
    let rows = each.flat_map(|switch| {
        let state = state(switch).filter(|state| state != "on").map(|state| [String::new(), state]);
        [[switch.members.join(" "), switch.how.clone()]].into_iter().chain(state)
    });
    let title = format!("In force on Linux {kernel}");
    let table = Table::new(title, ["name", "its switch, and its state"], rows, 0..0);
    let mut text = terminal::render(&Page::from_iter([table.into()]));
    let others = mitigations::without_switch(&system);
    if !others.is_empty() {
        text += &format!(
            "\nMitigated too, with no switch that bears on packets:\n  {}\n",
            others.join(", ")
        );
    }
    if !system.settings.keys().any(|key| key.starts_with("config.")) {
        text +=
            "\nThe kernel's build options are not in /boot, so hardening may be missing here.\n";
    }
    text += &match boots {
        0 => "\nNothing that a boot flag could turn off is in force.\n".into(),
        _ => format!(
            "\n`sudo xdpbench mitigations --reboot` measures them, in {boots} boots and about\n\
             {}. --only narrows that{}.\n",
            boots::minutes(time),
            if cfg!(target_arch = "x86_64") {
                ", and `--guest KERNEL` needs no reboot"
            } else {
                ""
            }
        ),
    };
    if !at_run_time.is_empty() {
        let names =
            Vec::from_iter(at_run_time.iter().map(|switch| switch.name.as_str())).join(", ");
        text += &format!("With no reboot, --runtime measures {names}.\n");
    }
    print::text(&text).map(|()| ExitCode::SUCCESS)
}
