//! Opens the sockets of a receiver.

use std::sync::{Arc, Mutex, PoisonError};

use socket2::{Socket, Type};

use super::{DEFAULT_BATCH, MAX_BATCH, Shared, SocketReceiver};
use crate::engine::receiving::{Meter, Missed, ReceiveSpec, Receiver, Receivers};
use crate::engine::{self, Engine, EngineInfo};
use crate::error::{Error, Result};
use crate::host::privileges;
use crate::sys::socket;
use crate::sys::{Call, CallError, CallResult, Errno};

/// Room for about as many small packets as an AF_XDP receiver has buffers, twice over.
const BUFFER_BYTES: i32 = 8 << 20;

pub fn open_receivers(spec: &ReceiveSpec<'_>, obtained: &mut EngineInfo) -> Result<Receivers> {
    if spec.queues.is_some() {
        return Err(Error::new("a socket cannot honour --queues")
            .remedy("leave it out, or use an XDP engine"));
    }
    // The kernel deals a port's flows out over the sockets that share it, but copies multicast to all.
    let per_port = if spec.takes_multicast { 1 } else { spec.workers.div_ceil(spec.ports.len()) };
    adopt_receivers(spec, bind_ports(spec, per_port)?, obtained)
}

pub fn bind_ports(spec: &ReceiveSpec<'_>, per_port: usize) -> Result<Vec<Shared>> {
    let is_shared = per_port > 1 || spec.shared_with_sender;
    let mut sockets = Vec::new();
    for &port in spec.ports {
        let bind = |is_shared| bind(spec, port, is_shared).map_err(|error| explain(port, error));
        if is_shared {
            bind(false)?; // or we might share the port, and the packets, with another program
        }
        for _ in 0..per_port {
            sockets.push(bind(is_shared)?);
        }
    }
    Ok(sockets)
}

/// Receives on sockets that are bound already.
pub fn adopt_receivers(
    spec: &ReceiveSpec<'_>,
    sockets: Vec<Shared>,
    obtained: &mut EngineInfo,
) -> Result<Receivers> {
    let batch = match obtained.engine {
        Engine::Send => engine::batch(spec.batch, 1, 1, obtained),
        _ => engine::batch(spec.batch, DEFAULT_BATCH, MAX_BATCH, obtained),
    };
    let device = spec.device.map(|it| spec.network.without_idle_programs(&it.link)).transpose()?;
    let mut all = Vec::new();
    for socket in &sockets {
        if spec.busy_poll {
            socket::prefer_busy_poll(socket, batch).map_err(engine::xdp::busy_poll_refused)?;
        }
        let receiver = SocketReceiver::new(obtained.engine, socket.clone(), batch);
        all.push(Receiver::Socket(receiver.map_err(|error| {
            Error::from(error).remedy("UDP_GRO needs Linux 5.0; mmsg works on any")
        })?));
        obtained.setup.socket_buffer_bytes =
            socket.recv_buffer_size().ok().map(|bytes| bytes as u64);
    }
    obtained.setup.busy_poll = Some(spec.busy_poll);
    obtained.setup.counted_by = Some(match obtained.engine {
        Engine::Gso => {
            "stamps read from UDP sockets, which count a dropped batch as one drop".into()
        }
        _ => "stamps read from UDP sockets".into(),
    });
    Ok(Receivers {
        all,
        fallback: None,
        meter: Box::new(SocketMeter::new(sockets)),
        devices: Vec::from_iter(device),
        spare: Default::default(),
    })
}

fn bind(spec: &ReceiveSpec<'_>, port: u16, is_shared: bool) -> CallResult<Shared> {
    let prepare = |socket: &Socket| {
        if is_shared {
            socket.set_reuse_port(true).call("SO_REUSEPORT")?;
        }
        if let Some(device) = spec.device.filter(|_| spec.only_on_device) {
            socket.bind_device(Some(device.name().as_bytes())).call("SO_BINDTODEVICE")?;
        }
        if spec.takes_multicast {
            // An IPv6 socket otherwise gets only the IPv4 groups that it has joined itself.
            socket.set_multicast_all_v4(true).call("IP_MULTICAST_ALL")?;
        }
        socket::grow_receive_buffer(socket, BUFFER_BYTES)
    };
    socket::bind(spec.address, port, Type::DGRAM, prepare).map(Arc::new)
}

fn explain(port: u16, error: CallError) -> Error {
    match error.errno {
        Errno::ADDRINUSE => Error::new(format!("UDP port {port} is in use")).remedy(format!(
            "choose another with --port, or stop its owner: ss -ulpn sport = {port}"
        )),
        Errno::ACCESS => Error::new(format!("UDP port {port} is privileged"))
            .remedy("choose one above 1023 with --port"),
        Errno::PERM => Error::new(format!("cannot listen on one interface ({error})"))
            .remedy(privileges::how_to_gain()),
        _ => Error::new(format!("cannot listen on UDP port {port} ({error})")),
    }
}

/// Each socket, and its drops when last read.
pub(super) struct SocketMeter(Mutex<Vec<(Shared, u64)>>);

impl SocketMeter {
    pub(super) fn new(sockets: Vec<Shared>) -> Self {
        Self(Mutex::new(sockets.into_iter().map(|socket| (socket, 0)).collect()))
    }
}

impl Meter for SocketMeter {
    fn read(&self) -> CallResult<Missed> {
        let mut overrun = 0;
        for (socket, total) in self.0.lock().unwrap_or_else(PoisonError::into_inner).iter_mut() {
            let now =
                socket::drops(&**socket).or_else(|error| drops_in_proc(socket).ok_or(error))?;
            // The kernel's counter has 32 bits, which a flood fills within the hour.
            *total += u64::from(now.wrapping_sub(*total as u32));
            overrun += *total;
        }
        Ok(Missed { overrun, ..Missed::default() })
    }
}

/// For kernels without SO_MEMINFO.
fn drops_in_proc(socket: &Socket) -> Option<u32> {
    let inode = rustix::fs::fstat(socket).ok()?.st_ino.to_string();
    let tables = ["/proc/net/udp", "/proc/net/udp6"]
        .map(|path| std::fs::read_to_string(path).unwrap_or_default());
    let line = tables
        .iter()
        .flat_map(|table| table.lines())
        .find(|line| line.split_whitespace().nth(9) == Some(&inode))?;
    line.split_whitespace().last()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, SocketAddr};

    use socket2::Domain;

    use super::*;

    #[test]
    fn old_kernels_show_the_same_drops_in_proc() {
        let socket = Socket::new(Domain::IPV4, Type::DGRAM, None).unwrap();
        assert_eq!(drops_in_proc(&socket), None);
        socket.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)).into()).unwrap();
        assert_eq!(drops_in_proc(&socket), Some(socket::drops(&socket).unwrap()));
    }

    #[test]
    fn drops_keep_rising_when_the_kernels_counter_wraps() {
        let socket = Arc::new(Socket::new(Domain::IPV4, Type::DGRAM, None).unwrap());
        let meter = SocketMeter(Mutex::new(vec![(socket, u64::from(u32::MAX) - 4)]));
        assert_eq!(meter.read().unwrap().overrun, 1 << 32);
    }
}
