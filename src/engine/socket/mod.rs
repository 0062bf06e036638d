//! The engines on ordinary UDP sockets: `send`, `mmsg` and `gso`. They need no privilege.

pub(super) mod connect;
mod drops;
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
use super::spec::{OpenSpec, ReceiveSpec, SendSpec};
use crate::sys::socket::{UDP_SEGMENT, grow_receive_buffer};
use results::error::{Error, Result};

/// UIO_MAXIOV: the most messages that sendmmsg and recvmmsg take.
const MAX_BATCH: u32 = 1024;
const DEFAULT_BATCH: u32 = 64;

pub(super) fn open(spec: &OpenSpec<'_>, opened: &mut OpenEngine) -> Result<()> {
    let mut sockets = spec.adopted.map(|adopted| adopted.sockets.clone());
    if let Some(send) = &spec.send {
        let connected = match sockets {
            Some(adopted) => connect::prepare_adopted(send, adopted)?,
            None => connect::connect_streams(send)?,
        };
        open_senders(spec, send, &connected, opened)?;
        if spec.receive.is_some() {
            for socket in &connected {
                grow_receive_buffer(socket, listen::BUFFER_BYTES)?;
            }
        }
        sockets = Some(connected);
    }
    if let Some(receive) = &spec.receive {
        let sockets = sockets.map_or_else(|| listen::bind_for_workers(receive), Ok)?;
        open_receivers(spec, receive, sockets, opened)?;
    }
    Ok(())
}

/// `sockets` has one socket per stream, in the order of the workers.
fn open_senders(
    spec: &OpenSpec<'_>,
    send: &SendSpec<'_>,
    sockets: &[Arc<Socket>],
    opened: &mut OpenEngine,
) -> Result<()> {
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
        let mut sender = SocketSender::new(info.engine, own, send.lengths, batch)?;
        // Another protocol has no way to report our drops, and would take a skipped number for
        // loss.
        sender.retries_drops = spec.adopted.is_some();
        if let Some(pattern) = spec.adopted.and_then(|adopted| adopted.pattern) {
            sender.fill(pattern);
        }
        opened.senders.push(Box::new(sender));
    }
    info.tx_device = Some(spec.network.without_idle_programs(&send.path.device.link)?);
    info.counted_by("send calls that succeeded, and no more than the device's tx_packets");
    Ok(())
}

fn open_receivers(
    spec: &OpenSpec<'_>,
    receive: &ReceiveSpec<'_>,
    sockets: Vec<Arc<Socket>>,
    opened: &mut OpenEngine,
) -> Result<()> {
    let info = &mut opened.info;
    let batch = match info.engine {
        Engine::Send => info.choose_batch(spec.options.batch, 1, 1),
        _ => info.choose_batch(spec.options.batch, DEFAULT_BATCH, MAX_BATCH),
    };
    if let Some(device) = &receive.listen.device {
        info.rx_devices.push(spec.network.without_idle_programs(&device.link)?);
    }
    for socket in &sockets {
        if spec.options.busy_poll {
            listen::enable_busy_poll(socket, batch)?;
        }
        let mut receiver =
            SocketReceiver::new(info.engine, socket.clone(), batch).map_err(|error| {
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
    opened.resources.drop_counters = Some(Box::new(SocketDrops::new(sockets)));
    Ok(())
}
