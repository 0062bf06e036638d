//! The client's side of the control protocol: ends on a server that behave like local ones.

use std::cell::RefCell;
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpStream};
use std::rc::Rc;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

use super::channel::Channel;
use super::locate::Beacons;
use super::protocol::{HANDSHAKE, MAX_REPLY_BYTES, Reply, Request, SILENCE, VERSION};
use super::secret::{self, Secret};
use crate::error::{Context, Error, Result};
use crate::host::path::Path;
use crate::record::System;
use crate::sys::signal;
use crate::trial::ends::{Counts, Outcome, Participant, Progress};
use crate::trial::plan::Load;

/// After a signal, the server gets this long to hand over its figures.
const GRACE: Duration = Duration::from_secs(2);
/// Counts that take longer than this, beyond the round trip, no longer describe the moment asked about.
const FRESH: Duration = Duration::from_millis(30);
const BEACON_PERIOD: Duration = Duration::from_millis(20);

pub struct Client {
    connection: Rc<RefCell<Connection>>,
    /// Our end of the control connection. UDP that is to come back must leave from this address.
    pub local: SocketAddr,
    pub(super) token: u32,
}

struct Connection {
    channel: Channel,
    server: SocketAddr,
    round_trip: Duration,
    /// When the request was sent whose reply has not come.
    asked: Option<Instant>,
    /// The end whose progress was last asked for.
    polled: usize,
    /// The ends that were started and have not said that they are over, which even a late reply can.
    running: Vec<usize>,
    /// Once set, the connection is not used again.
    failure: Option<Error>,
}

impl Client {
    /// With `alone`, the server runs no other test meanwhile.
    pub fn connect(path: &Path, secret: Option<&Secret>, alone: bool) -> Result<Self> {
        let (server, started) = (path.destination, Instant::now());
        let stream = dial(path)?;
        let local = stream.local_addr().context("getsockname")?;
        let channel = Channel::new(stream, MAX_REPLY_BYTES)?;
        let mut connection = Connection {
            channel,
            server,
            round_trip: started.elapsed().min(Duration::from_millis(500)),
            asked: None,
            polled: 0,
            running: Vec::new(),
            failure: None,
        };

        let Some(Reply::Greeting { protocol, version, challenge }) =
            connection.receive(Instant::now() + HANDSHAKE)?
        else {
            return Err(Error::new(format!("{server} does not greet as xdpbench serve does"))
                .remedy("check the port, and what listens on it"));
        };
        // A later server names its own version, and still speaks ours.
        if protocol < VERSION {
            return Err(Error::new(format!(
                "{server} runs xdpbench {version}, with control protocol version {protocol}"
            ))
            .remedy("update it"));
        }
        let proof = challenge.map(|challenge| {
            secret.map(|secret| secret.prove(&challenge)).ok_or_else(|| {
                Error::new(format!("{server} asks for a shared secret"))
                    .remedy(format!("give it with --secret-file or {}", secret::VARIABLE))
            })
        });
        match connection.call(&Request::Hello {
            protocol: VERSION,
            proof: proof.transpose()?,
            alone,
        })? {
            Reply::Welcome { token } => {
                Ok(Self { connection: Rc::new(RefCell::new(connection)), local, token })
            }
            _ => Err(connection.confused()),
        }
    }

    /// Shows the server the way back to as many local UDP ports, and returns them.
    pub fn locate(&self, streams: u32) -> Result<Vec<u16>> {
        let (beacons, mut connection) =
            (Beacons::open(self.local, streams)?, self.connection.borrow_mut());
        connection.send(&Request::Locate { streams })?;
        // The first hellos may come before the server listens, so the pause starts short.
        let mut pause = Duration::from_millis(1);
        loop {
            match connection.receive(Instant::now() + pause)? {
                Some(Reply::Located) => return beacons.into_ports(),
                Some(_) => return Err(connection.confused()),
                None => beacons.signal(connection.server, self.token),
            }
            pause = (2 * pause).min(BEACON_PERIOD);
        }
    }

    /// Opens an end on the server, which also describes itself.
    pub fn open(&self, request: &Request) -> Result<(RemoteEnd, System)> {
        let mut connection = self.connection.borrow_mut();
        match connection.call(request)? {
            Reply::Opened { end, outcome, system } => Ok((
                RemoteEnd { connection: self.connection.clone(), end, opened: *outcome },
                *system,
            )),
            _ => Err(connection.confused()),
        }
    }
}

/// A TCP connection along `path`.
pub fn dial(path: &Path) -> Result<TcpStream> {
    let server = path.destination;
    let socket = Socket::new(Domain::for_address(server), Type::STREAM, None).context("socket")?;
    if path.wishes.source.is_some() || path.is_forced {
        // A source that is not ours can still be written into frames, so this may fail.
        let _ = socket.bind(&SocketAddr::new(path.source, 0).into());
    }
    socket.connect_timeout(&server.into(), HANDSHAKE).map(|()| socket.into()).map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::ConnectionRefused => "start the server there, or check the port",
            _ => "check that the host is up, and open that TCP port in the firewalls on the way",
        };
        Error::new(format!("cannot connect to {server}: {error}")).remedy(remedy)
    })
}

impl Connection {
    fn call(&mut self, request: &Request) -> Result<Reply> {
        if self.asked.is_some() {
            self.await_reply()?; // to a request for progress that is of no use any more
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
        match self.receive(Instant::now() + self.round_trip + FRESH)? {
            Some(Reply::Progress { progress }) => Ok(progress.counts),
            Some(_) => Err(self.confused()),
            None => Ok(None),
        }
    }

    fn send(&mut self, request: &Request) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.asked = Some(Instant::now());
        self.channel.send(request).map_err(|error| self.lost(&error))
    }

    fn await_reply(&mut self) -> Result<Reply> {
        let mut signalled = None;
        loop {
            if let Some(reply) = self.receive(Instant::now() + FRESH)? {
                return Ok(reply);
            }
            if signal::received().is_some()
                && signalled.get_or_insert_with(Instant::now).elapsed() > GRACE
            {
                return Err(self.lost(&Error::new("it did not answer before the interrupt")));
            }
        }
    }

    /// `None` if the reply is late, but not yet overdue.
    fn receive(&mut self, deadline: Instant) -> Result<Option<Reply>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        match self.channel.receive(deadline, || false) {
            Ok(Some(Reply::Refused { cause, remedy })) => {
                let refusal = Error {
                    remedy,
                    ..Error::new(format!("the server at {} refused: {cause}", self.server))
                };
                Err(self.failure.insert(refusal).clone())
            }
            Ok(None) if self.asked.is_some_and(|asked| asked.elapsed() > SILENCE) => {
                Err(self
                    .lost(&Error::new(format!("it has not answered for {} s", SILENCE.as_secs()))))
            }
            Ok(None) => Ok(None),
            Ok(Some(reply)) => {
                self.asked = None;
                if matches!(&reply, Reply::Progress { progress } if progress.is_over) {
                    self.running.retain(|&end| end != self.polled);
                }
                Ok(Some(reply))
            }
            Err(broken) => Err(self.lost(&broken.into())),
        }
    }

    fn lost(&mut self, why: &Error) -> Error {
        let remedy = why
            .remedy
            .as_deref()
            .unwrap_or("its figures are missing; check that it still runs and can be reached");
        self.failure
            .insert(
                Error::new(format!("lost the server at {}: {}", self.server, why.cause))
                    .remedy(remedy),
            )
            .clone()
    }

    fn confused(&mut self) -> Error {
        self.lost(&Error::new("its reply does not match the request"))
    }
}

impl Drop for Connection {
    /// The server closes once it has tidied up, so the next test finds it free.
    fn drop(&mut self) {
        if self.failure.is_none() && signal::received().is_none() {
            self.channel.close(GRACE);
        }
    }
}

pub struct RemoteEnd {
    connection: Rc<RefCell<Connection>>,
    end: usize,
    opened: Outcome,
}

impl Participant for RemoteEnd {
    fn opened(&self) -> &Outcome {
        &self.opened
    }

    fn start(&mut self, load: &Load) -> Result<()> {
        let mut connection = self.connection.borrow_mut();
        match connection.call(&Request::Start { end: self.end, load: load.clone() })? {
            Reply::Started => {
                connection.running.push(self.end);
                Ok(())
            }
            _ => Err(connection.confused()),
        }
    }

    /// Never waits long: the test itself may be crowding out the answer.
    fn progress(&mut self) -> Result<Progress> {
        let mut connection = self.connection.borrow_mut();
        let counts = connection.fresh_counts(self.end)?;
        Ok(Progress { counts, is_over: !connection.running.contains(&self.end) })
    }

    fn finish(&mut self) -> Result<Outcome> {
        let mut connection = self.connection.borrow_mut();
        match connection.call(&Request::Finish { end: self.end })? {
            Reply::Finished { outcome } => {
                connection.running.retain(|&end| end != self.end);
                Ok(*outcome)
            }
            _ => Err(connection.confused()),
        }
    }
}
