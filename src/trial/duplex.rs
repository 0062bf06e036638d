//! What both ends of `rtt` share: one worker that sends and receives on one flow.

use std::mem::take;
use std::sync::Arc;

use super::apart;
use super::cost::Baseline;
use super::ends::{Counts, Outcome, Progress, not_started};
use super::plan::IoConfig;
use crate::engine::receiving::{Meter, Missed};
use crate::engine::sending::{Lane, SendSpec, Senders, Transmit};
use crate::engine::{EngineInfo, duplex};
use crate::error::{Error, Result};
use crate::host::interrupts;
use crate::host::network::Network;
use crate::host::path::Path;
use crate::host::topology::{CpuPreference, Topology};
use crate::measure::settlement::Settlement;
use crate::packet::abi::STAMP_LEN;
use crate::packet::frame::Ports;
use crate::record::{End, NoteCode, Worker};
use crate::sys::CallResult;
use crate::sys::netlink::link::Link;
use crate::worker::inlets::Inlets;
use crate::worker::meter::{self, Reading, Usage, Waiting};
use crate::worker::{Pinned, Published, Stop};

/// `T` is what the worker keeps count in.
pub struct DuplexEnd<T> {
    /// First, so that the worker stops before anything else goes.
    flight: Option<Flight<T>>,
    pub opened: Outcome,
    network: Arc<Network>,
    path: Path,
    length: usize,
    cpu: u32,
    /// With the worker while it runs.
    tools: Option<Tools>,
    senders: Senders,
    meter: Option<Box<dyn Meter>>,
}

pub struct Tools {
    pub engine: Box<dyn Transmit>,
    pub inlets: Inlets,
    /// The work leaves here what it used in vain, to be taken off its cost.
    pub waiting: Waiting,
    pub idle_syscalls: u64,
}

impl Tools {
    fn read(&mut self, meter: &mut meter::Meter) -> Reading {
        let syscalls = self.engine.sent().syscalls + self.inlets.syscalls();
        let (waiting, idle) = (take(&mut self.waiting), take(&mut self.idle_syscalls));
        meter.read(syscalls - idle, self.inlets.waiting() + waiting)
    }
}

struct Flight<T> {
    link: Link,
    via_stack: u64,
    counts: Arc<Published<3>>,
    baseline: Baseline,
    worker: Pinned<(Tools, T, Usage, CallResult<()>)>,
}

pub struct Gauge<'a> {
    stop: &'a Stop,
    counts: &'a Published<3>,
}

impl Gauge<'_> {
    /// Publishes the counts, and returns whether to go on.
    #[inline]
    pub fn show(&self, packets: u64, bytes: u64, transactions: u64) -> bool {
        self.counts.store([packets, bytes, transactions]);
        !self.stop.is_asked()
    }
}

impl<T: Send + 'static> DuplexEnd<T> {
    pub fn open(
        network: &Arc<Network>,
        path: &Path,
        means: &IoConfig,
        side: CpuPreference,
        length: u16,
        ports: Ports,
    ) -> Result<Self> {
        let length = usize::from(length).max(STAMP_LEN);
        path.check_length(length)?;
        let cpu = means.workers.cpus(&Topology::read()?, path.device.numa_node, side, 1, 1)?[0];
        let spec = SendSpec {
            network,
            path,
            lanes: &[Lane { cpu, queue: 0, streams: vec![ports] }],
            lengths: &[length],
            batch: means.batch,
            busy_poll: means.busy_poll,
            queues_matter: false,
            ports_matter: true,
            spare: None,
        };
        let (
            duplex::Duplex { mut senders, receivers, fallback, meter },
            EngineInfo { engine, setup, mut notes },
        ) = duplex::open(means.engine, &spec)?;
        notes.extend(path.note(network));
        let inlets = Inlets::new(receivers, fallback, means.busy_poll)?;
        let tools = senders.lanes.pop().map(|engine| Tools {
            engine,
            inlets,
            waiting: Waiting::default(),
            idle_syscalls: 0,
        });
        let workers = vec![Worker { cpu: cpu as usize, ..Worker::default() }];
        let end =
            End { engine: Some(engine.to_string()), setup: Some(setup), workers, ..End::default() };
        let opened = Outcome { end, notes, ..Outcome::default() };
        Ok(Self {
            opened,
            network: network.clone(),
            cpu,
            tools,
            flight: None,
            senders,
            meter,
            path: path.clone(),
            length,
        })
    }

    pub fn start(
        &mut self,
        mut state: T,
        work: impl FnOnce(&mut T, &mut Tools, &Gauge) -> CallResult<()> + Send + 'static,
    ) -> Result<()> {
        let link = self.network.await_carrier(&self.senders.device.link)?.link;
        let mut tools = self.tools.take().ok_or_else(|| Error::new("the worker is busy"))?;
        let via_stack =
            self.meter.as_ref().map(|it| it.read()).transpose()?.map_or(0, |it| it.via_stack);
        let counts = Arc::new(Published::default());
        let shown = counts.clone();
        let baseline = Baseline::take(&self.network, [&link], &self.opened.end);
        let worker = Pinned::spawn("rr", self.cpu, move |mut meter, stop| {
            let before = tools.read(&mut meter);
            let outcome = work(&mut state, &mut tools, &Gauge { stop, counts: &shown });
            let usage = tools.read(&mut meter).since(&before);
            (tools, state, usage, outcome)
        })?;
        self.flight = Some(Flight { link, via_stack, counts, baseline, worker });
        Ok(())
    }

    pub fn progress(&self) -> Result<Progress> {
        let flight = self.flight.as_ref().ok_or_else(not_started)?;
        let [packets, bytes, transactions] = flight.counts.load();
        let is_over =
            flight.worker.is_over() || self.network.link_error_since(&flight.link).is_some();
        Ok(Progress {
            counts: Some(Counts { packets, bytes, transactions, ..Counts::default() }),
            is_over,
        })
    }

    /// The worker's count, and an outcome that lacks only the figures.
    pub fn finish(&mut self) -> Result<(T, Outcome)> {
        let flight = self.flight.take().ok_or_else(not_started)?;
        flight.worker.stop();
        let (tools, state, usage, worked) = flight.worker.join()?;
        self.tools = Some(tools);
        let mut outcome = self.opened.clone();
        outcome.spent = Some(flight.baseline.spent(&outcome.end, [usage]));
        interrupts::record_driver_cpus(&mut outcome.end, &self.senders.device, true);
        let missed = self.meter.as_ref().map(|meter| meter.read()).transpose()?.unwrap_or_default();
        let via_stack = missed.via_stack - flight.via_stack;
        outcome.notes.extend(apart::notes(
            Missed { via_stack, ..Missed::default() },
            &Settlement::default(),
        ));
        if let Some(trouble) = self.network.link_error_since(&flight.link) {
            outcome.fail(NoteCode::LinkLost, &trouble);
        } else if let Err(error) = self.path.recheck_length(&self.network, self.length) {
            outcome.fail(NoteCode::SendFailed, &error);
        } else if let Err(error) = worked {
            outcome.fail(
                NoteCode::SendFailed,
                &Error::from(error).remedy("check the link and the route, or try another engine"),
            );
        }
        Ok((state, outcome))
    }
}
