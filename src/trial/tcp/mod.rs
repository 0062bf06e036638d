//! One end of a TCP test.

pub mod plan;

use std::net::{IpAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use self::plan::{TcpPlan, Workload};
use super::cost::Baseline;
use super::ends::{Counts, Operations, Outcome, Participant, Progress, not_started};
use super::plan::{Load, Workers};
use super::requesting;
use crate::error::{Error, Result};
use crate::host::network::Network;
use crate::host::path::Path;
use crate::host::topology::{CpuPreference, Topology};
use crate::measure::units::{grouped, si};
use crate::record::{End, Metric, MetricName, Note, NoteCode, Run, Setup, Status, Worker};
use crate::sys::netlink::link::Link;
use crate::tcp::connect::{self, Target};
use crate::tcp::crew::{Crew, Orders, Report};
use crate::tcp::exchange;
use crate::tcp::framing::Dialect;
use crate::tcp::pump::{self, Writing};
use crate::tcp::tuning::{self, Info, Tuning};

/// How long what is under way at the end may take to complete.
const GRACE: Duration = Duration::from_secs(10);
/// A shorter transfer is mostly slow start and socket buffers.
const SHORTEST_SECONDS: f64 = 0.1;

pub enum Sockets {
    Connected(Vec<TcpStream>),
    Dialing(Target),
    /// For connections from this address.
    Listening(TcpListener, IpAddr),
}

/// What an end does once it is started.
enum Job {
    Write,
    Read,
    Call(Dialect),
    Answer(Dialect),
    Dial(Target),
    Accept(Arc<TcpListener>, IpAddr),
}

pub struct TcpEnd {
    /// First, so that the workers stop before anything else goes.
    running: Option<Running>,
    job: Job,
    plan: TcpPlan,
    streams: Vec<Arc<TcpStream>>,
    cpus: Vec<u32>,
    network: Arc<Network>,
    link: Link,
    opened: Outcome,
}

struct Running {
    crew: Crew,
    baseline: Baseline,
    retransmits: Option<u64>,
    load: Load,
}

impl TcpEnd {
    /// By default there is a worker for each stream, as far as the cores go.
    pub fn open(
        network: &Arc<Network>,
        path: &Path,
        plan: &TcpPlan,
        workers: &Workers,
        side: CpuPreference,
        sockets: Sockets,
    ) -> Result<Self> {
        plan.check()?;
        let link = network.without_idle_programs(&path.device.link)?.link;
        let (topology, node) = (Topology::read()?, path.device.numa_node);
        let (lanes, length) = (plan.streams as usize, plan.length as usize);
        let usual = topology.ideal_count(node).min(lanes);
        let mut cpus = workers.cpus(&topology, node, side, usual, lanes)?;
        cpus.truncate(lanes);

        let dialect = match plan.workload {
            Workload::Http => Dialect::Http(length),
            _ => Dialect::Bare(length),
        };
        let (job, streams) = match (sockets, plan.workload, side) {
            (Sockets::Dialing(target), ..) => (Job::Dial(target), Vec::new()),
            (Sockets::Listening(it, client), ..) => (Job::Accept(it.into(), client), Vec::new()),
            (Sockets::Connected(streams), Workload::Stream, CpuPreference::Sending) => {
                (Job::Write, streams)
            }
            (Sockets::Connected(streams), Workload::Stream, _) => (Job::Read, streams),
            (Sockets::Connected(streams), _, CpuPreference::Sending) => {
                (Job::Call(dialect), streams)
            }
            (Sockets::Connected(streams), ..) => (Job::Answer(dialect), streams),
        };
        // Nagle's algorithm would hold back the tail of each request.
        let nodelay = plan.tuning.nodelay || plan.workload != Workload::Stream;
        let tuning = Tuning { nodelay, ..plan.tuning.clone() };
        streams.iter().try_for_each(|stream| tuning.apply(stream))?;

        let first = streams.first();
        let sized = first.filter(|_| tuning.window_bytes.is_some());
        let buffers = sized.map(tuning::buffer_bytes).transpose()?;
        let setup = Setup {
            iface: Some(path.device.link.name.clone()),
            congestion: first.and_then(|stream| tuning::congestion(stream).ok()),
            socket_buffer_bytes: buffers
                .map(|[send, receive]| if side == CpuPreference::Sending { send } else { receive } as u64),
            ..Setup::default()
        };
        let worker = |&cpu: &u32| Worker { cpu: cpu as usize, ..Worker::default() };
        let end = End {
            engine: Some("tcp".into()),
            setup: Some(setup),
            streams: Some(plan.streams.into()),
            workers: cpus.iter().map(worker).collect(),
            transactions: matches!(job, Job::Call(_) | Job::Dial(_)).then_some(0),
            ..End::default()
        };
        Ok(Self {
            running: None,
            job,
            plan: plan.clone(),
            streams: streams.into_iter().map(Arc::new).collect(),
            cpus,
            network: network.clone(),
            link,
            opened: Outcome {
                end,
                notes: Vec::from_iter(path.note(network)),
                ..Outcome::default()
            },
        })
    }

    /// `None` where the connections are gone by the end.
    fn retransmits(&self) -> Option<u64> {
        let each = self.streams.iter().map(|it| Some(u64::from(Info::of(it).ok()?.retransmits)));
        each.sum::<Option<u64>>().filter(|_| !self.streams.is_empty())
    }

    fn add_rates(&self, outcome: &mut Outcome, report: &Report, load: &Load) {
        let mut histograms = report.shifts.iter().filter_map(|shift| shift.latencies.as_ref());
        outcome.latency = histograms.next().cloned().and_then(|mut all| {
            histograms.for_each(|other| all.add(other));
            all.summary()
        });
        let blocks = outcome.end.bytes.unwrap_or(0) as f64 / f64::from(self.plan.length);
        let done = outcome.end.transactions.map_or(blocks, |count| count as f64);
        let seconds = *outcome.end.seconds.insert(load.seconds_of(done, report.seconds));
        let (rate, asked_rate) = (done / seconds, load.pps);
        outcome.metric = match self.plan.workload {
            Workload::Connect => Some(Metric::higher(MetricName::ConnectionsPerSecond, rate)),
            Workload::Rtt => {
                Some(requesting::metric(rate, asked_rate.and(outcome.latency.as_ref())))
            }
            Workload::Stream | Workload::Http => None, // the receiver's count decides
        };
        let slack = f64::from(self.plan.streams);
        if let Some(asked) = asked_rate.filter(|it| done + slack < 0.99 * it * seconds) {
            let (scale, unit, meaning) = match self.job {
                Job::Write => (8.0 * f64::from(self.plan.length), "bit/s", ""),
                _ => (1.0, "/s", ", so the times are mostly of its own backlog; ask for less"),
            };
            let [rate, asked] = [rate, asked].map(|rate| si(rate * scale, unit));
            outcome.note(
                NoteCode::RateNotReached,
                format!("reached {rate} of the {asked} asked{meaning}"),
            );
        }
    }

    fn remedy(&self) -> String {
        match self.job {
            Job::Dial(target) => {
                format!("check that TCP port {} is open on the way", target.address.port())
            }
            _ => "check the other end, and the path to it".into(),
        }
    }
}

impl Participant for TcpEnd {
    fn opened(&self) -> &Outcome {
        &self.opened
    }

    /// The load's rate and count are of writes, requests or connections.
    fn start(&mut self, load: &Load) -> Result<()> {
        let (streams, cpus, length) = (&self.streams[..], &self.cpus[..], self.plan.length);
        let baseline = Baseline::take(&self.network, [&self.link], &self.opened.end);
        let retransmits = self.retransmits();
        let until_stopped = Orders { grace: GRACE, ..Orders::default() };
        let timed = Orders { time: load.time, ..until_stopped };
        let crew = match &self.job {
            Job::Write => {
                let bits_a_round = 8.0 * f64::from(length) / streams.len() as f64;
                let writing = Writing {
                    block: length as usize,
                    time: load.time,
                    bytes: load.count.map(|count| count.saturating_mul(length.into())),
                    bits_per_second: load.pps.map(|writes| writes * bits_a_round),
                    flush: Some(GRACE),
                };
                pump::write(streams, cpus, writing)
            }
            Job::Read => pump::read(streams, cpus, exchange::READ_BYTES.max(length as usize)),
            Job::Call(dialect) => {
                exchange::call(streams, cpus, *dialect, load.pps, load.count, timed)
            }
            Job::Answer(dialect) => exchange::answer(streams, cpus, *dialect, until_stopped),
            Job::Dial(target) => connect::dial(*target, cpus, load.count, timed),
            Job::Accept(listener, client) => {
                connect::accept(listener, *client, cpus, until_stopped)
            }
        }?;
        self.running = Some(Running { crew, baseline, retransmits, load: load.clone() });
        Ok(())
    }

    fn progress(&mut self) -> Result<Progress> {
        let Running { crew, .. } = self.running.as_ref().ok_or_else(not_started)?;
        let is_over = crew.is_done() || crew.has_fault();
        let counts = crew.tallies().fold(Counts::default(), |sum, tally| {
            sum + Counts {
                bytes: tally.bytes,
                transactions: tally.transactions,
                ..Counts::default()
            }
        });
        Ok(Progress { counts: Some(counts), is_over })
    }

    fn finish(&mut self) -> Result<Outcome> {
        let running = self.running.take().ok_or_else(not_started)?;
        let report = running.crew.finish()?;
        let tallies = || report.lanes.iter().map(|lane| lane.tally);
        let bytes = tallies().map(|tally| tally.bytes).sum();
        let transactions = tallies().map(|tally| tally.transactions).sum();

        let mut outcome = self.opened.clone();
        let (end, workload) = (&mut outcome.end, self.plan.workload);
        end.bytes = Some(bytes);
        end.transactions = (workload != Workload::Stream).then_some(transactions);
        end.retransmits = self.retransmits().and_then(|now| now.checked_sub(running.retransmits?));
        let usages = report.shifts.iter().map(|shift| shift.usage);
        outcome.spent = Some(running.baseline.spent(end, usages));
        let each = |name: &str| Operations { name: name.into(), count: transactions as f64 };
        outcome.operations = Some(match workload {
            Workload::Stream => Operations::megabytes(bytes),
            Workload::Connect => each("connection"),
            Workload::Http | Workload::Rtt => each("transaction"),
        });
        if matches!(self.job, Job::Write | Job::Call(_) | Job::Dial(_)) {
            self.add_rates(&mut outcome, &report, &running.load);
        } else {
            outcome.end.seconds = report.active_seconds();
        }
        if let Some(fault) = report.lanes.iter().find_map(|lane| lane.fault) {
            outcome.fail(
                NoteCode::ConnectionFailed,
                &Error::new(fault.to_string()).remedy(self.remedy()),
            );
        } else if let retries @ 1.. = report.shifts.iter().map(|shift| shift.retries).sum() {
            let count = grouped(retries);
            outcome.note(NoteCode::ConnectionsRefused, format!("{count} connections were refused and tried again; their time is in the rate, and in no percentile"));
        }
        Ok(outcome)
    }
}

/// Works out what takes both ends' figures: the throughput, and whether their counts agree.
pub fn settle(run: &mut Run, workload: Workload) {
    let (Some(sender), Some(receiver)) = (&run.sender, &mut run.receiver) else { return };
    let (Some(sent), Some(received), Some(sending_seconds)) =
        (sender.bytes, receiver.bytes, sender.seconds)
    else {
        return;
    };
    // Buffers that drain after the last write must not raise the rate, nor must a late first byte.
    let seconds = sending_seconds.max(receiver.seconds.unwrap_or(0.0));
    receiver.seconds = Some(seconds);
    if matches!(workload, Workload::Stream | Workload::Http) {
        run.metric =
            Some(Metric::higher(MetricName::BitsPerSecond, 8.0 * received as f64 / seconds));
        if seconds < SHORTEST_SECONDS {
            let why = "so short a transfer shows the socket buffers more than the path; run longer";
            run.notes.push(Note::new(NoteCode::TooShort, why));
        }
    }
    let [made, seen] = match workload {
        Workload::Connect => [sender.transactions, receiver.transactions].map(|it| it.unwrap_or(0)),
        _ => [sent, received],
    };
    if made != seen && run.status != Status::Failed {
        let counts = format!("the ends counted {} and {}", grouped(made), grouped(seen));
        run.notes.push(Note::new(NoteCode::CountMismatch, counts));
    }
}
