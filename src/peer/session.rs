//! One admitted client's ends on the server. Nothing that it asks for is taken on trust.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::dock::{Dock, Reservation};
use super::locate;
use super::protocol::{LONG_SILENCE, MAX_RETURN_STREAMS, Reply, Request, SILENCE};
use super::room::Room;
use super::secret::random_bytes;
use super::server::Server;
use crate::error::{Error, Result};
use crate::host::attachments::KeepAttached;
use crate::host::path::{Path, PathOptions};
use crate::host::system;
use crate::host::topology::CpuPreference;
use crate::measure::units::grouped;
use crate::packet::frame::Ports;
use crate::record::NoteCode;
use crate::sys::ingress::IngressTap;
use crate::tcp::connect;
use crate::trial::ends::Participant;
use crate::trial::listener::{ListenPlan, Listener};
use crate::trial::plan::{IoConfig, Load, MAX_STREAMS, Workers};
use crate::trial::reflecting::Reflector;
use crate::trial::sending::{SendPlan, Sender, Streams};
use crate::trial::tcp::plan::{TcpPlan, Workload};
use crate::trial::tcp::{Sockets, TcpEnd};

/// What fits one TCP segment on nearly any path.
const ONE_SEGMENT_BYTES: u32 = 1200;

/// What the client said of itself in its hello.
#[derive(Clone, Copy)]
pub struct SessionOptions {
    pub alone: bool,
    pub more: bool,
    pub may_pause: bool,
}

pub struct Session<'a> {
    pub token: u32,
    /// Opening an end or running a load moves it on. Asking for progress does not.
    pub deadline: Instant,
    server: &'a Server,
    room: &'a Room,
    /// The control connection's two ends, which are also the only ones that UDP is sent between.
    local: SocketAddr,
    client: SocketAddr,
    options: SessionOptions,
    /// Until the client's first request has shown where its packets arrive.
    tap: Option<IngressTap>,
    ingress: Option<u32>,
    /// Keeps the XDP programs attached until every end is closed.
    keep: Option<KeepAttached>,
    located: Vec<u16>,
    listener: Option<Arc<Listener>>,
    /// Until a TCP end is opened, if the client has the server alone.
    berth: Option<Reservation<'a>>,
    ends: Vec<End>,
}

struct End {
    participant: Box<dyn Participant>,
    job: Job,
    is_running: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Job {
    Count,
    Send,
    Reflect,
    Tcp(Workload),
}

impl<'a> Session<'a> {
    pub fn new(
        server: &'a Server,
        room: &'a Room,
        dock: &'a Dock,
        [local, client]: [SocketAddr; 2],
        options: SessionOptions,
        tap: Option<IngressTap>,
    ) -> Result<Self> {
        let token = u32::from_ne_bytes(random_bytes()?);
        let deadline = Instant::now() + if options.may_pause { LONG_SILENCE } else { SILENCE };
        let keep = Some(server.network.attachments.keep());
        room.linger(None);
        Ok(Self {
            token,
            deadline,
            server,
            room,
            local,
            client,
            options,
            tap,
            ingress: None,
            keep,
            located: Vec::new(),
            listener: None,
            berth: options.alone.then(|| dock.reserve(client.ip(), token)),
            ends: Vec::new(),
        })
    }

    pub fn is_running(&self) -> bool {
        self.ends.iter().any(|end| end.is_running)
    }

    /// How long the client may say nothing.
    pub fn silence(&self) -> Duration {
        if self.options.may_pause { LONG_SILENCE } else { SILENCE }
    }

    pub fn answer(&mut self, request: Request) -> Result<Reply> {
        if let Some(tap) = self.tap.take() {
            self.ingress = tap.device();
        }
        match request {
            Request::Hello { .. } => Err(out_of_turn("a second hello")),
            Request::Attach { .. } => Err(out_of_turn("attach")),
            Request::Locate { streams } => {
                if !self.options.alone || !self.located.is_empty() || !self.ends.is_empty() {
                    return Err(out_of_turn("locate"));
                }
                self.located = locate::listen(
                    self.local,
                    self.client,
                    self.token,
                    within(streams, MAX_RETURN_STREAMS)?,
                )?;
                Ok(Reply::Located)
            }
            Request::OpenCounter { means, streams, longest } => {
                self.open(Job::Count, PathOptions::default(), |session, path| {
                    let plan = ListenPlan {
                        means: session.means(means)?,
                        ports: vec![session.local.port()],
                        longest: Some(longest.min(u16::MAX.into())),
                        shared_with_sender: !session.located.is_empty(),
                        ..ListenPlan::default()
                    };
                    let counter = session.room.counter(
                        &session.server.network,
                        &path.ingress,
                        &plan,
                        within(streams, MAX_STREAMS)?,
                        session.client.ip(),
                    )?;
                    session.listener = Some(counter.listener());
                    Ok(Box::new(counter))
                })
            }
            Request::OpenSender { means, payload, dscp, ttl } => self.open(
                Job::Send,
                PathOptions { dscp, ttl, ..PathOptions::default() },
                |session, path| {
                    let plan = SendPlan {
                        means: session.means(means)?,
                        payload,
                        streams: Streams::Exactly(session.ports_back()?),
                        shares_cpu: false,
                    };
                    let spare = session.listener.as_ref().map(|listener| &listener.spare);
                    Ok(Box::new(Sender::open(&session.server.network, path, &plan, spare)?))
                },
            ),
            Request::OpenReflector { means, length, dscp } => self.open(
                Job::Reflect,
                PathOptions { dscp, ..PathOptions::default() },
                |session, path| {
                    let ports = session.ports_back()?[0];
                    Ok(Box::new(Reflector::open(
                        &session.server.network,
                        path,
                        &session.means(means)?,
                        length,
                        ports,
                    )?))
                },
            ),
            Request::OpenTcp { plan, workers, reverse } => {
                self.open(Job::Tcp(plan.workload), PathOptions::default(), |session, path| {
                    let workers =
                        session.means(IoConfig { workers, ..IoConfig::default() })?.workers;
                    let side =
                        if reverse { CpuPreference::Sending } else { CpuPreference::Receiving };
                    let (sockets, network) = (session.tcp_sockets(&plan)?, &session.server.network);
                    Ok(Box::new(TcpEnd::open(network, path, &plan, &workers, side, sockets)?))
                })
            }
            Request::Start { end, load } => self.start(end, load),
            Request::Progress { end } => {
                Ok(Reply::Progress { progress: self.end(end, true)?.participant.progress()? })
            }
            Request::Finish { end, sent } => self.finish(end, sent),
        }
    }

    fn open(
        &mut self,
        job: Job,
        options: PathOptions,
        open: impl FnOnce(&mut Self, &Path) -> Result<Box<dyn Participant>>,
    ) -> Result<Reply> {
        if self.ends.iter().any(|end| end.job == job) {
            return Err(out_of_turn("one more end"));
        }
        let mut destination = self.client;
        destination.set_port(self.located.first().copied().unwrap_or(self.local.port()));
        // From the address that the client called, whichever of ours that is. It has been admitted already.
        let options = PathOptions {
            iface: self.server.defaults.iface.clone(),
            source: Some(self.local.ip()),
            allow_any_destination: true,
            ..options
        };
        let network = &self.server.network;
        let path = Path::to(network, destination, &options)?.with_ingress(network, self.ingress)?;
        let participant = open(self, &path)?;
        // The note has to be here too, where whoever kills the server will look.
        for note in
            participant.opened().notes.iter().filter(|note| note.code == NoteCode::OffloadsOff)
        {
            (self.server.log)(&format!("note: {}", note.message));
        }
        // The reply may have to wait for a link that opening has reset.
        self.options.may_pause |= !path.device.link.is_virtual();
        let outcome = Box::new(participant.opened().clone());
        let system = Box::new(system::describe(
            self.server.label.as_deref(),
            Some(if job == Job::Count { &path.ingress } else { &path.device }),
        ));
        self.ends.push(End { participant, job, is_running: false });
        self.deadline = self.deadline.max(Instant::now() + self.silence());
        Ok(Reply::Opened { end: self.ends.len() - 1, outcome, system })
    }

    fn start(&mut self, index: usize, mut load: Load) -> Result<Reply> {
        load.check()?;
        let guard = &self.server.guard;
        let time = guard.check_time(load.time)?;
        load.time = Some(time);
        let end = self.end(index, false)?;
        // In a closed loop there is one request at a time, whatever the rate comes to.
        if !matches!(end.job, Job::Reflect | Job::Tcp(Workload::Rtt)) || load.pps.is_some() {
            guard.check_rate(load.pps)?;
        }
        end.participant.start(&load)?;
        end.is_running = true;
        self.deadline = self.deadline.max(Instant::now() + time + self.silence());
        Ok(Reply::Started)
    }

    fn finish(&mut self, index: usize, sent: Option<u64>) -> Result<Reply> {
        let end = self.end(index, true)?;
        end.is_running = false;
        if let Some(sent) = sent {
            end.participant.expect(sent);
        }
        let outcome = end.participant.finish()?;
        let (packets, engine) =
            (outcome.end.packets.unwrap_or(0), outcome.end.engine.as_deref().unwrap_or_default());
        let moved = |verb| format!("{verb} {} packets with {engine}", grouped(packets));
        let done = match (end.job, outcome.end.transactions) {
            (Job::Count, _) => moved("received"),
            (Job::Send, _) => moved("sent"),
            (Job::Reflect, _) => moved("reflected"),
            (Job::Tcp(test), Some(count)) => {
                format!("{} transactions of {}", grouped(count), test.name())
            }
            (Job::Tcp(test), None) => {
                format!("{} bytes of {}", grouped(outcome.end.bytes.unwrap_or(0)), test.name())
            }
        };
        (self.server.log)(&format!("{}: {done}", self.client));
        if !self.is_running() {
            self.deadline = Instant::now() + self.silence();
        }
        Ok(Reply::Finished { outcome: Box::new(outcome) })
    }

    fn end(&mut self, index: usize, is_running: bool) -> Result<&mut End> {
        self.ends
            .get_mut(index)
            .filter(|end| end.is_running == is_running)
            .ok_or_else(|| out_of_turn("a request about an end"))
    }

    fn means(&self, asked: IoConfig) -> Result<IoConfig> {
        asked.check()?;
        let defaults = &self.server.defaults;
        let workers = if asked.workers == Workers::Default {
            defaults.workers.clone()
        } else {
            asked.workers.clone()
        };
        Ok(IoConfig { engine: asked.engine.or(defaults.engine), workers, ..asked })
    }

    fn tcp_sockets(&mut self, plan: &TcpPlan) -> Result<Sockets> {
        plan.check()?;
        // Of any other test, nothing tells how many packets it comes to.
        let is_counted =
            plan.workload == Workload::Rtt && plan.streams == 1 && plan.length <= ONE_SEGMENT_BYTES;
        if !is_counted && self.server.guard.max_pps.is_some() {
            return Err(Error::new(
                "the server limits the packet rate, and this TCP test's is not known",
            )
            .remedy("start it without --max-pps"));
        }
        let berth = self.berth.take().ok_or_else(|| out_of_turn("a TCP test"))?;
        if plan.workload != Workload::Connect {
            return berth.claim(plan.streams).map(Sockets::Connected);
        }
        let listener = connect::listen(connect::address_beside(self.local)?)?;
        Ok(Sockets::Listening(listener, self.client.ip()))
    }

    fn ports_back(&self) -> Result<Vec<Ports>> {
        if self.located.is_empty() {
            return Err(Error::new("the server sends only to an address that has answered")
                .remedy("locate first"));
        }
        Ok(self
            .located
            .iter()
            .map(|&destination| Ports { source: self.local.port(), destination })
            .collect())
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.ends.reverse(); // a sender may have borrowed the listener's queues
        self.room.clear((std::mem::take(&mut self.ends), self.listener.take()));
        if self.options.more {
            self.room.linger(self.keep.take());
        }
    }
}

fn within(streams: u32, most: u32) -> Result<u32> {
    if (1..=most).contains(&streams) {
        Ok(streams)
    } else {
        Err(Error::new(format!("this takes from 1 to {most} streams, not {streams}")))
    }
}

fn out_of_turn(what: &str) -> Error {
    Error::new(format!("{what} is out of turn"))
}
