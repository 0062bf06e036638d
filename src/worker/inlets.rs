//! A worker's receivers, and how it waits for them.
//!
//! Waking a sleeping worker costs whoever delivers the packet more than the packet does, so it pays
//! to spin briefly first. But where that delivery needs this very core, spinning only delays it. So
//! each spin that finds nothing doubles the number of waits until the next.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::event::epoll;

use super::meter::{Lull, Waiting};
use crate::engine::receiving::{PATIENCE, Receiver};
use crate::sys::{Call, CallError, CallResult, Errno, clock};

const SPIN_NS: u64 = 30_000;
const MOST_WAITS_BETWEEN_SPINS: u32 = 64;

pub struct Inlets {
    pub receivers: Vec<Receiver>,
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
        let any =
            if wait { self.await_any(&mut deliver) } else { self.fetch_all(false, &mut deliver) }?;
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
        let any = self.fetch_all(self.receivers.len() == 1, deliver)?;
        if let Some(epoll) = self.poller.as_ref().filter(|_| !any) {
            self.polls += 1;
            let patience = clock::timespec(PATIENCE);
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
