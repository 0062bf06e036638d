//! The UDP sockets behind an AF_XDP receiver, for test packets that reach the stack: on another
//! interface, by Azure's synthetic path, in fragments, or on a queue without a socket.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::event::{Timespec, epoll};
use socket2::Socket;

use super::receive::SocketReceiver;
use crate::engine::kind::Engine;
use crate::engine::reader::{IO_TIMEOUT, Reader};
use crate::sys::{Call, CallError, CallResult, Errno, clock, stopwatch};
use abi::stamp::{Kind, Stamp};

const BATCH: u32 = 32;

pub struct FallbackReceiver {
    sockets: Vec<SocketReceiver>,
    poller: OwnedFd,
    polls: u64,
    /// The socket that has fetched a batch.
    ready: usize,
    takes_unmarked: bool,
    packets: Arc<AtomicU64>,
}

impl FallbackReceiver {
    /// It counts the test's datagrams in `packets`.
    pub fn new(
        sockets: &[Arc<Socket>],
        takes_unmarked: bool,
        packets: Arc<AtomicU64>,
    ) -> CallResult<Self> {
        let poller = epoll::create(epoll::CreateFlags::CLOEXEC).call("epoll_create")?;
        let mut receivers = Vec::new();
        for (index, socket) in (0..).zip(sockets) {
            epoll::add(&poller, socket, epoll::EventData::new_u64(index), epoll::EventFlags::IN)
                .call("epoll_ctl")?;
            receivers.push(SocketReceiver::new(Engine::Mmsg, socket.clone(), BATCH)?);
        }
        Ok(Self { sockets: receivers, poller, polls: 0, ready: 0, takes_unmarked, packets })
    }

    /// Whether a batch is ready. With `wait`, blocks up to [`IO_TIMEOUT`].
    pub fn fetch(&mut self, wait: bool) -> CallResult<bool> {
        self.polls += 1;
        let mut events = [MaybeUninit::uninit()];
        let timeout = if wait { clock::timespec(IO_TIMEOUT) } else { Timespec::default() };
        let poll = || {
            epoll::wait(&self.poller, &mut events, Some(&timeout))
                .map(|(ready, _)| ready.first().copied())
        };
        self.ready = match stopwatch::paused(poll) {
            Ok(Some(event)) => event.data.u64() as usize,
            Ok(_) | Err(Errno::INTR) => return Ok(false),
            Err(errno) => return Err(CallError { call: "epoll_wait", errno }),
        };
        self.sockets[self.ready].fetch(false)
    }

    /// Hands over the fetched datagrams, less those that the XDP program has counted as foreign.
    /// Out of line, so that the other engines' loops keep their registers.
    #[cold]
    #[inline(never)]
    pub fn deliver(&mut self, reader: &mut impl Reader) {
        let datagrams = self.sockets[self.ready].take().filter(|(_, payload)| {
            let Some(stamp) = Stamp::read(payload) else { return false };
            let kind = stamp.key.kind();
            let is_measured = matches!(kind, Some(Kind::Data | Kind::Request | Kind::Reply));
            self.packets.fetch_add((self.takes_unmarked || is_measured).into(), Ordering::Relaxed);
            self.takes_unmarked || kind.is_some()
        });
        reader.read(datagrams);
    }

    pub fn syscalls(&self) -> u64 {
        self.polls + self.sockets.iter().map(|socket| socket.syscalls).sum::<u64>()
    }
}

impl AsFd for FallbackReceiver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
