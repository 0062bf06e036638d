//! A worker's receivers, and how it waits for them.
//!
//! Waking a sleeping worker costs whoever delivers the packet more than the packet does, so it pays
//! to spin briefly first. But where that delivery needs this very core, spinning only delays it. So
//! each spin that finds nothing doubles the number of waits until the next.

use std::iter;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, epoll, poll};

use super::idle::{IdleSpan, IdleTime};
use super::meter::Effort;
use crate::engine::reader::IO_TIMEOUT;
use crate::engine::receiver::Receiver;
use crate::sys::{Call, CallError, CallResult, Errno, clock, stopwatch};

const SPIN_NS: u64 = 30_000;
const MAX_WAITS_BETWEEN_SPINS: u32 = 64;
const MAX_FALLBACK_PERIOD: u32 = 256;
/// The fallback's mark in epoll's events.
const FALLBACK: u64 = 1;

#[derive(Default)]
pub struct RxPoller {
    receivers: Vec<Receiver>,
    fallback: Option<Fallback>,
    busy_poll: bool,
    /// Time spent spinning, which counts as idle.
    spun_ns: u64,
    /// Begins at the second empty wait, since the first may be a wake-up that packets follow.
    idle_span: Option<IdleSpan>,
    pub idle: IdleTime,
    /// In place of any spin: the wait between being woken and reading.
    pub read_delay: Option<Duration>,
    /// Only for several receivers. A single one blocks in its own call, which saves one.
    epoll: Option<OwnedFd>,
    polls: u64,
    spun_syscalls: u64,
    backoff: u32,
    waits_until_spin: u32,
}

/// The fallback sockets seldom have anything, and polling them takes a system call. So each poll
/// that finds nothing delays the next by one more iteration.
struct Fallback {
    receiver: Receiver,
    period: u32,
    polls_to_skip: u32,
}

impl RxPoller {
    pub fn new(
        receivers: Vec<Receiver>,
        fallback: Option<Receiver>,
        busy_poll: bool,
    ) -> CallResult<Self> {
        let mut epoll = None;
        if receivers.len() > 1 && !busy_poll {
            let fd = epoll.insert(epoll::create(epoll::CreateFlags::CLOEXEC).call("epoll_create")?);
            let marks = iter::repeat_n(0, receivers.len()).chain([FALLBACK]);
            for (receiver, mark) in receivers.iter().chain(&fallback).zip(marks) {
                let data = epoll::EventData::new_u64(mark);
                epoll::add(&*fd, receiver, data, epoll::EventFlags::IN).call("epoll_ctl")?;
            }
        }
        let period = MAX_FALLBACK_PERIOD;
        let fallback = fallback.map(|receiver| Fallback { receiver, period, polls_to_skip: 0 });
        Ok(Self { receivers, fallback, busy_poll, epoll, ..Self::default() })
    }

    /// Calls `deliver` for each receiver that has a batch, and returns whether any had. If none had
    /// and `wait` is set, it has waited up to [`IO_TIMEOUT`].
    #[inline]
    pub fn poll(&mut self, wait: bool, mut deliver: impl FnMut(&mut Receiver)) -> CallResult<bool> {
        let mut any = self.poll_fallback(&mut deliver)?;
        any |= if wait && !any {
            self.await_any(&mut deliver)
        } else {
            self.fetch_all(false, &mut deliver)
        }?;
        if any {
            self.idle_span = None;
        } else if wait {
            let syscalls = self.syscalls();
            match &mut self.idle_span {
                Some(idle_span) => idle_span.extend(&mut self.idle, syscalls, self.spun_ns),
                None => self.idle_span = Some(IdleSpan::default()),
            }
        }
        Ok(any)
    }

    #[inline]
    fn await_any(&mut self, deliver: &mut impl FnMut(&mut Receiver)) -> CallResult<bool> {
        if let Some(delay) = self.read_delay {
            return self.fetch_late(delay, deliver);
        }
        if self.waits_until_spin == 0 && self.spin(deliver)? {
            return Ok(true);
        }
        self.waits_until_spin = self.waits_until_spin.saturating_sub(1);
        if self.busy_poll || (self.epoll.is_none() && self.fallback.is_none()) {
            return self.fetch_all(self.receivers.len() == 1, deliver);
        }
        if self.fetch_all(false, deliver)? {
            return Ok(true);
        }
        stopwatch::paused(|| self.sleep())?;
        Ok(self.poll_fallback(deliver)? | self.fetch_all(false, deliver)?)
    }

    #[cold]
    #[inline(never)]
    fn fetch_late(
        &mut self,
        delay: Duration,
        deliver: &mut dyn FnMut(&mut Receiver),
    ) -> CallResult<bool> {
        if self.fetch_all(false, &mut &mut *deliver)? {
            return Ok(true);
        }
        let first = &mut [PollFd::new(&self.receivers[0], PollFlags::IN)];
        self.idle.during(|| {
            if poll(first, Some(&clock::timespec(IO_TIMEOUT))) == Ok(1) {
                std::thread::sleep(delay);
            }
        });
        self.fetch_all(false, &mut &mut *deliver)
    }

    /// Sleeps until a receiver or the fallback has a packet, or for [`IO_TIMEOUT`].
    fn sleep(&mut self) -> CallResult<()> {
        self.polls += 1;
        let timeout = clock::timespec(IO_TIMEOUT);
        let is_fallback_ready = match (&self.epoll, &self.receivers[..], &self.fallback) {
            (Some(epoll), ..) => epoll::wait(epoll, &mut [MaybeUninit::uninit()], Some(&timeout))
                .map(|(events, _)| events.iter().any(|event| event.data.u64() == FALLBACK)),
            // Unlike epoll, poll leaves no callback behind for every packet to run.
            (None, [only], Some(fallback)) => {
                let mut both = [only, &fallback.receiver].map(|fd| PollFd::new(fd, PollFlags::IN));
                poll(&mut both, Some(&timeout)).map(|_| !both[1].revents().is_empty())
            }
            _ => Ok(false),
        };
        match (is_fallback_ready, &mut self.fallback) {
            (Ok(true), Some(fallback)) => fallback.polls_to_skip = 0,
            (Ok(_) | Err(Errno::INTR), _) => {}
            (Err(errno), _) => return Err(CallError { call: "waiting for packets", errno }),
        }
        Ok(())
    }

    #[inline]
    fn poll_fallback(&mut self, deliver: &mut impl FnMut(&mut Receiver)) -> CallResult<bool> {
        let Some(fallback) = &mut self.fallback else { return Ok(false) };
        if fallback.polls_to_skip > 0 {
            fallback.polls_to_skip -= 1;
            return Ok(false);
        }
        let found = fallback.receiver.fetch(false)?;
        if found {
            deliver(&mut fallback.receiver);
        }
        fallback.period = if found { 0 } else { (fallback.period + 1).min(MAX_FALLBACK_PERIOD) };
        fallback.polls_to_skip = fallback.period;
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
        let mut before = self.all_syscalls();
        let mut began = None;
        let mut now = 0;
        let found = loop {
            if self.fetch_all(false, deliver)? {
                break true;
            }
            let calls = self.all_syscalls();
            self.spun_syscalls += calls - before;
            before = calls;
            now = clock::now_ns();
            stopwatch::reset(now);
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
                (2 * self.backoff + 1).min(MAX_WAITS_BETWEEN_SPINS)
            };
            self.waits_until_spin = if found { 0 } else { self.backoff };
        }
        Ok(found)
    }

    fn all_syscalls(&self) -> u64 {
        let fallback = self.fallback.as_ref().map_or(0, |fallback| fallback.receiver.syscalls());
        self.polls + fallback + self.receivers.iter().map(Receiver::syscalls).sum::<u64>()
    }

    pub fn effort(&self) -> Effort {
        let mut idle = self.idle;
        idle.add_spin(self.spun_ns, self.spun_syscalls > 0);
        Effort { syscalls: self.syscalls(), idle }
    }

    /// The system calls so far, without those made while spinning.
    pub fn syscalls(&self) -> u64 {
        self.all_syscalls() - self.spun_syscalls
    }
}
