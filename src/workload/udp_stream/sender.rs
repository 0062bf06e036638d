//! The sending endpoint: opens the engine, and gives each worker its share of a stage.

use std::net::SocketAddr;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use super::account::{EgressBaseline, EgressDevice};
use super::layout::{self, FIRST_SOURCE_PORT, SenderLayout, Streams};
use super::limit::explain_rate;
use super::send_loop::{SendFault, SendJob, SendReport, SendStep, SendTask, Timer};
use super::slices::Slicer;
use crate::engine::opened::{OpenEngine, Resources};
use crate::engine::spec::{AdoptedSockets, OpenSpec, SendSpec, TxAssignment};
use crate::engine::{self, advice};
use crate::host::machine::contention::PinnedThread;
use crate::host::machine::placement::Occupied;
use crate::host::net::bypass::has_shaper;
use crate::host::net::counters;
use crate::host::net::network::Network;
use crate::host::net::path::Path;
use crate::host::nic::interrupts;
use crate::measure::pacer::{Pacer, share};
use crate::packet::flows::FlowRanges;
use crate::packet::frame::Ports;
use crate::packet::payload::Format;
use crate::plan::{IoConfig, Limit, Payload, Stage, StageKind, TestPlan, Workers};
use crate::sys::{clock, usage};
use crate::worker::counters::Counts;
use crate::worker::pool::WorkerPool;
use crate::workload::endpoint::{
    Endpoint, EndpointReport, Progress, SentSlice, Stopped, not_started,
};
use crate::workload::monitor::Monitor;
use abi::stamp::Key;
use results::error::{Error, Result};
use results::framing;
use results::record::{Note, NoteCode, Worker};
use results::units::list;

/// With [`Pacing::PerStream`], a stall up to this long is made up for at once.
const CATCH_UP_NS: u64 = 100_000_000;
/// With [`Pacing::PerStream`], the turn passes to the next stream at least this often.
const TURNS_PER_SECOND: f64 = 10_000.0;

#[derive(Clone)]
pub struct SenderSpec {
    pub path: Path,
    pub io: IoConfig,
    pub payload: Payload,
    pub streams: Streams,
    pub flows: Option<FlowRanges>,
    /// The rate that decides the number of workers, where `io` leaves that open.
    pub pps: Option<f64>,
    /// By the test's other ends on this host.
    pub occupied: Occupied,
    pub format: Format,
    pub pacing: Pacing,
    pub adopted: Option<AdoptedSockets>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pacing {
    /// The streams together keep the rate, and a stall is not followed by a flood.
    Smooth,
    /// Each stream keeps its share of the rate, and a stall is made up for at once, as in iperf3.
    PerStream,
}

impl SenderSpec {
    /// For stamped packets, on the sender's own sockets.
    pub fn new(path: Path, io: IoConfig, payload: Payload, streams: Streams) -> Self {
        Self {
            path,
            io,
            payload,
            streams,
            flows: None,
            pps: None,
            occupied: Occupied::default(),
            format: Format::Stamp,
            pacing: Pacing::Smooth,
            adopted: None,
        }
    }

    /// The sender of `plan`, when that is this host.
    pub fn of(plan: &TestPlan, path: &Path) -> Self {
        let ports = |&stream: &u16| Ports {
            source: FIRST_SOURCE_PORT + stream,
            destination: path.destination.port(),
        };
        let streams = match &plan.only_streams {
            Some(numbers) => Streams::Exactly(numbers.iter().map(ports).collect()),
            None => plan.streams.map_or(Streams::OnePerWorker, Streams::Count),
        };
        Self {
            pps: plan.per_second(),
            flows: plan.flows,
            ..Self::new(path.clone(), plan.io.clone(), plan.payload, streams)
        }
    }
}

pub struct UdpSender {
    /// Declared before the pool, as workers wait for slices until it is dropped.
    running: Option<SendingStage>,
    /// Declared early, so that the workers close their sockets before any program is detached.
    pool: WorkerPool<SendTask>,
    _resources: Resources,
    egress: EgressDevice,
    spec: SenderSpec,
    batch: u32,
    workers: Vec<TxAssignment>,
    opened: EndpointReport,
}

struct SendingStage {
    stage: Stage,
    start_ns: u64,
    monitor: Monitor,
    baseline: EgressBaseline,
    slicer: Slicer,
}

impl UdpSender {
    pub fn open(spec: SenderSpec, network: &Arc<Network>) -> Result<Self> {
        let expected = spec.io.engine.unwrap_or_else(|| advice::likely_engine(&spec.path.device));
        let needed = |engine| layout::workers_needed(spec.pps, engine);
        // A second opening finds any program still attached.
        let _keep = network.attachments.keep();
        let sender = Self::open_workers(spec.clone(), network, needed(expected))?;
        let needed_now = needed(sender.egress.engine);
        if needed_now == needed(expected) || spec.io.workers != Workers::Default {
            return Ok(sender);
        }
        drop(sender);
        Self::open_workers(spec, network, needed_now)
    }

    fn open_workers(spec: SenderSpec, network: &Arc<Network>, needed: usize) -> Result<Self> {
        let SenderSpec { path, io, payload, .. } = &spec;
        let ip = path.destination.ip();
        let lengths: Vec<_> = payload.mix(ip).iter().map(|&(length, _)| length).collect();
        if spec.adopted.is_none() {
            path.check_length(payload.longest(ip))?;
        }
        let beside_receiver = !spec.occupied.workers.is_empty();
        let SenderLayout { workers, notes } = SenderLayout::choose(
            network,
            path,
            io,
            &spec.streams,
            beside_receiver,
            &spec.occupied,
            needed,
        )?;
        let send = SendSpec {
            path,
            workers: &workers,
            lengths: &lengths,
            flows: spec.flows.map(|ranges| {
                ranges.between(SocketAddr::new(path.source, FIRST_SOURCE_PORT), path.destination)
            }),
            has_fixed_queues: io.queues.is_some(),
            has_fixed_ports: matches!(spec.streams, Streams::Exactly(_)),
        };
        let open = OpenSpec {
            network,
            options: io.options,
            send: Some(send),
            receive: None,
            adopted: spec.adopted.as_ref(),
        };
        let OpenEngine { resources, info, senders, .. } = engine::open(io.engine, &open)?;
        let engine = info.engine;

        let describe = |worker: &TxAssignment| Worker {
            cpu: worker.cpu as usize,
            queue: engine.capabilities().binds_queues.then_some(worker.queue),
            ..Worker::default()
        };
        let mut opened = EndpointReport::new(&info, workers.iter().map(describe).collect());
        let streams = || workers.iter().flat_map(|worker| &worker.streams);
        opened.end.streams = Some(streams().count() as u64);
        opened.notes.splice(..0, path.note(network));
        opened.notes.extend(notes);
        let cpus = || workers.iter().map(|worker| worker.cpu);
        let mut shared: Vec<_> = cpus().filter(|cpu| spec.occupied.workers.contains(cpu)).collect();
        if !shared.is_empty() {
            shared.sort_unstable();
            let message = format!("sending and receiving workers share CPU {}", list(shared));
            opened.note(NoteCode::SharedCore, message);
        }
        let has_several_routes =
            engine.uses_stack() && streams().any(|&ports| !path.carries(network, ports));
        if has_several_routes {
            let message = format!(
                "the routes send some streams by another interface than {}, so its tx_packets \
                 cannot confirm the count",
                path.device.name()
            );
            opened.note(NoteCode::SeveralRoutes, message);
        }

        let tasks = cpus().zip(senders.into_iter().map(SendTask::new)).collect();
        let stream_counters = spec.adopted.as_ref().map_or(0, |adopted| adopted.sockets.len());
        Ok(Self {
            pool: WorkerPool::spawn("tx", tasks, stream_counters)?,
            _resources: resources,
            egress: EgressDevice {
                network: network.clone(),
                engine,
                is_shaped: engine.uses_stack() && has_shaper(network, &path.device.link),
                device: info.tx_device.unwrap_or_else(|| path.device.clone()),
                is_bounded: engine.uses_stack() && !has_several_routes,
                length: (*payload != Payload::Imix).then(|| payload.longest(ip) as u64),
            },
            batch: info.batch,
            spec,
            workers,
            opened,
            running: None,
        })
    }

    /// Worker `index`'s share of `stage`.
    fn job(&self, stage: &Stage, index: usize, slicer: &mut Slicer) -> SendJob {
        let worker = &self.workers[index];
        let streams = worker.streams.len();
        let kind = stage.kind.of_stamps();
        let key = |own: usize| Key::new(kind, (own * self.workers.len() + index) as u16, stage.run);
        let count = share(stage.limit.count, index, self.workers.len());
        let mix = self.spec.payload.mix(self.spec.path.destination.ip());
        let mut mix: Vec<u32> = mix.into_iter().map(|(_, packets)| packets).collect();
        // With one length, a turn is short enough that a small count reaches every stream.
        let mut turn = (count / streams as u64).clamp(1, u32::MAX.into()) as u32;
        let pacer = stage.rate.map(|total_pps| {
            let pps = total_pps / self.workers.len() as f64;
            let burst = self.burst(stage, pps);
            let slack_ns = match self.spec.pacing {
                Pacing::Smooth => self.egress.engine.capabilities().pacing_slack_ns,
                Pacing::PerStream => CATCH_UP_NS,
            };
            if self.spec.pacing == Pacing::PerStream && streams > 1 {
                turn = turn.min(burst.max((pps / TURNS_PER_SECOND) as u32));
            }
            // Workers start in turn, so that their sum is as smooth as each.
            let offset_ns = 1e9 * (index as f64 * f64::from(burst)) / total_pps;
            let mut pacer = Pacer::new(pps, burst, offset_ns as u64, slack_ns);
            pacer.restarts_after_stall = stage.is_trial;
            pacer
        });
        if let [only] = &mut mix[..] {
            *only = turn;
        }
        SendJob {
            step: SendStep::new(self.spec.format, (0..streams).map(key), mix)
                .skipping(stage.first_number),
            longest_call_ns: self.egress.engine.capabilities().pacing_slack_ns,
            max_stalled_ns: stage
                .max_stall
                .filter(|_| self.workers.len() == 1)
                .map_or(u64::MAX, |time| time.as_nanos() as u64),
            pacer,
            min_time_ns: stage.min_time_ns(),
            limit: Limit { count: Some(count), ..stage.limit },
            // A real-time thread wakes on time, and by spinning would keep all others off its CPU.
            shares_cpu: self.spec.occupied.workers.contains(&worker.cpu)
                || (stage.is_trial && usage::is_real_time()),
            is_shaped: self.egress.is_shaped,
            timer: self.spec.path.ends_on_this_host.then(|| Timer::new(self.egress.engine)),
            slices: stage.is_sliced.then(|| slicer.add_worker()),
        }
    }

    /// That of the worst worker. A ring empties no faster than the link or its worker goes.
    fn latency_resolution_ns(&self, workers: &[SendReport], start_ns: u64) -> Option<u64> {
        let SenderSpec { path, payload, .. } = &self.spec;
        let ip = path.destination.ip();
        let bits = framing::wire_bits(framing::frame_bytes(payload.mean(ip), ip, false));
        let device = &self.egress.device;
        let wire_ns = device.link_bits_per_second().map_or(0.0, |speed| 1e9 * bits / speed);
        let of_worker = |worker: &SendReport| {
            let busy_ns = worker.end_ns.saturating_sub(start_ns + worker.paced_ns);
            let frame_ns = wire_ns.max(busy_ns as f64 / worker.offered.max(1) as f64);
            // A veth has no ring to send from, so frames in flight are in the device under test.
            worker.timer?.resolution_ns(if device.link.is_virtual() { 0.0 } else { frame_ns })
        };
        workers.iter().filter_map(of_worker).reduce(f64::max).map(|ns| ns.ceil() as u64)
    }

    /// How many packets come due together for a worker that sends `pps`.
    fn burst(&self, stage: &Stage, pps: f64) -> u32 {
        let calls = self.egress.engine.capabilities().paced_calls_per_second;
        let engine_burst = calls.map_or(1, |calls| (pps / calls) as u32);
        // A longer burst would put off the later workers' first until after the count's time.
        let longest = share(stage.limit.count, 0, self.workers.len()).min(u32::MAX.into()) as u32;
        stage.burst.max(engine_burst.min(self.batch)).min(longest)
    }

    fn explain(&self, fault: SendFault) -> Note {
        let EgressDevice { engine, device, .. } = &self.egress;
        let error = match fault {
            SendFault::Call(error) => advice::send_error(*engine, device, error),
            SendFault::Stuck => Error::new(format!("{} stopped taking packets", device.name()))
                .remedy(
                    "check its link, the firewall, the qdisc and dmesg, or try another --engine",
                ),
        };
        Note::new(NoteCode::SendFailed, error)
    }
}

impl Endpoint for UdpSender {
    fn opened(&self) -> &EndpointReport {
        &self.opened
    }

    fn start(&mut self, stage: &Stage) -> Result<()> {
        let baseline = self.egress.start()?;
        let EgressDevice { network, engine, device, .. } = &self.egress;
        let SenderSpec { path, payload, adopted, .. } = &self.spec;
        let mut monitor = Monitor::start(network, slice::from_ref(device), false)?;
        let may_fragment = adopted.is_some() && engine.uses_stack();
        if !may_fragment {
            monitor.mtu_check = Some((path.clone(), payload.longest(path.destination.ip())));
        }
        let mut slicer = Slicer::default();
        let jobs =
            (0..self.workers.len()).map(|index| self.job(stage, index, &mut slicer)).collect();
        let start_ns = self.pool.start(jobs)?;
        self.running = Some(SendingStage { stage: *stage, start_ns, monitor, baseline, slicer });
        Ok(())
    }

    fn progress(&mut self) -> Result<Progress> {
        let running = self.running.as_mut().ok_or_else(not_started)?;
        let is_over = self.pool.is_over() || running.monitor.has_failed();
        Ok(Progress { counts: Some(self.egress.so_far(self.pool.counts(), self.batch)), is_over })
    }

    fn core_packets(&self) -> Vec<(usize, u64)> {
        self.opened.by_core(self.pool.worker_counts().map(|counts| counts.packets))
    }

    /// A stream's packets are the sequence numbers that it has used, those dropped included.
    fn stream_counts(&self) -> Vec<Counts> {
        self.pool.stream_counts()
    }

    fn send_slice(&mut self, time: Duration) -> Option<SentSlice> {
        self.running.as_mut()?.slicer.send(time)
    }

    fn threads(&self) -> Vec<PinnedThread> {
        self.pool.threads().collect()
    }

    fn stop(&mut self) -> Result<Stopped> {
        let running = self.running.as_mut().ok_or_else(not_started)?;
        running.slicer.close();
        self.pool.stop()?;
        let end_ns = self.pool.outputs().map(|report| report.end_ns).max().unwrap_or(0);
        let fault = self.pool.outputs().find_map(|report| report.fault);
        let ns = match running.stage.is_sliced {
            true => running.slicer.total_ns,
            false => end_ns.saturating_sub(running.start_ns),
        };
        Ok(Stopped {
            sending_seconds: Some(clock::seconds(ns.max(1))),
            failure: running.monitor.failure().or(fault.map(|fault| self.explain(fault))),
        })
    }

    fn finish(&mut self, _: Option<u64>) -> Result<EndpointReport> {
        let Stopped { sending_seconds, failure } = self.stop()?;
        let SendingStage { stage, monitor, baseline, start_ns, .. } =
            self.running.take().ok_or_else(not_started)?;
        let mut report = self.opened.clone();
        report.cpu = Some(monitor.cpu_accounting(self.pool.usage()));
        interrupts::record_driver_cpus(&mut report.end, &self.egress.device, true);

        let workers: Vec<_> = self.pool.outputs().cloned().collect();
        self.egress.fill_in(&mut report, &workers, &baseline);
        report.end.set_seconds(sending_seconds.unwrap_or_default());
        report.end.throttled_seconds = monitor.throttled_seconds();
        if stage.kind == StageKind::Hello {
            report
                .end
                .counters
                .extend(counters::table_room(&self.egress.network, &self.egress.device));
        }
        report.latency_resolution_ns = self.latency_resolution_ns(&workers, start_ns);
        if workers.iter().any(|worker| worker.sent.rejections > 0) {
            let destination = self.spec.path.destination;
            let message =
                format!("{destination} answered with ICMP errors: is a receiver listening there?");
            report.note(NoteCode::Rejected, message);
        }

        let has_tried = workers.iter().any(|worker| worker.offered > 0 || worker.blocked_ns > 0);
        let was_stopped = workers.iter().any(|worker| worker.was_stopped);
        if failure.is_some() {
            report.failure = failure;
        } else if report.end.packets == Some(0) && has_tried && !was_stopped {
            let name = self.egress.device.name();
            let cause = format!("nothing left {name}: every packet was dropped or never completed");
            let error = Error::new(cause).remedy("check the link, the firewall and the qdisc");
            report.fail(NoteCode::NothingSent, error);
        } else {
            let EgressDevice { engine, device, .. } = &self.egress;
            let SenderSpec { path, flows, .. } = &self.spec;
            let faster = || advice::faster_engine(*engine, device, path, flows.is_some());
            let note = explain_rate(&self.egress, &stage, &mut report, &workers, faster);
            report.notes.extend(note);
        }
        Ok(report)
    }
}
