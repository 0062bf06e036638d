//! Opens the sockets of a sender.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;

use rustix::process::Resource;
use socket2::{Domain, Socket, Type};

use super::send::{MAX_DATAGRAM, MAX_SEGMENTS, SocketSender};
use super::{DEFAULT_BATCH, MAX_BATCH, Shared};
use crate::engine::receiving::PATIENCE;
use crate::engine::sending::{SendSpec, Senders, Transmit};
use crate::engine::{self, Engine, EngineInfo};
use crate::error::{Error, Result};
use crate::host::device::Device;
use crate::host::privileges;
use crate::packet::frame::Ports;
use crate::record::{Note, NoteCode, Setup};
use crate::sys::socket::{IP_RECVERR, IPV6_RECVERR, UDP_SEGMENT, set_tos};
use crate::sys::{Call, CallError, CallResult, Errno};

pub fn open_senders(spec: &SendSpec<'_>, obtained: &mut EngineInfo) -> Result<Senders> {
    check_options(spec)?;
    let longest = spec.lengths.iter().copied().max().unwrap_or(1);
    let batch = batch(spec, longest, obtained);
    privileges::raise_limit(Resource::Nofile);
    let (mut lanes, mut all) = (Vec::<Box<dyn Transmit>>::new(), Vec::new());
    for lane in spec.lanes {
        let sockets = lane
            .streams
            .iter()
            .map(|&ports| connect(spec, ports).map_err(|error| explain(spec, error)));
        let sockets = sockets.collect::<Result<Vec<_>>>()?;
        all.extend(sockets.iter().cloned());
        lanes.push(Box::new(SocketSender::new(obtained.engine, sockets, spec.lengths, batch)?));
    }
    let device = spec.network.without_idle_programs(&spec.path.device.link)?;
    if obtained.engine == Engine::Gso {
        all.iter().take(1).try_for_each(|socket| UDP_SEGMENT.set(socket, 0)).map_err(|error| {
            Error::new(format!("this kernel has no UDP GSO ({error})"))
                .remedy("it needs Linux 4.18; mmsg works on any")
        })?;
        describe_segmentation(&device, &mut obtained.setup, &mut obtained.notes);
    }
    obtained.setup.counted_by =
        Some("send calls that succeeded, and no more than the device's tx_packets".into());
    Ok(Senders { lanes, device, sockets: all, _held: None })
}

/// One lane, on sockets that are connected already. The kernel may fragment what they send.
pub fn adopt_senders(
    spec: &SendSpec<'_>,
    sockets: &[Shared],
    obtained: &mut EngineInfo,
) -> Result<Senders> {
    let batch = batch(spec, spec.lengths.iter().copied().max().unwrap_or(1), obtained);
    let reports_drops = if spec.path.destination.is_ipv4() { IP_RECVERR } else { IPV6_RECVERR };
    for socket in sockets {
        reports_drops.set(socket, 1)?;
        socket.set_write_timeout(Some(PATIENCE)).call("SO_SNDTIMEO")?;
    }
    let device = spec.network.without_idle_programs(&spec.path.device.link)?;
    if obtained.engine == Engine::Gso {
        describe_segmentation(&device, &mut obtained.setup, &mut obtained.notes);
    }
    obtained.setup.counted_by = Some("send calls that succeeded".into());
    let lane = SocketSender::new(obtained.engine, sockets.to_vec(), spec.lengths, batch)?;
    Ok(Senders { lanes: vec![Box::new(lane)], device, sockets: sockets.to_vec(), _held: None })
}

fn batch(spec: &SendSpec<'_>, longest: usize, obtained: &mut EngineInfo) -> u32 {
    match obtained.engine {
        Engine::Gso => {
            let most = MAX_SEGMENTS.min((MAX_DATAGRAM / longest).max(1) as u32);
            engine::batch(spec.batch, most, most, obtained)
        }
        Engine::Mmsg => engine::batch(spec.batch, DEFAULT_BATCH, MAX_BATCH, obtained),
        _ => engine::batch(spec.batch, 1, 1, obtained),
    }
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
        ("--queues", spec.queues_matter),
    ];
    match raw_only.iter().find(|(_, given)| *given) {
        Some((flag, _)) => Err(Error::new(format!("a socket cannot honour {flag}"))
            .remedy("leave it out, or use an XDP engine")),
        None => Ok(()),
    }
}

/// Holds the first stream's source port for an XDP sender. `__udp4_lib_err` takes a router's word
/// on the path's MTU only if a socket has the port. If another has it, that does as well.
pub fn hold_source_port(spec: &SendSpec<'_>) -> Option<UdpSocket> {
    let ports = spec.lanes.first()?.streams.first().filter(|_| !spec.path.has_no_destination)?;
    UdpSocket::bind((spec.path.source, ports.source)).ok()
}

/// Says whether anything cuts the large datagrams into packets.
pub fn describe_segmentation(device: &Device, setup: &mut Setup, notes: &mut Vec<Note>) {
    let name = device.name();
    let is_software = device.link.is_loopback || device.link.kind.is_some();
    let (segmented, note) = match device.has_feature("tx-udp-segmentation") {
        false => (Some(true), None),
        true if device.link.is_loopback || device.link.is_kind("veth") => {
            let message = format!(
                "{name} passes each batch on whole, so these are datagrams, not packets, and cannot be ranked beside them"
            );
            (Some(false), Some(Note::new(NoteCode::NotSegmented, message)))
        }
        true if is_software || device.info.name == "virtio_net" => {
            let message = format!(
                "{name} leaves the cutting to a lower layer, so only a receiver can tell whether these became packets"
            );
            (None, Some(Note::new(NoteCode::SegmentationUnknown, message)))
        }
        true => (Some(true), None),
    };
    setup.segmented = segmented;
    notes.retain(|note| {
        ![NoteCode::NotSegmented, NoteCode::SegmentationUnknown].contains(&note.code)
    });
    notes.extend(note);
}

fn connect(spec: &SendSpec<'_>, ports: Ports) -> CallResult<Shared> {
    let (path, options) = (spec.path, &spec.path.options);
    let socket =
        Socket::new(Domain::for_address(path.destination), Type::DGRAM, None).call("socket")?;
    // Without RECVERR, the kernel reports a packet that it dropped as sent.
    if path.destination.is_ipv4() {
        IP_RECVERR.set(&socket, 1)?;
        socket.set_broadcast(options.allow_any_destination).call("SO_BROADCAST")?;
        let set_ttl =
            |ttl: u8| socket.set_ttl_v4(ttl.into()).and(socket.set_multicast_ttl_v4(ttl.into()));
        options.ttl.map(set_ttl).transpose().call("IP_TTL")?;
    } else {
        IPV6_RECVERR.set(&socket, 1)?;
        let set_hops = |ttl: u8| {
            socket.set_unicast_hops_v6(ttl.into()).and(socket.set_multicast_hops_v6(ttl.into()))
        };
        options.ttl.map(set_hops).transpose().call("IPV6_UNICAST_HOPS")?;
    }
    if let Some(dscp) = options.dscp {
        set_tos(&socket, path.destination.is_ipv4(), dscp << 2)?;
    }
    socket.set_write_timeout(Some(PATIENCE)).call("SO_SNDTIMEO")?;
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
    if spec.ports_matter {
        socket.set_reuse_port(true).call("SO_REUSEPORT")?;
    }
    match socket.bind(&with_port(ports.source)) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse && !spec.ports_matter => {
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
