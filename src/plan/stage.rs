//! One stretch of a test at one rate: a warm-up, a measurement, or a trial of a search.

use std::time::Duration;

use abi::stamp::Kind;
use results::error::{Error, Result};

pub const MAX_BURST: u32 = 1_000_000;

/// A rate as the user gave it.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Rate {
    #[default]
    Max,
    Pps(f64),
    /// Payload bits per second.
    Bits(f64),
    /// A share of the link's rate.
    Line(f64),
}

/// A stage ends at the first limit that it reaches. With neither, it runs until it is stopped.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Limit {
    pub time: Option<Duration>,
    /// Of packets, writes, requests or connections, in all.
    pub count: Option<u64>,
}

impl StageKind {
    pub fn of_stamps(self) -> Kind {
        match self {
            Self::Measure => Kind::Data,
            Self::Warmup => Kind::Warmup,
            Self::Hello => Kind::Hello,
        }
    }
}

impl Limit {
    pub fn time(time: Duration) -> Self {
        Self { time: Some(time), count: None }
    }

    /// When the time is up. `u64::MAX` is never.
    pub fn deadline_ns(&self, start_ns: u64) -> u64 {
        let time_ns = self.time.and_then(|time| u64::try_from(time.as_nanos()).ok());
        start_ns.saturating_add(time_ns.unwrap_or(u64::MAX))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StageKind {
    Measure,
    /// Its result is discarded. Its stamps say so, for receivers that this process does not
    /// control.
    Warmup,
    /// Its packets open flows, and the far end answers each.
    Hello,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Stage {
    pub kind: StageKind,
    /// The run number in the stamp. It keeps late packets out of the next stage's count.
    pub run: u32,
    /// Packets, writes or requests per second, in all. `None` is unlimited.
    pub rate: Option<f64>,
    pub burst: u32,
    pub limit: Limit,
    /// A server's limit on writes, requests or replies per second. It holds in a closed loop too,
    /// and while catching up after a stall.
    pub max_rate: Option<f64>,
    /// The sender waits to be asked for each slice, in place of sending until `limit`.
    pub is_sliced: bool,
    /// Its loss is judged, so no stall is made up for in a burst.
    pub is_trial: bool,
    /// A sender of one worker on this host ends the stage once it has been stalled for so long in all.
    pub max_stall: Option<Duration>,
    /// Each stream's first sequence number. With ranges, it is also the first flow.
    pub first_number: u32,
    /// How often a peer's end takes a sample of its counts.
    pub interval: Option<Duration>,
}

impl Stage {
    /// How long its count takes at its rate, with the pause after the last operation. A stage that
    /// ended sooner would show more than the rate that was asked.
    pub fn min_time_ns(&self) -> u64 {
        let paced_count = self.rate.zip(self.limit.count);
        paced_count.map_or(0, |(rate, count)| (1e9 * count as f64 / rate).ceil() as u64)
    }

    /// Validates values that come from a peer.
    pub fn check(&self) -> Result<()> {
        let is_valid = self.rate.is_none_or(|rate| (1e-9..=1e15).contains(&rate))
            && (1..=MAX_BURST).contains(&self.burst)
            && self.limit.count != Some(0);
        if is_valid { Ok(()) } else { Err(Error::usage("the rate, burst or count makes no sense")) }
    }
}
