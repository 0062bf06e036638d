//! The kernel's TCP path between this host and a peer.

use std::time::Duration;

use super::peer::{Peer, remote};
use super::{Campaign, Case};
use crate::error::Result;
use crate::host::topology::CpuPreference;
use crate::peer::client::Client;
use crate::peer::dock;
use crate::peer::protocol::Request;
use crate::record::{Parameters, PathKind, Role, Run};
use crate::tcp::connect::{self, Target};
use crate::trial::drive::Direction;
use crate::trial::plan::{Load, Rate, Workers};
use crate::trial::tcp::plan::{TcpPlan, Workload};
use crate::trial::tcp::{Sockets, TcpEnd, settle};

#[derive(Clone)]
pub struct Tcp<'a> {
    pub peer: &'a Peer,
    pub plan: TcpPlan,
    /// This host's.
    pub workers: Workers,
    /// The peer writes, or asks.
    pub is_reverse: bool,
    /// As packets a second, it is of writes or requests.
    pub rate: Rate,
    pub time: Option<Duration>,
    pub count: Option<u64>,
    pub warmup: Duration,
}

impl Tcp<'_> {
    fn sockets(&self, client: &Client) -> Result<Sockets> {
        let path = &self.peer.path;
        if self.plan.workload == Workload::Connect {
            return Ok(Sockets::Dialing(Target {
                address: connect::address_beside(path.destination)?,
                source: path.options.source.map(|_| client.local.ip()),
                lanes: self.plan.streams as usize,
            }));
        }
        let streams = (0..self.plan.streams).map(|_| dock::attach(client, path));
        streams.collect::<Result<_>>().map(Sockets::Connected)
    }
}

impl Case for Tcp<'_> {
    fn heading(&self) -> Run {
        let (path, plan) = (&self.peer.path, &self.plan);
        let mut parameters = Parameters {
            path: Some(if path.device.link.is_loopback { PathKind::Lo } else { PathKind::Nic }),
            length: (plan.workload != Workload::Connect).then_some(plan.length),
            pps: if let Rate::Pps(pps) = self.rate { Some(pps) } else { None },
            bitrate: if let Rate::Bits(bits) = self.rate { Some(bits) } else { None },
            seconds: self.time.map(|time| time.as_secs_f64()),
            count: self.count,
            warmup_seconds: (!self.warmup.is_zero()).then_some(self.warmup.as_secs_f64()),
            streams: Some(plan.streams),

            peer_workers: self.peer.workers.count(),
            window_bytes: plan.tuning.window_bytes,
            congestion: plan.tuning.congestion.clone(),
            nodelay: plan.tuning.nodelay.then_some(true),
            to: Some(path.destination.ip().to_string()),
            port: Some(path.destination.port()),
            ..Parameters::default()
        };
        self.workers.describe(&mut parameters);
        let role = if self.is_reverse { Role::Reverse } else { Role::Forward };
        Run {
            test: plan.workload.name().parse().unwrap_or_default(),
            role,
            parameters,
            ..Run::default()
        }
    }

    fn run(&self, heading: Run, campaign: &mut Campaign<'_>) -> Result<Vec<Run>> {
        let (peer, plan) = (self.peer, &self.plan);
        // A program that an earlier test left goes now, so that no connection sees the link reset.
        peer.network.without_idle_programs(&peer.path.device.link)?;
        let client = peer.connect(true, campaign)?;
        let side = if self.is_reverse { CpuPreference::Receiving } else { CpuPreference::Sending };
        let sockets = self.sockets(&client)?;
        let near = TcpEnd::open(&peer.network, &peer.path, plan, &self.workers, side, sockets)?;
        let near = Some(campaign.local(Some(&peer.path.device), near));
        let request = Request::OpenTcp {
            plan: plan.clone(),
            workers: peer.workers.clone(),
            reverse: self.is_reverse,
        };
        let far = Some(remote(&client, &request, campaign)?);
        let (sender, receiver) = if self.is_reverse { (far, near) } else { (near, far) };
        let load = Load::new(self.rate.pps(plan.length.into()), self.time, self.count);
        let mut runs =
            peer.measure(&mut [Direction { heading, load, sender, receiver }], campaign)?;
        runs.iter_mut().for_each(|run| settle(run, plan.workload));
        Ok(runs)
    }
}
