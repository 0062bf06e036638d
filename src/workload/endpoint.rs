//! What the runner needs of a sender or a receiver, whether it is on this host or on a peer.

use std::time::Duration;

use crate::engine::Engine;
use crate::engine::opened::EngineInfo;
use crate::host::machine::contention::PinnedThread;
use crate::host::machine::cpu_time::CpuTime;
use crate::host::net::napi::NapiThread;
use crate::measure::latency::Percentiles;
use crate::plan::Stage;
use crate::worker::counters::Counts;
use crate::worker::meter::Usage;
use results::error::{Error, Result};
use results::record::{End, Latency, Ledger, Metric, Note, NoteCode, Worker};
use results::units::grouped;

/// One end of a flow, with its engine open. It can be started and finished any number of times.
pub trait Endpoint: Send {
    /// The engine, set-up and notes, without figures.
    fn opened(&self) -> &EndpointReport;

    /// A sender starts to send `stage`, and a receiver to count it.
    fn start(&mut self, stage: &Stage) -> Result<()>;

    fn progress(&mut self) -> Result<Progress>;

    /// Each stream's counts, for an endpoint on adopted sockets. They stay readable after a stop.
    fn stream_counts(&self) -> Vec<Counts> {
        Vec::new()
    }

    /// Each core's number and its packets so far. Empty on a peer, and for TCP.
    fn core_packets(&self) -> Vec<(usize, u64)> {
        Vec::new()
    }

    /// The round-trip times since the last call, of a local sender of requests.
    fn take_latency(&self) -> Option<Percentiles> {
        None
    }

    /// Has a local UDP sender send for `time`, in a sliced stage. `None` once it has failed.
    fn send_slice(&mut self, _time: Duration) -> Option<SentSlice> {
        None
    }

    /// The threads that work on a local UDP stream's present stage.
    fn threads(&self) -> Vec<PinnedThread> {
        Vec::new()
    }

    /// Stops the workers, without the wait for device counters that [`Self::finish`] may need.
    fn stop(&mut self) -> Result<Stopped> {
        Ok(Stopped::default())
    }

    /// Stops the workers if they still run, and accounts for the stage. `sent` tells a receiver how
    /// many packets to look for. An error means that there are not even partial figures.
    fn finish(&mut self, sent: Option<u64>) -> Result<EndpointReport>;
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Progress {
    /// `None` while a peer's answer is late.
    pub counts: Option<Counts>,
    /// The endpoint has completed its stage, or cannot go on. Its report says which.
    pub is_over: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct SentSlice {
    pub packets: u64,
    pub start_ns: u64,
    pub end_ns: u64,
    /// The time of the reference loop, which ran just after `end_ns`.
    pub reference_ns: u64,
}

/// What is known as soon as an endpoint's workers have stopped.
#[derive(Debug, Default)]
pub struct Stopped {
    /// How long a sender's workers ran.
    pub sending_seconds: Option<f64>,
    pub failure: Option<Note>,
}

#[derive(Debug, Clone, Default)]
pub struct EndpointReport {
    /// The endpoint's part of the result, less what depends on the other end.
    pub end: End,
    pub notes: Vec<Note>,
    pub failure: Option<Note>,
    /// `None` for TCP.
    pub engine: Option<Engine>,
    pub drops: LedgerDrops,
    /// Its workers are CPUs on which an XDP program ran, and no threads.
    pub runs_in_interrupts: bool,
    /// How many of a sender's `packets`, by its device's counter, may have been other traffic.
    pub uncertain_packets: u64,
    pub latency: Option<Latency>,
    /// How late after their times a sender's timed packets may have left.
    pub latency_resolution_ns: Option<u64>,
    /// The headline figure of a sender of requests.
    pub metric: Option<Metric>,
    /// The parts of the cost, which is worked out once the other end's are known.
    pub cpu: Option<CpuAccounting>,
    /// What the cost is divided by, where that is not packets.
    pub operations: Option<Operations>,
    /// A peer's samples of its own counts, each with its seconds since the end started.
    pub timeline: Vec<(f64, Counts)>,
    /// The streams whose hellos an answerer has had, by number.
    pub heard_streams: Vec<u16>,
}

/// Where packets were dropped, for the ledger.
#[derive(Debug, Clone, Copy, Default)]
pub struct LedgerDrops {
    pub nic: u64,
    /// Passed to the stack by the XDP program, and not received from there.
    pub program: u64,
    /// The part of a receiver's `dropped` that UDP sockets dropped. AF_XDP rings dropped the rest.
    pub socket: u64,
}

#[derive(Debug, Clone)]
pub struct Operations {
    pub name: String,
    pub count: f64,
}

/// The CPU time that one endpoint saw during a stage: its workers', its device's NAPI threads', and
/// every CPU's. The runner attributes it, since only both ends together show which CPUs they share.
#[derive(Debug, Clone, Default)]
pub struct CpuAccounting {
    /// Two ends with the same boot id are on one machine.
    pub boot_id: Option<String>,
    pub elapsed_ns: f64,
    /// The timer tick, in steps of which the kernel splits a thread's time.
    pub tick_ns: f64,
    /// The step of the figures in `cpus`.
    pub unit_ns: f64,
    /// Each worker's CPU, and what it used.
    pub workers: Vec<(u32, Usage)>,
    /// `None` if there are NAPI threads that cannot be seen.
    pub napi_threads: Option<Vec<NapiThread>>,
    pub cpus: Vec<CpuTime>,
}

/// What a flow's ends say together.
#[derive(Debug, Default)]
pub struct Reconciled {
    pub metric: Option<Metric>,
    pub ledger: Option<Ledger>,
    pub notes: Vec<Note>,
}

impl EndpointReport {
    /// The report of an endpoint that has just opened its engine.
    pub fn new(info: &EngineInfo, workers: Vec<Worker>) -> Self {
        let end = End {
            engine: Some(info.engine.to_string()),
            setup: Some(info.setup.clone()),
            workers,
            ..End::default()
        };
        Self { end, engine: Some(info.engine), notes: info.notes.clone(), ..Self::default() }
    }

    /// `packets` has a count for each worker.
    pub(super) fn by_core(&self, packets: impl Iterator<Item = u64>) -> Vec<(usize, u64)> {
        self.end.workers.iter().map(|worker| worker.cpu).zip(packets).collect()
    }

    pub fn note(&mut self, code: NoteCode, message: impl ToString) {
        self.notes.push(Note::new(code, message));
    }

    /// Adds a note of `count` followed by `what`, unless the count is 0.
    pub(super) fn note_count(&mut self, code: NoteCode, count: u64, what: &str) {
        if count > 0 {
            self.note(code, format!("{} {what}", grouped(count)));
        }
    }

    pub(super) fn fail(&mut self, code: NoteCode, error: Error) {
        self.failure = Some(Note::new(code, error));
    }
}

pub(super) fn not_started() -> Error {
    Error::new("the endpoint has not been started")
}
