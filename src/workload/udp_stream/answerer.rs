//! The far end of a stage of hellos. It answers each, so that connection tracking on the way sees
//! a flow in both directions, as it would real traffic.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{RecvFlags, recvfrom};
use socket2::{Socket, Type};

use super::keep_alive::KeepAlive;
use crate::host::net::counters::{self, CounterBaseline};
use crate::host::net::network::Network;
use crate::host::nic::device::Device;
use crate::measure::pacer::Ceiling;
use crate::packet::hello::Arrival;
use crate::packet::mac::Mac;
use crate::packet::neighbour;
use crate::plan::Stage;
use crate::sys::packet_socket::{Frames, PacketSocket};
use crate::sys::{Call, clock, socket};
use crate::worker::counters::Counts;
use crate::workload::endpoint::{Endpoint, EndpointReport, Progress, not_started};
use abi::STAMP_LEN;
use abi::stamp::{Kind, Stamp};
use results::error::{Context, Error, Result};
use results::record::End;

pub const MAX_ESTABLISHED: u32 = 1 << 20;
const BUFFER_BYTES: i32 = 8 << 20;

/// Where hellos arrive, and their answers leave.
pub enum Medium {
    /// Bound to `own`, or to every address. It answers only `client`. Where other tests' workers
    /// read the socket, a `tap` gets the hellos.
    Udp { socket: Arc<Socket>, own: SocketAddr, client: IpAddr, tap: Option<PacketSocket> },
    /// A port of a two-port test.
    Port { socket: PacketSocket, mac: Mac, vlan: Option<u16> },
}

/// Each flow that was answered, with its last stamp.
pub type AnsweredFlows = Arc<Mutex<HashMap<Arrival, Stamp>>>;

pub struct Answerer {
    media: Arc<[Medium]>,
    network: Arc<Network>,
    device: Device,
    /// `None` where the flows are only counted.
    pub flows: Option<AnsweredFlows>,
    opened: EndpointReport,
    running: Option<Answering>,
}

struct Answering {
    /// Closing it ends the thread.
    stop: UnixStream,
    thread: JoinHandle<()>,
    packets: Arc<Mutex<u64>>,
    counters: CounterBaseline,
    drops_before: u64,
}

impl Medium {
    pub fn udp(own: SocketAddr, client: IpAddr) -> Result<Self> {
        let open = || {
            let socket =
                Socket::new(socket2::Domain::for_address(own), Type::DGRAM, None).call("socket")?;
            socket.bind(&own.into()).call("bind")?;
            socket::grow_receive_buffer(&socket, BUFFER_BYTES).map(|()| socket)
        };
        let socket = open().map_err(|error| {
            Error::new(format!("cannot listen on UDP port {} ({error})", own.port()))
                .remedy("stop the program that has it, or serve on another --port")
        })?;
        Ok(Self::Udp { socket: Arc::new(socket), own, client, tap: None })
    }

    /// `None` without Ethernet headers, or without the privilege for a packet socket.
    pub fn shared(
        socket: Arc<Socket>,
        own: SocketAddr,
        client: IpAddr,
        device: &Device,
    ) -> Option<Self> {
        let tap = device.link.mac.and_then(|_| open_tap(device).ok())?;
        Some(Self::Udp { socket, own, client, tap: Some(tap) })
    }

    pub fn port(device: &Device, vlan: Option<u16>) -> Result<Self> {
        Ok(Self::Port { socket: open_tap(device)?, mac: device.link.mac.unwrap_or_default(), vlan })
    }

    /// The outer `None` is an empty queue, and the inner a packet that is not for us.
    fn receive(&self) -> Option<Option<(Arrival, Stamp)>> {
        Some(match self {
            Self::Udp { own, client, tap: Some(tap), .. } => Arrival::of_frame(&tap.receive()?)
                .filter(|(flow, _)| flow.source.ip() == *client && flow.destination == *own),
            Self::Udp { socket, own, client, tap: None } => {
                let mut payload = [0; STAMP_LEN];
                let (length, _, from) = recvfrom(socket, &mut payload, RecvFlags::DONTWAIT).ok()?;
                let from = from.and_then(|from| SocketAddr::try_from(from).ok());
                let arrival =
                    |source| Arrival { source, destination: *own, macs: Default::default() };
                from.filter(|from| from.ip() == *client)
                    .map(arrival)
                    .zip(Stamp::read(&payload[..length]))
            }
            // The socket also gets the frames that this host sends.
            Self::Port { socket, mac, .. } => {
                Arrival::of_frame(&socket.receive()?).filter(|(arrival, _)| arrival.macs[1] == *mac)
            }
        })
    }

    /// An answer that cannot be sent is lost, as one on the wire may be.
    fn answer(&self, flow: &Arrival, stamp: Stamp) {
        match self {
            Self::Udp { socket, own, .. } => {
                let _ = socket::send_from(socket, own.ip(), flow.source, &stamp.to_bytes());
            }
            Self::Port { socket, vlan, .. } => {
                let frame =
                    flow.answer(stamp).map(|frame| neighbour::tagged_and_padded(frame, *vlan));
                let _ = frame.map(|frame| socket.send(&frame));
            }
        }
    }

    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Udp { socket, tap: None, .. } => socket.as_fd(),
            Self::Udp { tap: Some(socket), .. } | Self::Port { socket, .. } => socket.0.as_fd(),
        }
    }

    /// Answers each of `flows` again now and then.
    pub fn keep_alive(self, flows: &AnsweredFlows, most_pps: Option<f64>) -> Result<KeepAlive> {
        let flows = Vec::from_iter(flows.lock().drain());
        KeepAlive::start(flows, most_pps, move |(flow, stamp)| self.answer(flow, *stamp))
    }
}

fn open_tap(device: &Device) -> Result<PacketSocket> {
    let socket = PacketSocket::open(device.link.index, Frames::Hellos, Duration::ZERO)?;
    socket.0.set_nonblocking(true).call("O_NONBLOCK")?;
    socket::grow_receive_buffer(&socket.0, BUFFER_BYTES)?;
    Ok(socket)
}

impl Answerer {
    pub fn new(
        media: Vec<Medium>,
        keeps_flows: bool,
        network: &Arc<Network>,
        device: &Device,
    ) -> Self {
        Self {
            media: media.into(),
            network: network.clone(),
            device: device.clone(),
            flows: keeps_flows.then(AnsweredFlows::default),
            opened: EndpointReport::default(),
            running: None,
        }
    }

    fn drops(&self) -> u64 {
        self.media.iter().map(|medium| u64::from(socket::drops(medium.as_fd()).unwrap_or(0))).sum()
    }

    fn end_thread(&mut self) -> Option<(u64, CounterBaseline, u64)> {
        let Answering { stop, thread, packets, counters, drops_before } = self.running.take()?;
        drop(stop);
        thread.join().ok()?;
        Some((*packets.lock(), counters, drops_before))
    }
}

impl Drop for Answerer {
    /// The port is free once this returns.
    fn drop(&mut self) {
        self.end_thread();
    }
}

impl Endpoint for Answerer {
    fn opened(&self) -> &EndpointReport {
        &self.opened
    }

    fn start(&mut self, stage: &Stage) -> Result<()> {
        let (stop, stopped) = UnixStream::pair().context("socketpair")?;
        let (media, flows, packets) =
            (self.media.clone(), self.flows.clone(), Arc::<Mutex<u64>>::default());
        let (run, counted, mut ceiling) =
            (stage.run, packets.clone(), stage.max_rate.map(Ceiling::new));
        let mut answer = move |medium: &Medium, flow: Arrival, stamp: Stamp| {
            if (stamp.key.kind(), stamp.key.run()) != (Some(Kind::Hello), run) {
                return;
            }
            if ceiling.as_mut().is_none_or(|ceiling| ceiling.delay(clock::now_ns()).is_none()) {
                ceiling.iter_mut().for_each(Ceiling::spend);
                medium.answer(&flow, stamp);
            }
            let flows = flows.as_ref().map(|flows| flows.lock());
            flows
                .filter(|flows| flows.len() < MAX_ESTABLISHED as usize)
                .map(|mut flows| flows.insert(flow, stamp));
            *counted.lock() += 1;
        };
        let work = move || {
            let sockets = [stopped.as_fd()].into_iter().chain(media.iter().map(Medium::as_fd));
            let mut sockets =
                Vec::from_iter(sockets.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
            while sockets[0].revents().is_empty() {
                let _ = poll(&mut sockets, None);
                for medium in media.iter() {
                    // Bounded, so that a flood cannot keep the thread from ending.
                    let queued =
                        std::iter::from_fn(|| medium.receive()).take(BUFFER_BYTES as usize / 512);
                    queued.flatten().for_each(|(flow, stamp)| answer(medium, flow, stamp));
                }
            }
        };
        let counters = CounterBaseline::take(&self.network, std::slice::from_ref(&self.device));
        let thread = thread::Builder::new()
            .name("answers".into())
            .spawn(work)
            .context("starting a thread")?;
        self.running =
            Some(Answering { stop, thread, packets, counters, drops_before: self.drops() });
        Ok(())
    }

    fn progress(&mut self) -> Result<Progress> {
        let running = self.running.as_ref().ok_or_else(not_started)?;
        let counts = Counts {
            packets: *running.packets.lock(),
            dropped: self.drops().saturating_sub(running.drops_before),
            transactions: self.flows.as_ref().map_or(0, |flows| flows.lock().len() as u64),
            ..Counts::default()
        };
        Ok(Progress { counts: Some(counts), is_over: false })
    }

    fn finish(&mut self, _: Option<u64>) -> Result<EndpointReport> {
        let (packets, counters, drops_before) = self.end_thread().ok_or_else(not_started)?;
        let mut counters = counters.rise(&self.network).errors.0;
        // A packet socket gets its frames before this host's connection tracking does.
        if let Medium::Udp { .. } = self.media[0] {
            counters.extend(counters::table_room(&self.network, &self.device));
        }
        let dropped = self.drops().saturating_sub(drops_before);
        let flows = self.flows.iter().map(|flows| flows.lock());
        let streams = flows
            .flat_map(|flows| BTreeSet::from_iter(flows.values().map(|stamp| stamp.key.stream())));
        let mut report =
            EndpointReport { heard_streams: streams.collect(), ..EndpointReport::default() };
        report.drops.socket = dropped;
        let bytes = Some(packets * STAMP_LEN as u64);
        report.end = End {
            packets: Some(packets),
            bytes,
            dropped: Some(dropped),
            counters,
            ..End::default()
        };
        Ok(report)
    }
}
