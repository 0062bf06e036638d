//! The engines on ordinary UDP sockets: `send`, `mmsg` and `gso`. They need no privilege.

pub(super) mod connect;
pub(super) mod drops;
pub(super) mod fallback;
pub(super) mod listen;
pub(super) mod receive;
mod send;

use std::sync::Arc;

use socket2::Socket;

use self::drops::SocketDrops;
use self::receive::SocketReceiver;
use self::send::{MAX_DATAGRAM, MAX_SEGMENTS, SocketSender};
use super::kind::Engine;
use super::opened::OpenEngine;
use super::receiver::Receiver;
use super::spec::OpenSpec;
use crate::sys::socket::{UDP_SEGMENT, grow_receive_buffer};
use results::error::{Error, Result};

/// UIO_MAXIOV: the most messages that sendmmsg and recvmmsg take.
const MAX_BATCH: u32 = 1024;
const DEFAULT_BATCH: u32 = 64;

pub(super) fn open(spec: &OpenSpec<'_>, opened: &mut OpenEngine) -> Result<()> {
    // A receiver beside a sender uses the sender's sockets.
    let sockets = match (spec.adopted, &spec.send, &spec.receive) {
        (Some(adopted), ..) => adopted.sockets.clone(),
        (None, Some(send), _) => connect::connect_streams(send)?,
        (None, None, Some(receive)) => listen::bind_for_workers(receive)?,
        (None, None, None) => Vec::new(),
    };
    open_senders(spec, &sockets, opened)?;
    open_receivers(spec, &sockets, opened)
}

/// `sockets` has one socket per stream, in the order of the workers.
fn open_senders(
    spec: &OpenSpec<'_>,
    sockets: &[Arc<Socket>],
    opened: &mut OpenEngine,
) -> Result<()> {
    let Some(send) = &spec.send else { return Ok(()) };
    for socket in spec.adopted.iter().flat_map(|adopted| &adopted.sockets) {
        connect::prepare(socket, send.path.destination.is_ipv4())?;
    }
    let info = &mut opened.info;
    let batch = match info.engine {
        Engine::Gso => {
            let longest = send.lengths.iter().copied().max().unwrap_or(1);
            let most = MAX_SEGMENTS.min((MAX_DATAGRAM / longest).max(1) as u32);
            info.choose_batch(spec.options.batch, most, most)
        }
        Engine::Mmsg => info.choose_batch(spec.options.batch, DEFAULT_BATCH, MAX_BATCH),
        _ => info.choose_batch(spec.options.batch, 1, 1),
    };
    if let (Engine::Gso, Some(socket)) = (info.engine, sockets.first()) {
        UDP_SEGMENT.set(socket, 0).map_err(|error| {
            Error::new(format!("this kernel has no UDP GSO ({error})"))
                .remedy("it needs Linux 4.18; mmsg works on any")
        })?;
    }

    let mut sockets = sockets.iter().cloned();
    for worker in send.workers {
        let own = sockets.by_ref().take(worker.streams.len()).collect();
        let sender = SocketSender::new(info.engine, own, send.lengths, batch, spec.adopted)?;
        opened.senders.push(Box::new(sender));
    }
    info.tx_device = Some(spec.network.without_idle_programs(&send.path.device.link)?);
    info.counted_by("send calls that succeeded, and no more than the device's tx_packets");
    Ok(())
}

fn open_receivers(
    spec: &OpenSpec<'_>,
    sockets: &[Arc<Socket>],
    opened: &mut OpenEngine,
) -> Result<()> {
    let Some(receive) = &spec.receive else { return Ok(()) };
    let info = &mut opened.info;
    let batch = match info.engine {
        Engine::Send => info.choose_batch(spec.options.batch, 1, 1),
        _ => info.choose_batch(spec.options.batch, DEFAULT_BATCH, MAX_BATCH),
    };
    // Requests, and another protocol's packets, each need their own time of arrival.
    let reads_backlog =
        info.engine == Engine::Send && spec.send.is_none() && spec.adopted.is_none();
    let buffers = if reads_backlog { DEFAULT_BATCH } else { batch };
    if let Some(device) = &receive.listen.device {
        info.rx_devices.push(spec.network.without_idle_programs(&device.link)?);
    }
    for socket in sockets {
        if spec.send.is_some() {
            grow_receive_buffer(socket, listen::BUFFER_BYTES)?;
        }
        if spec.options.busy_poll {
            listen::enable_busy_poll(socket, batch)?;
        }
        let mut receiver =
            SocketReceiver::new(info.engine, socket.clone(), buffers).map_err(|error| {
                Error::from(error).remedy("UDP_GRO needs Linux 5.0; mmsg works on any")
            })?;
        if spec.adopted.is_some_and(|adopted| adopted.reads_only_headers) {
            receiver.read_only_headers()?;
        }
        opened.receivers.push(Receiver::Socket(receiver));
        info.setup.socket_buffer_bytes = socket.recv_buffer_size().ok().map(|bytes| bytes as u64);
    }
    info.setup.busy_poll = Some(spec.options.busy_poll);
    info.setup.verifies_checksums = Some(true);
    info.counted_by(match info.engine {
        Engine::Gso => "stamps read from UDP sockets, which count a dropped batch as one drop",
        _ => "stamps read from UDP sockets",
    });
    opened.resources.udp_sockets = SocketDrops::new(sockets);
    Ok(())
}
