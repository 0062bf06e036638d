//! Opens a sender and a receiver on this host, over its loopback device or private veth pairs.

use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use super::command::Place;
use super::testbed::Testbed;
use crate::engine::spec::Listen;
use crate::engine::{Engine, connect_many};
use crate::host::machine::placement::Occupied;
use crate::host::net::bypass::has_shaper;
use crate::host::net::network::Network;
use crate::host::net::path::{Path, PathOptions};
use crate::host::net::veth::{self, Forwarding, VethPair};
use crate::host::nic::device::Device;
use crate::plan::{
    DEFAULT_PORT, IoConfig, LOCALHOST, LocalPath, Loopback, TcpPlan, TestPlan, Workers, Workload,
};
use crate::runner::{Flow, PlacedEndpoint};
use crate::workload::EndpointSpec;
use crate::workload::tcp::endpoint::{BulkOptions, Sockets, TcpSpec};
use crate::workload::udp_stream::layout::FIRST_SOURCE_PORT;
use crate::workload::udp_stream::receiver::ReceiverSpec;
use crate::workload::udp_stream::rx_pool::{RxPool, RxPoolSpec};
use crate::workload::udp_stream::sender::SenderSpec;
use results::error::{Context, Error, Result};
use results::framing;
use results::record::{AttachMode, Note, NoteCode, Role};

const MIN_MTU: usize = 1500;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// The endpoints keep their namespaces alive.
pub fn open(plan: &TestPlan, route: &Loopback, testbed: &mut Testbed<'_>) -> Result<Flow> {
    let opener = LoopbackOpener { plan, route };
    let Testbed { host, setup, setup_error, has_met_shaper, .. } = testbed;
    let mut run_setup = |sender: &Network, router: Option<&Network>, receiver: &Network| {
        let run = setup.as_ref().map(|command| {
            let network = match command.place {
                Place::Sender => sender,
                Place::Receiver => receiver,
                Place::Router => router.ok_or_else(|| {
                    Error::usage(format!("--setup {} is for a router", command.name))
                        .remedy("use --path route, bridge or xdp-redirect")
                })?,
            };
            let running = command.run(network, &host.network.cancel)?;
            *has_met_shaper |=
                network.netlink.links()?.iter().any(|link| has_shaper(network, link));
            Ok::<_, Error>(running)
        });
        run.transpose().inspect_err(|error| *setup_error = Some(error.clone()))
    };
    let forwarding = match route.path {
        LocalPath::Lo if setup.is_none() => {
            *has_met_shaper |= has_shaper(&host.network, &host.network.device_named("lo")?.link);
            return opener.on_lo(&host.network);
        }
        LocalPath::Lo => {
            let network = Arc::new(veth::private_lo()?);
            let kept = run_setup(&network, None, &network)?;
            return Ok(keeping(opener.on_lo(&network)?, kept));
        }
        LocalPath::Veth => None,
        LocalPath::Forwarded(forwarding) => Some(forwarding),
    };
    let mtu = (plan.longest_payload() + framing::header_len(LOCALHOST)).max(MIN_MTU);
    let pair = VethPair::create(forwarding, route.cores.senders.len() as u32, mtu as u32)?;
    let router = pair.forwarder.as_ref().map(|forwarder| &forwarder.network);
    let kept = run_setup(&pair.near, router, &pair.far)?;
    let flow = opener.on_veth(&pair, forwarding)?;
    Ok(keeping(flow, (kept, pair.forwarder)))
}

fn keeping(flow: Flow, more: impl Send + 'static) -> Flow {
    Flow { kept: Some(Box::new((flow.kept, more))), ..flow }
}

struct LoopbackOpener<'a> {
    plan: &'a TestPlan,
    route: &'a Loopback,
}

impl LoopbackOpener<'_> {
    /// By default the receiver has the sender's engine.
    fn on_lo(&self, network: &Arc<Network>) -> Result<Flow> {
        network.await_carrier(&network.device_named("lo")?.link)?;
        let port = self.route.port.map_or_else(|| network.enter(free_port), Ok)?;
        let address = SocketAddr::from((LOCALHOST, port));
        let path = Path::to(network, address, &PathOptions::default())?;
        if let Workload::Tcp(tcp) = &self.plan.workload {
            return self.tcp(tcp, &path, [network; 2]);
        }
        let engine = self.plan.io.engine.or(Some(Engine::PORTABLE));
        let sender = self.open_sender(engine, &path, network)?;
        let spec = self.pool_spec(self.plan.rx_engine.or(engine), None, address);
        self.flow(sender, RxPool::open(&spec, network)?, &path, network)
    }

    /// By default the receiver has the fastest engine, whatever the sender has.
    fn on_veth(&self, pair: &VethPair, forwarding: Option<Forwarding>) -> Result<Flow> {
        let cores = &self.route.cores;
        let address = SocketAddr::from((pair.far_address, self.route.port.unwrap_or(DEFAULT_PORT)));
        let path = Path::to(&pair.near, address, &PathOptions::default())?;
        if let Workload::Tcp(tcp) = &self.plan.workload {
            return self.tcp(tcp, &path, [&pair.near, &pair.far]);
        }
        if self.route.overloads_reader {
            pair.steer_far_to(cores.receivers[0])?;
        }
        let far = pair.far.device_named(veth::NAME)?;

        let open = |engine| RxPool::open(&self.pool_spec(engine, Some(&far), address), &pair.far);
        let mut pool = match self.plan.rx_engine {
            Some(engine) => open(Some(engine))?,
            // veth never has zero-copy, so `auto` is needed only to explain a fallback to sockets.
            None => open(Some(Engine::XdpCopy)).or_else(|_| open(None))?,
        };
        if forwarding == Some(Forwarding::XdpRedirect) && pool.info.engine.uses_stack() {
            return Err(Error::usage("a veth takes redirected frames only into an XDP program")
                .remedy("receive with xdp-copy or xdp-count"));
        }
        // Without a thread of its own, the receiver's NAPI runs on the sender's core.
        if pool.info.attach_mode == Some(AttachMode::Native)
            && !self.route.shares_cpu()
            && self.route.read_delay.is_none()
            && !self.plan.io.options.busy_poll
        {
            let threaded = pair.thread_far_napi(&cores.receivers);
            pool.info.setup.threaded_napi = Some(threaded.is_ok());
            if let Err(error) = threaded {
                let message = format!(
                    "the receive work stays on the sender's core, which about halves the rate \
                     ({error}); Linux 5.12 can move it"
                );
                pool.info.notes.push(Note::new(NoteCode::NoThreadedNapi, message));
            }
        }
        let sender = self.open_sender(self.plan.io.engine, &path, &pair.near)?;
        self.flow(sender, pool, &path, &pair.far)
    }

    fn tcp(&self, plan: &TcpPlan, path: &Path, [near, far]: [&Arc<Network>; 2]) -> Result<Flow> {
        let address = (path.destination.ip(), self.route.port.unwrap_or(0));
        let listener = far.enter(|| TcpListener::bind(address).context("listening on TCP"))?;
        let connect = |_| {
            let dialed = TcpStream::connect_timeout(&listener.local_addr()?, CONNECT_TIMEOUT)?;
            Ok((Arc::new(dialed), Arc::new(listener.accept()?.0)))
        };
        let connect_all = || (0..plan.streams).map(connect).collect::<std::io::Result<(_, _)>>();
        let (dialed, accepted) = near.enter(|| connect_all().context("connecting over TCP"))?;
        let back = Path::to(far, (path.source, DEFAULT_PORT).into(), &PathOptions::default())?;
        let open = |path, is_sender, cpus: &[u32], streams, network| {
            let (plan, workers) = (plan.clone(), Workers::Cpus(cpus.into()));
            let (sockets, bulk) = (Sockets::Connected(streams), BulkOptions::default());
            let spec = TcpSpec { path, plan, workers, is_sender, sockets, bulk };
            PlacedEndpoint::open(EndpointSpec::Tcp(spec), network)
        };
        let sender = open(path.clone(), true, &self.route.cores.senders, dialed, near)?;
        let receiver = open(back, false, &self.route.cores.receivers, accepted, far)?;
        Ok(Flow::new(self.plan, Role::Forward, Some(sender), Some(receiver)))
    }

    fn open_sender(
        &self,
        engine: Option<Engine>,
        path: &Path,
        network: &Arc<Network>,
    ) -> Result<PlacedEndpoint> {
        let workers = Workers::Cpus(self.route.cores.senders.clone());
        let spec = SenderSpec {
            io: IoConfig { engine, workers, ..self.plan.io.clone() },
            occupied: Occupied {
                workers: self.route.cores.receivers.clone(),
                ..Occupied::default()
            },
            ..SenderSpec::of(self.plan, path)
        };
        PlacedEndpoint::open(EndpointSpec::UdpSender(spec), network)
    }

    fn pool_spec(
        &self,
        engine: Option<Engine>,
        device: Option<&Device>,
        at: SocketAddr,
    ) -> RxPoolSpec {
        let workers = Workers::Cpus(self.route.cores.receivers.clone());
        RxPoolSpec {
            io: IoConfig { engine, workers, ..self.plan.io.for_receiver() },
            listen: Listen {
                device: device.cloned(),
                address: Some(at.ip()),
                ports: vec![at.port()],
                takes_any_flow: self.plan.flows.is_some(),
                longest: Some(self.plan.longest_payload()),
                streams: Some(self.plan.streams.unwrap_or(self.route.cores.senders.len() as u32)),
                read_delay: self.route.read_delay,
                ..Listen::default()
            },
            adopted: None,
        }
    }

    fn flow(
        &self,
        sender: PlacedEndpoint,
        pool: RxPool,
        path: &Path,
        network: &Arc<Network>,
    ) -> Result<Flow> {
        let source = SocketAddr::new(path.source, FIRST_SOURCE_PORT);
        let connect =
            |(count, socket): (u32, Arc<_>)| network.enter(|| connect_many(&socket, source, count));
        let idle_sockets =
            self.route.sockets.zip(pool.resources.udp_sockets().pop()).map(connect).transpose()?;
        let streams = sender.end().streams.map(|streams| streams as u32);
        let spec = ReceiverSpec::new(Arc::new(pool), streams, true);
        let receiver = PlacedEndpoint::open(EndpointSpec::UdpReceiver(spec), network)?;
        Ok(keeping(Flow::new(self.plan, Role::Forward, Some(sender), Some(receiver)), idle_sockets))
    }
}

/// The default port, or any other if something holds it.
fn free_port() -> Result<u16> {
    let socket =
        UdpSocket::bind((LOCALHOST, DEFAULT_PORT)).or_else(|_| UdpSocket::bind((LOCALHOST, 0)));
    socket.and_then(|socket| Ok(socket.local_addr()?.port())).map_err(|error| {
        Error::new(format!("finding a free UDP port on 127.0.0.1: {error}"))
            .remedy("check that lo is up")
    })
}
