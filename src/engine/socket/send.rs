//! Sending on connected sockets, one per stream.

use std::os::fd::AsFd;
use std::sync::Arc;

use socket2::Socket;

use crate::engine::kind::Engine;
use crate::engine::spec::AdoptedSockets;
use crate::engine::transmit::{Burst, Sent, Transmit};
use crate::sys::mmsg::{self, Messages};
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
/// `send` makes this many calls in a row, so that the worker's bookkeeping is no part of its cost.
const CALLS_PER_BURST: u32 = 32;

/// How many packets an error affects, and the error.
type Refused = (u32, Errno);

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
    /// The calls for one burst, with `send`.
    calls: u32,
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
            // Streams take turns packet by packet, and another protocol's each have their own time.
            calls: match (engine, &sockets[..], adopted) {
                (Engine::Send, [_], None) => CALLS_PER_BURST,
                _ => 1,
            },
            segment_lens: vec![0; sockets.len()],
            sockets,
            sizes,
            batch,
            sent: Sent::default(),
            rejections_in_a_row: 0,
        })
    }

    /// Returns how many packets were sent, and what stopped the next.
    #[inline]
    fn call(&mut self, burst: &Burst) -> CallResult<(u32, Option<Refused>)> {
        let socket = self.sockets[burst.stream].as_fd();
        let count = burst.count.min(self.longest_burst());
        let (length, messages) = &mut self.sizes[burst.size];
        let mut header = burst.first;
        let mut write_header = |payload: &mut [u8]| {
            payload[..STAMP_LEN].copy_from_slice(&header.to_bytes());
            header = header.after(1);
        };
        let send = |datagram: &[u8]| mmsg::send_one(socket, datagram);
        let (outcome, affected) = match self.engine {
            Engine::Mmsg => {
                (0..count as usize).for_each(|index| write_header(messages.buffer(index)));
                // An error after the first message is not reported, and that message is offered again.
                let sent = stopwatch::paused(|| messages.send(socket, count as usize));
                (sent.map(|sent| sent as u32), 1)
            }
            Engine::Gso => {
                if self.segment_lens[burst.stream] != *length {
                    stopwatch::paused(|| UDP_SEGMENT.set(socket, *length as i32))?;
                    self.segment_lens[burst.stream] = *length;
                    self.sent.syscalls += 1;
                }
                let datagram = &mut messages.buffer(0)[..*length * count as usize];
                datagram.chunks_exact_mut(*length).for_each(write_header);
                (stopwatch::paused(|| send(datagram)).map(|_| count), count)
            }
            _ => {
                let datagram = messages.buffer(0);
                let send_one = |sent| {
                    write_header(datagram);
                    send(datagram).err().map(|errno| (sent, Some((1, errno))))
                };
                let (sent, refused) =
                    stopwatch::paused(|| (0..count).find_map(send_one)).unwrap_or((count, None));
                self.sent.syscalls += u64::from(sent) + u64::from(refused.is_some());
                return Ok((sent, refused));
            }
        };
        self.sent.syscalls += 1;
        Ok((outcome.unwrap_or(0), outcome.err().map(|errno| (affected, errno))))
    }

    /// Deals with the first packets of `burst`, which were refused. Returns how many that takes.
    #[cold]
    fn recover(&mut self, burst: &Burst, (affected, errno): Refused) -> CallResult<u32> {
        match errno {
            // The qdisc or the driver had no room, or the firewall dropped it.
            Errno::NOBUFS | Errno::PERM if self.retries_drops => Ok(0),
            Errno::NOBUFS | Errno::PERM => {
                self.sent.dropped += u64::from(affected);
                // The firewall sees a datagram whole. A driver may have taken its first segments.
                if errno == Errno::NOBUFS {
                    self.sent.maybe_sent += u64::from(affected - 1);
                }
                Ok(affected)
            }
            Errno::AGAIN | Errno::INTR => Ok(0),
            Errno::INVAL if affected > OLD_MAX_SEGMENTS => {
                self.batch = OLD_MAX_SEGMENTS;
                self.send(burst)
            }
            Errno::CONNREFUSED | Errno::HOSTUNREACH | Errno::NETUNREACH | Errno::ACCESS
                if self.rejections_in_a_row < MAX_REJECTIONS_IN_A_ROW =>
            {
                self.rejections_in_a_row += 1;
                self.sent.rejections += 1;
                self.send(burst)
            }
            _ => Err(CallError {
                call: if self.engine == Engine::Mmsg { "sendmmsg" } else { "send" },
                errno,
            }),
        }
    }
}

impl Transmit for SocketSender {
    fn send(&mut self, burst: &Burst) -> CallResult<u32> {
        let (sent, refused) = self.call(burst)?;
        if sent > 0 {
            self.sent.packets += u64::from(sent);
            self.sent.bytes += u64::from(sent) * self.sizes[burst.size].0 as u64;
            self.rejections_in_a_row = 0;
        }
        match refused {
            None => Ok(sent),
            Some(refused) => Ok(sent + self.recover(&burst.after(sent), refused)?),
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

    fn longest_burst(&self) -> u32 {
        self.batch * self.calls
    }
}
