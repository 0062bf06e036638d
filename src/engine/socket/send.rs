//! Sending on connected sockets, one per stream.

use std::os::fd::AsFd;
use std::sync::Arc;

use rustix::net::SendFlags;
use socket2::Socket;

use crate::engine::kind::Engine;
use crate::engine::spec::AdoptedSockets;
use crate::engine::transmit::{Burst, Sent, Transmit};
use crate::sys::mmsg::Messages;
use crate::sys::socket::{self, UDP_SEGMENT};
use crate::sys::{CallError, CallResult, Errno, stopwatch};
use abi::STAMP_LEN;

/// UDP_MAX_SEGMENTS, today and before Linux 6.9.
pub const MAX_SEGMENTS: u32 = 128;
const OLD_MAX_SEGMENTS: u32 = 64;
/// What fits the 16-bit length, behind an IPv6 header.
pub const MAX_DATAGRAM: usize = 65_487;
/// An ICMP error fails one call. This many in a row mean that the route itself has failed.
const MAX_REJECTIONS_IN_A_ROW: u32 = 1000;

pub struct SocketSender {
    /// A packet that the kernel refuses is offered again, and is not counted as dropped. Another
    /// protocol has no way to report our drops, and would take a skipped number for loss.
    retries_drops: bool,
    engine: Engine,
    sockets: Vec<Arc<Socket>>,
    /// For each length: the length, and buffers that hold the payload behind the stamp.
    sizes: Vec<(usize, Messages)>,
    /// The segment size that each socket is set to.
    segment_lens: Vec<usize>,
    batch: u32,
    sent: Sent,
    rejections_in_a_row: u32,
}

impl SocketSender {
    pub fn new(
        engine: Engine,
        sockets: Vec<Arc<Socket>>,
        lengths: &[usize],
        batch: u32,
        adopted: Option<&AdoptedSockets>,
    ) -> CallResult<Self> {
        // `gso` has a whole batch in one buffer.
        let (buffers, segments) = if engine == Engine::Gso { (1, batch) } else { (batch, 1) };
        let mut sizes = Vec::new();
        for &length in lengths {
            let mut messages = Messages::new(buffers as usize, length * segments as usize)?;
            if let Some(pattern) = adopted.and_then(|adopted| adopted.pattern) {
                let payload = Vec::from_iter(pattern.iter().copied().cycle().take(length));
                let datagram = payload.repeat(segments as usize);
                (0..buffers as usize)
                    .for_each(|index| messages.buffer(index).copy_from_slice(&datagram));
            }
            sizes.push((length, messages));
        }
        Ok(Self {
            retries_drops: adopted.is_some(),
            engine,
            segment_lens: vec![0; sockets.len()],
            sockets,
            sizes,
            batch,
            sent: Sent::default(),
            rejections_in_a_row: 0,
        })
    }

    /// Makes one system call. Returns how many packets an error would affect, and the outcome.
    #[inline]
    fn call(&mut self, burst: &Burst) -> CallResult<(u32, Result<u32, Errno>)> {
        let socket = self.sockets[burst.stream].as_fd();
        let count = burst.count.min(self.batch);
        let (length, messages) = &mut self.sizes[burst.size];
        let mut header = burst.first;
        let mut write_header = |payload: &mut [u8]| {
            payload[..STAMP_LEN].copy_from_slice(&header.to_bytes());
            header = header.after(1);
        };
        if self.engine == Engine::Mmsg {
            (0..count as usize).for_each(|index| write_header(messages.buffer(index)));
            // An error after the first message is not reported, and that message is offered again.
            let sent = stopwatch::paused(|| messages.send(socket, count as usize));
            return Ok((1, sent.map(|sent| sent as u32)));
        }
        // `send` is `gso` with a batch of one.
        if self.engine == Engine::Gso && self.segment_lens[burst.stream] != *length {
            stopwatch::paused(|| UDP_SEGMENT.set(socket, *length as i32))?;
            self.segment_lens[burst.stream] = *length;
            self.sent.syscalls += 1;
        }
        let datagram = &mut messages.buffer(0)[..*length * count as usize];
        datagram.chunks_exact_mut(*length).for_each(write_header);
        let sent = stopwatch::paused(|| rustix::net::send(socket, datagram, SendFlags::empty()));
        Ok((count, sent.map(|_| count)))
    }
}

impl Transmit for SocketSender {
    fn send(&mut self, burst: &Burst) -> CallResult<u32> {
        let (affected, outcome) = self.call(burst)?;
        self.sent.syscalls += 1;
        match outcome {
            Ok(count) => {
                self.sent.packets += u64::from(count);
                self.sent.bytes += u64::from(count) * self.sizes[burst.size].0 as u64;
                self.rejections_in_a_row = 0;
                Ok(count)
            }
            // The qdisc or the driver had no room, or the firewall dropped it.
            Err(Errno::NOBUFS | Errno::PERM) if self.retries_drops => Ok(0),
            Err(errno @ (Errno::NOBUFS | Errno::PERM)) => {
                self.sent.dropped += u64::from(affected);
                // The firewall sees a datagram whole. A driver may have taken its first segments.
                if errno == Errno::NOBUFS {
                    self.sent.maybe_sent += u64::from(affected - 1);
                }
                Ok(affected)
            }
            Err(Errno::AGAIN | Errno::INTR) => Ok(0),
            Err(Errno::INVAL) if affected > OLD_MAX_SEGMENTS => {
                self.batch = OLD_MAX_SEGMENTS;
                self.send(burst)
            }
            Err(Errno::CONNREFUSED | Errno::HOSTUNREACH | Errno::NETUNREACH | Errno::ACCESS)
                if self.rejections_in_a_row < MAX_REJECTIONS_IN_A_ROW =>
            {
                self.rejections_in_a_row += 1;
                self.sent.rejections += 1;
                self.send(burst)
            }
            Err(errno) => Err(CallError {
                call: if self.engine == Engine::Mmsg { "sendmmsg" } else { "send" },
                errno,
            }),
        }
    }

    fn in_flight(&self) -> CallResult<u64> {
        self.sockets.iter().map(socket::unsent_bytes).sum()
    }

    fn sent(&self) -> Sent {
        self.sent
    }

    fn batch(&self) -> u32 {
        self.batch
    }
}
