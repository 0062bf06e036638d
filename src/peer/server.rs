//! The far end: admits a client, then answers its requests until it leaves.

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::channel::{Broken, Channel};
use super::dock::Dock;
use super::door::{Door, Ticket};
use super::guard::Guard;
use super::protocol::{HANDSHAKE, MAX_REQUEST_BYTES, Reply, Request, VERSION};
use super::room::{Room, Seat};
use super::secret::{hex, random_bytes};
use super::session::{Session, SessionOptions};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::host::network::Network;
use crate::sys::{signal, socket};
use crate::trial::plan::Workers;

pub struct Server {
    pub guard: Guard,
    pub defaults: Defaults,
    pub label: Option<String>,
    /// When to close. `None` is on a signal.
    pub deadline: Option<Instant>,
    pub log: fn(&str),
    pub network: Arc<Network>,
}

/// For what a client leaves open.
pub struct Defaults {
    pub iface: Option<String>,
    pub engine: Option<Engine>,
    pub workers: Workers,
}

impl Server {
    pub fn run(&self, door: &Door) {
        let (room, dock) = (Room::default(), Dock::default());
        door.run(
            || {
                room.end_overdue_lingering();
                self.is_closing()
            },
            |stream, client, ticket| {
                if let Err(error) = self.attend(stream, client, ticket, &room, &dock) {
                    (self.log)(&format!("{client}: {}", error.cause));
                }
            },
        );
    }

    fn is_closing(&self) -> bool {
        signal::received().is_some()
            || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    fn attend(
        &self,
        stream: TcpStream,
        client: SocketAddr,
        ticket: Ticket<'_>,
        room: &Room,
        dock: &Dock,
    ) -> Result<()> {
        let mut channel = Channel::new(stream, MAX_REQUEST_BYTES)?;
        let outcome = self.admit(&mut channel, client, room, dock).and_then(|admitted| {
            let Some((_seat, options)) = admitted else { return Ok(()) };
            drop(ticket);
            let [local, _] = socket::addresses(&channel.stream)?;
            let tap = self.network.tap_ingress(&channel.stream);
            let mut session = Session::new(self, room, dock, [local, client], options, tap)?;
            self.converse(&mut channel, &mut session)
        });
        if let Err(error) = &outcome
            && channel.send(&Reply::from(error.clone())).is_ok()
        {
            channel.close(Duration::from_millis(200));
        }
        outcome
    }

    /// `None` for a data connection, which is then its session's.
    fn admit<'a>(
        &self,
        channel: &mut Channel,
        client: SocketAddr,
        room: &'a Room,
        dock: &Dock,
    ) -> Result<Option<(Seat<'a>, SessionOptions)>> {
        self.guard.admit(client.ip())?;
        let challenge = hex(&random_bytes::<16>()?);
        let version = env!("CARGO_PKG_VERSION").into();
        channel.send(&Reply::Greeting {
            protocol: VERSION,
            version,
            challenge: self.guard.secret.as_ref().map(|_| challenge.clone()),
        })?;
        let first = channel.receive(Instant::now() + HANDSHAKE, || self.is_closing())?;
        if let Some(Request::Attach { token }) = first {
            return dock.admit(channel, client.ip(), token).map(|()| None);
        }
        let Some(Request::Hello { protocol, proof, alone, more, may_pause }) = first else {
            return Err(Error::new(format!("no hello came within {} s", HANDSHAKE.as_secs())));
        };
        if protocol != VERSION {
            return Err(Error::new(format!(
                "the client speaks control protocol version {protocol}, and the server {VERSION}"
            ))
            .remedy("update the older one"));
        }
        if self
            .guard
            .secret
            .as_ref()
            .is_some_and(|secret| !secret.accepts(&challenge, &proof.unwrap_or_default()))
        {
            return Err(
                Error::new("the shared secret is wrong").remedy("give both ends the same one")
            );
        }
        let options =
            SessionOptions { alone, more: more == Some(true), may_pause: may_pause == Some(true) };
        Ok(Some((room.enter(alone, self.guard.max_clients)?, options)))
    }

    fn converse(&self, channel: &mut Channel, session: &mut Session<'_>) -> Result<()> {
        channel.send(&Reply::Welcome { token: session.token })?;
        loop {
            let deadline = session.deadline.min(Instant::now() + session.silence());
            let request = match channel.receive(deadline, || self.is_closing()) {
                Ok(Some(request)) if Instant::now() < session.deadline && !self.is_closing() => {
                    request
                }
                Ok(_) if self.is_closing() => {
                    return Err(Error::new("the server is shutting down"));
                }
                Ok(_) => {
                    return Err(Error::new(format!(
                        "timed out: the client was silent or idle for {} s, or ran past its time",
                        session.silence().as_secs()
                    )));
                }
                Err(Broken::Closed) if !session.is_running() => return Ok(()),
                Err(broken) => return Err(broken.into()),
            };
            channel.send(&session.answer(request)?)?;
        }
    }
}
