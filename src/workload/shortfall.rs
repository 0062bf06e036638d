//! Whether a sender reached the rate that was asked.

use crate::measure::pacer::Ceiling;
use crate::plan::Stage;
use results::analysis::cause::TOLERANCE;
use results::record::{Note, NoteCode};
use results::units::{percent, si};

/// What a shortfall means for the latencies of an open loop.
pub const BACKLOG: &str = "the times are mostly of the sender's own backlog; ask for less";

#[derive(Debug, Clone, Copy)]
pub struct Shortfall {
    reached: f64,
    asked: f64,
}

impl Shortfall {
    /// `None` if `done` operations in `seconds` are the stage's rate. Up to `pending` more may have
    /// been about to fall due.
    pub fn of(stage: &Stage, done: f64, pending: u32, seconds: f64) -> Option<Self> {
        let asked = stage.rate?;
        let is_short = done + f64::from(pending) < asked * seconds * (1.0 - TOLERANCE);
        is_short.then_some(Self { reached: done / seconds, asked })
    }

    /// The same in a unit of which each operation has `factor`.
    pub fn scaled(self, factor: f64) -> Self {
        Self { reached: self.reached * factor, asked: self.asked * factor }
    }

    pub fn note(self, unit: &str, why: &str) -> Note {
        let message = format!(
            "reached {} of the {} asked ({}): {why}",
            si(self.reached, unit),
            si(self.asked, unit),
            percent(self.reached / self.asked)
        );
        Note::new(NoteCode::RateNotReached, message)
    }
}

/// A note if a sender of requests or replies had to wait for the server's rate limit.
pub fn rate_limited(stage: &Stage, ceiling: Option<&Ceiling>) -> Option<Note> {
    let message = format!(
        "the server's --max-pps held the rate to {}, so it is not the path's",
        si(stage.max_rate.unwrap_or_default(), "pps")
    );
    ceiling?.has_limited.then(|| Note::new(NoteCode::ServerRateLimit, message))
}
