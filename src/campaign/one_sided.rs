//! Cases with one end: `tx` without a peer, and `rx`.

use std::sync::Arc;

use super::matrix::Traffic;
use super::{Campaign, Case};
use crate::engine;
use crate::error::Result;
use crate::host::device::Device;
use crate::host::network::Network;
use crate::host::path::Path;
use crate::record::{Note, NoteCode, Parameters, PathKind, Run, TestKind};
use crate::trial::drive::Direction;
use crate::trial::listener::{ListenPlan, Listener};
use crate::trial::plan::Load;
use crate::trial::receiving::Counter;
use crate::trial::sending::Sender;

pub struct Sending<'a> {
    pub network: &'a Arc<Network>,
    pub path: &'a Path,
    pub traffic: Traffic,
}

impl Case for Sending<'_> {
    fn heading(&self) -> Run {
        self.traffic.heading_on(self.path)
    }

    fn is_optional(&self) -> bool {
        self.traffic.is_optional
    }

    fn run(&self, heading: Run, campaign: &mut Campaign<'_>) -> Result<Vec<Run>> {
        campaign.local_system(Some(&self.path.device));
        campaign.keep_programs(self.network);
        let sender = Sender::open(self.network, self.path, &self.traffic.send_plan(), None)?;
        let sender = Some(campaign.local(Some(&self.path.device), sender));
        campaign.drive(&mut [Direction {
            heading,
            load: self.traffic.load(self.path.destination.ip()),
            sender,
            receiver: None,
        }])
    }
}

pub struct Receiving {
    pub network: Arc<Network>,
    pub device: Option<Device>,
    pub plan: ListenPlan,
    /// Only its time and count apply.
    pub load: Load,
}

impl Case for Receiving {
    fn heading(&self) -> Run {
        let means = &self.plan.means;
        let mut parameters = Parameters {
            path: Some(PathKind::Nic),
            engine: Some(engine::wish_name(means.engine).into()),
            seconds: self.load.time.map(|time| time.as_secs_f64()),
            count: self.load.count,
            batch: means.batch,

            busy_poll: means.busy_poll.then_some(true),
            port: self.plan.ports.first().copied(),
            ..Parameters::default()
        };
        means.workers.describe(&mut parameters);
        Run { test: TestKind::Udp, parameters, ..Run::default() }
    }

    fn run(&self, mut heading: Run, campaign: &mut Campaign<'_>) -> Result<Vec<Run>> {
        let warmup = campaign.timing.warmup;
        heading.parameters.warmup_seconds = (!warmup.is_zero()).then_some(warmup.as_secs_f64());
        campaign.local_system(self.device.as_ref());
        let listener = Listener::open(&self.network, self.device.as_ref(), &self.plan)?;
        let receiver =
            Some(campaign.local(self.device.as_ref(), Counter::new(Arc::new(listener), None)));
        let mut runs = campaign.drive(&mut [Direction {
            heading,
            load: self.load.clone(),
            sender: None,
            receiver,
        }])?;
        for run in &mut runs {
            run.notes.retain(|note| warmup.is_zero() || note.code != NoteCode::JoinedLate);
            if run.receiver.as_ref().is_some_and(|end| end.packets == Some(0)) {
                run.notes.push(Note::new(
                    NoteCode::NothingReceived,
                    "no test packet arrived; check the sender's --to and --port, and the firewalls",
                ));
            }
        }
        Ok(runs)
    }
}
