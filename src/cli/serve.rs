//! `xdpbench serve`

use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::flags::Cpus;
use super::output;
use super::peer_flags::{self, Limits};
use super::values::{self, EngineChoice};
use crate::error::Result;
use crate::host::network::Network;
use crate::host::topology::{CpuPreference, Topology};
use crate::measure::units;
use crate::peer::door::Door;
use crate::peer::secret::Secret;
use crate::peer::server::{Defaults, Server};
use crate::sys::signal;
use crate::trial::plan::DEFAULT_PORT;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Open the port for both TCP and UDP. Clients choose the engine and workers; the flags here are for
what they leave open. With a secret and no --allow, a peer that proves it is admitted from anywhere.

Examples:
  sudo xdpbench serve
  sudo xdpbench serve --allow 203.0.113.0/24 --secret-file /etc/xdpbench/secret --max-pps 2M")]
pub struct Args {
    /// The TCP and UDP port
    #[arg(short, long, default_value_t = DEFAULT_PORT, value_parser = values::port)]
    port: u16,
    /// Take control connections on this address only
    #[arg(short = 'B', long, value_name = "IP")]
    bind: Option<IpAddr>,
    /// The interface [default: that of the route to each client]
    #[arg(long)]
    iface: Option<String>,
    /// How to send and receive
    #[arg(long, value_parser = values::receiving_engine(), default_value = "auto")]
    engine: EngineChoice,
    /// Stop serving after this time [default: on Ctrl-C]
    #[arg(short, long, value_parser = units::parse_positive_time)]
    time: Option<Duration>,
    /// This system's name in reports [default: its kernel release]
    #[arg(long)]
    label: Option<String>,
    #[command(flatten)]
    cpus: Cpus,
    #[command(flatten)]
    limits: Limits,
    /// The most clients at once
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = peer_flags::clients())]
    max_clients: u8,
    /// A file with a secret that clients must prove [default: $XDPBENCH_SECRET]
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let network = Arc::new(Network::current()?);
    let defaults = Defaults {
        iface: args.iface.clone(),
        engine: args.engine.named(),
        workers: args.cpus.workers(),
    };
    // What would fail every test fails now.
    defaults.iface.iter().try_for_each(|name| network.device_named(name).map(drop))?;
    defaults.workers.cpus(&Topology::read()?, None, CpuPreference::Receiving, 1, usize::MAX)?;
    let guard =
        args.limits.guard(Secret::load(args.secret_file.as_deref())?, args.max_clients.into());

    signal::catch()?;
    let door = Door::open(args.bind, args.port)?;
    let whom = match (guard.allowed.as_slice(), &guard.secret) {
        ([], None) => "peers that are not globally routable".into(),
        ([], Some(_)) => "any peer".into(),
        (allowed, _) => allowed.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
    };
    let proof = if guard.secret.is_some() { " with the secret" } else { "" };
    output::eprint(&format!("listening on {}, for {whom}{proof}", door.address()?));
    let deadline = args.time.map(|time| Instant::now() + time);
    Server { guard, defaults, label: args.label.clone(), deadline, log: output::eprint, network }
        .run(&door);
    Ok(ExitCode::SUCCESS)
}
