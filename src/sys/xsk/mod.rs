//! AF_XDP: a device queue, its memory (the UMEM) and its four rings.
//!
//! ```text
//!            ours                                       the kernel's
//!  send:     free ── stamped ──────▶ TX ring ─────────▶ on its way out
//!             ▲                                              │
//!             └───────────────────── completion ring ◀───────┘
//!
//!  receive:  read ─────────────────▶ fill ring ───────▶ waiting for a packet
//!             ▲                                              │
//!             └───────────────────── RX ring ◀───────────────┘
//! ```
//!
//! The UMEM starts with the frames to send, packed closely, and goes on with whole chunks to receive
//! into. The two halves share nothing else, so each can go to a thread of its own.
#![expect(unsafe_code, reason = "the UMEM is shared with the kernel")]

mod open;
pub mod ring;
pub mod simulated;
mod tx;

use std::fmt::Debug;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::slice;
use std::sync::Arc;

use rustix::net::{RecvFlags, SendFlags};

pub use self::open::{Config, Mode, RxConfig, TxConfig, await_release, open, probe};
use self::ring::{Consumer, Producer};
pub use self::tx::TxQueue;
use super::mapping::Mapping;
use super::socket::{Plain, SocketOption};
use super::{CallResult, Errno};

/// `struct xdp_desc`
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Descriptor {
    pub address: u64,
    pub len: u32,
    pub options: u32,
}

// SAFETY: integers, without padding.
unsafe impl Plain for Descriptor {}

#[derive(Debug, Clone, Copy, Default)]
pub struct Statistics {
    /// No buffer in the fill ring, or no room in the RX ring.
    pub rx_dropped: u64,
    pub invalid_descriptors: u64,
}

/// A bound socket. A clone of it can read the statistics while a worker has the rings.
#[derive(Debug, Clone)]
pub struct Socket {
    fd: Arc<OwnedFd>,
    /// Takes the kernel's place, for a [`simulated`] NIC.
    driver: Option<Arc<dyn SimulatedDriver>>,
}

trait SimulatedDriver: Debug + Send + Sync {
    fn kick(&self) -> Result<(), Errno>;
    fn kick_receive(&self);
}

impl Socket {
    fn new(fd: OwnedFd) -> Self {
        Self { fd: Arc::new(fd), driver: None }
    }

    pub fn statistics(&self) -> CallResult<Statistics> {
        if self.driver.is_some() {
            return Ok(Statistics::default());
        }
        // Older kernels fill in three fields, and count a full ring in the first.
        let option = SocketOption(libc::SOL_XDP, libc::XDP_STATISTICS, "XDP_STATISTICS");
        let [dropped, rx_invalid, tx_invalid, ring_full, ..]: [u64; 6] = option.get(self)?;
        Ok(Statistics {
            rx_dropped: dropped + ring_full,
            invalid_descriptors: rx_invalid + tx_invalid,
        })
    }

    /// Makes the kernel look at the TX ring.
    #[inline]
    pub fn kick(&self) -> Result<(), Errno> {
        match &self.driver {
            None => rustix::net::send(self, &[], SendFlags::DONTWAIT).map(drop),
            Some(driver) => driver.kick(),
        }
    }

    /// Makes the kernel look at the fill ring, and runs NAPI on a socket that prefers busy polling.
    #[inline]
    pub fn kick_receive(&self) -> Result<(), Errno> {
        let Some(driver) = &self.driver else {
            return rustix::net::recv(self, &mut [0; 0], RecvFlags::DONTWAIT).map(drop);
        };
        driver.kick_receive();
        Ok(())
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// What a queue was opened with.
#[derive(Debug, Clone, Copy)]
pub struct QueueInfo {
    pub mode: Mode,
    pub ring_size: u32,
    pub huge_pages: bool,
    /// Where the UMEM is.
    pub numa_node: Option<u32>,
}

pub struct RxQueue {
    pub socket: Socket,
    pub info: QueueInfo,
    umem: Arc<Mapping>,
    ring: Consumer<Descriptor>,
    fill: Producer<u64>,
}

impl RxQueue {
    #[inline]
    pub fn available(&self) -> usize {
        self.ring.available()
    }

    /// Whether the driver ran out of buffers, and has stopped until [`Socket::kick_receive`].
    #[inline]
    pub fn needs_wakeup(&self) -> bool {
        self.fill.needs_wakeup()
    }

    /// Lets `read` see up to `most` frames, then hands their buffers back to the kernel.
    #[inline]
    pub fn receive(&mut self, most: usize, read: impl FnOnce(Frames<'_>)) -> usize {
        let (umem, fill) = (&*self.umem, &mut self.fill);
        self.ring.consume(most, |mut descriptors| {
            let end = |frame: &Descriptor| frame.address as usize + frame.len as usize;
            debug_assert!(descriptors.iter().all(|frame| end(frame) <= umem.size()));
            let umem = umem.pointer::<u8>(0, umem.size()).cast_const();
            descriptors
                .iter()
                .for_each(|descriptor| prefetch(umem.wrapping_add(descriptor.address as usize)));
            read(Frames { umem, descriptors: descriptors.iter() });
            // The fill ring has a slot for every buffer, so this ends.
            while !descriptors.is_empty() {
                let filled = fill.produce(descriptors.len(), |slots| {
                    slots.iter_mut().zip(descriptors).for_each(|(slot, used)| *slot = used.address);
                });
                descriptors = &descriptors[filled..];
            }
        })
    }
}

/// A batch of received frames.
pub struct Frames<'a> {
    umem: *const u8,
    descriptors: slice::Iter<'a, Descriptor>,
}

impl<'a> Iterator for Frames<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        let descriptor = self.descriptors.next()?;
        // SAFETY: the kernel describes a frame within a chunk that we offered, and leaves it alone
        // until it is back on the fill ring, which is after this borrow.
        Some(unsafe {
            slice::from_raw_parts(
                self.umem.add(descriptor.address as usize),
                descriptor.len as usize,
            )
        })
    }
}

/// Whether received frames are fetched into the cache ahead of being read.
pub const PREFETCHES: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));

#[inline(always)]
fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint, and never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}
