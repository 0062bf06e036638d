//! `xdpbench loopback`

use std::process::ExitCode;
use std::time::Duration;

use clap::ValueEnum;

use crate::cli::flags::common::{Cpus, Packets, Repeat, Span};
use crate::cli::flags::flows::{DropReasons, FlowFlags};
use crate::cli::flags::output::Output;
use crate::cli::flags::thresholds::Thresholds;
use crate::cli::flags::values::{self, EngineChoice, PathFlag};
use crate::cli::measure::Measurement;
use crate::cli::output::console::Detail;
use crate::engine::Engine;
use crate::host::machine::topology::Topology;
use crate::host::net::veth::VethPair;
use crate::plan::{Cores, LocalPath, Loopback, Route, TestPlan, Workload};
use crate::setup::Host;
use crate::sys::signal::CANCEL;
use crate::workload::udp_stream::layout;
use results::error::{Error, Result};
use results::stats::BLOCKS;

pub const DEFAULT_TIME: Duration = Duration::from_secs(1);
/// A short run gets shorter intervals, down to this, so that `compare` can tell its noise.
const LEAST_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Debug, clap::Args)]
#[command(after_help = "\
By default it runs every engine at full speed for 1 s on each path, then sweeps batch sizes
to split the cost of sending. Of the CPUs, the first half send and the rest receive; a single one
does both.

Examples:
  xdpbench loopback
  sudo xdpbench loopback --path veth --engine fastest --rx-engine fastest
  sudo xdpbench loopback --path route,bridge,xdp-redirect --engine xdp-copy
  xdpbench loopback --path lo --engine send -l 16 --bitrate 20M,40M
  sudo xdpbench loopback --path veth --engine xdp-copy --repeat 10 -o before.json
  sudo xdpbench loopback --path lo --engine send --repeat 10 --profile \\
      --variant off='nft delete table inet trial || true' --variant on='nft -f trial.nft'")]
pub struct Args {
    /// Where the packets go [default: lo,veth]
    #[arg(long, value_name = "PATH,...", value_delimiter = ',')]
    path: Vec<PathFlag>,
    /// The UDP port [default: 5301 if it is free]
    #[arg(short, long, value_parser = values::port)]
    port: Option<u16>,
    /// How to receive. auto is the sender's engine on lo, and xdp-copy elsewhere
    #[arg(long, value_name = "ENGINE", value_parser = values::rx_engine(), default_value = "auto")]
    rx_engine: EngineChoice,
    #[command(flatten)]
    packets: Packets,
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
        || !args.repeat.variants()?.is_empty();
    if args.path != [PathFlag::Lo] && !needs_host {
        VethPair::gain_permission();
    }
    let can_make_veth = VethPair::check_allowed().is_ok();
    let mut plans = Vec::new();
    let mut sweep = None;
    for &flag in PathFlag::value_variants() {
        let path = LocalPath::from(flag);
        let is_named = args.path.contains(&flag);
        let is_default = matches!(flag, PathFlag::Lo | PathFlag::Veth);
        if !(is_named || (is_default && args.path.is_empty())) {
            continue;
        }
        let route = Route::Loopback(Loopback { path, cores: cores.clone(), port: args.port });
        let base = args.span.apply(TestPlan::new(Workload::UdpStream, route), Some(DEFAULT_TIME));
        let base = args.drops.apply(TestPlan { flows, ..base }, args.rx_engine)?;
        let can_work = path == LocalPath::Lo || can_make_veth;
        for mut plan in args.packets.plans(base, EngineChoice::All, &args.cpus)? {
            let engine = plan.io.engine.unwrap_or(Engine::PORTABLE);
            let needed = layout::workers_needed(plan.per_second(), engine);
            let senders = needed.min(plan.streams.map_or(usize::MAX, |streams| streams as usize));
            let cores = Cores::choose(&plan.io.workers, &topology, senders)?;
            plan.route = Route::Loopback(Loopback { path, cores, port: args.port });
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
            plans.push(plan);
        }
    }
    if plans.is_empty() {
        return Err(no_engine_for_lo());
    }

    let mut measurement = Measurement::prepare(&args.output, Some(&args.repeat))?;
    let is_default_run = args.packets.leaves_sending_open()
        && args.cpus.list().len() == 1
        && args.rx_engine != EngineChoice::Fastest
        && args.span.count.is_none()
        && flows.is_none()
        && measurement.options.variants.is_empty();
    measurement.options.sweep = sweep.filter(|_| is_default_run);
    measurement.thresholds = args.thresholds;
    measurement.detail = Detail::Bar;
    let shows_intervals = args.output.interval.is_some() || args.output.json_stream;
    if let Some(time) = plans[0].limit.time.filter(|_| !shows_intervals) {
        let interval = &mut measurement.options.interval;
        *interval = (time / BLOCKS as u32).clamp(LEAST_INTERVAL, *interval);
    }
    measurement.run(&plans, &Host::current(&CANCEL)?)
}

pub fn no_engine_for_lo() -> Error {
    Error::usage("the lo path takes only the socket engines, send, mmsg and gso, and no ranges")
        .remedy("use --path veth for the others")
}
