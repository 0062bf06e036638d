//! One TCP worker's loop: it steps the connections that are due, and waits for their sockets.

use std::os::fd::BorrowedFd;
use std::thread;
use std::time::Duration;

use rustix::event::epoll::{self, Event, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::RecvFlags;
use socket2::SockRef;

use super::connection::{Connection, Fault, Io, Next};
use crate::measure::latency::Latencies;
use crate::measure::pacer::Ceiling;
use crate::plan::Limit;
use crate::sys::mapping::PageAligned;
use crate::sys::{Call, CallResult, clock};
use crate::worker::counters::Counts;
use crate::worker::idle::{IdleSpan, IdleTime, WAKE_UP_NS};
use crate::worker::meter::Effort;
use crate::worker::pool::{Task, WorkerContext};
use results::error::Result;

/// The longest that a worker blocks before it checks the clock and the stop flag.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, Copy, Default)]
pub struct LoopConfig {
    pub buffer_bytes: usize,
    /// The kernel discards what is received without copying it.
    pub skips_copy: bool,
    /// Only its time applies. Each connection has its own share of the count.
    pub limit: Limit,
    /// How long connections get, after the time is up, to complete what is under way.
    pub grace: Duration,
    /// The connections keep to a schedule, so they must not block in a call.
    pub is_paced: bool,
    /// The connections time their work, so they need a histogram and must not wake late.
    pub is_timed: bool,
    /// The loop does not end sooner, unless it is stopped or fails.
    pub min_time_ns: u64,
    /// The server's limit on each connection's writes per second.
    pub max_rate: Option<f64>,
}

pub struct EventLoop {
    pub slots: Vec<ConnectionSlot>,
    pub io: Io,
    config: LoopConfig,
    idle: IdleTime,
}

pub struct ConnectionSlot {
    connection: Box<dyn Connection>,
    /// Its index among the connections of all workers.
    number: usize,
    next: Next,
    pub counts: Counts,
    /// When the counts first and last rose.
    pub active_ns: Option<(u64, u64)>,
    pub fault: Option<Fault>,
}

/// Runs one event loop per stage, and returns it with its counts.
#[derive(Default)]
pub struct TcpTask(Effort);

impl Task for TcpTask {
    type Job = EventLoop;
    type Output = EventLoop;

    fn run(&mut self, mut job: EventLoop, cx: &mut WorkerContext<'_>) -> EventLoop {
        job.io.syscalls = 0; // those of the set-up are no part of the cost
        job.idle = self.0.idle;
        let fault = job.run(cx).map_or_else(Fault::Call, |()| Fault::Stalled);
        for slot in job.slots.iter_mut().filter(|slot| slot.next != Next::Never) {
            slot.fault = Some(fault);
            cx.report_fault();
        }
        self.0 = Effort { syscalls: self.0.syscalls + job.io.syscalls, idle: job.idle };
        job
    }

    fn effort(&self) -> Effort {
        self.0
    }
}

impl EventLoop {
    /// `socket_of` gives the socket that the connection of a number keeps throughout, if any.
    pub fn new<'a>(
        slots: Vec<ConnectionSlot>,
        socket_of: impl Fn(usize) -> Option<BorrowedFd<'a>>,
        config: LoopConfig,
    ) -> Result<Self> {
        // Random, so that nothing on the way can compress it, and so that its pages exist.
        let mut buffer = PageAligned::new(config.buffer_bytes.max(1))?;
        fastrand::fill(&mut buffer);
        let has_one_socket = matches!(&slots[..], [only] if socket_of(only.number).is_some());
        // Only a closed loop can wait without that showing in its latency.
        let ceiling =
            if config.is_timed && !config.is_paced { Ceiling::strict } else { Ceiling::new };
        let mut io = Io {
            buffer,
            latencies: config.is_timed.then(Latencies::new).transpose()?,
            start_ns: 0,
            now_ns: 0,
            deadline_ns: u64::MAX,
            ending_ns: None,
            syscalls: 0,
            retries: 0,
            retransmits: 0,
            ceiling: config.max_rate.map(|each| ceiling(each * slots.len() as f64)),
            may_block: has_one_socket && !config.is_paced,
            receive_flags: if config.skips_copy { RecvFlags::TRUNC } else { RecvFlags::empty() },
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC).call("epoll_create")?,
            current: 0,
        };
        for (index, slot) in slots.iter().enumerate() {
            let Some(socket) = socket_of(slot.number) else { continue };
            if io.may_block {
                let socket = SockRef::from(&socket);
                socket.set_nonblocking(false).call("FIONBIO")?;
                socket.set_read_timeout(Some(POLL_INTERVAL)).call("SO_RCVTIMEO")?;
                socket.set_write_timeout(Some(POLL_INTERVAL)).call("SO_SNDTIMEO")?;
            } else {
                io.current = index;
                io.watch(socket, EventFlags::IN | EventFlags::OUT)?;
            }
        }
        Ok(Self { slots, io, config, idle: IdleTime::default() })
    }

    fn run(&mut self, cx: &WorkerContext<'_>) -> CallResult<()> {
        let deadline_ns = self.config.limit.deadline_ns(cx.start_ns);
        self.io.start_ns = cx.start_ns;
        self.io.deadline_ns = deadline_ns;
        self.io.now_ns = clock::now_ns();
        let mut idle_span = IdleSpan::default();
        while !cx.is_closing() {
            let now = self.io.now_ns;
            match self.io.ending_ns {
                Some(since) if Duration::from_nanos(now - since) > self.config.grace => break,
                None if now >= deadline_ns || cx.should_stop() => {
                    self.io.ending_ns = Some(now);
                    self.slots.iter_mut().for_each(ConnectionSlot::wake);
                }
                _ => {}
            }
            if self.step_all(cx) {
                idle_span = IdleSpan::default();
            } else if self.config.is_paced {
                idle_span.extend(&mut self.idle, self.io.syscalls, 0);
            }
            let due_ns = self.slots.iter().filter_map(ConnectionSlot::due_ns).min();
            let Some(due_ns) = due_ns else { break };
            if self.slots.iter().any(|slot| matches!(slot.next, Next::Blocked | Next::At(_))) {
                self.wait(if self.io.is_ending() { due_ns } else { due_ns.min(deadline_ns) })?;
            }
        }
        if self.config.min_time_ns > 0 && !self.io.is_ending() {
            // Waits out the pause after the last operation.
            let end_ns = cx.start_ns.saturating_add(self.config.min_time_ns).min(deadline_ns);
            let mut now = self.io.now_ns;
            while now < end_ns && !cx.should_stop() && !cx.has_fault() {
                now = self.idle.wait_until(end_ns.min(now + POLL_INTERVAL.as_nanos() as u64), true);
            }
            self.io.ending_ns = Some(now);
        }
        Ok(())
    }

    /// Steps each connection that is due once, and returns whether any was.
    fn step_all(&mut self, cx: &WorkerContext<'_>) -> bool {
        let mut any = false;
        for (index, slot) in self.slots.iter_mut().enumerate() {
            if slot.due_ns().is_none_or(|due_ns| due_ns > self.io.now_ns) {
                continue;
            }
            any = true;
            self.io.current = index;
            let before = slot.counts;
            match slot.connection.step(&mut self.io, &mut slot.counts) {
                Ok(Next::Blocked) if self.io.may_block => {} // the call timed out, and is made again
                Ok(next) => slot.next = next,
                Err(fault) => {
                    slot.fault = Some(fault);
                    slot.next = Next::Never;
                    cx.report_fault();
                }
            }
            let now = clock::now_ns();
            self.io.now_ns = now;
            if slot.counts != before {
                slot.active_ns = Some((slot.active_ns.map_or(now, |(first, _)| first), now));
                cx.publish_stream(slot.number, slot.counts);
            }
        }
        any
    }

    /// Wakes the connections whose sockets have events, waiting for one until `due_ns` at most.
    fn wait(&mut self, due_ns: u64) -> CallResult<()> {
        let io = &mut self.io;
        let margin_ns = if self.config.is_timed && self.config.is_paced { WAKE_UP_NS } else { 0 };
        let left = Duration::from_nanos(due_ns.saturating_sub(io.now_ns + margin_ns));
        let mut timeout = clock::timespec(left.min(POLL_INTERVAL));
        if !left.is_zero() && left < POLL_INTERVAL {
            // epoll_wait counts in milliseconds, so ppoll does the waiting.
            let polled = poll(&mut [PollFd::new(&io.epoll, PollFlags::IN)], Some(&timeout));
            io.attempt("ppoll", polled)?;
            timeout = Timespec::default();
        } else if left.is_zero() && due_ns > io.now_ns {
            thread::yield_now(); // the other end may be waiting for this core
        }
        let mut events = [Event { flags: EventFlags::empty(), data: EventData::new_u64(0) }; 64];
        let count = epoll::wait(&io.epoll, &mut events[..], Some(&timeout));
        for event in &events[..io.attempt("epoll_wait", count)?.unwrap_or(0)] {
            self.slots[{ event.data }.u64() as usize].wake();
        }
        io.now_ns = clock::now_ns();
        Ok(())
    }
}

impl ConnectionSlot {
    pub fn new((number, connection): (usize, Box<dyn Connection>)) -> Self {
        let counts = Counts::default();
        Self { connection, number, next: Next::Now, counts, active_ns: None, fault: None }
    }

    fn wake(&mut self) {
        if self.next != Next::Never {
            self.next = Next::Now;
        }
    }

    /// `None` once the connection is done.
    fn due_ns(&self) -> Option<u64> {
        match self.next {
            Next::Now => Some(0),
            Next::At(due_ns) => Some(due_ns),
            Next::Blocked => Some(u64::MAX),
            Next::Never => None,
        }
    }
}
