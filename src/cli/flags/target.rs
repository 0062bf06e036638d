//! The flags that say where a UDP stream goes: to an address, to a peer, or through a device to
//! another port of this host.

use std::net::{IpAddr, SocketAddr};

use clap::ArgGroup;
use clap::builder::Resettable;

use super::common::Egress;
use super::peer::FarEnd;
use super::values;
use crate::host::net::destination::HostPort;
use crate::host::net::path::{Path, PathOptions};
use crate::host::net::two_ports::{PortOptions, TwoPorts};
use crate::packet::flows::FlowRanges;
use crate::plan::{DEFAULT_PORT, Direction, Route, TestPlan};
use crate::setup::Host;
use crate::sys::signal::CANCEL;
use results::error::{Error, Result};

/// The group of the flags that give a test its second end.
pub const RECEIVER: &str = "receiver";
const OF_PEER: [&str; 4] = ["peer", "peer_cpus", "peer_workers", "secret_file"];

#[derive(Debug, clap::Args)]
#[command(group = ArgGroup::new(RECEIVER))]
#[command(mut_arg("drain", |arg| arg.requires(Resettable::Reset).requires(RECEIVER)))]
pub struct TargetFlags {
    /// Where to send, with no control connection: IPv4, IPv6 or a name
    #[arg(long, value_name = "HOST[:PORT]", conflicts_with_all = OF_PEER, display_order = 0)]
    to: Option<HostPort>,
    /// A host that runs xdpbench serve, which adds its counts to the result
    #[arg(long, value_name = "HOST[:PORT]", group = RECEIVER, display_order = 1)]
    pub peer: Option<HostPort>,
    /// The UDP port, and the peer's TCP port
    #[arg(short, long, default_value_t = DEFAULT_PORT, value_parser = values::port)]
    port: u16,
    #[command(flatten)]
    ports: TwoPortFlags,
    #[command(flatten)]
    pub far: FarEnd,
    #[command(flatten)]
    egress: Egress,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Two ports")]
#[group(conflicts_with_all = OF_PEER)]
struct TwoPortFlags {
    /// The port of this host at which the packets come back. Its address is the default --to
    #[arg(long, value_name = "IFACE", requires = "iface", group = RECEIVER)]
    rx_iface: Option<String>,
    /// The device's address on --iface, if it is a router
    #[arg(long, value_name = "IP", requires = "rx_iface", conflicts_with = "dst_mac")]
    gateway: Option<IpAddr>,
    /// The router's address on --rx-iface, for the way back
    #[arg(long, value_name = "IP", requires = "rx_iface")]
    rx_gateway: Option<IpAddr>,
    /// Answer each flow first, and now and then, as a stateful firewall expects
    #[arg(long, requires = "rx_iface")]
    establish: bool,
}

impl TargetFlags {
    /// The help of `--to` in a command that needs both ends.
    pub fn only_with_rx_iface(to: clap::Arg) -> clap::Arg {
        to.help("With --rx-iface, the destination [default: that port's address]")
    }

    pub fn has_receiver(&self) -> bool {
        self.peer.is_some() || self.ports.rx_iface.is_some()
    }

    /// Finds the route, and returns a UDP stream on it as the plan to start from. No test packet
    /// is sent yet.
    pub fn locate(
        &self,
        direction: Direction,
        flows: Option<FlowRanges>,
    ) -> Result<(Host, TestPlan)> {
        let options = self.egress.options();
        let (host, plan) = match (&self.peer, &self.ports.rx_iface) {
            (Some(peer), _) => {
                check_for_peer(&options, flows, direction)?;
                self.far.locate(peer, self.port, &options)?
            }
            (None, rx_iface) => {
                let host = Host::current(&CANCEL)?;
                let route = match rx_iface {
                    Some(rx_iface) => self.two_ports(&host, rx_iface, flows, direction)?,
                    None => Route::To(self.one_sided(&host, flows)?),
                };
                (host, self.far.udp_stream(route))
            }
        };
        Ok((host, TestPlan { direction, flows, establishes: self.ports.establish, ..plan }))
    }

    /// `--to`, or else the first of `--dst-range`.
    fn destination(&self, flows: Option<FlowRanges>) -> Result<Option<SocketAddr>> {
        let first = flows.and_then(|flows| flows.destinations).map(|range| range.first);
        let to = self.to.as_ref().map(|to| to.resolve(self.port)).transpose()?;
        Ok(to.or(first.map(|ip| SocketAddr::new(ip, self.port))))
    }

    fn one_sided(&self, host: &Host, flows: Option<FlowRanges>) -> Result<Path> {
        let options = self.egress.options();
        match (self.destination(flows)?, &options.iface) {
            (Some(to), _) => Path::to(&host.network, to, &options),
            (None, Some(iface)) => {
                Path::without_destination(&host.network, iface, self.port, &options)
            }
            (None, None) => Err(Error::usage("tx needs somewhere to send")
                .remedy("give --to HOST, --peer HOST or --iface")),
        }
    }

    fn two_ports(
        &self,
        host: &Host,
        rx_iface: &str,
        flows: Option<FlowRanges>,
        direction: Direction,
    ) -> Result<Route> {
        let TwoPortFlags { gateway, rx_gateway, .. } = self.ports;
        let options = self.egress.options();
        let is_routed = gateway.is_some() || options.destination_mac.is_some();
        if direction == Direction::Both && is_routed && rx_gateway.is_none() {
            return Err(Error::usage("--bidir through a router needs its address on both ports")
                .remedy(format!("give the one on {rx_iface} with --rx-gateway")));
        }
        if rx_gateway.is_some() && !is_routed {
            return Err(Error::usage("--rx-gateway is for a router, which has two addresses")
                .remedy("give the one on --iface with --gateway"));
        }
        let to = self.destination(flows)?;
        let asked = PortOptions {
            rx_iface: rx_iface.into(),
            gateway,
            rx_gateway,
            destination: to.map(|to| to.ip()),
            port: to.map_or(self.port, |to| to.port()),
            like: flows.and_then(|flows| flows.sources).map(|range| range.first),
        };
        Ok(Route::TwoPorts(Box::new(TwoPorts::find(&host.network, &options, &asked)?)))
    }
}

fn check_for_peer(
    path: &PathOptions,
    flows: Option<FlowRanges>,
    direction: Direction,
) -> Result<()> {
    // A peer frames its own packets.
    let refuse = |flag| {
        Err(Error::usage(format!("{flag} does not apply to what the peer sends"))
            .remedy("leave it out, or run the command on the other host"))
    };
    match flows {
        _ if direction != Direction::Forward && path.vlan.is_some() => refuse("--vlan"),
        _ if direction == Direction::Reverse && path.destination_mac.is_some() => {
            refuse("--dst-mac")
        }
        Some(_) if direction != Direction::Forward => {
            Err(Error::usage("a peer sends only from its own address to this host's")
                .remedy("leave out the ranges and --flows, or run tx on the other host"))
        }
        Some(FlowRanges { destination_ports: Some(_), .. }) => {
            Err(Error::usage("a peer listens on one port").remedy("vary --src-ports instead"))
        }
        _ => Ok(()),
    }
}
