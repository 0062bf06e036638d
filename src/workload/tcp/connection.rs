//! The interface between a connection's state machine and the event loop that steps it.

use std::os::fd::{AsFd, OwnedFd};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::net::{RecvFlags, SendFlags, recv, send};

use crate::measure::latency::Latencies;
use crate::measure::pacer::Ceiling;
use crate::sys::mapping::PageAligned;
use crate::sys::{Call, CallError, CallResult, Errno};
use crate::worker::counters::Counts;
use crate::workload::udp_rr::request::OVERTIME_NS;

/// A state machine that takes a few system calls per step. One that opens sockets of its own passes
/// each to [`Io::watch`].
pub trait Connection: Send + 'static {
    fn step(&mut self, io: &mut Io, counts: &mut Counts) -> Result<Next, Fault>;
}

/// When a connection wants its next step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    Now,
    /// A call would have blocked: when the socket changes.
    Blocked,
    /// At this time, or when the socket changes.
    At(u64),
    Never,
}

/// Why a connection ended before it was done.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum Fault {
    /// With a FIN, and not with a reset.
    #[strum(to_string = "the other end closed the connection")]
    Closed,
    /// What was under way at the end did not complete.
    #[strum(to_string = "the connection stalled")]
    Stalled,
    #[strum(to_string = "the other end sent what the test does not")]
    Garbled,
    #[strum(to_string = "{0}")]
    Call(CallError),
}

impl From<CallError> for Fault {
    fn from(error: CallError) -> Self {
        Self::Call(error)
    }
}

/// What a worker's connections share.
pub struct Io {
    /// What was last received, or what there is to send.
    pub buffer: PageAligned,
    pub latencies: Option<Latencies>,
    /// The same for all workers.
    pub start_ns: u64,
    pub now_ns: u64,
    pub deadline_ns: u64,
    /// When the worker learnt that the time was up, unless its connections were done before.
    pub ending_ns: Option<u64>,
    pub syscalls: u64,
    /// Connections that were refused, and tried again.
    pub retries: u64,
    /// Segments that were sent again on connections that are closed by now.
    pub retransmits: u64,
    /// On the writes, requests or replies of all its connections.
    pub ceiling: Option<Ceiling>,
    /// A connection that has its worker to itself blocks in the call, which saves two more calls.
    pub(super) may_block: bool,
    pub(super) receive_flags: RecvFlags,
    pub(super) epoll: OwnedFd,
    /// The index of the connection that is being stepped.
    pub(super) current: usize,
}

impl Io {
    /// The time is up: complete what is under way, and begin nothing.
    #[inline]
    pub fn is_ending(&self) -> bool {
        self.ending_ns.is_some()
    }

    /// Whether to send a request that is due at `due_ns`. A stall at the very end must show, so
    /// requests that were due before the end are still sent for a while after it.
    pub fn should_send(&self, due_ns: u64) -> bool {
        self.ending_ns.is_none_or(|since| {
            due_ns < since.min(self.deadline_ns) && self.now_ns < since + OVERTIME_NS
        })
    }

    /// When the server's rate limit allows the next write, unless that is now.
    #[inline]
    pub fn delay(&mut self) -> Option<u64> {
        self.ceiling.as_mut()?.delay(self.now_ns)
    }

    /// Counts a system call, and returns `None` if it would have blocked.
    #[inline]
    pub fn attempt<T>(
        &mut self,
        name: &'static str,
        outcome: Result<T, Errno>,
    ) -> CallResult<Option<T>> {
        self.syscalls += 1;
        match outcome {
            Err(Errno::AGAIN | Errno::INTR | Errno::INPROGRESS) => Ok(None),
            other => other.map(Some).call(name),
        }
    }

    #[inline]
    pub fn send(&mut self, socket: impl AsFd, bytes: &[u8]) -> CallResult<Option<usize>> {
        let outcome = send(socket, bytes, self.send_flags());
        self.count_write("send", outcome)
    }

    /// Sends the first `length` bytes of the buffer.
    #[inline]
    pub fn send_buffer(&mut self, socket: impl AsFd, length: usize) -> CallResult<Option<usize>> {
        let outcome = send(socket, &self.buffer[..length], self.send_flags());
        self.count_write("send", outcome)
    }

    #[inline]
    pub fn count_write(
        &mut self,
        name: &'static str,
        outcome: Result<usize, Errno>,
    ) -> CallResult<Option<usize>> {
        if let (Some(ceiling), Ok(1..)) = (&mut self.ceiling, outcome) {
            ceiling.spend();
        }
        self.attempt(name, outcome)
    }

    /// Reads into the buffer, and returns the length, which is never 0.
    #[inline]
    pub fn receive(&mut self, socket: impl AsFd) -> Result<Option<usize>, Fault> {
        let mut flags = self.receive_flags;
        flags.set(RecvFlags::DONTWAIT, !self.may_block);
        let received = recv(socket, &mut self.buffer[..], flags).map(|(length, _)| length);
        match self.attempt("recv", received)? {
            Some(0) => Err(Fault::Closed),
            length => Ok(length),
        }
    }

    /// Has the current connection stepped whenever one of `events` happens, until the socket is
    /// closed.
    pub fn watch(&mut self, socket: impl AsFd, events: EventFlags) -> CallResult<()> {
        self.syscalls += 1;
        let data = EventData::new_u64(self.current as u64);
        epoll::add(&self.epoll, socket, data, events | EventFlags::ET).call("epoll_ctl")
    }

    pub fn record_latency(&mut self, ns: u64) {
        if let Some(latencies) = &mut self.latencies {
            latencies.record(ns);
        }
    }

    fn send_flags(&self) -> SendFlags {
        SendFlags::NOSIGNAL | if self.may_block { SendFlags::empty() } else { SendFlags::DONTWAIT }
    }
}
