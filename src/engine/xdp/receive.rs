//! Receiving from an AF_XDP queue.

use rustix::event::{PollFd, PollFlags, poll};

use crate::engine::reader::{IO_TIMEOUT, Reader};
use crate::packet::parse::{Datagram, Frame};
use crate::sys::xsk::RxQueue;
use crate::sys::{CallError, CallResult, Errno, clock, stopwatch};
use abi::stamp::segment_len;

pub struct XdpReceiver {
    pub queue: RxQueue,
    pub queue_id: u32,
    pub syscalls: u64,
    /// Generic XDP runs before a batch from `gso` on the same machine is segmented.
    pub cuts_batches: bool,
    batch: usize,
    busy_poll: bool,
}

impl XdpReceiver {
    pub fn new(queue: RxQueue, queue_id: u32, batch: u32, busy_poll: bool) -> Self {
        Self { queue, queue_id, syscalls: 0, cuts_batches: false, batch: batch as usize, busy_poll }
    }

    #[inline]
    pub fn fetch(&mut self, wait: bool) -> CallResult<bool> {
        let is_empty = self.queue.is_empty();
        // Either call wakes a driver that ran out of buffers.
        let outcome = if is_empty && wait && !self.busy_poll {
            // Sleeping beats spinning wherever NAPI needs the same core.
            let timeout = clock::timespec(IO_TIMEOUT);
            let socket = &mut [PollFd::new(&self.queue.socket, PollFlags::IN)];
            stopwatch::paused(|| poll(socket, Some(&timeout))).map(drop)
        } else if (is_empty && self.busy_poll) || self.queue.needs_wakeup() {
            stopwatch::paused(|| self.queue.socket.kick_receive())
        } else {
            return Ok(!is_empty);
        };
        self.syscalls += 1;
        match outcome {
            Ok(()) | Err(Errno::INTR | Errno::AGAIN) => {}
            Err(errno) => return Err(CallError { call: "waiting on AF_XDP", errno }),
        }
        Ok(!self.queue.is_empty())
    }

    #[inline]
    pub fn deliver(&mut self, reader: &mut impl Reader) {
        if self.cuts_batches {
            self.deliver_segments(reader);
        } else {
            self.queue.receive(self.batch, |frames| reader.read(frames.map(Frame)));
        }
    }

    /// Out of line, so that the plain loop keeps its registers.
    #[inline(never)]
    fn deliver_segments(&mut self, reader: &mut impl Reader) {
        self.queue.receive(self.batch, |frames| {
            reader.read(frames.map(Frame).flat_map(|frame| {
                let (ports, payload) = (frame.ports(), frame.payload());
                payload.chunks(segment_len(payload).max(1)).map(move |segment| (ports, segment))
            }));
        });
    }
}
