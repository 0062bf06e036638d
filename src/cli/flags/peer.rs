//! The flags of every command that talks to `serve`, and of `serve`'s guard.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;

use super::values::{self, List};
use crate::control::access::AccessPolicy;
use crate::control::secret::Secret;
use crate::host::net::destination::HostPort;
use crate::host::net::path::{Path, PathOptions};
use crate::plan::{Peer, Route, TestPlan, Workers, Workload};
use crate::setup::Host;
use crate::sys::signal::CANCEL;
use results::error::Result;
use results::units;

const DEFAULT_DRAIN: Duration = Duration::from_millis(500);
/// Well within the time after which a server takes its client for gone.
const MAX_DRAIN: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Peer")]
pub struct FarEnd {
    /// The peer's CPUs
    #[arg(long, value_name = "LIST", value_parser = values::list, requires = "peer")]
    peer_cpus: Option<List>,
    /// The number of the peer's workers
    #[arg(long, value_name = "N|all", value_parser = values::workers, requires = "peer", conflicts_with = "peer_cpus")]
    peer_workers: Option<Workers>,
    /// At the end, how long to wait for the next late packet [default: 0.5]
    #[arg(long, value_name = "TIME", value_parser = values::time_within(Duration::ZERO, MAX_DRAIN), requires = "peer")]
    pub drain: Option<Duration>,
    /// A file with the secret that the peer asks for [default: $XDPBENCH_SECRET]
    #[arg(long, value_name = "FILE", requires = "peer")]
    secret_file: Option<PathBuf>,
}

impl FarEnd {
    /// Finds the path to the peer, and returns a UDP stream to it as the plan to start from.
    /// Nothing is sent yet.
    pub fn locate(
        &self,
        peer: &HostPort,
        port: u16,
        options: &PathOptions,
    ) -> Result<(Host, TestPlan)> {
        let host =
            Host { secret: Secret::load(self.secret_file.as_deref())?, ..Host::current(&CANCEL)? };
        let path = Path::to(&host.network, peer.resolve(port)?, options)?;
        let workers = match &self.peer_cpus {
            Some(List(cpus)) => Workers::Cpus(cpus.clone()),
            None => self.peer_workers.clone().unwrap_or_default(),
        };
        Ok((host, self.udp_stream(Route::Peer(Box::new(Peer { path, workers })))))
    }

    pub fn udp_stream(&self, route: Route) -> TestPlan {
        let drain = self.drain.unwrap_or(DEFAULT_DRAIN);
        TestPlan { drain, ..TestPlan::new(Workload::UdpStream, route) }
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Guard")]
pub struct GuardFlags {
    /// Admit only these addresses [default: any that is not globally routable]
    #[arg(long, value_name = "CIDR,...", value_parser = range, value_delimiter = ',')]
    allow: Vec<IpNet>,
    /// Refuse tests that ask for more packets per second, or for no limit
    #[arg(long, value_name = "RATE", value_parser = values::finite_pps)]
    max_pps: Option<f64>,
    /// Refuse longer tests
    #[arg(long, value_name = "TIME", value_parser = units::parse_positive_time, default_value = "1h")]
    max_time: Duration,
}

fn range(text: &str) -> Result<IpNet, String> {
    text.parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        .map_err(|_| "write an address or a range, such as 10.0.0.0/8".into())
}

impl GuardFlags {
    pub fn policy(&self, secret: Option<Secret>, max_clients: usize) -> AccessPolicy {
        AccessPolicy {
            allowed: self.allow.clone(),
            secret,
            max_pps: self.max_pps,
            max_time: self.max_time,
            max_clients,
            next_start: Default::default(),
        }
    }
}
