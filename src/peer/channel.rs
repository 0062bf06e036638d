//! Lines of JSON over TCP, bounded in size and in time.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::SockRef;

use super::protocol::{LONG_SILENCE, SILENCE};
use crate::error::{Context, Error, Result};
use crate::sys::signal;
use crate::sys::socket::SocketOption;

/// How long a read blocks before the caller can look at signals.
const SLICE: Duration = Duration::from_millis(100);

pub struct Channel {
    pub stream: TcpStream,
    /// Read and not yet taken.
    pending: Vec<u8>,
    max_bytes: usize,
}

impl Channel {
    pub fn new(stream: TcpStream, max_bytes: usize) -> Result<Self> {
        stream
            .set_nodelay(true)
            .and(stream.set_write_timeout(Some(SILENCE)))
            .context("setting up the control connection")?;
        // The test may flood this connection's path. Where the kernel can, jump its queues, and
        // come back soon after the flood.
        const LOW_DELAY: u32 = 0x10;
        let _ = SockRef::from(&stream).set_tos_v4(LOW_DELAY);
        let _ = SockRef::from(&stream).set_tcp_thin_linear_timeouts(true);
        let _ = SocketOption(libc::SOL_TCP, 44, "TCP_RTO_MAX_MS").set(&stream, 1000);
        // Such quick retries would use up the kernel's patience before ours.
        let _ = SockRef::from(&stream).set_tcp_user_timeout(Some(SILENCE + LONG_SILENCE));
        Ok(Self { stream, pending: Vec::new(), max_bytes })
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
    ) -> Result<Option<T>, Broken> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.pending[searched..].iter().position(|&byte| byte == b'\n') {
                let line: Vec<u8> = self.pending.drain(..=searched + end).collect();
                return serde_json::from_slice(&line)
                    .map(Some)
                    .map_err(|error| Broken::Garbled(error.to_string()));
            }
            searched = self.pending.len();
            let room = self.max_bytes.saturating_sub(searched);
            if room == 0 {
                return Err(Broken::Garbled(format!("it is longer than {} bytes", self.max_bytes)));
            }
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() || give_up() {
                return Ok(None);
            }
            let mut chunk = [0; 8192];
            let chunk = &mut chunk[..room.min(8192)];
            let patience = left.clamp(Duration::from_millis(1), SLICE);
            match self
                .stream
                .set_read_timeout(Some(patience))
                .and_then(|()| self.stream.read(chunk))
            {
                Ok(0) => return Err(Broken::Closed),
                Ok(count) => self.pending.extend_from_slice(&chunk[..count]),
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(error) if error.kind() == ErrorKind::ConnectionReset => {
                    return Err(Broken::Closed);
                }
                Err(error) => return Err(Broken::Failed(error)),
            }
        }
    }

    /// Says that no more will come, and waits for the other side to close too. Closing with unread
    /// input would reset the connection, and lose our last message.
    pub fn close(&mut self, patience: Duration) {
        let started = Instant::now();
        let _ =
            self.stream.shutdown(Shutdown::Write).and(self.stream.set_read_timeout(Some(SLICE)));
        while started.elapsed() < patience {
            match self.stream.read(&mut [0; 8192]) {
                Ok(1..) => {}
                Err(error)
                    if error.kind() == ErrorKind::WouldBlock && signal::received().is_none() => {}
                Ok(0) | Err(_) => return,
            }
        }
    }
}

#[derive(Debug)]
pub enum Broken {
    Closed,
    Garbled(String),
    Failed(std::io::Error),
}

impl From<Broken> for Error {
    fn from(broken: Broken) -> Self {
        match broken {
            Broken::Closed => Self::new("the control connection was closed"),
            Broken::Failed(error) => Self::new(format!("the control connection broke: {error}")),
            // The reason quotes the message, which may be anything.
            Broken::Garbled(why) => {
                Self::new(format!("a control message makes no sense: {why:.200}"))
                    .remedy("check that both ends are xdpbench, and update the older one")
            }
        }
    }
}
