//! UDP between this host and a peer, in either direction or in both.

use std::sync::Arc;

use super::diagnosis::{self, Diagnosable, Engines};
use super::matrix::Traffic;
use super::peer::{Peer, remote};
use super::{Campaign, Case};
use crate::engine::Engine;
use crate::engine::xdp::SpareQueues;
use crate::error::{Error, Result};
use crate::peer::client::Client;
use crate::peer::protocol::{MAX_RETURN_STREAMS, Request};
use crate::record::{Role, Run};
use crate::trial::drive::Direction;
use crate::trial::ends::Participant;
use crate::trial::listener::{ListenPlan, Listener};
use crate::trial::plan::{IoConfig, Workers};
use crate::trial::receiving::Counter;
use crate::trial::sending::Sender;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Forward,
    Reverse,
    Both,
}

#[derive(Clone)]
pub struct TwoSided<'a> {
    pub peer: &'a Peer,
    /// Its engine and batch are the sender's, and its workers and queues this host's.
    pub traffic: Traffic,
    pub rx_engine: Option<Engine>,
    pub flow: Flow,
}

impl TwoSided<'_> {
    pub(super) fn with_engines(&self, engines: Engines) -> Self {
        let mut case = Self { rx_engine: engines.receiver, ..self.clone() };
        case.traffic.means.engine = engines.sender;
        case
    }

    /// Opens every end. The connection lasts as long as they do.
    pub fn open(&self, heading: &Run, campaign: &mut Campaign<'_>) -> Result<Vec<Direction>> {
        let client = self.peer.connect(self.flow != Flow::Forward, campaign)?;
        if self.flow == Flow::Forward {
            return Ok(vec![self.open_forward(&client, None, heading, campaign)?]);
        }
        let streams = self.traffic.streams.or(self.peer.workers.count()).unwrap_or(1);
        if streams > MAX_RETURN_STREAMS {
            return Err(Error::usage(format!(
                "towards this host there can be {MAX_RETURN_STREAMS} streams at most"
            ))
            .remedy("for more, run tx on the other host"));
        }
        // On each host the receiver opens first, and lends the sender the other half of its queues.
        let listener = Arc::new(self.listen(&client, client.locate(streams)?)?);
        let forward = (self.flow == Flow::Both)
            .then(|| self.open_forward(&client, Some(&listener.spare), heading, campaign));
        let mut directions = Vec::from_iter(forward.transpose()?);

        let (path, options) = (&self.peer.path, &self.peer.path.options);
        let means = IoConfig {
            workers: self.share(&self.peer.workers, true),
            queues: None,
            ..self.traffic.means.clone()
        };
        let sender = remote(
            &client,
            &Request::OpenSender {
                means,
                payload: self.traffic.payload,
                dscp: options.dscp,
                ttl: options.ttl,
            },
            campaign,
        )?;
        let receiver = campaign.local(
            Some(&path.device),
            Counter::new(listener, Some(streams)).with_sender(path.destination.ip()),
        );
        let heading = Run { role: Role::Reverse, ..heading.clone() };
        directions.push(Direction {
            heading,
            load: self.traffic.load(path.destination.ip()),
            sender: Some(sender),
            receiver: Some(receiver),
        });
        Ok(directions)
    }

    pub fn open_forward(
        &self,
        client: &Client,
        spare: Option<&SpareQueues>,
        heading: &Run,
        campaign: &mut Campaign<'_>,
    ) -> Result<Direction> {
        let (path, mut plan) = (&self.peer.path, self.traffic.send_plan());
        plan.means.workers = self.share(&plan.means.workers, true);
        let mut sender = Sender::open(&self.peer.network, path, &plan, spare)?;
        let request = Request::OpenCounter {
            means: self.receiving(self.share(&self.peer.workers, false)),
            streams: sender.opened().end.streams.unwrap_or(1) as u32,
            longest: self.traffic.payload.longest(path.destination.ip()),
        };
        let receiver = remote(client, &request, campaign)?;
        sender.review_device()?;
        let sender = campaign.local(Some(&path.device), sender);
        Ok(Direction {
            heading: heading.clone(),
            load: self.traffic.load(path.destination.ip()),
            sender: Some(sender),
            receiver: Some(receiver),
        })
    }

    fn listen(&self, client: &Client, ports: Vec<u16>) -> Result<Listener> {
        let (path, local) = (self.peer.path_with(client)?, &self.traffic.means);
        let queues = local.queues.clone().filter(|_| self.flow == Flow::Reverse);
        let plan = ListenPlan {
            means: IoConfig { queues, ..self.receiving(self.share(&local.workers, false)) },
            ports,
            longest: Some(self.traffic.payload.longest(path.destination.ip())),
            shared_with_sender: self.flow == Flow::Both,
            ..ListenPlan::default()
        };
        Listener::open(&self.peer.network, Some(&path.ingress), &plan)
    }

    fn receiving(&self, workers: Workers) -> IoConfig {
        // A queue is bound in one mode, so in both directions a named AF_XDP engine goes for both halves.
        let same_queues = self.traffic.means.engine.filter(|engine| {
            self.flow == Flow::Both && matches!(engine, Engine::XdpCopy | Engine::XdpZerocopy)
        });
        IoConfig {
            engine: self.rx_engine.or(same_queues),
            workers,
            busy_poll: self.traffic.means.busy_poll,
            ..IoConfig::default()
        }
    }

    /// A host that both sends and receives splits its list of CPUs, senders first.
    fn share(&self, workers: &Workers, for_sending: bool) -> Workers {
        match workers {
            Workers::Cpus(cpus) if self.flow == Flow::Both && cpus.len() > 1 => {
                let (senders, receivers) = cpus.split_at(cpus.len().div_ceil(2));
                Workers::Cpus(if for_sending { senders } else { receivers }.to_vec())
            }
            other => other.clone(),
        }
    }
}

impl Case for TwoSided<'_> {
    fn heading(&self) -> Run {
        let mut run = self.peer.describe(self.traffic.heading_on(&self.peer.path));
        run.role = if self.flow == Flow::Reverse { Role::Reverse } else { Role::Forward };
        run.parameters.rx_engine = self.rx_engine.map(|engine| engine.to_string());
        run.parameters.bidir = (self.flow == Flow::Both).then_some(true);
        run
    }

    fn is_optional(&self) -> bool {
        self.traffic.is_optional
    }

    fn run(&self, heading: Run, campaign: &mut Campaign<'_>) -> Result<Vec<Run>> {
        diagnosis::measure(self, campaign, |engines, campaign| {
            self.peer.measure(&mut self.with_engines(engines).open(&heading, campaign)?, campaign)
        })
    }
}

impl Diagnosable for TwoSided<'_> {
    fn peer(&self) -> &Peer {
        self.peer
    }

    fn traffic(&self) -> &Traffic {
        &self.traffic
    }

    fn asked(&self) -> Engines {
        Engines { sender: self.traffic.means.engine, receiver: self.rx_engine }
    }

    fn probe(
        &self,
        traffic: Traffic,
        engines: Engines,
        role: &Role,
        campaign: &mut Campaign<'_>,
    ) -> Result<Run> {
        let flow = if *role == Role::Reverse { Flow::Reverse } else { Flow::Forward };
        let probe = Self { peer: self.peer, traffic, rx_engine: engines.receiver, flow };
        self.peer.probe(&mut probe.open(&probe.heading(), campaign)?, campaign)
    }
}
