//! `xdpbench serve`

use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::cli::flags::common::Cpus;
use crate::cli::flags::peer::GuardFlags;
use crate::cli::flags::values::{self, EngineChoice};
use crate::cli::output::print;
use crate::control::acceptor::Acceptor;
use crate::control::secret::Secret;
use crate::control::server;
use crate::control::server_state::ServerConfig;
use crate::host::machine::topology::{CpuPreference, Topology};
use crate::host::net::network::Network;
use crate::plan::DEFAULT_PORT;
use crate::sys::signal::{self, CANCEL};
use crate::workload::udp_stream::receive_loop::MAX_SUBSCRIPTIONS;
use results::error::{Error, Result};
use results::units;

#[derive(Debug, clap::Args)]
#[command(
    mut_arg("workers", Cpus::single),
    after_help = "\
Open the port for both TCP and UDP. Clients choose the engine and workers; the flags here are for \
what they leave open. With a secret and no --allow, a peer that proves it is admitted from anywhere.

Examples:
  sudo xdpbench serve
  sudo xdpbench serve --allow 203.0.113.0/24 --secret-file secret --max-pps 2M"
)]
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
    limits: GuardFlags,
    /// The most clients at once
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u8).range(1..=MAX_SUBSCRIPTIONS as i64))]
    max_clients: u8,
    /// A file with a secret that clients must prove [default: $XDPBENCH_SECRET]
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
    /// Refuse to start without --allow or a secret, as the packaged service does
    #[arg(long)]
    require_guard: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let network = Arc::new(Network::current(&CANCEL)?);
    let workers = args.cpus.workers()?;
    // What would fail every test fails now.
    if let Some(name) = &args.iface {
        network.device_named(name)?;
    }
    workers.cpus(&Topology::read()?, None, CpuPreference::Receiving, 1, usize::MAX)?;
    let policy =
        args.limits.policy(Secret::load(args.secret_file.as_deref())?, args.max_clients.into());
    if args.require_guard && policy.allowed.is_empty() && policy.secret.is_none() {
        let cause = "with neither --allow nor a secret, any host on a private network could make \
                     this server send at full speed";
        return Err(Error::usage(cause).remedy(
            "give --allow CIDR or XDPBENCH_SECRET; the service reads OPTIONS=\"--allow CIDR\" and \
             XDPBENCH_SECRET= from /etc/default/xdpbench",
        ));
    }

    signal::catch()?;
    let acceptor = Acceptor::open(None, args.bind, args.port)?;
    let whom = match (policy.allowed.as_slice(), &policy.secret) {
        ([], None) => "peers that are not globally routable".into(),
        ([], Some(_)) => "any peer".into(),
        (allowed, _) => allowed.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
    };
    let proof = if policy.secret.is_some() { " with the secret" } else { "" };
    print::stderr(&format!("listening on {}, for {whom}{proof}", acceptor.address()?));
    let config = ServerConfig {
        policy,
        iface: args.iface.clone(),
        engine: args.engine.named(),
        workers,
        label: args.label.clone(),
        deadline: args.time.map(|time| Instant::now() + time),
        log: print::stderr,
        network,
    };
    server::run(&config, &acceptor);
    Ok(ExitCode::SUCCESS)
}
