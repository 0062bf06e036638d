//! Requests and replies on connections that stay open.
//!
//! In a closed loop each connection has one request out. In an open loop requests keep to a
//! schedule, and each is timed from when it was due, so that a stall shows in every request that it
//! delayed.

use std::net::TcpStream;
use std::sync::Arc;

use super::connection::{Connection, Fault, Io, Next};
use super::framing::{Framer, MessageFormat, MessageKind};
use crate::measure::pacer::Schedule;
use crate::sys::{CallResult, clock};
use crate::worker::counters::Counts;

/// Sends one message again and again. Its clones share the message.
#[derive(Clone)]
pub struct Outbox {
    message: Arc<[u8]>,
    /// Whole messages sent.
    sent: u64,
    /// Bytes sent of the next message.
    offset: usize,
}

impl Outbox {
    pub fn new(message: Vec<u8>) -> Self {
        Self { message: message.into(), sent: 0, offset: 0 }
    }

    /// Whether the socket took anything.
    fn send(&mut self, io: &mut Io, stream: &TcpStream) -> CallResult<bool> {
        let Some(taken) = io.send(stream, &self.message[self.offset..])? else { return Ok(false) };
        self.offset += taken;
        if self.offset == self.message.len() {
            self.sent += 1;
            self.offset = 0;
        }
        Ok(true)
    }
}

/// Sends requests and times the replies. It counts only those that were answered.
pub struct Caller {
    stream: Arc<TcpStream>,
    requests: Outbox,
    replies: Framer,
    request_limit: u64,
    /// `None` for a closed loop.
    schedule: Option<Schedule>,
    /// In a closed loop, when the request that is out began to leave.
    asked_ns: u64,
}

impl Caller {
    pub fn new(
        stream: Arc<TcpStream>,
        framing: MessageFormat,
        requests: Outbox,
        request_limit: u64,
        schedule: Option<Schedule>,
    ) -> Self {
        let replies = Framer::new(framing, MessageKind::Reply);
        Self { stream, requests, replies, request_limit, schedule, asked_ns: 0 }
    }

    /// When there is next something to send. `None` if that depends on a reply, or is never.
    fn due_ns(&self, io: &Io, answered: u64) -> Option<u64> {
        let sent = self.requests.sent;
        match self.schedule {
            _ if self.requests.offset > 0 => Some(0),
            _ if sent == self.request_limit => None,
            Some(schedule) => {
                Some(schedule.due_ns(io.start_ns, sent)).filter(|&due_ns| io.should_send(due_ns))
            }
            None => (sent == answered && !io.is_ending()).then_some(0),
        }
    }

    /// Reads replies, and returns whether any bytes came.
    fn read_replies(&mut self, io: &mut Io, counts: &mut Counts) -> Result<bool, Fault> {
        let Some(length) = io.receive(&self.stream)? else { return Ok(false) };
        let now = clock::now_ns();
        let replies = self.replies.feed(&io.buffer[..length])?.transactions;
        if replies > self.requests.sent - counts.transactions {
            return Err(Fault::Garbled);
        }
        for number in counts.transactions..counts.transactions + replies {
            let since =
                self.schedule.map_or(self.asked_ns, |open| open.due_ns(io.start_ns, number));
            io.record_latency(now.saturating_sub(since));
        }
        counts.transactions += replies;
        counts.bytes += replies * self.replies.framing.payload_bytes() as u64;
        Ok(true)
    }
}

impl Connection for Caller {
    fn step(&mut self, io: &mut Io, counts: &mut Counts) -> Result<Next, Fault> {
        let mut due_ns = self.due_ns(io, counts.transactions);
        if due_ns.is_some_and(|due_ns| due_ns <= io.now_ns) {
            due_ns = io.delay().or(due_ns);
        }
        let mut has_moved = false;
        if due_ns.is_some_and(|due_ns| due_ns <= io.now_ns) {
            if self.requests.offset == 0 {
                self.asked_ns = io.now_ns;
            }
            has_moved = self.requests.send(io, &self.stream)?;
        }
        let awaits_reply = self.requests.sent > counts.transactions;
        if awaits_reply {
            has_moved |= self.read_replies(io, counts)?;
        }
        Ok(match due_ns {
            _ if has_moved => Next::Now,
            Some(due_ns) if due_ns > io.now_ns => Next::At(due_ns),
            None if !awaits_reply => Next::Never,
            _ => Next::Blocked,
        })
    }
}

/// Answers requests. It counts the payload received, and the requests that are complete.
pub struct Answerer {
    pub stream: Arc<TcpStream>,
    pub requests: Framer,
    pub replies: Outbox,
}

impl Connection for Answerer {
    /// Nothing is read while a reply is unsent, so a caller that does not read is held back.
    fn step(&mut self, io: &mut Io, counts: &mut Counts) -> Result<Next, Fault> {
        if self.replies.sent == counts.transactions {
            let Some(length) = io.receive(&self.stream)? else {
                return Ok(if io.is_ending() { Next::Never } else { Next::Blocked });
            };
            let found = self.requests.feed(&io.buffer[..length])?;
            counts.bytes += found.bytes;
            counts.transactions += found.transactions;
        }
        if self.replies.sent == counts.transactions {
            return Ok(Next::Now);
        }
        if let Some(due_ns) = io.delay() {
            return Ok(Next::At(due_ns));
        }
        Ok(if self.replies.send(io, &self.stream)? { Next::Now } else { Next::Blocked })
    }
}
