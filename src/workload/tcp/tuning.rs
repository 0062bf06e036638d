//! Sets and reads a TCP socket's options.

use std::os::fd::AsFd;

use socket2::SockRef;

use crate::plan::Tuning;
use crate::sys::{Call, CallResult};
use results::error::{Error, Result};

/// Fails if the kernel would silently grant a smaller window.
pub fn apply(tuning: &Tuning, socket: &impl AsFd) -> Result<()> {
    let socket = SockRef::from(socket);
    if let Some(bytes) = tuning.window_bytes.map(|bytes| bytes as usize) {
        socket.set_send_buffer_size(bytes).call("SO_SNDBUF")?;
        socket.set_recv_buffer_size(bytes).call("SO_RCVBUF")?;
        // `sk_setsockopt` doubles what it grants, to allow for its own overhead.
        let granted = buffer_bytes(&*socket)?.into_iter().min().unwrap_or(0) / 2;
        if granted < bytes {
            let cause = format!("a window of {bytes} bytes is past the limit of {granted}");
            return Err(Error::new(cause).remedy("raise net.core.rmem_max and net.core.wmem_max"));
        }
    }
    if let Some(mss) = tuning.mss {
        socket.set_tcp_mss(mss).call("TCP_MAXSEG")?;
    }
    if tuning.nodelay {
        socket.set_tcp_nodelay(true).call("TCP_NODELAY")?;
    }
    if let Some(name) = &tuning.congestion {
        socket.set_tcp_congestion(name.as_bytes()).map_err(|error| {
            Error::new(format!("cannot use the congestion control {name:.16} ({error})"))
                .remedy("see net.ipv4.tcp_allowed_congestion_control")
        })?;
    }
    Ok(())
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
