//! `xdpbench rtt`

use std::process::ExitCode;
use std::time::Duration;

use super::tcp;
use crate::cli::flags::common::{Cpus, Egress, Repeat, Span, TcpOptions};
use crate::cli::flags::output::Output;
use crate::cli::flags::peer::FarEnd;
use crate::cli::flags::thresholds::{self, Thresholds};
use crate::cli::flags::values::{self, EngineChoice};
use crate::cli::measure::Measurement;
use crate::host::net::destination::HostPort;
use crate::plan::{
    BackgroundLoad, DEFAULT_PORT, Direction, Matrix, Payload, Rate, TcpKind, TcpPlan, TestPlan,
    Workload,
};
use results::error::{Error, Result};
use results::units;

const DEFAULT_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
#[command(
    mut_group("TcpOptions", |group| group.requires("tcp")),
    mut_arg("cpus", |cpus| cpus.help("The worker's CPU. With --tcp, a list such as 2-5,8")),
    mut_arg("workers", |workers| workers.help("With --tcp, this many workers, or all")),
    after_help = "\
By default each request follows the reply to the last, for 10 s. With --pps, requests keep to a \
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
    /// Requests per second, or max for a closed loop
    #[arg(long, value_name = "RATE,...", value_parser = values::pps, value_delimiter = ',', default_value = "max")]
    pps: Vec<Rate>,
    /// How to send and receive. auto takes the first that works of xdp-zerocopy, xdp-copy and mmsg
    #[arg(long, value_name = "ENGINE,...", value_parser = values::named_or_all(), value_delimiter = ',', default_value = "auto")]
    engine: Vec<EngineChoice>,
    /// The peer's engine [default: as --engine]
    #[arg(long, value_name = "ENGINE", value_parser = values::two_way_engine())]
    rx_engine: Option<EngineChoice>,
    /// Run the device's NAPI from the workers' own system calls, in place of interrupts
    #[arg(long)]
    busy_poll: bool,
    /// Meanwhile, send the peer this many packets per second. The requests then use sockets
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
    /// The fewest transactions per second that pass
    #[arg(long, value_name = "RATE", value_parser = values::finite_pps, help_heading = thresholds::HEADING)]
    min_pps: Option<f64>,
    /// The highest share of requests without a reply that passes, such as 0.5%
    #[arg(long, value_name = "PERCENT", value_parser = units::parse_percent, conflicts_with = "tcp", help_heading = thresholds::HEADING)]
    max_loss: Option<f64>,
    /// The longest round trip at the 99th percentile that passes, such as 200us
    #[arg(long, value_name = "TIME", value_parser = units::parse_time, help_heading = thresholds::HEADING)]
    max_p99: Option<Duration>,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if args.tcp {
        let tuning = args.options.tuning();
        let common = TcpPlan { kind: TcpKind::Rtt, streams: 1, length: 0, tuning };
        let workloads =
            tcp::workloads(&common, &args.length, &args.options, &args.cpus, &args.output)?;
        return measure(args, |base| tcp::plans(&base, &workloads, &args.pps));
    }
    let payload = |length: &u32| {
        values::length(&length.to_string()).map(Payload::Bytes).map_err(Error::usage)
    };
    let matrix = Matrix {
        payloads: args.length.iter().map(payload).collect::<Result<_>>()?,
        rates: args.pps.clone(),
        engines: args.engine.clone(),
        batches: Vec::new(),
        streams: Vec::new(),
        workers: args.cpus.list(),
    };
    if args.cpus.workers()?.count().is_some_and(|count| count > 1) {
        return Err(Error::usage("rtt has one worker").remedy("give --cpus a single CPU"));
    }
    let payload = Payload::Bytes(args.load_length);
    let background = args.load.map(|rate| BackgroundLoad { payload, rate, engine: None });
    let rx_engine = args.rx_engine.and_then(EngineChoice::named);
    measure(args, |base| {
        matrix.expand(&TestPlan { workload: Workload::UdpRr, rx_engine, background, ..base })
    })
}

/// Runs the plans that `expand` makes of the one that UDP and TCP share.
fn measure(args: &Args, expand: impl FnOnce(TestPlan) -> Vec<TestPlan>) -> Result<ExitCode> {
    let mut measurement = Measurement::prepare(&args.output, Some(&args.repeat))?;
    let Args { min_pps, max_loss, max_p99, .. } = *args;
    measurement.thresholds = Thresholds { min_pps, max_loss, max_p99, min_bitrate: None };
    let (host, mut base) = args.far.locate(&args.peer, args.port, &args.egress.options())?;
    base.direction = Direction::new(args.options.reverse, false);
    base.io.options.busy_poll = args.busy_poll;
    measurement.run_in_turns(expand(args.span.apply(base, Some(DEFAULT_TIME))), &args.span, &host)
}
