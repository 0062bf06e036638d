//! Addresses, routes and neighbours.

use std::net::{IpAddr, SocketAddr};

use libc::{
    IFA_ADDRESS, IFA_LOCAL, NDA_DST, NDA_LLADDR, RTA_DST, RTA_GATEWAY, RTA_METRICS, RTA_OIF,
    RTA_PREFSRC, RTA_SRC, RTM_GETADDR, RTM_GETNEIGH, RTM_GETROUTE, RTM_NEWADDR, RTM_NEWNEIGH,
};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP};

use super::{Attributes, Body, Netlink, field};
use crate::packet::mac::Mac;
use crate::sys::{CallError, CallResult, Errno};

const ADDRESS_HEADER_LEN: usize = 8;
const ROUTE_HEADER_LEN: usize = 12;
const NEIGHBOUR_HEADER_LEN: usize = 12;
/// A gateway of the other IP version.
const RTA_VIA: u16 = 18;
const RTA_IP_PROTO: u16 = 27;
const RTA_SPORT: u16 = 28;
const RTA_DPORT: u16 = 29;
const RTAX_MTU: u16 = 2;

/// What routing rules can select a UDP packet by.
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
pub struct Route {
    pub device: u32,
    pub source: Option<IpAddr>,
    pub gateway: Option<IpAddr>,
    pub is_broadcast: bool,
    /// The route's own, or the one that a router has reported for this destination.
    pub mtu: Option<u32>,
}

/// What waits in a device's root qdisc and what that has dropped, its children included.
#[derive(Debug, Clone, Copy, Default)]
pub struct QdiscStatistics {
    pub drops: u32,
    pub queued: u32,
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

/// `struct ndmsg`
fn neighbour_header(device: u32, of: IpAddr, state: u16, flags: u8) -> Body {
    Body::new(
        &[&[family(of), 0, 0, 0][..], &device.to_ne_bytes(), &state.to_ne_bytes(), &[flags, 0]]
            .concat(),
    )
}

impl Netlink {
    /// The route that such a packet would take.
    pub fn route_for(&self, query: RouteQuery) -> CallResult<Route> {
        const CALL: &str = "RTM_GETROUTE";
        let address = octets(query.destination.ip());
        let bits = 8 * address.len() as u8;
        let source_bits = if query.source.is_some() { bits } else { 0 };
        let mut header = [0; ROUTE_HEADER_LEN];
        header[..4].copy_from_slice(&[
            family(query.destination.ip()),
            bits,
            source_bits,
            query.tos,
        ]);
        let mut body = Body::new(&header)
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
        let route = replies.first().and_then(|reply| {
            let (kind, attributes) = (*reply.get(7)?, Attributes::after(ROUTE_HEADER_LEN, reply));
            let gateway =
                attributes.bytes(RTA_GATEWAY).or_else(|| attributes.bytes(RTA_VIA)?.get(2..));
            Some(Route {
                device: attributes.u32(RTA_OIF).filter(|_| kind != libc::RTN_UNREACHABLE)?,
                source: attributes.bytes(RTA_PREFSRC).and_then(ip),
                gateway: gateway.and_then(ip),
                is_broadcast: kind == libc::RTN_BROADCAST,
                mtu: attributes.nested(RTA_METRICS).u32(RTAX_MTU),
            })
        });
        route.ok_or(CallError { call: CALL, errno: Errno::NETUNREACH })
    }

    pub fn addresses(&self, device: u32) -> CallResult<Vec<IpAddr>> {
        let body = Body::new(&[0; ADDRESS_HEADER_LEN]);
        let replies = self.request("RTM_GETADDR", RTM_GETADDR, NLM_F_DUMP, body)?;
        let ours = replies.iter().filter(|reply| field(reply, 4) == Some(device));
        let attributes = ours.map(|reply| Attributes::after(ADDRESS_HEADER_LEN, reply));
        Ok(attributes
            .filter_map(|all| ip(all.bytes(IFA_LOCAL).or(all.bytes(IFA_ADDRESS))?))
            .collect())
    }

    pub fn add_address(&self, device: u32, address: IpAddr, prefix_len: u8) -> CallResult<()> {
        let flags = libc::IFA_F_NODAD as u8;
        let header = [[family(address), prefix_len, flags, 0], device.to_ne_bytes()];
        let body = Body::new(header.as_flattened()).with(IFA_LOCAL, octets(address));
        self.request("RTM_NEWADDR", RTM_NEWADDR, NLM_F_CREATE, body).map(drop)
    }

    /// The MAC address of a resolved neighbour.
    pub fn neighbour(&self, device: u32, address: IpAddr) -> CallResult<Option<Mac>> {
        let body = neighbour_header(0, address, 0, 0);
        let replies = self.request("RTM_GETNEIGH", RTM_GETNEIGH, NLM_F_DUMP, body)?;
        let ours = replies.iter().filter(|reply| field(reply, 4) == Some(device));
        let mut attributes = ours.map(|reply| Attributes::after(NEIGHBOUR_HEADER_LEN, reply));
        let entry = attributes.find(|all| all.bytes(NDA_DST).and_then(ip) == Some(address));
        Ok(entry.and_then(|all| all.array(NDA_LLADDR)).map(Mac))
    }

    /// Has the kernel resolve a neighbour as if a packet were waiting for it.
    pub fn solicit_neighbour(&self, device: u32, address: IpAddr) -> CallResult<()> {
        let body =
            neighbour_header(device, address, 0, libc::NTF_USE).with(NDA_DST, octets(address));
        self.request("RTM_NEWNEIGH", RTM_NEWNEIGH, NLM_F_CREATE, body).map(drop)
    }

    pub fn add_neighbour(&self, device: u32, address: IpAddr, mac: Mac) -> CallResult<()> {
        let header = neighbour_header(device, address, libc::NUD_PERMANENT, 0);
        let body = header.with(NDA_DST, octets(address)).with(NDA_LLADDR, mac.0);
        self.request("RTM_NEWNEIGH", RTM_NEWNEIGH, NLM_F_CREATE, body).map(drop)
    }

    pub fn qdisc_statistics(&self, device: u32) -> CallResult<QdiscStatistics> {
        // Offsets in `struct tc_stats`.
        const DROPS: usize = 12;
        const QLEN: usize = 28;
        const HEADER_LEN: usize = 20;
        const TC_H_ROOT: u32 = u32::MAX;
        let replies = self.request(
            "RTM_GETQDISC",
            libc::RTM_GETQDISC,
            NLM_F_DUMP,
            Body::new(&[0; HEADER_LEN]),
        )?;
        let root = replies
            .iter()
            .find(|reply| [field(reply, 4), field(reply, 12)] == [Some(device), Some(TC_H_ROOT)]);
        let statistics =
            root.and_then(|reply| Attributes::after(HEADER_LEN, reply).bytes(libc::TCA_STATS));
        let read = |offset| statistics.and_then(|all| field(all, offset)).unwrap_or(0);
        Ok(QdiscStatistics { drops: read(DROPS), queued: read(QLEN) })
    }
}
