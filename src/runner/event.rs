//! What happens during a command. Every screen and progress bar is a listener to these.

use std::time::Duration;

use serde::Serialize;

use crate::measure::latency::Percentiles;
use results::record::{self, Interval, Run, System};

#[derive(Debug, Clone, Copy)]
pub enum Event<'a> {
    /// The receivers are ready. The run has its ends' set-up, and no figures.
    Started(&'a Run),
    Interval(&'a Run, &'a Interval, &'a LiveDetail),
    /// `done` of `total` tests are over, and the next is being set up.
    Beginning {
        done: usize,
        total: usize,
    },
    /// `done` of `total` tests are over, the last with these runs.
    Finished {
        runs: &'a [Run],
        systems: &'a [System],
        done: usize,
        total: usize,
    },
    /// A round has ended with these runs, and a share of the command is done. From the first of
    /// these on, progress is by rounds alone.
    Round {
        runs: &'a [Run],
        progress: f64,
        what: &'a str,
    },
    /// A run that is over has gained a note.
    Noted(&'a Run),
    /// A search has made these trials, and has about `left` more to make.
    SearchProgress {
        trials: &'a [record::Trial],
        left: usize,
    },
    /// A test of many trials has made `done` of about `total`.
    Step {
        done: usize,
        total: usize,
        what: &'a str,
    },
    /// A test whose trials have set times has taken `elapsed`, and will take about `left` more.
    Countdown {
        elapsed: Duration,
        left: Duration,
        what: &'a str,
    },
    /// Comes several times a second, whatever else does.
    Tick,
    /// Something that takes a while and yields no runs has begun.
    Activity(&'a str),
}

pub type Events<'a> = dyn FnMut(Event<'_>) + 'a;

/// The listener for a stage that nobody watches.
pub fn only_ticks(events: &mut Events<'_>) -> impl FnMut(Event<'_>) {
    move |event| {
        if let Event::Tick = event {
            events(event);
        }
    }
}

/// What this host's ends show of an interval, beyond what the result keeps.
#[derive(Debug, Clone, Default, Serialize)]
pub struct LiveDetail {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sender_cores: Vec<CoreCount>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub receiver_cores: Vec<CoreCount>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency: Option<Percentiles>,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct CoreCount {
    pub cpu: usize,
    pub packets: u64,
}
