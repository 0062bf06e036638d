//! The requester's loop: sends requests and times the replies.
//!
//! In a closed loop the next request follows the reply to the last. In an open loop requests keep
//! to a schedule, and each is timed from when it was due, so a stall shows in every request that it
//! delayed.

use std::thread;

use super::endpoint::{RrIo, RrLoop, RrSpec};
use crate::engine::reader::Reader;
use crate::engine::transmit::Sent;
use crate::host::machine::topology::CpuPreference;
use crate::measure::latency::{Latencies, Recent};
use crate::measure::pacer::{Ceiling, Schedule};
use crate::packet::parse::Datagram;
use crate::packet::payload::Format;
use crate::plan::Stage;
use crate::sys::{CallResult, clock, stopwatch};
use crate::worker::counters::Counts;
use crate::worker::idle::EmptyPolls;
use crate::worker::pool::WorkerContext;
use crate::workload::endpoint::EndpointReport;
use crate::workload::shortfall::{self, BACKLOG, Shortfall};
use crate::workload::udp_stream::send_loop::{MAX_SLEEP_NS, SendStep};
use abi::sequence::{Arrival, ORIGIN, Sequence, WINDOW, widen};
use abi::stamp::{Key, Kind, Stamp};
use results::error::{Error, Result};
use results::record::{Better, Latency, Metric, MetricName, NoteCode};
use results::units::{grouped, percent};

/// A closed loop gives up on a reply after four smoothed round trips, within these bounds. Each
/// further timeout doubles the wait, so that a stalled server is not flooded.
const MIN_TIMEOUT_NS: u64 = 1_000_000;
const INITIAL_TIMEOUT_NS: u64 = 250_000_000;
const MAX_TIMEOUT_NS: u64 = 1_000_000_000;
/// With no reply at all for this long, the stage fails.
const SILENCE_NS: u64 = 5_000_000_000;
/// A reply that has not come by now may be waiting for this core.
const YIELD_AFTER_NS: u64 = 30_000;
/// After its time is up, an open loop gets this long to send the requests that were due before.
pub const OVERTIME_NS: u64 = 500_000_000;

pub struct RequestLoop {
    stage: Stage,
    drain_ns: u64,
    step: SendStep,
    /// `None` for a closed loop.
    schedule: Option<Schedule>,
    /// Keeps a closed loop below the server's limit. The wait is no part of any latency.
    ceiling: Option<Ceiling>,
    start_ns: u64,
    end_ns: u64,
    requests: u64,
    replies: u64,
    sent: Sent,
    latencies: Latencies,
    fell_silent: bool,
    seen: Sequence,
    /// In a closed loop, when each of the latest requests left.
    sent_ns: Box<[u64]>,
    smoothed_rtt_ns: u64,
    timeout_ns: u64,
    /// When the first request since the last reply left.
    unanswered_since: Option<u64>,
    last_request_ns: u64,
    is_last_answered: bool,
    /// When the batch of replies arrived.
    arrived_ns: u64,
    empty_polls: EmptyPolls,
}

impl RrLoop for RequestLoop {
    const CPU_PREFERENCE: CpuPreference = CpuPreference::Receiving;

    fn new(spec: &RrSpec, stage: &Stage) -> Result<Self> {
        let key = Key::new(Kind::Request, 0, stage.run);
        Ok(Self {
            stage: *stage,
            drain_ns: spec.drain.as_nanos() as u64,
            step: SendStep::new(Format::Stamp, [key], vec![u32::MAX]),
            schedule: stage.rate.map(Schedule::new),
            ceiling: stage.max_rate.filter(|_| stage.rate.is_none()).map(Ceiling::strict),
            start_ns: 0,
            end_ns: 0,
            requests: 0,
            replies: 0,
            sent: Sent::default(),
            latencies: Latencies::new()?,
            fell_silent: false,
            seen: Sequence::new(0),
            sent_ns: vec![0; WINDOW as usize].into(),
            smoothed_rtt_ns: 0,
            timeout_ns: INITIAL_TIMEOUT_NS,
            unanswered_since: None,
            last_request_ns: 0,
            is_last_answered: true,
            arrived_ns: 0,
            empty_polls: EmptyPolls::default(),
        })
    }

    fn run(&mut self, io: &mut RrIo, cx: &mut WorkerContext<'_>) -> CallResult<()> {
        let before = io.engine.sent();
        let outcome = self.send_requests(io, cx).and_then(|()| self.await_last_replies(io));
        self.sent = io.engine.sent() - before;
        outcome
    }

    fn recent_latency(&self) -> Option<Recent> {
        Some(self.latencies.recent.clone())
    }

    fn report(&self, report: &mut EndpointReport) {
        let seconds = clock::seconds((self.end_ns - self.start_ns).max(1));
        let unanswered = self.requests - self.replies;
        let end = &mut report.end;
        end.packets = Some(self.sent.packets);
        end.bytes = Some(self.sent.bytes);
        end.dropped = Some(self.sent.dropped);
        end.transactions = Some(self.replies);
        end.lost = Some(unanswered);
        end.workers[0].packets = Some(self.sent.packets);
        end.set_seconds(seconds);
        report.latency = self.latencies.summary();
        report.metric =
            Some(metric(&self.stage, self.replies as f64 / seconds, report.latency.as_ref()));

        if report.failure.is_none() && (self.fell_silent || self.replies == 0) {
            let cause = match self.replies {
                0 => "no reply came".into(),
                _ => format!("no reply came for {} s", clock::seconds(SILENCE_NS)),
            };
            let remedy = "check the server, and the firewalls in both directions";
            report.fail(NoteCode::ExchangeFailed, Error::new(cause).remedy(remedy));
        } else if unanswered > 0 {
            let message = format!(
                "{} of {} requests ({}) got no reply, and are in no percentile",
                grouped(unanswered),
                grouped(self.requests),
                percent(unanswered as f64 / self.requests as f64)
            );
            report.note(NoteCode::RepliesLost, message);
        }
        if let Some(shortfall) = Shortfall::of(&self.stage, self.requests as f64, 1, seconds) {
            report.notes.push(shortfall.note("pps", BACKLOG));
        }
        report.notes.extend(shortfall::rate_limited(&self.stage, self.ceiling.as_ref()));
    }
}

impl RequestLoop {
    /// Runs until a limit is reached, the replies stop, or the worker is stopped.
    fn send_requests(&mut self, io: &mut RrIo, cx: &mut WorkerContext<'_>) -> CallResult<()> {
        // The schedule begins now, so that a late start of the worker is not timed as latency.
        self.start_ns = clock::now_ns();
        let deadline_ns = self.stage.limit.deadline_ns(self.start_ns);
        let scheduled = self
            .schedule
            .map_or(u64::MAX, |schedule| schedule.count_within(deadline_ns - self.start_ns));
        let count = scheduled.min(self.stage.limit.count.unwrap_or(u64::MAX));
        let before = io.engine.sent();
        let mut overtime_end_ns = None;
        loop {
            let now = clock::now_ns();
            // A stall at the very end must show too, so what was due in time is still sent.
            let is_time_up = now >= deadline_ns
                && (self.schedule.is_none()
                    || self.requests == count
                    || now > *overtime_end_ns.get_or_insert(now + OVERTIME_NS));
            self.end_ns = if overtime_end_ns.is_some() { now } else { now.min(deadline_ns) };
            self.fell_silent = self.requests - self.replies > 3
                && self.unanswered_since.is_some_and(|since| now - since > SILENCE_NS);
            let is_due = now >= self.next_due_ns();
            if is_time_up
                || (self.requests == count && is_due)
                || self.fell_silent
                || cx.should_stop()
            {
                return Ok(());
            }
            let Sent { packets, bytes, .. } = io.engine.sent() - before;
            cx.publish(Counts { packets, bytes, transactions: self.replies, ..Counts::default() });

            cx.meter.user_time.begin();
            let requests_before = self.requests;
            if is_due && self.ceiling.as_mut().and_then(|ceiling| ceiling.delay(now)).is_none() {
                self.send(io, count, now)?;
            }
            let expects_reply = self.replies < self.requests
                && now.saturating_sub(self.last_request_ns) <= self.drain_ns;
            let has_replies = self.poll(io)?;
            cx.meter.user_time.end(has_replies || self.requests > requests_before);
            if !has_replies && !expects_reply && self.schedule.is_some() {
                self.empty_polls.reset();
                let due_ns = self.next_due_ns().min(deadline_ns).min(now + MAX_SLEEP_NS);
                io.poller.idle.wait_until(due_ns, false);
            }
        }
    }

    /// Waits until no reply has come for a while. While the last request has none, the server may
    /// be stalled, and to give up soon would hide the slowest replies.
    fn await_last_replies(&mut self, io: &mut RrIo) -> CallResult<()> {
        let mut quiet_since_ns = clock::now_ns();
        while self.replies < self.requests {
            let now = clock::now_ns();
            let may_be_stalled = self.seen.next - ORIGIN < self.requests && !self.fell_silent;
            let timeout_ns = self.drain_ns.max(if may_be_stalled { MAX_TIMEOUT_NS } else { 0 });
            let replies_before = self.replies;
            self.poll(io)?;
            if self.replies > replies_before {
                quiet_since_ns = clock::now_ns();
            } else if now - quiet_since_ns > timeout_ns {
                break;
            }
        }
        io.engine.flush()
    }

    fn next_due_ns(&self) -> u64 {
        match self.schedule {
            Some(schedule) => schedule.due_ns(self.start_ns, self.requests),
            None if self.is_last_answered => 0,
            None => self.last_request_ns + self.timeout_ns,
        }
    }

    /// Sends the requests that are due, but none past `count`.
    fn send(&mut self, io: &mut RrIo, count: u64, now: u64) -> CallResult<()> {
        let due = self.schedule.map_or(0, |schedule| schedule.count_within(now - self.start_ns));
        let waiting = due.saturating_sub(self.requests).max(1);
        let most = waiting.min(count - self.requests).min(io.engine.batch().into());
        self.sent_ns[(self.requests % WINDOW) as usize] = now;
        let taken = self.step.send(&mut *io.engine, most as u32, now)?;
        if taken > 0 {
            self.empty_polls.reset();
            if let Some(ceiling) = &mut self.ceiling {
                ceiling.spend();
            }
            if !self.is_last_answered {
                self.timeout_ns = (2 * self.timeout_ns).min(MAX_TIMEOUT_NS);
            }
            self.requests += u64::from(taken);
            self.last_request_ns = now;
            self.is_last_answered = false;
            self.unanswered_since.get_or_insert(now);
        }
        Ok(())
    }

    /// Polls for replies once. It never sleeps, because waking up would add to their latency.
    fn poll(&mut self, io: &mut RrIo) -> CallResult<bool> {
        let syscalls_before = io.poller.syscalls();
        let any = io.poller.poll(false, |receiver| {
            self.arrived_ns = clock::now_ns();
            receiver.deliver(self);
        })?;
        if any {
            self.empty_polls.reset();
            return Ok(true);
        }
        io.engine.flush()?;
        let now = clock::now_ns();
        let yields = now - self.last_request_ns > YIELD_AFTER_NS;
        let syscalls = io.poller.syscalls() - syscalls_before;
        stopwatch::paused(|| self.empty_polls.add(&mut io.poller.idle, now, syscalls, yields));
        if yields {
            stopwatch::paused(thread::yield_now);
        }
        Ok(false)
    }

    fn count_reply(&mut self, sequence: u32) {
        let number = widen(sequence, self.requests);
        let is_known =
            number < self.requests && (self.schedule.is_some() || self.requests - number <= WINDOW);
        if !is_known
            || matches!(self.seen.record(sequence), Arrival::Duplicate | Arrival::OutsideWindow)
        {
            return;
        }
        let due_ns = match self.schedule {
            Some(schedule) => schedule.due_ns(self.start_ns, number),
            None => self.sent_ns[(number % WINDOW) as usize],
        };
        let rtt_ns = self.arrived_ns.saturating_sub(due_ns);
        self.latencies.record(rtt_ns);
        self.smoothed_rtt_ns =
            if self.replies == 0 { rtt_ns } else { (7 * self.smoothed_rtt_ns + rtt_ns) / 8 };
        self.timeout_ns = (4 * self.smoothed_rtt_ns).max(MIN_TIMEOUT_NS);
        self.replies += 1;
        self.is_last_answered |= number + 1 == self.requests;
        self.unanswered_since = None;
    }
}

impl Reader for RequestLoop {
    fn read<'a>(&mut self, datagrams: impl Iterator<Item = impl Datagram<'a>>) {
        let key = Key::new(Kind::Reply, 0, self.stage.run);
        for stamp in datagrams.map(Datagram::payload).filter_map(Stamp::read) {
            if stamp.key == key {
                self.count_reply(stamp.sequence);
            }
        }
    }
}

/// The headline figure of request and response. At a set rate that is the tail latency.
pub fn metric(stage: &Stage, per_second: f64, latency: Option<&Latency>) -> Metric {
    match latency {
        Some(latency) if stage.rate.is_some() => {
            Metric { name: MetricName::P99Ns, value: latency.p99_ns as f64, better: Better::Lower }
        }
        _ => Metric::higher(MetricName::TransactionsPerSecond, per_second),
    }
}
