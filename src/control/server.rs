//! `xdpbench serve`: admits a client, and then answers its requests until it leaves.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::acceptor::{Acceptor, PendingConnection};
use super::channel::Channel;
use super::secret::{hex, random_bytes};
use super::server_state::{ServerConfig, ServerState};
use super::session::ClientSession;
use super::wire::{HANDSHAKE_TIMEOUT, Hello, MAX_REQUEST_BYTES, Reply, Request, VERSION};
use results::error::{Error, Result};

/// How long a client gets to read a refusal and close.
const REFUSAL_LINGER: Duration = Duration::from_millis(200);

/// Serves until the deadline or a signal. Any error is sent to its client as a refusal.
pub fn run(config: &ServerConfig, acceptor: &Acceptor) {
    let state = ServerState::default();
    let is_closing = || {
        state.end_overdue_lingering();
        config.is_closing()
    };
    acceptor.run(is_closing, |stream, client, pending| {
        let serve = |mut channel: Channel| {
            let outcome = admit(config, &state, &mut channel, client, pending);
            if let Err(Error { cause, remedy, .. }) = outcome.clone()
                && channel.send(&Reply::Refused { cause, remedy }).is_ok()
            {
                channel.close(REFUSAL_LINGER, &config.network.cancel);
            }
            outcome
        };
        if let Err(error) = Channel::new(stream, MAX_REQUEST_BYTES).and_then(serve) {
            (config.log)(&format!("{client}: {}", error.cause));
        }
    });
}

/// Checks the client's address, version and secret, and runs its session. A data connection is
/// handed to the session that it belongs to.
fn admit(
    config: &ServerConfig,
    state: &ServerState,
    channel: &mut Channel,
    client: SocketAddr,
    pending: PendingConnection<'_>,
) -> Result<()> {
    let policy = &config.policy;
    policy.admit(client.ip())?;
    let challenge = hex(&random_bytes::<16>()?);
    channel.send(&Reply::Greeting {
        protocol: VERSION,
        version: env!("CARGO_PKG_VERSION").into(),
        challenge: policy.secret.as_ref().map(|_| challenge.clone()),
    })?;

    let first = channel.receive(Instant::now() + HANDSHAKE_TIMEOUT, || config.is_closing())?;
    if let Some(Request::Attach { token }) = first {
        return state.data_connections.admit(channel, client.ip(), token);
    }
    let Some(Request::Hello(hello @ Hello { protocol, .. })) = first else {
        return Err(Error::new(format!("no hello came within {} s", HANDSHAKE_TIMEOUT.as_secs())));
    };
    if protocol != VERSION {
        let cause = format!(
            "the client speaks control protocol version {protocol}, and the server {VERSION}"
        );
        let older = if protocol < VERSION { "client" } else { "server" };
        return Err(Error::new(cause).remedy(format!("upgrade xdpbench on the {older}")));
    }
    let proof = hello.proof.as_deref().unwrap_or_default();
    if policy.secret.as_ref().is_some_and(|secret| !secret.accepts(&challenge, proof)) {
        return Err(Error::new("the shared secret is wrong").remedy("give both ends the same one"));
    }
    let _permit = state.admit(hello.alone, policy.max_clients)?;
    drop(pending);
    let mut session = ClientSession::new(config, state, &channel.stream, hello)?;
    session.answer_requests(channel)
}
