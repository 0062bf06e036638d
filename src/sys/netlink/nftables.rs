//! The tables of nftables.

use bytemuck::{Pod, Zeroable};
use netlink_packet_core::NLM_F_DUMP;

use super::{Attributes, Body, Netlink};

const GET_TABLE: u16 = (libc::NFNL_SUBSYS_NFTABLES << 8 | libc::NFT_MSG_GETTABLE) as u16;
const NFTA_TABLE_NAME: u16 = 1;

/// `struct nfgenmsg`
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
struct NfGenMsg {
    nfgen_family: u8,
    version: u8,
    res_id: u16,
}

/// `None` without CAP_NET_ADMIN. The request makes the kernel load nf_tables.
pub fn table_names() -> Option<Vec<String>> {
    let netlink = Netlink::open(libc::NETLINK_NETFILTER).ok()?;
    let every_family = Body::new(NfGenMsg::default());
    let replies = netlink.request("NFT_MSG_GETTABLE", GET_TABLE, NLM_F_DUMP, every_family).ok()?;
    replies.iter().map(|reply| Attributes::after::<NfGenMsg>(reply).text(NFTA_TABLE_NAME)).collect()
}
