//! `xdpbench tcp`

use std::net::IpAddr;
use std::process::ExitCode;
use std::time::Duration;

use itertools::iproduct;

use crate::cli::flags::common::{Cpus, Repeat, Span, TcpOptions, given_or};
use crate::cli::flags::output::Output;
use crate::cli::flags::peer::FarEnd;
use crate::cli::flags::thresholds::{self, Thresholds};
use crate::cli::flags::values;
use crate::cli::measure::Measurement;
use crate::host::net::destination::HostPort;
use crate::host::net::path::PathOptions;
use crate::plan::{
    DEFAULT_PORT, Direction, IoConfig, Rate, TcpKind, TcpPlan, TestPlan, Tuning, Workers, Workload,
};
use results::error::{Error, Result};

const DEFAULT_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum TcpTest {
    /// Bulk throughput, counted at the receiver
    Stream,
    /// Connections per second. It also takes the TCP port after the peer's
    Connect,
    /// The throughput of HTTP/1.1 uploads
    Http,
}

#[derive(Debug, clap::Args)]
#[command(
    mut_arg("count", |count| count.help("Stop after this many writes, connections or requests")),
    mut_arg("workers", |workers| Cpus::single(workers).value_name("N|all,...")), mut_arg("drain", |drain| drain.hide(true)),
    mut_arg("profile", |profile| profile.hide(true)),
    after_help = "\
It runs for 10 s by default, with a worker for each connection as far as the cores go. \
For request and response, see rtt --tcp.

Examples:
  xdpbench tcp --peer 10.0.0.2
  xdpbench tcp --peer 10.0.0.2 -P 8 --reverse -w 2M
  xdpbench tcp --peer 10.0.0.2 --test connect -P 16
  xdpbench tcp --peer 10.0.0.2 --test http -l 16K,1M --repeat 5")]
pub struct Args {
    /// A host that runs xdpbench serve
    #[arg(long, value_name = "HOST[:PORT]")]
    peer: HostPort,
    /// The peer's TCP port
    #[arg(short, long, default_value_t = DEFAULT_PORT, value_parser = values::port)]
    port: u16,
    /// What to measure
    #[arg(long, default_value = "stream")]
    test: TcpTest,
    /// Bytes of a write or an upload, K being 1024 [default: 128K for stream, 1M for http]
    #[arg(short, long, value_name = "BYTES,...", value_parser = values::size, value_delimiter = ',')]
    length: Vec<u32>,
    /// For stream, bits per second in all: 20M, 1G, or max
    #[arg(long, value_name = "RATE,...", value_parser = values::bitrate, value_delimiter = ',', default_value = "max")]
    bitrate: Vec<Rate>,
    /// Turn Nagle's algorithm off for stream, as it always is for the others
    #[arg(short = 'N', long)]
    no_delay: bool,
    /// The source address [default: the route's]
    #[arg(long, value_name = "IP")]
    src: Option<IpAddr>,
    /// Allow a globally routable peer
    #[arg(long)]
    allow_any_destination: bool,
    #[command(flatten)]
    options: TcpOptions,
    #[command(flatten)]
    far: FarEnd,
    #[command(flatten)]
    span: Span,
    #[command(flatten)]
    repeat: Repeat,
    #[command(flatten)]
    cpus: Cpus,
    /// For stream and http, the fewest bits per second that pass
    #[arg(long, value_name = "RATE", value_parser = values::finite_bitrate, help_heading = thresholds::HEADING)]
    min_bitrate: Option<f64>,
    /// For connect, the fewest connections per second that pass
    #[arg(long, value_name = "RATE", value_parser = values::finite_pps, help_heading = thresholds::HEADING)]
    min_pps: Option<f64>,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let kind = match args.test {
        TcpTest::Stream => TcpKind::Stream,
        TcpTest::Connect => TcpKind::Connect,
        TcpTest::Http => TcpKind::Http,
    };
    let tuning = Tuning { nodelay: args.no_delay, ..args.options.tuning() };
    let shapes_data =
        args.options.reverse || !args.length.is_empty() || tuning != Tuning::default();
    if kind == TcpKind::Connect && shapes_data {
        return Err(Error::usage(
            "connect sends no data, so it takes none of -R, -l, -w, -C and -N",
        ));
    }
    if kind != TcpKind::Stream && args.bitrate != [Rate::Max] {
        return Err(Error::usage("--bitrate is for --test stream"));
    }
    let Args { min_bitrate, min_pps, .. } = *args;
    let of_another_test = if kind == TcpKind::Connect { min_bitrate } else { min_pps };
    if of_another_test.is_some() {
        return Err(Error::usage("connect takes --min-pps, and the other tests --min-bitrate"));
    }
    if args.far.drain.is_some() {
        return Err(Error::usage("TCP loses nothing, so it has no use for --drain"));
    }

    let common = TcpPlan { kind, streams: 1, length: 0, tuning };
    let lengths = given_or(&args.length, kind.default_length());
    let workloads = workloads(&common, &lengths, &args.options, &args.cpus, &args.output)?;

    let mut measurement = Measurement::prepare(&args.output, Some(&args.repeat))?;
    measurement.thresholds = Thresholds { min_bitrate, min_pps, ..Thresholds::default() };
    let options = PathOptions {
        source: args.src,
        allow_any_destination: args.allow_any_destination,
        ..PathOptions::default()
    };
    let (host, base) = args.far.locate(&args.peer, args.port, &options)?;
    let direction = Direction::new(args.options.reverse, false);
    let base = args.span.apply(TestPlan { direction, ..base }, Some(DEFAULT_TIME));
    measurement.run_in_turns(plans(&base, &workloads, &args.bitrate), &args.span, &host)
}

/// `common` at each length, number of workers and number of streams, for `tcp` and `rtt --tcp`.
pub fn workloads(
    common: &TcpPlan,
    lengths: &[u32],
    options: &TcpOptions,
    cpus: &Cpus,
    output: &Output,
) -> Result<Vec<(Workload, Workers)>> {
    if output.profile {
        return Err(Error::usage("a profile is per packet, and TCP tests count none")
            .remedy("leave out --profile"));
    }
    let mut workloads = Vec::new();
    for (&length, workers) in iproduct!(lengths, cpus.list()) {
        for streams in options.streams(&workers)? {
            let plan = TcpPlan { length, streams, ..common.clone() };
            plan.check()?;
            workloads.push((Workload::Tcp(plan), workers.clone()));
        }
    }
    Ok(workloads)
}

/// Every workload at every rate.
pub fn plans(base: &TestPlan, workloads: &[(Workload, Workers)], rates: &[Rate]) -> Vec<TestPlan> {
    let plans = iproduct!(workloads, rates).map(|((workload, workers), &rate)| {
        let io = IoConfig { workers: workers.clone(), ..base.io.clone() };
        TestPlan { workload: workload.clone(), io, rate, ..base.clone() }
    });
    plans.collect()
}
