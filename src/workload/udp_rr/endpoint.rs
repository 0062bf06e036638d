//! What both ends of `rtt` have in common: the engine, the worker, and the checks around its loop.

use std::marker::PhantomData;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use crate::engine;
use crate::engine::opened::{OpenEngine, Resources};
use crate::engine::spec::{Listen, OpenSpec, ReceiveSpec, SendSpec, TxAssignment};
use crate::engine::transmit::Transmit;
use crate::host::machine::topology::{CpuPreference, Topology};
use crate::host::net::network::Network;
use crate::host::net::path::Path;
use crate::host::nic::device::Device;
use crate::host::nic::interrupts;
use crate::measure::latency::{Percentiles, Recent};
use crate::packet::frame::Ports;
use crate::plan::{IoConfig, Stage};
use crate::sys::CallResult;
use crate::worker::meter::Effort;
use crate::worker::poller::RxPoller;
use crate::worker::pool::{Task, WorkerContext, WorkerPool};
use crate::workload::endpoint::{Endpoint, EndpointReport, Progress, not_started};
use crate::workload::monitor::Monitor;
use crate::workload::rx_drops::{DropBaseline, note_stack_packets};
use abi::STAMP_LEN;
use results::error::{Error, Result};
use results::record::{NoteCode, Worker};

pub struct RrSpec {
    /// A reflector answers along this path, whatever address a request claims to come from.
    pub path: Path,
    pub io: IoConfig,
    /// The payload bytes of a request, and of its reply.
    pub length: u16,
    /// As they are in the packets that this end sends.
    pub ports: Ports,
    /// How long a requester waits for its last replies.
    pub drain: Duration,
}

impl RrSpec {
    fn payload_len(&self) -> usize {
        usize::from(self.length).max(STAMP_LEN)
    }
}

/// One end's loop for one stage, and its figures afterwards.
pub trait RrLoop: Send + Sized + 'static {
    const CPU_PREFERENCE: CpuPreference;

    fn new(spec: &RrSpec, stage: &Stage) -> Result<Self>;
    fn run(&mut self, io: &mut RrIo, cx: &mut WorkerContext<'_>) -> CallResult<()>;
    fn report(&self, report: &mut EndpointReport);

    fn recent_latency(&self) -> Option<Recent> {
        None
    }
}

/// What the worker keeps from one stage to the next.
pub struct RrIo {
    pub engine: Box<dyn Transmit>,
    pub poller: RxPoller,
}

struct RrTask<L>(RrIo, PhantomData<L>);

impl<L: RrLoop> Task for RrTask<L> {
    type Job = L;
    type Output = (L, CallResult<()>);

    fn run(&mut self, mut job: L, cx: &mut WorkerContext<'_>) -> Self::Output {
        let outcome = job.run(&mut self.0, cx);
        (job, outcome)
    }

    fn effort(&self) -> Effort {
        let effort = self.0.poller.effort();
        Effort { syscalls: effort.syscalls + self.0.engine.sent().syscalls, ..effort }
    }
}

pub struct RrEndpoint<L: RrLoop> {
    /// Declared first, so that the worker closes its sockets before any program is detached.
    pool: WorkerPool<RrTask<L>>,
    resources: Resources,
    network: Arc<Network>,
    spec: RrSpec,
    device: Device,
    opened: EndpointReport,
    running: Option<RrStage>,
}

struct RrStage {
    monitor: Monitor,
    latency: Option<Recent>,
    drops_before: DropBaseline,
}

impl<L: RrLoop> RrEndpoint<L> {
    pub fn open(spec: RrSpec, network: &Arc<Network>) -> Result<Self> {
        let RrSpec { path, io, ports, .. } = &spec;
        let length = spec.payload_len();
        path.check_length(length)?;
        let cpu =
            io.workers.cpus(&Topology::read()?, path.device.numa_node, L::CPU_PREFERENCE, 1, 1)?[0];

        let workers = [TxAssignment { cpu, queue: 0, streams: vec![*ports] }];
        // With AF_XDP it listens on every queue, since RSS decides where a packet arrives.
        let listen = Listen {
            device: Some(path.ingress.clone()),
            ports: vec![ports.source],
            longest: Some(length),
            shared_with_sender: true,
            ..Listen::default()
        };
        let open = OpenSpec {
            network,
            options: io.options,
            send: Some(SendSpec {
                flows: None,
                path,
                workers: &workers,
                lengths: &[length],
                has_fixed_queues: false,
                has_fixed_ports: true,
            }),
            receive: Some(ReceiveSpec { listen: &listen, queues: None, workers: 1 }),
            adopted: None,
        };
        let OpenEngine { resources, info, mut senders, receivers, fallback } =
            engine::open(io.engine, &open)?;
        let mut opened =
            EndpointReport::new(&info, vec![Worker { cpu: cpu as usize, ..Worker::default() }]);
        opened.notes.extend(path.note(network));

        let worker_io = RrIo {
            engine: senders.swap_remove(0),
            poller: RxPoller::new(receivers, fallback, io.options.busy_poll)?,
        };
        Ok(Self {
            pool: WorkerPool::spawn("rr", vec![(cpu, RrTask(worker_io, PhantomData))], 0)?,
            resources,
            network: network.clone(),
            device: info.tx_device.unwrap_or_else(|| path.device.clone()),
            spec,
            opened,
            running: None,
        })
    }
}

impl<L: RrLoop> Endpoint for RrEndpoint<L> {
    fn opened(&self) -> &EndpointReport {
        &self.opened
    }

    fn start(&mut self, stage: &Stage) -> Result<()> {
        let job = L::new(&self.spec, stage)?;
        let mut monitor = Monitor::start(&self.network, slice::from_ref(&self.device), false)?;
        monitor.mtu_check = Some((self.spec.path.clone(), self.spec.payload_len()));
        let drops_before = DropBaseline::take(&self.resources, &self.network)?;
        let latency = job.recent_latency();
        self.pool.start(vec![job])?;
        self.running = Some(RrStage { monitor, latency, drops_before });
        Ok(())
    }

    fn progress(&mut self) -> Result<Progress> {
        let running = self.running.as_mut().ok_or_else(not_started)?;
        let is_over = self.pool.is_over() || running.monitor.has_failed();
        Ok(Progress { counts: Some(self.pool.counts()), is_over })
    }

    fn take_latency(&self) -> Option<Percentiles> {
        Recent::take(self.running.as_ref()?.latency.as_slice())
    }

    fn finish(&mut self, _: Option<u64>) -> Result<EndpointReport> {
        let RrStage { monitor, drops_before, .. } = self.running.take().ok_or_else(not_started)?;
        self.pool.stop()?;
        let (job, outcome) = self.pool.outputs().next().ok_or_else(not_started)?;

        let mut report = self.opened.clone();
        report.end.throttled_seconds = monitor.throttled_seconds();
        report.cpu = Some(monitor.cpu_accounting(self.pool.usage()));
        interrupts::record_driver_cpus(&mut report.end, &self.device, true);
        let drops = drops_before.rise(&self.resources)?;
        let what =
            "packets arrived and were dropped, because the worker was too slow; ask for less";
        report.note_count(NoteCode::ReceiverOverrun, drops.overrun, what);
        note_stack_packets(&mut report, drops);
        report.failure = monitor.failure();
        if let (None, Err(error)) = (&report.failure, *outcome) {
            let remedy = "check the link and the route, or try another engine";
            report.fail(NoteCode::SendFailed, Error::from(error).remedy(remedy));
        }
        job.report(&mut report);
        Ok(report)
    }
}
