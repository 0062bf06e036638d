//! The reflector's loop: answers each request of one run with a reply that has its number.

use std::thread;
use std::time::Duration;

use super::endpoint::{RrIo, RrLoop, RrSpec};
use crate::engine::reader::{IO_TIMEOUT, Reader};
use crate::engine::transmit::{Burst, Transmit};
use crate::host::machine::topology::CpuPreference;
use crate::measure::pacer::Ceiling;
use crate::packet::parse::Datagram;
use crate::plan::Stage;
use crate::sys::{CallResult, clock};
use crate::worker::counters::Counts;
use crate::worker::pool::WorkerContext;
use crate::workload::endpoint::EndpointReport;
use crate::workload::shortfall;
use abi::sequence::{Arrival, Sequence};
use abi::stamp::{Key, Kind, Stamp};
use results::error::Result;

/// The most packets that any engine delivers at once.
const MAX_BATCH: usize = 1024;
/// A reply that the device has refused this often is dropped.
const MAX_ATTEMPTS: u32 = 1000;

pub struct EchoLoop {
    stage: Stage,
    ceiling: Option<Ceiling>,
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
            stage: *stage,
            ceiling: stage.max_rate.map(Ceiling::new),
            length: spec.length.into(),
            counts: Counts::default(),
            seen: Sequence::new(0),
            replies: Vec::with_capacity(MAX_BATCH),
        })
    }

    fn run(&mut self, io: &mut RrIo, cx: &mut WorkerContext<'_>) -> CallResult<()> {
        let engine = &mut *io.engine;
        while !cx.should_stop() {
            cx.meter.user_time.begin();
            let mut sending = Ok(());
            let any = io.poller.poll(true, |receiver| {
                receiver.deliver(self);
                for (first, count) in self.replies.drain(..) {
                    sending = sending.and_then(|()| match &mut self.ceiling {
                        None => send_all(engine, first, count),
                        Some(ceiling) => send_below(ceiling, engine, first, count, cx),
                    });
                }
            })?;
            sending?;
            if !any {
                engine.flush()?;
            }
            cx.publish(self.counts);
            cx.meter.user_time.end(any);
        }
        Ok(())
    }

    fn report(&self, report: &mut EndpointReport) {
        report.end.packets = Some(self.counts.packets);
        report.end.bytes = Some(self.counts.bytes);
        report.end.workers[0].packets = Some(self.counts.packets);
        report.notes.extend(shortfall::rate_limited(&self.stage, self.ceiling.as_ref()));
    }
}

impl Reader for EchoLoop {
    fn read<'a>(&mut self, datagrams: impl Iterator<Item = impl Datagram<'a>>) {
        for payload in datagrams.map(Datagram::payload) {
            let Some(request) = Stamp::read(payload) else { continue };
            if payload.len() < self.length
                || request.key != Key::new(Kind::Request, 0, self.stage.run)
                || matches!(
                    self.seen.record(request.sequence),
                    Arrival::Duplicate | Arrival::OutsideWindow
                )
            {
                continue;
            }
            self.counts.packets += 1;
            self.counts.bytes += payload.len() as u64;
            if let Some((first, count)) = self.replies.last_mut()
                && first.sequence.checked_add(*count) == Some(request.sequence)
            {
                *count += 1;
            } else {
                let key = Key::new(Kind::Reply, 0, self.stage.run);
                self.replies.push((Stamp { key, ..request }, 1));
            }
        }
    }
}

/// Sends one reply at a time, each when `ceiling` allows it.
fn send_below(
    ceiling: &mut Ceiling,
    engine: &mut dyn Transmit,
    mut reply: Stamp,
    mut count: u32,
    cx: &WorkerContext<'_>,
) -> CallResult<()> {
    while count > 0 && !cx.should_stop() {
        let now = clock::now_ns();
        if let Some(due_ns) = ceiling.delay(now) {
            thread::sleep(Duration::from_nanos(due_ns - now).min(IO_TIMEOUT));
            continue;
        }
        ceiling.spend();
        send_all(engine, reply, 1)?;
        reply = reply.next();
        count -= 1;
    }
    Ok(())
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
