//! The `netdev` generic netlink family: a driver's XDP features (Linux 6.3) and NAPI threads (6.8).

use netlink_packet_core::NLM_F_DUMP;

use super::{Attributes, Body, Netlink};

const HEADER_LEN: usize = 4;
const DEV_GET: u8 = 1;
const NAPI_GET: u8 = 11;
const IFINDEX: u16 = 1;
const XDP_FEATURES: u16 = 3;
const NAPI_PID: u16 = 4;

#[derive(Debug, Clone, Copy)]
pub struct XdpFeatures {
    pub native: bool,
    pub zero_copy: bool,
}

#[derive(Debug)]
pub struct Netdev {
    netlink: Netlink,
    family: u16,
}

impl Netdev {
    /// `None` on a kernel without the family.
    pub fn open() -> Option<Self> {
        let netlink = Netlink::open(libc::NETLINK_GENERIC).ok()?;
        let body = Body::new(&[libc::CTRL_CMD_GETFAMILY as u8, 1, 0, 0])
            .with_text(libc::CTRL_ATTR_FAMILY_NAME as u16, "netdev");
        let replies =
            netlink.request("CTRL_CMD_GETFAMILY", libc::GENL_ID_CTRL as u16, 0, body).ok()?;
        let id = Attributes::after(HEADER_LEN, replies.first()?)
            .array(libc::CTRL_ATTR_FAMILY_ID as u16)?;
        Some(Self { netlink, family: u16::from_ne_bytes(id) })
    }

    pub fn xdp_features(&self, device: u32) -> Option<XdpFeatures> {
        let replies = self.ask(DEV_GET, 0, device);
        let bits = u64::from_ne_bytes(
            Attributes::after(HEADER_LEN, replies.first()?).array(XDP_FEATURES)?,
        );
        Some(XdpFeatures { native: bits & 1 != 0, zero_copy: bits & 8 != 0 })
    }

    /// The ids of the device's NAPI threads, oldest first.
    pub fn napi_threads(&self, device: u32) -> Vec<u32> {
        let replies = self.ask(NAPI_GET, NLM_F_DUMP, device);
        let pid = |reply: &Vec<u8>| Attributes::after(HEADER_LEN, reply).u32(NAPI_PID);
        let mut threads: Vec<u32> = replies.iter().filter_map(pid).collect();
        threads.sort_unstable();
        threads
    }

    fn ask(&self, command: u8, flags: u16, device: u32) -> Vec<Vec<u8>> {
        let body = Body::new(&[command, 1, 0, 0]).with(IFINDEX, device.to_ne_bytes());
        self.netlink.request("netdev", self.family, flags, body).unwrap_or_default()
    }
}
