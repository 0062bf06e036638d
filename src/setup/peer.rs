//! Opens a test between this host and `xdpbench serve`. The control connection lasts as long as the
//! remote endpoints do.

use std::sync::Arc;

use super::testbed::Testbed;
use crate::control::client::{Client, ConnectOptions};
use crate::control::wire::{MAX_RETURN_STREAMS, Request, SenderQuery};
use crate::engine::Engine;
use crate::engine::spec::Listen;
use crate::host::net::path::Path;
use crate::packet::frame::Ports;
use crate::plan::{Direction, IoConfig, Peer, TcpKind, TcpPlan, TestPlan, Workers, Workload};
use crate::runner::{Flow, PlacedEndpoint};
use crate::workload::EndpointSpec;
use crate::workload::tcp::connect::{self, Target};
use crate::workload::tcp::endpoint::{BulkOptions, Sockets, TcpSpec};
use crate::workload::udp_rr::endpoint::RrSpec;
use crate::workload::udp_stream::receiver::ReceiverSpec;
use crate::workload::udp_stream::rx_pool::{RxPool, RxPoolSpec};
use crate::workload::udp_stream::sender::SenderSpec;
use results::error::{Error, Result};
use results::record::Role;

pub fn open(
    plan: &TestPlan,
    peer: &Peer,
    has_more: bool,
    testbed: &mut Testbed<'_>,
) -> Result<Vec<Flow>> {
    let mut options = ConnectOptions {
        alone: true,
        more: has_more,
        has_answered: testbed.peer_has_answered,
        sender: None,
    };
    match &plan.workload {
        Workload::UdpStream => {
            let ends = StreamEnds::of(plan, peer);
            options.sender = ends.sender_query(plan);
            options.alone = plan.direction != Direction::Forward;
            Session::connect(peer, options, testbed)?
                .open(|session| session.udp_streams(plan, &ends))
        }
        Workload::UdpRr => {
            let engines =
                [beside_load(plan.io.engine, plan)?, beside_load(plan.receiving_engine(), plan)?];
            Session::connect(peer, options, testbed)?.open(|session| session.udp_rr(plan, engines))
        }
        Workload::Tcp(tcp) => {
            // A program that an earlier test left goes now, so that no connection sees the link
            // reset.
            testbed.host.network.without_idle_programs(&peer.path.device.link)?;
            Session::connect(peer, options, testbed)?
                .open(|session| Ok(vec![session.tcp(plan, tcp)?]))
        }
    }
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
    let setup = remote.endpoint.opened().end.setup.as_ref();
    if plan.io.options.verifies_checksums()
        && setup.and_then(|setup| setup.verifies_checksums) != Some(true)
    {
        return Err(Error::new("the server would count corrupt packets as received")
            .remedy("upgrade xdpbench on the server"));
    }
    Ok(())
}

/// How each possible end of a UDP stream test moves its packets.
struct StreamEnds {
    local_sender: IoConfig,
    local_receiver: IoConfig,
    remote_sender: IoConfig,
    remote_receiver: IoConfig,
    /// The streams towards this host, where the flags decide their number.
    return_streams: Option<u32>,
}

impl StreamEnds {
    fn of(plan: &TestPlan, peer: &Peer) -> Self {
        let is_both = plan.direction == Direction::Both;
        let split = |workers: &Workers| {
            if is_both { workers.split() } else { (workers.clone(), workers.clone()) }
        };
        let (local_senders, local_receivers) = split(&plan.io.workers);
        let (remote_senders, remote_receivers) = split(&peer.workers);

        let sending = plan.io.clone();
        // A queue is bound in one mode, so in both directions a named AF_XDP engine also receives.
        let same_queues =
            plan.io.engine.filter(|engine| is_both && engine.capabilities().binds_queues);
        let receiving =
            IoConfig { engine: plan.rx_engine.or(same_queues), ..plan.io.for_receiver() };
        Self {
            local_sender: IoConfig { workers: local_senders, ..sending.clone() },
            local_receiver: IoConfig {
                workers: local_receivers,
                queues: plan.io.queues.clone().filter(|_| !is_both),
                ..receiving.clone()
            },
            remote_sender: IoConfig { workers: remote_senders, queues: None, ..sending },
            remote_receiver: IoConfig { workers: remote_receivers, ..receiving },
            return_streams: plan.streams.or(peer.workers.count()),
        }
    }

    /// There is one stream per sending worker by default, and only the server may know how many it
    /// has.
    fn sender_query(&self, plan: &TestPlan) -> Option<SenderQuery> {
        let is_open = self.return_streams.is_none() || plan.per_second().is_some();
        (plan.direction != Direction::Forward && is_open).then(|| SenderQuery {
            means: self.remote_sender.clone().into(),
            both_ways: plan.direction == Direction::Both,
            pps: plan.per_second(),
        })
    }
}

struct Session<'a, 'e> {
    peer: &'a Peer,
    client: Client,
    testbed: &'a mut Testbed<'e>,
}

impl<'a, 'e> Session<'a, 'e> {
    fn connect(
        peer: &'a Peer,
        options: ConnectOptions,
        testbed: &'a mut Testbed<'e>,
    ) -> Result<Self> {
        let host = testbed.host;
        let client = Client::connect(&host.network, &peer.path, host.secret.as_ref(), options);
        testbed.peer_has_answered = client.is_ok();
        Ok(Self { peer, client: client?, testbed })
    }

    /// The flows of `open`, within the server's limits.
    fn open(mut self, open: impl FnOnce(&mut Self) -> Result<Vec<Flow>>) -> Result<Vec<Flow>> {
        let mut flows = open(&mut self)?;
        for flow in &mut flows {
            for stage in flow.warmup.iter_mut().chain([&mut flow.stage]) {
                stage.limit.time = stage.limit.time.or(self.client.max_time);
                stage.max_rate = self.client.max_pps;
            }
        }
        Ok(flows)
    }

    /// On each host the receiver opens first, because it opens both halves of each AF_XDP queue.
    fn udp_streams(&mut self, plan: &TestPlan, ends: &StreamEnds) -> Result<Vec<Flow>> {
        if plan.direction == Direction::Forward {
            return Ok(vec![self.forward(plan, Role::Forward, ends, Vec::new())?]);
        }
        let one_per_worker = self.client.sender_workers.map(|count| count.min(MAX_RETURN_STREAMS));
        let streams = ends.return_streams.or(one_per_worker).unwrap_or(1);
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
        let spec = RxPoolSpec { io: ends.local_receiver.clone(), listen, adopted: None };
        let pool = Arc::new(RxPool::open(&spec, &self.testbed.host.network)?);

        let mut flows = Vec::new();
        if plan.direction == Direction::Both {
            flows.push(self.forward(plan, Role::Forward, ends, pool.busy_cpus())?);
        }
        let path = &self.peer.path;
        let sender = self.open_remote(&Request::OpenSender {
            means: ends.remote_sender.clone().into(),
            payload: plan.payload.into(),
            dscp: path.options.dscp,
            ttl: path.options.ttl,
            drop_reasons: plan.traces_drops.then_some(true),
        })?;
        let spec = ReceiverSpec::new(pool, Some(streams), path.destination.is_ipv4());
        let receiver = self.testbed.open_local(EndpointSpec::UdpReceiver(spec))?;
        flows.push(Flow::new(plan, Role::Reverse, Some(sender), Some(receiver)));
        Ok(flows)
    }

    /// A UDP stream from this host to the peer.
    fn forward(
        &mut self,
        plan: &TestPlan,
        role: Role,
        ends: &StreamEnds,
        receiver_cpus: Vec<u32>,
    ) -> Result<Flow> {
        let spec = SenderSpec {
            io: ends.local_sender.clone(),
            receiver_cpus,
            ..SenderSpec::of(plan, &self.peer.path)
        };
        let sender = self.testbed.open_local(EndpointSpec::UdpSender(spec))?;
        let receiver = self.open_remote(&Request::OpenCounter {
            means: ends.remote_receiver.clone().into(),
            streams: sender.endpoint.opened().end.streams.unwrap_or(1) as u32,
            longest: plan.longest_payload(),
            drop_reasons: plan.traces_drops.then_some(true),
        })?;
        check_verifies(plan, &receiver)?;
        Ok(Flow::new(plan, role, Some(sender), Some(receiver)))
    }

    fn udp_rr(
        &mut self,
        plan: &TestPlan,
        [requester, reflector]: [Option<Engine>; 2],
    ) -> Result<Vec<Flow>> {
        let ports = Ports {
            source: self.client.locate(1)?[0],
            destination: self.peer.path.destination.port(),
        };
        let mut flows = Vec::new();
        if let Some(load) = plan.background_plan() {
            let ends = StreamEnds::of(&load, self.peer);
            flows.push(self.forward(&load, Role::Load, &ends, Vec::new())?);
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
            Sockets::Dialing(Target {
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
            plan: tcp.clone().into(),
            workers: self.peer.workers.clone().into(),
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
        let (endpoint, system) = self.client.open(request)?;
        Ok(PlacedEndpoint {
            system: self.testbed.add_remote_system(system),
            endpoint: Box::new(endpoint),
        })
    }
}
