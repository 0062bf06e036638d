//! A simulated NIC that receives what it sends, on a simulated clock. Tests and benchmarks use it
//! to run the real send and receive code without privilege and without the kernel.

use std::collections::VecDeque;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::ring::{self, Consumer, Descriptor, Producer};
use super::rx::RxQueue;
use super::socket::{Mode, QueueInfo, SimulatedDriver, Socket};
use super::tx::TxQueue;
use crate::sys::mapping::Mapping;
use crate::sys::{Call, CallResult, Errno};

const CHUNK: usize = 2048;
/// The frames that one kick sends in copy mode.
const KICK_BUDGET: usize = 32;

/// How the NIC and its driver behave.
#[derive(Debug, Clone, Copy)]
pub struct Behaviour {
    /// In copy mode, frames leave only inside a kick.
    pub mode: Mode,
    /// The slots of each of the four rings.
    pub ring_size: u32,
    pub completion_delay: Duration,
    /// When the TX ring or the fill ring is empty, the driver stops polling it until a kick.
    pub halts_until_woken: bool,
    /// In copy mode, every Nth frame is dropped and completed, and the kick returns EBUSY.
    pub drops_every: Option<u64>,
    /// The time between refreshes of the reported counters.
    pub counter_period: Duration,
}

impl Default for Behaviour {
    fn default() -> Self {
        Self {
            mode: Mode::ZeroCopy,
            ring_size: 2048,
            completion_delay: Duration::ZERO,
            halts_until_woken: false,
            drops_every: None,
            counter_period: Duration::ZERO,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct NicCounters {
    pub tx_packets: u64,
    pub tx_bytes: u64,
    /// Frames dropped because the fill ring was empty.
    pub rx_missed: u64,
}

pub struct Nic(Arc<Mutex<NicState>>);

struct NicState {
    behaviour: Behaviour,
    now: Duration,
    umem: Arc<Mapping>,
    tx: Consumer<Descriptor>,
    completions: Producer<u64>,
    fill: Consumer<u64>,
    rx: Producer<Descriptor>,
    is_tx_halted: bool,
    is_rx_halted: bool,
    /// Frames taken from the TX ring: the time at which each completes, and its address.
    uncompleted: VecDeque<(Duration, u64)>,
    taken: u64,
    counters: NicCounters,
    reported: NicCounters,
    next_report: Duration,
}

impl Nic {
    /// The rings' indices start just before the wrap.
    pub fn new(behaviour: Behaviour) -> CallResult<(Self, TxQueue, RxQueue)> {
        let size = behaviour.ring_size;
        let start = 0_u32.wrapping_sub(3 * size);
        let half = size as usize * CHUNK;
        let umem = Arc::new(Mapping::anonymous(2 * half)?);
        let (tx_ours, tx) = ring::in_memory(size, start)?;
        let (completions, completions_ours) = ring::in_memory(size, start)?;
        let (mut fill_ours, fill) = ring::in_memory(size, start)?;
        let (rx, rx_ours) = ring::in_memory(size, start)?;
        for chunk in (half as u64..).step_by(CHUNK).take(size as usize) {
            fill_ours.produce(1, |slots| slots.fill(chunk));
        }
        let shared = Arc::new(Mutex::new(NicState {
            behaviour,
            now: Duration::ZERO,
            umem: umem.clone(),
            tx,
            completions,
            fill,
            rx,
            is_tx_halted: false,
            is_rx_halted: false,
            uncompleted: VecDeque::new(),
            taken: 0,
            counters: NicCounters::default(),
            reported: NicCounters::default(),
            next_report: behaviour.counter_period,
        }));
        // Any descriptor will do for the socket. This one is always ready, so no wait blocks.
        let fd = File::open("/dev/null").call("open")?.into();
        let socket = Socket::new(fd, Some(shared.clone()));
        let info =
            QueueInfo { mode: behaviour.mode, ring_size: size, huge_pages: false, numa_node: None };
        let tx_queue = TxQueue::new(
            socket.clone(),
            socket.clone(),
            umem.clone(),
            half,
            tx_ours,
            completions_ours,
            info,
        );
        let rx_queue = RxQueue { socket, info, umem, ring: rx_ours, fill: fill_ours };
        Ok((Self(shared), tx_queue, rx_queue))
    }

    /// Does the driver's background work, and advances the clock by `time`.
    pub fn advance(&self, time: Duration) {
        let mut state = self.0.lock();
        if state.behaviour.mode == Mode::ZeroCopy && !state.is_tx_halted {
            while let Some(frame) = state.take_frame() {
                state.transmit(frame);
            }
            state.is_tx_halted = state.behaviour.halts_until_woken;
            state.tx.set_needs_wakeup(state.is_tx_halted);
        }
        state.now += time;
        state.complete();
        if state.now >= state.next_report {
            state.reported = state.counters;
            state.next_report = state.now + state.behaviour.counter_period;
        }
    }

    /// Reads up to `max` frames of the TX ring and completes them at once, as a fast NIC would.
    pub fn consume_batch(&self, max: usize) {
        let NicState { tx, completions, umem, counters, .. } = &mut *self.0.lock();
        counters.tx_packets += tx.consume(max, |frames| {
            for frame in frames {
                // SAFETY: `pointer` checked the address, and the ring has handed the frame to this
                // side.
                unsafe { umem.pointer::<u8>(frame.address as usize, 1).read_volatile() };
            }
            completions.produce_all(frames, |frame| frame.address);
        }) as u64;
    }

    /// Has `write` fill up to `max` frames of `len` bytes, delivers them, and returns their number.
    pub fn produce_batch(&self, max: usize, len: usize, mut write: impl FnMut(&mut [u8])) -> usize {
        let NicState { fill, rx, umem, .. } = &mut *self.0.lock();
        // A receiver gives its buffers back before their slots, so the ring may be full.
        let mut delivered = 0;
        fill.consume(max, |buffers| {
            rx.produce_all(buffers, |&address| {
                delivered += 1;
                // SAFETY: `pointer` checked the range, and the ring has handed the buffer to this
                // side.
                write(unsafe {
                    std::slice::from_raw_parts_mut(umem.pointer(address as usize, len), len)
                });
                Descriptor { address, len: len as u32, options: 0 }
            });
        });
        delivered
    }

    /// The true counts.
    pub fn counters(&self) -> NicCounters {
        self.0.lock().counters
    }

    /// The counts as of the driver's last refresh.
    pub fn reported_counters(&self) -> NicCounters {
        self.0.lock().reported
    }
}

impl NicState {
    fn take_frame(&mut self) -> Option<Descriptor> {
        let mut frame = None;
        self.tx.consume(1, |descriptors| frame = Some(descriptors[0]));
        self.uncompleted.push_back((self.now + self.behaviour.completion_delay, frame?.address));
        self.taken += 1;
        frame
    }

    fn transmit(&mut self, frame: Descriptor) {
        self.counters.tx_packets += 1;
        self.counters.tx_bytes += u64::from(frame.len);
        if self.fill.available() == 0 && self.behaviour.halts_until_woken {
            self.is_rx_halted = true;
            self.fill.set_needs_wakeup(true);
        }
        let received = self.fill.consume(usize::from(!self.is_rx_halted), |buffer| {
            let len = frame.len as usize;
            let from = self.umem.pointer::<u8>(frame.address as usize, len);
            // SAFETY: both ranges were checked, and the rings have handed both to this side.
            unsafe { from.copy_to(self.umem.pointer(buffer[0] as usize, len), len) };
            self.rx.produce(1, |slots| slots.fill(Descriptor { address: buffer[0], ..frame }));
        });
        self.counters.rx_missed += u64::from(received == 0);
    }

    /// Completes the frames that are due, in reverse order, as a sender must not rely on the order.
    fn complete(&mut self) {
        let due = self.uncompleted.partition_point(|&(time, _)| time <= self.now);
        for (_, address) in self.uncompleted.drain(..due).rev() {
            self.completions.produce(1, |slots| slots.fill(address));
        }
    }

    /// Models `__xsk_generic_xmit`.
    fn transmit_in_kick(&mut self) -> Result<(), Errno> {
        for _ in 0..KICK_BUDGET {
            let Some(frame) = self.take_frame() else { return Ok(()) };
            if self.behaviour.drops_every.is_some_and(|every| self.taken.is_multiple_of(every)) {
                return Err(Errno::BUSY);
            }
            self.transmit(frame);
        }
        if self.tx.available() == 0 { Ok(()) } else { Err(Errno::AGAIN) }
    }
}

impl SimulatedDriver for Mutex<NicState> {
    fn kick(&self) -> Result<(), Errno> {
        let mut state = self.lock();
        if state.behaviour.mode == Mode::Copy {
            let outcome = state.transmit_in_kick();
            state.complete();
            return outcome;
        }
        state.is_tx_halted = false;
        state.tx.set_needs_wakeup(false);
        Ok(())
    }

    fn kick_receive(&self) {
        let mut state = self.lock();
        state.is_rx_halted = false;
        state.fill.set_needs_wakeup(false);
    }
}
