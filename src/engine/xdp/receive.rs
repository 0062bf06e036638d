//! Receiving from an AF_XDP queue.

use rustix::event::{PollFd, PollFlags, poll};

use crate::engine::reader::{IO_TIMEOUT, Reader};
use crate::packet::parse::Frame;
use crate::sys::xsk::RxQueue;
use crate::sys::{CallError, CallResult, Errno, clock};

pub struct XdpReceiver {
    pub queue: RxQueue,
    pub queue_id: u32,
    pub syscalls: u64,
    batch: usize,
    busy_poll: bool,
}

impl XdpReceiver {
    pub fn new(queue: RxQueue, queue_id: u32, batch: u32, busy_poll: bool) -> Self {
        Self { queue, queue_id, syscalls: 0, batch: batch as usize, busy_poll }
    }

    #[inline]
    pub fn fetch(&mut self, wait: bool) -> CallResult<bool> {
        let is_empty = self.queue.available() == 0;
        // Either call wakes a driver that ran out of buffers.
        let outcome = if is_empty && wait && !self.busy_poll {
            // Sleeping beats spinning wherever NAPI needs the same core.
            let timeout = clock::timespec(IO_TIMEOUT);
            poll(&mut [PollFd::new(&self.queue.socket, PollFlags::IN)], Some(&timeout)).map(drop)
        } else if (is_empty && self.busy_poll) || self.queue.needs_wakeup() {
            self.queue.socket.kick_receive()
        } else {
            return Ok(!is_empty);
        };
        self.syscalls += 1;
        match outcome {
            Ok(()) | Err(Errno::INTR | Errno::AGAIN) => {}
            Err(errno) => return Err(CallError { call: "waiting on AF_XDP", errno }),
        }
        Ok(self.queue.available() > 0)
    }

    #[inline]
    pub fn deliver(&mut self, reader: &mut impl Reader) {
        self.queue.receive(self.batch, |frames| reader.read(frames.map(Frame)));
    }
}
