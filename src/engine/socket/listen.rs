//! Opens the sockets of a receiver.

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;

use rustix::process::Resource;
use socket2::{Socket, Type};

use crate::engine::spec::{Listen, ReceiveSpec};
use crate::host::machine::privileges;
use crate::sys::{Call, CallError, CallResult, Errno, socket};
use results::error::{Error, Result};

/// Holds about twice as many small packets as an AF_XDP receiver has buffers.
pub const BUFFER_BYTES: i32 = 8 << 20;

/// Enough sockets for every worker to have one.
pub fn bind_for_workers(receive: &ReceiveSpec<'_>) -> Result<Vec<Arc<Socket>>> {
    if receive.queues.is_some() {
        return Err(Error::new("a socket cannot honour --queues")
            .remedy("leave it out, or use an XDP engine"));
    }
    // SO_REUSEPORT spreads a port's flows over its sockets, but copies multicast to all of them.
    let listen = receive.listen;
    let per_port =
        if listen.groups.is_empty() { receive.workers.div_ceil(listen.ports.len()) } else { 1 };
    bind_ports(listen, per_port)
}

pub fn bind_ports(listen: &Listen, per_port: usize) -> Result<Vec<Arc<Socket>>> {
    let is_shared = per_port > 1 || listen.shared_with_sender;
    let mut sockets = Vec::new();
    for &port in &listen.ports {
        let bind = |is_shared| bind(listen, port, is_shared).map_err(|error| explain(port, error));
        if is_shared {
            // An exclusive bind first shows that no other program has the port with SO_REUSEPORT.
            bind(false)?;
        }
        for _ in 0..per_port {
            sockets.push(bind(is_shared)?);
        }
    }
    Ok(sockets)
}

/// Connects `reading` to `source`, and opens `count - 1` more sockets on its port, which are
/// connected to the ports after the source's and so get nothing.
pub fn connect_many(
    reading: &Socket,
    mut source: SocketAddr,
    count: u32,
) -> Result<Vec<Arc<Socket>>> {
    privileges::raise_limit(Resource::Nofile);
    let mut open = || {
        let own = reading.local_addr().call("getsockname")?.as_socket().unwrap_or(source);
        reading.set_reuse_port(true).call("SO_REUSEPORT")?;
        reading.connect(&source.into()).call("connect")?;
        let listen = Listen { address: Some(own.ip()), ..Listen::default() };
        let more = (1..count).map(|_| {
            let socket = bind(&listen, own.port(), true)?;
            source.set_port(source.port().saturating_add(1));
            socket.connect(&source.into()).call("connect").map(|()| socket)
        });
        more.collect::<CallResult<_>>()
    };
    open().map_err(|error| {
        Error::new(format!("cannot open {count} sockets ({error})"))
            .remedy("use fewer --sockets, or raise the limit: ulimit -n")
    })
}

pub fn enable_busy_poll(socket: &impl AsFd, budget: u32) -> Result<()> {
    socket::prefer_busy_poll(socket, budget).map_err(|error| {
        Error::new(format!("busy polling was refused ({error})"))
            .remedy("it needs Linux 5.11 and CAP_NET_ADMIN; leave out --busy-poll")
    })
}

fn bind(listen: &Listen, port: u16, is_shared: bool) -> CallResult<Arc<Socket>> {
    let prepare = |socket: &Socket| {
        if is_shared {
            socket.set_reuse_port(true).call("SO_REUSEPORT")?;
        }
        if let Some(device) = listen.device.as_ref().filter(|_| listen.only_on_device) {
            socket.bind_device(Some(device.name().as_bytes())).call("SO_BINDTODEVICE")?;
        }
        if !listen.groups.is_empty() {
            // An IPv6 socket otherwise gets only the IPv4 groups that it has joined itself.
            socket.set_multicast_all_v4(true).call("IP_MULTICAST_ALL")?;
        }
        socket::grow_receive_buffer(socket, BUFFER_BYTES)
    };
    socket::bind(listen.address, port, Type::DGRAM, prepare).map(Arc::new)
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
