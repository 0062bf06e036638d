//! What a receiving engine hands over: batches of datagrams, and the kernel's counts of drops.

use std::collections::BTreeMap;
use std::ops::Sub;
use std::time::Duration;

use crate::measure::tally::{Tally, Totals};
use crate::packet::parse::Datagram;
use crate::packet::stamp::Key;
use crate::sys::CallResult;

/// The longest that an engine blocks, so that its worker notices a request to stop.
pub const IO_TIMEOUT: Duration = Duration::from_millis(20);

/// Takes a batch. The iterator's type is the engine's, so nothing is dispatched per packet.
pub trait Reader {
    fn read<'a>(&mut self, datagrams: impl Iterator<Item = impl Datagram<'a>>);
}

/// Packets that reached this host's port and were not delivered by the engine's rings or sockets.
#[derive(Debug, Clone, Copy, Default)]
pub struct RxDrops {
    /// Dropped by a full ring or socket.
    pub overrun: u64,
    /// Passed to the stack for having no stamp.
    pub foreign: u64,
    /// Passed to the stack, because their queue has no AF_XDP socket.
    pub unserved: u64,
    /// Passed to the stack for being longer than a buffer.
    pub oversize: u64,
    /// Received from the stack, by the fallback sockets.
    pub via_stack: u64,
    /// The part of `overrun` that UDP sockets dropped. AF_XDP rings dropped the rest.
    pub socket_overrun: u64,
    /// Taken from a ring, and found to have a wrong checksum.
    pub bad_checksums: u64,
}

impl RxDrops {
    /// Test packets that the XDP program left to the stack, and that no socket of ours got.
    pub fn lost_to_stack(&self) -> u64 {
        (self.unserved + self.oversize).saturating_sub(self.via_stack + self.socket_overrun)
    }
}

impl Sub for RxDrops {
    type Output = Self;

    fn sub(self, before: Self) -> Self {
        Self {
            overrun: self.overrun - before.overrun,
            foreign: self.foreign - before.foreign,
            unserved: self.unserved - before.unserved,
            oversize: self.oversize - before.oversize,
            via_stack: self.via_stack - before.via_stack,
            socket_overrun: self.socket_overrun - before.socket_overrun,
            bad_checksums: self.bad_checksums - before.bad_checksums,
        }
    }
}

/// Reads the kernel's counters, from any thread, while the workers have the receivers.
pub trait DropCounters: Send + Sync {
    fn read(&self) -> CallResult<RxDrops>;
}

/// An engine that counts in the kernel. A run is its stamps' key with stream 0, and `None` is all.
pub trait KernelCount: Send + Sync {
    fn begin(&self, run: Option<Key>, limit: Option<u64>) -> CallResult<()>;
    fn totals(&self, run: Option<Key>) -> CallResult<BTreeMap<u32, Totals>>;
    fn end(&self, run: Option<Key>) -> CallResult<Vec<KernelTally>>;
}

/// What one CPU has counted.
pub struct KernelTally {
    pub cpu: u32,
    pub tally: Tally,
    /// The time in our own program, from a sample of the packets.
    pub program_ns: f64,
}
