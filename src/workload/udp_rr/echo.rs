//! The reflector's loop: answers each request of one run with a reply that has its number.

use super::endpoint::{RrIo, RrLoop, RrSpec};
use crate::engine::reader::Reader;
use crate::engine::transmit::{Burst, Transmit};
use crate::error::Result;
use crate::host::topology::CpuPreference;
use crate::measure::sequence::{Arrival, Sequence};
use crate::packet::parse::Datagram;
use crate::packet::stamp::{Key, Kind, Stamp};
use crate::plan::Stage;
use crate::sys::CallResult;
use crate::worker::counters::Counts;
use crate::worker::pool::WorkerContext;
use crate::workload::endpoint::EndpointReport;

/// The most packets that any engine delivers at once.
const MAX_BATCH: usize = 1024;
/// A reply that the device has refused this often is dropped.
const MAX_ATTEMPTS: u32 = 1000;

pub struct EchoLoop {
    run: u32,
    /// The length of a reply. Shorter requests are not answered, so that nobody gets more than they
    /// sent.
    length: usize,
    /// Of distinct requests. A duplicate is not answered.
    counts: Counts,
    seen: Sequence,
    /// The first stamp and the count of each run of consecutive replies that is still to be sent.
    replies: Vec<(Stamp, u32)>,
}

impl RrLoop for EchoLoop {
    const CPU_PREFERENCE: CpuPreference = CpuPreference::Sending;

    fn new(spec: &RrSpec, stage: &Stage) -> Result<Self> {
        Ok(Self {
            run: stage.run,
            length: spec.length.into(),
            counts: Counts::default(),
            seen: Sequence::new(0),
            replies: Vec::with_capacity(MAX_BATCH),
        })
    }

    fn run(&mut self, io: &mut RrIo, cx: &WorkerContext<'_>) -> CallResult<()> {
        let engine = &mut *io.engine;
        while !cx.should_stop() {
            let mut sending = Ok(());
            let any = io.poller.poll(true, |receiver| {
                receiver.deliver(self);
                for (first, count) in self.replies.drain(..) {
                    sending = sending.and_then(|()| send_all(engine, first, count));
                }
            })?;
            sending?;
            if !any {
                engine.flush()?;
            }
            cx.publish(self.counts);
        }
        Ok(())
    }

    fn report(&self, report: &mut EndpointReport) {
        report.end.packets = Some(self.counts.packets);
        report.end.bytes = Some(self.counts.bytes);
        report.end.workers[0].packets = Some(self.counts.packets);
    }
}

impl Reader for EchoLoop {
    fn read<'a>(&mut self, datagrams: impl Iterator<Item = impl Datagram<'a>>) {
        for payload in datagrams.map(Datagram::payload) {
            let Some(request) = Stamp::read(payload) else { continue };
            if payload.len() < self.length
                || request.key != Key::new(Kind::Request, 0, self.run)
                || matches!(
                    self.seen.record(request.sequence),
                    Arrival::Duplicate | Arrival::OutsideWindow
                )
            {
                continue;
            }
            self.counts.packets += 1;
            self.counts.bytes += payload.len() as u64;
            match self.replies.last_mut() {
                Some((first, count))
                    if first.sequence.checked_add(*count) == Some(request.sequence) =>
                {
                    *count += 1;
                }
                _ => self
                    .replies
                    .push((Stamp { key: Key::new(Kind::Reply, 0, self.run), ..request }, 1)),
            }
        }
    }
}

fn send_all(engine: &mut dyn Transmit, first: Stamp, count: u32) -> CallResult<()> {
    let mut burst = Burst { stream: 0, size: 0, first: first.into(), count };
    let mut refusals = 0;
    while burst.count > 0 && refusals < MAX_ATTEMPTS {
        let taken = engine.send(&burst)?;
        burst.first = burst.first.after(taken);
        burst.count -= taken;
        refusals += u32::from(taken == 0);
    }
    Ok(())
}
