//! `xdpbench loopback`

use std::process::ExitCode;
use std::time::Duration;

use super::flags::{Cpus, Packets, Rates, Repeat, Span};
use super::measuring::{Manner, Output};
use super::thresholds::Thresholds;
use super::values::{self, EngineChoice};
use crate::campaign::boxed;
use crate::campaign::loopback::{Cores, Loopback, Route};
use crate::campaign::sweep::Sweep;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::host::veth::VethPair;
use crate::trial::plan::Rate;

const DEFAULT_TIME: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum PathFlag {
    /// Socket engines on 127.0.0.1, through this host's own firewall. Needs no root
    Lo,
    /// Every sending engine over a private veth pair, into one and the same receiver
    Veth,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "\
By default it runs every engine at full speed for 1 s on each path, then sweeps batch sizes
to split the cost of sending. Of the CPUs, the first half send and the rest receive; a single one
does both.

Examples:
  sudo xdpbench loopback
  xdpbench loopback --path lo --engine send -l 16 --bitrate 20M,40M
  sudo xdpbench loopback --path veth --engine xdp-copy --repeat 10 -o before.json
  sudo xdpbench loopback --path lo --engine send --repeat 10 --profile \\
      --variant off='nft delete table inet trial || true' --variant on='nft -f trial.nft'")]
pub struct Args {
    /// Where the packets go [default: both]
    #[arg(long, value_name = "PATH,...", value_delimiter = ',')]
    path: Vec<PathFlag>,
    /// The UDP port [default: 5301 if it is free]
    #[arg(short, long, value_parser = values::port)]
    port: Option<u16>,
    /// How to receive. auto is the sender's engine on lo, and xdp-copy on veth
    #[arg(long, value_name = "ENGINE", value_parser = values::receiving_engine(), default_value = "auto")]
    rx_engine: EngineChoice,
    #[command(flatten)]
    rates: Rates,
    #[command(flatten)]
    packets: Packets,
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
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let rates = args.rates.given().unwrap_or_else(|| vec![Rate::Max]);
    args.packets.check_burst(&rates)?;
    let mut matrix = args.packets.matrix(EngineChoice::All, rates, args.cpus.workers(), None);
    let common = &mut matrix.common;
    (common.time, common.count, common.warmup) =
        (args.span.time_or(DEFAULT_TIME), args.span.count, args.span.warmup);
    let cores = Cores::split(&common.means.workers)?;

    let rx_engine = args.rx_engine.named();
    let mut cases = Vec::new();
    for (flag, route) in [(PathFlag::Lo, Route::Lo), (PathFlag::Veth, Route::Veth)] {
        let is_named = args.path.contains(&flag);
        for traffic in
            matrix.combinations().into_iter().filter(|_| is_named || args.path.is_empty())
        {
            let suits_lo =
                [traffic.means.engine, rx_engine].into_iter().flatten().all(Engine::is_socket);
            if route == Route::Veth || suits_lo {
                let is_optional = route == Route::Veth
                    && !is_named
                    && suits_lo
                    && VethPair::check_allowed().is_err();
                cases.push(Loopback {
                    route,
                    traffic,
                    rx_engine,
                    cores: cores.clone(),
                    port: args.port,
                    is_optional,
                });
            }
        }
    }
    if cases.is_empty() {
        return Err(Error::usage("the lo path takes only the socket engines: send, mmsg and gso")
            .remedy("use --path veth for the others"));
    }
    let manner = Manner::repeating(&args.repeat, args.span.warmup)?;
    let is_default_run = !args.packets.names_engine_or_batch()
        && args.rates.given().is_none()
        && args.span.count.is_none()
        && matrix.payloads.len() == 1
        && manner.variants.is_empty();
    // The last path that can work: only on veth is there AF_XDP to hold the stack against.
    let can_work = |case: &&Loopback| case.route == Route::Lo || VethPair::check_allowed().is_ok();
    let sweep = cases.iter().rfind(can_work).filter(|_| is_default_run).cloned().map(Sweep);
    let mut cases = boxed(cases);
    cases.extend(boxed(sweep));

    let is_single = cases.len() == 1 && manner.repeats == 1 && manner.variants.is_empty();
    let manner = Manner { in_full: is_single, thresholds: args.thresholds, ..manner };
    args.output.prepare()?.run(&cases, &manner)
}
