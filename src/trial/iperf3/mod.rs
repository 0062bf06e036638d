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
use crate::host::topology::{Side, Topology};
use crate::record::iperf3::{Direction, Figures, Settings};
use crate::trial::plan::Workers;

/// What this end is free to choose.
#[derive(Clone)]
pub struct Local {
    pub network: Arc<Network>,
    /// `None` is `auto`.
    pub engine: Option<Engine>,
    pub cpu: Option<u32>,
}

/// Where a sender stops by itself.
#[derive(Debug, Clone, Copy, Default)]
pub struct Quota {
    pub time: Option<Duration>,
    pub bytes: Option<u64>,
}

/// Sends or receives all the streams of one direction. Dropping it stops it.
pub trait Mover {
    fn start(&mut self, quota: Quota) -> Result<()>;

    /// Each stream's running totals, without times.
    fn counts(&self) -> Vec<Figures>;

    /// It has sent its quota, or cannot go on.
    fn is_done(&self) -> bool;

    /// Adds what it counted apart to `direction`. A sender returns how many seconds it sent for.
    fn stop(&mut self, direction: &mut Direction) -> Result<Option<f64>>;
}

/// A mover for each direction. `sockets` has the streams of all of them, in order.
pub fn open(
    local: &Local,
    settings: &Settings,
    sockets: &[Arc<Socket>],
    directions: &mut [Direction],
) -> Result<Vec<Box<dyn Mover>>> {
    let parts = directions.iter_mut().zip(sockets.chunks(settings.parallel.max(1) as usize));
    if settings.is_udp {
        return udp::open(local, settings, parts.collect());
    }
    parts.map(|(direction, sockets)| tcp::open(local, settings, sockets, direction)).collect()
}

impl Local {
    fn cpus(&self, node: Option<u32>, is_sent: bool, most: usize) -> Result<Vec<u32>> {
        let side = if is_sent { Side::Sending } else { Side::Receiving };
        let workers = self.cpu.map_or(Workers::All, |cpu| Workers::Cpus(vec![cpu]));
        workers.cpus(&Topology::read()?, node, side, 1, most)
    }
}
