//! Answers each request of one run with a reply that has its number.

use super::inlets::Inlets;
use crate::engine::receiving::Reader;
use crate::engine::sending::{Burst, Transmit};
use crate::measure::sequence::{Arrival, Sequence};
use crate::packet::stamp::{Key, Kind, Stamp};
use crate::sys::CallResult;

/// The most that any engine delivers at once.
const MAX_BATCH: usize = 1024;
/// A reply that the device has refused this often is dropped.
const ATTEMPTS: u32 = 1000;

pub struct Mirror {
    request_key: Key,
    /// A reply's. Shorter requests are not answered, so that nobody gets more than they sent.
    length: usize,
    /// Distinct ones. A duplicate is not answered.
    pub requests: u64,
    pub bytes: u64,
    seen: Sequence,
    /// Consecutive requests make one burst.
    replies: Vec<Burst>,
}

impl Mirror {
    pub fn new(run: u32, length: usize) -> Self {
        Self {
            request_key: Key::new(Kind::Request, 0, run),
            length,
            requests: 0,
            bytes: 0,
            seen: Sequence::new(0),
            replies: Vec::with_capacity(MAX_BATCH),
        }
    }

    pub fn run(
        &mut self,
        engine: &mut dyn Transmit,
        inlets: &mut Inlets,
        mut proceed: impl FnMut(&Self) -> bool,
    ) -> CallResult<()> {
        while proceed(self) {
            let mut sending = Ok(());
            let any = inlets.serve(true, |receiver| {
                receiver.deliver(self);
                sending = self
                    .replies
                    .drain(..)
                    .try_for_each(|burst| send_whole(engine, burst))
                    .and(sending);
            })?;
            if any { sending } else { engine.flush() }?;
        }
        Ok(())
    }
}

fn send_whole(engine: &mut dyn Transmit, mut burst: Burst) -> CallResult<()> {
    let mut refusals = 0;
    while burst.count > 0 && refusals < ATTEMPTS {
        let taken = engine.send(&burst)?;
        burst.first.sequence = burst.first.sequence.wrapping_add(taken);
        burst.count -= taken;
        refusals += u32::from(taken == 0);
    }
    Ok(())
}

impl Reader for Mirror {
    fn read<'a>(&mut self, payloads: impl Iterator<Item = &'a [u8]>) {
        let length = self.length;
        for payload in payloads.filter(|payload| payload.len() >= length) {
            let Some(request) = Stamp::read(payload).filter(|stamp| stamp.key == self.request_key)
            else {
                continue;
            };
            if matches!(
                self.seen.record(request.sequence),
                Arrival::Duplicate | Arrival::OutsideWindow
            ) {
                continue;
            }
            self.requests += 1;
            self.bytes += payload.len() as u64;
            match self.replies.last_mut() {
                Some(burst)
                    if burst.first.sequence.checked_add(burst.count) == Some(request.sequence) =>
                {
                    burst.count += 1;
                }
                _ => {
                    let first =
                        Stamp { key: Key::new(Kind::Reply, 0, request.key.run()), ..request };
                    self.replies.push(Burst { stream: 0, size: 0, first, count: 1 });
                }
            }
        }
    }
}
