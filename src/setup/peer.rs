//! Opens a test between this host and `xdpbench serve`. The control connection lasts as long as the
//! remote endpoints do.

use std::sync::Arc;

use super::testbed::Testbed;
use super::{establish, receiving_io};
use crate::control::client::Client;
use crate::control::wire::{Hello, Request, SenderQuery};
use crate::engine::Engine;
use crate::engine::spec::Listen;
use crate::host::machine::placement::Occupied;
use crate::host::net::path::Path;
use crate::packet::frame::Ports;
use crate::plan::{
    Direction, IoConfig, MAX_ANSWERING_PORTS, MAX_RETURN_STREAMS, Peer, TcpKind, TcpPlan, TestPlan,
    Workers, Workload,
};
use crate::runner::{Answered, Flow, PlacedEndpoint};
use crate::workload::EndpointSpec;
use crate::workload::endpoint::Endpoint;
use crate::workload::tcp::connect::{self, DialTarget};
use crate::workload::tcp::endpoint::{BulkOptions, Sockets, TcpSpec};
use crate::workload::udp_rr::endpoint::RrSpec;
use crate::workload::udp_stream::receiver::ReceiverSpec;
use crate::workload::udp_stream::rx_pool::{RxPool, RxPoolSpec};
use crate::workload::udp_stream::sender::SenderSpec;
use results::error::{Error, Result};
use results::record::{Note, NoteCode, Role};

pub fn open(
    plan: &TestPlan,
    peer: &Peer,
    has_more: bool,
    testbed: &mut Testbed<'_>,
) -> Result<Vec<Flow>> {
    let host = testbed.host;
    let mut hello = Hello { alone: true, more: has_more.then_some(true), ..Hello::default() };
    let mut rr_engines = [plan.io.engine, plan.receiving_engine()];
    match &plan.workload {
        Workload::UdpStream if plan.direction == Direction::Forward => {
            hello.alone = plan.opens_flows();
        }
        Workload::UdpStream => hello.sender = sender_query(plan, peer),
        Workload::UdpRr => {
            rr_engines = [beside_load(rr_engines[0], plan)?, beside_load(rr_engines[1], plan)?];
        }
        Workload::Tcp(_) => {
            // A program that an earlier test left goes now, so that no connection sees a reset.
            host.network.without_idle_programs(&peer.path.device.link)?;
        }
    }
    let client = Client::connect(
        &host.network,
        &peer.path,
        host.secret.as_ref(),
        hello,
        &mut testbed.server,
    )?;

    let mut opener = PeerOpener { peer, client, testbed };
    let mut flows = match &plan.workload {
        Workload::UdpStream => opener.udp_streams(plan)?,
        Workload::UdpRr => opener.udp_rr(plan, rr_engines)?,
        Workload::Tcp(tcp) => vec![opener.tcp(plan, tcp)?],
    };
    for flow in &mut flows {
        for stage in flow.warmup.iter_mut().chain([&mut flow.stage]) {
            stage.limit.time = stage.limit.time.or(opener.client.max_time);
            stage.max_rate = opener.client.max_pps;
        }
    }
    Ok(flows)
}

/// Beside a load, requests use sockets: a queue takes one AF_XDP socket, and the load needs it.
fn beside_load(engine: Option<Engine>, plan: &TestPlan) -> Result<Option<Engine>> {
    match engine {
        _ if plan.background.is_none() => Ok(engine),
        None => Ok(Some(Engine::PORTABLE)),
        Some(engine) if engine.uses_stack() => Ok(Some(engine)),
        Some(engine) => {
            Err(Error::usage(format!("{engine} cannot share its queues with a background load"))
                .remedy("use send or mmsg for the requests"))
        }
    }
}

fn check_verifies(plan: &TestPlan, remote: &PlacedEndpoint) -> Result<()> {
    let setup = remote.end().setup.as_ref();
    if plan.io.options.verifies_checksums()
        && setup.and_then(|setup| setup.verifies_checksums) != Some(true)
    {
        return Err(Error::new("the server would count corrupt packets as received")
            .remedy("upgrade xdpbench on the server"));
    }
    Ok(())
}

/// How one host sends and receives the packets of a UDP stream test.
struct HostIo {
    sender: IoConfig,
    receiver: IoConfig,
}

impl HostIo {
    fn new(plan: &TestPlan, workers: &Workers, queues: Option<&Vec<u32>>) -> Self {
        let is_both = plan.direction == Direction::Both;
        let (senders, receivers) =
            if is_both { workers.split() } else { (workers.clone(), workers.clone()) };
        let sender = IoConfig { workers: senders, queues: queues.cloned(), ..plan.io.clone() };
        let queues = queues.filter(|_| !is_both).cloned();
        Self { sender, receiver: IoConfig { workers: receivers, queues, ..receiving_io(plan) } }
    }

    fn local(plan: &TestPlan) -> Self {
        Self::new(plan, &plan.io.workers, plan.io.queues.as_ref())
    }

    fn remote(plan: &TestPlan, peer: &Peer) -> Self {
        Self::new(plan, &peer.workers, None)
    }
}

/// There is one stream per sending worker by default, and only the server may know how many it has.
fn sender_query(plan: &TestPlan, peer: &Peer) -> Option<SenderQuery> {
    let is_open = plan.streams.or(peer.workers.count()).is_none() || plan.per_second().is_some();
    is_open.then(|| SenderQuery {
        means: HostIo::remote(plan, peer).sender.into(),
        both_ways: plan.direction == Direction::Both,
        pps: plan.per_second(),
    })
}

struct PeerOpener<'a, 'e> {
    peer: &'a Peer,
    client: Client,
    testbed: &'a mut Testbed<'e>,
}

impl PeerOpener<'_, '_> {
    /// On each host the receiver opens first, because it opens both halves of each AF_XDP queue.
    fn udp_streams(&mut self, plan: &TestPlan) -> Result<Vec<Flow>> {
        if plan.direction == Direction::Forward {
            return Ok(vec![self.forward(plan, Role::Forward, Occupied::default())?]);
        }
        let one_per_worker = self.client.sender_workers.map(|count| count.min(MAX_RETURN_STREAMS));
        let streams = plan.streams.or(self.peer.workers.count()).or(one_per_worker).unwrap_or(1);
        if streams > MAX_RETURN_STREAMS {
            let cause =
                format!("towards this host there can be {MAX_RETURN_STREAMS} streams at most");
            return Err(Error::usage(cause).remedy("for more, run tx on the other host"));
        }
        let listen = Listen {
            ports: self.client.locate(streams)?,
            device: Some(self.return_path()?.ingress),
            longest: Some(plan.longest_payload()),
            shared_with_sender: plan.direction == Direction::Both,
            ..Listen::default()
        };
        let spec = RxPoolSpec { io: HostIo::local(plan).receiver, listen, adopted: None };
        let pool = Arc::new(RxPool::open(&spec, &self.testbed.host.network)?);

        let mut flows = Vec::new();
        if plan.direction == Direction::Both {
            flows.push(self.forward(plan, Role::Forward, pool.occupied())?);
        }
        let on_one_machine =
            flows.iter().filter(|flow| flow.has_peer_on_this_machine(&self.testbed.systems));
        let workers =
            on_one_machine.flat_map(|flow| &flow.sender).flat_map(|end| &end.end().workers);
        let client_cpus = workers.map(|worker| worker.cpu as u16).collect();
        let path = &self.peer.path;
        let sender = self.open_remote(&Request::OpenSender {
            means: HostIo::remote(plan, self.peer).sender.into(),
            payload: plan.payload,
            dscp: path.options.dscp,
            ttl: path.options.ttl,
            drop_reasons: plan.traces_drops.then_some(true),
            client_cpus,
        })?;
        let kept = self.client.keep_alive(pool.resources.udp_sockets())?;
        let spec = ReceiverSpec::new(pool, Some(streams), path.destination.is_ipv4());
        let receiver = self.testbed.open_local(EndpointSpec::UdpReceiver(spec))?;
        let flow = Flow::new(plan, Role::Reverse, Some(sender), Some(receiver));
        flows.push(Flow { kept: Some(Box::new(kept)), ..flow });
        Ok(flows)
    }

    /// A UDP stream from this host to the peer.
    fn forward(&mut self, plan: &TestPlan, role: Role, occupied: Occupied) -> Result<Flow> {
        let spec = SenderSpec {
            io: HostIo::local(plan).sender,
            occupied,
            ..SenderSpec::of(plan, &self.peer.path)
        };
        if !self.client.answers_flows {
            return Err(Error::new(
                "the server cannot answer flows, so a stateful firewall would limit them",
            )
            .remedy("upgrade xdpbench on the server"));
        }
        let mut sender = self.testbed.open_local(EndpointSpec::UdpSender(spec))?;
        if plan.opens_flows() {
            let answerer =
                self.open_remote(&Request::OpenAnswerer { ports: MAX_ANSWERING_PORTS })?;
            return Ok(Flow::new(plan, role, Some(sender), Some(answerer)));
        }
        let established = self.establish(plan, &mut sender)?;
        let receiver = self.open_remote(&Request::OpenCounter {
            means: HostIo::remote(plan, self.peer).receiver.into(),
            streams: sender.end().streams.unwrap_or(1) as u32,
            longest: plan.longest_payload(),
            drop_reasons: plan.traces_drops.then_some(true),
        })?;
        let note = |why| {
            Note::new(NoteCode::FlowsUnanswered, format!("the flows were not answered, as {why}"))
        };
        let notes = Vec::from_iter(established.as_ref().err().map(note));
        Ok(Flow {
            notes,
            answered: established.ok(),
            ..Flow::new(plan, role, Some(sender), Some(receiver))
        })
    }

    /// The inner error says why the test has to go on without.
    fn establish(
        &mut self,
        plan: &TestPlan,
        sender: &mut PlacedEndpoint,
    ) -> Result<Result<Answered, &'static str>> {
        let has_other_addresses =
            plan.flows.is_some_and(|flows| flows.sources.or(flows.destinations).is_some());
        if has_other_addresses || self.peer.path.source != self.client.local.ip() {
            return Ok(Err("a server sends only to its client's own address"));
        }
        let Some((mut answerer, _)) = self.client.open(&Request::OpenAnswerer { ports: 1 })? else {
            return Ok(Err(
                "other clients have the server's port, and it can open no packet socket",
            ));
        };
        let Testbed { host, reached, .. } = self.testbed;
        let ends: [&mut dyn Endpoint; 2] = [&mut *sender.endpoint, &mut answerer];
        establish::run(plan, ends, self.client.max_pps, reached, &host.network.cancel).map(Ok)
    }

    fn udp_rr(
        &mut self,
        plan: &TestPlan,
        [requester, reflector]: [Option<Engine>; 2],
    ) -> Result<Vec<Flow>> {
        let source = self.client.locate(1)?[0];
        let ports = Ports { source, destination: self.peer.path.destination.port() };
        let mut flows = Vec::new();
        if let Some(load) = plan.background_plan() {
            flows.push(self.forward(&load, Role::Load, Occupied::default())?);
        }

        let length = plan.longest_payload() as u16;
        let requester = self.testbed.open_local(EndpointSpec::Requester(RrSpec {
            path: self.return_path()?.with_source(self.client.local.ip()),
            io: IoConfig { engine: requester, ..plan.io.clone() },
            length,
            ports,
            drain: plan.drain,
        }))?;
        let remote =
            IoConfig { engine: reflector, workers: self.peer.workers.clone(), ..plan.io.clone() };
        let dscp = self.peer.path.options.dscp;
        let reflector =
            self.open_remote(&Request::OpenReflector { means: remote.into(), length, dscp })?;
        check_verifies(plan, &reflector)?;
        flows.insert(0, Flow::new(plan, Role::Forward, Some(requester), Some(reflector)));
        Ok(flows)
    }

    fn tcp(&mut self, plan: &TestPlan, tcp: &TcpPlan) -> Result<Flow> {
        let path = &self.peer.path;
        let sockets = if tcp.kind == TcpKind::Connect {
            Sockets::Dialing(DialTarget {
                address: connect::address_beside(path.destination)?,
                source: path.options.source.map(|_| self.client.local.ip()),
            })
        } else {
            let streams = (0..tcp.streams).map(|_| self.client.attach(path).map(Arc::new));
            Sockets::Connected(streams.collect::<Result<_>>()?)
        };
        let is_reverse = plan.direction == Direction::Reverse;
        let local = self.testbed.open_local(EndpointSpec::Tcp(TcpSpec {
            path: path.clone(),
            plan: tcp.clone(),
            workers: plan.io.workers.clone(),
            is_sender: !is_reverse,
            sockets,
            bulk: BulkOptions::default(),
        }))?;
        let remote = self.open_remote(&Request::OpenTcp {
            plan: tcp.clone(),
            workers: self.peer.workers.clone(),
            reverse: is_reverse,
        })?;
        Ok(match is_reverse {
            true => Flow::new(plan, Role::Reverse, Some(remote), Some(local)),
            false => Flow::new(plan, Role::Forward, Some(local), Some(remote)),
        })
    }

    /// The path, with the interface on which the server's packets were seen to arrive.
    fn return_path(&self) -> Result<Path> {
        self.peer.path.clone().with_ingress(&self.testbed.host.network, self.client.ingress)
    }

    fn open_remote(&mut self, request: &Request) -> Result<PlacedEndpoint> {
        let busy = || Error::new("the server is busy with other clients").remedy("try again later");
        let (endpoint, system) = self.client.open(request)?.ok_or_else(busy)?;
        let system = self.testbed.add_remote_system(system);
        Ok(PlacedEndpoint { system, endpoint: Box::new(endpoint) })
    }
}
