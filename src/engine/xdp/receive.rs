//! Receiving from an AF_XDP queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::event::{PollFd, PollFlags, poll};

use crate::engine::reader::{IO_TIMEOUT, Reader};
use crate::packet::checksum;
use crate::packet::parse::{Datagram, Frame};
use crate::packet::stamp::segment_len;
use crate::sys::stopwatch;
use crate::sys::xsk::RxQueue;
use crate::sys::{CallError, CallResult, Errno, clock};

pub struct XdpReceiver {
    pub queue: RxQueue,
    pub queue_id: u32,
    pub syscalls: u64,
    pub inspection: Option<Inspection>,
    batch: usize,
    busy_poll: bool,
}

/// Work on each frame that most runs do not need.
#[derive(Clone)]
pub struct Inspection {
    /// Generic XDP runs before a batch from `gso` on the same machine is cut into packets.
    pub cuts_batches: bool,
    /// Counts the frames that fail, if checksums are to be verified.
    pub bad_checksums: Option<Arc<AtomicU64>>,
}

impl XdpReceiver {
    pub fn new(queue: RxQueue, queue_id: u32, batch: u32, busy_poll: bool) -> Self {
        Self { queue, queue_id, syscalls: 0, inspection: None, batch: batch as usize, busy_poll }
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
        match &self.inspection {
            None => drop(self.queue.receive(self.batch, |frames| reader.read(frames.map(Frame)))),
            Some(inspection) => inspection.deliver(&mut self.queue, self.batch, reader),
        }
    }
}

impl Inspection {
    /// Out of line, so that the plain loop keeps its registers.
    #[inline(never)]
    fn deliver(&self, queue: &mut RxQueue, batch: usize, reader: &mut impl Reader) {
        let is_sound = |frame: &&[u8]| match &self.bad_checksums {
            Some(bad) if !checksum::is_valid(frame) => {
                bad.fetch_add(1, Ordering::Relaxed);
                false
            }
            _ => true,
        };
        queue.receive(batch, |frames| {
            reader.read(frames.filter(is_sound).map(Frame).flat_map(|frame| {
                let ports = frame.ports();
                let payload = frame.payload();
                let length = if self.cuts_batches { segment_len(payload) } else { payload.len() };
                payload.chunks(length.max(1)).map(move |segment| (ports, segment))
            }));
        });
    }
}
