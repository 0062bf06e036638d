//! `xdpbench loopback`

use std::process::ExitCode;
use std::time::Duration;

use clap::ValueEnum;

use crate::cli::flags::common::{Cpus, Packets, Repeat, Span};
use crate::cli::flags::flows::{DropReasons, FlowFlags};
use crate::cli::flags::output::Output;
use crate::cli::flags::thresholds::Thresholds;
use crate::cli::flags::values::{self, EngineChoice, PathFlag};
use crate::cli::flags::workloads::WorkloadFlags;
use crate::cli::measure::Measurement;
use crate::cli::output::console::Detail;
use crate::engine::Engine;
use crate::experiment::variants::{Variant, Variants};
use crate::host::machine::topology::Topology;
use crate::host::net::veth::VethPair;
use crate::plan::{
    Cores, IoConfig, LocalPath, Loopback, Payload, Route, TcpKind, TcpPlan, TestPlan, Tuning,
    Workload,
};
use crate::setup::Host;
use crate::sys::signal::CANCEL;
use crate::workload::udp_stream::layout;
use results::error::{Error, Result};
use results::units;

pub const DEFAULT_TIME: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
#[command(
    mut_arg("sockets", |arg| arg.conflicts_with_all(["streams", "ranges"])),
    mut_arg("overload", |arg| arg.conflicts_with_all(["ranges", "busy_poll"])),
    mut_arg("tcp", |arg| arg.conflicts_with_all([
        "rx_engine", "frame_size", "imix", "batch", "busy_poll", "ranges", "drop_reasons", "profile",
        "pps", "min_pps", "max_loss", "verify_checksums",
    ])),
    after_help = "\
By default the engines take turns at full speed on each path, and then batch sizes do, to split \
the cost of sending. Of the CPUs, the first half send and the rest receive; a single one does both.

Examples:
  xdpbench loopback
  sudo xdpbench loopback --path veth --engine fastest --rx-engine fastest
  sudo xdpbench loopback --path route,bridge,xdp-redirect --engine xdp-copy
  xdpbench loopback --path lo --engine send -l 16 --bitrate 20M,40M
  xdpbench loopback --path lo --engine send --sockets 1,500
  xdpbench loopback --setup none= --setup pfifo='tc qdisc add dev lo root pfifo'
  xdpbench loopback --path route --setup a= --setup b='router: nft -f rules'")]
pub struct Args {
    /// Where the packets go [default: lo,veth, or lo with --setup]
    #[arg(long, value_name = "PATH,...", value_delimiter = ',')]
    path: Vec<PathFlag>,
    /// The UDP port [default: 5301 if it is free]
    #[arg(short, long, value_parser = values::port)]
    port: Option<u16>,
    /// How to receive. auto is the sender's engine on lo, and xdp-copy elsewhere
    #[arg(long, value_name = "ENGINE", value_parser = values::rx_engine(), default_value = "auto")]
    rx_engine: EngineChoice,
    /// Give a side private namespaces, and run this shell command in the sender's, or after
    /// `router:` or `receiver:` in theirs. Given twice or more, each is compared with the first
    #[arg(
        long,
        value_name = "NAME=COMMAND",
        conflicts_with = "variant",
        help_heading = "Comparing"
    )]
    setup: Vec<Variant>,
    /// In a guest of `kernels`, a single setup is compared with itself under another kernel.
    #[arg(long, hide = true)]
    single_setup: bool,
    /// In a guest that counts instructions on two CPUs, the reader waits until a burst is sent.
    #[arg(long, hide = true, value_parser = units::parse_positive_time)]
    read_delay: Option<Duration>,
    #[command(flatten)]
    packets: Packets,
    #[command(flatten)]
    workload: WorkloadFlags,
    #[command(flatten)]
    flows: FlowFlags,
    #[command(flatten)]
    span: Span,
    #[command(flatten)]
    repeat: Repeat,
    #[command(flatten)]
    cpus: Cpus,
    #[command(flatten)]
    thresholds: Thresholds,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    drops: DropReasons,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    args.packets.check_burst()?;
    let flows = args.flows.ranges()?;
    let topology = Topology::read()?;
    let cores = Cores::choose(&args.cpus.list()[0], &topology, 1)?;
    // A user namespace would take from these the privilege that they need on the host.
    let needs_host = args.output.profile
        || args.drops.drop_reasons
        || args.packets.busy_poll
        || args.workload.overload
        || !args.repeat.variants()?.is_empty();
    let setups = Some(Variants::setups(args.setup.clone(), args.single_setup)?)
        .filter(|setups| !setups.is_empty());
    if (args.path != [PathFlag::Lo] || setups.is_some()) && !needs_host {
        VethPair::gain_permission();
    }
    if setups.is_some() && args.rx_engine == EngineChoice::Fastest {
        return Err(Error::usage("the fastest receiver would bypass what a --setup changes")
            .remedy("name the --rx-engine, or leave it out"));
    }
    let WorkloadFlags { overload, tcp, .. } = args.workload;
    let (default_paths, default_engine) = match setups {
        // gso costs its sender so little that the reader's CPU cannot keep up.
        _ if overload => (&[PathFlag::Veth][..], EngineChoice::Named(Engine::Gso)),
        None if !args.workload.is_given() => {
            (&[PathFlag::Lo, PathFlag::Veth][..], EngineChoice::All)
        }
        _ => (&[PathFlag::Lo][..], EngineChoice::Named(Engine::Send)),
    };
    let can_make_veth = VethPair::check_allowed().is_ok();
    let mut plans = Vec::new();
    let mut sweep = None;
    for &flag in PathFlag::value_variants() {
        let path = LocalPath::from(flag);
        let is_named = args.path.contains(&flag);
        let is_default = default_paths.contains(&flag);
        if !(is_named || (is_default && args.path.is_empty())) {
            continue;
        }
        let on = |cores| Loopback {
            port: args.port,
            read_delay: args.read_delay,
            ..Loopback::new(path, cores)
        };
        let route = Route::Loopback(on(cores.clone()));
        let base = args.span.apply(TestPlan::new(Workload::UdpStream, route), Some(DEFAULT_TIME));
        let base = args.drops.apply(TestPlan { flows, ..base }, args.rx_engine)?;
        let can_work = path == LocalPath::Lo || can_make_veth;
        for mut plan in args.packets.plans(base, default_engine, &args.cpus)? {
            let engine = plan.io.engine.unwrap_or(Engine::PORTABLE);
            let needed = layout::workers_needed(plan.per_second(), engine);
            let senders = needed.min(plan.streams.map_or(usize::MAX, |streams| streams as usize));
            let route = on(Cores::choose(&plan.io.workers, &topology, senders)?);
            plan.route = Route::Loopback(route.clone());
            // An XDP receiver would bypass the sockets, and what a command sets up in its namespace.
            if args.workload.is_given() {
                check_workload(args, &route)?;
                plan.rx_engine =
                    plan.rx_engine.or((path != LocalPath::Lo).then_some(Engine::PORTABLE));
            } else if setups.is_some() && args.rx_engine == EngineChoice::Auto && flows.is_none() {
                let has_choice = !matches!(flag, PathFlag::Lo | PathFlag::XdpRedirect);
                plan.rx_engine = (has_choice && engine.uses_stack()).then_some(Engine::PORTABLE);
            }
            let suits_lo = flows.is_none()
                && [plan.io.engine, plan.rx_engine].into_iter().flatten().all(Engine::uses_stack);
            if path == LocalPath::Lo && !suits_lo {
                continue;
            }
            // Without root, the run on lo is enough.
            plan.is_optional |= !can_work && !is_named && suits_lo;
            // veth comes last and so is preferred: only there can AF_XDP be held against the stack.
            if can_work && is_default {
                sweep = Some(plan.clone());
            }
            if tcp {
                plan = over_tcp(plan, args.packets.length.is_empty())?;
            }
            plans.extend(args.workload.plans(&plan, &route));
        }
    }
    if plans.is_empty() {
        return Err(no_engine_for_lo());
    }

    let mut measurement = Measurement::prepare(&args.output, Some(&args.repeat))?;
    if let Some(setups) = setups {
        measurement.options.variants = setups;
    }
    let is_default_run = args.packets.leaves_sending_open()
        && args.cpus.list().len() == 1
        && args.rx_engine != EngineChoice::Fastest
        && args.span.count.is_none()
        && !args.packets.busy_poll
        && flows.is_none()
        && !args.workload.is_given()
        && measurement.options.variants.is_empty();
    measurement.options.sweep = sweep.filter(|_| is_default_run);
    measurement.thresholds = args.thresholds;
    measurement.detail = Detail::Bar;
    measurement.run_in_turns(plans, &args.span, &Host::current(&CANCEL)?)
}

fn check_workload(args: &Args, route: &Loopback) -> Result<()> {
    let WorkloadFlags { overload, tcp, .. } = args.workload;
    let reads_sockets = match args.rx_engine {
        EngineChoice::Named(engine) => engine.uses_stack(),
        choice => choice == EngineChoice::Auto,
    };
    args.workload.check_path(route.path)?;
    let (cause, remedy) = if !reads_sockets {
        return Err(WorkloadFlags::needs_sockets());
    } else if !tcp && route.cores.senders.len() + route.cores.receivers.len() > 2 {
        ("--sockets and --overload take one sender and one receiver", "give them two CPUs")
    } else if overload && route.shares_cpu() {
        ("--overload needs a CPU for the sender, and another for the reader", "give it two CPUs")
    } else {
        return Ok(());
    };
    Err(Error::usage(cause).remedy(remedy))
}

fn over_tcp(plan: TestPlan, has_default_length: bool) -> Result<TestPlan> {
    let kind = TcpKind::Stream;
    let length =
        if has_default_length { kind.default_length() } else { plan.longest_payload() as u32 };
    let tcp =
        TcpPlan { kind, streams: plan.streams.unwrap_or(1), length, tuning: Tuning::default() };
    tcp.check()?;
    let io = IoConfig { engine: None, ..plan.io };
    Ok(TestPlan {
        workload: Workload::Tcp(tcp),
        payload: Payload::SHORTEST,
        io,
        rx_engine: None,
        ..plan
    })
}

pub fn no_engine_for_lo() -> Error {
    Error::usage("the lo path takes only the socket engines, send, mmsg and gso, and no ranges")
        .remedy("use --path veth for the others")
}
