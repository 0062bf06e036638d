//! The measurement that is repeated with each mitigation on and off.
//!
//! One core sends over a private veth pair, and `xdp-count` counts in that core's softirq. No other
//! thread takes part, so the time per packet is the inverse of the rate. On `lo`, a socket on a
//! second core receives.

use std::time::Duration;

use itertools::iproduct;

use crate::cancel::Cancel;
use crate::engine::Engine;
use crate::experiment::{boots, sliced};
use crate::host::machine::mitigations::{Switch, runtime};
use crate::host::machine::topology::Topology;
use crate::host::system;
use crate::plan::{
    Cores, IoConfig, Limit, LocalPath, Loopback, Route, TestPlan, Workers, Workload,
};
use crate::procedure::scheduler::{Rounds, Scheduler};
use crate::runner::Position;
use crate::setup::{self, Host, Testbed};
use results::error::Result;
use results::record::{Document, Run, System};

/// `send` comes first, as what most programs pay.
pub const ENGINES: [Engine; 3] = [Engine::Send, Engine::Mmsg, Engine::XdpCopy];
/// The median of these stands for a boot.
pub const ROUNDS_PER_BOOT: u32 = 3;

pub struct Probe {
    host: Host,
    /// One for each engine that works on the path.
    plans: Vec<TestPlan>,
}

impl Probe {
    /// Its runs take `time` each.
    pub fn new(path: LocalPath, time: Duration, cancel: &Cancel) -> Result<Self> {
        let (host, topology) = (Host::current(cancel)?, Topology::read()?);
        let working = |workers: Workers, rx_engine: Option<Engine>| -> Result<Vec<TestPlan>> {
            let cores = Cores::choose(&workers, &topology, 1)?;
            let route = Route::Loopback(Loopback::new(path, cores));
            let mut plans = Vec::from(ENGINES.map(|engine| TestPlan {
                io: IoConfig { engine: Some(engine), ..IoConfig::default() },
                rx_engine,
                limit: Limit::time(time),
                ..TestPlan::new(Workload::UdpStream, route.clone())
            }));
            let open = |plan: &TestPlan| setup::open(plan, false, &mut Testbed::new(&host, None));
            open(&plans[0])?;
            plans.retain(|plan| {
                plan.io.engine.is_some_and(Engine::uses_stack)
                    || (path != LocalPath::Lo && open(plan).is_ok())
            });
            Ok(plans)
        };
        let plans = match path {
            LocalPath::Lo => working(Workers::Default, None),
            // Without privilege, or on a kernel without XDP, a thread has to receive.
            _ => working(Workers::Count(1), Some(Engine::XdpCount))
                .or_else(|_| working(Workers::Default, Some(Engine::PORTABLE))),
        }?;
        Ok(Self { host, plans })
    }

    /// One run for each engine, which is the median of its rounds.
    pub fn measure_boot(self) -> Result<Document> {
        let mut scheduler = Scheduler::new(Rounds::Exactly(ROUNDS_PER_BOOT), fastrand::u32(..));
        let mut round = || self.measure_round(&[None], &mut scheduler).map(|mut all| all.remove(0));
        let mut document = round()?;
        for _ in 1..ROUNDS_PER_BOOT {
            document.runs.extend(round()?.runs);
        }
        Ok(Document { runs: boots::medians(document.runs), ..document })
    }

    /// One round in which every engine takes turns under each of `sides`, with a result for each side.
    /// A side's workers keep the speculation controls that they were started under.
    pub fn measure_round(
        &self,
        sides: &[Option<&Switch>],
        scheduler: &mut Scheduler,
    ) -> Result<Vec<Document>> {
        let cases = Vec::from_iter(iproduct!(0..sides.len(), &self.plans));
        let order = scheduler.order(cases.len());
        let mut testbed = Testbed::new(&self.host, None);
        let mut flows = Vec::new();
        for (side, plan) in order.iter().map(|&case| cases[case]) {
            let open = || setup::open(plan, false, &mut testbed);
            flows.push((runtime::with_switch(sides[side], open)?.remove(0), Position::default()));
        }
        let cancel = &self.host.network.cancel;
        let (results, switched) = sliced::round(flows, scheduler, cancel, |flow, trial| {
            runtime::with_switch(sides[cases[order[flow]].0], || Ok(trial.slice(sliced::SLICE)))
        })?;
        switched?;

        let mut runs = vec![Run::default(); cases.len()];
        for (&case, result) in order.iter().zip(results) {
            runs[case] = Run { group: (case % self.plans.len()) as u32, ..result.into_run() };
        }
        let of_side = |(side, runs): (&Option<&Switch>, &[Run])| {
            let system = runtime::with_switch(*side, || {
                Ok(System {
                    mitigations: Some(runtime::in_force()),
                    ..system::describe(None, None)
                })
            })?;
            Ok(Document { systems: vec![system], runs: runs.into(), ..Document::new(Vec::new()) })
        };
        sides.iter().zip(runs.chunks(self.plans.len())).map(of_side).collect()
    }
}
