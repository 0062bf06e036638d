//! Addresses, routes and neighbours.

use std::net::{IpAddr, SocketAddr};

use bytemuck::{Pod, Zeroable};
use libc::{
    IFA_ADDRESS, IFA_LOCAL, NDA_DST, NDA_LLADDR, RTA_DST, RTA_GATEWAY, RTA_METRICS, RTA_OIF,
    RTA_PREFSRC, RTA_SRC, RTM_GETADDR, RTM_GETNEIGH, RTM_GETROUTE, RTM_NEWADDR, RTM_NEWNEIGH,
};
use linux_raw_sys::netlink::{self as uapi, rtattr_type_t};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP};

use super::{Attributes, Body, Netlink};
use crate::packet::mac::Mac;
use crate::sys::{CallError, CallResult, Errno};

/// A gateway of the other IP version: a `struct rtvia`.
const RTA_VIA: u16 = rtattr_type_t::RTA_VIA as u16;
const RTA_IP_PROTO: u16 = rtattr_type_t::RTA_IP_PROTO as u16;
const RTA_SPORT: u16 = rtattr_type_t::RTA_SPORT as u16;
const RTA_DPORT: u16 = rtattr_type_t::RTA_DPORT as u16;
const RTAX_MTU: u16 = uapi::RTAX_MTU as u16;

/// `struct rtmsg`
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
struct RtMsg {
    rtm_family: u8,
    rtm_dst_len: u8,
    rtm_src_len: u8,
    rtm_tos: u8,
    rtm_table: u8,
    rtm_protocol: u8,
    rtm_scope: u8,
    rtm_type: u8,
    rtm_flags: u32,
}

/// `struct ifaddrmsg`
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
struct IfAddrMsg {
    ifa_family: u8,
    ifa_prefixlen: u8,
    ifa_flags: u8,
    ifa_scope: u8,
    ifa_index: u32,
}

/// `struct ndmsg`
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
struct NdMsg {
    ndm_family: u8,
    padding: [u8; 3],
    ndm_ifindex: u32,
    ndm_state: u16,
    ndm_flags: u8,
    ndm_type: u8,
}

/// The fields of a UDP packet that routing rules can match.
#[derive(Debug, Clone, Copy)]
pub struct RouteQuery {
    pub destination: SocketAddr,
    /// The kernel refuses an IPv4 address that is not this host's.
    pub source: Option<IpAddr>,
    /// 0 if it is not known.
    pub source_port: u16,
    pub device: Option<u32>,
    pub tos: u8,
}

#[derive(Debug, Clone, Copy)]
pub struct KernelRoute {
    pub device: u32,
    pub source: Option<IpAddr>,
    pub gateway: Option<IpAddr>,
    pub is_broadcast: bool,
    /// The route's MTU, or the path MTU that a router has reported for this destination.
    pub mtu: Option<u32>,
}

fn family(ip: IpAddr) -> u8 {
    (if ip.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 }) as u8
}

fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

fn ip(octets: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(octets).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from)).ok()
}

fn neighbour_entry(ndm_family: u8, ndm_ifindex: u32, ndm_state: u16, ndm_flags: u8) -> Body {
    Body::new(NdMsg { ndm_family, ndm_ifindex, ndm_state, ndm_flags, ..NdMsg::default() })
}

/// `None` for an unreachable route.
fn parse_route(reply: &[u8]) -> Option<KernelRoute> {
    let (header, attributes) = Attributes::with_header::<RtMsg>(reply)?;
    if header.rtm_type == libc::RTN_UNREACHABLE {
        return None;
    }
    let via = || attributes.bytes(RTA_VIA)?.get(size_of::<libc::sa_family_t>()..);
    Some(KernelRoute {
        device: attributes.u32(RTA_OIF)?,
        source: attributes.bytes(RTA_PREFSRC).and_then(ip),
        gateway: attributes.bytes(RTA_GATEWAY).or_else(via).and_then(ip),
        is_broadcast: header.rtm_type == libc::RTN_BROADCAST,
        mtu: attributes.nested(RTA_METRICS).u32(RTAX_MTU),
    })
}

impl Netlink {
    /// The route that such a packet would take.
    pub fn route_for(&self, query: RouteQuery) -> CallResult<KernelRoute> {
        const CALL: &str = "RTM_GETROUTE";
        let address = octets(query.destination.ip());
        let bits = 8 * address.len() as u8;
        let header = RtMsg {
            rtm_family: family(query.destination.ip()),
            rtm_dst_len: bits,
            rtm_src_len: if query.source.is_some() { bits } else { 0 },
            rtm_tos: query.tos,
            ..RtMsg::default()
        };
        let mut body = Body::new(header)
            .with(RTA_DST, address)
            .with(RTA_IP_PROTO, [libc::IPPROTO_UDP as u8])
            .with(RTA_SPORT, query.source_port.to_be_bytes())
            .with(RTA_DPORT, query.destination.port().to_be_bytes());
        if let Some(source) = query.source {
            body = body.with(RTA_SRC, octets(source));
        }
        if let Some(device) = query.device {
            body = body.with(RTA_OIF, device.to_ne_bytes());
        }
        let replies = self.request(CALL, RTM_GETROUTE, 0, body)?;
        let route = replies.first().and_then(|reply| parse_route(reply));
        route.ok_or(CallError { call: CALL, errno: Errno::NETUNREACH })
    }

    pub fn addresses(&self, device: u32) -> CallResult<Vec<IpAddr>> {
        let body = Body::new(IfAddrMsg::default());
        let replies = self.request("RTM_GETADDR", RTM_GETADDR, NLM_F_DUMP, body)?;
        let addresses = replies.iter().filter_map(|reply| {
            let (header, attributes) = Attributes::with_header::<IfAddrMsg>(reply)?;
            let address = attributes.bytes(IFA_LOCAL).or(attributes.bytes(IFA_ADDRESS));
            ip(address.filter(|_| header.ifa_index == device)?)
        });
        Ok(addresses.collect())
    }

    pub fn add_address(&self, device: u32, address: IpAddr, prefix_len: u8) -> CallResult<()> {
        let header = IfAddrMsg {
            ifa_family: family(address),
            ifa_prefixlen: prefix_len,
            ifa_flags: libc::IFA_F_NODAD as u8,
            ifa_scope: libc::RT_SCOPE_UNIVERSE,
            ifa_index: device,
        };
        let body = Body::new(header).with(IFA_LOCAL, octets(address));
        self.request("RTM_NEWADDR", RTM_NEWADDR, NLM_F_CREATE, body).map(drop)
    }

    /// The MAC address of a resolved neighbour.
    pub fn neighbour(&self, device: u32, address: IpAddr) -> CallResult<Option<Mac>> {
        let body = Body::new(NdMsg { ndm_family: family(address), ..NdMsg::default() });
        let replies = self.request("RTM_GETNEIGH", RTM_GETNEIGH, NLM_F_DUMP, body)?;
        let mut entries = replies.iter().filter_map(|reply| Attributes::with_header(reply));
        let found = entries.find(|(header, attributes): &(NdMsg, _)| {
            header.ndm_ifindex == device && attributes.bytes(NDA_DST).and_then(ip) == Some(address)
        });
        Ok(found.and_then(|(_, attributes)| attributes.array(NDA_LLADDR)).map(Mac))
    }

    /// Makes the kernel resolve a neighbour, as if a packet were waiting for it.
    pub fn solicit_neighbour(&self, device: u32, address: IpAddr) -> CallResult<()> {
        let entry = neighbour_entry(family(address), device, libc::NUD_NONE, libc::NTF_USE);
        self.new_neighbour(entry.with(NDA_DST, octets(address)))
    }

    pub fn add_neighbour(&self, device: u32, address: IpAddr, mac: Mac) -> CallResult<()> {
        let entry = neighbour_entry(family(address), device, libc::NUD_PERMANENT, 0);
        self.new_neighbour(entry.with(NDA_DST, octets(address)).with(NDA_LLADDR, mac.0))
    }

    /// Tells the bridge that `port` belongs to that `mac` is behind it.
    pub fn add_bridge_entry(&self, port: u32, mac: Mac) -> CallResult<()> {
        let entry = neighbour_entry(libc::AF_BRIDGE as u8, port, libc::NUD_NOARP, libc::NTF_MASTER);
        self.new_neighbour(entry.with(NDA_LLADDR, mac.0))
    }

    fn new_neighbour(&self, entry: Body) -> CallResult<()> {
        self.request("RTM_NEWNEIGH", RTM_NEWNEIGH, NLM_F_CREATE, entry).map(drop)
    }

    pub fn add_default_route(&self, gateway: IpAddr) -> CallResult<()> {
        let header = RtMsg {
            rtm_family: family(gateway),
            rtm_table: libc::RT_TABLE_MAIN,
            rtm_protocol: libc::RTPROT_STATIC,
            rtm_type: libc::RTN_UNICAST,
            ..RtMsg::default()
        };
        let body = Body::new(header).with(RTA_GATEWAY, octets(gateway));
        self.request("RTM_NEWROUTE", libc::RTM_NEWROUTE, NLM_F_CREATE, body).map(drop)
    }
}
