//! The flags for the workloads in which kernels change, which `kernels` passes on to `loopback`.

use clap::value_parser;

use crate::plan::{LocalPath, Loopback, Route, TestPlan};
use results::error::{Error, Result};
use results::record::PathKind;

/// Each is connected to another of the ports above the sender's.
const MAX_SOCKETS: i64 = 16_000;

#[derive(Debug, Clone, Default, clap::Args)]
#[group(id = "workload", multiple = false)]
#[command(next_help_heading = "Traffic")]
pub struct WorkloadFlags {
    /// Have this many connected sockets on the receiver's port. One of them gets the packets
    #[arg(long, value_name = "N,...", value_parser = value_parser!(u32).range(1..=MAX_SOCKETS), value_delimiter = ',')]
    pub sockets: Vec<u32>,
    /// On veth, steer a flood's receive work to the reader's own CPU, and measure what it still gets
    #[arg(long)]
    pub overload: bool,
    /// A TCP stream in place of UDP. -l is then the bytes of a write, up to 65535, in place of 128K
    #[arg(long, conflicts_with = "engine")]
    pub tcp: bool,
}

impl WorkloadFlags {
    pub fn is_given(&self) -> bool {
        !self.sockets.is_empty() || self.overload || self.tcp
    }

    pub fn check_path(&self, path: LocalPath) -> Result<()> {
        match path.kind() {
            PathKind::XdpRedirect if self.is_given() => Err(Self::needs_sockets()),
            PathKind::Lo if self.overload => {
                Err(Error::usage("--overload changes a private device").remedy("use --path veth"))
            }
            _ => Ok(()),
        }
    }

    pub fn needs_sockets() -> Error {
        Error::usage("--sockets, --overload and --tcp need a receiver that uses sockets")
            .remedy("use neither an XDP --rx-engine nor --path xdp-redirect")
    }

    pub fn arguments(&self) -> impl Iterator<Item = String> {
        let switches = [self.overload.then_some("--overload"), self.tcp.then_some("--tcp")];
        let sockets = self.sockets.iter().map(|count| format!("--sockets={count}"));
        sockets.chain(switches.into_iter().flatten().map(String::from))
    }

    /// `plan` on `route`, once for each number of sockets.
    pub fn plans(&self, plan: &TestPlan, route: &Loopback) -> Vec<TestPlan> {
        let counts =
            self.sockets.iter().copied().map(Some).chain(self.sockets.is_empty().then_some(None));
        let with = |sockets: Option<u32>| TestPlan {
            route: Route::Loopback(Loopback {
                sockets,
                overloads_reader: self.overload,
                ..route.clone()
            }),
            // The reading socket is connected to this stream's port, so no other will do.
            only_streams: sockets.map(|_| vec![0]),
            ..plan.clone()
        };
        counts.map(with).collect()
    }
}
