//! The machine's speed drifts within a second. So all senders are started, each on a veth of its
//! own, and then take turns far shorter than that, with all the others stopped.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::process::Signal;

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
    let mut rates = vec![0.0; flows.len()];
    for turn in 0..TURNS {
        for (flow, mean) in flows.iter().zip(&mut rates) {
            let rate = flow.take_turn()?;
            // One that has ended would pass for slow.
            ensure!(
                rate > 0.0 || turn + 1 < TURNS,
                "a sender fell silent:\n{}",
                flow.sender.said()?
            );
            *mean += rate / f64::from(TURNS);
        }
    }
    flows.into_iter().zip(rates).map(|(flow, rate)| Ok(rate * flow.share_read()?)).collect()
}
