//! A bound AF_XDP socket: its wake-up calls and its statistics.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::net::{RecvFlags, SendFlags};

use crate::sys::socket::option;
use crate::sys::{CallResult, Errno};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Copy,
    ZeroCopy,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Statistics {
    /// Packets dropped because the fill ring was empty or the RX ring was full.
    pub rx_dropped: u64,
    pub invalid_descriptors: u64,
}

/// A bound socket. A clone of it can read the statistics while a worker has the rings.
#[derive(Clone)]
pub struct Socket {
    fd: Arc<OwnedFd>,
    /// Replaces the system calls when the NIC is simulated.
    driver: Option<Arc<dyn SimulatedDriver>>,
}

pub(super) trait SimulatedDriver: Send + Sync {
    fn kick(&self) -> Result<(), Errno>;
    fn kick_receive(&self);
}

impl Socket {
    pub(super) fn new(fd: OwnedFd, driver: Option<Arc<dyn SimulatedDriver>>) -> Self {
        Self { fd: Arc::new(fd), driver }
    }

    pub fn statistics(&self) -> CallResult<Statistics> {
        if self.driver.is_some() {
            return Ok(Statistics::default());
        }
        // SAFETY: the structure holds only integers.
        let (raw, _): (libc::xdp_statistics, _) =
            unsafe { option!(SOL_XDP, XDP_STATISTICS).get_raw(self) }?;
        // Before Linux 5.9 there is no `rx_ring_full`, and `rx_dropped` includes those drops.
        Ok(Statistics {
            rx_dropped: raw.rx_dropped + raw.rx_ring_full,
            invalid_descriptors: raw.rx_invalid_descs + raw.tx_invalid_descs,
        })
    }

    /// Wakes the kernel to process the TX ring.
    #[inline]
    pub fn kick(&self) -> Result<(), Errno> {
        match &self.driver {
            None => rustix::net::send(self, &[], SendFlags::DONTWAIT).map(drop),
            Some(driver) => driver.kick(),
        }
    }

    /// Wakes the driver to take buffers from the fill ring. With busy polling, this also runs NAPI.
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
    /// The NUMA node that holds the UMEM.
    pub numa_node: Option<u32>,
}
