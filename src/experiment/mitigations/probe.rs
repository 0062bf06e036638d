//! The measurement that is repeated with each mitigation on and off.
//!
//! One core sends over a private veth pair, and `xdp-count` counts in that core's softirq. No other
//! thread takes part, so the time per packet is the inverse of the rate.

use std::time::Duration;

use crate::cancel::Cancel;
use crate::engine::Engine;
use crate::experiment::boots;
use crate::experiment::repeats::{self, ExperimentOptions};
use crate::host::machine::topology::Topology;
use crate::host::net::veth::VethPair;
use crate::plan::{
    Cores, IoConfig, Limit, LocalPath, Loopback, Route, TestPlan, Workers, Workload,
};
use crate::setup::Host;
use results::error::Result;
use results::record::{Document, Status};

/// `send` comes first, as what most programs pay.
pub const ENGINES: [Engine; 3] = [Engine::Send, Engine::Mmsg, Engine::XdpCopy];
/// The median of these stands for a boot.
pub const TRIALS_PER_BOOT: u32 = 3;

/// One run for each engine: the median of `trials` that take `time` each.
pub fn measure(path: LocalPath, time: Duration, trials: u32, cancel: &Cancel) -> Result<Document> {
    VethPair::check_allowed()?;
    let topology = Topology::read()?;
    let one_core = Cores::choose(&Workers::Count(1), &topology, 1)?;
    let two_cores = Cores::choose(&Workers::Default, &topology, 1)?;
    let options = ExperimentOptions { repeats: trials, interval: time, ..Default::default() };
    let run =
        |cores, rx_engine| run(Loopback { path, cores, port: None }, rx_engine, &options, cancel);
    // Without privilege, or on a kernel without XDP, a thread has to receive.
    run(one_core, Engine::XdpCount).or_else(|_| run(two_cores, Engine::PORTABLE))
}

fn run(
    route: Loopback,
    rx: Engine,
    options: &ExperimentOptions,
    cancel: &Cancel,
) -> Result<Document> {
    let plans = ENGINES.map(|engine| TestPlan {
        io: IoConfig { engine: Some(engine), ..IoConfig::default() },
        rx_engine: Some(rx),
        limit: Limit::time(options.interval),
        warmup: options.interval / 10,
        ..TestPlan::new(Workload::UdpStream, Route::Loopback(route.clone()))
    });
    let empty = Document::new(Vec::new());
    let mut outcome = repeats::run(&plans, options, &Host::current(cancel)?, empty, &mut |_| {});
    let runs = std::mem::take(&mut outcome.document.runs);
    if runs.iter().all(|run| run.status == Status::Unavailable) && !outcome.unavailable.is_empty() {
        return Err(outcome.unavailable.swap_remove(0).error);
    }
    Ok(Document { runs: boots::medians(runs), ..outcome.document })
}
