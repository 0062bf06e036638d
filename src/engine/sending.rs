//! What every sending engine does, and opening one.

use std::ops::Sub;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use super::socket::describe_segmentation;
use super::xdp::SpareQueues;
use super::{Engine, EngineInfo, socket, xdp};
use crate::error::Result;
use crate::host::device::Device;
use crate::host::network::Network;
use crate::host::path::Path;
use crate::packet::frame::Ports;
use crate::packet::stamp::Stamp;
use crate::record::Setup;
use crate::sys::xsk::Mode;
use crate::sys::{CallError, CallResult, Errno};

/// Consecutive packets of one stream and one length. They never span the wrap of the sequence number.
#[derive(Debug, Clone, Copy)]
pub struct Burst {
    /// Index into the lane's streams.
    pub stream: usize,
    /// Index into the lengths.
    pub size: usize,
    pub first: Stamp,
    pub count: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sent {
    /// Accepted by the device.
    pub packets: u64,
    pub bytes: u64,
    pub dropped: u64,
    pub syscalls: u64,
    /// ICMP errors that came back.
    pub rejections: u64,
}

impl Sub for Sent {
    type Output = Self;

    fn sub(self, before: Self) -> Self {
        Self {
            packets: self.packets.saturating_sub(before.packets),
            bytes: self.bytes.saturating_sub(before.bytes),
            dropped: self.dropped - before.dropped,
            syscalls: self.syscalls - before.syscalls,
            rejections: self.rejections - before.rejections,
        }
    }
}

pub trait Transmit: Send {
    /// Takes the first packets of `burst` and returns how many: none while the device is busy.
    /// Each packet taken ends up as sent or as dropped.
    fn send(&mut self, burst: &Burst) -> CallResult<u32>;

    /// As [`Self::send`], but the stamp's last word counts: see [`Stamp::step`].
    fn send_wide(&mut self, _: &Burst) -> CallResult<u32> {
        Err(CallError { call: "sending with a 64-bit counter", errno: Errno::OPNOTSUPP })
    }

    /// Moves along what was taken earlier. Cheap when there is nothing.
    fn flush(&mut self) -> CallResult<()> {
        Ok(())
    }

    /// How much is still on its way to the device, in any unit. Asked only at the end.
    fn in_flight(&self) -> CallResult<u64> {
        Ok(0)
    }

    /// Since the engine was opened.
    fn sent(&self) -> Sent;

    /// The most packets that one call takes.
    fn batch(&self) -> u32;
}

/// One worker's share of the sending.
#[derive(Debug, Clone)]
pub struct Lane {
    pub cpu: u32,
    pub queue: u32,
    pub streams: Vec<Ports>,
}

pub struct SendSpec<'a> {
    pub network: &'a Arc<Network>,
    pub path: &'a Path,
    pub lanes: &'a [Lane],
    pub lengths: &'a [usize],
    pub batch: Option<u32>,
    pub busy_poll: bool,
    /// The user chose the lanes' queues, which only AF_XDP can honour.
    pub queues_matter: bool,
    /// The streams' source ports were agreed with a peer, so no others will do.
    pub ports_matter: bool,
    /// The sending halves of queues that a receiver of ours holds.
    pub spare: Option<&'a SpareQueues>,
}

pub struct Senders {
    pub lanes: Vec<Box<dyn Transmit>>,
    /// The device that takes the packets.
    pub device: Device,
    /// The UDP sockets of a socket engine, on which replies arrive.
    pub sockets: Vec<socket::Shared>,
    /// What has to outlive the lanes, such as an attached program.
    pub(super) _held: Option<Box<dyn Send>>,
}

impl Senders {
    pub(super) fn describe(&self, path: &Path, setup: &mut Setup) {
        setup.iface = Some(self.device.name().to_owned());
        setup.source = Some(path.source.to_string());
        setup.destination = Some(path.destination.to_string());
        setup.destination_mac = path.next_hop.map(|mac| mac.to_string());
    }
}

pub fn open(wish: Option<Engine>, spec: &SendSpec<'_>) -> Result<(Senders, EngineInfo)> {
    let (senders, mut obtained) = super::select(spec.network, wish, |obtained| {
        spec.network.enter(|| match obtained.engine {
            Engine::Send | Engine::Mmsg | Engine::Gso => socket::open_senders(spec, obtained),
            Engine::XdpCopy => xdp::open_senders(spec, Mode::Copy, obtained),
            Engine::XdpZerocopy => xdp::open_senders(spec, Mode::ZeroCopy, obtained),
            Engine::XdpLive => xdp::open_live(spec, obtained),
        })
    })?;
    senders.describe(spec.path, &mut obtained.setup);
    Ok((senders, obtained))
}
