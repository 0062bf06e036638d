//! `xdpbench serve`: admits a client, and then answers its requests until it leaves.

use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use super::acceptor::{Acceptor, PendingConnection};
use super::channel::{Channel, ChannelError};
use super::secret::{hex, random_bytes};
use super::server_state::{ServerConfig, ServerState};
use super::session::{Hello, Session};
use super::wire::{HANDSHAKE_TIMEOUT, MAX_REQUEST_BYTES, Reply, Request, VERSION};
use results::error::{Error, Result};

/// How long a client gets to read a refusal and close.
const REFUSAL_LINGER: Duration = Duration::from_millis(200);

/// Serves until the deadline or a signal.
pub fn run(config: &ServerConfig, acceptor: &Acceptor) {
    let server = Server { config, state: ServerState::default() };
    acceptor.run(
        || {
            server.state.end_overdue_lingering();
            config.is_closing()
        },
        |stream, client, pending| {
            if let Err(error) = server.serve(stream, client, pending) {
                (config.log)(&format!("{client}: {}", error.cause));
            }
        },
    );
}

struct Server<'a> {
    config: &'a ServerConfig,
    state: ServerState,
}

impl Server<'_> {
    /// Any error is sent to the client as a refusal.
    fn serve(
        &self,
        stream: TcpStream,
        client: SocketAddr,
        pending: PendingConnection<'_>,
    ) -> Result<()> {
        let mut channel = Channel::new(stream, MAX_REQUEST_BYTES)?;
        let outcome = self.greet(&mut channel, client).and_then(|hello| {
            let Some(hello) = hello else { return Ok(()) };
            let _permit =
                self.state.admission.admit(hello.alone, self.config.policy.max_clients)?;
            drop(pending);
            let mut session = Session::new(self.config, &self.state, &channel.stream, hello)?;
            self.answer_requests(&mut channel, &mut session)
        });
        if let Err(error) = &outcome
            && channel.send(&Reply::from(error.clone())).is_ok()
        {
            channel.close(REFUSAL_LINGER, &self.config.network.cancel);
        }
        outcome
    }

    /// Checks the client's address, version and secret. Returns `None` for a data connection, which
    /// is handed to its session.
    fn greet(&self, channel: &mut Channel, client: SocketAddr) -> Result<Option<Hello>> {
        let policy = &self.config.policy;
        policy.admit(client.ip())?;
        let challenge = hex(&random_bytes::<16>()?);
        channel.send(&Reply::Greeting {
            protocol: VERSION,
            version: env!("CARGO_PKG_VERSION").into(),
            challenge: policy.secret.as_ref().map(|_| challenge.clone()),
        })?;

        let first =
            channel.receive(Instant::now() + HANDSHAKE_TIMEOUT, || self.config.is_closing())?;
        if let Some(Request::Attach { token }) = first {
            return self.state.data_connections.admit(channel, client.ip(), token).map(|()| None);
        }
        let Some(Request::Hello { protocol, proof, alone, more, may_pause, sender }) = first else {
            return Err(Error::new(format!(
                "no hello came within {} s",
                HANDSHAKE_TIMEOUT.as_secs()
            )));
        };
        if protocol != VERSION {
            let cause = format!(
                "the client speaks control protocol version {protocol}, and the server {VERSION}"
            );
            let older = if protocol < VERSION { "client" } else { "server" };
            return Err(Error::new(cause).remedy(format!("upgrade xdpbench on the {older}")));
        }
        if let Some(secret) = &policy.secret
            && !secret.accepts(&challenge, &proof.unwrap_or_default())
        {
            return Err(
                Error::new("the shared secret is wrong").remedy("give both ends the same one")
            );
        }
        Ok(Some(Hello {
            alone,
            more: more == Some(true),
            may_pause: may_pause == Some(true),
            sender,
        }))
    }

    fn answer_requests(&self, channel: &mut Channel, session: &mut Session<'_>) -> Result<()> {
        channel.send(&session.welcome()?)?;
        loop {
            let deadline = session.deadline.min(Instant::now() + session.idle_timeout());
            let request = match channel.receive(deadline, || self.config.is_closing()) {
                Ok(_) if self.config.is_closing() => {
                    return Err(Error::new("the server is shutting down"));
                }
                Ok(Some(request)) if Instant::now() < session.deadline => request,
                Ok(_) => {
                    return Err(Error::new(format!(
                        "timed out: the client was silent or idle for {} s, or ran past its time",
                        session.idle_timeout().as_secs()
                    )));
                }
                Err(ChannelError::Closed) if !session.is_running() => return Ok(()),
                Err(error) => return Err(error.into()),
            };
            channel.send(&session.answer(request)?)?;
        }
    }
}
