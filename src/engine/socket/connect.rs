//! Opens the sockets of a sender.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;

use rustix::process::Resource;
use socket2::{Domain, Socket, Type};

use crate::engine::reader::IO_TIMEOUT;
use crate::engine::spec::SendSpec;
use crate::host::machine::privileges;
use crate::packet::frame::Ports;
use crate::sys::socket::{IP_RECVERR, IPV6_RECVERR, set_tos};
use crate::sys::{Call, CallError, CallResult, Errno};
use results::error::{Error, Result};

/// One connected socket per stream, in the order of the workers.
pub fn connect_streams(spec: &SendSpec<'_>) -> Result<Vec<Arc<Socket>>> {
    check_options(spec)?;
    privileges::raise_limit(Resource::Nofile);
    let streams = spec.workers.iter().flat_map(|worker| &worker.streams);
    streams.map(|&ports| connect(spec, ports).map_err(|error| explain(spec, error))).collect()
}

pub fn prepare(socket: &Socket, is_ipv4: bool) -> CallResult<()> {
    // Without RECVERR, `udp_send_skb` reports a packet that was dropped with ENOBUFS as sent.
    let receive_errors = if is_ipv4 { IP_RECVERR } else { IPV6_RECVERR };
    receive_errors.set(socket, 1)?;
    socket.set_write_timeout(Some(IO_TIMEOUT)).call("SO_SNDTIMEO")
}

fn check_options(spec: &SendSpec<'_>) -> Result<()> {
    if spec.path.has_no_destination {
        return Err(Error::new("a socket cannot choose its MAC address, so without a destination it would flood the gateway")
            .remedy("give one with --to HOST"));
    }
    let options = &spec.path.options;
    let raw_only = [
        ("--dst-mac", options.destination_mac.is_some()),
        ("--vlan", options.vlan.is_some()),
        ("--queues", spec.has_fixed_queues),
    ];
    match raw_only.iter().find(|(_, given)| *given) {
        Some((flag, _)) => Err(Error::new(format!("a socket cannot honour {flag}"))
            .remedy("leave it out, or use an XDP engine")),
        None => Ok(()),
    }
}

/// Holds the first streams' source ports for an XDP sender. `__udp4_lib_err` accepts a router's
/// report of the path MTU only if some socket has the port, and with none a peer's answer is refused.
pub fn hold_source_ports(spec: &SendSpec<'_>) -> Vec<UdpSocket> {
    const MOST: usize = 128;
    let streams = spec.workers.iter().flat_map(|worker| &worker.streams);
    let held = streams.take(if spec.path.has_no_destination { 0 } else { MOST });
    held.filter_map(|ports| UdpSocket::bind((spec.path.source, ports.source)).ok()).collect()
}

fn connect(spec: &SendSpec<'_>, ports: Ports) -> CallResult<Arc<Socket>> {
    let path = spec.path;
    let options = &path.options;
    let socket =
        Socket::new(Domain::for_address(path.destination), Type::DGRAM, None).call("socket")?;
    prepare(&socket, path.destination.is_ipv4())?;
    if path.destination.is_ipv4() {
        socket.set_broadcast(options.allow_any_destination).call("SO_BROADCAST")?;
    }
    match options.ttl.map(u32::from) {
        Some(ttl) if path.destination.is_ipv4() => {
            socket.set_ttl_v4(ttl).call("IP_TTL")?;
            socket.set_multicast_ttl_v4(ttl).call("IP_MULTICAST_TTL")?;
        }
        Some(hops) => {
            socket.set_unicast_hops_v6(hops).call("IPV6_UNICAST_HOPS")?;
            socket.set_multicast_hops_v6(hops).call("IPV6_MULTICAST_HOPS")?;
        }
        None => {}
    }
    if let Some(dscp) = options.dscp {
        set_tos(&socket, path.destination.is_ipv4(), dscp << 2)?;
    }

    if path.is_forced {
        socket.bind_device(Some(path.device.name().as_bytes())).call("SO_BINDTODEVICE")?;
    }
    let with_port = |port| match SocketAddr::new(path.source, port) {
        SocketAddr::V6(mut v6) if v6.ip().is_unicast_link_local() => {
            v6.set_scope_id(path.device.link.index);
            SocketAddr::V6(v6).into()
        }
        address => address.into(),
    };
    if spec.has_fixed_ports {
        socket.set_reuse_port(true).call("SO_REUSEPORT")?;
    }
    match socket.bind(&with_port(ports.source)) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse && !spec.has_fixed_ports => {
            socket.bind(&with_port(0))
        }
        outcome => outcome,
    }
    .call("bind")?;
    let mut destination = path.destination;
    destination.set_port(ports.destination);
    socket.connect(&destination.into()).call("connect")?;
    Ok(Arc::new(socket))
}

fn explain(spec: &SendSpec<'_>, error: CallError) -> Error {
    match error.errno {
        Errno::MFILE => Error::new("each stream takes a socket, and there are too many open files")
            .remedy("use fewer --streams, or raise the limit: ulimit -n"),
        Errno::ADDRNOTAVAIL => {
            Error::new(format!("{} is not an address of this host", spec.path.source))
                .remedy("give --src one that is, or use an XDP engine")
        }
        Errno::PERM => Error::new(format!("cannot set up a socket ({error})"))
            .remedy(privileges::how_to_gain()),
        _ => Error::new(format!("cannot set up a socket to {} ({error})", spec.path.destination)),
    }
}
