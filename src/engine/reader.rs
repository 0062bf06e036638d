//! What a receiving engine hands over: batches of datagrams, and the kernel's counts of drops.

use std::collections::BTreeMap;
use std::ops::Sub;
use std::time::Duration;

use crate::host::net::protocols::ReceiveErrors;
use crate::measure::tally::{Tally, Totals};
use crate::packet::parse::Datagram;
use crate::sys::CallResult;
use abi::stamp::Key;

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
    /// Failed the check of checksums.
    pub bad_checksums: u64,
}

impl RxDrops {
    /// Adds what only the counters of the whole stack tell.
    #[must_use]
    pub fn with_stack(self, stack: ReceiveErrors) -> Self {
        // A socket counts a wrong checksum as a drop too (udp_queue_rcv_one_skb, udp_recvmsg).
        let not_overrun = self.socket_overrun.saturating_sub(stack.no_room).min(stack.checksums);
        let socket_overrun = self.socket_overrun - not_overrun;
        // The stack accepts a packet that failed the XDP program's check if the NIC found it sound.
        let accepted =
            (self.via_stack + socket_overrun).saturating_sub(self.unserved + self.oversize);
        Self {
            overrun: self.overrun - not_overrun,
            socket_overrun,
            bad_checksums: stack.checksums.max(self.bad_checksums.saturating_sub(accepted)),
            ..self
        }
    }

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

#[cfg(test)]
mod tests {
    use super::*;

    /// The overruns and the wrong checksums.
    fn split(drops: RxDrops, checksums: u64, no_room: u64) -> (u64, u64) {
        let drops = drops.with_stack(ReceiveErrors { checksums, no_room });
        (drops.overrun, drops.bad_checksums)
    }

    #[test]
    fn a_sockets_drops_are_overruns_or_wrong_checksums() {
        let dropped = RxDrops { overrun: 100, socket_overrun: 100, ..RxDrops::default() };
        assert_eq!(split(dropped, 0, 100), (100, 0));
        assert_eq!(split(dropped, 100, 0), (0, 100));
        assert_eq!(split(dropped, 30, 70), (70, 30));
        // The stack checks a short datagram before it looks for the socket.
        assert_eq!(split(dropped, 30, 100), (100, 30));
    }

    #[test]
    fn a_packet_that_fails_both_checks_counts_once_and_the_nic_overrules_the_program() {
        let failed = RxDrops { bad_checksums: 100, ..RxDrops::default() };
        assert_eq!(split(failed, 100, 0), (0, 100));
        // A firewall dropped them before the stack's check.
        assert_eq!(split(failed, 0, 0), (0, 100));
        assert_eq!(split(RxDrops { via_stack: 100, ..failed }, 0, 0), (0, 0));
        assert_eq!(split(RxDrops { via_stack: 50, oversize: 50, ..failed }, 0, 0), (0, 100));
    }
}
