//! `xdpbench search`

use std::process::ExitCode;
use std::time::Duration;

use crate::cli::flags::common::{Cpus, Packets, Queues, Repeat};
use crate::cli::flags::flows::{DropReasons, FlowFlags};
use crate::cli::flags::output::Output;
use crate::cli::flags::target::{RECEIVER, TargetFlags};
use crate::cli::flags::values::{self, EngineChoice};
use crate::cli::measure::Measurement;
use crate::plan::{Direction, Limit, Procedure, SearchPlan, TestPlan};
use results::error::Result;
use results::units;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
--pps or --bitrate sets a ceiling. Short trials give a higher figure than RFC 2544's 60 s do.

Examples:
  sudo xdpbench search --peer 10.0.0.2
  sudo xdpbench search --iface p0 --rx-iface p1 --frame-size 64,1518
  sudo xdpbench search --peer 10.0.0.2 -l 18,210,1472 --max-loss 0.1% -t 5")]
#[command(mut_group(RECEIVER, |group| group.required(true)), mut_arg("to", TargetFlags::only_with_rx_iface))]
#[command(next_display_order = 2)]
pub struct Args {
    /// Have the peer send, and this host receive
    #[arg(short = 'R', long, conflicts_with = "rx_iface")]
    reverse: bool,
    /// Send in both directions at once. The result is the rate of each
    #[arg(long, conflicts_with = "reverse")]
    bidir: bool,
    /// How the receiving end receives
    #[arg(long, value_name = "ENGINE", value_parser = values::rx_engine(), default_value = "auto")]
    rx_engine: EngineChoice,
    /// The loss that the second goal allows. The first allows none
    #[arg(long, value_name = "PERCENT", value_parser = units::parse_percent, default_value = "0.5%")]
    max_loss: f64,
    /// The length of a trial
    #[arg(short, long, value_parser = units::parse_positive_time, default_value = "1")]
    time: Duration,
    /// The upper bound has to fail more than half of this many trials, and pass none
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..=21))]
    trials: u8,
    /// Run this long before the first trial
    #[arg(long, value_name = "TIME", value_parser = units::parse_time, default_value = "0")]
    warmup: Duration,
    /// Exit with 3 if the rate at --max-loss is lower
    #[arg(long, value_name = "RATE", value_parser = values::finite_pps)]
    min_pps: Option<f64>,
    #[command(flatten)]
    target: TargetFlags,
    #[command(flatten)]
    flows: FlowFlags,
    #[command(flatten)]
    packets: Packets,
    #[command(flatten)]
    repeat: Repeat,
    #[command(flatten)]
    cpus: Cpus,
    #[command(flatten)]
    queues: Queues,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    drops: DropReasons,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut measurement = Measurement::prepare(&args.output, Some(&args.repeat))?;
    measurement.thresholds.min_pps = args.min_pps;

    let (host, base) =
        args.target.locate(Direction::new(args.reverse, args.bidir), args.flows.ranges()?)?;
    let base = TestPlan {
        io: args.queues.io(),
        limit: Limit::time(args.time),
        warmup: args.warmup,
        procedure: Procedure::Search(SearchPlan {
            max_loss: args.max_loss,
            trials_per_rate: args.trials.into(),
        }),
        ..args.drops.apply(base, args.rx_engine)?
    };
    measurement.run(&args.packets.plans(base, EngineChoice::Auto, &args.cpus)?, &host)
}
