//! How packets get from here to a destination: interface, source address and next hop.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use super::destination;
use super::network::Network;
use crate::host::nic::device::Device;
use crate::packet::frame::Ports;
use crate::packet::mac::Mac;
use crate::sys::netlink::route::{KernelRoute, RouteQuery};
use results::error::{Context, Error, Result};
use results::framing;
use results::record::{Note, NoteCode};

/// The addresses of frames with no destination, from the range that RFC 2544 reserves.
pub(super) const DUMMY_DESTINATION: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);
pub(super) const DUMMY_SOURCE: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const LOCAL_SWITCHES: [&str; 4] = ["bridge", "macvlan", "macvtap", "ipvlan"];
/// The kernel gives up on a neighbour after three probes at intervals of one second.
pub(super) const NEIGHBOUR_TIMEOUT: Duration = Duration::from_millis(3200);

/// The parts of the path that the user gave. The rest comes from the kernel's tables.
#[derive(Debug, Clone, Default)]
pub struct PathOptions {
    pub iface: Option<String>,
    pub source: Option<IpAddr>,
    pub destination_mac: Option<Mac>,
    pub vlan: Option<u16>,
    pub dscp: Option<u8>,
    pub ttl: Option<u8>,
    pub allow_any_destination: bool,
}

#[derive(Debug, Clone)]
pub struct Path {
    /// The interface that has the addresses.
    pub device: Device,
    /// The interface that packets from the destination arrive on, as far as is known.
    pub ingress: Device,
    pub source: IpAddr,
    pub destination: SocketAddr,
    /// The route's MTU, or the smaller one that a router has reported.
    pub(in crate::host) route_mtu: Option<u32>,
    /// `None` on a device that is not Ethernet.
    pub next_hop: Option<Mac>,
    /// The routing table alone would choose another interface.
    pub is_forced: bool,
    /// The frames are addressed to the interface itself, for the switch to discard.
    pub has_no_destination: bool,
    /// It leads through a device to another port of this host, and so follows no route.
    pub ends_on_this_host: bool,
    pub options: PathOptions,
}

impl Path {
    /// Whether a UDP socket can send the packets, and not only an engine that writes whole frames.
    pub fn suits_sockets(&self) -> bool {
        let sets_headers = self.options.destination_mac.is_some() || self.options.vlan.is_some();
        !(sets_headers || self.has_no_destination || self.ends_on_this_host)
    }

    pub fn to(
        network: &Network,
        mut destination: SocketAddr,
        options: &PathOptions,
    ) -> Result<Self> {
        let ip = destination.ip();
        check_options(ip, options)?;
        let named = match (&options.iface, destination) {
            (Some(name), _) => Some(network.device_named(name)?),
            (None, SocketAddr::V6(v6)) if v6.scope_id() != 0 => {
                Some(network.device(v6.scope_id())?)
            }
            (None, _) => None,
        };
        let named = named.map(|device| network.await_carrier(&device.link)).transpose()?;
        let (route, is_forced) = find_route(network, destination, named.as_ref(), options)?;
        if route.is_broadcast && !options.allow_any_destination {
            return Err(destination::harmful(ip, "a broadcast address"));
        }
        let device = network.await_carrier(&network.device(route.device)?.link)?;
        if let SocketAddr::V6(v6) = &mut destination
            && v6.ip().is_unicast_link_local()
        {
            v6.set_scope_id(route.device);
        }
        let source = match options.source.or(route.source) {
            Some(source) => source,
            None => own_address(network, &device, ip)?.ok_or_else(|| {
                Error::new(format!("{} has no address to send to {ip} from", device.name()))
                    .remedy("give it one, or name one with --src")
            })?,
        };
        let hop = route.gateway.unwrap_or(ip);
        let next_hop = match options.destination_mac {
            Some(mac) => Some(mac),
            None if !device.link.resolves_neighbours => device.link.mac,
            None if route.is_broadcast => Some(Mac([0xFF; 6])),
            None if ip.is_multicast() => Some(Mac::of_multicast(ip)),
            None => Some(resolve_neighbour(network, &device, hop, destination)?),
        };
        let path = Self::through(device, source, destination, next_hop, options);
        Ok(Self { route_mtu: route.mtu, is_forced, ..path })
    }

    /// A path that ends at the first switch, which discards a frame addressed to the port it came
    /// from.
    pub fn without_destination(
        network: &Network,
        iface: &str,
        port: u16,
        options: &PathOptions,
    ) -> Result<Self> {
        check_options(DUMMY_DESTINATION.into(), options)?;
        let device = network.device_named(iface)?;
        let local_switch = device.link.kind.as_deref().filter(|kind| LOCAL_SWITCHES.contains(kind));
        let not_ethernet = device.link.mac.is_none().then_some("device without Ethernet");
        if let Some(what) = local_switch.or(not_ethernet) {
            return Err(Error::new(format!(
                "{iface} is a {what}, where frames addressed to itself do not reach a wire"
            ))
            .remedy("give a destination with --to HOST"));
        }
        let device = network.await_carrier(&device.link)?;
        let source = options.source.or(own_address(network, &device, DUMMY_DESTINATION.into())?);
        let source = source.unwrap_or(DUMMY_SOURCE.into());
        let next_hop = options.destination_mac.or(device.link.mac);
        let options = PathOptions { ttl: options.ttl.or(Some(1)), ..options.clone() };
        let path =
            Self::through(device, source, (DUMMY_DESTINATION, port).into(), next_hop, &options);
        Ok(Self { has_no_destination: true, ..path })
    }

    /// A path by `device`, whatever the routing table says.
    pub(in crate::host) fn through(
        device: Device,
        source: IpAddr,
        destination: SocketAddr,
        next_hop: Option<Mac>,
        options: &PathOptions,
    ) -> Self {
        Self {
            ingress: device.clone(),
            device,
            source,
            destination,
            route_mtu: None,
            next_hop,
            is_forced: true,
            has_no_destination: false,
            ends_on_this_host: false,
            options: options.clone(),
        }
    }

    /// The same path from another of this host's addresses.
    #[must_use]
    pub fn with_source(self, source: IpAddr) -> Self {
        Self { source, ..self }
    }

    /// Sets the ingress interface to `seen`, where the far end's packets were observed to arrive.
    /// An interface that the user named is not replaced.
    pub fn with_ingress(self, network: &Network, seen: Option<u32>) -> Result<Self> {
        match seen.filter(|&seen| self.options.iface.is_none() && seen != self.ingress.link.index) {
            Some(seen) => Ok(Self { ingress: network.device(seen)?, ..self }),
            None => Ok(self),
        }
    }

    /// A note for a path that does not measure what the user may expect.
    pub fn note(&self, network: &Network) -> Option<Note> {
        let name = self.device.name();
        let ip = self.destination.ip();
        if self.has_no_destination {
            let lower = network.lower_devices(&self.device).map(|found| found.devices);
            let ttl = self.options.ttl.unwrap_or(1);
            return Some(no_destination(&self.device, &lower.unwrap_or_default(), ttl));
        }
        (self.device.link.is_loopback && !ip.is_loopback()).then(|| {
            let message = format!(
                "{ip} is this host's own address, so the packets went over {name} and no NIC was used; to test a NIC, put its far end in another network namespace or host"
            );
            Note::new(NoteCode::NoNic, message)
        })
    }

    /// Whether a socket with these ports sends by the path's interface. A rule or a multipath route
    /// can choose another for some flows.
    pub fn carries(&self, network: &Network, ports: Ports) -> bool {
        let mut destination = self.destination;
        destination.set_port(ports.destination);
        let query = RouteQuery {
            destination,
            source: Some(self.source),
            source_port: ports.source,
            device: None,
            tos: self.options.dscp.unwrap_or(0) << 2,
        };
        let route = network.netlink.route_for(query).ok();
        self.is_forced || route.is_none_or(|route| route.device == self.device.link.index)
    }

    /// As [`Self::check_length`], after a router on the way may have reported a smaller MTU.
    pub fn recheck_length(&self, network: &Network, length: usize) -> Result<()> {
        let device = self.is_forced.then_some(self.device.link.index);
        let options = PathOptions { source: Some(self.source), ..self.options.clone() };
        let route = look_up(network, self.destination, device, &options);
        self.check_route_mtu(route.and_then(|route| route.mtu), length)
    }

    fn check_route_mtu(&self, mtu: Option<u32>, length: usize) -> Result<()> {
        let ip = self.destination.ip();
        // With an explicit next hop, frames do not follow the route, so its MTU does not apply.
        let follows_route = !self.has_no_destination
            && !self.ends_on_this_host
            && self.options.destination_mac.is_none();
        let Some(mtu) = mtu.filter(|_| follows_route) else { return Ok(()) };
        let max_length = (mtu as usize).saturating_sub(framing::header_len(ip));
        if length <= max_length {
            return Ok(());
        }
        Err(Error::new(format!(
            "a payload of {length} bytes does not fit the MTU of {mtu} on the way to {ip}"
        ))
        .remedy(format!("use -l {max_length} or less")))
    }

    pub fn mtu(&self) -> usize {
        self.device.link.mtu.min(self.route_mtu.unwrap_or(u32::MAX)) as usize
    }

    /// Refuses a payload that the MTU does not hold.
    pub fn check_length(&self, length: usize) -> Result<()> {
        let name = self.device.name();
        let mtu = self.device.link.mtu as usize;
        let headers = framing::header_len(self.destination.ip());
        let max_length = mtu.min(u16::MAX.into()).saturating_sub(headers);
        if length <= max_length {
            return self.check_route_mtu(self.route_mtu, length);
        }
        Err(Error::new(format!("a payload of {length} bytes does not fit {name}'s MTU of {mtu}"))
            .remedy(format!(
                "use -l {max_length} or less, or raise the MTU: ip link set {name} mtu {}",
                length + headers
            )))
    }
}

fn no_destination(device: &Device, lower: &[Device], ttl: u8) -> Note {
    let name = device.name();
    let is_cloud_or_vf = |device: &Device| device.is_vf || device.driver().is_cloud_or_vf;
    let caveat = if lower.iter().chain([device]).any(is_cloud_or_vf) {
        format!(
            ". {name} is a cloud NIC or a virtual function: a cloud may route the frames by that IP address, to a host that has it or to a metered gateway, and an SR-IOV NIC may keep them off the wire, so that the rate is not the link's. For a path that you know, use --to or --peer"
        )
    } else {
        ", for the switch to discard".into()
    };
    let message = format!(
        "no destination, so this measures sending alone: frames go to {name}'s own MAC address and {DUMMY_DESTINATION}, TTL {ttl}{caveat}"
    );
    Note::new(NoteCode::NoDestination, message)
}

fn check_options(ip: IpAddr, options: &PathOptions) -> Result<()> {
    if let Some(source) = options.source.filter(|source| source.is_ipv4() != ip.is_ipv4()) {
        return Err(Error::usage(format!(
            "--src {source} and the destination {ip} are of different IP versions"
        ))
        .remedy("give both as IPv4 or both as IPv6"));
    }
    check_next_hop(options)?;
    if options.allow_any_destination { Ok(()) } else { destination::check_harmless(ip) }
}

pub(super) fn check_next_hop(options: &PathOptions) -> Result<()> {
    match options.destination_mac {
        Some(mac) if mac.is_group() && !options.allow_any_destination => {
            Err(destination::harmful(mac, "a broadcast or multicast MAC address"))
        }
        _ => Ok(()),
    }
}

/// The route that a UDP socket would get. Rules can select by source, so as `ip_route_connect`
/// does, this asks again once the source is known.
fn look_up(
    network: &Network,
    destination: SocketAddr,
    device: Option<u32>,
    options: &PathOptions,
) -> Option<KernelRoute> {
    let tos = options.dscp.unwrap_or(0) << 2;
    let query = RouteQuery { destination, source: None, source_port: 0, device, tos };
    let from = |source| network.netlink.route_for(RouteQuery { source, ..query }).ok();
    if let Some(route) = options.source.and_then(|source| from(Some(source))) {
        return Some(route);
    }
    // A source that is not this host's has no route of its own, and can still be written into
    // frames.
    let first = from(None)?;
    let second = first.source.filter(|_| destination.is_ipv4()).and_then(|ip| from(Some(ip)));
    Some(KernelRoute { source: first.source, ..second.unwrap_or(first) })
}

/// The route, and whether it differs from what the table alone would choose.
fn find_route(
    network: &Network,
    destination: SocketAddr,
    named: Option<&Device>,
    options: &PathOptions,
) -> Result<(KernelRoute, bool)> {
    let ip = destination.ip();
    let no_route = |through: String| {
        Error::new(format!("there is no route to {ip}{through}"))
            .remedy("add one (ip route add), or give both --iface and --dst-mac")
    };
    let unforced = look_up(network, destination, None, options);
    let Some(device) = named else {
        return unforced.map(|route| (route, false)).ok_or_else(|| no_route(String::new()));
    };
    let index = device.link.index;
    if let Some(route) = unforced.filter(|route| route.device == index) {
        return Ok((route, false));
    }
    // Given a device, the kernel treats any IPv4 address as on-link. That answer is used only if
    // the destination also has an ordinary route.
    let forced =
        look_up(network, destination, Some(index), options).filter(|route| route.device == index);
    let on_link =
        KernelRoute { device: index, source: None, gateway: None, is_broadcast: false, mtu: None };
    match forced {
        Some(route) if unforced.is_some() || ip.is_multicast() || route.is_broadcast => {
            Ok((route, true))
        }
        _ if options.destination_mac.is_some() => Ok((on_link, true)),
        _ => Err(no_route(format!(" through {}", device.name()))),
    }
}

fn own_address(network: &Network, device: &Device, like: IpAddr) -> Result<Option<IpAddr>> {
    let addresses = network.netlink.addresses(device.link.index)?;
    Ok(addresses.into_iter().find(|address| address.is_ipv4() == like.is_ipv4()))
}

pub(super) fn is_link_local(ip: &IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

fn resolve_neighbour(
    network: &Network,
    device: &Device,
    hop: IpAddr,
    destination: SocketAddr,
) -> Result<Mac> {
    let index = device.link.index;
    if let Some(mac) = network.netlink.neighbour(index, hop)? {
        return Ok(mac);
    }
    // Soliciting by netlink needs CAP_NET_ADMIN, and for IPv6 a link-local source address.
    // Otherwise a TCP connection attempt triggers resolution without sending a test packet.
    let can_ask = hop.is_ipv4() || network.netlink.addresses(index)?.iter().any(is_link_local);
    let is_asked = can_ask && network.netlink.solicit_neighbour(index, hop).is_ok();
    let connect = || {
        let domain = Domain::for_address(destination);
        let socket = Socket::new(domain, Type::STREAM.nonblocking(), None).context("socket")?;
        let _ = socket.bind_device(Some(device.name().as_bytes()));
        let _ = socket.connect(&destination.into());
        Ok(socket)
    };
    let _attempt = if is_asked { None } else { Some(network.enter(connect)?) };
    let resolved =
        network.cancel.wait_for(NEIGHBOUR_TIMEOUT, || network.netlink.neighbour(index, hop))?;
    resolved.ok_or_else(|| silent_neighbour("next hop", hop, device.name()))
}

pub(super) fn silent_neighbour(what: &str, ip: IpAddr, iface: &str) -> Error {
    let protocol = if ip.is_ipv4() { "ARP" } else { "neighbour discovery" };
    Error::new(format!("the {what} {ip} does not answer {protocol} on {iface}"))
        .remedy("check that it is up and the address right, or give its MAC address with --dst-mac")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::described;

    #[test]
    fn only_a_learning_switch_is_said_to_discard_the_frames() {
        let message = |device: &Device| no_destination(device, &[], 1).message;
        let vf = Device { is_vf: true, ..described::device("mlx5_core") };
        for device in ["ena", "gve", "hv_netvsc", "iavf"].map(described::device).iter().chain([&vf])
        {
            assert!(message(device).contains("may route the frames by that IP address"));
        }
        assert!(message(&described::device("mlx5_core")).ends_with("for the switch to discard"));
    }
}
