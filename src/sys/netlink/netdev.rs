//! The `netdev` generic netlink family: a driver's XDP features (Linux 6.3) and NAPI threads (6.8).

use netlink_packet_core::NLM_F_DUMP;

use super::generic::Family;
use super::{Attributes, Body};

const NETDEV_CMD_DEV_GET: u8 = 1;
const NETDEV_CMD_NAPI_GET: u8 = 11;
/// NETDEV_A_DEV_IFINDEX and NETDEV_A_NAPI_IFINDEX, which are equal.
const NETDEV_A_IFINDEX: u16 = 1;
const NETDEV_A_DEV_XDP_FEATURES: u16 = 3;
const NETDEV_A_NAPI_PID: u16 = 4;
const NETDEV_XDP_ACT_BASIC: u64 = 1 << 0;
const NETDEV_XDP_ACT_XSK_ZEROCOPY: u64 = 1 << 3;

/// What a driver offers with its present settings.
#[derive(Debug, Clone, Copy)]
pub struct XdpFeatures {
    pub native: bool,
    pub zero_copy: bool,
}

impl XdpFeatures {
    /// From `enum netdev_xdp_act`.
    pub fn from_bits(bits: u64) -> Self {
        Self {
            native: bits & NETDEV_XDP_ACT_BASIC != 0,
            zero_copy: bits & NETDEV_XDP_ACT_XSK_ZEROCOPY != 0,
        }
    }
}

/// On a kernel without the family, no request has a reply.
pub struct Netdev(Option<Family>);

impl Netdev {
    pub fn open() -> Self {
        Self(Family::open("netdev"))
    }

    pub fn xdp_features(&self, device: u32) -> Option<XdpFeatures> {
        let replies = self.request(NETDEV_CMD_DEV_GET, 0, device);
        let bits = Attributes(replies.first()?).array(NETDEV_A_DEV_XDP_FEATURES)?;
        Some(XdpFeatures::from_bits(u64::from_ne_bytes(bits)))
    }

    /// The ids of the device's NAPI threads, oldest first.
    pub fn napi_threads(&self, device: u32) -> Vec<u32> {
        let replies = self.request(NETDEV_CMD_NAPI_GET, NLM_F_DUMP, device);
        let pid = |reply: &Vec<u8>| Attributes(reply).u32(NETDEV_A_NAPI_PID);
        let mut threads: Vec<u32> = replies.iter().filter_map(pid).collect();
        threads.sort_unstable();
        threads
    }

    fn request(&self, command: u8, flags: u16, device: u32) -> Vec<Vec<u8>> {
        let device = Body::default().with(NETDEV_A_IFINDEX, device.to_ne_bytes());
        self.0.as_ref().map(|family| family.request(command, flags, device)).unwrap_or_default()
    }
}
