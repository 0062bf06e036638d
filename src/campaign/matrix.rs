//! Every combination of the flags that take lists.

use std::net::IpAddr;
use std::time::Duration;

use crate::engine::{self, Engine};
use crate::error::Result;
use crate::host::path::Path;
use crate::record::{Parameters, PathKind, Run, TestKind};
use crate::trial::plan::{IoConfig, Load, Payload, Rate};
use crate::trial::sending::{SendPlan, Streams};

/// A UDP load: one of the combinations.
#[derive(Debug, Clone, Default)]
pub struct Traffic {
    pub means: IoConfig,
    /// The engine is there because of `all`, and need not work.
    pub is_optional: bool,
    pub payload: Payload,
    pub rate: Rate,
    pub burst: Option<u32>,
    pub streams: Option<u32>,
    pub time: Option<Duration>,
    pub count: Option<u64>,
    pub warmup: Duration,
}

#[derive(Debug, Clone)]
pub struct Matrix {
    /// What all combinations share.
    pub common: Traffic,
    /// `None` is `auto`.
    pub engines: Vec<Option<Engine>>,
    pub payloads: Vec<Payload>,
    pub rates: Vec<Rate>,
    pub batches: Vec<Option<u32>>,
}

impl Matrix {
    pub fn combinations(&self) -> Vec<Traffic> {
        let mut all = Vec::new();
        for &payload in &self.payloads {
            for &rate in &self.rates {
                for &engine in &self.engines {
                    // `send` has no batch to vary.
                    let batches = if engine == Some(Engine::Send) && self.batches.len() > 1 {
                        &[None]
                    } else {
                        &self.batches[..]
                    };
                    all.extend(batches.iter().map(|&batch| Traffic {
                        means: IoConfig { engine, batch, ..self.common.means.clone() },
                        payload,
                        rate,
                        ..self.common.clone()
                    }));
                }
            }
        }
        all
    }

    /// Refuses a payload that `path` does not hold, before any is sent.
    pub fn check_lengths(&self, path: &Path) -> Result<()> {
        self.payloads
            .iter()
            .try_for_each(|payload| path.check_length(payload.longest(path.destination.ip())))
    }
}

impl Traffic {
    pub fn load(&self, destination: IpAddr) -> Load {
        Load {
            burst: self.burst.unwrap_or(1),
            ..Load::new(self.rate.pps(self.payload.mean(destination)), self.time, self.count)
        }
    }

    pub fn send_plan(&self) -> SendPlan {
        let streams = self.streams.map_or(Streams::OneAWorker, Streams::Count);
        SendPlan { means: self.means.clone(), payload: self.payload, streams, shares_cpu: false }
    }

    /// The heading of a `udp` run on the path called `path`.
    pub fn heading(&self, path: PathKind, destination: IpAddr) -> Run {
        let mut parameters = Parameters {
            path: Some(path),
            engine: Some(engine::wish_name(self.means.engine).into()),
            length: if let Payload::Bytes(length) = self.payload {
                Some(length.into())
            } else {
                None
            },
            imix: (self.payload == Payload::Imix).then_some(true),
            pps: self.rate.pps(self.payload.mean(destination)),
            bitrate: if let Rate::Bits(bits) = self.rate { Some(bits) } else { None },
            seconds: self.time.map(|time| time.as_secs_f64()),
            count: self.count,
            warmup_seconds: (!self.warmup.is_zero()).then_some(self.warmup.as_secs_f64()),
            batch: self.means.batch,
            burst: self.burst,
            streams: self.streams,

            busy_poll: self.means.busy_poll.then_some(true),
            ..Parameters::default()
        };
        self.means.workers.describe(&mut parameters);
        Run { test: TestKind::Udp, parameters, ..Run::default() }
    }

    /// The same on a path through an interface.
    pub fn heading_on(&self, path: &Path) -> Run {
        let mut run = self.heading(
            if path.device.link.is_loopback { PathKind::Lo } else { PathKind::Nic },
            path.destination.ip(),
        );
        let parameters = &mut run.parameters;
        parameters.to = (!path.has_no_destination).then(|| path.destination.ip().to_string());
        parameters.port = Some(path.destination.port());
        (parameters.vlan, parameters.dscp, parameters.ttl) =
            (path.options.vlan, path.options.dscp, path.options.ttl);
        run
    }
}
