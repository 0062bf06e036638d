//! Pinned, metered workers that step lanes until each is done.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::hand::Hand;
use super::lane::{Fault, Lane, Tally};
use crate::error::{Error, Result};
use crate::measure::latency::Latencies;
use crate::sys::clock;
use crate::worker::meter::Usage;
use crate::worker::{Pinned, Published};

#[derive(Debug, Clone, Copy, Default)]
pub struct Orders {
    pub buffer_bytes: usize,
    /// `None` is until stopped.
    pub time: Option<Duration>,
    /// How long lanes get after that to complete what is under way.
    pub grace: Duration,
    /// Lanes keep to a schedule, so they may not wait in a call.
    pub is_paced: bool,
    /// Lanes time their work, so they need a histogram and must not wake late.
    pub is_timed: bool,
}

/// Dropping it stops the workers at once.
pub struct Crew {
    board: Arc<Board>,
    workers: Vec<Pinned<Shift>>,
}

/// What the workers and their sampler share.
#[derive(Default)]
pub(super) struct Board {
    pub start_ns: OnceLock<u64>,
    pub is_time_up: AtomicBool,
    pub has_fault: AtomicBool,
    pub tallies: Box<[Published<2>]>,
}

/// What one worker did.
pub struct Shift {
    pub usage: Usage,
    pub retries: u64,
    pub latencies: Option<Latencies>,
    /// When it learnt that the time was up, unless its lanes were done before.
    pub(super) ending_ns: Option<u64>,
    pub(super) lanes: Vec<(usize, LaneReport)>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct LaneReport {
    pub tally: Tally,
    /// When the tally first and last rose.
    pub active_ns: Option<(u64, u64)>,
    pub fault: Option<Fault>,
}

pub struct Report {
    /// In the order given.
    pub lanes: Vec<LaneReport>,
    pub shifts: Vec<Shift>,
    /// From the start until the time was up or a tally last rose, whichever is later.
    pub seconds: f64,
}

impl Report {
    /// From the first rise of any tally to the last.
    pub fn active_seconds(&self) -> Option<f64> {
        let spans = || self.lanes.iter().filter_map(|lane| lane.active_ns);
        Some(clock::seconds(spans().map(|it| it.1).max()? - spans().map(|it| it.0).min()?))
    }
}

impl Crew {
    /// Deals the lanes out over the CPUs, and starts them together. A CPU with none gets no worker.
    pub fn start<L: Lane>(lanes: Vec<L>, cpus: &[u32], orders: Orders) -> Result<Self> {
        if lanes.is_empty() || cpus.is_empty() {
            return Err(Error::new("a TCP test needs a connection and a CPU"));
        }
        let hand_count = cpus.len().min(lanes.len());
        let tallies = lanes.iter().map(|_| Published::default()).collect();
        let board = Arc::new(Board { tallies, ..Board::default() });
        let mut hands: Vec<Vec<_>> = (0..hand_count).map(|_| Vec::new()).collect();
        for (number, lane) in lanes.into_iter().enumerate() {
            hands[number % hand_count].push((number, lane));
        }
        let mut crew = Self { board, workers: Vec::new() };
        for (lanes, &cpu) in hands.into_iter().zip(cpus) {
            let hand = Hand::new(lanes, crew.board.clone(), orders)?;
            crew.workers
                .push(Pinned::spawn("tcp", cpu, move |meter, stop| hand.work(meter, stop))?);
        }
        crew.board.start_ns.get_or_init(clock::now_ns);
        Ok(crew)
    }

    /// Each lane's so far, in the order given.
    pub fn tallies(&self) -> impl Iterator<Item = Tally> {
        let tallies = self.board.tallies.iter().map(Published::load);
        tallies.map(|[bytes, transactions]| Tally { bytes, transactions })
    }

    pub fn is_done(&self) -> bool {
        self.workers.iter().all(Pinned::is_over)
    }

    pub fn has_fault(&self) -> bool {
        self.board.has_fault.load(Ordering::Relaxed)
    }

    /// As [`Self::finish`], but what is under way is left as it is, and its lanes are stalled.
    pub fn abandon(self) -> Result<Report> {
        self.workers.iter().for_each(Pinned::stop);
        self.finish()
    }

    /// Ends as if the time were up, and waits for the workers.
    pub fn finish(mut self) -> Result<Report> {
        self.board.is_time_up.store(true, Ordering::Relaxed);
        let shifts: Vec<_> = self.workers.drain(..).map(Pinned::join).collect::<Result<_>>()?;
        let mut lanes = vec![LaneReport::default(); self.board.tallies.len()];
        shifts.iter().flat_map(|it| &it.lanes).for_each(|&(number, lane)| lanes[number] = lane);
        let rises = lanes.iter().filter_map(|lane| Some(lane.active_ns?.1));
        let end_ns = rises.chain(shifts.iter().filter_map(|shift| shift.ending_ns)).max();
        let elapsed_ns = end_ns.unwrap_or_else(clock::now_ns) - self.board.start_ns.wait();
        Ok(Report { lanes, shifts, seconds: clock::seconds(elapsed_ns.max(1)) })
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.workers.iter().for_each(Pinned::stop);
        self.board.start_ns.get_or_init(clock::now_ns);
    }
}
