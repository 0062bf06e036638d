//! A worker's receivers, and how it waits for them.
//!
//! Waking a sleeping worker costs whoever delivers the packet more than the packet does, so it pays
//! to spin briefly first. But where that delivery needs this very core, spinning only delays it. So
//! each spin that finds nothing doubles the number of waits until the next.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, epoll, poll};

use super::meter::{Lull, Waiting};
use crate::engine::receiving::{PATIENCE, Receiver};
use crate::sys::{Call, CallError, CallResult, Errno, clock};

const SPIN_NS: u64 = 30_000;
const MOST_WAITS_BETWEEN_SPINS: u32 = 64;
const MOST_TURNS_BETWEEN_FALLBACK_POLLS: u32 = 256;
/// The fallback's mark in the poller's events.
const FALLBACK: u64 = 1;

pub struct Inlets {
    pub receivers: Vec<Receiver>,
    fallback: Option<Fallback>,
    busy_poll: bool,
    /// Spent spinning, which is waiting and no packet's cost.
    spun_ns: u64,
    /// One empty wait may be a wake-up that packets follow. More are a lull.
    lull: Option<Lull>,
    lulls: Waiting,
    /// Only for several receivers. A single one sleeps in its own way, with one call fewer.
    poller: Option<OwnedFd>,
    polls: u64,
    spun_syscalls: u64,
    backoff: u32,
    waits_until_spin: u32,
}

/// The fallback sockets seldom have anything, and looking takes a system call. So each look that
/// finds nothing puts off the next by one more turn.
struct Fallback {
    receiver: Receiver,
    period: u32,
    turns_until_poll: u32,
}

impl Inlets {
    pub fn new(
        receivers: Vec<Receiver>,
        fallback: Option<Receiver>,
        busy_poll: bool,
    ) -> CallResult<Self> {
        let mut poller = None;
        if receivers.len() > 1 && !busy_poll {
            let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).call("epoll_create")?;
            let marked = receivers.iter().map(|it| (it, 0));
            for (receiver, mark) in marked.chain(fallback.iter().map(|it| (it, FALLBACK))) {
                let data = epoll::EventData::new_u64(mark);
                epoll::add(&epoll, receiver.as_fd(), data, epoll::EventFlags::IN)
                    .call("epoll_ctl")?;
            }
            poller = Some(epoll);
        }
        let period = MOST_TURNS_BETWEEN_FALLBACK_POLLS;
        Ok(Self {
            receivers,
            fallback: fallback.map(|receiver| Fallback { receiver, period, turns_until_poll: 0 }),
            busy_poll,
            spun_ns: 0,
            lull: None,
            lulls: Waiting::default(),
            poller,
            polls: 0,
            spun_syscalls: 0,
            backoff: 0,
            waits_until_spin: 0,
        })
    }

    /// Calls `deliver` for each receiver that has a batch, and returns whether any had. If none had
    /// and `wait` is set, it has waited up to [`PATIENCE`].
    #[inline]
    pub fn serve(
        &mut self,
        wait: bool,
        mut deliver: impl FnMut(&mut Receiver),
    ) -> CallResult<bool> {
        let mut any = self.serve_fallback(&mut deliver)?;
        any |= if wait && !any {
            self.await_any(&mut deliver)
        } else {
            self.fetch_all(false, &mut deliver)
        }?;
        if any {
            self.lull = None;
        } else if wait {
            let syscalls = self.syscalls();
            match &mut self.lull {
                Some(lull) => lull.extend(&mut self.lulls, syscalls, self.spun_ns),
                None => self.lull = Some(Lull::default()),
            }
        }
        Ok(any)
    }

    #[inline]
    fn await_any(&mut self, deliver: &mut impl FnMut(&mut Receiver)) -> CallResult<bool> {
        if self.waits_until_spin == 0 && self.spin(deliver)? {
            return Ok(true);
        }
        self.waits_until_spin = self.waits_until_spin.saturating_sub(1);
        if self.busy_poll || (self.poller.is_none() && self.fallback.is_none()) {
            return self.fetch_all(self.receivers.len() == 1, deliver);
        }
        if self.fetch_all(false, deliver)? {
            return Ok(true);
        }
        self.sleep()?;
        Ok(self.serve_fallback(deliver)? | self.fetch_all(false, deliver)?)
    }

    /// Until a receiver or the fallback has a packet, or for [`PATIENCE`].
    fn sleep(&mut self) -> CallResult<()> {
        self.polls += 1;
        let timeout = clock::timespec(PATIENCE);
        let is_fallback_ready = match (&self.poller, &self.receivers[..], &self.fallback) {
            (Some(epoll), ..) => epoll::wait(epoll, &mut [MaybeUninit::uninit()], Some(&timeout))
                .map(|(events, _)| events.iter().any(|event| event.data.u64() == FALLBACK)),
            // Unlike epoll, poll leaves no callback behind for every packet to run.
            (None, [only], Some(fallback)) => {
                let mut both = [only, &fallback.receiver].map(|it| PollFd::new(it, PollFlags::IN));
                poll(&mut both, Some(&timeout)).map(|_| !both[1].revents().is_empty())
            }
            _ => Ok(false),
        };
        match (is_fallback_ready, &mut self.fallback) {
            (Ok(true), Some(fallback)) => fallback.turns_until_poll = 0,
            (Ok(_) | Err(Errno::INTR), _) => {}
            (Err(errno), _) => return Err(CallError { call: "waiting for packets", errno }),
        }
        Ok(())
    }

    #[inline]
    fn serve_fallback(&mut self, deliver: &mut impl FnMut(&mut Receiver)) -> CallResult<bool> {
        let Some(fallback) = &mut self.fallback else { return Ok(false) };
        if fallback.turns_until_poll > 0 {
            fallback.turns_until_poll -= 1;
            return Ok(false);
        }
        let found = fallback.receiver.fetch(false)?;
        if found {
            deliver(&mut fallback.receiver);
        }
        fallback.period =
            if found { 0 } else { (fallback.period + 1).min(MOST_TURNS_BETWEEN_FALLBACK_POLLS) };
        fallback.turns_until_poll = fallback.period;
        Ok(found)
    }

    #[inline]
    fn fetch_all(
        &mut self,
        wait: bool,
        deliver: &mut impl FnMut(&mut Receiver),
    ) -> CallResult<bool> {
        let mut any = false;
        for receiver in &mut self.receivers {
            if receiver.fetch(wait)? {
                deliver(receiver);
                any = true;
            }
        }
        Ok(any)
    }

    #[inline]
    fn spin(&mut self, deliver: &mut impl FnMut(&mut Receiver)) -> CallResult<bool> {
        let (mut before, mut began, mut now) = (self.all_syscalls(), None, 0);
        let found = loop {
            if self.fetch_all(false, deliver)? {
                break true;
            }
            let calls = self.all_syscalls();
            self.spun_syscalls += calls - before;
            (before, now) = (calls, clock::now_ns());
            if now - *began.get_or_insert(now) > SPIN_NS {
                break false;
            }
            std::hint::spin_loop();
        };
        if let Some(spun_ns) = began.map(|began| now - began) {
            self.spun_ns += spun_ns.min(SPIN_NS); // any more was spent preempted
            self.backoff = if found {
                self.backoff / 2
            } else {
                (2 * self.backoff + 1).min(MOST_WAITS_BETWEEN_SPINS)
            };
            self.waits_until_spin = if found { 0 } else { self.backoff };
        }
        Ok(found)
    }

    fn all_syscalls(&self) -> u64 {
        let fallback = self.fallback.as_ref().map_or(0, |it| it.receiver.syscalls());
        self.polls + fallback + self.receivers.iter().map(Receiver::syscalls).sum::<u64>()
    }

    /// What spinning and lulls have used.
    pub fn waiting(&self) -> Waiting {
        let mut all = self.lulls;
        *(if self.spun_syscalls > 0 { &mut all.mixed_ns } else { &mut all.spun_ns }) +=
            self.spun_ns;
        all
    }

    /// Without those of spinning.
    pub fn syscalls(&self) -> u64 {
        self.all_syscalls() - self.spun_syscalls
    }
}
