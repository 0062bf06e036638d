//! The one value that says what a test is.

use std::time::Duration;

use super::io::IoConfig;
use super::route::{Direction, Route};
use super::stage::{Limit, Rate, Stage, StageKind};
use super::workload::{Payload, Workload};
use crate::engine::Engine;
use crate::error::Result;
use crate::record::LimitKind;

/// Each stream takes one of the source ports from 49152 up.
pub const MAX_STREAMS: u32 = 16_384;
const LOCAL_DRAIN: Duration = Duration::from_millis(200);

#[derive(Debug, Clone)]
pub struct TestPlan {
    pub workload: Workload,
    pub route: Route,
    pub direction: Direction,
    /// The engine and batch are the sender's, on whichever host. The workers and queues are this
    /// host's.
    pub io: IoConfig,
    /// The receiver's engine, where the test has both ends. `None` is the default.
    pub rx_engine: Option<Engine>,
    pub fastest: Fastest,
    pub payload: Payload,
    /// UDP source ports. `None` is one per sending worker.
    pub streams: Option<u32>,
    pub rate: Rate,
    pub burst: Option<u32>,
    pub limit: Limit,
    pub warmup: Duration,
    /// How long the receiver waits for the next late packet.
    pub drain: Duration,
    /// With a search, `rate` is its ceiling and `limit` is one trial's.
    pub search: Option<SearchPlan>,
    /// With a limit to find, `rate` is the ceiling and `limit` is the longest trial's.
    pub sought: Option<LimitKind>,
    pub background: Option<BackgroundLoad>,
    /// The test is there by default or by `all`, so it is no error if this host cannot run it.
    pub is_optional: bool,
    /// The parameters leave out the peer's address, so that runs from different hosts match.
    pub is_portable: bool,
}

/// The ends whose engine is chosen by trying each.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Fastest {
    pub sender: bool,
    pub receiver: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct SearchPlan {
    pub max_loss: f64,
    pub trials_per_rate: u32,
}

/// A UDP stream to the peer, sent while requests are timed.
#[derive(Debug, Clone, Copy)]
pub struct BackgroundLoad {
    pub payload: Payload,
    pub rate: Rate,
}

impl TestPlan {
    /// The shortest payloads at full speed, until stopped.
    pub fn new(workload: Workload, route: Route) -> Self {
        Self {
            workload,
            route,
            direction: Direction::Forward,
            io: IoConfig::default(),
            rx_engine: None,
            fastest: Fastest::default(),
            payload: Payload::SHORTEST,
            streams: None,
            rate: Rate::Max,
            burst: None,
            limit: Limit::default(),
            warmup: Duration::ZERO,
            drain: LOCAL_DRAIN,
            search: None,
            sought: None,
            background: None,
            is_optional: false,
            is_portable: false,
        }
    }

    pub fn longest_payload(&self) -> usize {
        self.payload.longest(self.route.destination())
    }

    /// Refuses a UDP payload that the path's MTU does not hold.
    pub fn check_length(&self) -> Result<()> {
        match self.route.path() {
            Some(path) if self.workload.counts_packets() => {
                path.check_length(self.longest_payload())
            }
            _ => Ok(()),
        }
    }

    /// Packets, writes or requests per second. `None` is unlimited.
    pub fn per_second(&self) -> Option<f64> {
        self.rate.per_second(match &self.workload {
            Workload::UdpStream | Workload::UdpRr => self.payload.mean(self.route.destination()),
            Workload::Tcp(plan) => plan.length.into(),
        })
    }

    /// The measured stage, with a new run number.
    pub fn stage(&self) -> Stage {
        Stage {
            kind: StageKind::Measure,
            run: fastrand::u32(..),
            rate: self.per_second(),
            burst: self.burst.unwrap_or(1),
            limit: self.limit,
            max_rate: None,
        }
    }

    pub fn warmup_stage(&self) -> Option<Stage> {
        let kind = StageKind::Warmup;
        let stage = Stage { kind, limit: Limit::time(self.warmup), ..self.stage() };
        (!self.warmup.is_zero()).then_some(stage)
    }

    /// The background load, as a test of its own. Sockets receive it, which leaves the peer's
    /// queues to the requests' sockets too.
    pub fn background_plan(&self) -> Option<Self> {
        let BackgroundLoad { payload, rate } = self.background?;
        Some(Self {
            rx_engine: Some(Engine::PORTABLE),
            payload,
            rate,
            limit: Limit { count: None, ..self.limit },
            warmup: self.warmup,
            drain: self.drain,
            ..Self::new(Workload::UdpStream, self.route.clone())
        })
    }
}
