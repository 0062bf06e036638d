//! The end that receives iperf3's datagrams.

use std::sync::{Arc, mpsc};

use socket2::Socket;

use super::{Opener, describe, outgoing_ports};
use crate::engine::receiving::{Meter, Missed, ReceiveSpec, Receivers};
use crate::engine::xdp::SpareQueues;
use crate::error::{Context, Result};
use crate::measure::settlement::Settlement;
use crate::measure::tally::Tally;
use crate::packet::frame::Ports;
use crate::record::iperf3::{Direction, Figures};
use crate::sys::{CallResult, clock};
use crate::trial::apart;
use crate::trial::ends::not_started;
use crate::trial::iperf3::{Mover, Quota, Stopped};
use crate::worker::inlets::Inlets;
use crate::worker::iperf3::Interpreter;
use crate::worker::meter::Usage;
use crate::worker::receive::{Loan, ReceiveStep};
use crate::worker::{Pinned, Published};

pub struct Receiving {
    /// First, so that dropping it releases a worker that was never started.
    go: Option<mpsc::SyncSender<()>>,
    worker: Option<Pinned<Option<Returned>>>,
    length: u64,
    counts: Arc<[Published<4>]>,
    pub spare: SpareQueues,
    meter: Box<dyn Meter>,
}

/// What the worker hands back.
type Returned = (ReceiveStep, CallResult<()>, Usage);

impl Receiving {
    pub(super) fn open(
        opener: &Opener<'_>,
        sockets: &[Arc<Socket>],
        direction: &mut Direction,
    ) -> Result<Self> {
        let (cpu, length) = (opener.cpu(false)?, opener.settings.length as usize);
        let incoming = |out: Ports| Ports { source: out.destination, destination: out.source };
        let streams: Vec<_> = outgoing_ports(sockets)?.into_iter().map(incoming).collect();
        let spec = ReceiveSpec {
            network: &opener.local.network,
            device: Some(&opener.path.ingress),
            address: None,
            only_on_device: false,
            takes_multicast: false,
            ports: &Vec::from_iter(streams.iter().map(|ports| ports.destination)),
            queues: None,
            workers: 1,
            longest: Some(length),
            batch: None,
            busy_poll: false,
            shared_with_sender: opener.settings.bidirectional,
        };
        let (Receivers { all, fallback, meter, spare, .. }, obtained) =
            opener.agreed(sockets, false).open_receivers(&spec)?;
        describe(obtained, cpu, direction);

        let counts: Arc<[_]> = sockets.iter().map(|_| Published::default()).collect();
        // The loan is never recalled: it comes back with the worker.
        let (mut step, tally) = (ReceiveStep::default(), Tally::new(None, sockets.len(), None));
        step.loans.push(Box::new(Loan::new(tally, mpsc::sync_channel(0).0)));
        let mut interpreter =
            Interpreter { step, counter: opener.counter, length, streams, counts: counts.clone() };
        let (mut inlets, (go, started)) =
            (Inlets::new(all, fallback, false)?, mpsc::sync_channel(1));
        let worker = Pinned::spawn("rx", cpu, move |mut meter, stop| {
            // Until then, the sockets may have hellos on them that are not the worker's.
            started.recv().ok()?;
            let before = meter.read(inlets.syscalls(), inlets.waiting());
            let outcome = interpreter.run(&mut inlets, stop);
            let usage = meter.read(inlets.syscalls(), inlets.waiting()).since(&before);
            Some((interpreter.step, outcome, usage))
        })?;
        Ok(Self { go: Some(go), worker: Some(worker), length: length as u64, counts, meter, spare })
    }
}

impl Mover for Receiving {
    fn start(&mut self, _: Quota) -> Result<()> {
        let _ = self.go.take().map(|go| go.send(()));
        Ok(())
    }

    fn counts(&self) -> Vec<Figures> {
        let figures = |[received, lost, reordered, jitter_ns]: [u64; 4]| Figures {
            reordered,
            bytes: received * self.length,
            packets: received + lost,
            lost: lost as i64,
            jitter_seconds: clock::seconds(jitter_ns),
            ..Figures::default()
        };
        self.counts.iter().map(Published::load).map(figures).collect()
    }

    fn is_done(&self) -> bool {
        self.worker.as_ref().is_none_or(Pinned::is_over)
    }

    fn stop(&mut self, direction: &mut Direction) -> Result<Stopped> {
        self.go = None;
        let worker = self.worker.take().ok_or_else(not_started)?;
        worker.stop();
        let (step, outcome, usage) = worker.join()?.ok_or_else(not_started)?;
        // What the program took for foreign is the protocol's own hellos.
        let missed = Missed { foreign: step.foreign, ..self.meter.read()? };
        let totals = step.loans.first().map(|loan| loan.tally.totals).unwrap_or_default();
        let end = &mut direction.end;
        (end.dropped, end.foreign) = (Some(missed.overrun), Some(missed.foreign));
        (end.reordered, end.duplicates) = (Some(totals.reordered), Some(totals.duplicates));
        let settled = Settlement { outside_window: totals.outside_window, ..Settlement::default() };
        direction.notes.extend(apart::notes(missed, &settled));
        outcome.context("receiving failed")?;
        Ok(Stopped { seconds: None, bytes: totals.bytes, usages: vec![usage] })
    }
}
