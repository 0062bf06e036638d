//! The machine's speed drifts within a second. So all senders are started, each on a veth of its
//! own, and then take turns far shorter than that, with all the others stopped.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::process::Signal;
use xdpbench::procedure::scheduler::{Rounds, Scheduler, Slice};

use crate::bed::{Pair, Process, number_after};

const TURNS: u32 = 16;
/// For a sender to get going again, and to fill the caches.
const SETTLE: Duration = Duration::from_millis(10);
const WINDOW: Duration = Duration::from_millis(40);

/// A program that reads the packets, and the words before their count in what it prints at its end.
pub type Reader = (Process, &'static str);

/// A sender that is stopped, and what it needs to go on.
pub struct Flow {
    sender: Process,
    reader: Option<Reader>,
    _idle: Vec<Process>,
    pair: Pair,
}

impl Flow {
    pub fn stopped(
        sender: Process,
        reader: Option<Reader>,
        idle: Vec<Process>,
        pair: Pair,
    ) -> Result<Self> {
        let flow = Self { sender, reader, _idle: idle, pair };
        flow.programs().try_for_each(|program| program.signal(Signal::STOP))?;
        Ok(flow)
    }

    fn programs(&self) -> impl DoubleEndedIterator<Item = &Process> {
        [&self.sender].into_iter().chain(self.reader.iter().map(|(reader, _)| reader))
    }

    fn take_turn(&self) -> Result<f64> {
        self.programs().rev().try_for_each(|program| program.signal(Signal::CONT))?;
        sleep(SETTLE);
        let rate = self.pair.far.arrival_rate(WINDOW);
        self.programs().try_for_each(|program| program.signal(Signal::STOP)).and(rate)
    }

    /// Ends the flow. Of all the packets that arrived, the share that its reader got.
    fn share_read(mut self) -> Result<f64> {
        let Some((reader, label)) = &mut self.reader else { return Ok(1.0) };
        reader.signal(Signal::CONT)?;
        self.sender.interrupt()?;
        reader.interrupt()?;
        Ok(number_after(&reader.said()?, label)? / self.pair.far.arrivals()?.0)
    }
}

/// Each flow's mean rate over its turns.
pub fn in_turns(flows: Vec<Flow>) -> Result<Vec<f64>> {
    let mut scheduler = Scheduler::new(Rounds::default(), fastrand::u32(..));
    let mut failure = Ok(());
    let slices = scheduler.take_turns(flows.len(), TURNS * WINDOW, |flow| {
        let pps = flows[flow].take_turn().map_err(|error| failure = Err(error)).ok()?;
        let operations = (pps * WINDOW.as_secs_f64()) as u64;
        Some(Slice { operations, time: WINDOW, ..Slice::default() })
    });
    failure?;
    let rate = |(flow, slices): (Flow, Vec<Slice>)| {
        // One that has ended would pass for slow.
        let is_alive = slices.last().is_some_and(|last| last.operations > 0);
        ensure!(is_alive, "a sender fell silent:\n{}", flow.sender.said()?);
        let packets: u64 = slices.iter().map(|slice| slice.operations).sum();
        Ok(packets as f64 / (TURNS * WINDOW).as_secs_f64() * flow.share_read()?)
    };
    flows.into_iter().zip(slices).map(rate).collect()
}
