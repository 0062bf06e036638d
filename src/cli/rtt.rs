//! `xdpbench rtt`

use std::process::ExitCode;
use std::time::Duration;

use super::flags::{Cpus, Egress, Repeat, Span, TcpOptions};
use super::measuring::{Manner, Output};
use super::peer_flags::FarEnd;
use super::tcp::Tests;
use super::values::{self, EngineChoice};
use crate::campaign::boxed;
use crate::campaign::matrix::{Matrix, Traffic};
use crate::campaign::rtt::Rtt;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::host::destination::HostPort;
use crate::trial::plan::{DEFAULT_PORT, IoConfig, Payload, Rate};
use crate::trial::tcp::plan::{TcpPlan, Workload};

const DEFAULT_TIME: Duration = Duration::from_secs(10);
const ENGINES: [Engine; 4] = [Engine::Send, Engine::Mmsg, Engine::XdpCopy, Engine::XdpZerocopy];

#[derive(Debug, clap::Args)]
#[command(
    mut_group("TcpOptions", |group| group.requires("tcp")),
    mut_arg("cpus", |cpus| cpus.help("The worker's CPU. With --tcp, a list such as 2-5,8")),
    mut_arg("workers", |workers| workers.help("With --tcp, this many workers, or all")),
    after_help = "\
By default each request follows the reply to the last, for 10 s. With --pps, requests keep to a
schedule and are timed from when they were due, so a stall is not hidden.

Examples:
  sudo xdpbench rtt --peer 10.0.0.2
  sudo xdpbench rtt --peer 10.0.0.2 --pps 10k --load 1M
  xdpbench rtt --peer 10.0.0.2 --engine send -l 16,1024
  xdpbench rtt --peer 10.0.0.2 --tcp -l 1")]
pub struct Args {
    /// A host that runs xdpbench serve
    #[arg(long, value_name = "HOST[:PORT]")]
    peer: HostPort,
    /// The peer's TCP and UDP port
    #[arg(short, long, default_value_t = DEFAULT_PORT, value_parser = values::port)]
    port: u16,
    /// Over TCP connections, in place of UDP
    #[arg(long, conflicts_with_all = ["engine", "rx_engine", "busy_poll", "load", "iface", "dst_mac", "vlan", "dscp", "ttl", "drain"])]
    tcp: bool,
    /// Payload bytes of a request, and of its reply: from 16, or with --tcp from 1
    #[arg(short, long, value_name = "BYTES,...", value_parser = values::size, value_delimiter = ',', default_value = "16")]
    length: Vec<u32>,
    /// Requests a second, or max for a closed loop
    #[arg(long, value_name = "RATE,...", value_parser = values::pps, value_delimiter = ',', default_value = "max")]
    pps: Vec<Rate>,
    /// How to send and receive. auto takes the first that works of xdp-zerocopy, xdp-copy and mmsg
    #[arg(long, value_name = "ENGINE,...", value_parser = values::sending_engine(), value_delimiter = ',', default_value = "auto")]
    engine: Vec<EngineChoice>,
    /// The peer's engine [default: as --engine]
    #[arg(long, value_name = "ENGINE", value_parser = values::receiving_engine())]
    rx_engine: Option<EngineChoice>,
    /// Run the device's NAPI from the workers' own system calls, in place of interrupts
    #[arg(long)]
    busy_poll: bool,
    /// Meanwhile, send the peer this many packets a second. The requests then use sockets
    #[arg(long, value_name = "RATE", value_parser = values::pps)]
    load: Option<Rate>,
    /// Payload bytes of the load
    #[arg(long, value_name = "BYTES", value_parser = values::length, default_value = "16", requires = "load")]
    load_length: u16,
    #[command(flatten)]
    options: TcpOptions,
    #[command(flatten)]
    far: FarEnd,
    #[command(flatten)]
    egress: Egress,
    #[command(flatten)]
    span: Span,
    #[command(flatten)]
    repeat: Repeat,
    #[command(flatten)]
    cpus: Cpus,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if args.tcp { over_tcp(args) } else { over_udp(args) }
}

fn over_tcp(args: &Args) -> Result<ExitCode> {
    let workers = args.cpus.workers();
    let (streams, tuning) = (args.options.streams(&workers)?, args.options.tuning());
    let plan =
        |length| TcpPlan { workload: Workload::Rtt, streams, length, tuning: tuning.clone() };
    let plans = args.length.iter().copied().map(plan).collect();
    let Args { options, span, repeat, output, .. } = args;
    let tests = Tests { plans, rates: &args.pps, workers, options, span, repeat, output };
    tests.run(|| args.far.locate(&args.peer, args.port, &args.egress.options()))
}

fn over_udp(args: &Args) -> Result<ExitCode> {
    let payload = |length: &u32| values::length(&length.to_string()).map(Payload::Bytes);
    let payloads =
        args.length.iter().map(payload).collect::<Result<_, _>>().map_err(Error::usage)?;
    let workers = args.cpus.workers();
    if workers.count().is_some_and(|count| count > 1) {
        return Err(Error::usage("rtt has one worker").remedy("give --cpus a single CPU"));
    }
    let is_all = args.engine.contains(&EngineChoice::All);
    let plain = Traffic {
        time: args.span.time_or(DEFAULT_TIME),
        warmup: args.span.warmup,
        ..Traffic::default()
    };
    let means = IoConfig { workers, busy_poll: args.busy_poll, ..IoConfig::default() };
    let matrix = Matrix {
        common: Traffic { means, is_optional: is_all, count: args.span.count, ..plain.clone() },
        engines: if is_all {
            ENGINES.map(Some).into()
        } else {
            args.engine.iter().map(|choice| choice.named()).collect()
        },
        payloads,
        rates: args.pps.clone(),
        batches: vec![None],
    };
    let load =
        args.load.map(|rate| Traffic { payload: Payload::Bytes(args.load_length), rate, ..plain });

    let measuring = args.output.prepare()?;
    let peer = args.far.locate(&args.peer, args.port, &args.egress.options())?;
    matrix.check_lengths(&peer.path)?;
    let rx_engine = args.rx_engine.and_then(EngineChoice::named);
    let case = |traffic| Rtt { peer: &peer, traffic, rx_engine, load: load.clone() };
    let cases = boxed(matrix.combinations().into_iter().map(case));
    measuring.run(&cases, &Manner::repeating(&args.repeat, args.span.warmup)?)
}
