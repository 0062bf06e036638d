//! What all cases against `serve` share.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use super::Campaign;
use crate::error::{Error, Result};
use crate::host::network::Network;
use crate::host::path::Path;
use crate::peer::client::{Client, ConnectOptions};
use crate::peer::protocol::Request;
use crate::peer::secret::Secret;
use crate::record::{Role, Run, Status};
use crate::trial::drive::{self, Direction, Party, Timing, Unobserved};
use crate::trial::plan::{Load, Workers};

pub struct Peer {
    pub network: Arc<Network>,
    pub path: Path,
    pub secret: Option<Secret>,
    /// The far end's.
    pub workers: Workers,
    pub drain: Duration,
    /// Whether the last attempt to connect succeeded.
    pub has_answered: Cell<bool>,
}

impl Peer {
    pub fn connect(&self, alone: bool, campaign: &mut Campaign<'_>) -> Result<Client> {
        campaign.local_system(Some(&self.path.device));
        campaign.keep_programs(&self.network);
        let options = ConnectOptions {
            alone,
            more: campaign.has_more,
            has_answered: self.has_answered.get(),
        };
        let client = Client::connect(&self.network, &self.path, self.secret.as_ref(), options);
        self.has_answered.set(client.is_ok());
        client
    }

    /// The path, with the interface on which the server's packets were seen to arrive.
    pub fn path_with(&self, client: &Client) -> Result<Path> {
        self.path.clone().with_ingress(&self.network, client.ingress)
    }

    /// Adds what was asked of the far end to a heading.
    pub fn describe(&self, mut run: Run) -> Run {
        run.parameters.drain_seconds = Some(self.drain.as_secs_f64());
        run.parameters.peer_workers = self.workers.count();
        run
    }

    pub fn timing(&self, campaign: &Campaign<'_>) -> Timing {
        Timing { warmup: Duration::ZERO, drain: self.drain, ..campaign.timing }
    }

    /// A trial that is thrown away. Both ends take part in it, so that the server sees a running test.
    pub fn warm_up(&self, directions: &mut [Direction], campaign: &Campaign<'_>) -> Result<()> {
        if campaign.timing.warmup.is_zero() {
            return Ok(());
        }
        let warm = |Direction { heading, load, .. }: &Direction| Load {
            run: !load.run,
            time: (heading.role != Role::Load).then_some(campaign.timing.warmup),
            count: None,
            ..*load
        };
        let loads: Vec<Load> = directions.iter().map(|direction| direction.load.clone()).collect();
        directions.iter_mut().for_each(|direction| direction.load = warm(direction));
        let runs = drive::run(directions, self.timing(campaign), false, &mut Unobserved)?;
        directions.iter_mut().zip(loads).for_each(|(direction, load)| direction.load = load);
        let failed = runs.iter().filter(|run| run.status == Status::Failed);
        match failed.flat_map(|run| &run.notes).find(|note| note.is_failure()) {
            Some(why) => Err(Error::new(format!("the warm-up failed: {}", why.message))),
            None => Ok(()),
        }
    }

    /// A trial that nobody sees, and that is no part of the result.
    pub fn probe(&self, directions: &mut [Direction], campaign: &Campaign<'_>) -> Result<Run> {
        let timing = Timing { start_at: None, ..self.timing(campaign) };
        Ok(drive::run(directions, timing, false, &mut Unobserved)?.swap_remove(0))
    }

    pub fn measure(
        &self,
        directions: &mut [Direction],
        campaign: &mut Campaign<'_>,
    ) -> Result<Vec<Run>> {
        self.warm_up(directions, campaign)?;
        let (usual, timing) = (campaign.timing, self.timing(campaign));
        campaign.timing = timing;
        let runs = campaign.drive(directions);
        campaign.timing = usual;
        runs
    }
}

/// Opens an end on the server, whose system is described once in the document.
pub fn remote(client: &Client, request: &Request, campaign: &mut Campaign<'_>) -> Result<Party> {
    let (end, system) = client.open(request)?;
    let systems = &mut campaign.document.systems;
    let known = (1..systems.len()).find(|&index| {
        (&systems[index].boot_id, &systems[index].label) == (&system.boot_id, &system.label)
    });
    let index = known.unwrap_or_else(|| {
        systems.push(system);
        systems.len() - 1
    });
    Ok(Party { system: index, participant: Box::new(end) })
}
