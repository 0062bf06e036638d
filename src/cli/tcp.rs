//! `xdpbench tcp`

use std::net::IpAddr;
use std::process::ExitCode;
use std::time::Duration;

use super::flags::{Cpus, Repeat, Span, TcpOptions};
use super::measuring::{Manner, Output};
use super::peer_flags::FarEnd;
use super::values::{self};
use crate::campaign::boxed;
use crate::campaign::peer::Peer;
use crate::campaign::tcp::Tcp;
use crate::error::{Error, Result};
use crate::host::destination::HostPort;
use crate::host::path::PathOptions;
use crate::tcp::tuning::Tuning;
use crate::trial::plan::{DEFAULT_PORT, Rate, Workers};
use crate::trial::tcp::plan::{TcpPlan, Workload};

const DEFAULT_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Test {
    /// Bulk throughput, counted at the receiver
    Stream,
    /// Connections a second. It also takes the TCP port after the peer's
    Connect,
    /// The throughput of HTTP/1.1 uploads
    Http,
}

#[derive(Debug, clap::Args)]
#[command(
    mut_arg("count", |count| count.help("Stop after this many writes, connections or requests")),
    mut_arg("drain", |drain| drain.hide(true)),
    mut_arg("profile", |profile| profile.hide(true)),
    after_help = "\
It runs for 10 s by default, with a worker for each connection as far as the cores go.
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
    test: Test,
    /// Bytes of a write or an upload, K being 1024 [default: 128K for stream, 1M for http]
    #[arg(short, long, value_name = "BYTES,...", value_parser = values::size, value_delimiter = ',')]
    length: Vec<u32>,
    /// For stream, bits a second in all: 20M, 1G, or max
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
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let workload = match args.test {
        Test::Stream => Workload::Stream,
        Test::Connect => Workload::Connect,
        Test::Http => Workload::Http,
    };
    let tuning = Tuning { nodelay: args.no_delay, ..args.options.tuning() };
    let shapes_data =
        args.options.reverse || !args.length.is_empty() || tuning != Tuning::default();
    if workload == Workload::Connect && shapes_data {
        return Err(Error::usage(
            "connect sends no data, so it takes none of -R, -l, -w, -C and -N",
        ));
    }
    if workload != Workload::Stream && args.bitrate != [Rate::Max] {
        return Err(Error::usage("--bitrate is for --test stream"));
    }
    let workers = args.cpus.workers();
    let streams = args.options.streams(&workers)?;
    let usual = [workload.usual_length()];
    let lengths = if args.length.is_empty() { &usual[..] } else { &args.length };
    let plans: Vec<_> = (lengths.iter())
        .map(|&length| TcpPlan { workload, streams, length, tuning: tuning.clone() })
        .collect();
    let path_options = PathOptions {
        source: args.src,
        allow_any_destination: args.allow_any_destination,
        ..PathOptions::default()
    };
    let Args { options, far, span, repeat, output, .. } = args;
    if far.drain.is_some() {
        return Err(Error::usage("TCP loses nothing, so it has no use for --drain"));
    }
    let tests = Tests { plans, rates: &args.bitrate, workers, options, span, repeat, output };
    tests.run(|| far.locate(&args.peer, args.port, &path_options))
}

/// Every plan at every rate, as `tcp` and `rtt --tcp` run them.
pub struct Tests<'a> {
    pub plans: Vec<TcpPlan>,
    pub rates: &'a [Rate],
    pub workers: Workers,
    pub options: &'a TcpOptions,
    pub span: &'a Span,
    pub repeat: &'a Repeat,
    pub output: &'a Output,
}

impl Tests<'_> {
    pub fn run(self, locate: impl FnOnce() -> Result<Peer>) -> Result<ExitCode> {
        self.plans.iter().try_for_each(TcpPlan::check)?;
        if self.output.profile {
            return Err(Error::usage("a profile is by the packet, and TCP tests count none")
                .remedy("leave out --profile"));
        }
        let manner = Manner::repeating(self.repeat, self.span.warmup)?;
        let (measuring, peer) = (self.output.prepare()?, locate()?);
        let case = |plan: &TcpPlan, rate| Tcp {
            peer: &peer,
            plan: plan.clone(),
            workers: self.workers.clone(),
            is_reverse: self.options.reverse,
            rate,
            time: self.span.time_or(DEFAULT_TIME),
            count: self.span.count,
            warmup: self.span.warmup,
        };
        let of_plan = |plan| self.rates.iter().map(move |&rate| case(plan, rate));
        measuring.run(&boxed(self.plans.iter().flat_map(of_plan)), &manner)
    }
}
