//! `xdpbench limits`

use std::process::ExitCode;
use std::time::Duration;

use crate::cli::flags::common::{Cpus, Egress, Repeat};
use crate::cli::flags::output::Output;
use crate::cli::flags::peer::FarEnd;
use crate::cli::flags::values;
use crate::cli::measure::Measurement;
use crate::cli::output::console::Detail;
use crate::host::net::destination::HostPort;
use crate::plan::{DEFAULT_PORT, IoConfig, Limit, Rate, TestPlan};
use crate::procedure::limits;
use results::error::Result;

/// A fall needs some seconds on each side to be told from a burst.
const MIN_SUSTAIN: Duration = Duration::from_secs(4);

#[derive(Debug, clap::Args)]
#[command(after_help = "\
It floods the peer for about two minutes with the fastest engines, and finds the most packets and
bits per second for the host and for one flow. For each it says what sets it: a CPU, the NIC, or a
policer or a shaper on the path.

Examples:
  sudo xdpbench limits --peer 10.0.0.2
  sudo xdpbench limits --peer 10.0.0.2 --sustain 1h -o limits.json")]
#[command(mut_arg("workers", |arg| Cpus::single(arg).help("This many workers [default: all, or one if that is faster]")))]
pub struct Args {
    /// A host that runs xdpbench serve
    #[arg(long, value_name = "HOST[:PORT]")]
    peer: HostPort,
    /// The peer's TCP and UDP port
    #[arg(short, long, default_value_t = DEFAULT_PORT, value_parser = values::port)]
    port: u16,
    /// Then hold the peak for this long, and say when a burst allowance runs out
    #[arg(long, value_name = "TIME", value_parser = values::time_within(MIN_SUSTAIN, Duration::MAX))]
    sustain: Option<Duration>,
    /// The length of the longest trial
    #[arg(short, long, value_parser = values::time_within(limits::MIN_TIME, Duration::MAX), default_value = "3")]
    time: Duration,
    /// Payload bytes for the limits in bits [default: what the MTU holds]
    #[arg(short, long, value_name = "BYTES", value_parser = values::length)]
    length: Option<u16>,
    /// Never send more packets per second than this
    #[arg(long, value_name = "RATE", value_parser = values::finite_pps)]
    pps: Option<f64>,
    #[command(flatten)]
    far: FarEnd,
    #[command(flatten)]
    egress: Egress,
    #[command(flatten)]
    repeat: Repeat,
    #[command(flatten)]
    cpus: Cpus,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let workers = args.cpus.workers()?;
    let mut measurement = Measurement::prepare(&args.output, Some(&args.repeat))?;
    measurement.detail = Detail::Bar;
    let (host, base) = args.far.locate(&args.peer, args.port, &args.egress.options())?;
    let base = TestPlan {
        io: IoConfig { workers, ..IoConfig::default() },
        rate: args.pps.map_or(Rate::Max, Rate::Pps),
        limit: Limit::time(args.time),
        ..base
    };
    let mut plans = limits::plans(&base, args.length, args.sustain);
    for plan in &mut plans {
        plan.drain = args.far.drain.unwrap_or(plan.drain);
    }
    measurement.run(&plans, &host)
}
