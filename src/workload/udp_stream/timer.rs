//! The sender's side of one-way latency.
//!
//! The packets of a batch share one reading of the clock, and the later ones wait for the earlier.
//! So only packets that are sent alone, straight after a reading, are marked to be timed.

use crate::engine::transmit::Transmit;
use crate::sys::{CallResult, clock};
use abi::delays::TIMED;

#[derive(Debug, Clone, Copy, Default)]
pub struct Timer {
    interval_ns: u64,
    due_ns: u64,
    timed: u64,
    /// Sums over the timed packets: their calls' time, and the frames that were in flight.
    call_ns: u64,
    frames_ahead: u64,
}

impl Timer {
    pub fn new(interval_ns: u64) -> Self {
        Self { interval_ns, ..Self::default() }
    }

    /// Has `send` offer a number of packets with a time: `most`, or one that is to be timed.
    /// `taken` is what `engine` has taken since it was opened.
    #[inline]
    pub fn send(
        &mut self,
        engine: &mut dyn Transmit,
        (most, now_ns): (u32, u64),
        taken: u64,
        send: impl FnOnce(&mut dyn Transmit, u32, u64) -> CallResult<u32>,
    ) -> CallResult<u32> {
        if now_ns < self.due_ns {
            return send(engine, most, now_ns & !u64::from(TIMED));
        }
        engine.flush()?;
        let sent = engine.sent();
        let began_ns = clock::now_ns();
        let count = send(engine, 1, began_ns | u64::from(TIMED))?;
        if count > 0 {
            self.due_ns = now_ns + self.interval_ns;
            self.timed += 1;
            self.call_ns += clock::now_ns() - began_ns;
            self.frames_ahead += taken.saturating_sub(sent.packets + sent.dropped);
        }
        Ok(count)
    }

    /// How long after its time a timed packet may have left, on average, if each frame before it
    /// in the ring takes `frame_ns`.
    pub fn resolution_ns(&self, frame_ns: f64) -> Option<f64> {
        let sum_ns = self.call_ns as f64 + self.frames_ahead as f64 * frame_ns;
        (self.timed > 0).then(|| sum_ns / self.timed as f64)
    }
}
