//! Sender and receiver on this host, over its loopback device or a private veth pair.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::sync::Arc;

use super::matrix::Traffic;
use super::{Campaign, Case};
use crate::engine::{self, Engine};
use crate::error::{Context, Error, Result};
use crate::host::network::Network;
use crate::host::path::{Path, PathOptions};
use crate::host::topology::{CpuPreference, Topology};
use crate::host::veth::{self, VethPair};
use crate::packet::frame;
use crate::record::{AttachMode, NoteCode, PathKind, Run};
use crate::trial::drive::Direction;
use crate::trial::ends::{Outcome, Participant};
use crate::trial::listener::{ListenPlan, Listener};
use crate::trial::plan::{DEFAULT_PORT, IoConfig, Workers};
use crate::trial::receiving::Counter;
use crate::trial::sending::{SendPlan, Sender};

const LOCALHOST: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Lo,
    Veth,
}

/// The CPUs of the two ends.
#[derive(Debug, Clone)]
pub struct Cores {
    pub senders: Vec<u32>,
    pub receivers: Vec<u32>,
}

impl Cores {
    /// The first half sends and the rest receive. A single CPU does both.
    pub fn split(workers: &Workers) -> Result<Self> {
        let topology = Topology::read()?;
        let mut senders = workers.cpus(
            &topology,
            None,
            CpuPreference::Sending,
            topology.count().min(2),
            usize::MAX,
        )?;
        let receivers = if senders.len() == 1 {
            senders.clone()
        } else {
            senders.split_off(senders.len().div_ceil(2))
        };
        Ok(Self { senders, receivers })
    }

    pub fn are_shared(&self) -> bool {
        self.senders == self.receivers
    }
}

#[derive(Debug, Clone)]
pub struct Loopback {
    pub route: Route,
    pub traffic: Traffic,
    /// `None` is the usual one: on `lo` the sender's, and on veth the fastest.
    pub rx_engine: Option<Engine>,
    pub cores: Cores,
    pub port: Option<u16>,
    /// The path is there by default, and need not work.
    pub is_optional: bool,
}

impl Loopback {
    /// Opens both ends, which keep their namespaces alive.
    pub fn open(&self, heading: Run, campaign: &mut Campaign<'_>) -> Result<Direction> {
        let (sender, mut listener, destination) = match self.route {
            Route::Lo => self.open_lo()?,
            Route::Veth => self.open_veth()?,
        };
        if self.cores.are_shared() {
            listener.opened_mut().note(
                NoteCode::SharedCore,
                format!("both ends share CPU {}", self.cores.senders[0]),
            );
        }
        let counter = Counter::new(
            Arc::new(listener),
            sender.opened().end.streams.map(|streams| streams as u32),
        );
        let (sender, receiver) = (campaign.local(None, sender), campaign.local(None, counter));
        Ok(Direction {
            heading,
            load: self.traffic.load(destination),
            sender: Some(sender),
            receiver: Some(receiver),
        })
    }

    fn send_plan(&self) -> SendPlan {
        let mut plan = SendPlan { shares_cpu: self.cores.are_shared(), ..self.traffic.send_plan() };
        plan.means.workers = Workers::Cpus(self.cores.senders.clone());
        plan
    }

    fn listen_plan(&self, engine: Option<Engine>, address: IpAddr, port: u16) -> ListenPlan {
        let workers = Workers::Cpus(self.cores.receivers.clone());
        ListenPlan {
            means: IoConfig {
                engine,
                workers,
                busy_poll: self.traffic.means.busy_poll,
                ..IoConfig::default()
            },
            ports: vec![port],
            address: Some(address),
            longest: Some(self.traffic.payload.longest(address)),
            ..ListenPlan::default()
        }
    }

    fn open_lo(&self) -> Result<(Sender, Listener, IpAddr)> {
        let network = Arc::new(Network::current()?);
        network.await_carrier(&network.device_named("lo")?.link)?;
        let port = self.port.map_or_else(free_port, Ok)?;
        let path = Path::to(&network, (LOCALHOST, port).into(), &PathOptions::default())?;
        let mut plan = self.send_plan();
        let engine = *plan.means.engine.get_or_insert(Engine::Mmsg);
        let sender = Sender::open(&network, &path, &plan, None)?;
        let listener = Listener::open(
            &network,
            None,
            &self.listen_plan(self.rx_engine.or(Some(engine)), LOCALHOST, port),
        )?;
        Ok((sender, listener, LOCALHOST))
    }

    fn open_veth(&self) -> Result<(Sender, Listener, IpAddr)> {
        let port = self.port.unwrap_or(DEFAULT_PORT);
        let mtu =
            (self.traffic.payload.longest(veth::FAR) + frame::header_len(veth::FAR)).max(1500);
        let pair = VethPair::create(self.cores.senders.len() as u32, mtu as u32)?;
        let path = Path::to(&pair.near, (veth::FAR, port).into(), &PathOptions::default())?;
        let far = pair.far.device_named(veth::NAME)?;
        // veth never has zero-copy, so `auto` need not say that it tried.
        let open = |engine| {
            Listener::open(&pair.far, Some(&far), &self.listen_plan(engine, veth::FAR, port))
        };
        let mut listener = open(self.rx_engine.or(Some(Engine::XdpCopy)))
            .or_else(|error| self.rx_engine.map_or_else(|| open(None), |_| Err(error)))?;
        if !self.cores.are_shared() && !self.traffic.means.busy_poll {
            self.thread_napi(&pair, listener.opened_mut());
        }
        Ok((Sender::open(&pair.near, &path, &self.send_plan(), None)?, listener, veth::FAR))
    }

    /// Without a thread of its own, the receiver's softirq runs on the sender's core.
    fn thread_napi(&self, pair: &VethPair, receiver: &mut Outcome) {
        let Some(setup) = receiver
            .end
            .setup
            .as_mut()
            .filter(|setup| setup.attach_mode == Some(AttachMode::Native))
        else {
            return;
        };
        let threaded = pair.thread_far_napi(&self.cores.receivers);
        setup.threaded_napi = Some(threaded.is_ok());
        if let Err(error) = threaded {
            receiver.note(NoteCode::NoThreadedNapi, format!("the receive work stays on the sender's core, which about halves the rate ({error}); Linux 5.12 can move it"));
        }
    }
}

/// The default port, or any other if something holds it.
pub fn free_port() -> Result<u16> {
    let socket =
        UdpSocket::bind((LOCALHOST, DEFAULT_PORT)).or_else(|_| UdpSocket::bind((LOCALHOST, 0)));
    let address = socket
        .and_then(|socket| socket.local_addr())
        .context("finding a free UDP port on 127.0.0.1");
    address
        .map(|address| address.port())
        .map_err(|error: Error| error.remedy("check that lo is up"))
}

impl Case for Loopback {
    fn heading(&self) -> Run {
        let mut run = self.traffic.heading(
            if self.route == Route::Lo { PathKind::Lo } else { PathKind::Veth },
            LOCALHOST,
        );
        run.parameters.rx_engine =
            self.rx_engine.map(|engine| engine::wish_name(Some(engine)).into());
        run.parameters.port = self.port;
        run
    }

    fn is_optional(&self) -> bool {
        self.is_optional || self.traffic.is_optional
    }

    fn run(&self, heading: Run, campaign: &mut Campaign<'_>) -> Result<Vec<Run>> {
        let direction = self.open(heading, campaign)?;
        campaign.drive(&mut [direction])
    }
}
