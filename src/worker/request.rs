//! Sends requests and times the replies.
//!
//! In a closed loop the next request follows the reply to the last. In an open loop requests keep to
//! a schedule, and each is timed from when it was due, so that a stall shows in every request it held up.

use std::thread;

use super::inlets::Inlets;
use super::polling::Polling;
use super::send::{LONGEST_SLEEP_NS, SendStep};
use crate::engine::receiving::Reader;
use crate::engine::sending::Transmit;
use crate::measure::latency::Latencies;
use crate::measure::sequence::{Arrival, Sequence, WINDOW, widen};
use crate::packet::stamp::{Key, Kind, Stamp};
use crate::sys::{CallResult, clock};

/// A closed loop goes on without a reply after four usual round trips, within these bounds. Each
/// further silence doubles the wait, so that a stalled server is not swamped.
const LEAST_PATIENCE_NS: u64 = 1_000_000;
const FIRST_PATIENCE_NS: u64 = 250_000_000;
const MOST_PATIENCE_NS: u64 = 1_000_000_000;
/// With no reply at all for this long, the run ends.
pub const SILENCE_NS: u64 = 5_000_000_000;
/// A reply that has not come by now may be waiting for this core.
const YIELD_AFTER_NS: u64 = 30_000;
/// After its time is up, an open loop gets this long to send the requests that it still owes.
pub const LAST_CALL_NS: u64 = 500_000_000;

pub struct Exchange {
    step: SendStep,
    reply_key: Key,
    /// `None` for a closed loop.
    gap_ns: Option<f64>,
    pub start_ns: u64,
    pub end_ns: u64,
    pub requests: u64,
    pub replies: u64,
    pub latencies: Latencies,
    pub fell_silent: bool,
    pub polling: Polling,
    seen: Sequence,
    /// In a closed loop, when each of the latest requests left.
    sent_ns: Box<[u64]>,
    usual_ns: u64,
    patience_ns: u64,
    /// When the oldest request since the last reply left.
    unanswered_since: Option<u64>,
    last_request_ns: u64,
    is_last_answered: bool,
    now_ns: u64,
}

/// When an exchange ends.
pub struct Limits {
    pub time_ns: u64,
    pub count: u64,
    /// How long replies are waited for after that.
    pub drain_ns: u64,
}

impl Exchange {
    pub fn new(run: u32, pps: Option<f64>, latencies: Latencies) -> Self {
        Self {
            step: SendStep::new([Key::new(Kind::Request, 0, run)].into_iter(), vec![u32::MAX]),
            reply_key: Key::new(Kind::Reply, 0, run),
            gap_ns: pps.map(|pps| 1e9 / pps),
            start_ns: 0,
            end_ns: 0,
            requests: 0,
            replies: 0,
            latencies,
            fell_silent: false,
            polling: Polling::default(),
            seen: Sequence::new(0),
            sent_ns: vec![0; WINDOW as usize].into(),
            usual_ns: 0,
            patience_ns: FIRST_PATIENCE_NS,
            unanswered_since: None,
            last_request_ns: 0,
            is_last_answered: true,
            now_ns: 0,
        }
    }

    /// Runs until a limit is reached or `proceed` says no, then waits for the replies still out.
    pub fn run(
        &mut self,
        engine: &mut dyn Transmit,
        inlets: &mut Inlets,
        limits: &Limits,
        mut proceed: impl FnMut(&Self, &dyn Transmit) -> bool,
    ) -> CallResult<()> {
        self.start_ns = clock::now_ns();
        let deadline_ns = self.start_ns.saturating_add(limits.time_ns);
        let in_time = |gap_ns: f64| (limits.time_ns as f64 / gap_ns).ceil() as u64;
        let count = self.gap_ns.map_or(u64::MAX, in_time).min(limits.count);
        let mut last_call_ns = None;
        loop {
            let now = clock::now_ns();
            // A stall at the very end must show too, so what was due in time is still sent.
            let is_over = now >= deadline_ns
                && (self.gap_ns.is_none()
                    || self.requests == count
                    || now > *last_call_ns.get_or_insert(now + LAST_CALL_NS));
            self.end_ns = if last_call_ns.is_some() { now } else { now.min(deadline_ns) };
            self.fell_silent = self
                .unanswered_since
                .is_some_and(|since| now - since > SILENCE_NS && self.requests - self.replies > 3);
            let is_due = now >= self.next_due_ns();
            if is_over
                || (self.requests == count && is_due)
                || self.fell_silent
                || !proceed(self, engine)
            {
                break;
            }
            if is_due {
                self.request(engine, count, now)?;
            }
            let is_quiet = self.replies == self.requests
                || now.saturating_sub(self.last_request_ns) > limits.drain_ns;
            if !self.listen(engine, inlets)? && is_quiet && self.gap_ns.is_some() {
                self.polling.interrupt();
                self.polling
                    .waiting
                    .until(self.next_due_ns().min(deadline_ns).min(now + LONGEST_SLEEP_NS), false);
            }
        }
        let give_up_ns = clock::now_ns() + limits.drain_ns;
        while self.replies < self.requests && clock::now_ns() < give_up_ns {
            self.listen(engine, inlets)?;
        }
        engine.flush()
    }

    fn scheduled_ns(&self, gap_ns: f64, number: u64) -> u64 {
        self.start_ns.saturating_add((number as f64 * gap_ns) as u64)
    }

    fn next_due_ns(&self) -> u64 {
        match self.gap_ns {
            Some(gap_ns) => self.scheduled_ns(gap_ns, self.requests),
            None if self.is_last_answered => 0,
            None => self.last_request_ns + self.patience_ns,
        }
    }

    fn request(&mut self, engine: &mut dyn Transmit, count: u64, now: u64) -> CallResult<()> {
        let overdue =
            self.gap_ns.map_or(0, |gap_ns| ((now - self.next_due_ns()) as f64 / gap_ns) as u64);
        let most = overdue.saturating_add(1).min(count - self.requests).min(engine.batch().into());
        self.sent_ns[(self.requests % WINDOW) as usize] = now;
        let taken = self.step.send(engine, most as u32, now)?;
        if taken > 0 {
            self.polling.interrupt();
            if !self.is_last_answered {
                self.patience_ns = (2 * self.patience_ns).min(MOST_PATIENCE_NS);
            }
            self.requests += u64::from(taken);
            (self.last_request_ns, self.is_last_answered) = (now, false);
            self.unanswered_since.get_or_insert(now);
        }
        Ok(())
    }

    /// Looks for replies once. It never sleeps, as waking up would be timed with them.
    fn listen(&mut self, engine: &mut dyn Transmit, inlets: &mut Inlets) -> CallResult<bool> {
        let syscalls = inlets.syscalls();
        let any = inlets.serve(false, |receiver| {
            self.now_ns = clock::now_ns();
            receiver.deliver(self);
        })?;
        if any {
            self.polling.interrupt();
        } else {
            engine.flush()?;
            let now = clock::now_ns();
            let yields = now - self.last_request_ns > YIELD_AFTER_NS;
            self.polling.book(now, inlets.syscalls() - syscalls, yields);
            if yields {
                thread::yield_now();
            }
        }
        Ok(any)
    }

    fn answered(&mut self, sequence: u32) {
        let number = widen(sequence, self.requests);
        let is_known =
            number < self.requests && (self.gap_ns.is_some() || self.requests - number <= WINDOW);
        if !is_known
            || matches!(self.seen.record(sequence), Arrival::Duplicate | Arrival::OutsideWindow)
        {
            return;
        }
        let due_ns = self.gap_ns.map_or(self.sent_ns[(number % WINDOW) as usize], |gap_ns| {
            self.scheduled_ns(gap_ns, number)
        });
        let round_trip_ns = self.now_ns.saturating_sub(due_ns);
        self.latencies.record(round_trip_ns);
        self.usual_ns =
            if self.replies == 0 { round_trip_ns } else { (7 * self.usual_ns + round_trip_ns) / 8 };
        self.patience_ns = (4 * self.usual_ns).max(LEAST_PATIENCE_NS);
        self.replies += 1;
        self.is_last_answered |= number + 1 == self.requests;
        self.unanswered_since = None;
    }
}

impl Reader for Exchange {
    fn read<'a>(&mut self, payloads: impl Iterator<Item = &'a [u8]>) {
        let key = self.reply_key;
        payloads
            .filter_map(Stamp::read)
            .filter(|stamp| stamp.key == key)
            .for_each(|stamp| self.answered(stamp.sequence));
    }
}
