//! `xdpbench tx`

use std::process::ExitCode;
use std::time::Duration;

use crate::cli::flags::common::{Cpus, Packets, Queues, Repeat, Span};
use crate::cli::flags::flows::{DropReasons, FlowFlags};
use crate::cli::flags::output::Output;
use crate::cli::flags::target::{RECEIVER, TargetFlags};
use crate::cli::flags::thresholds::Thresholds;
use crate::cli::flags::values::{self, EngineChoice};
use crate::cli::measure::Measurement;
use crate::plan::{Direction, TestPlan};
use results::error::{Error, Result};

const DEFAULT_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
#[command(after_help = "\
With neither --time nor --count, it runs for 10 s. With no destination, frames go to the \
interface's own MAC address, which a switch discards.

Examples:
  sudo xdpbench tx --iface eth0 -l 16 --pps 5M
  sudo xdpbench tx --peer 10.0.0.2 --pps 1M --bidir
  sudo xdpbench tx --peer 10.0.0.2 --engine fastest --rx-engine fastest
  sudo xdpbench tx --iface p0 --rx-iface p1 --gateway 10.0.0.1 --pps 50%
  sudo xdpbench tx --to 10.0.0.2 --pps max --workers 1,2,4 --streams 1000
  sudo xdpbench tx --to 10.0.0.2 --pps max --engine all --repeat 5 -o all.json")]
#[command(mut_arg("verify_checksums", |arg| arg.requires(RECEIVER)))]
#[command(next_display_order = 2)]
pub struct Args {
    /// Have the peer send, and this host receive
    #[arg(short = 'R', long, requires = "peer", conflicts_with_all = ["to", "rx_iface"])]
    reverse: bool,
    /// Send in both directions at once, each at the rate given
    #[arg(long, requires = RECEIVER, conflicts_with = "reverse")]
    bidir: bool,
    /// How the receiving end receives
    #[arg(long, value_name = "ENGINE", value_parser = values::rx_engine(), requires = RECEIVER)]
    rx_engine: Option<EngineChoice>,
    #[command(flatten)]
    target: TargetFlags,
    #[command(flatten)]
    flows: FlowFlags,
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
    #[command(flatten)]
    drops: DropReasons,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if !args.packets.rates.is_given() && args.target.peer.is_none() {
        return Err(Error::usage("tx needs a rate, so that it never floods by accident")
            .remedy("give one, such as --pps 1M or --pps max"));
    }
    if args.thresholds.max_loss.is_some() && !args.target.has_receiver() {
        return Err(Error::usage("--max-loss needs the far end's count")
            .remedy("use --peer or --rx-iface, or give it to rx"));
    }
    args.packets.check_burst()?;
    let mut measurement = Measurement::prepare(&args.output, Some(&args.repeat))?;
    measurement.thresholds = args.thresholds;
    let (host, base) =
        args.target.locate(Direction::new(args.reverse, args.bidir), args.flows.ranges()?)?;
    let base = TestPlan { io: args.queues.io(), ..args.span.apply(base, Some(DEFAULT_TIME)) };
    let base = args.drops.apply(base, args.rx_engine.unwrap_or(EngineChoice::Auto))?;
    let plans = args.packets.plans(base, EngineChoice::Auto, &args.cpus)?;
    measurement.run_in_turns(plans, &args.span, &host)
}
