//! Sending through an AF_XDP queue.
//!
//! A completed frame has not always left. In copy mode a kick that returns EBUSY has dropped one
//! frame and completes it all the same, so sent = completed − EBUSY.

use crate::engine::transmit::{Burst, Sent, Transmit};
use crate::packet::flow_stamper::{BEFORE_UDP, FlowCursor};
use crate::packet::frame::{Ports, Template};
use crate::sys::xsk::{Mode, TxQueue};
use crate::sys::{CallError, CallResult, Errno, simd, stopwatch};

/// The frames that one kick sends in copy mode, unless XDP_MAX_TX_SKB_BUDGET says more.
const DEFAULT_BUDGET: u32 = 32;

/// The packets of one length, whose frames are the queue's pool of the same index.
struct Pool {
    template: Template,
    /// The header's head, if the frames all have that and their ports already.
    head: Option<u64>,
    submitted: u64,
    dropped: u64,
}

pub struct XdpSender {
    /// With this, the templates have no addresses.
    pub flows: Option<FlowCursor>,
    queue: TxQueue,
    pools: Vec<Pool>,
    streams: Vec<Ports>,
    batch: u32,
    busy_poll: bool,
    /// In copy mode, the pool whose frames are still in the TX ring. Never two at once, so that a
    /// drop is attributed to the right length.
    backlog: Option<usize>,
    syscalls: u64,
}

impl XdpSender {
    /// `queue` has a pool for each template.
    pub fn new(
        queue: TxQueue,
        templates: &[Template],
        streams: Vec<Ports>,
        batch: u32,
        busy_poll: bool,
    ) -> Self {
        let pool = |template| Pool { template, head: None, submitted: 0, dropped: 0 };
        let pools = templates.iter().cloned().map(pool).collect();
        Self { flows: None, queue, pools, streams, batch, busy_poll, backlog: None, syscalls: 0 }
    }

    #[inline]
    fn submit(&mut self, burst: &Burst) -> usize {
        let pool = &mut self.pools[burst.size];
        let mut stamper = pool.template.stamper(self.streams[burst.stream], burst.first);
        let offset = pool.template.udp_offset;
        let head = Some(burst.first.head);
        if pool.head != head {
            pool.head = None;
            if self.streams.len() == 1
                && burst.first.is_head_fixed
                && self.queue.in_flight(burst.size) == 0
            {
                self.queue.rewrite(burst.size, offset, |udp| stamper.write_stream(udp));
                pool.head = head;
            }
        }
        let most = burst.count as usize;
        let count = if pool.head == head && burst.count <= stamper.restampable() {
            self.queue.submit(burst.size, most, offset, |udp| stamper.restamp(udp))
        } else {
            self.queue.submit(burst.size, most, offset, |udp| stamper.stamp(udp))
        };
        pool.submitted += count as u64;
        count
    }

    /// Out of line, so that the loop for one flow keeps its registers.
    #[inline(never)]
    fn submit_flows<const IS_IPV4: bool>(&mut self, burst: &Burst) -> usize {
        let Self { flows: Some(flows), queue, pools, .. } = self else { return 0 };
        let pool = &mut pools[burst.size];
        let offset = pool.template.udp_offset - BEFORE_UDP;
        let mut rest = *burst;
        while rest.count > 0 {
            if flows.ready(rest.first) == 0 {
                simd::vectorised(
                    #[inline(always)]
                    || flows.refill(),
                );
            }
            let offered = flows.ready(rest.first).min(rest.count as usize);
            let mut stamper = flows.stamper(&pool.template, rest.first);
            let taken = queue
                .submit(burst.size, offered, offset, |window| stamper.stamp::<IS_IPV4>(window));
            flows.advance(taken);
            rest = rest.after(taken as u32);
            if taken < offered {
                break;
            }
        }
        pool.submitted += u64::from(burst.count - rest.count);
        (burst.count - rest.count) as usize
    }

    fn frames_in_flight(&self) -> usize {
        (0..self.pools.len()).map(|pool| self.queue.in_flight(pool)).sum()
    }

    /// Kicks until the ring is empty or the driver stays busy.
    fn drain_backlog(&mut self) -> CallResult<()> {
        let mut retries = self.batch / self.queue.budget.unwrap_or(DEFAULT_BUDGET);
        while let Some(pool) = self.backlog {
            self.syscalls += 1;
            match stopwatch::paused(|| self.queue.socket.kick()) {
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
        let is_needed = self.busy_poll || self.queue.needs_wakeup();
        if !is_needed || self.frames_in_flight() == 0 {
            return Ok(());
        }
        self.syscalls += 1;
        match stopwatch::paused(|| self.queue.socket.kick()) {
            Ok(()) | Err(Errno::AGAIN | Errno::BUSY | Errno::NOBUFS | Errno::INTR) => Ok(()),
            Err(errno) => Err(CallError { call: "sendto(AF_XDP)", errno }),
        }
    }
}

impl Transmit for XdpSender {
    fn send(&mut self, burst: &Burst) -> CallResult<u32> {
        let count = match (self.backlog, &self.flows) {
            (Some(_), _) => 0,
            (None, None) => self.submit(burst),
            (None, Some(flows)) if flows.is_ipv4() => self.submit_flows::<true>(burst),
            (None, Some(_)) => self.submit_flows::<false>(burst),
        };
        if count > 0 && self.queue.info.mode == Mode::Copy {
            self.backlog = Some(burst.size);
        }
        self.flush()?;
        Ok(count as u32)
    }

    fn flush(&mut self) -> CallResult<()> {
        let kicked = match self.queue.info.mode {
            Mode::Copy => self.drain_backlog(),
            Mode::ZeroCopy => self.wake_driver(),
        };
        self.queue.reap();
        kicked
    }

    fn in_flight(&self) -> CallResult<u64> {
        // Some kernels complete an invalid descriptor, which would then pass for sent.
        if self.queue.socket.statistics()?.invalid_descriptors > 0 {
            return Err(CallError { call: "a TX descriptor", errno: Errno::INVAL });
        }
        Ok(self.frames_in_flight() as u64)
    }

    fn sent(&self) -> Sent {
        let mut sent = Sent { syscalls: self.syscalls, ..Sent::default() };
        for (index, pool) in self.pools.iter().enumerate() {
            let completed = pool.submitted - self.queue.in_flight(index) as u64;
            let packets = completed.saturating_sub(pool.dropped);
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
