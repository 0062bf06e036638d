//! The tables of nftables.

use netlink_packet_core::NLM_F_DUMP;

use super::{Attributes, Body, Netlink};

const HEADER_LEN: usize = 4;
const GET_TABLE: u16 = (libc::NFNL_SUBSYS_NFTABLES << 8 | libc::NFT_MSG_GETTABLE) as u16;
const TABLE_NAME: u16 = 1;

/// `None` without CAP_NET_ADMIN. Asking makes the kernel load nf_tables, if it has not.
pub fn table_names() -> Option<Vec<String>> {
    let netlink = Netlink::open(libc::NETLINK_NETFILTER).ok()?;
    let every_family = Body::new(&[0; HEADER_LEN]);
    let replies = netlink.request("NFT_MSG_GETTABLE", GET_TABLE, NLM_F_DUMP, every_family).ok()?;
    replies.iter().map(|reply| Attributes::after(HEADER_LEN, reply).text(TABLE_NAME)).collect()
}
