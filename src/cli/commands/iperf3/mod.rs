//! `xdpbench iperf3`

mod notation;
mod sink;

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::{ArgGroup, value_parser};

use self::sink::Iperf3Sink;
use crate::cli::exit::{FAILED, interrupted};
use crate::cli::flags::peer::Limits;
use crate::cli::flags::values::{self, EngineChoice};
use crate::cli::output::print;
use crate::control::acceptor::Acceptor;
use crate::error::{Context, Error, Result};
use crate::host::network::Network;
use crate::host::topology::Topology;
use crate::iperf3::client::{self, Request};
use crate::iperf3::context::Iperf3Context;
use crate::iperf3::server::Server;
use crate::iperf3::test::Settings;
use crate::iperf3::text::Unit;
use crate::iperf3::{DEFAULT_PORT, message};
use crate::sys::{signal, socket};

const DEFAULT_UDP_BITRATE: u64 = 1 << 20;
const DEFAULT_SECONDS: u32 = 10;

#[derive(Debug, clap::Args)]
#[command(args_override_self = true, group = ArgGroup::new("role").required(true), after_help = "\
The flags mean what iperf3's do. --engine, -o and the guard's are xdpbench's own.

Examples:
  sudo xdpbench iperf3 -c 10.0.0.2 -u -l 16 -b 20M
  xdpbench iperf3 -c 10.0.0.2 -P 8
  sudo xdpbench iperf3 -s")]
pub struct Args {
    /// Run as a server
    #[arg(short, long, group = "role", conflicts_with = "Asked")]
    server: bool,
    /// Run as a client of this server
    #[arg(short, long, value_name = "HOST", group = "role", conflicts_with_all = ["one_off", "Limits"])]
    client: Option<String>,
    /// The server's TCP and UDP port
    #[arg(short, long, default_value_t = DEFAULT_PORT, value_parser = values::port)]
    port: u16,
    /// Seconds between reports, or 0 for one report
    #[arg(short, long, value_name = "SECONDS", default_value = "1", value_parser = notation::interval)]
    interval: Duration,
    /// The unit of rates: k, m, g or t for bits, and K, M, G or T for bytes
    #[arg(short, long, value_name = "UNIT", default_value = "a", hide_default_value = true, value_parser = notation::unit)]
    format: Unit,
    /// Use this local address
    #[arg(short = 'B', long, value_name = "HOST")]
    bind: Option<String>,
    /// This end's CPU and, from a client, the server's
    #[arg(short = 'A', long, value_name = "N[,M]", value_parser = notation::affinity)]
    affinity: Option<(u32, Option<u32>)>,
    /// Only IPv4
    #[arg(short = '4', long, conflicts_with = "version6")]
    version4: bool,
    /// Only IPv6
    #[arg(short = '6', long)]
    version6: bool,
    /// Print iperf3's JSON
    #[arg(short = 'J', long)]
    json: bool,
    /// Append the output to this file
    #[arg(long, value_name = "FILE")]
    logfile: Option<PathBuf>,
    /// Serve one test, then exit
    #[arg(short = '1', long)]
    one_off: bool,
    /// How to send and receive UDP
    #[arg(long, value_parser = values::two_way_engine(), default_value = "auto")]
    engine: EngineChoice,
    /// Also save xdpbench's own result
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    asked: Asked,
    #[command(flatten)]
    limits: Limits,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Client")]
struct Asked {
    /// UDP in place of TCP
    #[arg(short, long)]
    udp: bool,
    /// Bytes per datagram or write [default: the MSS for UDP, 128K for TCP]
    #[arg(short, long, value_name = "N[KMG]", value_parser = notation::size::<u32>)]
    length: Option<u32>,
    /// Bits per second of each stream, or 0 for no limit [default: 1M for UDP, 0 for TCP]
    #[arg(short, long, alias = "bandwidth", value_name = "N[KMG][/BURST]", value_parser = notation::bitrate)]
    bitrate: Option<(u64, u32)>,
    /// Seconds to send for, or 0 for no limit [default: 10]
    #[arg(short, long, value_name = "SECONDS", value_parser = notation::seconds, conflicts_with_all = ["bytes", "blockcount"])]
    time: Option<u32>,
    /// Bytes to send
    #[arg(short = 'n', long, value_name = "N[KMG]", value_parser = notation::size::<u64>, conflicts_with = "blockcount")]
    bytes: Option<u64>,
    /// Datagrams or writes to send
    #[arg(short = 'k', long, value_name = "N[KMG]", value_parser = notation::size::<u64>)]
    blockcount: Option<u64>,
    /// The number of streams [default: 1]
    #[arg(short = 'P', long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    parallel: Option<u32>,
    /// The server sends
    #[arg(short = 'R', long, conflicts_with = "bidir")]
    reverse: bool,
    /// Both ends send
    #[arg(long)]
    bidir: bool,
    /// Seconds to send for first, which the totals leave out
    #[arg(short = 'O', long, value_name = "SECONDS", value_parser = notation::seconds)]
    omit: Option<u32>,
    /// The size of the socket buffers
    #[arg(short, long, value_name = "N[KMG]", value_parser = notation::size::<u32>)]
    window: Option<u32>,
    /// Turn Nagle's algorithm off
    #[arg(short = 'N', long)]
    no_delay: bool,
    /// TCP's maximum segment size
    #[arg(short = 'M', long, value_name = "N")]
    set_mss: Option<u16>,
    /// TCP's congestion control
    #[arg(short = 'C', long, alias = "linux-congestion", value_name = "NAME")]
    congestion: Option<String>,
    /// The IP type of service, such as 184, 0xb8 or 0270
    #[arg(short = 'S', long, value_name = "N", value_parser = notation::tos)]
    tos: Option<u8>,
    /// Count datagrams in 64 bits
    #[arg(long = "udp-counters-64bit")]
    udp_counters_64bit: bool,
    /// Also print what the server does
    #[arg(long)]
    get_server_output: bool,
}

impl Asked {
    fn settings(&self, server_cpu: Option<u32>) -> Result<Settings> {
        let (bitrate, burst) =
            self.bitrate.unwrap_or((if self.udp { DEFAULT_UDP_BITRATE } else { 0 }, 0));
        let bytes = self.bytes.unwrap_or(0);
        let blocks = self.blockcount.unwrap_or(0);
        let settings = Settings {
            is_udp: self.udp,
            reverse: self.reverse,
            bidirectional: self.bidir,
            parallel: self.parallel.unwrap_or(1),
            length: self.length.filter(|&length| length > 0).unwrap_or(if self.udp {
                0
            } else {
                message::DEFAULT_TCP_LENGTH
            }),
            bitrate,
            burst,
            seconds: self.time.unwrap_or(if bytes + blocks > 0 { 0 } else { DEFAULT_SECONDS }),
            omit_seconds: self.omit.unwrap_or(0),
            bytes,
            blocks,
            window: self.window.unwrap_or(0),
            mss: self.set_mss.unwrap_or(0).into(),
            tos: self.tos.unwrap_or(0),
            no_delay: self.no_delay,
            congestion: self.congestion.clone(),
            wide_counters: self.udp_counters_64bit,
            gso: false,
            server_cpu,
            wants_server_output: self.get_server_output,
        };
        // Any MSS will do for a length that is left to it.
        let length = if settings.length == 0 { 536 } else { settings.length };
        message::check(&Settings { length, ..settings.clone() }, false)
            .map_err(|code| Error::usage(code.to_string()))?;
        Ok(settings)
    }
}

impl Args {
    /// The addresses of `host` that `-4` and `-6` leave.
    fn resolve(&self, host: &str) -> Result<Vec<SocketAddr>> {
        let found =
            (host, self.port).to_socket_addrs().context(format!("cannot resolve {host:?}"))?;
        let addresses: Vec<_> = found
            .map(socket::canonical)
            .filter(|it| if it.is_ipv4() { !self.version6 } else { !self.version4 })
            .collect();
        if addresses.is_empty() {
            return Err(Error::new(format!("{host} has no address of that IP version")));
        }
        Ok(addresses)
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let (cpu, server_cpu) = args.affinity.unzip();
    let settings = args.asked.settings(server_cpu.flatten())?;
    if args.client.is_some() && !settings.is_udp && args.engine != EngineChoice::Auto {
        return Err(Error::usage("--engine is for UDP").remedy("add -u, or leave it out"));
    }
    Topology::read()?.check(cpu.as_slice())?;
    let bind =
        args.bind.as_deref().map(|host| args.resolve(host)).transpose()?.map(|found| found[0].ip());
    let sink =
        Iperf3Sink::open(args.json, args.format, args.logfile.as_deref(), args.output.as_deref())?;
    let cx = Iperf3Context {
        network: Arc::new(Network::current()?),
        engine: args.engine.named(),
        cpu,
        interval: Some(args.interval).filter(|interval| !interval.is_zero()),
        printer: &sink,
    };
    signal::catch()?;

    let has_failed = if let Some(host) = &args.client {
        let request =
            Request { host: host.clone(), addresses: args.resolve(host)?, source: bind, settings };
        client::run(&cx, &request).failure.is_some()
    } else {
        let address = bind.or(args.version4.then_some(Ipv4Addr::UNSPECIFIED.into()));
        let acceptor = Acceptor::open(address, args.port)?;
        sink.listen(args.port, !args.one_off);
        let server = Server {
            cx,
            policy: args.limits.policy(None, 1),
            refuses_ipv4: args.version6,
            is_one_off: args.one_off,
            log: print::stderr,
        };
        server.run(&acceptor);
        args.one_off && sink.has_shown_an_error()
    };
    sink.close()?;
    Ok(if has_failed { interrupted().unwrap_or(FAILED.into()) } else { ExitCode::SUCCESS })
}
