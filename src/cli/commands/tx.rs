//! `xdpbench tx`

use std::process::ExitCode;

use std::time::Duration;

use crate::cli::flags::common::{Cpus, Egress, Packets, Queues, Rates, Repeat, Span};
use crate::cli::flags::output::Output;
use crate::cli::flags::peer::FarEnd;
use crate::cli::flags::thresholds::Thresholds;
use crate::cli::flags::values::{self, EngineChoice};
use crate::cli::measure::Measurement;
use crate::error::{Error, Result};
use crate::experiment::state::Host;
use crate::host::destination::HostPort;
use crate::host::path::Path;
use crate::plan::{DEFAULT_PORT, Direction, IoConfig, Rate, Route, TestPlan, Workload};

const DEFAULT_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
#[command(after_help = "\
With neither --time nor --count, it runs for 10 s. With no destination, frames go to the
interface's own MAC address, which a switch discards.

Examples:
  sudo xdpbench tx --iface eth0 -l 16 --pps 5M
  sudo xdpbench tx --peer 10.0.0.2 --pps 1M --bidir
  sudo xdpbench tx --peer 10.0.0.2 --engine fastest --rx-engine fastest
  sudo xdpbench tx --to 10.0.0.2 --pps max --workers 1,2,4 --streams 1000
  sudo xdpbench tx --to 10.0.0.2 --pps max --engine all -t 2 --repeat 5 -o engines.json")]
pub struct Args {
    /// Where to send, with no control connection: IPv4, IPv6 or a name
    #[arg(long, value_name = "HOST[:PORT]", conflicts_with_all = ["peer", "FarEnd", "reverse", "bidir", "rx_engine"])]
    to: Option<HostPort>,
    /// A host that runs xdpbench serve, which adds its counts to the result
    #[arg(long, value_name = "HOST[:PORT]")]
    peer: Option<HostPort>,
    /// Have the peer send, and this host receive
    #[arg(short = 'R', long, requires = "peer")]
    reverse: bool,
    /// Send in both directions at once, each at the rate given
    #[arg(long, requires = "peer", conflicts_with = "reverse")]
    bidir: bool,
    /// How the receiving end receives
    #[arg(long, value_name = "ENGINE", value_parser = values::rx_engine(), requires = "peer")]
    rx_engine: Option<EngineChoice>,
    /// Have the receiver leave out packets with a wrong checksum, which AF_XDP otherwise counts
    #[arg(long, requires = "peer", conflicts_with = "to")]
    verify_checksums: bool,
    /// The UDP port, and the peer's TCP port
    #[arg(short, long, default_value_t = DEFAULT_PORT, value_parser = values::port)]
    port: u16,
    #[command(flatten)]
    far: FarEnd,
    #[command(flatten)]
    egress: Egress,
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
    queues: Queues,
    #[command(flatten)]
    thresholds: Thresholds,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let rates =
        args.rates.given().or(args.peer.as_ref().map(|_| vec![Rate::Max])).ok_or_else(|| {
            Error::usage("tx needs a rate, so that it never floods by accident")
                .remedy("give one, such as --pps 1M or --pps max")
        })?;
    if args.thresholds.max_loss.is_some() && args.peer.is_none() {
        return Err(Error::usage("--max-loss needs the far end's count")
            .remedy("use --peer, or give it to rx"));
    }
    args.packets.check_burst(&rates)?;
    let direction = Direction::new(args.reverse, args.bidir);
    args.egress.check_direction(direction)?;
    let mut measurement = Measurement::prepare(&args.output, Some(&args.repeat))?;
    measurement.thresholds = args.thresholds;

    let (host, base) = match &args.peer {
        Some(peer) => args.far.locate(peer, args.port, &args.egress.options())?,
        None => one_sided(args)?,
    };
    let base = TestPlan {
        direction,
        io: IoConfig { verify_checksums: args.verify_checksums, ..args.queues.io() },
        ..args.span.apply(base, Some(DEFAULT_TIME))
    };
    let base = base.with_rx_engine(args.rx_engine.unwrap_or(EngineChoice::Auto));
    measurement.run(&args.packets.plans(base, EngineChoice::Auto, rates, &args.cpus), &host)
}

fn one_sided(args: &Args) -> Result<(Host, TestPlan)> {
    let host = Host::current()?;
    let options = args.egress.options();
    let path = match (&args.to, &options.iface) {
        (Some(to), _) => Path::to(&host.network, to.resolve(args.port)?, &options)?,
        (None, Some(iface)) => {
            Path::without_destination(&host.network, iface, args.port, &options)?
        }
        (None, None) => {
            return Err(Error::usage("tx needs somewhere to send")
                .remedy("give --to HOST, --peer HOST or --iface"));
        }
    };
    Ok((host, TestPlan::new(Workload::UdpStream, Route::To(path))))
}
