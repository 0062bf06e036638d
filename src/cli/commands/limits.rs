//! `xdpbench limits`

use std::process::ExitCode;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::cli::flags::common::{Cpus, Repeat};
use crate::cli::flags::output::Output;
use crate::cli::flags::target::{RECEIVER, TargetFlags};
use crate::cli::flags::values::{self, EngineChoice};
use crate::cli::measure::Measurement;
use crate::cli::output::console::Detail;
use crate::cli::output::print;
use crate::plan::{Direction, IoConfig, Limit, Rate, TestPlan};
use crate::procedure::{limits, tracking};
use results::error::Result;
use results::record::LimitKind;

/// A fall needs some seconds on each side to be told from a burst.
const MIN_SUSTAIN: Duration = Duration::from_secs(4);
const FILLS_TABLES: &str = "--tracking opens flows until a table on the path is full. That can cut \
                            off other connections there for some minutes";

#[derive(Debug, clap::Args)]
#[command(after_help = "\
It floods the path for about two minutes with the fastest engines, and finds the most packets and \
bits per second for the host and for one flow. For each it says what sets it: a CPU, the NIC, or a \
policer or a shaper on the path.

Examples:
  sudo xdpbench limits --peer 10.0.0.2
  sudo xdpbench limits --peer 10.0.0.2 --sustain 1h -o limits.json
  sudo xdpbench limits --iface p0 --rx-iface p1 --gateway 10.0.0.1 --tracking")]
#[command(mut_group(RECEIVER, |group| group.required(true)), mut_arg("to", TargetFlags::only_with_rx_iface))]
#[command(next_display_order = 2)]
#[command(mut_arg("workers", |arg| Cpus::single(arg).help("This many workers [default: all, or one if that is faster]")))]
pub struct Args {
    /// Have the peer send, and this host receive
    #[arg(short = 'R', long, conflicts_with = "rx_iface")]
    reverse: bool,
    /// Find only these limits, and those that --tracking and --sustain need
    #[arg(long, value_name = "LIMIT,...", value_parser = kind(), value_delimiter = ',')]
    only: Vec<LimitKind>,
    /// Then find the limits on new flows per second and on tracked flows. This fills the tables
    /// of connection tracking on the path, which can cut off other connections
    #[arg(long, conflicts_with_all = ["reverse", "repeat", "variant"])]
    tracking: bool,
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
    /// How to send
    #[arg(long, value_parser = values::one_sending_engine(), default_value = "fastest")]
    engine: EngineChoice,
    /// How to receive
    #[arg(long, value_name = "ENGINE", value_parser = values::rx_engine(), default_value = "fastest")]
    rx_engine: EngineChoice,
    #[command(flatten)]
    target: TargetFlags,
    #[command(flatten)]
    repeat: Repeat,
    #[command(flatten)]
    cpus: Cpus,
    #[command(flatten)]
    output: Output,
}

fn kind() -> impl TypedValueParser<Value = LimitKind> {
    let names = ["pps", "flow_pps", "bits_per_second", "flow_bits_per_second"];
    PossibleValuesParser::new(names).try_map(|name| name.parse())
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let workers = args.cpus.workers()?;
    let mut measurement = Measurement::prepare(&args.output, Some(&args.repeat))?;
    measurement.detail = Detail::Bar;
    let (host, base) = args.target.locate(Direction::new(args.reverse, false), None)?;
    let base = TestPlan {
        io: IoConfig { workers, ..IoConfig::default() },
        rate: args.pps.map_or(Rate::Max, Rate::Pps),
        limit: Limit::time(args.time),
        establishes: base.establishes || (args.tracking && args.target.peer.is_none()),
        ..base
    };
    let is_wanted = |kind: &&LimitKind| match kind {
        _ if args.only.is_empty() || args.only.contains(kind) => true,
        // The later tests build on these.
        LimitKind::Pps => args.tracking || args.sustain.is_some(),
        other => **other == LimitKind::BitsPerSecond && args.sustain.is_some(),
    };
    let plan = |kind| {
        let mut plan = limits::plan(kind, &base, args.length).with_rx_engine(args.rx_engine);
        (plan.io.engine, plan.fastest.sender) =
            (args.engine.named(), args.engine == EngineChoice::Fastest);
        plan
    };
    let mut plans = Vec::from_iter(limits::KINDS.iter().filter(is_wanted).map(plan));
    plans.extend(
        args.sustain
            .map(|time| TestPlan { limit: Limit::time(time), ..plan(&LimitKind::Sustained) }),
    );
    if args.tracking {
        print::message("warning", FILLS_TABLES);
        plans.push(tracking::plan(&base));
    }
    for plan in &mut plans {
        plan.drain = args.target.far.drain.unwrap_or(plan.drain);
    }
    measurement.run(&plans, &host)
}
