//! Two ports of this host, with a device under test between them.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use super::destination;
use super::network::Network;
use super::path::{self, DUMMY_DESTINATION, DUMMY_SOURCE, Path, PathOptions};
use super::test_port::{Presence, TestPort};
use crate::cancel::Cancel;
use crate::host::nic::device::Device;
use crate::packet::flows::FlowRanges;
use crate::packet::neighbour::{self, Station};
use crate::packet::range::Range;
use results::error::{Error, Result};
use results::record::{Note, NoteCode};

/// From the range that RFC 5180 reserves.
const DUMMY_IPV6: [Ipv6Addr; 2] =
    [Ipv6Addr::new(0x2001, 2, 0, 0, 0, 0, 0, 1), Ipv6Addr::new(0x2001, 2, 0, 1, 0, 0, 0, 1)];
const LEARNING_ATTEMPTS: usize = 20;
const LEARNING_TIMEOUT: Duration = Duration::from_millis(100);
/// A quarter of the neighbours that a Linux router keeps by default.
const MAX_LEARNED_DESTINATIONS: usize = 256;

/// What the user gave, beside the sending port's [`PathOptions`].
#[derive(Debug, Clone, Default)]
pub struct PortOptions {
    pub rx_iface: String,
    pub gateway: Option<IpAddr>,
    pub rx_gateway: Option<IpAddr>,
    pub destination: Option<IpAddr>,
    pub port: u16,
    /// An address of the IP version to use, if nothing above decides it.
    pub like: Option<IpAddr>,
}

#[derive(Debug, Clone)]
pub struct TwoPorts {
    pub forward: Path,
    /// From the receiving port. Through a router, it has a next hop only with a gateway there.
    pub reverse: Path,
    pub is_routed: bool,
}

/// The ports go on answering the device until this is dropped.
pub struct Introduced {
    _ports: [Arc<TestPort>; 2],
    pub note: Option<Note>,
}

impl TwoPorts {
    /// Sends nothing but the requests for the gateways.
    pub fn find(network: &Network, options: &PathOptions, asked: &PortOptions) -> Result<Self> {
        let sending = network.device_named(options.iface.as_deref().unwrap_or_default())?;
        let receiving = network.device_named(&asked.rx_iface)?;
        if sending.link.index == receiving.link.index {
            let cause = format!("--iface and --rx-iface are the same port, {}", sending.name());
            return Err(
                Error::usage(cause).remedy("name the port that the packets come back in at")
            );
        }
        let sending = network.await_carrier(&sending.link)?;
        let receiving = network.await_carrier(&receiving.link)?;
        let tx_port = TestPort::open(&sending, options.vlan)?;
        let rx_port = TestPort::open(&receiving, options.vlan)?;
        let is_routed = asked.gateway.is_some() || options.destination_mac.is_some();

        let is_ipv4 = is_ipv4(network, &receiving, options, asked)?;
        let [dummy_source, dummy_destination] = match is_ipv4 {
            true => [DUMMY_SOURCE, DUMMY_DESTINATION].map(IpAddr::from),
            false => DUMMY_IPV6.map(IpAddr::from),
        };
        let tx_address = own_address(network, &sending, is_ipv4)?;
        let rx_address = own_address(network, &receiving, is_ipv4)?;
        let source = options.source.or(tx_address).unwrap_or(dummy_source);
        let destination = match asked.destination.or(rx_address) {
            Some(destination) => destination,
            None if asked.gateway.is_some() => return Err(no_address(&receiving, is_ipv4)),
            None => dummy_destination,
        };
        // This host's own address is no stranger's, even if it is globally routable.
        let is_own = network.netlink.addresses(receiving.link.index)?.contains(&destination);
        if !is_own && !options.allow_any_destination {
            destination::check_harmless(destination)?;
        }
        path::check_next_hop(options)?;

        let resolve = |port: &TestPort, own, gateway| port.resolve(own, gateway, &network.cancel);
        let next_hop = match (options.destination_mac, asked.gateway) {
            (Some(mac), _) => mac,
            (None, Some(gateway)) => resolve(&tx_port, tx_address.unwrap_or(source), gateway)?,
            (None, None) => rx_port.mac,
        };
        let hop_back = match asked.rx_gateway {
            Some(gateway) => Some(resolve(&rx_port, rx_address.unwrap_or(destination), gateway)?),
            None => (!is_routed).then_some(tx_port.mac),
        };
        let path = |device, from, to, next_hop| {
            let path = Path::through(device, from, (to, asked.port).into(), next_hop, options);
            Path { ends_on_this_host: true, ..path }
        };
        let forward = path(sending, source, destination, Some(next_hop));
        Ok(Self { forward, reverse: path(receiving, destination, source, hop_back), is_routed })
    }

    /// Lets the device learn where the test's addresses are, as it has to after a link's reset.
    pub fn introduce(
        &self,
        flows: Option<FlowRanges>,
        is_both: bool,
        cancel: &Cancel,
    ) -> Result<Introduced> {
        let flows = flows.unwrap_or(FlowRanges { count: 1, ..FlowRanges::default() });
        let tx_port = self.port(&self.forward, &self.reverse, is_both.then(|| flows.reversed()))?;
        let rx_port = self.port(&self.reverse, &self.forward, Some(flows))?;
        let has_learned = teach(&self.forward, flows, &tx_port, &rx_port, cancel)?
            && (!is_both || teach(&self.reverse, flows.reversed(), &rx_port, &tx_port, cancel)?);
        let hint = match self.is_routed {
            true => "check the device's routes and firewall",
            false => "if the device is a router, give --gateway",
        };
        let message = format!("no learning frame (an ICMP echo reply) came through; {hint}");
        let note = (!has_learned).then(|| Note::new(NoteCode::NotLearned, message));
        Ok(Introduced { _ports: [tx_port, rx_port], note })
    }

    /// The port that `path` leaves by. `arriving` are the flows that are sent to it.
    fn port(
        &self,
        path: &Path,
        back: &Path,
        arriving: Option<FlowRanges>,
    ) -> Result<Arc<TestPort>> {
        let port = TestPort::open(&path.device, path.options.vlan)?;
        let own = Station { mac: port.mac, ip: path.source };
        let other = Station { mac: back.device.link.mac.unwrap_or_default(), ip: back.source };
        let ranges = arriving.and_then(|flows| flows.destinations).into_iter();
        port.keep_up(match self.is_routed {
            true => Presence::Answer(ranges.chain([Range::only(own.ip)]).collect()),
            false => Presence::Announce(neighbour::reply(own, other)),
        })
    }
}

/// Sends a learning frame until one arrives, and then one to each other destination.
fn teach(
    path: &Path,
    flows: FlowRanges,
    from: &TestPort,
    to: &TestPort,
    cancel: &Cancel,
) -> Result<bool> {
    let flows = flows.between(SocketAddr::new(path.source, 0), path.destination);
    let frames = flows.one_per_destination().take(MAX_LEARNED_DESTINATIONS).map(|flow| {
        let [source, destination] = flow.addresses(flows.is_ipv4);
        let next_hop = Station { mac: path.next_hop?, ip: destination };
        neighbour::learning(Station { mac: from.mac, ip: source }, next_hop)
    });
    let frames: Vec<_> = frames.collect();
    let arrive = |frames: &[Option<Vec<u8>>]| {
        let before = to.learning_frames();
        frames.iter().cloned().for_each(|frame| from.send(frame));
        let have_all =
            || Ok::<_, Error>((to.learning_frames() >= before + frames.len()).then_some(()));
        cancel.wait_for(LEARNING_TIMEOUT, have_all).map(|_| to.learning_frames() > before)
    };
    // The device may refuse some destinations, so the attempts go round them.
    for index in (0..frames.len()).cycle().take(LEARNING_ATTEMPTS) {
        if arrive(&frames[index..=index])? {
            return arrive(&frames[index + 1..]).map(|_| true);
        }
    }
    Ok(false)
}

/// The version of the addresses that were given, or else of the receiving port's.
fn is_ipv4(
    network: &Network,
    receiving: &Device,
    options: &PathOptions,
    asked: &PortOptions,
) -> Result<bool> {
    let given = [asked.destination, asked.gateway, asked.rx_gateway, options.source, asked.like];
    let mut given = given.into_iter().flatten();
    let Some(first) = given.next() else {
        let has = |is_ipv4| own_address(network, receiving, is_ipv4).map(|ip| ip.is_some());
        return Ok(has(true)? || !has(false)?);
    };
    let Some(other) = given.find(|other| other.is_ipv4() != first.is_ipv4()) else {
        return Ok(first.is_ipv4());
    };
    Err(Error::usage(format!("{first} and {other} are of different IP versions"))
        .remedy("give all as IPv4 or all as IPv6"))
}

/// No router forwards a link-local address.
fn own_address(network: &Network, device: &Device, is_ipv4: bool) -> Result<Option<IpAddr>> {
    let addresses = network.netlink.addresses(device.link.index)?;
    Ok(addresses.into_iter().find(|ip| ip.is_ipv4() == is_ipv4 && !path::is_link_local(ip)))
}

fn no_address(receiving: &Device, is_ipv4: bool) -> Error {
    let version = if is_ipv4 { "IPv4" } else { "IPv6" };
    Error::new(format!("{} has no {version} address to send to", receiving.name()))
        .remedy("give it one, or name one that the router sends to it with --to")
}
