//! One worker of a crew: it steps its lanes, and waits for their sockets.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use rustix::event::epoll::{self, Event, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::SockRef;

use super::crew::{Board, LaneReport, Orders, Shift};
use super::lane::{Fault, Io, Lane, Next, Tally};
use crate::error::Result;
use crate::measure::latency::Latencies;
use crate::sys::mapping::PageAligned;
use crate::sys::{Call, CallResult, clock};
use crate::worker::Stop;
use crate::worker::meter::{Lull, Meter, WAKE_UP_NS, Waiting};

/// The longest that a worker waits before it looks at the clock and the stop flag.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

struct Slot<L> {
    lane: L,
    number: usize,
    next: Next,
    report: LaneReport,
}

pub(super) struct Hand<L> {
    slots: Vec<Slot<L>>,
    io: Io,
    board: Arc<Board>,
    orders: Orders,
    waiting: Waiting,
}

impl<L: Lane> Hand<L> {
    /// Each lane comes with its number among the whole crew's.
    pub fn new(lanes: Vec<(usize, L)>, board: Arc<Board>, orders: Orders) -> Result<Self> {
        let slot =
            |(number, lane)| Slot { lane, number, next: Next::Now, report: LaneReport::default() };
        let slots: Vec<Slot<L>> = lanes.into_iter().map(slot).collect();
        // Random, so that nothing on the way can compress it, and so that its pages exist.
        let mut buffer = PageAligned::new(orders.buffer_bytes.max(1))?;
        fastrand::fill(&mut buffer);
        let mut io = Io {
            buffer,
            latencies: orders.is_timed.then(Latencies::new).transpose()?,
            start_ns: 0,
            now_ns: 0,
            deadline_ns: u64::MAX,
            ending_ns: None,
            syscalls: 0,
            retries: 0,
            may_block: !orders.is_paced && matches!(&slots[..], [it] if it.lane.socket().is_some()),
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC).call("epoll_create")?,
            lane: 0,
        };
        for (index, slot) in slots.iter().enumerate() {
            let Some(socket) = slot.lane.socket() else { continue };
            if io.may_block {
                let socket = SockRef::from(&socket);
                socket.set_nonblocking(false).call("FIONBIO")?;
                socket.set_read_timeout(Some(POLL_INTERVAL)).call("SO_RCVTIMEO")?;
                socket.set_write_timeout(Some(POLL_INTERVAL)).call("SO_SNDTIMEO")?;
            } else {
                io.lane = index;
                io.watch(socket, EventFlags::IN | EventFlags::OUT)?;
            }
        }
        Ok(Self { slots, io, board, orders, waiting: Waiting::default() })
    }

    pub fn work(mut self, mut meter: Meter, stop: &Stop) -> Shift {
        self.io.start_ns = *self.board.start_ns.wait();
        let before = meter.read(self.io.syscalls, self.waiting);
        let fault = self.run(stop).map_or_else(Fault::Call, |()| Fault::Stalled);
        let usage = meter.read(self.io.syscalls, self.waiting).since(&before);
        for slot in self.slots.iter_mut().filter(|slot| slot.next != Next::Never) {
            slot.report.fault = Some(fault);
            self.board.has_fault.store(true, Ordering::Relaxed);
        }
        let lanes = self.slots.iter().map(|slot| (slot.number, slot.report)).collect();
        Shift {
            usage,
            retries: self.io.retries,
            latencies: self.io.latencies,
            ending_ns: self.io.ending_ns,
            lanes,
        }
    }

    fn run(&mut self, stop: &Stop) -> CallResult<()> {
        let time_ns = self.orders.time.and_then(|time| u64::try_from(time.as_nanos()).ok());
        let deadline_ns = self.io.start_ns.saturating_add(time_ns.unwrap_or(u64::MAX));
        self.io.deadline_ns = deadline_ns;
        let mut lull = Lull::default();
        self.io.now_ns = clock::now_ns();
        while !stop.is_asked() {
            let now = self.io.now_ns;
            match self.io.ending_ns {
                Some(since) if Duration::from_nanos(now - since) > self.orders.grace => break,
                None if now >= deadline_ns || self.board.is_time_up.load(Ordering::Relaxed) => {
                    self.io.ending_ns = Some(now);
                    self.slots.iter_mut().for_each(Slot::wake);
                }
                _ => {}
            }
            if self.step_all() {
                lull = Lull::default();
            } else if self.orders.is_paced {
                lull.extend(&mut self.waiting, self.io.syscalls, 0);
            }
            let Some(due_ns) = self.slots.iter().filter_map(Slot::due_ns).min() else { break };
            if self.slots.iter().any(|slot| matches!(slot.next, Next::Blocked | Next::At(_))) {
                self.wait(if self.io.is_ending() { due_ns } else { due_ns.min(deadline_ns) })?;
            }
        }
        Ok(())
    }

    /// One step of each lane that is due, and whether any was.
    fn step_all(&mut self) -> bool {
        let mut any = false;
        for (index, slot) in self.slots.iter_mut().enumerate() {
            if slot.due_ns().is_none_or(|due_ns| due_ns > self.io.now_ns) {
                continue;
            }
            (any, self.io.lane) = (true, index);
            let (report, before) = (&mut slot.report, slot.next);
            let earlier = report.tally;
            slot.next = match slot.lane.step(&mut self.io, &mut report.tally) {
                Ok(Next::Blocked) if self.io.may_block => before,
                Ok(next) => next,
                Err(fault) => {
                    report.fault = Some(fault);
                    self.board.has_fault.store(true, Ordering::Relaxed);
                    Next::Never
                }
            };
            let now = clock::now_ns();
            self.io.now_ns = now;
            if report.tally != earlier {
                report.active_ns = Some((report.active_ns.map_or(now, |(first, _)| first), now));
                let Tally { bytes, transactions } = report.tally;
                self.board.tallies[slot.number].store([bytes, transactions]);
            }
        }
        any
    }

    /// Wakes the lanes whose sockets have changed, waiting for one until `due_ns` at most.
    fn wait(&mut self, due_ns: u64) -> CallResult<()> {
        let io = &mut self.io;
        let margin_ns = if self.orders.is_timed && self.orders.is_paced { WAKE_UP_NS } else { 0 };
        let left = Duration::from_nanos(due_ns.saturating_sub(io.now_ns + margin_ns));
        let mut patience = clock::timespec(left.min(POLL_INTERVAL));
        if !left.is_zero() && left < POLL_INTERVAL {
            // epoll_wait counts in milliseconds.
            let polled = poll(&mut [PollFd::new(&io.epoll, PollFlags::IN)], Some(&patience));
            io.attempt("ppoll", polled)?;
            patience = Timespec::default();
        } else if left.is_zero() && due_ns > io.now_ns {
            thread::yield_now(); // the other end may be waiting for this core
        }
        let mut events = [Event { flags: EventFlags::empty(), data: EventData::new_u64(0) }; 64];
        let count = epoll::wait(&io.epoll, &mut events[..], Some(&patience));
        for event in &events[..io.attempt("epoll_wait", count)?.unwrap_or(0)] {
            self.slots[{ event.data }.u64() as usize].wake();
        }
        io.now_ns = clock::now_ns();
        Ok(())
    }
}

impl<L> Slot<L> {
    fn wake(&mut self) {
        if self.next != Next::Never {
            self.next = Next::Now;
        }
    }

    fn due_ns(&self) -> Option<u64> {
        match self.next {
            Next::Now => Some(0),
            Next::At(due_ns) => Some(due_ns),
            Next::Blocked => Some(u64::MAX),
            Next::Never => None,
        }
    }
}
