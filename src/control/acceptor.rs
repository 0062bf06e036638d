//! Accepts TCP connections and gives each a thread, in bounded numbers.

use std::collections::VecDeque;
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use socket2::{Socket, Type};

use crate::sys::{Call, Errno, socket};
use results::error::{Context, Error, Result};

/// The most connections that are not yet admitted. One more closes the oldest, so that silent ones
/// cannot keep a real client out.
const MAX_WAITING: usize = 256;
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct Acceptor {
    listener: TcpListener,
    waiting: Mutex<VecDeque<(u64, TcpStream)>>,
}

/// A connection's place among those waiting. Dropping it means that it is admitted, or gone.
pub struct PendingConnection<'a> {
    acceptor: &'a Acceptor,
    /// In the order of arrival.
    pub number: u64,
}

impl Acceptor {
    /// With no `address` it listens on every one of both IP versions, and with no `device` on every
    /// interface.
    pub fn open(device: Option<&str>, address: Option<IpAddr>, port: u16) -> Result<Self> {
        let prepare = |socket: &Socket| {
            if let Some(name) = device {
                socket.bind_device(Some(name.as_bytes())).call("SO_BINDTODEVICE")?;
            }
            socket.set_reuse_address(true).call("SO_REUSEADDR")
        };
        let socket = socket::bind(address, port, Type::STREAM.nonblocking(), prepare)
            .and_then(|socket| socket.listen(1024).call("listen").map(|()| socket));
        let socket = socket.map_err(|error| {
            let remedy = match error.errno {
                Errno::ADDRNOTAVAIL => "give an address of this host",
                _ => "choose another port, or stop its owner",
            };
            Error::new(format!("cannot listen on TCP port {port} ({error})")).remedy(remedy)
        })?;
        Ok(Self { listener: socket.into(), waiting: Mutex::default() })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        self.listener.local_addr().context("getsockname")
    }

    /// Whether a connection has been accepted and is not yet admitted.
    pub fn has_pending(&self) -> bool {
        !self.waiting.lock().is_empty()
    }

    /// Serves until `is_closing`, and returns when every `serve` has.
    pub fn run(
        &self,
        is_closing: impl Fn() -> bool,
        serve: impl Fn(TcpStream, SocketAddr, PendingConnection<'_>) + Sync,
    ) {
        thread::scope(|scope| {
            for number in (0..).take_while(|_| !is_closing()) {
                socket::is_readable(&self.listener, POLL_INTERVAL);
                let queue = |(stream, peer)| Ok((self.queue(number, &stream)?, stream, peer));
                match self.listener.accept().and_then(queue) {
                    Ok((pending, stream, peer)) => {
                        let (serve, peer) = (&serve, socket::canonical(peer));
                        let _ = thread::Builder::new()
                            .spawn_scoped(scope, move || serve(stream, peer, pending));
                    }
                    Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
                    Err(_) => thread::sleep(Duration::from_millis(10)), // out of descriptors, for now
                }
            }
        });
    }

    fn queue(&self, number: u64, stream: &TcpStream) -> std::io::Result<PendingConnection<'_>> {
        let mut waiting = self.waiting.lock();
        if waiting.len() == MAX_WAITING
            && let Some((_, oldest)) = waiting.pop_front()
        {
            let _ = oldest.shutdown(Shutdown::Both);
        }
        waiting.push_back((number, stream.try_clone()?));
        Ok(PendingConnection { acceptor: self, number })
    }
}

impl Drop for PendingConnection<'_> {
    fn drop(&mut self) {
        self.acceptor.waiting.lock().retain(|(number, _)| *number != self.number);
    }
}
