//! The client's side of the control protocol: ends on a server that behave like local ones.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};

use super::channel::Channel;
use super::hole_punch;
use super::secret::{self, Secret};
use super::wire::{
    HANDSHAKE_TIMEOUT, Hello, IDLE_TIMEOUT, LONG_IDLE_TIMEOUT, MAX_REPLY_BYTES, MAX_REQUEST_BYTES,
    Reply, Request, VERSION,
};
use crate::cancel::Cancel;
use crate::host::net::network::{LINK_RESET, Network};
use crate::host::net::path::Path;
use crate::plan::Stage;
use crate::sys::ingress::IngressTap;
use crate::sys::socket;
use crate::worker::counters::Counts;
use crate::workload::endpoint::{Endpoint, EndpointReport, Progress};
use crate::workload::udp_stream::keep_alive::KeepAlive;
use results::error::{Context, Error, Result};
use results::record::System;

/// After a signal, the server gets this long to hand over its figures.
const GRACE: Duration = Duration::from_secs(2);
/// Counts that take longer than this, beyond the round trip, no longer describe the moment asked
/// about.
const MAX_SAMPLE_DELAY: Duration = Duration::from_millis(30);
/// Short segments keep the control connection alive where a link or a driver loses long frames, so
/// that the client can find that out.
const CONTROL_MSS: u32 = 900;
const MAX_HELLO_INTERVAL: Duration = Duration::from_millis(20);

pub struct Client {
    connection: Arc<Mutex<ControlConnection>>,
    /// Our end of the control connection. UDP that is to come back must leave from this address.
    pub local: SocketAddr,
    /// The interface on which the server's packets arrive, where there is a choice.
    pub ingress: Option<u32>,
    /// How many workers the server would send with.
    pub sender_workers: Option<u32>,
    /// The server's limits.
    pub max_pps: Option<f64>,
    pub max_time: Option<Duration>,
    pub answers_flows: bool,
    token: u32,
}

/// What a command's earlier connections have shown of the server.
#[derive(Default)]
pub struct ServerHistory {
    /// So a failure to reach it may be a link's reset.
    has_answered: bool,
    /// It has let a timeout pass, which no later test waits for again.
    silence: Arc<OnceLock<Error>>,
}

struct ControlConnection {
    channel: Channel,
    cancel: Cancel,
    server: SocketAddr,
    round_trip: Duration,
    /// When the request was sent whose reply has not come.
    asked: Option<Instant>,
    /// How long that reply may take.
    timeout: Duration,
    /// The server has an XDP program to detach, which may reset its link.
    may_reset: bool,
    /// The end whose progress was last asked for.
    polled: usize,
    /// The ends that were started, until a reply says that they are over. A late reply counts too.
    running: Vec<usize>,
    /// Once set, the connection is not used again.
    failure: Option<Error>,
    silence: Arc<OnceLock<Error>>,
}

impl Client {
    /// Fills in what `hello` says of the protocol, the secret and the link.
    pub fn connect(
        network: &Network,
        path: &Path,
        secret: Option<&Secret>,
        hello: Hello,
        history: &mut ServerHistory,
    ) -> Result<Self> {
        history.silence.get().cloned().map_or(Ok(()), Err)?;
        let has_answered = std::mem::take(&mut history.has_answered);
        let retry_time = if has_answered { LINK_RESET } else { Duration::ZERO };
        let server = path.destination;
        let (stream, round_trip) = dial(path, Some(CONTROL_MSS), retry_time, &network.cancel)?;
        let tap = network.tap_ingress(&stream);
        let local = stream.local_addr().context("getsockname")?;
        let channel = Channel::new(stream, MAX_REPLY_BYTES)?;
        let mut connection = ControlConnection {
            channel,
            cancel: network.cancel.clone(),
            server,
            round_trip: round_trip.min(Duration::from_millis(500)),
            asked: None,
            timeout: IDLE_TIMEOUT,
            may_reset: false,
            polled: 0,
            running: Vec::new(),
            failure: None,
            silence: history.silence.clone(),
        };

        let greeting = connection.receive(Instant::now() + HANDSHAKE_TIMEOUT)?;
        if greeting.is_none() && has_answered {
            return Err(connection.timed_out(HANDSHAKE_TIMEOUT));
        }
        let Some(Reply::Greeting { protocol, version, challenge }) = greeting else {
            return Err(Error::new(format!("{server} does not greet as xdpbench serve does"))
                .remedy("check the port, and what listens on it"));
        };
        let cause =
            format!("the server at {server} runs xdpbench {version}, of a build that is too old");
        let too_old = Error::new(cause).remedy("upgrade xdpbench on the server");
        // A later server names its own version, and still speaks ours.
        if protocol < VERSION {
            return Err(too_old);
        }
        let proof = challenge.map(|challenge| {
            secret.map(|secret| secret.prove(&challenge)).ok_or_else(|| {
                Error::new(format!("{server} asks for a shared secret"))
                    .remedy(format!("give it with --secret-file or {}", secret::VARIABLE))
            })
        });
        let may_pause = (!path.device.link.is_virtual()).then_some(true);
        let hello = Hello { protocol: VERSION, proof: proof.transpose()?, may_pause, ..hello };
        let Reply::Welcome { token, sender_workers, max_pps, max_seconds, answers_flows } =
            connection.call(&Request::Hello(hello))?
        else {
            return Err(connection.unexpected_reply());
        };
        history.has_answered = true;
        Ok(Self {
            answers_flows: answers_flows == Some(true),
            max_time: Duration::try_from_secs_f64(max_seconds.ok_or(too_old)?).ok(),
            max_pps: max_pps.filter(|&pps| pps > 0.0),
            ingress: tap.and_then(IngressTap::device),
            connection: Arc::new(Mutex::new(connection)),
            local,
            sender_workers,
            token,
        })
    }

    /// Shows the server the way back to as many local UDP ports, and returns them.
    pub fn locate(&self, streams: u32) -> Result<Vec<u16>> {
        let sockets = hole_punch::open(self.local, streams)?;
        let port = |socket: &UdpSocket| Ok(socket.local_addr().context("getsockname")?.port());
        let mut connection = self.connection.lock();
        connection.send(&Request::Locate { streams })?;
        // The first hellos may come before the server listens, so the pause starts short.
        let mut pause = Duration::from_millis(1);
        loop {
            match connection.receive(Instant::now() + pause)? {
                Some(Reply::Located) => return sockets.iter().map(port).collect(),
                Some(_) => return Err(connection.unexpected_reply()),
                None => hole_punch::send_hellos(&sockets, connection.server, self.token),
            }
            pause = (2 * pause).min(MAX_HELLO_INTERVAL);
        }
    }

    /// Repeats a hello now and then from each of `sockets`, which have the ports that were located.
    pub fn keep_alive(&self, sockets: Vec<Arc<Socket>>) -> Result<KeepAlive> {
        let (own, server) = (self.local.ip(), self.connection.lock().server);
        let hello = hole_punch::hello(0, self.token);
        KeepAlive::start(sockets, self.max_pps, move |socket| {
            let _ = socket::send_from(socket, own, server, &hello);
        })
    }

    /// Opens an end on the server, which also describes itself. `None` if other clients have the
    /// port that an answerer needs.
    pub fn open(&self, request: &Request) -> Result<Option<(RemoteEndpoint, System)>> {
        let mut connection = self.connection.lock();
        let (end, outcome, system) = match connection.call(request)? {
            Reply::Opened { end, outcome, system } => (end, outcome, system),
            Reply::Shared => return Ok(None),
            _ => return Err(connection.unexpected_reply()),
        };
        let setup = outcome.end.setup.as_ref();
        connection.may_reset |= setup.is_some_and(|setup| setup.attach_mode.is_some());
        let connection = self.connection.clone();
        Ok(Some((RemoteEndpoint { connection, end, opened: (*outcome).into() }, *system)))
    }

    /// Opens one more data connection for this session's TCP test.
    pub fn attach(&self, path: &Path) -> Result<TcpStream> {
        let cancel = &self.connection.lock().cancel;
        let (stream, _) = dial(path, None, Duration::ZERO, cancel)?;
        let mut channel = Channel::new(stream, MAX_REQUEST_BYTES)?;
        channel.send(&Request::Attach { token: self.token })?;
        let server = path.destination;
        let deadline = Instant::now() + HANDSHAKE_TIMEOUT;
        loop {
            match channel.receive(deadline, || cancel.is_requested())? {
                Some(Reply::Greeting { .. }) if Instant::now() < deadline => {}
                Some(Reply::Attached) => return channel.data_stream(),
                Some(Reply::Refused { cause, remedy }) => {
                    return Err(refusal(server, &cause, remedy));
                }
                _ => return Err(Error::new(format!("{server} did not take a data connection"))),
            }
        }
    }
}

fn refusal(server: SocketAddr, cause: &str, remedy: Option<String>) -> Error {
    Error { remedy, ..Error::new(format!("the server at {server} refused: {cause}")) }
}

/// Tries again for `retry_time` while the server cannot be reached. Also returns the handshake's
/// time.
fn dial(
    path: &Path,
    mss: Option<u32>,
    retry_time: Duration,
    cancel: &Cancel,
) -> Result<(TcpStream, Duration)> {
    let server = path.destination;
    let attempt = || -> std::io::Result<_> {
        let socket = Socket::new(Domain::for_address(server), Type::STREAM, None)?;
        if path.options.source.is_some() || path.is_forced {
            // A source that is not ours can still be written into frames, so this may fail.
            let _ = socket.bind(&SocketAddr::new(path.source, 0).into());
        }
        if let Some(mss) = mss {
            socket.set_tcp_mss(mss)?;
        }
        let started = Instant::now();
        socket.connect_timeout(&server.into(), HANDSHAKE_TIMEOUT)?;
        Ok((socket.into(), started.elapsed()))
    };
    let started = Instant::now();
    loop {
        let error = match attempt() {
            Ok(connected) => return Ok(connected),
            Err(error) => error,
        };
        let remedy = if error.kind() == ErrorKind::ConnectionRefused {
            "start the server there, or check the port"
        } else if started.elapsed() >= retry_time || cancel.is_requested() {
            "check that the host is up, and open that TCP port in the firewalls on the way"
        } else {
            std::thread::sleep(Duration::from_millis(100));
            continue;
        };
        return Err(Error::new(format!("cannot connect to {server}: {error}")).remedy(remedy));
    }
}

impl ControlConnection {
    fn call(&mut self, request: &Request) -> Result<Reply> {
        if self.asked.is_some() {
            self.await_reply()?; // a late reply to a request for progress
        }
        self.send(request)?;
        self.await_reply()
    }

    fn fresh_counts(&mut self, end: usize) -> Result<Option<Counts>> {
        let is_behind = self.asked.is_some();
        if is_behind && self.receive(Instant::now() + Duration::from_millis(1))?.is_none() {
            return Ok(None);
        }
        // Where replies are always late, the ends must take turns or one would never be heard.
        if is_behind && self.polled == end && self.running.len() > 1 {
            return Ok(None);
        }
        self.send(&Request::Progress { end })?;
        self.polled = end;
        match self.receive(Instant::now() + self.round_trip + MAX_SAMPLE_DELAY)? {
            Some(Reply::Progress { progress }) => Ok(progress.counts),
            Some(_) => Err(self.unexpected_reply()),
            None => Ok(None),
        }
    }

    fn send(&mut self, request: &Request) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.asked = Some(Instant::now());
        let is_quick = matches!(
            request,
            Request::Hello(_) | Request::Locate { .. } | Request::Progress { .. }
        );
        self.timeout = if is_quick { IDLE_TIMEOUT } else { LONG_IDLE_TIMEOUT };
        self.channel.send(request).map_err(|error| self.lost(error))
    }

    fn await_reply(&mut self) -> Result<Reply> {
        let mut signalled = None;
        loop {
            if let Some(reply) = self.receive(Instant::now() + MAX_SAMPLE_DELAY)? {
                return Ok(reply);
            }
            if self.cancel.is_requested()
                && signalled.get_or_insert_with(Instant::now).elapsed() > GRACE
            {
                return Err(self.lost(Error::new("it did not answer before the interrupt")));
            }
        }
    }

    /// `None` if the reply is late, but not yet overdue.
    fn receive(&mut self, deadline: Instant) -> Result<Option<Reply>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        match self.channel.receive(deadline, || false) {
            Ok(Some(Reply::Refused { cause, remedy })) => {
                Err(self.failure.insert(refusal(self.server, &cause, remedy)).clone())
            }
            Ok(None) if self.asked.is_some_and(|asked| asked.elapsed() > self.timeout) => {
                Err(self.timed_out(self.timeout))
            }
            Ok(None) => Ok(None),
            Ok(Some(reply)) => {
                self.asked = None;
                if matches!(&reply, Reply::Progress { progress } if progress.is_over) {
                    self.running.retain(|&end| end != self.polled);
                }
                Ok(Some(reply))
            }
            Err(error) => Err(self.lost(error)),
        }
    }

    fn lost(&mut self, Error { cause, remedy, .. }: Error) -> Error {
        let usual = "its figures are missing; check that it still runs and can be reached";
        let error = Error::new(format!("lost the server at {}: {cause}", self.server));
        self.failure.insert(error.remedy(remedy.as_deref().unwrap_or(usual))).clone()
    }

    fn timed_out(&mut self, timeout: Duration) -> Error {
        let error =
            self.lost(Error::new(format!("it has not answered for {} s", timeout.as_secs())));
        self.silence.get_or_init(|| error).clone()
    }

    fn unexpected_reply(&mut self) -> Error {
        self.lost(Error::new("its reply does not match the request"))
    }
}

impl Drop for ControlConnection {
    /// The server closes once it has cleaned up, so the next test finds it free and its link up.
    fn drop(&mut self) {
        if self.failure.is_none() && !self.cancel.is_requested() {
            self.channel.close(if self.may_reset { LINK_RESET } else { GRACE }, &self.cancel);
        }
    }
}

pub struct RemoteEndpoint {
    connection: Arc<Mutex<ControlConnection>>,
    end: usize,
    opened: EndpointReport,
}

impl Endpoint for RemoteEndpoint {
    fn opened(&self) -> &EndpointReport {
        &self.opened
    }

    fn start(&mut self, stage: &Stage) -> Result<()> {
        let mut connection = self.connection.lock();
        let request = Request::Start { end: self.end, load: (*stage).into() };
        let Reply::Started = connection.call(&request)? else {
            return Err(connection.unexpected_reply());
        };
        connection.running.push(self.end);
        Ok(())
    }

    /// Never waits long: the test itself may be crowding out the answer.
    fn progress(&mut self) -> Result<Progress> {
        let mut connection = self.connection.lock();
        let counts = connection.fresh_counts(self.end)?;
        Ok(Progress { counts, is_over: !connection.running.contains(&self.end) })
    }

    fn finish(&mut self, sent: Option<u64>) -> Result<EndpointReport> {
        let mut connection = self.connection.lock();
        let request = Request::Finish { end: self.end, sent };
        let Reply::Finished { outcome } = connection.call(&request)? else {
            return Err(connection.unexpected_reply());
        };
        connection.running.retain(|&end| end != self.end);
        Ok((*outcome).into())
    }
}
