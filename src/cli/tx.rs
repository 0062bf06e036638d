//! `xdpbench tx`

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use super::flags::{Cpus, Egress, Packets, Queues, Rates, Repeat, Span};
use super::measuring::{Manner, Output};
use super::peer_flags::FarEnd;
use super::thresholds::Thresholds;
use super::values::{self, EngineChoice};
use crate::campaign::boxed;
use crate::campaign::one_sided::Sending;
use crate::campaign::two_sided::{Flow, TwoSided};
use crate::error::{Error, Result};
use crate::host::destination::HostPort;
use crate::host::network::Network;
use crate::host::path::Path;
use crate::trial::plan::{DEFAULT_PORT, Rate};

const DEFAULT_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
#[command(after_help = "\
With neither --time nor --count, it runs for 10 s. With no destination, frames go to the
interface's own MAC address, which a switch discards.

Examples:
  sudo xdpbench tx --iface eth0 -l 16 --pps 5M
  sudo xdpbench tx --peer 10.0.0.2 --pps 1M --bidir
  sudo xdpbench tx --to 10.0.0.2 --pps max --workers 4 --streams 1000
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
    #[arg(long, value_name = "ENGINE", value_parser = values::receiving_engine(), requires = "peer")]
    rx_engine: Option<EngineChoice>,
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
    let mut matrix =
        args.packets.matrix(EngineChoice::Auto, rates, args.cpus.workers(), args.queues.get());
    let common = &mut matrix.common;
    (common.time, common.count, common.warmup) =
        (args.span.time_or(DEFAULT_TIME), args.span.count, args.span.warmup);

    let manner = Manner {
        thresholds: args.thresholds,
        ..Manner::repeating(&args.repeat, args.span.warmup)?
    };
    let measuring = args.output.prepare()?;
    let options = args.egress.options();
    if let Some(endpoint) = &args.peer {
        let flow = match (args.reverse, args.bidir) {
            (true, _) => Flow::Reverse,
            (_, true) => Flow::Both,
            _ => Flow::Forward,
        };
        args.egress.check_flow(flow)?;
        let peer = args.far.locate(endpoint, args.port, &options)?;
        matrix.check_lengths(&peer.path)?;
        let rx_engine = args.rx_engine.and_then(EngineChoice::named);
        let case = |traffic| TwoSided { peer: &peer, traffic, rx_engine, flow };
        return measuring.run(&boxed(matrix.combinations().into_iter().map(case)), &manner);
    }
    let network = Arc::new(Network::current()?);
    let path = match (&args.to, &options.iface) {
        (Some(to), _) => Path::to(&network, to.resolve(args.port)?, &options)?,
        (None, Some(iface)) => Path::without_destination(&network, iface, args.port, &options)?,
        (None, None) => {
            return Err(Error::usage("tx needs somewhere to send")
                .remedy("give --to HOST, --peer HOST or --iface"));
        }
    };
    matrix.check_lengths(&path)?;
    let case = |traffic| Sending { network: &network, path: &path, traffic };
    measuring.run(&boxed(matrix.combinations().into_iter().map(case)), &manner)
}
