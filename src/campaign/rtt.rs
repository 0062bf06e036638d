//! UDP requests and replies with a peer, perhaps under a background load.

use super::diagnosis::{self, Diagnosable, Engines};
use super::matrix::Traffic;
use super::peer::{Peer, remote};
use super::two_sided::{Flow, TwoSided};
use super::{Campaign, Case};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::packet::frame::Ports;
use crate::peer::protocol::Request;
use crate::record::{Role, Run, TestKind};
use crate::trial::drive::Direction;
use crate::trial::plan::IoConfig;
use crate::trial::requesting::Requester;

pub struct Rtt<'a> {
    pub peer: &'a Peer,
    /// The requests. At full speed they make a closed loop.
    pub traffic: Traffic,
    /// The far end's. `None` is the same as this end's.
    pub rx_engine: Option<Engine>,
    pub load: Option<Traffic>,
}

impl Rtt<'_> {
    /// Beside a load, requests use sockets: a queue takes one AF_XDP socket, and the load needs it.
    fn engine(&self, wish: Option<Engine>) -> Result<Option<Engine>> {
        match (wish, &self.load) {
            (None, Some(_)) => Ok(Some(Engine::Mmsg)),
            (Some(engine), Some(_)) if !engine.is_socket() => Err(Error::usage(format!(
                "{engine} cannot share its queues with a background load"
            ))
            .remedy("use send or mmsg for the requests")),
            _ => Ok(wish),
        }
    }
}

impl Case for Rtt<'_> {
    fn heading(&self) -> Run {
        let mut run = Run {
            test: TestKind::Rtt,
            ..self.peer.describe(self.traffic.heading_on(&self.peer.path))
        };
        run.parameters.rx_engine = self.rx_engine.map(|engine| engine.to_string());
        let ip = self.peer.path.destination.ip();
        run.parameters.load_pps = self.load.as_ref().and_then(|load| load.load(ip).pps);
        run.parameters.load_length = self.load.as_ref().map(|load| load.payload.longest(ip) as u32);
        run
    }

    fn is_optional(&self) -> bool {
        self.traffic.is_optional
    }

    fn run(&self, heading: Run, campaign: &mut Campaign<'_>) -> Result<Vec<Run>> {
        diagnosis::measure(self, campaign, |engines, campaign| {
            self.peer.measure(&mut self.open(engines, heading.clone(), campaign)?, campaign)
        })
    }
}

impl Diagnosable for Rtt<'_> {
    fn peer(&self) -> &Peer {
        self.peer
    }

    fn traffic(&self) -> &Traffic {
        &self.traffic
    }

    fn asked(&self) -> Engines {
        let sender = self.traffic.means.engine;
        Engines { sender, receiver: self.rx_engine.or(sender) }
    }

    fn probe(
        &self,
        traffic: Traffic,
        engines: Engines,
        _: &Role,
        campaign: &mut Campaign<'_>,
    ) -> Result<Run> {
        let probe = Self { peer: self.peer, traffic, rx_engine: engines.receiver, load: None };
        self.peer.probe(&mut probe.open(engines, probe.heading(), campaign)?, campaign)
    }
}

impl Rtt<'_> {
    fn open(
        &self,
        engines: Engines,
        heading: Run,
        campaign: &mut Campaign<'_>,
    ) -> Result<Vec<Direction>> {
        let (peer, asked) = (self.peer, &self.traffic.means);
        let near = IoConfig { engine: self.engine(engines.sender)?, ..asked.clone() };
        let far = IoConfig {
            engine: self.engine(engines.receiver)?,
            workers: peer.workers.clone(),
            ..asked.clone()
        };
        let client = peer.connect(true, campaign)?;
        let ports =
            Ports { source: client.locate(1)?[0], destination: peer.path.destination.port() };

        let background = self.load.clone().map(|traffic| {
            let load =
                TwoSided { peer, traffic, rx_engine: Some(Engine::Mmsg), flow: Flow::Forward };
            let mut own = Run {
                role: Role::Load,
                group: heading.group,
                repeat: heading.repeat,
                ..load.heading()
            };
            own.parameters.variant.clone_from(&heading.parameters.variant);
            load.open_forward(&client, None, &own, campaign)
        });
        let mut background = background.transpose()?;
        // It begins before the requests, and ends with them.
        background.iter_mut().for_each(|direction| direction.load.time = None);

        let length = self.traffic.payload.longest(peer.path.destination.ip()) as u16;
        let path = peer.path_with(&client)?.with_source(client.local.ip());
        let requester = Requester::open(&peer.network, &path, &near, length, ports, peer.drain)?;
        let sender = Some(campaign.local(Some(&path.device), requester));
        let receiver = Some(remote(
            &client,
            &Request::OpenReflector { means: far, length, dscp: path.options.dscp },
            campaign,
        )?);
        let exchange =
            Direction { heading, load: self.traffic.load(path.destination.ip()), sender, receiver };
        Ok([exchange].into_iter().chain(background).collect())
    }
}
