//! `xdpbench rx`

use std::net::IpAddr;
use std::process::ExitCode;
use std::sync::Arc;

use super::flags::{Cpus, Queues, Span};
use super::measuring::{Manner, Output};
use super::thresholds::Thresholds;
use super::values::{self, EngineChoice};
use crate::campaign::one_sided::Receiving;
use crate::error::Result;
use crate::host::network::Network;
use crate::trial::listener::ListenPlan;
use crate::trial::plan::{DEFAULT_PORT, IoConfig, Load};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
With neither --time nor --count, it runs until Ctrl-C. Alone it cannot see loss after the last
packet, or tell the sender's drops from the path's: tx --peer can.

Examples:
  sudo xdpbench rx --iface eth0
  xdpbench rx --engine mmsg -t 30 --max-loss 0.5% --json")]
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
    let measuring = args.output.prepare()?;
    let network = Arc::new(Network::current()?);
    let device = args
        .iface
        .as_ref()
        .map(|name| network.await_carrier(&network.device_named(name)?.link))
        .transpose()?;
    let means = IoConfig {
        engine: args.engine.named(),
        batch: args.batch,
        workers: args.cpus.workers(),
        queues: args.queues.get(),
        busy_poll: args.busy_poll,
    };
    let plan = ListenPlan {
        means,
        ports: vec![args.port],
        only_on_device: true,
        groups: args.join.clone(),
        ..ListenPlan::default()
    };
    let case =
        Receiving { network, device, plan, load: Load::new(None, args.span.time, args.span.count) };
    let manner = Manner {
        runs_until_stopped: true,
        thresholds: args.thresholds,
        ..Manner::new(1, args.span.warmup)
    };
    measuring.run(&[Box::new(case)], &manner)
}
