//! Connections that are opened and closed as fast as they can be.
//!
//! The server closes each as soon as it has accepted it, so one that counts has reached its
//! program. The client answers with a reset, so neither host keeps it in TIME_WAIT and ports never
//! run out.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::epoll::EventFlags;
use rustix::net::{acceptfrom, connect};
use socket2::{Domain, Socket, Type};

use super::connection::{Connection, Fault, Io, Next};
use crate::sys::socket::{IP_BIND_ADDRESS_NO_PORT, tcp_info};
use crate::sys::{Call, CallError, CallResult, Errno, clock};
use crate::worker::counters::Counts;
use results::error::{Error, Result};

/// Enough for a SYN to be lost three times.
const CONNECT_TIMEOUT_NS: u64 = 10_000_000_000;
/// TCP_RTO_MIN. No faster connection has sent a segment again.
const LEAST_RETRANSMISSION_NS: u64 = 200_000_000;
/// A port that is used again soon can meet what is left of its last connection at the server, which
/// then refuses it. More refusals in a row than this are the server's own.
const MAX_REFUSALS: u32 = 3;
const BACKLOG: i32 = 4096;

#[derive(Debug, Clone, Copy)]
pub struct DialTarget {
    pub address: SocketAddr,
    /// `None` is the route's.
    pub source: Option<IpAddr>,
}

/// The port after the control port. The control port itself would start a thread per connection.
pub fn address_beside(mut control: SocketAddr) -> Result<SocketAddr> {
    let port = control.port().checked_add(1).ok_or_else(|| {
        Error::new("the connect test needs the port after the server's").remedy("use a lower port")
    })?;
    control.set_port(port);
    Ok(control)
}

pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    let open = || -> CallResult<_> {
        let socket =
            Socket::new(Domain::for_address(address), Type::STREAM, None).call("socket")?;
        socket.set_reuse_address(true).call("SO_REUSEADDR")?;
        socket.bind(&address.into()).call("bind")?;
        socket.listen(BACKLOG).call("listen").map(|()| socket.into())
    };
    open().map_err(|error| {
        Error::new(format!("cannot listen on TCP port {} ({error})", address.port()))
            .remedy("the connect test needs the port after the server's; serve on another")
    })
}

/// Makes one connection after another.
pub(super) struct Dialer {
    target: DialTarget,
    connection_limit: u64,
    /// The connection under way, and when it was begun.
    open: Option<(Socket, u64)>,
    consecutive_refusals: u32,
}

impl Dialer {
    pub fn new(target: DialTarget, connection_limit: u64) -> Self {
        Self { target, connection_limit, open: None, consecutive_refusals: 0 }
    }

    fn begin(&self, io: &mut Io) -> CallResult<Socket> {
        let DialTarget { address, source } = self.target;
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)
            .call("socket")?;
        socket.set_linger(Some(Duration::ZERO)).call("SO_LINGER")?;
        io.syscalls += 3; // socket, setsockopt and the later close
        if let Some(source) = source {
            // Leaves the choice of port to `connect`, which can share it between destinations.
            let _ = IP_BIND_ADDRESS_NO_PORT.set(&socket, 1);
            socket.bind(&SocketAddr::new(source, 0).into()).call("bind")?;
            io.syscalls += 2;
        }
        io.attempt("connect", connect(&socket, &address))?;
        io.watch(&socket, EventFlags::IN).map(|()| socket)
    }
}

impl Connection for Dialer {
    fn step(&mut self, io: &mut Io, counts: &mut Counts) -> Result<Next, Fault> {
        let Some((socket, begun_ns)) = &self.open else {
            if io.is_ending() || counts.transactions == self.connection_limit {
                return Ok(Next::Never);
            }
            self.open = Some((self.begin(io)?, io.now_ns));
            return Ok(Next::At(io.now_ns + CONNECT_TIMEOUT_NS));
        };
        let deadline_ns = begun_ns + CONNECT_TIMEOUT_NS;
        match io.receive(socket) {
            Err(Fault::Closed) => {
                let took_ns = clock::now_ns() - begun_ns;
                io.record_latency(took_ns);
                if took_ns > LEAST_RETRANSMISSION_NS {
                    io.retransmits += tcp_info(socket).map_or(0, |info| info.retransmits);
                    io.syscalls += 1;
                }
                counts.transactions += 1;
                self.consecutive_refusals = 0;
            }
            Err(Fault::Call(CallError { errno: Errno::CONNREFUSED, .. }))
                if self.consecutive_refusals < MAX_REFUSALS =>
            {
                self.consecutive_refusals += 1;
                io.retries += 1;
            }
            Ok(None) if io.now_ns < deadline_ns => return Ok(Next::At(deadline_ns)),
            Ok(None) => return Err(Fault::Stalled),
            Ok(Some(_)) => return Err(Fault::Garbled),
            Err(fault) => return Err(fault),
        }
        self.open = None;
        Ok(Next::Now)
    }
}

/// Counts the connections from `client`, and resets any other.
pub(super) struct AcceptLoop {
    pub listener: Arc<TcpListener>,
    pub client: IpAddr,
}

impl Connection for AcceptLoop {
    fn step(&mut self, io: &mut Io, counts: &mut Counts) -> Result<Next, Fault> {
        if io.is_ending() {
            return Ok(Next::Never);
        }
        let accepted = match acceptfrom(&self.listener) {
            Err(Errno::CONNABORTED) => return Ok(Next::Now),
            accepted => io.attempt("accept", accepted)?,
        };
        let Some((socket, peer)) = accepted else { return Ok(Next::Blocked) };
        io.syscalls += 1; // the close when `socket` is dropped
        let peer = peer.and_then(|peer| SocketAddr::try_from(peer).ok());
        if peer.is_some_and(|peer| peer.ip() == self.client) {
            counts.transactions += 1;
        } else {
            let _ = Socket::from(socket).set_linger(Some(Duration::ZERO));
        }
        Ok(Next::Now)
    }
}
