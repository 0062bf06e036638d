//! Network devices.

use std::os::fd::{AsRawFd, BorrowedFd};

use bytemuck::{Pod, Zeroable};
use libc::{
    IFLA_ADDRESS, IFLA_ALT_IFNAME, IFLA_CARRIER_CHANGES, IFLA_IFNAME, IFLA_INFO_DATA,
    IFLA_INFO_KIND, IFLA_INFO_SLAVE_DATA, IFLA_INFO_SLAVE_KIND, IFLA_LINK, IFLA_LINK_NETNSID,
    IFLA_LINKINFO, IFLA_MASTER, IFLA_MAX_MTU, IFLA_MTU, IFLA_NET_NS_FD, IFLA_NUM_RX_QUEUES,
    IFLA_NUM_TX_QUEUES, IFLA_PROP_LIST, IFLA_QDISC, IFLA_STATS64, IFLA_XDP, RTM_GETLINK,
    RTM_NEWLINK,
};
use linux_raw_sys::netlink as uapi;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL};

use super::{Attributes, Body, Netlink, text};
use crate::packet::mac::Mac;
use crate::sys::{CallResult, Errno, read_prefix};

const IFLA_XDP_ATTACHED: u16 = uapi::IFLA_XDP_ATTACHED as u16;
const IFLA_XDP_PROG_ID: u16 = uapi::IFLA_XDP_PROG_ID as u16;
const IFLA_VLAN_ID: u16 = uapi::IFLA_VLAN_ID as u16;
const IFLA_BOND_ACTIVE_SLAVE: u16 = uapi::IFLA_BOND_ACTIVE_SLAVE as u16;
const IFLA_BOND_SLAVE_STATE: u16 = uapi::IFLA_BOND_SLAVE_STATE as u16;
const XDP_ATTACHED_DRV: u8 = uapi::XDP_ATTACHED_DRV as u8;
const BOND_STATE_BACKUP: u8 = 1;
const VETH_INFO_PEER: u16 = 1;

/// `struct ifinfomsg`
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
struct IfInfoMsg {
    family: u8,
    padding: u8,
    hardware_type: u16,
    index: u32,
    flags: i32,
    change: i32,
}

/// The start of `struct rtnl_link_stats64`, which every kernel has.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
pub struct LinkCounters {
    pub rx_packets: u64,
    pub tx_packets: u64,
    bytes_and_errors: [u64; 4],
    pub rx_dropped: u64,
    pub tx_dropped: u64,
    multicast_to_length_errors: [u64; 3],
    pub rx_over_errors: u64,
    crc_and_frame_errors: [u64; 2],
    pub rx_fifo_errors: u64,
    pub rx_missed_errors: u64,
}

/// A snapshot of a network device.
#[derive(Debug, Clone, Default)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub altnames: Vec<String>,
    /// A software device's kind: `veth`, `bond`, `vlan`, `bridge`...
    pub kind: Option<String>,
    /// `None` unless the device is Ethernet.
    pub mac: Option<Mac>,
    pub mtu: u32,
    pub max_mtu: Option<u32>,
    pub is_up: bool,
    pub has_carrier: bool,
    pub is_loopback: bool,
    pub resolves_neighbours: bool,
    pub carrier_changes: u32,
    /// The number of queues allocated, which may be more than are in use.
    pub rx_queues: u32,
    pub tx_queues: u32,
    pub qdisc: Option<String>,
    pub master: Option<u32>,
    /// The lower device, if it is in this namespace.
    pub parent: Option<u32>,
    pub vlan_id: Option<u16>,
    pub active_member: Option<u32>,
    /// A member of a bond that the bond is not using.
    pub is_standby: bool,
    pub xdp: Option<AttachedProgram>,
    pub counters: LinkCounters,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AttachedProgram {
    pub id: u32,
    pub is_native: bool,
}

impl Link {
    pub fn is_kind(&self, kind: &str) -> bool {
        self.kind.as_deref() == Some(kind)
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.name == name || self.altnames.iter().any(|altname| altname == name)
    }

    /// Whether the device is `lo` or a veth. No NIC is below those, so their carrier state and
    /// counters are always current.
    pub fn is_virtual(&self) -> bool {
        self.is_loopback || self.is_kind("veth")
    }

    fn parse(reply: &[u8]) -> Option<Self> {
        let (header, attributes) = Attributes::with_header::<IfInfoMsg>(reply)?;
        let is_ethernet = header.hardware_type == libc::ARPHRD_ETHER;
        let has_flag = |flag| header.flags & flag != 0;
        let info = attributes.nested(IFLA_LINKINFO);
        let kind = info.text(IFLA_INFO_KIND);
        let data_of =
            |wanted| (kind.as_deref() == Some(wanted)).then(|| info.nested(IFLA_INFO_DATA));
        let xdp = attributes.nested(IFLA_XDP);
        Some(Self {
            index: header.index,
            name: attributes.text(IFLA_IFNAME)?,
            altnames: attributes.nested(IFLA_PROP_LIST).all(IFLA_ALT_IFNAME).map(text).collect(),
            mac: attributes.array(IFLA_ADDRESS).map(Mac).filter(|_| is_ethernet),
            mtu: attributes.u32(IFLA_MTU)?,
            max_mtu: attributes.u32(IFLA_MAX_MTU),
            is_up: has_flag(libc::IFF_UP),
            // IFF_RUNNING is set a little after the carrier, once the qdisc is active.
            has_carrier: has_flag(libc::IFF_LOWER_UP) && has_flag(libc::IFF_RUNNING),
            is_loopback: has_flag(libc::IFF_LOOPBACK),
            resolves_neighbours: is_ethernet && !has_flag(libc::IFF_NOARP),
            carrier_changes: attributes.u32(IFLA_CARRIER_CHANGES).unwrap_or(0),
            rx_queues: attributes.u32(IFLA_NUM_RX_QUEUES).unwrap_or(1),
            tx_queues: attributes.u32(IFLA_NUM_TX_QUEUES).unwrap_or(1),
            qdisc: attributes.text(IFLA_QDISC),
            master: attributes.u32(IFLA_MASTER),
            parent: attributes
                .u32(IFLA_LINK)
                .filter(|_| attributes.bytes(IFLA_LINK_NETNSID).is_none()),
            vlan_id: data_of("vlan")
                .and_then(|data| data.array(IFLA_VLAN_ID))
                .map(u16::from_ne_bytes),
            active_member: data_of("bond").and_then(|data| data.u32(IFLA_BOND_ACTIVE_SLAVE)),
            is_standby: info.text(IFLA_INFO_SLAVE_KIND).is_some_and(|kind| kind == "bond")
                && info.nested(IFLA_INFO_SLAVE_DATA).array(IFLA_BOND_SLAVE_STATE)
                    == Some([BOND_STATE_BACKUP]),
            xdp: xdp.u32(IFLA_XDP_PROG_ID).map(|id| AttachedProgram {
                id,
                is_native: xdp.array(IFLA_XDP_ATTACHED) == Some([XDP_ATTACHED_DRV]),
            }),
            counters: read_prefix(attributes.bytes(IFLA_STATS64)?)?,
            kind,
        })
    }
}

/// A request about the device `index` that switches `flags` on.
fn header(index: u32, flags: i32) -> Body {
    Body::new(IfInfoMsg { index, flags, change: flags, ..IfInfoMsg::default() })
}

impl Netlink {
    pub fn links(&self) -> CallResult<Vec<Link>> {
        let replies = self.request("RTM_GETLINK", RTM_GETLINK, NLM_F_DUMP, header(0, 0))?;
        Ok(replies.iter().filter_map(|reply| Link::parse(reply)).collect())
    }

    /// `None` once the device is gone.
    pub fn link(&self, index: u32) -> CallResult<Option<Link>> {
        match self.request("RTM_GETLINK", RTM_GETLINK, 0, header(index, 0)) {
            Err(error) if error.errno == Errno::NODEV => Ok(None),
            replies => Ok(replies?.first().and_then(|reply| Link::parse(reply))),
        }
    }

    pub fn set_up(&self, index: u32) -> CallResult<()> {
        self.request("RTM_NEWLINK", RTM_NEWLINK, 0, header(index, libc::IFF_UP)).map(drop)
    }

    pub fn set_master(&self, index: u32, master: u32) -> CallResult<()> {
        let body = header(index, 0).with(IFLA_MASTER, master.to_ne_bytes());
        self.request("RTM_NEWLINK", RTM_NEWLINK, 0, body).map(drop)
    }

    /// Makes a bridge that is up.
    pub fn add_bridge(&self, name: &str) -> CallResult<()> {
        let info = Body::default().with_text(IFLA_INFO_KIND, "bridge");
        let body = header(0, libc::IFF_UP).with_text(IFLA_IFNAME, name).with(IFLA_LINKINFO, info);
        self.request("creating a bridge", RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, body).map(drop)
    }

    /// Makes a pair of devices: the first of `names` here, and the second in the namespace `far`.
    pub fn add_veth(
        &self,
        names: [&str; 2],
        far: BorrowedFd<'_>,
        queues: u32,
        mtu: u32,
    ) -> CallResult<()> {
        let end = |name| {
            header(0, 0)
                .with_text(IFLA_IFNAME, name)
                .with(IFLA_MTU, mtu.to_ne_bytes())
                .with(IFLA_NUM_RX_QUEUES, queues.to_ne_bytes())
                .with(IFLA_NUM_TX_QUEUES, queues.to_ne_bytes())
        };
        let peer = end(names[1]).with(IFLA_NET_NS_FD, far.as_raw_fd().to_ne_bytes());
        let data = Body::default().with(VETH_INFO_PEER, peer);
        let info = Body::default().with_text(IFLA_INFO_KIND, "veth").with(IFLA_INFO_DATA, data);
        let body = end(names[0]).with(IFLA_LINKINFO, info);
        self.request("creating a veth pair", RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, body).map(drop)
    }
}
