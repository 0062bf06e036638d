//! Requests and replies on connections that stay open.
//!
//! In a closed loop each connection has one request out. In an open loop requests keep to a schedule,
//! and each is timed from when it was due, so that a stall shows in every request it held up.

use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use super::crew::{Crew, Orders};
use super::framing::{Dialect, Framer, Message};
use super::lane::{Fault, Io, Lane, Next, Tally};
use crate::error::Result;
use crate::measure::pacer::share;
use crate::sys::{CallResult, clock};

pub const READ_BYTES: usize = 128 << 10;

/// `per_second` and `count` are of all streams together. The tallies are of answered requests.
pub fn call(
    streams: &[Arc<TcpStream>],
    cpus: &[u32],
    dialect: Dialect,
    per_second: Option<f64>,
    count: Option<u64>,
    orders: Orders,
) -> Result<Crew> {
    let request: Arc<[u8]> = dialect.request().into();
    let caller = |(index, stream): (usize, &Arc<TcpStream>)| Caller {
        stream: stream.clone(),
        requests: Outbox::new(&request),
        replies: Framer::new(dialect, Message::Reply),
        payload_bytes: dialect.payload_bytes() as u64,
        quota: share(count, index, streams.len()),
        schedule: per_second.map(|rate| Schedule {
            first_ns: index as f64 * 1e9 / rate,
            gap_ns: streams.len() as f64 * 1e9 / rate,
        }),
        asked_ns: 0,
    };
    let is_paced = per_second.is_some();
    let orders = Orders { buffer_bytes: READ_BYTES, is_paced, is_timed: true, ..orders };
    Crew::start(streams.iter().enumerate().map(caller).collect(), cpus, orders)
}

/// The tallies are of payload received, and of whole requests.
pub fn answer(
    streams: &[Arc<TcpStream>],
    cpus: &[u32],
    dialect: Dialect,
    orders: Orders,
) -> Result<Crew> {
    let reply: Arc<[u8]> = dialect.reply().into();
    let answerer = |stream: &Arc<TcpStream>| Answerer {
        stream: stream.clone(),
        requests: Framer::new(dialect, Message::Request),
        replies: Outbox::new(&reply),
    };
    let orders = Orders { buffer_bytes: READ_BYTES, ..orders };
    Crew::start(streams.iter().map(answerer).collect(), cpus, orders)
}

/// Sends one message again and again.
struct Outbox {
    message: Arc<[u8]>,
    /// Whole messages, and bytes of the next.
    sent: u64,
    offset: usize,
}

impl Outbox {
    fn new(message: &Arc<[u8]>) -> Self {
        Self { message: message.clone(), sent: 0, offset: 0 }
    }

    /// Whether the socket took anything.
    fn send(&mut self, io: &mut Io, stream: &TcpStream) -> CallResult<bool> {
        let Some(taken) = io.send(stream, &self.message[self.offset..])? else { return Ok(false) };
        self.offset += taken;
        if self.offset == self.message.len() {
            (self.sent, self.offset) = (self.sent + 1, 0);
        }
        Ok(true)
    }
}

#[derive(Clone, Copy)]
struct Schedule {
    first_ns: f64,
    gap_ns: f64,
}

impl Schedule {
    fn due_ns(self, start_ns: u64, number: u64) -> u64 {
        start_ns.saturating_add((self.first_ns + number as f64 * self.gap_ns) as u64)
    }
}

struct Caller {
    stream: Arc<TcpStream>,
    requests: Outbox,
    replies: Framer,
    payload_bytes: u64,
    quota: u64,
    /// `None` for a closed loop.
    schedule: Option<Schedule>,
    /// In a closed loop, when the request that is out began to leave.
    asked_ns: u64,
}

impl Caller {
    /// When there is next something to send. `None` if that depends on a reply, or is never.
    fn due_ns(&self, io: &Io, answered: u64) -> Option<u64> {
        let sent = self.requests.sent;
        match self.schedule {
            _ if self.requests.offset > 0 => Some(0),
            _ if sent == self.quota => None,
            Some(schedule) => {
                Some(schedule.due_ns(io.start_ns, sent)).filter(|&due_ns| io.owes(due_ns))
            }
            None => (sent == answered && !io.is_ending()).then_some(0),
        }
    }

    /// Whether anything came.
    fn listen(&mut self, io: &mut Io, tally: &mut Tally) -> Result<bool, Fault> {
        let Some(length) = io.receive(&self.stream)? else { return Ok(false) };
        let now = clock::now_ns();
        let replies = self.replies.feed(&io.buffer[..length])?.transactions;
        if replies > self.requests.sent - tally.transactions {
            return Err(Fault::Garbled);
        }
        for number in tally.transactions..tally.transactions + replies {
            let since = self.schedule.map_or(self.asked_ns, |it| it.due_ns(io.start_ns, number));
            io.latencies.iter_mut().for_each(|all| all.record(now.saturating_sub(since)));
        }
        tally.transactions += replies;
        tally.bytes += replies * self.payload_bytes;
        Ok(true)
    }
}

impl Lane for Caller {
    fn socket(&self) -> Option<BorrowedFd<'_>> {
        Some(self.stream.as_fd())
    }

    fn step(&mut self, io: &mut Io, tally: &mut Tally) -> Result<Next, Fault> {
        let due_ns = self.due_ns(io, tally.transactions);
        let mut has_moved = false;
        if due_ns.is_some_and(|due_ns| due_ns <= io.now_ns) {
            if self.requests.offset == 0 {
                self.asked_ns = io.now_ns;
            }
            has_moved = self.requests.send(io, &self.stream)?;
        }
        let awaits_reply = self.requests.sent > tally.transactions;
        if awaits_reply {
            has_moved |= self.listen(io, tally)?;
        }
        Ok(match due_ns {
            _ if has_moved => Next::Now,
            Some(due_ns) if due_ns > io.now_ns => Next::At(due_ns),
            None if !awaits_reply => Next::Never,
            _ => Next::Blocked,
        })
    }
}

struct Answerer {
    stream: Arc<TcpStream>,
    requests: Framer,
    replies: Outbox,
}

impl Lane for Answerer {
    fn socket(&self) -> Option<BorrowedFd<'_>> {
        Some(self.stream.as_fd())
    }

    /// It reads nothing while it owes a reply, so a caller that does not read is held back.
    fn step(&mut self, io: &mut Io, tally: &mut Tally) -> Result<Next, Fault> {
        if self.replies.sent == tally.transactions {
            let Some(length) = io.receive(&self.stream)? else {
                return Ok(if io.is_ending() { Next::Never } else { Next::Blocked });
            };
            let found = self.requests.feed(&io.buffer[..length])?;
            tally.bytes += found.bytes;
            tally.transactions += found.transactions;
        }
        let is_blocked =
            self.replies.sent < tally.transactions && !self.replies.send(io, &self.stream)?;
        Ok(if is_blocked { Next::Blocked } else { Next::Now })
    }
}
