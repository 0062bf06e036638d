//! What every sending engine does.

use std::ops::Sub;

use crate::packet::payload::Header;
use crate::sys::CallResult;

/// Consecutive packets of one stream and one length. A burst never spans the 32-bit wrap of the
/// sequence number.
#[derive(Debug, Clone, Copy)]
pub struct Burst {
    /// Index into the worker's streams.
    pub stream: usize,
    /// Index into the lengths.
    pub size: usize,
    pub first: Header,
    pub count: u32,
}

impl Burst {
    /// Without its first `packets`.
    #[must_use]
    pub fn after(&self, packets: u32) -> Self {
        Self { first: self.first.after(packets), count: self.count - packets, ..*self }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Sent {
    /// Accepted by the device.
    pub packets: u64,
    pub bytes: u64,
    pub dropped: u64,
    /// The part of `dropped` that may have left all the same.
    pub maybe_sent: u64,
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
            maybe_sent: self.maybe_sent - before.maybe_sent,
            syscalls: self.syscalls - before.syscalls,
            rejections: self.rejections - before.rejections,
        }
    }
}

pub trait Transmit: Send {
    /// Takes the first packets of `burst` and returns how many: none while the device is busy.
    /// Each packet taken is later counted as sent or as dropped.
    fn send(&mut self, burst: &Burst) -> CallResult<u32>;

    /// Kicks the device and collects completions. Cheap when nothing is in flight.
    fn flush(&mut self) -> CallResult<()> {
        Ok(())
    }

    /// How much is still on its way to the device, in any unit. It may take a system call.
    fn in_flight(&self) -> CallResult<u64> {
        Ok(0)
    }

    /// The totals since the engine was opened.
    fn sent(&self) -> Sent;

    /// The most packets that one call takes.
    fn batch(&self) -> u32;

    /// The most packets that [`Self::send`] takes, in as many calls as that needs.
    fn longest_burst(&self) -> u32 {
        self.batch()
    }
}
