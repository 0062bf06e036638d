//! Receiving on a UDP socket.

use std::os::fd::AsFd;
use std::sync::Arc;

use socket2::Socket;

use crate::engine::kind::Engine;
use crate::engine::reader::IO_TIMEOUT;
use crate::packet::frame::Ports;
use crate::sys::mmsg::Messages;
use crate::sys::socket::UDP_GRO;
use crate::sys::{Call, CallError, CallResult, Errno, stopwatch};
use abi::STAMP_LEN;
use results::error::{Error, Result};

pub struct SocketReceiver {
    pub socket: Arc<Socket>,
    pub syscalls: u64,
    engine: Engine,
    messages: Messages,
    fetched: usize,
    /// With `send`: the datagrams in a row that were there without a wait, and the most to read at once.
    streak: usize,
    batch: usize,
    /// The ports of arriving datagrams, if the socket is connected.
    ports: Ports,
}

impl SocketReceiver {
    pub fn new(engine: Engine, socket: Arc<Socket>, batch: u32) -> CallResult<Self> {
        socket.set_read_timeout(Some(IO_TIMEOUT)).call("SO_RCVTIMEO")?;
        if engine == Engine::Gso {
            UDP_GRO.set(&socket, 1)?;
        }
        let messages = Messages::new(batch as usize, u16::MAX.into())?;
        let [source, destination] = [socket.peer_addr(), socket.local_addr()].map(|address| {
            address.ok().and_then(|address| address.as_socket()).map_or(0, |address| address.port())
        });
        let ports = Ports { source, destination };
        let batch = batch as usize;
        Ok(Self { socket, syscalls: 0, engine, messages, fetched: 0, streak: 0, batch, ports })
    }

    pub fn read_only_headers(&mut self) -> Result<()> {
        if self.engine == Engine::Gso {
            let cause = "a batch has its headers all through it, so none of it can be skipped";
            return Err(Error::usage(cause).remedy("use another engine"));
        }
        self.messages.truncate(STAMP_LEN);
        Ok(())
    }

    pub fn fetch(&mut self, wait: bool) -> CallResult<bool> {
        let socket = self.socket.as_fd();
        // A backlog is read in one go, so that the worker's bookkeeping is no part of a call's cost.
        // Without one, a further call would find nothing.
        let most = self.streak.clamp(1, self.batch);
        let outcome = stopwatch::paused(|| match self.engine {
            Engine::Mmsg => self.messages.receive(socket, wait),
            Engine::Gso => self.messages.receive_coalesced(socket, wait),
            _ => self.messages.receive_singly(socket, wait, most),
        });
        self.fetched = match outcome {
            Ok(count) => count,
            // A connected socket also gets the ICMP errors that its own packets caused.
            Err(
                Errno::AGAIN
                | Errno::INTR
                | Errno::CONNREFUSED
                | Errno::HOSTUNREACH
                | Errno::NETUNREACH,
            ) => 0,
            Err(errno) => return Err(CallError { call: "recv", errno }),
        };
        // A call that ends a backlog is a poll that found nothing, and those are not counted.
        self.syscalls += if self.engine == Engine::Send { self.fetched.max(1) as u64 } else { 1 };
        self.streak = if wait || self.fetched < most { 0 } else { self.streak + most };
        Ok(self.fetched > 0)
    }

    /// The datagrams that were fetched, with their ports if the socket is connected.
    #[inline]
    pub fn take(&mut self) -> impl Iterator<Item = (Ports, &[u8])> {
        let payloads = self.messages.datagrams(std::mem::take(&mut self.fetched));
        let ports = self.ports;
        payloads.map(move |payload| (ports, payload))
    }
}
