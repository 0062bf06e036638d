//! A TCP socket's options, and what the kernel knows of its connection.

use std::os::fd::AsFd;

use serde::{Deserialize, Serialize};
use socket2::SockRef;

use crate::error::{Error, Result};
use crate::sys::socket;
use crate::sys::{Call, CallResult};

/// What is not given is left as it is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tuning {
    /// Both socket buffers. Setting them turns the kernel's own tuning off.
    pub window_bytes: Option<u32>,
    /// The other end learns it only if it is set before connecting or listening.
    pub mss: Option<u32>,
    pub nodelay: bool,
    pub congestion: Option<String>,
}

impl Tuning {
    /// Fails rather than let the kernel grant a smaller window in silence.
    pub fn apply(&self, socket: &impl AsFd) -> Result<()> {
        let socket = SockRef::from(socket);
        if let Some(bytes) = self.window_bytes.map(|bytes| bytes as usize) {
            socket.set_send_buffer_size(bytes).call("SO_SNDBUF")?;
            socket.set_recv_buffer_size(bytes).call("SO_RCVBUF")?;
            // The kernel doubles what it grants, for its own book-keeping.
            let granted = buffer_bytes(&*socket)?.into_iter().min().unwrap_or(0) / 2;
            if granted < bytes {
                let cause = format!("a window of {bytes} bytes is past the limit of {granted}");
                return Err(
                    Error::new(cause).remedy("raise net.core.rmem_max and net.core.wmem_max")
                );
            }
        }
        if let Some(mss) = self.mss {
            socket.set_tcp_mss(mss).call("TCP_MAXSEG")?;
        }
        if self.nodelay {
            socket.set_tcp_nodelay(true).call("TCP_NODELAY")?;
        }
        self.congestion.iter().try_for_each(|name| {
            socket.set_tcp_congestion(name.as_bytes()).map_err(|error| {
                Error::new(format!("cannot use the congestion control {name:.16} ({error})"))
                    .remedy("see net.ipv4.tcp_allowed_congestion_control")
            })
        })
    }
}

/// The send buffer and the receive buffer, as the kernel states them.
pub fn buffer_bytes(socket: &impl AsFd) -> CallResult<[usize; 2]> {
    let socket = SockRef::from(socket);
    Ok([socket.send_buffer_size().call("SO_SNDBUF")?, socket.recv_buffer_size().call("SO_RCVBUF")?])
}

/// The name of the congestion control in use.
pub fn congestion(socket: &impl AsFd) -> CallResult<String> {
    let name = SockRef::from(socket).tcp_congestion().call("TCP_CONGESTION")?;
    Ok(String::from_utf8_lossy(&name).trim_end_matches('\0').to_owned())
}

/// From `TCP_INFO`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Info {
    /// Segments, since the connection began.
    pub retransmits: u32,
    pub cwnd_bytes: u64,
    pub rtt_us: u32,
    pub rtt_variance_us: u32,
    pub path_mtu: u32,
}

impl Info {
    pub fn of(socket: impl AsFd) -> CallResult<Self> {
        let socket::TcpInfo { retransmits, cwnd_bytes, rtt_us, rtt_variance_us, path_mtu } =
            socket::tcp_info(socket).call("TCP_INFO")?;
        Ok(Self { retransmits: retransmits as u32, cwnd_bytes, rtt_us, rtt_variance_us, path_mtu })
    }
}
