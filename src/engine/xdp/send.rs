//! Sending through an AF_XDP queue.
//!
//! A completed frame has not always left. In copy mode a kick that returns EBUSY has dropped one
//! frame and completes it all the same, so sent = completed − EBUSY.

use std::ops::Range;

use crate::engine::sending::{Burst, Sent, Transmit};
use crate::packet::frame::{HEAD_LEN, Ports, Template};
use crate::sys::xsk::{Descriptor, Mode, TxQueue};
use crate::sys::{CallError, CallResult, Errno};

/// The frames that one kick sends in copy mode, unless XDP_MAX_TX_SKB_BUDGET says more.
const DEFAULT_BUDGET: u32 = 32;

/// The frames of one length.
struct Pool {
    template: Template,
    addresses: Range<u64>,
    frames: usize,
    /// Completions come in any order. Taking the latest first keeps the working set small.
    free: Vec<u64>,
    submitted: u64,
    dropped: u64,
}

impl Pool {
    fn in_flight(&self) -> u64 {
        (self.frames - self.free.len()) as u64
    }
}

pub struct XdpSender {
    queue: TxQueue,
    pools: Vec<Pool>,
    streams: Vec<Ports>,
    batch: u32,
    busy_poll: bool,
    /// In copy mode, the pool whose frames are still in the TX ring. Never two at once, so that a
    /// drop is booked to the right length.
    backlog: Option<usize>,
    syscalls: u64,
}

impl XdpSender {
    /// The distance between frames. A power of two keeps each within its chunk.
    pub fn stride(template: &Template) -> usize {
        template.bytes.len().next_power_of_two()
    }

    /// Builds as many frames of each template as the queue has room for.
    pub fn new(
        mut queue: TxQueue,
        templates: &[Template],
        streams: Vec<Ports>,
        batch: u32,
        busy_poll: bool,
    ) -> Self {
        let widest = templates.iter().map(Self::stride).max().unwrap_or(1);
        let memory = queue.frames.bytes();
        let frames = (queue.grants.ring_size as usize).min(memory.len() / widest) / templates.len();
        let pool = |(index, template): (usize, &Template)| {
            let (start, stride) = (index * frames * widest, Self::stride(template));
            let addresses = start..start + frames * stride;
            for frame in memory[addresses.clone()].chunks_exact_mut(stride) {
                frame[..template.bytes.len()].copy_from_slice(&template.bytes);
            }
            let addresses = addresses.start as u64..addresses.end as u64;
            let free = addresses.clone().step_by(stride).collect();
            Pool { template: template.clone(), addresses, frames, free, submitted: 0, dropped: 0 }
        };
        let pools = templates.iter().enumerate().map(pool).collect();
        Self { queue, pools, streams, batch, busy_poll, backlog: None, syscalls: 0 }
    }

    pub fn frames(&self) -> u32 {
        self.pools.iter().map(|pool| pool.frames as u32).sum()
    }

    #[inline]
    fn submit<const WIDE: bool>(&mut self, burst: &Burst) -> usize {
        let pool = &mut self.pools[burst.size];
        let memory = self.queue.frames.bytes();
        let heads = &mut memory[pool.template.udp_offset..];
        let len = pool.template.bytes.len() as u32;
        let mut stamper = pool.template.stamper(self.streams[burst.stream], burst.first);
        let free = &pool.free;
        let count = self.queue.ring.produce(free.len().min(burst.count as usize), |slots| {
            let addresses = &free[free.len() - slots.len()..];
            for (slot, &address) in slots.iter_mut().zip(addresses) {
                let start = address as u32 as usize; // so narrow that adding to it needs no overflow check
                if let Ok(head) = (&mut heads[start..start + HEAD_LEN]).try_into() {
                    stamper.stamp_and_step::<WIDE>(head);
                }
                *slot = Descriptor { address, len, options: 0 };
            }
        });
        pool.free.truncate(pool.free.len() - count);
        pool.submitted += count as u64;
        count
    }

    #[inline]
    fn reap(&mut self) {
        let pools = self.pools.as_mut_slice();
        let mut recycle = |addresses: &[u64]| match pools {
            [only] => only.free.extend_from_slice(addresses),
            _ => {
                for pool in &mut *pools {
                    pool.free.extend(
                        addresses.iter().filter(|address| pool.addresses.contains(address)),
                    );
                }
            }
        };
        while self.queue.completions.consume(usize::MAX, &mut recycle) > 0 {}
    }

    /// Kicks until the ring is empty or the driver stays busy.
    fn drain_backlog(&mut self) -> CallResult<()> {
        let mut retries = self.batch / self.queue.budget.unwrap_or(DEFAULT_BUDGET);
        while let Some(pool) = self.backlog {
            self.syscalls += 1;
            match self.queue.socket.kick() {
                Ok(()) => self.backlog = None,
                Err(Errno::BUSY) => self.pools[pool].dropped += 1,
                Err(Errno::AGAIN | Errno::NOBUFS | Errno::INTR) if retries == 0 => break,
                Err(Errno::AGAIN | Errno::NOBUFS | Errno::INTR) => retries -= 1,
                Err(errno) => return Err(CallError { call: "sendto(AF_XDP)", errno }),
            }
        }
        Ok(())
    }

    fn wake_driver(&mut self) -> CallResult<()> {
        let is_needed = self.busy_poll || self.queue.ring.needs_wakeup();
        if !is_needed || self.pools.iter().all(|pool| pool.in_flight() == 0) {
            return Ok(());
        }
        self.syscalls += 1;
        match self.queue.socket.kick() {
            Ok(()) | Err(Errno::AGAIN | Errno::BUSY | Errno::NOBUFS | Errno::INTR) => Ok(()),
            Err(errno) => Err(CallError { call: "sendto(AF_XDP)", errno }),
        }
    }

    #[inline]
    fn offer<const WIDE: bool>(&mut self, burst: &Burst) -> CallResult<u32> {
        let count = if self.backlog.is_none() { self.submit::<WIDE>(burst) } else { 0 };
        if count > 0 && self.queue.grants.mode == Mode::Copy {
            self.backlog = Some(burst.size);
        }
        self.flush()?;
        Ok(count as u32)
    }
}

impl Transmit for XdpSender {
    fn send(&mut self, burst: &Burst) -> CallResult<u32> {
        self.offer::<false>(burst)
    }

    fn send_wide(&mut self, burst: &Burst) -> CallResult<u32> {
        self.offer::<true>(burst)
    }

    fn flush(&mut self) -> CallResult<()> {
        let kicked = match self.queue.grants.mode {
            Mode::Copy => self.drain_backlog(),
            Mode::ZeroCopy => self.wake_driver(),
        };
        self.reap();
        kicked
    }

    fn in_flight(&self) -> CallResult<u64> {
        // Some kernels complete an invalid descriptor, which would then pass for sent.
        if self.queue.socket.statistics()?.invalid_descriptors > 0 {
            return Err(CallError { call: "a TX descriptor", errno: Errno::INVAL });
        }
        Ok(self.pools.iter().map(Pool::in_flight).sum())
    }

    fn sent(&self) -> Sent {
        let mut sent = Sent { syscalls: self.syscalls, ..Sent::default() };
        for pool in &self.pools {
            let packets = (pool.submitted - pool.in_flight()).saturating_sub(pool.dropped);
            sent.packets += packets;
            sent.bytes += packets * pool.template.payload_len as u64;
            sent.dropped += pool.dropped;
        }
        sent
    }

    fn batch(&self) -> u32 {
        self.batch
    }
}
