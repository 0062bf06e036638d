//! The UDP sockets behind an AF_XDP receiver, for test packets that reach the stack: on another
//! interface, by Azure's synthetic path, in fragments, or on a queue without a socket.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::event::{Timespec, epoll};

use super::listen::SocketMeter;
use super::{Shared, SocketReceiver};
use crate::engine::Engine;
use crate::engine::receiving::{Meter, Missed};
use crate::packet::frame::Ports;
use crate::packet::stamp::{Kind, Stamp};
use crate::sys::{Call, CallError, CallResult, Errno};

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

pub struct FallbackMeter {
    drops: SocketMeter,
    packets: Arc<AtomicU64>,
}

impl FallbackReceiver {
    pub fn new(sockets: Vec<Shared>, takes_unmarked: bool) -> CallResult<(Self, FallbackMeter)> {
        let poller = epoll::create(epoll::CreateFlags::CLOEXEC).call("epoll_create")?;
        let mut receivers = Vec::new();
        for (index, socket) in (0..).zip(&sockets) {
            epoll::add(&poller, socket, epoll::EventData::new_u64(index), epoll::EventFlags::IN)
                .call("epoll_ctl")?;
            receivers.push(SocketReceiver::new(Engine::Mmsg, socket.clone(), BATCH)?);
        }
        let packets = Arc::<AtomicU64>::default();
        let meter = FallbackMeter { drops: SocketMeter::new(sockets), packets: packets.clone() };
        Ok((
            Self { sockets: receivers, poller, polls: 0, ready: 0, takes_unmarked, packets },
            meter,
        ))
    }

    /// Never waits.
    pub fn fetch(&mut self) -> CallResult<bool> {
        self.polls += 1;
        let mut events = [MaybeUninit::uninit()];
        self.ready = match epoll::wait(&self.poller, &mut events, Some(&Timespec::default())) {
            Ok(([event], _)) => event.data.u64() as usize,
            Ok(_) | Err(Errno::INTR) => return Ok(false),
            Err(errno) => return Err(CallError { call: "epoll_wait", errno }),
        };
        self.sockets[self.ready].fetch(false)
    }

    /// The datagrams that were fetched, less those that the XDP program counts as foreign.
    pub fn take(&mut self) -> impl Iterator<Item = (Ports, &[u8])> {
        let (takes_unmarked, packets) = (self.takes_unmarked, &self.packets);
        self.sockets[self.ready].take().filter(move |(_, payload)| {
            let Some(stamp) = Stamp::read(payload) else { return false };
            let kind = stamp.key.kind();
            let is_measured = matches!(kind, Some(Kind::Data | Kind::Request | Kind::Reply));
            packets.fetch_add((takes_unmarked || is_measured).into(), Ordering::Relaxed);
            takes_unmarked || kind.is_some()
        })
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

impl Meter for FallbackMeter {
    fn read(&self) -> CallResult<Missed> {
        let overrun = self.drops.read()?.overrun;
        let via_stack = self.packets.load(Ordering::Relaxed);
        Ok(Missed { overrun, fallback_overrun: overrun, via_stack, ..Missed::default() })
    }
}
