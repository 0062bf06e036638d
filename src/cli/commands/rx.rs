//! `xdpbench rx`

use std::net::IpAddr;
use std::process::ExitCode;

use crate::cli::flags::common::{Checksums, Cpus, Queues, Span};
use crate::cli::flags::output::Output;
use crate::cli::flags::thresholds::Thresholds;
use crate::cli::flags::values::{self, EngineChoice};
use crate::cli::measure::Measurement;
use crate::engine::spec::{EngineOptions, Listen};
use crate::plan::{DEFAULT_PORT, IoConfig, Route, TestPlan, Workload};
use crate::setup::Host;
use crate::sys::signal::CANCEL;
use results::error::Result;

#[derive(Debug, clap::Args)]
#[command(
    mut_arg("workers", Cpus::single),
    after_help = "\
With neither --time nor --count, it runs until Ctrl-C. Alone it cannot see loss after the last \
packet, or tell the sender's drops from the path's: tx --peer can.

Examples:
  sudo xdpbench rx --iface eth0
  xdpbench rx --engine mmsg -t 30 --max-loss 0.5% --json"
)]
pub struct Args {
    /// The interface, which AF_XDP needs [default: sockets on every interface]
    #[arg(long)]
    iface: Option<String>,
    /// The UDP port
    #[arg(short, long, default_value_t = DEFAULT_PORT, value_parser = values::port)]
    port: u16,
    /// Join these multicast groups
    #[arg(long, value_name = "GROUP,...", value_parser = group, value_delimiter = ',')]
    join: Vec<IpAddr>,
    /// How to receive. auto takes the first that works of xdp-zerocopy, xdp-copy and mmsg
    #[arg(long, value_parser = values::receiving_engine(), default_value = "auto")]
    engine: EngineChoice,
    /// The most packets to take at once
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    batch: Option<u32>,
    /// Run the device's NAPI from the workers' own system calls, in place of interrupts
    #[arg(long)]
    busy_poll: bool,
    #[command(flatten)]
    checksums: Checksums,
    #[command(flatten)]
    span: Span,
    #[command(flatten)]
    cpus: Cpus,
    #[command(flatten)]
    queues: Queues,
    #[command(flatten)]
    thresholds: Thresholds,
    #[command(flatten)]
    output: Output,
}

fn group(text: &str) -> Result<IpAddr, String> {
    let group = text.parse().ok().filter(IpAddr::is_multicast);
    group.ok_or_else(|| "write a multicast address, such as 239.9.9.9 or ff05::9".into())
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut measurement = Measurement::prepare(&args.output, None)?;
    measurement.thresholds = args.thresholds;

    let host = Host::current(&CANCEL)?;
    let device = match &args.iface {
        Some(name) => Some(host.network.await_carrier(&host.network.device_named(name)?.link)?),
        None => None,
    };
    let listen = Listen {
        device,
        only_on_device: true,
        ports: vec![args.port],
        groups: args.join.clone(),
        ..Listen::default()
    };
    let io = IoConfig {
        engine: args.engine.named(),
        options: EngineOptions { batch: args.batch, ..args.checksums.with(args.busy_poll) },
        workers: args.cpus.workers()?,
        ..args.queues.io()
    };
    let plan = TestPlan { io, ..TestPlan::new(Workload::UdpStream, Route::Listen(listen)) };
    measurement.run(&[args.span.apply(plan, None)], &host)
}
