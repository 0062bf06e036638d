//! Data connections for a TCP test, which come in by the control port and are handed to their session.

use std::net::{IpAddr, TcpStream};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use socket2::SockRef;

use super::channel::Channel;
use super::client::{Client, dial};
use super::protocol::{HANDSHAKE, MAX_REQUEST_BYTES, Reply, Request};
use crate::error::{Context, Error, Result};
use crate::host::path::Path;
use crate::sys::signal;
use crate::sys::socket::SocketOption;
use crate::trial::tcp::plan::MAX_CONNECTIONS;

/// A TCP test has the server to itself, so there is one berth.
#[derive(Default)]
pub struct Dock(Mutex<Option<Berth>>);

struct Berth {
    client: IpAddr,
    token: u32,
    streams: Vec<TcpStream>,
}

/// Dropping it closes the berth, and any connections in it.
pub struct Reservation<'a>(&'a Dock);

impl Dock {
    pub fn reserve(&self, client: IpAddr, token: u32) -> Reservation<'_> {
        *self.berth() = Some(Berth { client, token, streams: Vec::new() });
        Reservation(self)
    }

    /// Keeps the connection if it is of the client that holds the berth.
    pub(super) fn admit(&self, channel: &mut Channel, from: IpAddr, token: u32) -> Result<()> {
        let mut berth = self.berth();
        let berth =
            (berth.as_mut())
                .filter(|berth| (berth.client, berth.token) == (from, token))
                .ok_or_else(|| Error::new("no test of this address awaits a data connection"))?;
        if berth.streams.len() >= MAX_CONNECTIONS as usize {
            return Err(Error::new(format!("a test has {MAX_CONNECTIONS} connections at most")));
        }
        channel.send(&Reply::Attached)?;
        berth.streams.push(plain(channel)?);
        Ok(())
    }

    fn berth(&self) -> MutexGuard<'_, Option<Berth>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Reservation<'_> {
    /// The connections, which must be `count`. No more are admitted.
    pub fn claim(self, count: u32) -> Result<Vec<TcpStream>> {
        let streams = self.0.berth().take().map(|berth| berth.streams).unwrap_or_default();
        if streams.len() == count as usize {
            return Ok(streams);
        }
        Err(Error::new(format!("{} of {count} data connections are attached", streams.len())))
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        *self.0.berth() = None;
    }
}

/// The client's side: one more data connection for its session.
pub fn attach(client: &Client, path: &Path) -> Result<TcpStream> {
    let mut channel = Channel::new(dial(path)?, MAX_REQUEST_BYTES)?;
    channel.send(&Request::Attach { token: client.token })?;
    let (deadline, server) = (Instant::now() + HANDSHAKE, path.destination);
    loop {
        match channel.receive(deadline, || signal::received().is_some())? {
            Some(Reply::Greeting { .. }) if Instant::now() < deadline => {}
            Some(Reply::Attached) => return plain(&channel),
            Some(Reply::Refused { cause, remedy }) => {
                let cause = format!("the server at {server} refused: {cause}");
                return Err(Error { remedy, ..Error::new(cause) });
            }
            _ => return Err(Error::new(format!("{server} did not take a data connection"))),
        }
    }
}

/// The connection without the options that favour control messages, which would be measured too.
fn plain(channel: &Channel) -> Result<TcpStream> {
    const USUAL_RTO_MAX_MS: i32 = 120_000;
    let stream = channel.stream.try_clone().context("keeping a data connection")?;
    let _ = SockRef::from(&stream).set_tos_v4(0);
    let _ = SockRef::from(&stream).set_tcp_thin_linear_timeouts(false);
    let _ = SocketOption(libc::SOL_TCP, 44, "TCP_RTO_MAX_MS").set(&stream, USUAL_RTO_MAX_MS);
    // The exchange so far has made the kernel take it for interactive, and delay its ACKs.
    let _ = SockRef::from(&stream).set_tcp_quickack(true);
    stream.set_nodelay(false).context("TCP_NODELAY")?;
    Ok(stream)
}
