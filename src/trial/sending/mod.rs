//! The sending end on this host.

mod account;
mod layout;

use std::slice;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use super::cost::Baseline;
use super::ends::{Counts, Outcome, Participant, Progress, not_started};
use super::plan::{IoConfig, Load, Payload};
use super::shortfall;
use crate::engine::sending::{self, Lane, SendSpec, Senders, Transmit};
use crate::engine::xdp::{LIVE_SLACK_NS, SpareQueues};
use crate::engine::{Engine, EngineInfo};
use crate::error::{Error, Result};
use crate::host::counters::CounterBaseline;
use crate::host::interrupts;
use crate::host::network::Network;
use crate::host::path::Path;
use crate::measure::pacer::{Pacer, SLACK_NS, share};
use crate::packet::frame::Ports;
use crate::packet::stamp::{Key, Kind};
use crate::record::{End, Note, NoteCode, Worker};
use crate::sys::clock;
use crate::sys::netlink::link::Link;
use crate::worker::meter::{Usage, Waiting};
use crate::worker::send::{self, Job, Report, SendStep};
use crate::worker::{Pinned, Published};

/// Time for every worker to get its job, so that all start together.
const LEAD_NS: u64 = 300_000;

#[derive(Debug, Clone)]
pub struct SendPlan {
    pub means: IoConfig,
    pub payload: Payload,
    pub streams: Streams,
    /// A receiving worker has the same CPU.
    pub shares_cpu: bool,
}

#[derive(Debug, Clone)]
pub enum Streams {
    OneAWorker,
    Count(u32),
    /// Agreed with a peer.
    Exactly(Vec<Ports>),
}

pub struct Sender {
    /// First, so that the workers stop before anything else goes.
    flight: Option<Flight>,
    network: Arc<Network>,
    path: Path,
    plan: SendPlan,
    lanes: Vec<Lane>,
    engine: Engine,
    engines: Senders,
    /// The device's `tx_packets` bounds the count: sockets send, and all by that device.
    is_bounded_by_device: bool,
    opened: Outcome,
}

/// A load that is under way.
struct Flight {
    load: Load,
    start_ns: u64,
    link: Link,
    counters: CounterBaseline,
    baseline: Baseline,
    shared: Arc<Shared>,
    workers: Vec<Pinned<Returned>>,
}

/// What a worker hands back.
type Returned = (Box<dyn Transmit>, Report, Usage);

struct Shared {
    /// One worker's fault ends them all.
    has_fault: AtomicBool,
    /// Each worker's packets, bytes and drops.
    counts: Vec<Published<3>>,
}

impl Sender {
    pub fn open(
        network: &Arc<Network>,
        path: &Path,
        plan: &SendPlan,
        spare: Option<&SpareQueues>,
    ) -> Result<Self> {
        let lengths: Vec<_> =
            plan.payload.mix(path.destination.ip()).iter().map(|&(length, _)| length).collect();
        lengths.iter().try_for_each(|&length| path.check_length(length))?;
        let (lanes, warnings) = layout::lay_out(network, path, plan)?;
        let spec = SendSpec {
            network,
            path,
            lanes: &lanes,
            lengths: &lengths,
            batch: plan.means.batch,
            busy_poll: plan.means.busy_poll,
            queues_matter: plan.means.queues.is_some(),
            ports_matter: matches!(plan.streams, Streams::Exactly(_)),
            spare,
        };
        let (engines, EngineInfo { engine, setup, mut notes }) =
            sending::open(plan.means.engine, &spec)?;
        notes.extend(warnings);
        notes.splice(..0, path.note(network));
        let mut streams = lanes.iter().flat_map(|lane| &lane.streams);
        let is_split = engine.is_socket() && streams.any(|&ports| !path.carries(network, ports));
        if is_split {
            let name = path.device.name();
            let message = format!(
                "the routes send some streams by another interface than {name}, so its tx_packets cannot confirm the count"
            );
            notes.push(Note::new(NoteCode::SeveralRoutes, message));
        }
        let has_queues = matches!(engine, Engine::XdpCopy | Engine::XdpZerocopy);
        let worker = |lane: &Lane| Worker {
            cpu: lane.cpu as usize,
            queue: has_queues.then_some(lane.queue),
            ..Worker::default()
        };
        let end = End {
            engine: Some(engine.to_string()),
            setup: Some(setup),
            workers: lanes.iter().map(worker).collect(),
            streams: Some(lanes.iter().map(|lane| lane.streams.len() as u64).sum()),
            ..End::default()
        };
        let opened = Outcome { end, notes, ..Outcome::default() };
        Ok(Self {
            network: network.clone(),
            path: path.clone(),
            plan: plan.clone(),
            lanes,
            engine,
            engines,
            is_bounded_by_device: engine.is_socket() && !is_split,
            opened,
            flight: None,
        })
    }

    /// Looks at the device again, after a receiver has opened: a program at the far end of a veth
    /// makes this end cut large datagrams into packets.
    pub fn review_device(&mut self) -> Result<()> {
        self.engines.device = self.network.await_carrier(&self.engines.device.link)?;
        if let (Engine::Gso, Some(setup)) = (self.engine, &mut self.opened.end.setup) {
            sending::describe_segmentation(&self.engines.device, setup, &mut self.opened.notes);
        }
        Ok(())
    }

    /// A router reports a smaller MTU only once it has had a packet that is too long.
    fn check_path_mtu(&self) -> Result<()> {
        let longest = self.plan.payload.longest(self.path.destination.ip());
        self.path.recheck_length(&self.network, longest)
    }

    /// Worker `index`'s share of `load`.
    fn job(&self, load: &Load, index: usize, start_ns: u64) -> Job {
        let (workers, streams) = (self.lanes.len() as u64, self.lanes[index].streams.len());
        let kind = if load.is_warmup { Kind::Warmup } else { Kind::Data };
        let keys = (0..streams)
            .map(|local| Key::new(kind, (local * workers as usize + index) as u16, load.run));
        let count = share(load.count, index, self.lanes.len());
        let mut turn: Vec<u32> =
            self.plan.payload.mix(self.path.destination.ip()).iter().map(|&(_, run)| run).collect();
        if let [only] = &mut turn[..] {
            *only = (count / streams as u64).clamp(1, u32::MAX.into()) as u32; // so that a small count reaches every stream
        }
        let after = |seconds: f64| start_ns.saturating_add((seconds * 1e9) as u64);
        let pacer = |pps: f64| {
            let own_pps = pps / workers as f64;
            let (burst, slack_ns) = match self.engine {
                Engine::XdpLive => {
                    (load.burst.max((own_pps / 1000.0).min(16_384.0) as u32), LIVE_SLACK_NS)
                }
                _ => (load.burst, SLACK_NS),
            };
            // The workers take turns, so that their sum is as smooth as each.
            Pacer::new(own_pps, burst, after(index as f64 * f64::from(burst) / pps), slack_ns)
        };
        Job {
            step: SendStep::new(keys, turn),
            pacer: load.pps.map(pacer),
            count,
            start_ns,
            deadline_ns: load.time.map_or(u64::MAX, |time| after(time.as_secs_f64())),
            paced_end_ns: load
                .count
                .zip(load.pps)
                .map_or(0, |(count, pps)| after(count as f64 / pps)),
            shares_cpu: self.plan.shares_cpu,
        }
    }
}

impl Participant for Sender {
    fn opened(&self) -> &Outcome {
        &self.opened
    }

    fn start(&mut self, load: &Load) -> Result<()> {
        let link = self.network.await_carrier(&self.engines.device.link)?.link;
        let counters = CounterBaseline::take(&self.network, slice::from_ref(&self.engines.device));
        let baseline = Baseline::take(&self.network, [&link], &self.opened.end);
        let counts = self.lanes.iter().map(|_| Published::default()).collect();
        let shared = Arc::new(Shared { has_fault: false.into(), counts });
        let mut workers = Vec::new();
        // Dropped first after an error, which releases the workers that wait for a job.
        let mut mailboxes = Vec::new();
        for (index, mut engine) in self.engines.lanes.drain(..).enumerate() {
            let (mailbox, job) = mpsc::sync_channel(1);
            let shared = shared.clone();
            workers.push(Pinned::spawn("tx", self.lanes[index].cpu, move |mut meter, stop| {
                let job = job.recv();
                let before = meter.read(0, Waiting::default());
                let report = job.map_or_else(
                    |_| Report::default(),
                    |job| {
                        send::run(&mut *engine, job, |sent| {
                            shared.counts[index].store([sent.packets, sent.bytes, sent.dropped]);
                            !stop.is_asked() && !shared.has_fault.load(Ordering::Relaxed)
                        })
                    },
                );
                let usage = meter.read(report.sent.syscalls, report.waiting).since(&before);
                shared.has_fault.fetch_or(report.fault.is_some(), Ordering::Relaxed);
                (engine, report, usage)
            })?);
            mailboxes.push(mailbox);
        }
        let start_ns = clock::now_ns() + LEAD_NS;
        for (index, mailbox) in mailboxes.iter().enumerate() {
            let _ = mailbox.send(self.job(load, index, start_ns));
        }
        self.flight = Some(Flight {
            load: load.clone(),
            start_ns,
            link,
            counters,
            baseline,
            shared,
            workers,
        });
        Ok(())
    }

    fn progress(&mut self) -> Result<Progress> {
        let flight = self.flight.as_ref().ok_or_else(not_started)?;
        let is_over = flight.workers.iter().all(Pinned::is_over)
            || self.network.link_error_since(&flight.link).is_some()
            || self.check_path_mtu().is_err();
        let of = |[packets, bytes, dropped]: [u64; 3]| Counts {
            packets,
            bytes,
            dropped,
            ..Counts::default()
        };
        let mut counts = flight
            .shared
            .counts
            .iter()
            .fold(Counts::default(), |sum, worker| sum + of(worker.load()));
        // tx_packets is current only on a veth with no qdisc, where nothing waits in a queue.
        if flight.link.is_kind("veth") && flight.link.qdisc.as_deref() == Some("noqueue") {
            counts = self.bounded_by_device(counts, &flight.link, None);
        }
        Ok(Progress { counts: Some(counts), is_over })
    }

    fn finish(&mut self) -> Result<Outcome> {
        let mut flight = self.flight.take().ok_or_else(not_started)?;
        let was_cut_short = !flight.workers.iter().all(Pinned::is_over);
        flight.workers.iter().for_each(Pinned::stop);
        let joined = flight.workers.drain(..).map(Pinned::join).collect::<Result<Vec<_>>>()?;
        let (reports, usages): (Vec<Report>, Vec<Usage>);
        (self.engines.lanes, reports, usages) = joined.into_iter().collect();

        let mut outcome = self.opened.clone();
        outcome.spent = Some(flight.baseline.spent(&outcome.end, usages));
        interrupts::record_driver_cpus(&mut outcome.end, &self.engines.device, true);
        self.account(&flight, &reports, &mut outcome);
        if let Some(trouble) = self.network.link_error_since(&flight.link) {
            outcome.fail(NoteCode::LinkLost, &trouble);
        } else if let Err(error) = self.check_path_mtu() {
            outcome.fail(NoteCode::SendFailed, &error);
        } else if let Some(fault) = reports.iter().find_map(|report| report.fault) {
            outcome.fail(NoteCode::SendFailed, &self.explain(fault));
        } else if outcome.end.packets == Some(0) && !was_cut_short {
            let error = Error::new(format!(
                "nothing left {}: every packet was dropped or never completed",
                flight.link.name
            ));
            outcome.fail(
                NoteCode::NothingSent,
                &error.remedy("check the link, the firewall and the qdisc"),
            );
        } else {
            let notes = shortfall::explain(
                &flight.load,
                &outcome.end,
                &reports,
                self.engine,
                &self.engines.device,
                &self.path,
            );
            outcome.notes.extend(notes);
        }
        Ok(outcome)
    }
}
