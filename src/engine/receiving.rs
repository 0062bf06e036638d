//! What every receiving engine does, and opening one.

use std::net::IpAddr;
use std::ops::Sub;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use super::socket::{self, FallbackReceiver, SocketReceiver};
use super::xdp::{self, SpareQueues, XdpReceiver};
use super::{Engine, EngineInfo};
use crate::error::{Error, Result};
use crate::host::device::Device;
use crate::host::network::Network;
use crate::packet::frame::Ports;
use crate::sys::CallResult;
use crate::sys::xsk::Mode;

/// How long a receiver waits for a packet before its worker looks up.
pub const PATIENCE: Duration = Duration::from_millis(20);

/// Takes a batch of UDP payloads. The iterator's type is the engine's, so nothing is dispatched per packet.
pub trait Reader {
    fn read<'a>(&mut self, payloads: impl Iterator<Item = &'a [u8]>);
}

/// A [`Reader`] of payloads that do not name their stream.
pub trait PortReader {
    fn read<'a>(&mut self, datagrams: impl Iterator<Item = (Ports, &'a [u8])>);
}

pub enum Receiver {
    Socket(SocketReceiver),
    Xdp(XdpReceiver),
    Fallback(FallbackReceiver),
}

impl Receiver {
    /// Whether a batch is ready. With `wait`, blocks up to [`PATIENCE`] for one.
    #[inline]
    pub fn fetch(&mut self, wait: bool) -> CallResult<bool> {
        match self {
            Self::Socket(socket) => socket.fetch(wait),
            Self::Xdp(xdp) => xdp.fetch(wait),
            Self::Fallback(fallback) => fallback.fetch(),
        }
    }

    /// Hands over the batch that [`Self::fetch`] found.
    #[inline]
    pub fn deliver(&mut self, reader: &mut impl Reader) {
        match self {
            Self::Socket(socket) => socket.deliver(reader),
            Self::Xdp(xdp) => xdp.deliver(reader),
            Self::Fallback(fallback) => deliver_fallback(fallback, reader),
        }
    }

    /// As [`Self::deliver`]. A socket knows the ports only if it is connected.
    #[inline]
    pub fn deliver_with_ports(&mut self, reader: &mut impl PortReader) {
        match self {
            Self::Socket(socket) => reader.read(socket.take()),
            Self::Xdp(xdp) => xdp.deliver_with_ports(reader),
            Self::Fallback(fallback) => reader.read(fallback.take()),
        }
    }

    pub fn syscalls(&self) -> u64 {
        match self {
            Self::Socket(socket) => socket.syscalls,
            Self::Xdp(xdp) => xdp.syscalls,
            Self::Fallback(fallback) => fallback.syscalls(),
        }
    }

    /// The device queue that it serves.
    pub fn queue(&self) -> Option<u32> {
        match self {
            Self::Socket(_) | Self::Fallback(_) => None,
            Self::Xdp(xdp) => Some(xdp.queue_id),
        }
    }
}

/// Out of line, so that the other engines' loops keep their registers.
#[cold]
#[inline(never)]
fn deliver_fallback(fallback: &mut FallbackReceiver, reader: &mut impl Reader) {
    reader.read(fallback.take().map(|(_, payload)| payload));
}

impl AsFd for Receiver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Socket(socket) => socket.socket.as_fd(),
            Self::Xdp(xdp) => xdp.queue.socket.as_fd(),
            Self::Fallback(fallback) => fallback.as_fd(),
        }
    }
}

/// Packets that reached this host's port, and not its workers by the engine's own way.
#[derive(Debug, Clone, Copy, Default)]
pub struct Missed {
    /// No room in a ring or a socket.
    pub overrun: u64,
    /// Without a stamp, so left to the stack.
    pub foreign: u64,
    /// On a queue without a socket.
    pub unserved: u64,
    /// Longer than a buffer.
    pub oversize: u64,
    /// Received all the same, by the fallback sockets.
    pub via_stack: u64,
    /// The part of `overrun` that those sockets dropped.
    pub fallback_overrun: u64,
}

impl Missed {
    /// Test packets that the XDP program left to the stack, and that no socket of ours got.
    pub fn lost_to_stack(&self) -> u64 {
        (self.unserved + self.oversize).saturating_sub(self.via_stack + self.fallback_overrun)
    }
}

impl Sub for Missed {
    type Output = Self;

    fn sub(self, before: Self) -> Self {
        Self {
            overrun: self.overrun - before.overrun,
            foreign: self.foreign - before.foreign,
            unserved: self.unserved - before.unserved,
            oversize: self.oversize - before.oversize,
            via_stack: self.via_stack - before.via_stack,
            fallback_overrun: self.fallback_overrun - before.fallback_overrun,
        }
    }
}

/// Reads the kernel's counters while the workers have the receivers.
pub trait Meter: Send + Sync {
    fn read(&self) -> CallResult<Missed>;
}

pub struct ReceiveSpec<'a> {
    pub network: &'a Arc<Network>,
    /// `None` listens on every interface, which only sockets can.
    pub device: Option<&'a Device>,
    /// For sockets. `None` is every address of both IP versions.
    pub address: Option<IpAddr>,
    /// Sockets, too, take only what arrives on the device.
    pub only_on_device: bool,
    /// The host has joined multicast groups for it.
    pub takes_multicast: bool,
    pub ports: &'a [u16],
    /// `None` is every queue.
    pub queues: Option<&'a [u32]>,
    pub workers: usize,
    /// The longest payload, where it is known.
    pub longest: Option<usize>,
    pub batch: Option<u32>,
    pub busy_poll: bool,
    /// A sender of ours will want the same queues or ports.
    pub shared_with_sender: bool,
}

pub struct Receivers {
    pub all: Vec<Receiver>,
    /// With AF_XDP, for what reaches the stack.
    pub fallback: Option<Receiver>,
    pub spare: SpareQueues,
    /// Also keeps the programs attached, and so has to outlive all of the above.
    pub meter: Box<dyn Meter>,
    /// The devices that the packets arrive on.
    pub devices: Vec<Device>,
}

pub fn open(wish: Option<Engine>, spec: &ReceiveSpec<'_>) -> Result<(Receivers, EngineInfo)> {
    let (receivers, mut obtained) = super::select(spec.network, wish, |obtained| {
        spec.network.enter(|| match obtained.engine {
            Engine::Send | Engine::Mmsg | Engine::Gso => socket::open_receivers(spec, obtained),
            Engine::XdpCopy => xdp::open_receivers(spec, Mode::Copy, obtained),
            Engine::XdpZerocopy => xdp::open_receivers(spec, Mode::ZeroCopy, obtained),
            Engine::XdpLive => {
                Err(Error::usage("it only sends").remedy("receive with another engine"))
            }
        })
    })?;
    let names: Vec<_> = receivers.devices.iter().map(Device::name).collect();
    obtained.setup.iface = (!names.is_empty()).then(|| names.join(","));
    Ok((receivers, obtained))
}
