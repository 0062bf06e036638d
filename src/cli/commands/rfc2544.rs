//! `xdpbench rfc2544`

use std::process::ExitCode;
use std::time::Duration;

use crate::cli::flags::common::{Checksums, Cpus, Queues, Rates, payloads_of_frames};
use crate::cli::flags::flows::{DropReasons, FlowFlags};
use crate::cli::flags::output::Output;
use crate::cli::flags::target::{RECEIVER, TargetFlags};
use crate::cli::flags::values::{self, EngineChoice};
use crate::cli::measure::Measurement;
use crate::cli::output::console::Detail;
use crate::plan::{Direction, IoConfig, Limit, Matrix, Procedure, Rate, Rfc2544Plan, TestPlan};
use results::error::Result;
use results::units;

/// Section 9.1.
const ETHERNET_SIZES: [u32; 7] = [64, 128, 256, 512, 1024, 1280, 1518];

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Skipped {
    Latency,
    Loss,
    BackToBack,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "\
It overloads the device, so use it only in a laboratory (RFC 6815). The standard's timings take \
about 2.5 hours for each frame size, and --quick about half a minute. --pps or --bitrate sets a \
highest load below the link's. Latency needs two ports.

Examples:
  sudo xdpbench rfc2544 --iface p0 --rx-iface p1 --quick
  sudo xdpbench rfc2544 --iface p0 --rx-iface p1 --gateway 10.0.0.1 -o r.json
  xdpbench report router.json --html router.html")]
#[command(mut_arg("workers", Cpus::single))]
#[command(mut_group(RECEIVER, |group| group.required(true)), mut_arg("to", TargetFlags::only_with_rx_iface))]
#[command(next_display_order = 2)]
pub struct Args {
    /// Shorten every trial and wait. The result lists each departure from the standard
    #[arg(long)]
    quick: bool,
    /// Send in both directions at once. Each rate is that of one direction
    #[arg(long)]
    bidir: bool,
    /// Ethernet frame bytes with the FCS [default: 64,128,256,512,1024,1280,1518]
    #[arg(long, value_name = "BYTES,...", value_parser = values::frame_size, value_delimiter = ',')]
    frame_size: Vec<u32>,
    /// Leave out these tests
    #[arg(long, value_name = "TEST,...", value_delimiter = ',')]
    skip: Vec<Skipped>,
    /// The length of a trial of throughput or loss [default: 60, or 1 with --quick]
    #[arg(short, long, value_parser = units::parse_positive_time)]
    time: Option<Duration>,
    /// How to send
    #[arg(long, value_parser = values::one_sending_engine(), default_value = "auto")]
    engine: EngineChoice,
    /// How to receive
    #[arg(long, value_name = "ENGINE", value_parser = values::rx_engine(), default_value = "auto")]
    rx_engine: EngineChoice,
    #[command(flatten)]
    checksums: Checksums,
    #[command(flatten)]
    target: TargetFlags,
    #[command(flatten)]
    flows: FlowFlags,
    #[command(flatten)]
    rates: Rates,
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
    let workers = args.cpus.workers()?;
    let mut measurement = Measurement::prepare(&args.output, None)?;
    measurement.detail = Detail::Bar;
    let (host, base) =
        args.target.locate(Direction::new(false, args.bidir), args.flows.ranges()?)?;
    let timings = args.timings();
    let base = TestPlan {
        io: IoConfig { options: args.checksums.with(false), ..args.queues.io() },
        is_sized_by_frame: true,
        link_speed: args.rates.link_speed,
        limit: Limit::time(timings.trial),
        drain: timings.drain,
        procedure: Procedure::Rfc2544(timings),
        ..args.drops.apply(base, args.rx_engine)?
    };
    let sizes = match &args.frame_size[..] {
        [] => ETHERNET_SIZES.map(|size| size.max(base.shortest_frame())).into(),
        sizes => sizes.to_vec(),
    };
    let highest = if base.line_pps().is_some() { Rate::Line(1.0) } else { Rate::Max };
    let matrix = Matrix {
        payloads: payloads_of_frames(&base, &sizes)?,
        rates: args.rates.or(highest),
        engines: vec![args.engine],
        batches: Vec::new(),
        streams: Vec::new(),
        workers: vec![workers],
    };
    measurement.run(&matrix.expand(&base), &host)
}

impl Args {
    fn timings(&self) -> Rfc2544Plan {
        let base = if self.quick { Rfc2544Plan::QUICK } else { Rfc2544Plan::STANDARD };
        let has = |test| !self.skip.contains(&test);
        let has_latency = has(Skipped::Latency) && self.target.peer.is_none();
        Rfc2544Plan {
            trial: self.time.unwrap_or(base.trial),
            drain: self.target.far.drain.unwrap_or(base.drain),
            latency_trials: if has_latency { base.latency_trials } else { 0 },
            has_loss_curve: has(Skipped::Loss),
            burst_searches: if has(Skipped::BackToBack) { base.burst_searches } else { 0 },
            ..base
        }
    }
}
