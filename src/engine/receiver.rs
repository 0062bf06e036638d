//! One source of received batches: a UDP socket, an AF_XDP queue, or the fallback sockets.

use std::os::fd::{AsFd, BorrowedFd};

use super::reader::Reader;
use super::socket::fallback::FallbackReceiver;
use super::socket::receive::SocketReceiver;
use super::xdp::receive::XdpReceiver;
use crate::sys::CallResult;

/// An enum rather than a trait object, so that each reader's loop is compiled for each engine.
pub enum Receiver {
    Socket(SocketReceiver),
    Xdp(XdpReceiver),
    Fallback(FallbackReceiver),
}

impl Receiver {
    /// Whether a batch is ready. With `wait`, blocks up to [`super::reader::IO_TIMEOUT`].
    #[inline]
    pub fn fetch(&mut self, wait: bool) -> CallResult<bool> {
        match self {
            Self::Socket(socket) => socket.fetch(wait),
            Self::Xdp(xdp) => xdp.fetch(wait),
            Self::Fallback(fallback) => fallback.fetch(wait),
        }
    }

    /// Hands over the batch that [`Self::fetch`] found.
    #[inline]
    pub fn deliver(&mut self, reader: &mut impl Reader) {
        match self {
            Self::Socket(socket) => reader.read(socket.take()),
            Self::Xdp(xdp) => xdp.deliver(reader),
            Self::Fallback(fallback) => fallback.deliver(reader),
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

impl AsFd for Receiver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Socket(socket) => socket.socket.as_fd(),
            Self::Xdp(xdp) => xdp.queue.socket.as_fd(),
            Self::Fallback(fallback) => fallback.as_fd(),
        }
    }
}
