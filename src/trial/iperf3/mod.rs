//! This host's end of each direction of an iperf3 test, on streams that are connected already.

mod tcp;
mod udp;

use std::sync::Arc;
use std::time::Duration;

use socket2::Socket;

pub use self::tcp::tuning;
use crate::engine::Engine;
use crate::error::Result;
use crate::host::network::Network;
use crate::host::topology::{CpuPreference, Topology};
use crate::record::End;
use crate::record::iperf3::{Direction, Figures, Settings};
use crate::sys::netlink::link::Link;
use crate::sys::netlink::route::RouteQuery;
use crate::trial::cost::{self, Baseline};
use crate::trial::ends::{Operations, Outcome};
use crate::trial::plan::Workers;
use crate::worker::meter::Usage;

/// What this end is free to choose.
#[derive(Clone)]
pub struct Local {
    pub network: Arc<Network>,
    /// `None` is `auto`.
    pub engine: Option<Engine>,
    pub cpu: Option<u32>,
    /// The interface on which the control connection's packets arrive.
    pub ingress: Option<u32>,
}

/// Where a sender stops by itself.
#[derive(Debug, Clone, Copy, Default)]
pub struct Quota {
    pub time: Option<Duration>,
    pub bytes: Option<u64>,
}

/// Sends or receives all the streams of one direction. Dropping it stops it.
trait Mover {
    fn start(&mut self, quota: Quota) -> Result<()>;

    fn counts(&self) -> Vec<Figures>;

    fn is_done(&self) -> bool;

    /// Adds what it counted apart to `direction`.
    fn stop(&mut self, direction: &mut Direction) -> Result<Stopped>;
}

/// What a mover did in all, the omitted time included.
struct Stopped {
    /// How long a sender sent for.
    seconds: Option<f64>,
    bytes: u64,
    /// Of each worker.
    usages: Vec<Usage>,
}

/// This host's end of one direction.
pub struct LocalEnd {
    mover: Box<dyn Mover>,
    network: Arc<Network>,
    /// The route's interface.
    link: Option<Link>,
    settings: Settings,
    baseline: Option<Baseline>,
}

/// An end for each direction. `sockets` has the streams of all of them, in order.
pub fn open(
    local: &Local,
    settings: &Settings,
    sockets: &[Arc<Socket>],
    directions: &mut [Direction],
) -> Result<Vec<LocalEnd>> {
    let netlink = &local.network.netlink;
    let route = directions.first().and_then(|it| it.streams.first()).and_then(|stream| {
        let (destination, source) = (stream.remote, Some(stream.local.ip()));
        netlink
            .route_for(RouteQuery {
                destination,
                source,
                source_port: stream.local.port(),
                device: None,
                tos: 0,
            })
            .ok()
    });
    let link = route.and_then(|route| netlink.link(route.device).ok()?);
    let parts = directions.iter_mut().zip(sockets.chunks(settings.parallel.max(1) as usize));
    let movers = match settings.is_udp {
        true => udp::open(local, settings, parts.collect()),
        false => parts.map(|(it, sockets)| tcp::open(local, settings, sockets, it)).collect(),
    };
    let end = |mover| LocalEnd {
        mover,
        network: local.network.clone(),
        link: link.clone(),
        settings: settings.clone(),
        baseline: None,
    };
    Ok(movers?.into_iter().map(end).collect())
}

impl LocalEnd {
    pub fn start(&mut self, quota: Quota) -> Result<()> {
        self.baseline = Some(Baseline::take(&self.network, &self.link, &End::default()));
        self.mover.start(quota)
    }

    /// Each stream's running totals, without times.
    pub fn counts(&self) -> Vec<Figures> {
        self.mover.counts()
    }

    /// It has sent its quota, or cannot go on.
    pub fn is_done(&self) -> bool {
        self.mover.is_done()
    }

    /// Adds its cost, and what it counted apart, to `direction`. A sender returns how many seconds
    /// it sent for.
    pub fn stop(&mut self, direction: &mut Direction) -> Result<Option<f64>> {
        let Stopped { seconds, bytes, usages } = self.mover.stop(direction)?;
        let Settings { is_udp, length, bidirectional, .. } = self.settings;
        let mut outcome = Outcome {
            end: End {
                packets: is_udp.then(|| bytes / u64::from(length)),
                bytes: Some(bytes),
                ..End::default()
            },
            spent: self.baseline.take().map(|baseline| baseline.spent(&direction.end, usages)),
            operations: (!is_udp).then(|| Operations::megabytes(bytes)),
            ..Outcome::default()
        };
        cost::attribute(Some(&mut outcome), None, !bidirectional);
        (direction.end.cost, direction.end.operation_cost) =
            (outcome.end.cost, outcome.end.operation_cost);
        direction.cost_notes = outcome.notes;
        Ok(seconds)
    }
}

impl Local {
    fn cpus(&self, node: Option<u32>, is_sent: bool, most: usize) -> Result<Vec<u32>> {
        let side = if is_sent { CpuPreference::Sending } else { CpuPreference::Receiving };
        let workers = self.cpu.map_or(Workers::All, |cpu| Workers::Cpus(vec![cpu]));
        workers.cpus(&Topology::read()?, node, side, 1, most)
    }
}
