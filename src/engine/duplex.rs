//! Both halves of one flow, for one worker that sends and receives.

use super::receiving::{Meter, ReceiveSpec, Receiver, Receivers};
use super::sending::{SendSpec, Senders};
use super::socket::{self, SocketReceiver};
use super::{Engine, EngineInfo, xdp};
use crate::error::{Error, Result};
use crate::sys::socket::{grow_receive_buffer, prefer_busy_poll};
use crate::sys::xsk::Mode;

pub struct Duplex {
    /// With AF_XDP, one for each queue, as an answer may come on any.
    pub receivers: Vec<Receiver>,
    pub fallback: Option<Receiver>,
    pub senders: Senders,
    /// Keeps the receive program attached.
    pub meter: Option<Box<dyn Meter>>,
}

/// Opens `spec`'s one lane, and receivers for the source port of its one stream.
pub fn open(wish: Option<Engine>, spec: &SendSpec<'_>) -> Result<(Duplex, EngineInfo)> {
    let (duplex, mut obtained) =
        super::select(spec.network, wish, |obtained| match obtained.engine {
            Engine::Send | Engine::Mmsg => on_socket(spec, obtained),
            Engine::XdpCopy => on_queues(spec, Mode::Copy, obtained),
            Engine::XdpZerocopy => on_queues(spec, Mode::ZeroCopy, obtained),
            Engine::Gso | Engine::XdpLive => Err(Error::usage("it sends only in bulk")
                .remedy("use send, mmsg, xdp-copy or xdp-zerocopy")),
        })?;
    duplex.senders.describe(spec.path, &mut obtained.setup);
    Ok((duplex, obtained))
}

fn on_socket(spec: &SendSpec<'_>, obtained: &mut EngineInfo) -> Result<Duplex> {
    const BUFFER_BYTES: i32 = 4 << 20;
    let senders = socket::open_senders(spec, obtained)?;
    let mut receivers = Vec::new();
    for socket in &senders.sockets {
        grow_receive_buffer(socket, BUFFER_BYTES)?;
        if spec.busy_poll {
            prefer_busy_poll(socket, 8).map_err(xdp::busy_poll_refused)?;
        }
        receivers.push(Receiver::Socket(SocketReceiver::new(
            obtained.engine,
            socket.clone(),
            obtained.setup.batch.unwrap_or(1),
        )?));
    }
    obtained.setup.counted_by =
        Some("send calls that succeeded, and stamps read from the same socket".into());
    Ok(Duplex { senders, receivers, fallback: None, meter: None })
}

fn on_queues(spec: &SendSpec<'_>, mode: Mode, obtained: &mut EngineInfo) -> Result<Duplex> {
    let ports: Vec<u16> =
        spec.lanes.iter().flat_map(|lane| &lane.streams).map(|ports| ports.source).collect();
    let listening = ReceiveSpec {
        network: spec.network,
        device: Some(&spec.path.ingress),
        address: None,
        only_on_device: false,
        takes_multicast: false,
        ports: &ports,
        queues: None,
        workers: 1,
        longest: spec.lengths.iter().copied().max(),
        batch: spec.batch,
        busy_poll: spec.busy_poll,
        shared_with_sender: true,
    };
    let receivers = xdp::open_receivers(&listening, mode, obtained)?;
    let senders =
        xdp::open_senders(&SendSpec { spare: Some(&receivers.spare), ..*spec }, mode, obtained)?;
    let Receivers { all, fallback, meter, .. } = receivers;
    Ok(Duplex { senders, receivers: all, fallback, meter: Some(meter) })
}
