//! The one value that says what a test is.

use std::time::Duration;

use super::io::IoConfig;
use super::procedure::Procedure;
use super::route::{Direction, Route};
use super::stage::{Limit, Rate, Stage, StageKind};
use super::workload::{Payload, Workload};
use crate::engine::Engine;
use crate::host::machine::placement::Placement;
use crate::host::net::path::Path;
use crate::packet::flows::FlowRanges;
use results::error::{Error, Result};
use results::framing;

/// Each stream takes one of the source ports from 49152 up.
pub const MAX_STREAMS: u32 = 16_384;
const LOCAL_DRAIN: Duration = Duration::from_millis(200);

#[derive(Debug, Clone)]
pub struct TestPlan {
    pub workload: Workload,
    pub route: Route,
    pub direction: Direction,
    /// The engine, batch and placement are the sender's, on whichever host. The workers and queues are this
    /// host's.
    pub io: IoConfig,
    /// The receiver's engine, where the test has both ends. `None` is the default.
    pub rx_engine: Option<Engine>,
    pub rx_placement: Placement,
    pub fastest: Fastest,
    pub payload: Payload,
    /// The payload's length was given as a frame's.
    pub is_sized_by_frame: bool,
    /// UDP source ports. `None` is one per sending worker.
    pub streams: Option<u32>,
    /// In place of `streams`: these of them, by number.
    pub only_streams: Option<Vec<u16>>,
    pub flows: Option<FlowRanges>,
    /// Between two ports, each flow is answered before the test. With a peer it always is.
    pub establishes: bool,
    pub rate: Rate,
    /// In bits per second, in place of what the devices report.
    pub link_speed: Option<f64>,
    pub burst: Option<u32>,
    pub limit: Limit,
    pub warmup: Duration,
    /// How long the receiver waits for the next late packet.
    pub drain: Duration,
    pub procedure: Procedure,
    pub traces_drops: bool,
    pub background: Option<BackgroundLoad>,
    /// The test is there by default or by `all`, so it is no error if this host cannot run it.
    pub is_optional: bool,
    /// The suite chose the sender's engine, and not the user.
    pub is_engine_unasked: bool,
    /// The parameters leave out the peer's address, so that runs from different hosts match.
    pub is_portable: bool,
}

/// The ends whose engine is chosen by trying each.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Fastest {
    pub sender: bool,
    pub receiver: bool,
}

/// A UDP stream to the peer, sent while requests are timed.
#[derive(Debug, Clone, Copy)]
pub struct BackgroundLoad {
    pub payload: Payload,
    pub rate: Rate,
    /// The sender's. `None` is `auto`.
    pub engine: Option<Engine>,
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
            rx_placement: Placement::Usual,
            fastest: Fastest::default(),
            payload: Payload::SHORTEST,
            is_sized_by_frame: false,
            streams: None,
            only_streams: None,
            flows: None,
            establishes: false,
            link_speed: None,
            rate: Rate::Max,
            burst: None,
            limit: Limit::default(),
            warmup: Duration::ZERO,
            drain: LOCAL_DRAIN,
            procedure: Procedure::Single,
            traces_drops: false,
            background: None,
            is_optional: false,
            is_engine_unasked: false,
            is_portable: false,
        }
    }

    /// `None` is `auto`. Both ends of request and response use the same engine by default.
    pub fn receiving_engine(&self) -> Option<Engine> {
        self.rx_engine.or(self.io.engine.filter(|_| self.workload == Workload::UdpRr))
    }

    /// With the sender's workers moved, or else the receiver's.
    pub fn with_other_placements(&self, of_sender: bool) -> Vec<Self> {
        let with = |placement| {
            let mut plan = self.clone();
            *(if of_sender { &mut plan.io.placement } else { &mut plan.rx_placement }) = placement;
            plan
        };
        Placement::OTHERS.map(with).into()
    }

    /// Whether each packet is to open a flow, and be answered.
    pub fn opens_flows(&self) -> bool {
        matches!(&self.procedure, Procedure::Limit(kind) if kind.counts_flows())
    }

    pub fn longest_payload(&self) -> usize {
        self.payload.longest(self.route.destination())
    }

    /// The mean Ethernet frame, with its FCS.
    pub fn frame_bytes(&self) -> f64 {
        let destination = self.route.destination();
        framing::frame_bytes(self.payload.mean(destination), destination, self.is_tagged())
    }

    /// The shortest frame that holds a stamp.
    pub fn shortest_frame(&self) -> u32 {
        Self { payload: Payload::SHORTEST, ..self.clone() }.frame_bytes() as u32
    }

    pub fn payload_of_frame(&self, frame_bytes: u32) -> Result<Payload> {
        let least = self.shortest_frame();
        if frame_bytes < least {
            return Err(Error::usage(format!(
                "a frame of {frame_bytes} bytes cannot hold this path's headers and the stamp"
            ))
            .remedy(format!("use --frame-size {least} or more")));
        }
        let length =
            framing::payload_bytes(frame_bytes, self.route.destination(), self.is_tagged());
        Ok(Payload::Bytes(length.min(u16::MAX.into()) as u16))
    }

    fn is_tagged(&self) -> bool {
        self.route.path().is_some_and(|path| path.options.vlan.is_some())
    }

    /// The packets per second that fill the link, where its speed is known.
    pub fn line_pps(&self) -> Option<f64> {
        let speeds = self.route.paths().filter_map(|path| path.device.link_bits_per_second());
        let speed = self.link_speed.or(speeds.reduce(f64::min))?;
        Some(speed / framing::wire_bits(self.frame_bytes()))
    }

    /// Refuses what the route cannot carry, before anything is sent.
    pub fn check(&self) -> Result<()> {
        if matches!(self.rate, Rate::Line(_)) && self.line_pps().is_none() {
            let cause = "a rate in percent needs the link's speed, and this has none";
            return Err(Error::usage(cause).remedy("give it with --link-speed, such as 10G"));
        }
        let ranges = self.flows.iter().flat_map(|flows| [flows.sources, flows.destinations]);
        let is_ipv4 = self.route.destination().is_ipv4();
        if let Some(range) = ranges.flatten().find(|range| range.first.is_ipv4() != is_ipv4) {
            let version = if is_ipv4 { "IPv4" } else { "IPv6" };
            let cause = format!("the path is {version}, and the range {range} is not");
            return Err(Error::usage(cause).remedy("give all addresses in one IP version"));
        }
        let mut paths = self.route.paths().filter(|_| self.workload.counts_packets());
        paths.try_for_each(|path| self.check_length(path))
    }

    fn check_length(&self, path: &Path) -> Result<()> {
        path.check_length(self.longest_payload()).map_err(|error| {
            if !self.is_sized_by_frame {
                return error;
            }
            let packet = self.longest_payload() + framing::header_len(path.destination.ip());
            let frame = self.frame_bytes() as usize;
            let name = path.device.name();
            let mtu = path.mtu();
            let most = frame - packet + mtu;
            Error::new(format!("a frame of {frame} bytes does not fit the MTU of {mtu} on {name}"))
                .remedy(format!("use --frame-size {most} or less, or raise the MTU to {packet}"))
        })
    }

    /// Packets, writes or requests per second. `None` is unlimited.
    pub fn per_second(&self) -> Option<f64> {
        let mean_length = match &self.workload {
            Workload::UdpStream | Workload::UdpRr => self.payload.mean(self.route.destination()),
            Workload::Tcp(plan) => plan.length.into(),
        };
        match self.rate {
            Rate::Max => None,
            Rate::Pps(pps) => Some(pps),
            Rate::Bits(bits) => Some(bits / 8.0 / mean_length),
            Rate::Line(share) => Some(share * self.line_pps()?),
        }
    }

    /// The measured stage, with a new run number.
    pub fn stage(&self) -> Stage {
        Stage {
            kind: if self.opens_flows() { StageKind::Hello } else { StageKind::Measure },
            run: fastrand::u32(..),
            rate: self.per_second(),
            burst: self.burst.unwrap_or(1),
            limit: self.limit,
            max_rate: None,
            is_sliced: false,
            is_trial: !matches!(self.procedure, Procedure::Single),
            max_stall: None,
            first_number: 0,
            interval: None,
        }
    }

    /// The background load, as a test of its own. Sockets receive it, which leaves the peer's
    /// queues to the requests' sockets too.
    pub fn background_plan(&self) -> Option<Self> {
        let BackgroundLoad { payload, rate, engine } = self.background?;
        Some(Self {
            io: IoConfig { engine, ..IoConfig::default() },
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
