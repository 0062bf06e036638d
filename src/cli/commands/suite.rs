//! `xdpbench suite`

use std::process::ExitCode;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantArray;

use crate::cli::flags::common::Repeat;
use crate::cli::flags::output::Output;
use crate::cli::flags::peer::FarEnd;
use crate::cli::flags::values;
use crate::cli::measure::Measurement;
use crate::cli::output::console::Detail;
use crate::experiment::suite::{Part, Suite, serve_locally};
use crate::host::net::destination::HostPort;
use crate::host::net::path::PathOptions;
use crate::plan::{DEFAULT_PORT, TestPlan, Workload};
use crate::setup::Host;
use crate::sys::signal::CANCEL;
use results::error::{Error, Result};
use results::units;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
It measures small packets on every engine, on one core and on all; the no-drop rate; UDP at a set \
bit rate with 5, 10 and 20 streams; UDP and TCP request and response; TCP with one and many streams \
each way; connections per second; HTTP; and with a peer, the limits each way. A test that fails is \
recorded, and the rest go on.

Examples:
  sudo xdpbench suite -o this-host.json
  sudo xdpbench suite --peer 10.0.0.2 -t 10 --label c7i.large -o c7i.json
  xdpbench report c7i.json c7g.json")]
pub struct Args {
    /// A host that runs xdpbench serve [default: this host, which needs no server]
    #[arg(long, value_name = "HOST[:PORT]")]
    peer: Option<HostPort>,
    /// The peer's TCP and UDP port. The connect test also takes the TCP port after it
    #[arg(short, long, default_value_t = DEFAULT_PORT, value_parser = values::port, requires = "peer")]
    port: u16,
    /// The length of each test. A trial of the search takes a fifth of it
    #[arg(short, long, value_parser = units::parse_positive_time, default_value = "5")]
    time: Duration,
    /// Payload bits per second of the UDP streams together
    #[arg(long, value_name = "RATE", value_parser = values::finite_bitrate, default_value = "1G")]
    bitrate: f64,
    /// Connections of the TCP tests that have many
    #[arg(short = 'P', long, value_name = "N", value_parser = values::connections(), default_value_t = 8)]
    streams: u32,
    /// Run only these parts
    #[arg(long, value_name = "PART,...", value_parser = part(), value_delimiter = ',')]
    only: Vec<Part>,
    /// Leave these parts out
    #[arg(long, value_name = "PART,...", value_parser = part(), value_delimiter = ',', hide_possible_values = true)]
    skip: Vec<Part>,
    /// Allow a globally routable peer
    #[arg(long, requires = "peer")]
    allow_any_destination: bool,
    #[command(flatten)]
    far: FarEnd,
    #[command(flatten)]
    repeat: Repeat,
    #[command(flatten)]
    output: Output,
}

fn part() -> impl TypedValueParser<Value = Part> {
    PossibleValuesParser::new(Part::VARIANTS.iter().map(<&str>::from)).try_map(|name| name.parse())
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut measurement = Measurement::prepare(&args.output, Some(&args.repeat))?;
    measurement.detail = Detail::Bar;
    let (host, base) = if let Some(peer) = &args.peer {
        let options = PathOptions {
            allow_any_destination: args.allow_any_destination,
            ..PathOptions::default()
        };
        args.far.locate(peer, args.port, &options)?
    } else {
        let mut host = Host::current(&CANCEL)?;
        let route = serve_locally(&mut host, args.output.label.clone())?;
        (host, TestPlan::new(Workload::UdpStream, route))
    };
    let suite = Suite {
        base,
        is_local: args.peer.is_none(),
        time: args.time,
        bitrate: args.bitrate,
        streams: args.streams,
    };
    let is_wanted = |part: &&Part| {
        (args.only.is_empty() || args.only.contains(part)) && !args.skip.contains(part)
    };
    let plans = Part::VARIANTS.iter().filter(is_wanted).map(|&part| suite.plans(part));
    let plans = plans.collect::<Result<Vec<_>>>()?.concat();
    if plans.is_empty() {
        return Err(Error::usage("--only and --skip leave nothing to run")
            .remedy("name another part; limits needs --peer"));
    }
    measurement.run(&plans, &host)
}
