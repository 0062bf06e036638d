//! Connections that are opened and closed as fast as they can be.
//!
//! The server closes each as soon as it has accepted it, so one that counts has reached its program.
//! The client answers with a reset, so neither host keeps it in TIME_WAIT and ports never run out.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::epoll::EventFlags;
use rustix::net::{acceptfrom, connect};
use socket2::{Domain, Socket, Type};

use super::crew::{Crew, Orders};
use super::lane::{Fault, Io, Lane, Next, Tally};
use crate::error::{Error, Result};
use crate::measure::pacer::share;
use crate::sys::socket::SocketOption;
use crate::sys::{Call, CallResult, Errno, clock};

/// Enough for a SYN to be lost three times.
const PATIENCE_NS: u64 = 10_000_000_000;
/// A port that is used again soon can meet what is left of its last connection at the server, which
/// then refuses it. More refusals in a row than this are the server's own.
const MOST_REFUSALS: u32 = 3;
const BACKLOG: i32 = 4096;
/// Leaves the port to `connect`, which can share it between destinations. Linux 4.2.
const BIND_NO_PORT: SocketOption = SocketOption(libc::SOL_IP, 24, "IP_BIND_ADDRESS_NO_PORT");

#[derive(Debug, Clone, Copy)]
pub struct Target {
    pub address: SocketAddr,
    /// `None` is the route's.
    pub source: Option<IpAddr>,
    /// Connections under way at once.
    pub lanes: usize,
}

/// Where the server at `control` takes these connections. Its own port starts a thread for each.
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

pub fn dial(target: Target, cpus: &[u32], count: Option<u64>, orders: Orders) -> Result<Crew> {
    let dialer = |index| Dialer {
        target,
        quota: share(count, index, target.lanes),
        open: None,
        refusals: 0,
    };
    Crew::start((0..target.lanes).map(dialer).collect(), cpus, Orders { is_timed: true, ..orders })
}

/// Counts the connections from `client`, and resets any other.
pub fn accept(
    listener: &Arc<TcpListener>,
    client: IpAddr,
    cpus: &[u32],
    orders: Orders,
) -> Result<Crew> {
    // One a worker, so that each waits in `accept` and a connection wakes only one.
    let acceptors = cpus.iter().map(|_| Acceptor { listener: listener.clone(), client });
    Crew::start(acceptors.collect(), cpus, orders)
}

struct Dialer {
    target: Target,
    quota: u64,
    /// With when it was begun.
    open: Option<(Socket, u64)>,
    /// In a row.
    refusals: u32,
}

impl Dialer {
    fn begin(&self, io: &mut Io) -> CallResult<Socket> {
        let Target { address, source, .. } = self.target;
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)
            .call("socket")?;
        socket.set_linger(Some(Duration::ZERO)).call("SO_LINGER")?;
        io.syscalls += 3; // with its close
        if let Some(source) = source {
            let _ = BIND_NO_PORT.set(&socket, 1);
            socket.bind(&SocketAddr::new(source, 0).into()).call("bind")?;
            io.syscalls += 2;
        }
        io.attempt("connect", connect(&socket, &address))?;
        io.watch(&socket, EventFlags::IN).map(|()| socket)
    }
}

impl Lane for Dialer {
    fn socket(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn step(&mut self, io: &mut Io, tally: &mut Tally) -> Result<Next, Fault> {
        let Some((socket, begun_ns)) = &self.open else {
            if io.is_ending() || tally.transactions == self.quota {
                return Ok(Next::Never);
            }
            self.open = Some((self.begin(io)?, io.now_ns));
            return Ok(Next::At(io.now_ns + PATIENCE_NS));
        };
        match io.receive(socket) {
            Err(Fault::Closed) => {
                let took_ns = clock::now_ns() - begun_ns;
                io.latencies.iter_mut().for_each(|all| all.record(took_ns));
                tally.transactions += 1;
                (self.open, self.refusals) = (None, 0);
                Ok(Next::Now)
            }
            Err(Fault::Call(error))
                if error.errno == Errno::CONNREFUSED && self.refusals < MOST_REFUSALS =>
            {
                (self.open, self.refusals) = (None, self.refusals + 1);
                io.retries += 1;
                Ok(Next::Now)
            }
            Ok(None) if io.now_ns < begun_ns + PATIENCE_NS => Ok(Next::At(begun_ns + PATIENCE_NS)),
            Ok(None) => Err(Fault::Stalled),
            Ok(Some(_)) => Err(Fault::Garbled),
            Err(fault) => Err(fault),
        }
    }
}

struct Acceptor {
    listener: Arc<TcpListener>,
    client: IpAddr,
}

impl Lane for Acceptor {
    fn socket(&self) -> Option<BorrowedFd<'_>> {
        Some(self.listener.as_fd())
    }

    fn step(&mut self, io: &mut Io, tally: &mut Tally) -> Result<Next, Fault> {
        if io.is_ending() {
            return Ok(Next::Never);
        }
        let accepted = match acceptfrom(&self.listener) {
            Err(Errno::CONNABORTED) => return Ok(Next::Now),
            accepted => io.attempt("accept", accepted)?,
        };
        let Some((socket, peer)) = accepted else { return Ok(Next::Blocked) };
        io.syscalls += 1; // its close
        let peer = peer.and_then(|peer| SocketAddr::try_from(peer).ok());
        if peer.is_some_and(|peer| peer.ip() == self.client) {
            tally.transactions += 1;
        } else {
            let _ = Socket::from(socket).set_linger(Some(Duration::ZERO));
        }
        Ok(Next::Now)
    }
}
