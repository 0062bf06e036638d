//! One admitted client's endpoints on the server. Everything that it asks for is validated.

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use socket2::SockRef;

use super::channel::Channel;
use super::data_connections::Reservation;
use super::hole_punch;
use super::secret::random_bytes;
use super::server_state::{ServerConfig, ServerState};
use super::timeline::Timeline;
use super::wire::{self, Hello, IDLE_TIMEOUT, LONG_IDLE_TIMEOUT, Reply, Request, SenderQuery};
use crate::engine::advice;
use crate::engine::spec::Listen;
use crate::host::machine::placement::Occupied;
use crate::host::net::path::{Path, PathOptions};
use crate::host::nic::attachments::KeepAttached;
use crate::host::system;
use crate::packet::frame::Ports;
use crate::plan::{
    IoConfig, MAX_ANSWERING_PORTS, MAX_RETURN_STREAMS, MAX_STREAMS, Stage, TcpKind, TcpPlan,
    Workers, Workload,
};
use crate::sys::ingress::IngressTap;
use crate::sys::socket;
use crate::workload::endpoint::{Endpoint, EndpointReport};
use crate::workload::tcp::connect;
use crate::workload::tcp::endpoint::{BulkOptions, Sockets, TcpSpec};
use crate::workload::udp_rr::endpoint::RrSpec;
use crate::workload::udp_stream::answerer::{AnsweredFlows, Answerer, Medium};
use crate::workload::udp_stream::keep_alive::KeepAlive;
use crate::workload::udp_stream::layout::{self, SenderLayout, Streams};
use crate::workload::udp_stream::receiver::ReceiverSpec;
use crate::workload::udp_stream::rx_pool::RxPoolSpec;
use crate::workload::udp_stream::sender::SenderSpec;
use crate::workload::{self, EndpointSpec, drop_reasons};
use results::error::{Error, Result};
use results::record::{End, NoteCode};
use results::units::grouped;

pub struct ClientSession<'a> {
    /// Opening an endpoint or starting a stage extends it. Asking for progress does not.
    deadline: Instant,
    config: &'a ServerConfig,
    state: &'a ServerState,
    token: u32,
    /// The control connection's two ends. UDP is sent between these addresses only.
    local: SocketAddr,
    client: SocketAddr,
    hello: Hello,
    /// Open until the client's first request has shown on which interface its packets arrive.
    tap: Option<IngressTap>,
    ingress: Option<u32>,
    /// Keeps the XDP programs attached until every endpoint is closed.
    keep: Option<KeepAttached>,
    /// The client's UDP ports, as seen from here.
    client_ports: Vec<u16>,
    /// By this session's receiver.
    occupied: Occupied,
    /// Held until a TCP endpoint is opened, if the client has the server alone.
    reservation: Option<Reservation<'a>>,
    /// While an answerer is open: its flows, and its hold on the port.
    answering: Option<(Option<AnsweredFlows>, Arc<()>)>,
    keep_alive: Option<KeepAlive>,
    slots: Vec<OpenEnd>,
}

struct OpenEnd {
    endpoint: Box<dyn Endpoint>,
    kind: EndKind,
    is_running: bool,
    /// For a stage that came without a time limit, when the server's own ends it.
    ends_at: Option<Instant>,
    timeline: Option<Timeline>,
}

#[derive(Clone, PartialEq)]
enum EndKind {
    Answerer,
    Receiver,
    Sender,
    Reflector,
    Tcp(TcpPlan),
}

impl<'a> ClientSession<'a> {
    pub fn new(
        config: &'a ServerConfig,
        state: &'a ServerState,
        control: &TcpStream,
        hello: Hello,
    ) -> Result<Self> {
        let [local, client] = socket::addresses(control)?;
        let token = u32::from_ne_bytes(random_bytes()?);
        let keep = Some(config.network.attachments.keep());
        state.linger(None);
        Ok(Self {
            deadline: Instant::now(),
            config,
            state,
            token,
            local,
            client,
            tap: config.network.tap_ingress(control),
            ingress: None,
            keep,
            client_ports: Vec::new(),
            occupied: Occupied::default(),
            reservation: hello.alone.then(|| state.data_connections.reserve(client.ip(), token)),
            hello,
            answering: None,
            keep_alive: None,
            slots: Vec::new(),
        })
    }

    /// Welcomes the client, and answers it until it leaves.
    pub fn answer_requests(&mut self, channel: &mut Channel) -> Result<()> {
        self.extend_deadline(Duration::ZERO);
        let policy = &self.config.policy;
        let query = self.hello.sender.clone();
        channel.send(&Reply::Welcome {
            token: self.token,
            sender_workers: query.map(|query| self.sender_workers(query)).transpose()?,
            max_pps: policy.max_pps,
            max_seconds: Some(policy.max_time.as_secs_f64()),
            answers_flows: Some(true),
        })?;
        let mut answered = Instant::now();
        loop {
            let deadline = self.deadline.min(answered + self.idle_timeout());
            let wake = self.take_samples().map_or(deadline, |due| due.min(deadline));
            let request = match channel.receive(wake, || self.config.is_closing()) {
                Ok(_) if self.config.is_closing() => {
                    return Err(Error::new("the server is shutting down"));
                }
                Ok(Some(request)) if Instant::now() < self.deadline => request,
                Ok(None) if Instant::now() < deadline => continue,
                Ok(_) => {
                    return Err(Error::new(format!(
                        "timed out: the client was silent or idle for {} s, or ran past its time",
                        self.idle_timeout().as_secs()
                    )));
                }
                Err(_) if channel.is_closed && !self.is_running() => return Ok(()),
                Err(error) => return Err(error),
            };
            channel.send(&self.answer(request)?)?;
            answered = Instant::now();
        }
    }

    /// Takes those that are due, and returns when the next is.
    fn take_samples(&mut self) -> Option<Instant> {
        let sample = |slot: &mut OpenEnd| {
            let timeline = slot.timeline.as_mut()?;
            if timeline.due? <= Instant::now() {
                timeline.add(slot.endpoint.progress().ok().and_then(|progress| progress.counts));
            }
            timeline.due
        };
        self.slots.iter_mut().filter_map(sample).min()
    }

    fn is_running(&self) -> bool {
        self.slots.iter().any(|slot| slot.is_running)
    }

    /// How long the client may say nothing.
    fn idle_timeout(&self) -> Duration {
        if self.hello.may_pause == Some(true) { LONG_IDLE_TIMEOUT } else { IDLE_TIMEOUT }
    }

    fn sender_workers(&self, SenderQuery { means, both_ways, pps }: SenderQuery) -> Result<u32> {
        let path = self.path(None, None)?;
        let io = self.sending_io(means)?;
        let engine = io.engine.unwrap_or_else(|| advice::likely_engine(&path.device));
        let needed = layout::workers_needed(pps, engine);
        let network = &self.config.network;
        let layout = SenderLayout::choose(
            network,
            &path,
            &io,
            &Streams::OnePerWorker,
            both_ways,
            &self.occupied,
            needed,
        )?;
        Ok(layout.workers.len() as u32)
    }

    fn answer(&mut self, request: Request) -> Result<Reply> {
        if let Some(tap) = self.tap.take() {
            self.ingress = tap.device();
        }
        match request {
            Request::Hello(_) => Err(out_of_turn("a second hello")),
            Request::Attach { .. } => Err(out_of_turn("attach")),
            Request::Locate { streams } => self.locate(streams),
            Request::OpenAnswerer { ports } => self.open_answerer(ports),
            Request::OpenCounter { means, streams, longest, drop_reasons } => {
                let path = self.path_for(&EndKind::Receiver, None, None)?;
                self.slots.retain(|slot| slot.kind != EndKind::Answerer);
                let flows = self.answering.take().and_then(|(flows, _)| flows);
                let spec = self.receiver_spec(&path, self.io(means)?, streams, longest)?;
                if let Some((flows, socket)) = flows.zip(spec.pool.resources.udp_sockets().pop()) {
                    let (own, client) = (self.local, self.client.ip());
                    let medium = Medium::Udp { socket, own, client, tap: None };
                    self.keep_alive = Some(medium.keep_alive(&flows, self.config.policy.max_pps)?);
                }
                let spec = EndpointSpec::UdpReceiver(spec);
                self.open(EndKind::Receiver, &path, spec, drop_reasons == Some(true))
            }
            Request::OpenSender { means, payload, dscp, ttl, drop_reasons, client_cpus } => {
                // The client's sender spins, and its packets' softirqs run on its CPUs too.
                let cpus = Vec::from_iter(client_cpus.into_iter().map(u32::from));
                let by_client = Occupied { workers: cpus.clone(), interrupts: cpus };
                let path = self.path_for(&EndKind::Sender, dscp, ttl)?;
                let io = self.sending_io(means)?;
                let streams = Streams::Exactly(self.ports_to_client()?);
                let spec = EndpointSpec::UdpSender(SenderSpec {
                    occupied: self.occupied.clone().and(by_client),
                    pps: self.hello.sender.as_ref().and_then(|query| query.pps),
                    ..SenderSpec::new(path.clone(), io, payload, streams)
                });
                self.open(EndKind::Sender, &path, spec, drop_reasons == Some(true))
            }
            Request::OpenReflector { means, length, dscp } => {
                let path = self.path_for(&EndKind::Reflector, dscp, None)?;
                let ports = self.ports_to_client()?[0];
                let io = self.sending_io(means)?;
                let spec = RrSpec { path: path.clone(), io, length, ports, drain: Duration::ZERO };
                self.open(EndKind::Reflector, &path, EndpointSpec::Reflector(spec), false)
            }
            Request::OpenTcp { plan, workers, reverse } => {
                let kind = EndKind::Tcp(plan.clone());
                let path = self.path_for(&kind, None, None)?;
                let spec = TcpSpec {
                    path: path.clone(),
                    workers: self.io(wire::IoConfig { workers, ..Default::default() })?.workers,
                    is_sender: reverse && plan.kind != TcpKind::Connect,
                    sockets: self.tcp_sockets(&plan)?,
                    plan,
                    bulk: BulkOptions::default(),
                };
                self.open(kind, &path, EndpointSpec::Tcp(spec), false)
            }
            Request::Start { end, load } => self.start(end, load.into()),
            Request::Progress { end } => {
                let slot = self.slot(end, true)?;
                let mut progress = slot.endpoint.progress()?;
                progress.is_over |= slot.ends_at.is_some_and(|end| Instant::now() >= end);
                Ok(Reply::Progress { progress })
            }
            Request::Finish { end, sent } => self.finish(end, sent),
        }
    }

    fn locate(&mut self, streams: u32) -> Result<Reply> {
        if !self.hello.alone || !self.client_ports.is_empty() || !self.slots.is_empty() {
            return Err(out_of_turn("locate"));
        }
        check_streams(streams, MAX_RETURN_STREAMS)?;
        self.client_ports = hole_punch::listen(self.local, self.client, self.token, streams)?;
        Ok(Reply::Located)
    }

    /// With one port it keeps its flows, for a test that follows.
    fn open_answerer(&mut self, ports: u16) -> Result<Reply> {
        let ports = self
            .local
            .port()
            .checked_add(ports)
            .filter(|_| (1..=MAX_ANSWERING_PORTS).contains(&ports));
        let Some(end) = ports.filter(|_| self.slots.is_empty()) else {
            return Err(out_of_turn("this answerer"));
        };
        let (path, client) = (self.path(None, None)?, self.client.ip());
        let bind = |port| {
            let mut own = self.local;
            own.set_port(port);
            Medium::udp(own, client)
        };
        let (held, in_use) = self.state.pools.reserve_port()?;
        let first = match in_use {
            None => Some(bind(self.local.port())?),
            Some(mut sockets) => sockets
                .pop()
                .and_then(|socket| Medium::shared(socket, self.local, client, &path.ingress)),
        };
        let Some(first) = first else { return Ok(Reply::Shared) };
        let others = (self.local.port() + 1..end).map(bind);
        let media = [Ok(first)].into_iter().chain(others).collect::<Result<Vec<_>>>()?;
        let keeps_flows = media.len() == 1;
        let answerer = Answerer::new(media, keeps_flows, &self.config.network, &path.ingress);
        self.answering = Some((answerer.flows.clone(), held));
        self.add(EndKind::Answerer, &path, Box::new(answerer))
    }

    /// The path for a new endpoint. A session has at most one of each kind.
    fn path_for(&self, kind: &EndKind, dscp: Option<u8>, ttl: Option<u8>) -> Result<Path> {
        if self.slots.iter().any(|slot| slot.kind == *kind) {
            return Err(out_of_turn("one more end"));
        }
        self.path(dscp, ttl)
    }

    /// The path back to the client, from whichever of our addresses it called.
    fn path(&self, dscp: Option<u8>, ttl: Option<u8>) -> Result<Path> {
        let mut destination = self.client;
        destination.set_port(self.client_ports.first().copied().unwrap_or(self.local.port()));
        let options = PathOptions {
            iface: self.config.iface.clone(),
            source: Some(self.local.ip()),
            allow_any_destination: true, // the access policy has admitted this address
            dscp,
            ttl,
            ..PathOptions::default()
        };
        let network = &self.config.network;
        Path::to(network, destination, &options)?.with_ingress(network, self.ingress)
    }

    /// What the client asked for, with the server's defaults for the rest.
    fn io(&self, asked: wire::IoConfig) -> Result<IoConfig> {
        let mut io = IoConfig::from(asked);
        io.check()?;
        io.engine = io.engine.or(self.config.engine);
        if io.workers == Workers::Default {
            io.workers = self.config.workers.clone();
        }
        Ok(io)
    }

    /// As [`Self::io`], but a default engine that only receives gives way to `auto`.
    fn sending_io(&self, asked: wire::IoConfig) -> Result<IoConfig> {
        let is_named = asked.engine.is_some();
        let io = self.io(asked)?;
        Ok(IoConfig { engine: io.engine.filter(|engine| is_named || engine.can_send()), ..io })
    }

    fn receiver_spec(
        &mut self,
        path: &Path,
        io: IoConfig,
        streams: u32,
        longest: usize,
    ) -> Result<ReceiverSpec> {
        check_streams(streams, MAX_STREAMS)?;
        let listen = Listen {
            device: Some(path.ingress.clone()),
            ports: vec![self.local.port()],
            longest: Some(longest.min(u16::MAX.into())),
            shared_with_sender: !self.client_ports.is_empty(),
            ..Listen::default()
        };
        let spec = RxPoolSpec { io, listen, adopted: None };
        let pool = self.state.pools.get_or_open(&spec, &self.config.network)?;
        self.occupied = pool.occupied();
        Ok(ReceiverSpec::new(pool, Some(streams), self.client.is_ipv4()))
    }

    fn ports_to_client(&self) -> Result<Vec<Ports>> {
        if self.client_ports.is_empty() {
            return Err(Error::new("the server sends only to an address that has answered")
                .remedy("locate first"));
        }
        let ports = |&destination| Ports { source: self.local.port(), destination };
        Ok(self.client_ports.iter().map(ports).collect())
    }

    fn tcp_sockets(&mut self, plan: &TcpPlan) -> Result<Sockets> {
        plan.check()?;
        let reservation = self.reservation.take().ok_or_else(|| out_of_turn("a TCP test"))?;
        let streams = match plan.kind {
            TcpKind::Connect => Vec::new(),
            _ => reservation.claim(plan.streams)?,
        };
        if self.config.policy.max_pps.is_some() && !is_one_frame_each(plan, &streams) {
            let cause = "the server limits the packet rate, and this TCP test's is not known";
            return Err(Error::new(cause).remedy("start it without --max-pps"));
        }
        if plan.kind != TcpKind::Connect {
            return Ok(Sockets::Connected(streams));
        }
        let listener = connect::listen(connect::address_beside(self.local)?)?;
        Ok(Sockets::Listening(Arc::new(listener), self.client.ip()))
    }

    fn open(
        &mut self,
        kind: EndKind,
        path: &Path,
        spec: EndpointSpec,
        traces: bool,
    ) -> Result<Reply> {
        let mut endpoint = workload::open(spec, &self.config.network)?;
        if traces {
            endpoint = drop_reasons::trace(endpoint);
        }
        self.add(kind, path, endpoint)
    }

    fn add(&mut self, kind: EndKind, path: &Path, endpoint: Box<dyn Endpoint>) -> Result<Reply> {
        let opened = endpoint.opened().clone();
        // Whoever kills the server needs this note too, and will look for it here.
        for note in opened.notes.iter().filter(|note| note.code == NoteCode::OffloadsOff) {
            (self.config.log)(&format!("note: {}", note.message));
        }
        let device = if matches!(kind, EndKind::Receiver | EndKind::Answerer) {
            &path.ingress
        } else {
            &path.device
        };
        let system = system::describe(self.config.label.as_deref(), Some(device));
        self.slots.push(OpenEnd {
            endpoint,
            kind,
            is_running: false,
            ends_at: None,
            timeline: None,
        });

        // The reply may have to wait for a link that opening has reset.
        if !path.device.link.is_virtual() {
            self.hello.may_pause = Some(true);
        }
        self.extend_deadline(Duration::ZERO);
        let end = self.slots.len() - 1;
        Ok(Reply::Opened { end, outcome: Box::new(opened.into()), system: Box::new(system) })
    }

    fn start(&mut self, index: usize, mut stage: Stage) -> Result<Reply> {
        stage.check()?;
        let policy = &self.config.policy;
        let has_time = stage.limit.time.is_some();
        stage.max_rate = policy.max_pps;
        let time = *stage.limit.time.insert(policy.check_time(stage.limit.time)?);
        let slot = self.slot(index, false)?;
        // A closed loop names no rate, and `max_rate` holds it back.
        let is_closed_loop = stage.rate.is_none()
            && matches!(
                slot.kind,
                EndKind::Reflector | EndKind::Tcp(TcpPlan { kind: TcpKind::Rtt, .. })
            );
        if !is_closed_loop {
            policy.check_rate(stage.rate)?;
        }
        if slot.kind == EndKind::Sender {
            // After a stall, every worker may send its burst at once.
            let workers = slot.endpoint.opened().end.workers.len() as u32;
            let burst = if stage.burst > 1 { stage.burst.saturating_mul(workers) } else { 1 };
            policy.admit_burst(burst)?;
        }
        slot.endpoint.start(&stage)?;
        slot.is_running = true;
        slot.timeline = stage.interval.map(Timeline::start);
        slot.ends_at = Instant::now().checked_add(time).filter(|_| !has_time);
        self.extend_deadline(time);
        Ok(Reply::Started)
    }

    fn finish(&mut self, index: usize, sent: Option<u64>) -> Result<Reply> {
        let slot = self.slot(index, true)?;
        slot.is_running = false;
        let timeline = slot.timeline.take().map(|timeline| timeline.samples).unwrap_or_default();
        let report = EndpointReport { timeline, ..slot.endpoint.finish(sent)? };
        if let Some(summary) = slot.kind.summarize(&report.end) {
            (self.config.log)(&format!("{}: {summary}", self.client));
        }
        if !self.is_running() {
            self.deadline = Instant::now() + self.idle_timeout();
        }
        Ok(Reply::Finished { outcome: Box::new(report.into()) })
    }

    fn slot(&mut self, index: usize, is_running: bool) -> Result<&mut OpenEnd> {
        let slot = self.slots.get_mut(index).filter(|slot| slot.is_running == is_running);
        slot.ok_or_else(|| out_of_turn("a request about an end"))
    }

    fn extend_deadline(&mut self, busy_for: Duration) {
        self.deadline = self.deadline.max(Instant::now() + busy_for + self.idle_timeout());
    }
}

impl Drop for ClientSession<'_> {
    fn drop(&mut self) {
        self.slots.reverse(); // a sender may be using the receiver's queues
        self.state.pools.close((self.keep_alive.take(), std::mem::take(&mut self.slots)));
        if self.hello.more == Some(true) {
            self.state.linger(self.keep.take());
        }
    }
}

impl EndKind {
    /// A line for the server's log.
    fn summarize(&self, end: &End) -> Option<String> {
        let packets = grouped(end.packets.unwrap_or(0));
        let engine = end.engine.as_deref().unwrap_or_default();
        Some(match self {
            Self::Answerer => return None,
            Self::Receiver => format!("received {packets} packets with {engine}"),
            Self::Sender => format!("sent {packets} packets with {engine}"),
            Self::Reflector => format!("reflected {packets} packets with {engine}"),
            Self::Tcp(plan) => {
                let test = Workload::Tcp(plan.clone()).test_kind();
                match end.transactions {
                    Some(count) => format!("{} transactions of {test}", grouped(count)),
                    None => format!("{} bytes of {test}", grouped(end.bytes.unwrap_or(0))),
                }
            }
        })
    }
}

/// Whether each message of a TCP test takes one segment, so that its packet rate is known.
fn is_one_frame_each(plan: &TcpPlan, streams: &[Arc<TcpStream>]) -> bool {
    let [stream] = streams else { return false };
    let mss = SockRef::from(&**stream).tcp_mss().unwrap_or(0);
    plan.kind == TcpKind::Rtt && plan.length <= plan.tuning.mss.map_or(mss, |set| set.min(mss))
}

fn check_streams(streams: u32, most: u32) -> Result<()> {
    if (1..=most).contains(&streams) {
        return Ok(());
    }
    Err(Error::new(format!("this takes from 1 to {most} streams, not {streams}")))
}

fn out_of_turn(what: &str) -> Error {
    Error::new(format!("{what} is out of turn"))
}
