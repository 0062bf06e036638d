//! `xdpbench search`

use std::process::ExitCode;
use std::time::Duration;

use super::flags::{Cpus, Egress, Packets, Queues, Rates, Repeat};
use super::measuring::{Manner, Output};
use super::peer_flags::FarEnd;
use super::progress::Bar;
use super::thresholds::Thresholds;
use super::values::{self, EngineChoice};
use crate::campaign::boxed;
use crate::campaign::search::Searching;
use crate::campaign::two_sided::{Flow, TwoSided};
use crate::error::Result;
use crate::host::destination::HostPort;
use crate::measure::units::{self, percent, si};
use crate::record::Trial;
use crate::trial::plan::{DEFAULT_PORT, Rate};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
--pps or --bitrate sets a ceiling. Short trials give a higher figure than RFC 2544's 60 s do.

Examples:
  sudo xdpbench search --peer 10.0.0.2
  sudo xdpbench search --peer 10.0.0.2 -l 18,210,1472 --max-loss 0.1% -t 5 --workers 4")]
pub struct Args {
    /// A host that runs xdpbench serve
    #[arg(long, value_name = "HOST[:PORT]")]
    peer: HostPort,
    /// The peer's TCP and UDP port
    #[arg(short, long, default_value_t = DEFAULT_PORT, value_parser = values::port)]
    port: u16,
    /// Have the peer send, and this host receive
    #[arg(short = 'R', long)]
    reverse: bool,
    /// How the receiving end receives
    #[arg(long, value_name = "ENGINE", value_parser = values::receiving_engine(), default_value = "auto")]
    rx_engine: EngineChoice,
    /// The loss that the second goal allows. The first allows none
    #[arg(long, value_name = "PERCENT", value_parser = units::parse_percent, default_value = "0.5%")]
    max_loss: f64,
    /// The length of a trial
    #[arg(short, long, value_parser = units::parse_positive_time, default_value = "1")]
    time: Duration,
    /// Each bound is decided by the best of this many trials
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..=21))]
    trials: u8,
    /// Run this long before the first trial
    #[arg(long, value_name = "TIME", value_parser = units::parse_time, default_value = "0")]
    warmup: Duration,
    /// Exit with 3 if the rate at --max-loss is lower
    #[arg(long, value_name = "RATE", value_parser = values::finite_pps)]
    min_pps: Option<f64>,
    #[command(flatten)]
    far: FarEnd,
    #[command(flatten)]
    egress: Egress,
    #[command(flatten)]
    rates: Rates,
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
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let ceilings = args.rates.given().unwrap_or_else(|| vec![Rate::Max]);
    let mut matrix =
        args.packets.matrix(EngineChoice::Auto, ceilings, args.cpus.workers(), args.queues.get());
    (matrix.common.time, matrix.common.warmup) = (Some(args.time), args.warmup);

    let flow = if args.reverse { Flow::Reverse } else { Flow::Forward };
    args.egress.check_flow(flow)?;
    let measuring = args.output.prepare()?;
    let peer = args.far.locate(&args.peer, args.port, &args.egress.options())?;
    matrix.check_lengths(&peer.path)?;
    let bar = Bar::default();
    let progress = |trials: &[Trial], left: usize| {
        let Some(trial) = trials.last() else { return };
        let loss =
            trial.offered.saturating_sub(trial.received) as f64 / trial.offered.max(1) as f64;
        bar.show(
            trials.len(),
            trials.len() + left,
            &format!("{}: lost {}", si(trial.pps, "pps"), percent(loss)),
        );
    };
    let case = |traffic| {
        let case = TwoSided { peer: &peer, traffic, rx_engine: args.rx_engine.named(), flow };
        Searching {
            case,
            max_loss: args.max_loss,
            trials_a_load: args.trials.into(),
            progress: &progress,
        }
    };
    let cases = boxed(matrix.combinations().into_iter().map(case));
    let thresholds = Thresholds { min_pps: args.min_pps, max_loss: None };
    measuring.run(&cases, &Manner { thresholds, ..Manner::repeating(&args.repeat, args.warmup)? })
}
