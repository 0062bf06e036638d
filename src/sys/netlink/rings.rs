//! The receive buffer settings that only ethtool's netlink family has (Linux 5.17).

use netlink_packet_core::NLA_F_NESTED;

use super::generic::Family;
use super::{Attributes, Body};

const ETHTOOL_MSG_RINGS_GET: u8 = 15;
const ETHTOOL_A_HEADER_DEV_INDEX: u16 = 1;
const ETHTOOL_A_RINGS_HEADER: u16 = 1;
const ETHTOOL_A_RINGS_RX_BUF_LEN: u16 = 10;
const ETHTOOL_A_RINGS_TCP_DATA_SPLIT: u16 = 11;
const ETHTOOL_TCP_DATA_SPLIT_ENABLED: u8 = 2;

#[derive(Debug, Clone, Copy, Default)]
pub struct RxBuffers {
    pub len: Option<u32>,
    pub splits_headers: bool,
}

pub struct Rings(Family);

impl Rings {
    pub fn open() -> Option<Self> {
        Family::open("ethtool").map(Self)
    }

    pub fn rx_buffers(&self, device: u32) -> Option<RxBuffers> {
        let header = Body::default().with(ETHTOOL_A_HEADER_DEV_INDEX, device.to_ne_bytes());
        let request = Body::default().with(ETHTOOL_A_RINGS_HEADER | NLA_F_NESTED, header);
        let replies = self.0.request(ETHTOOL_MSG_RINGS_GET, 0, request);
        let attributes = Attributes(replies.first()?);
        Some(RxBuffers {
            len: attributes.u32(ETHTOOL_A_RINGS_RX_BUF_LEN),
            splits_headers: attributes.array(ETHTOOL_A_RINGS_TCP_DATA_SPLIT)
                == Some([ETHTOOL_TCP_DATA_SPLIT_ENABLED]),
        })
    }
}
