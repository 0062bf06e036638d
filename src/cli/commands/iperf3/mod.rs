//! `xdpbench iperf3`

mod client_flags;
mod flags;
mod notation;
mod pid_file;
mod sink;
mod unsupported;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::process::ExitCode;
use std::sync::Arc;

pub use self::flags::Args;
use self::pid_file::PidFile;
use self::sink::Iperf3Sink;
use crate::cli::exit::{FAILED, interrupted};
use crate::cli::output::print;
use crate::control::acceptor::Acceptor;
use crate::engine::Engine;
use crate::host::machine::topology::Topology;
use crate::host::net::network::Network;
use crate::iperf3::client::Iperf3Client;
use crate::iperf3::context::Iperf3Context;
use crate::iperf3::control::Trace;
use crate::iperf3::guard::Guard;
use crate::iperf3::server::{Closed, Iperf3Server};
use crate::iperf3::test::{TestSettings, VERSION, system_info};
use crate::sys::daemon::{self, Forked};
use crate::sys::signal::{self, CANCEL};
use crate::sys::socket;
use results::error::{Context, Error, Result};

/// In iperf3's words, which scripts look for.
const FEATURES: &str = "CPU affinity setting, IPv6 flow label, TCP congestion algorithm setting, \
    sendfile / zerocopy, socket pacing, bind to device, support IPv4 don't fragment, \
    POSIX threads, GSO/GRO support";

pub fn run(args: &Args) -> Result<ExitCode> {
    if args.version {
        let system = system_info();
        print::stdout(&format!("{VERSION}\n{system}\nOptional features available: {FEATURES}\n"))?;
        return Ok(ExitCode::SUCCESS);
    }
    args.unsupported.refuse()?;
    let (cpu, server_cpu) = args.affinity.unzip();
    let settings = args.client_flags.settings(server_cpu.flatten())?;
    if args.client.is_some() {
        check_client(args, &settings)?;
    } else if !args.server {
        return Err(Error::usage("must either be a client or a server")
            .remedy("give --client HOST or --server"));
    }
    args.warnings().iter().for_each(sink::warn);
    Topology::read()?.check(cpu.as_slice())?;
    let network = Arc::new(Network::current(&CANCEL)?);
    let (host, host_device) = args.client.as_deref().map(split_server).unzip();
    let (bind, bind_device) = args.bind.as_deref().map(notation::split_device).unzip();
    let bind = bind.map(|host| resolve(args, host)).transpose()?.map(|found| found[0].ip());
    let device = host_device.flatten().or(bind_device.flatten()).or(args.bind_dev.as_deref());
    let device = device.map(|name| network.device_named(name)).transpose()?;

    let sink = Iperf3Sink::open(args)?;
    let cx = Iperf3Context {
        network,
        engine: args.engine.named(),
        cpu,
        interval: Some(args.interval).filter(|interval| !interval.is_zero()),
        device: device.map(|device| device.name().into()),
        send_timeout: args.snd_timeout,
        keepalive: args.cntl_ka.clone(),
        receive_timeout: args.rcv_timeout,
        trace: Trace { level: args.debug.unwrap_or(0), print: print::stderr_verbatim },
        printer: &sink,
    };
    signal::catch()?;
    let pid_file = args.pidfile.as_deref().map(PidFile::create).transpose()?;

    if let Some(host) = host {
        let client = Iperf3Client {
            cx,
            host: host.into(),
            addresses: resolve(args, host)?,
            source: bind,
            source_port: args.client_flags.cport,
            connect_timeout: args.client_flags.connect_timeout,
            settings,
        };
        sink.introduce();
        client.run();
    } else {
        serve(args, cx, &sink, bind, pid_file)?;
    }
    // A server that goes on to further tests does not fail with one of them.
    let has_failed = sink.close()? && (host.is_some() || args.server_flags.one_off);
    Ok(if has_failed { interrupted().unwrap_or(FAILED.into()) } else { ExitCode::SUCCESS })
}

fn check_client(args: &Args, settings: &TestSettings) -> Result<()> {
    let engine = args.engine.named();
    if !settings.is_udp && engine.is_some() {
        Err(Error::usage("--engine is for UDP").remedy("add -u, or leave it out"))
    } else if settings.gso && engine.is_some_and(|engine| engine != Engine::Gso) {
        Err(Error::usage("--gsro needs the engine gso").remedy("leave out --engine or --gsro"))
    } else if args.rcv_timeout.is_some() && !settings.directions().contains(&true) {
        Err(Error::usage("--rcv-timeout is for a client that receives")
            .remedy("add -R or --bidir, or give it to the server"))
    } else {
        Ok(())
    }
}

/// The server's name, and the interface to bind to. After a link-local address, `%DEV` is part of
/// the address.
fn split_server(text: &str) -> (&str, Option<&str>) {
    let (host, device) = notation::split_device(text);
    let is_link_local = host.parse().is_ok_and(|ip: Ipv6Addr| ip.is_unicast_link_local());
    if is_link_local { (text, None) } else { (host, device) }
}

/// The addresses of `host` that `-4`, `-6` and `-L` leave.
fn resolve(args: &Args, host: &str) -> Result<Vec<SocketAddr>> {
    let found = (host, args.port).to_socket_addrs().context(format!("cannot resolve {host:?}"))?;
    let mut addresses: Vec<_> = found
        .map(socket::canonical)
        .filter(|address| if address.is_ipv4() { !args.version6 } else { !args.version4 })
        .collect();
    if addresses.is_empty() {
        return Err(Error::new(format!("{host} has no address of that IP version")));
    }
    if args.client_flags.flowlabel.is_some() {
        addresses.retain(SocketAddr::is_ipv6);
        if addresses.is_empty() {
            return Err(Error::usage(format!("--flowlabel is for IPv6, and {host} is IPv4"))
                .remedy("give an IPv6 address, or leave it out"));
        }
    }
    Ok(addresses)
}

fn serve(
    args: &Args,
    cx: Iperf3Context<'_>,
    sink: &Iperf3Sink<'_>,
    bind: Option<IpAddr>,
    pid_file: Option<PidFile>,
) -> Result<()> {
    let flags = &args.server_flags;
    let server = Iperf3Server {
        cx,
        guard: Guard {
            policy: args.limits.policy(None, 1),
            max_duration: flags.server_max_duration.filter(|time| !time.is_zero()),
            bitrate_limit: flags.server_bitrate_limit.filter(|limit| limit.bits_per_second > 0),
        },
        refuses_ipv4: args.version6,
        is_one_off: flags.one_off,
        idle_timeout: flags.idle_timeout,
    };
    let address = bind.or(args.version4.then_some(Ipv4Addr::UNSPECIFIED.into()));
    let listen = || Acceptor::open(server.cx.device.as_deref(), address, args.port);
    // The port is opened first, so that the user sees a failure and a client can connect at once.
    let mut acceptor = listen()?;
    if flags.daemon
        && let Forked::Parent { child } = daemon::fork()?
    {
        return pid_file.map_or(Ok(()), |file| file.hand_over(child));
    }
    sink.introduce();
    sink.print_listening();
    while server.run(&acceptor) == Closed::Idle {
        let seconds = flags.idle_timeout.unwrap_or_default().as_secs();
        let next = if flags.one_off { "exiting" } else { "restarting" };
        sink.print_verbose(&format!(
            "No connection request was received for {seconds} sec; {next}."
        ));
        if flags.one_off {
            break;
        }
        drop(acceptor);
        acceptor = listen()?;
    }
    Ok(())
}
