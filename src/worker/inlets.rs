//! A worker's receivers, and how it waits for them.
//!
//! Waking a sleeping worker costs whoever delivers the packet more than the packet does, so it pays
//! to spin briefly first. But where that delivery needs this very core, spinning only delays it. So
//! each spin that finds nothing doubles the number of waits until the next.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::event::{Timespec, epoll};

use super::meter::Waiting;
use crate::engine::receiving::{PATIENCE, Receiver};
use crate::sys::{Call, CallError, CallResult, Errno, clock};

const SPIN_NS: u64 = 30_000;
const MOST_WAITS_BETWEEN_SPINS: u32 = 64;

pub struct Inlets {
    pub receivers: Vec<Receiver>,
    /// Spent spinning, which is waiting and no packet's cost.
    pub spun_ns: u64,
    /// Only for several receivers. A single one sleeps in its own way, with one call fewer.
    poller: Option<OwnedFd>,
    polls: u64,
    spun_syscalls: u64,
    backoff: u32,
    waits_until_spin: u32,
}

impl Inlets {
    pub fn new(receivers: Vec<Receiver>, busy_poll: bool) -> CallResult<Self> {
        let mut poller = None;
        if receivers.len() > 1 && !busy_poll {
            let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).call("epoll_create")?;
            for receiver in &receivers {
                epoll::add(
                    &epoll,
                    receiver.as_fd(),
                    epoll::EventData::new_u64(0),
                    epoll::EventFlags::IN,
                )
                .call("epoll_ctl")?;
            }
            poller = Some(epoll);
        }
        Ok(Self {
            receivers,
            spun_ns: 0,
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
        if wait && self.waits_until_spin == 0 && self.spin(&mut deliver)? {
            return Ok(true);
        }
        self.waits_until_spin = self.waits_until_spin.saturating_sub(wait.into());
        let any = self.fetch_all(wait && self.receivers.len() == 1, &mut deliver)?;
        if let Some(epoll) = self.poller.as_ref().filter(|_| wait && !any) {
            self.polls += 1;
            let patience = Timespec { tv_sec: 0, tv_nsec: PATIENCE.subsec_nanos().into() };
            match epoll::wait(epoll, &mut [MaybeUninit::uninit()], Some(&patience)) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(errno) => return Err(CallError { call: "epoll_wait", errno }),
            }
        }
        Ok(any)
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
        self.polls + self.receivers.iter().map(Receiver::syscalls).sum::<u64>()
    }

    /// `other` waiting, with the spinning done here added.
    pub fn waiting(&self, mut other: Waiting) -> Waiting {
        let total = if self.spun_syscalls > 0 { &mut other.mixed_ns } else { &mut other.spun_ns };
        *total += self.spun_ns;
        other
    }

    /// Without those of spinning.
    pub fn syscalls(&self) -> u64 {
        self.all_syscalls() - self.spun_syscalls
    }
}
