//! Pinned, metered workers that step lanes until each is done.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use rustix::event::epoll::{self, Event, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::SockRef;

use super::lane::{Fault, Io, Lane, Next, Tally};
use crate::error::{Error, Result};
use crate::measure::latency::Latencies;
use crate::sys::mapping::PageAligned;
use crate::sys::{Call, CallResult, clock};
use crate::worker::meter::{Lull, Meter, Usage, Waiting};
use crate::worker::{Pinned, Published};

/// The longest that a worker waits before it looks at the clock and the stop flag.
const LOOK_UP: Duration = Duration::from_millis(20);
/// Waking takes about this long, so a punctual worker spins for the last of a wait.
const WAKE_UP_NS: u64 = 150_000;

#[derive(Debug, Clone, Copy, Default)]
pub struct Orders {
    pub buffer_bytes: usize,
    /// `None` is until stopped.
    pub time: Option<Duration>,
    /// How long lanes get after that to complete what is under way.
    pub grace: Duration,
    /// Lanes keep to a schedule, so they may not wait in a call.
    pub is_paced: bool,
    /// Lanes time their work, so they need a histogram and must not wake late.
    pub is_timed: bool,
}

/// Dropping it stops the workers at once.
pub struct Crew {
    board: Arc<Board>,
    workers: Vec<Pinned<Shift>>,
}

/// What the workers and their sampler share.
#[derive(Default)]
struct Board {
    start_ns: OnceLock<u64>,
    stop: AtomicBool,
    abandon: AtomicBool,
    has_fault: AtomicBool,
    working: AtomicUsize,
    tallies: Box<[Published<2>]>,
}

/// What one worker did.
pub struct Shift {
    pub cpu: u32,
    pub usage: Usage,
    pub latencies: Option<Latencies>,
    /// When it learnt that the time was up, unless its lanes were done before.
    ending_ns: Option<u64>,
    lanes: Vec<(usize, LaneReport)>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct LaneReport {
    pub tally: Tally,
    /// When the tally first and last rose.
    pub active_ns: Option<(u64, u64)>,
    pub fault: Option<Fault>,
}

pub struct Report {
    /// In the order given.
    pub lanes: Vec<LaneReport>,
    pub shifts: Vec<Shift>,
    /// From the start until the time was up or a tally last rose, whichever is later.
    pub seconds: f64,
}

impl Report {
    /// From the first rise of any tally to the last.
    pub fn active_seconds(&self) -> Option<f64> {
        let spans = || self.lanes.iter().filter_map(|lane| lane.active_ns);
        Some(clock::seconds(spans().map(|it| it.1).max()? - spans().map(|it| it.0).min()?))
    }
}

impl Crew {
    /// Deals the lanes out over the CPUs, and starts them together. A CPU with none gets no worker.
    pub fn start<L: Lane>(lanes: Vec<L>, cpus: &[u32], orders: Orders) -> Result<Self> {
        if lanes.is_empty() || cpus.is_empty() {
            return Err(Error::new("a TCP test needs a connection and a CPU"));
        }
        let hand_count = cpus.len().min(lanes.len());
        let tallies = lanes.iter().map(|_| Published::default()).collect();
        let board = Arc::new(Board { tallies, working: hand_count.into(), ..Board::default() });
        let mut hands: Vec<Vec<_>> = (0..hand_count).map(|_| Vec::new()).collect();
        for (number, lane) in lanes.into_iter().enumerate() {
            let slot = Slot { lane, number, next: Next::Now, report: LaneReport::default() };
            hands[number % hand_count].push(slot);
        }
        let mut crew = Self { board, workers: Vec::new() };
        for (slots, &cpu) in hands.into_iter().zip(cpus) {
            let worker = Worker::new(slots, crew.board.clone(), orders)?;
            crew.workers.push(Pinned::spawn_metered("tcp", cpu, move |it| worker.work(cpu, it))?);
        }
        crew.board.start_ns.get_or_init(clock::now_ns);
        Ok(crew)
    }

    /// Each lane's so far, in the order given.
    pub fn tallies(&self) -> impl Iterator<Item = Tally> {
        let tallies = self.board.tallies.iter().map(Published::load);
        tallies.map(|[bytes, transactions]| Tally { bytes, transactions })
    }

    pub fn is_done(&self) -> bool {
        self.board.working.load(Ordering::Acquire) == 0
    }

    pub fn has_fault(&self) -> bool {
        self.board.has_fault.load(Ordering::Relaxed)
    }

    /// As if the time were up. It does not wait.
    pub fn stop(&self) {
        self.board.stop.store(true, Ordering::Relaxed);
    }

    /// Stops, and waits for the workers.
    pub fn finish(mut self) -> Result<Report> {
        self.stop();
        let shifts: Vec<_> = self.workers.drain(..).map(Pinned::join).collect::<Result<_>>()?;
        let mut lanes = vec![LaneReport::default(); self.board.tallies.len()];
        shifts.iter().flat_map(|it| &it.lanes).for_each(|&(number, lane)| lanes[number] = lane);
        let rises = lanes.iter().filter_map(|lane| Some(lane.active_ns?.1));
        let end_ns = rises.chain(shifts.iter().filter_map(|shift| shift.ending_ns)).max();
        let elapsed_ns = end_ns.unwrap_or_else(clock::now_ns) - self.board.start_ns.wait();
        Ok(Report { lanes, shifts, seconds: clock::seconds(elapsed_ns.max(1)) })
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.board.abandon.store(true, Ordering::Relaxed);
        self.board.start_ns.get_or_init(clock::now_ns);
        self.workers.drain(..).for_each(|worker| drop(worker.join()));
    }
}

struct Slot<L> {
    lane: L,
    /// Among the whole crew's.
    number: usize,
    next: Next,
    report: LaneReport,
}

struct Worker<L> {
    slots: Vec<Slot<L>>,
    io: Io,
    board: Arc<Board>,
    orders: Orders,
    waiting: Waiting,
    ending_ns: Option<u64>,
}

impl<L: Lane> Worker<L> {
    fn new(slots: Vec<Slot<L>>, board: Arc<Board>, orders: Orders) -> Result<Self> {
        // Random, so that nothing on the way can compress it, and so that its pages exist.
        let mut buffer = PageAligned::new(orders.buffer_bytes.max(1))?;
        fastrand::fill(&mut buffer);
        let mut io = Io {
            buffer,
            latencies: orders.is_timed.then(Latencies::new).transpose()?,
            start_ns: 0,
            now_ns: 0,
            is_ending: false,
            syscalls: 0,
            may_block: !orders.is_paced && matches!(&slots[..], [it] if it.lane.socket().is_some()),
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC).call("epoll_create")?,
            lane: 0,
        };
        for (index, slot) in slots.iter().enumerate() {
            let Some(socket) = slot.lane.socket() else { continue };
            if io.may_block {
                let socket = SockRef::from(&socket);
                socket.set_nonblocking(false).call("FIONBIO")?;
                socket.set_read_timeout(Some(LOOK_UP)).call("SO_RCVTIMEO")?;
                socket.set_write_timeout(Some(LOOK_UP)).call("SO_SNDTIMEO")?;
            } else {
                io.lane = index;
                io.watch(socket, EventFlags::IN | EventFlags::OUT)?;
            }
        }
        Ok(Self { slots, io, board, orders, waiting: Waiting::default(), ending_ns: None })
    }

    fn work(mut self, cpu: u32, mut meter: Meter) -> Shift {
        self.io.start_ns = *self.board.start_ns.wait();
        let before = meter.read(self.io.syscalls, self.waiting);
        let fault = self.run().map_or_else(Fault::Call, |()| Fault::Stalled);
        let usage = meter.read(self.io.syscalls, self.waiting).since(&before);
        for slot in self.slots.iter_mut().filter(|slot| slot.next != Next::Never) {
            slot.report.fault = Some(fault);
            self.board.has_fault.store(true, Ordering::Relaxed);
        }
        self.board.working.fetch_sub(1, Ordering::Release);
        let lanes = self.slots.iter().map(|slot| (slot.number, slot.report)).collect();
        Shift { cpu, usage, latencies: self.io.latencies, ending_ns: self.ending_ns, lanes }
    }

    fn run(&mut self) -> CallResult<()> {
        let time_ns = self.orders.time.and_then(|time| u64::try_from(time.as_nanos()).ok());
        let deadline_ns = self.io.start_ns.saturating_add(time_ns.unwrap_or(u64::MAX));
        let mut lull = Lull::default();
        self.io.now_ns = clock::now_ns();
        while !self.board.abandon.load(Ordering::Relaxed) {
            let now = self.io.now_ns;
            match self.ending_ns {
                Some(since) if Duration::from_nanos(now - since) > self.orders.grace => break,
                None if now >= deadline_ns || self.board.stop.load(Ordering::Relaxed) => {
                    (self.ending_ns, self.io.is_ending) = (Some(now), true);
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
                self.wait(if self.io.is_ending { due_ns } else { due_ns.min(deadline_ns) })?;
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
        let timespec = |time: Duration| Timespec { tv_sec: 0, tv_nsec: time.subsec_nanos().into() };
        let mut patience = timespec(left.min(LOOK_UP));
        if !left.is_zero() && left < LOOK_UP {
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
