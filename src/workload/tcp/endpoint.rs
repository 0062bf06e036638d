//! One end of a TCP test: spreads its connections over the workers, and adds up what they counted.

use std::net::{IpAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use super::bulk::{BulkReader, BulkWriter};
use super::connect::{AcceptLoop, DialTarget, Dialer};
use super::connection::{Connection, Fault};
use super::event_loop::{ConnectionSlot, EventLoop, LoopConfig, TcpTask};
use super::exchange::{Answerer, Caller, Outbox};
use super::framing::{Framer, MessageFormat, MessageKind};
use super::source::Source;
use super::tuning;
use crate::host::machine::topology::{CpuPreference, Topology};
use crate::host::net::network::Network;
use crate::host::net::path::Path;
use crate::host::nic::device::Device;
use crate::measure::latency::{Percentiles, Recent};
use crate::measure::pacer::{Schedule, share};
use crate::plan::{Stage, TcpKind, TcpPlan, Tuning, Workers};
use crate::sys::{clock, socket};
use crate::worker::counters::Counts;
use crate::worker::pool::{WorkerPool, deal};
use crate::workload::endpoint::{
    Endpoint, EndpointReport, Operations, Progress, Stopped, not_started,
};
use crate::workload::monitor::Monitor;
use crate::workload::shortfall::{self, BACKLOG, Shortfall};
use crate::workload::udp_rr::request;
use results::error::{Error, Result};
use results::record::{End, Latency, Metric, MetricName, Note, NoteCode, Setup, Worker};

/// How long what is under way at the end may take to complete.
const GRACE: Duration = Duration::from_secs(10);
/// The same for connections that only have to read what is queued, or to notice the end.
const SHORT_GRACE: Duration = Duration::from_secs(1);
const READ_BYTES: usize = 128 << 10;

pub struct TcpSpec {
    pub path: Path,
    pub plan: TcpPlan,
    /// By default there is one worker per connection, as far as the cores go.
    pub workers: Workers,
    /// This end writes, asks or connects.
    pub is_sender: bool,
    pub sockets: Sockets,
    pub bulk: BulkOptions,
}

pub enum Sockets {
    Connected(Vec<Arc<TcpStream>>),
    Dialing(DialTarget),
    /// For connections from this address.
    Listening(Arc<TcpListener>, IpAddr),
}

/// How a bulk transfer is read and ended. Another protocol may need it differently.
#[derive(Debug, Clone)]
pub struct BulkOptions {
    /// The least size of a read. Longer writes are read at their own size.
    pub min_read_bytes: usize,
    /// How long a writer waits at the end until all its data is acknowledged.
    pub flush: Option<Duration>,
    /// How long a reader that was stopped goes on reading what arrives.
    pub linger: Duration,
    /// A connection that is closed, or cut off at the end, is no failure.
    pub may_end_early: bool,
    /// The reader counts whole writes only.
    pub needs_whole_writes: bool,
    pub source: Source,
    /// A reader has the kernel discard the data without copying it.
    pub skips_copy: bool,
}

impl Default for BulkOptions {
    fn default() -> Self {
        Self {
            min_read_bytes: READ_BYTES,
            flush: Some(GRACE),
            linger: SHORT_GRACE,
            may_end_early: false,
            needs_whole_writes: false,
            source: Source::Random,
            skips_copy: false,
        }
    }
}

pub struct TcpEndpoint {
    pool: WorkerPool<TcpTask>,
    workers: usize,
    network: Arc<Network>,
    spec: TcpSpec,
    device: Device,
    opened: EndpointReport,
    running: Option<TcpStage>,
}

struct TcpStage {
    stage: Stage,
    start_ns: u64,
    monitor: Monitor,
    retransmits_before: Option<u64>,
    latency: Vec<Recent>,
}

impl TcpEndpoint {
    pub fn open(spec: TcpSpec, network: &Arc<Network>) -> Result<Self> {
        let TcpSpec { path, plan, .. } = &spec;
        plan.check()?;
        let device = network.without_idle_programs(&path.device.link)?;
        let topology = Topology::read()?;
        let node = path.device.numa_node;
        let streams = plan.streams as usize;
        let preference =
            if spec.is_sender { CpuPreference::Sending } else { CpuPreference::Receiving };
        let default = topology.ideal_count(node).min(streams);
        let mut cpus = spec.workers.cpus(&topology, node, preference, default, streams)?;
        cpus.truncate(streams);

        let mut setup = Setup { iface: Some(device.name().into()), ..Setup::default() };
        // Nagle's algorithm would hold back the tail of each request.
        let nodelay = plan.tuning.nodelay || plan.kind != TcpKind::Stream;
        for stream in spec.sockets.connected() {
            tuning::apply(&Tuning { nodelay, ..plan.tuning.clone() }, stream)?;
        }
        if let Some(first) = spec.sockets.connected().first() {
            setup.congestion = tuning::congestion(first).ok();
            if plan.tuning.window_bytes.is_some() {
                let [send, receive] = tuning::buffer_bytes(first)?;
                setup.socket_buffer_bytes =
                    Some(if spec.is_sender { send } else { receive } as u64);
            }
        }
        let worker = |&cpu| Worker { cpu: cpu as usize, ..Worker::default() };
        let end = End {
            engine: Some("tcp".into()),
            setup: Some(setup),
            streams: Some(plan.streams.into()),
            workers: cpus.iter().map(worker).collect(),
            ..End::default()
        };
        let notes = Vec::from_iter(path.note(network));
        let tasks = cpus.iter().map(|&cpu| (cpu, TcpTask::default())).collect();
        Ok(Self {
            pool: WorkerPool::spawn("tcp", tasks, streams)?,
            workers: cpus.len(),
            network: network.clone(),
            opened: EndpointReport { end, notes, ..EndpointReport::default() },
            spec,
            device,
            running: None,
        })
    }

    /// The state machines for one stage, and how their loops are to run.
    fn connections(&self, stage: &Stage) -> (Vec<Box<dyn Connection>>, LoopConfig) {
        let TcpSpec { plan, sockets, is_sender, bulk, .. } = &self.spec;
        let count = plan.streams as usize;
        let length = plan.length as usize;
        let framing = match plan.kind {
            TcpKind::Http => MessageFormat::Http(length),
            _ => MessageFormat::Bare(length),
        };
        let mut config = LoopConfig {
            buffer_bytes: READ_BYTES,
            grace: GRACE,
            max_rate: stage.max_rate.map(|all| all / count as f64),
            ..LoopConfig::default()
        };
        if *is_sender {
            config.limit = stage.limit;
            config.min_time_ns = stage.min_time_ns();
            config.is_paced = stage.rate.is_some();
            config.is_timed = plan.kind != TcpKind::Stream;
        }
        let count_of = |index| share(stage.limit.count, index, count);
        let all = match (sockets, plan.kind, is_sender) {
            (Sockets::Dialing(target), ..) => {
                boxed(count, |index| Dialer::new(*target, count_of(index)))
            }
            // One per worker, so that each blocks in `accept` and a connection wakes only one.
            (Sockets::Listening(listener, client), ..) => {
                boxed(self.workers, |_| AcceptLoop { listener: listener.clone(), client: *client })
            }
            (Sockets::Connected(streams), TcpKind::Stream, true) => {
                let block = length as u64;
                let by_count = stage.limit.count.map(|writes| writes.saturating_mul(block));
                // A long write at a low rate would otherwise take the run past its rate.
                let paced = stage.rate.zip(stage.limit.time).filter(|_| !bulk.needs_whole_writes);
                let by_rate = paced
                    .map(|(rate, time)| (rate * time.as_secs_f64() * block as f64).ceil() as u64);
                let bytes = by_count.into_iter().chain(by_rate).min();
                if by_rate.is_some() && bytes == by_rate {
                    config.min_time_ns = u64::MAX;
                }
                config.buffer_bytes = length;
                config.grace = bulk.flush.unwrap_or(SHORT_GRACE);
                boxed(streams.len(), |index| BulkWriter {
                    stream: streams[index].clone(),
                    block,
                    byte_limit: share(bytes, index, count),
                    schedule: stage.rate.map(|rate| Schedule::new(rate / count as f64)),
                    burst: stage.burst.into(),
                    flushes: bulk.flush.is_some(),
                    source: bulk.source.clone(),
                })
            }
            (Sockets::Connected(streams), TcpKind::Stream, false) => {
                config.buffer_bytes = length.max(bulk.min_read_bytes);
                config.grace = bulk.linger;
                config.skips_copy = bulk.skips_copy;
                boxed(streams.len(), |index| BulkReader(streams[index].clone()))
            }
            (Sockets::Connected(streams), _, true) => {
                let requests = Outbox::new(framing.request());
                boxed(streams.len(), |index| {
                    let schedule = stage.rate.map(|rate| Schedule::new(rate).share(index, count));
                    let stream = streams[index].clone();
                    Caller::new(stream, framing, requests.clone(), count_of(index), schedule)
                })
            }
            (Sockets::Connected(streams), _, false) => {
                let replies = Outbox::new(framing.reply());
                boxed(streams.len(), |index| Answerer {
                    stream: streams[index].clone(),
                    requests: Framer::new(framing, MessageKind::Request),
                    replies: replies.clone(),
                })
            }
        };
        (all, config)
    }

    fn slots(&self) -> impl Iterator<Item = &ConnectionSlot> {
        self.pool.outputs().flat_map(|worker| &worker.slots)
    }

    fn totals(&self) -> Counts {
        self.slots().map(|slot| slot.counts).sum()
    }

    /// `None` where the connections are gone by the end.
    fn retransmits(&self) -> Option<u64> {
        let streams = self.spec.sockets.connected();
        let each = streams.iter().map(|stream| Some(socket::tcp_info(stream).ok()?.retransmits));
        each.sum::<Option<u64>>().filter(|_| !streams.is_empty())
    }

    /// From the start until the time was up or a count last rose, whichever is later.
    fn sending_seconds(&self, start_ns: u64) -> f64 {
        let last_rises = self.slots().filter_map(|slot| Some(slot.active_ns?.1));
        let endings = self.pool.outputs().filter_map(|worker| worker.io.ending_ns);
        let end_ns = last_rises.chain(endings).max().unwrap_or_else(clock::now_ns);
        clock::seconds(end_ns.saturating_sub(start_ns).max(1))
    }

    /// From the first rise of any count to the last.
    fn active_seconds(&self) -> Option<f64> {
        let spans = || self.slots().filter_map(|slot| slot.active_ns);
        Some(clock::seconds(spans().map(|span| span.1).max()? - spans().map(|span| span.0).min()?))
    }

    fn latency(&self) -> Option<Latency> {
        let mut histograms = self.pool.outputs().filter_map(|worker| worker.io.latencies.as_ref());
        let mut all = histograms.next()?.clone();
        histograms.for_each(|other| all.add(other));
        all.summary()
    }

    fn add_sender_figures(&self, report: &mut EndpointReport, stage: &Stage, seconds: f64) {
        let counts = self.totals();
        let plan = &self.spec.plan;
        let done = match plan.kind {
            TcpKind::Stream => counts.bytes as f64 / f64::from(plan.length),
            _ => counts.transactions as f64,
        };

        report.end.seconds = Some(seconds);
        report.latency = self.latency();
        report.metric = match plan.kind {
            TcpKind::Connect => {
                Some(Metric::higher(MetricName::ConnectionsPerSecond, done / seconds))
            }
            TcpKind::Rtt => Some(request::metric(stage, done / seconds, report.latency.as_ref())),
            TcpKind::Stream | TcpKind::Http => None, // the receiver's count decides
        };
        if let Some(shortfall) = Shortfall::of(stage, done, plan.streams, seconds) {
            report.notes.push(match plan.kind {
                TcpKind::Stream => shortfall
                    .scaled(8.0 * f64::from(plan.length))
                    .note("bit/s", "the connections took data no faster"),
                _ => shortfall.note("/s", BACKLOG),
            });
        }
    }

    fn failure(&self) -> Option<Note> {
        let is_failure =
            |fault: &Fault| matches!(fault, Fault::Call(_)) || !self.spec.bulk.may_end_early;
        let fault = self.slots().filter_map(|slot| slot.fault).find(is_failure)?;
        let remedy = match self.spec.sockets {
            Sockets::Dialing(target) => {
                format!("check that TCP port {} is open on the way", target.address.port())
            }
            _ => "check the other end, and the path to it".into(),
        };
        Some(Note::new(NoteCode::ConnectionFailed, Error::new(fault.to_string()).remedy(remedy)))
    }
}

impl Sockets {
    fn connected(&self) -> &[Arc<TcpStream>] {
        match self {
            Self::Connected(streams) => streams,
            Self::Dialing(_) | Self::Listening(..) => &[],
        }
    }

    fn of_connection(&self, number: usize) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Listening(listener, _) => Some(listener.as_fd()),
            _ => self.connected().get(number).map(AsFd::as_fd),
        }
    }
}

fn boxed<C: Connection>(count: usize, new: impl Fn(usize) -> C) -> Vec<Box<dyn Connection>> {
    (0..count).map(|index| Box::new(new(index)) as _).collect()
}

/// TCP survives a link that goes down for a moment, so only the connections decide a failure.
impl Endpoint for TcpEndpoint {
    fn opened(&self) -> &EndpointReport {
        &self.opened
    }

    fn start(&mut self, stage: &Stage) -> Result<()> {
        let (connections, config) = self.connections(stage);
        let shares =
            deal(connections.into_iter().enumerate().map(ConnectionSlot::new), self.workers);
        let socket_of = |number| self.spec.sockets.of_connection(number);
        let jobs = shares.into_iter().map(|slots| EventLoop::new(slots, socket_of, config));
        let jobs = jobs.collect::<Result<Vec<_>>>()?;
        let monitor = Monitor::start(&self.network, slice::from_ref(&self.device), false)?;
        let retransmits_before = self.retransmits();
        let latency =
            jobs.iter().filter_map(|job| Some(job.io.latencies.as_ref()?.recent.clone())).collect();
        let start_ns = self.pool.start(jobs)?;
        self.running =
            Some(TcpStage { stage: *stage, start_ns, monitor, retransmits_before, latency });
        Ok(())
    }

    fn progress(&mut self) -> Result<Progress> {
        self.running.as_ref().ok_or_else(not_started)?;
        let is_over = self.pool.is_over();
        Ok(Progress { counts: Some(self.stream_counts().into_iter().sum()), is_over })
    }

    fn stream_counts(&self) -> Vec<Counts> {
        self.pool.stream_counts()
    }

    fn take_latency(&self) -> Option<Percentiles> {
        Recent::take(&self.running.as_ref()?.latency)
    }

    fn stop(&mut self) -> Result<Stopped> {
        let start_ns = self.running.as_ref().ok_or_else(not_started)?.start_ns;
        self.pool.stop()?;
        Ok(Stopped {
            sending_seconds: self.spec.is_sender.then(|| self.sending_seconds(start_ns)),
            failure: self.failure(),
        })
    }

    fn finish(&mut self, _: Option<u64>) -> Result<EndpointReport> {
        let Stopped { sending_seconds, failure } = self.stop()?;
        let running = self.running.take().ok_or_else(not_started)?;
        let counts = self.totals();
        let kind = self.spec.plan.kind;

        let mut report = self.opened.clone();
        report.end.bytes = Some(counts.bytes);
        report.end.transactions = (kind != TcpKind::Stream).then_some(counts.transactions);
        report.end.retransmits =
            self.retransmits().and_then(|now| now.checked_sub(running.retransmits_before?));
        if let Sockets::Dialing(_) = self.spec.sockets {
            let syns = self.pool.outputs().map(|worker| worker.io.retransmits).sum();
            let what = "SYNs were lost and sent again, after a second or more each, which lowers the \
                        rate; a firewall may limit new connections, which `limits --tracking` finds";
            report.note_count(NoteCode::SynsResent, syns, what);
            report.end.retransmits = Some(syns);
        }
        report.end.throttled_seconds = running.monitor.throttled_seconds();
        report.cpu = Some(running.monitor.cpu_accounting(self.pool.usage()));
        let (name, count) = match kind {
            TcpKind::Stream => ("megabyte", counts.bytes as f64 / 1e6),
            TcpKind::Connect => ("connection", counts.transactions as f64),
            TcpKind::Http | TcpKind::Rtt => ("transaction", counts.transactions as f64),
        };
        report.operations = Some(Operations { name: name.into(), count });
        match sending_seconds {
            Some(seconds) => self.add_sender_figures(&mut report, &running.stage, seconds),
            None => report.end.seconds = self.active_seconds(),
        }

        let mut ceilings = self.pool.outputs().map(|worker| worker.io.ceiling.as_ref());
        report.notes.extend(ceilings.find_map(|one| shortfall::rate_limited(&running.stage, one)));
        if failure.is_none() {
            let retries = self.pool.outputs().map(|worker| worker.io.retries).sum();
            let what = "connections were refused and tried again; their time is in the rate, and \
                        in no percentile";
            report.note_count(NoteCode::ConnectionsRefused, retries, what);
        }
        Ok(EndpointReport { failure, ..report })
    }
}
