//! Lines of JSON over TCP, bounded in size and in time.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::SockRef;

use super::wire::{IDLE_TIMEOUT, LONG_IDLE_TIMEOUT};
use crate::cancel::Cancel;
use crate::sys::socket::TCP_RTO_MAX_MS;
use results::error::{Context, Error, Result};

/// How long a read blocks before signals are checked.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Channel {
    pub stream: TcpStream,
    /// Read and not yet taken.
    pending: Vec<u8>,
    max_bytes: usize,
    /// The other end has closed or reset the connection.
    pub is_closed: bool,
}

impl Channel {
    pub fn new(stream: TcpStream, max_bytes: usize) -> Result<Self> {
        stream
            .set_nodelay(true)
            .and(stream.set_write_timeout(Some(IDLE_TIMEOUT)))
            .context("setting up the control connection")?;
        // The test may flood this connection's path. Where the kernel can, jump its queues, and
        // come back soon after the flood.
        const LOW_DELAY: u32 = 0x10;
        let _ = SockRef::from(&stream).set_tos_v4(LOW_DELAY);
        let _ = SockRef::from(&stream).set_tcp_thin_linear_timeouts(true);
        let _ = TCP_RTO_MAX_MS.set(&stream, 1000);
        // Such quick retries would exhaust tcp_retries2 before our own timeout.
        let _ = SockRef::from(&stream).set_tcp_user_timeout(Some(IDLE_TIMEOUT + LONG_IDLE_TIMEOUT));
        Ok(Self { stream, pending: Vec::new(), max_bytes, is_closed: false })
    }

    /// The connection, without the options that favour control messages and would affect a test.
    pub fn data_stream(&self) -> Result<TcpStream> {
        const DEFAULT_RTO_MAX_MS: i32 = 120_000;
        let stream = self.stream.try_clone().context("keeping a data connection")?;
        let _ = SockRef::from(&stream).set_tos_v4(0);
        let _ = SockRef::from(&stream).set_tcp_thin_linear_timeouts(false);
        let _ = TCP_RTO_MAX_MS.set(&stream, DEFAULT_RTO_MAX_MS);
        // After the exchange so far, the kernel takes the connection for interactive and delays its
        // ACKs.
        let _ = SockRef::from(&stream).set_tcp_quickack(true);
        stream.set_nodelay(false).context("TCP_NODELAY")?;
        Ok(stream)
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let mut line = serde_json::to_vec(message).context("writing a control message")?;
        line.push(b'\n');
        self.stream.write_all(&line).context("the control connection broke")
    }

    /// The next message, or `None` if it is not whole by `deadline`, or when `give_up` says so.
    pub fn receive<T: DeserializeOwned>(
        &mut self,
        deadline: Instant,
        mut give_up: impl FnMut() -> bool,
    ) -> Result<Option<T>> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.pending[searched..].iter().position(|&byte| byte == b'\n') {
                let line: Vec<u8> = self.pending.drain(..=searched + end).collect();
                return serde_json::from_slice(&line).map(Some).map_err(garbled);
            }
            searched = self.pending.len();
            let room = self.max_bytes.saturating_sub(searched);
            if room == 0 {
                return Err(garbled(format!("it is longer than {} bytes", self.max_bytes)));
            }
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() || give_up() {
                return Ok(None);
            }
            let mut chunk = [0; 8192];
            let chunk = &mut chunk[..room.min(8192)];
            let timeout = left.clamp(Duration::from_millis(1), POLL_INTERVAL);
            let prepared = self.stream.set_read_timeout(Some(timeout));
            match prepared.and_then(|()| self.stream.read(chunk)) {
                Ok(0) => break,
                Ok(count) => self.pending.extend_from_slice(&chunk[..count]),
                Err(error) => match error.kind() {
                    ErrorKind::WouldBlock | ErrorKind::Interrupted => {}
                    ErrorKind::ConnectionReset => break,
                    _ => return Err(error).context("the control connection broke"),
                },
            }
        }
        self.is_closed = true;
        Err(Error::new("the control connection was closed"))
    }

    /// Says that no more will come, and waits for the other side to close too. Closing with unread
    /// input would reset the connection, and lose our last message.
    pub fn close(&mut self, timeout: Duration, cancel: &Cancel) {
        let started = Instant::now();
        let _ = self.stream.shutdown(Shutdown::Write);
        let _ = self.stream.set_read_timeout(Some(POLL_INTERVAL));
        while started.elapsed() < timeout {
            match self.stream.read(&mut [0; 8192]) {
                Ok(1..) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock && !cancel.is_requested() => {}
                Ok(0) | Err(_) => return,
            }
        }
    }
}

/// `why` quotes the message, which may be anything, so it is cut short.
fn garbled(why: impl ToString) -> Error {
    Error::new(format!("a control message makes no sense: {:.200}", why.to_string()))
        .remedy("check that both ends are xdpbench, and update the older one")
}
