//! The trials of one limit, one after another, with the pauses in which a token bucket fills.

use std::time::{Duration, Instant};

use super::trials::{Stop, Trials};
use crate::plan::Stage;
use crate::runner::{Event, TrialResult};
use results::analysis::limits::Flood;
use results::record::Trial;

pub struct Floods<'a> {
    pub trials: &'a mut dyn Trials,
    /// In the order run.
    pub counts: Vec<Trial>,
    /// For the progress bar.
    what: String,
    usual: usize,
    /// When the last trial's packets had left the path.
    last_end: Option<Instant>,
}

pub struct Flooded {
    pub result: TrialResult,
    pub trial: Trial,
    pub flood: Flood,
}

impl<'a> Floods<'a> {
    /// `what` is measured, in a `usual` number of trials.
    pub fn new(trials: &'a mut dyn Trials, what: String, usual: usize) -> Self {
        Self { trials, counts: Vec::new(), what, usual, last_end: None }
    }

    pub fn run(&mut self, stage: &Stage) -> Result<Flooded, Stop> {
        let done = self.counts.len();
        self.trials.show(Event::Step { done, total: self.usual.max(done + 1), what: &self.what });
        let (result, trial) = self.trials.count(stage)?;
        self.counts.push(trial);
        // A queue keeps the path busy after the sender has stopped.
        let mut evidence = result.evidence(&[]);
        evidence.queue_seconds -= result.late_seconds();
        let seconds =
            trial.seconds + if evidence.is_queued() { evidence.queue_seconds } else { 0.0 };
        let end = Duration::try_from_secs_f64(seconds)
            .ok()
            .and_then(|time| result.started.checked_add(time));
        let last_end = std::mem::replace(&mut self.last_end, end);
        let pause_seconds = last_end.map_or(f64::MAX, |end| (result.started - end).as_secs_f64());
        let received = trial.received as f64;
        let flood = Flood { received, seconds, pause_seconds, is_discarded: false };
        Ok(Flooded { result, trial, flood })
    }
}
