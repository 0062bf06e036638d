//! One flow whose stage runs in short slices, so that other flows can run in between.

use std::thread;
use std::time::{Duration, Instant};

use super::core_distance;
use super::cost::Company;
use super::flow::{Flow, Position};
use super::flow_state::{FlowState, TrialEnding};
use super::result::TrialResult;
use crate::cancel::Cancel;
use crate::host::machine::contention::Contention;
use crate::plan::{Route, Stage};
use crate::sys::clock;
use results::error::Result;
use results::record::{NoteCode, Slices};
use results::stats;

/// Waking up takes less than this, and another program's turn on a CPU takes more.
const DISTURBING_WAIT: Duration = Duration::from_micros(200);
const DRAIN_POLL: Duration = Duration::from_micros(20);
/// After this long with no arrival, the rest of a slice's packets are taken to be lost.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(10);
/// This share of the slices is enough for a rate of their own.
const LEAST_UNDISTURBED: f64 = 0.1;
/// Below this share of that rate, the run gets a note.
const NOTABLE_RATE: f64 = 0.9;
/// The distance between the ends' CPUs is measured once in this many slices, or tried again.
const SLICES_PER_DISTANCE: usize = 10;
/// A reference loop that takes this many times the usual was interrupted.
const LONGEST_REFERENCE: f64 = 3.0;

#[derive(Debug, Clone, Copy, Default)]
pub struct Slice {
    pub operations: u64,
    pub time: Duration,
    /// Other work is known to have had a CPU that the slice needed. Being slow is no sign of that.
    pub is_disturbed: bool,
    pub reference_ns: u64,
}

pub struct SlicedTrial<'a> {
    state: FlowState<'a>,
    contention: Contention,
    /// The packets that the receiver is expected to account for.
    expected: u64,
    /// The first of the sender and of the receiver, if they differ.
    cpus: Option<[u32; 2]>,
    slices: usize,
    round_trips_ns: Vec<f64>,
}

impl<'a> SlicedTrial<'a> {
    /// `flow` is a UDP stream at full speed, with both ends on this host.
    pub fn start(flow: &'a mut Flow, position: &Position) -> Result<Self> {
        let stage = Stage { is_sliced: true, ..flow.stage };
        let mut state = FlowState::start_receiver(flow, stage, position)?;
        state.start_sender()?;
        let ends = state.flow.sender.iter().chain(&state.flow.receiver);
        let contention = Contention::among(ends.flat_map(|end| end.endpoint.threads()));
        let cpus = match &state.flow.plan.route {
            Route::Loopback(route) => Some([route.cores.senders[0], route.cores.receivers[0]]),
            _ => None,
        };
        let cpus = cpus.filter(|[sender, receiver]| sender != receiver);
        Ok(Self { state, contention, expected: 0, cpus, slices: 0, round_trips_ns: Vec::new() })
    }

    /// Sends for `time`. The slice lasts until the receiver has caught up, as a queue that drained
    /// in another flow's time would raise the rate. `None` if the sender has failed.
    pub fn slice(&mut self, time: Duration) -> Option<Slice> {
        if self.round_trips_ns.len() <= self.slices / SLICES_PER_DISTANCE {
            self.round_trips_ns.extend(self.cpus.and_then(core_distance::round_trip_ns));
        }
        self.slices += 1;
        let Self { state, contention, expected, .. } = self;
        let (outcome, waited) = contention.during(|| {
            let asked_ns = clock::now_ns();
            let sent = state.endpoint()?.send_slice(time)?;
            *expected += sent.packets;
            Some((sent, sent.start_ns - asked_ns, drain(state.flow, expected)))
        });
        let (sent, before_start_ns, backlog) = outcome?;
        Some(Slice {
            operations: sent.packets,
            time: Duration::from_nanos(sent.end_ns - sent.start_ns) + backlog,
            is_disturbed: waited > DISTURBING_WAIT + Duration::from_nanos(before_start_ns),
            reference_ns: sent.reference_ns,
        })
    }

    /// `slices` are all that [`Self::slice`] has returned, in the order that `seed` gave.
    pub fn finish(mut self, slices: &[Slice], seed: u32, cancel: &Cancel) -> TrialResult {
        self.state.finish_sender();
        let ending = TrialEnding {
            cancel: cancel.clone(),
            company: Company::InTurns(slices.iter().map(|slice| slice.time).sum()),
            was_interrupted: cancel.is_requested() || slices.is_empty(),
            interval_seconds: 0.0,
        };
        let mut result = self.state.into_result(&ending, &mut |_| {});
        let [sent, received] = result.ends().map(|end| end.and_then(|end| end.packets));
        let arrived = received.unwrap_or(0) as f64 / sent.unwrap_or(0).max(1) as f64;
        let core_round_trip_ns = stats::median(self.round_trips_ns);
        let summary = Slices { core_round_trip_ns, ..summarise(slices, arrived, seed) };
        let pps = result.metric.as_ref().map_or(0.0, |metric| metric.value);
        if summary.disturbed > 0
            && summary.undisturbed_pps.is_none_or(|best| pps < NOTABLE_RATE * best)
        {
            let message = format!(
                "other work held up {:.0}% of the slices, which lowers the rate; choose idle --cpus",
                100.0 * summary.disturbed_share()
            );
            result.note(NoteCode::BusyCore, message);
        }
        result.record.slices = Some(summary);
        result
    }
}

/// `arrived` is the share of the operations that count. Times are summed, so that a cost which comes
/// in rare lumps counts in full.
pub fn summarise(slices: &[Slice], arrived: f64, seed: u32) -> Slices {
    let undisturbed = || slices.iter().filter(|slice| !slice.is_disturbed);
    let operations: u64 = undisturbed().map(|slice| slice.operations).sum();
    let time: Duration = undisturbed().map(|slice| slice.time).sum();
    let are_enough = undisturbed().count() as f64 > LEAST_UNDISTURBED * slices.len() as f64;
    let mut references = Vec::from_iter(undisturbed().map(|slice| slice.reference_ns as f64));
    let usual = stats::median(references.iter().copied()).unwrap_or(0.0);
    references.retain(|&ns| ns <= LONGEST_REFERENCE * usual);
    Slices {
        seed,
        count: slices.len() as u32,
        disturbed: (slices.len() - undisturbed().count()) as u32,
        undisturbed_pps: are_enough.then(|| arrived * operations as f64 / time.as_secs_f64()),
        reference_ns: stats::mean(&references),
        core_round_trip_ns: None,
    }
}

/// Waits until the receiver has accounted for `expected` packets, and lowers that by those that
/// never come. Returns how long packets went on arriving.
fn drain(flow: &mut Flow, expected: &mut u64) -> Duration {
    let mut accounted = || {
        let counts = flow.receiver.as_mut()?.endpoint.progress().ok()?.counts?;
        Some(counts.packets + counts.dropped)
    };
    let mut count = accounted();
    let (started, mut backlog) = (Instant::now(), Duration::ZERO);
    while count.is_some_and(|count| count < *expected)
        && started.elapsed() < backlog + DRAIN_TIMEOUT
    {
        thread::sleep(DRAIN_POLL);
        if std::mem::replace(&mut count, accounted()) != count {
            backlog = started.elapsed();
        }
    }
    *expected = count.unwrap_or(0);
    backlog
}
