//! The tables and chains of nftables. Each request needs CAP_NET_ADMIN, and makes the kernel load
//! nf_tables.

use bytemuck::{Pod, Zeroable};
use netlink_packet_core::NLM_F_DUMP;

use super::{Attributes, Body, Netlink, read_prefix};
use crate::sys::CallResult;

const NFTA_TABLE_NAME: u16 = 1;
const NFTA_CHAIN_TABLE: u16 = 1;
const NFTA_CHAIN_NAME: u16 = 3;
const NFTA_CHAIN_HOOK: u16 = 4;
const NFTA_CHAIN_POLICY: u16 = 5;
const NFTA_HOOK_HOOKNUM: u16 = 1;
const NFTA_RULE_TABLE: u16 = 1;
const NFTA_RULE_CHAIN: u16 = 2;
const NFTA_GEN_ID: u16 = 1;

/// `struct nfgenmsg`
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
struct NfGenMsg {
    nfgen_family: u8,
    version: u8,
    res_id: u16,
}

fn request(message: i32, flags: u16, body: Body) -> CallResult<Vec<Vec<u8>>> {
    let kind = (libc::NFNL_SUBSYS_NFTABLES << 8 | message) as u16;
    Netlink::open(libc::NETLINK_NETFILTER)?.request("nftables", kind, flags, body)
}

fn every_family() -> Body {
    Body::new(NfGenMsg::default())
}

pub fn table_names() -> Option<Vec<String>> {
    let replies = request(libc::NFT_MSG_GETTABLE, NLM_F_DUMP, every_family()).ok()?;
    replies.iter().map(|reply| Attributes::after::<NfGenMsg>(reply).text(NFTA_TABLE_NAME)).collect()
}

/// A number that starts at 1, and rises with each change of the rules.
pub fn generation() -> Option<u32> {
    let replies = request(libc::NFT_MSG_GETGEN, 0, every_family()).ok()?;
    Attributes::after::<NfGenMsg>(replies.first()?).array(NFTA_GEN_ID).map(u32::from_be_bytes)
}

/// The `NF_INET_*` hooks that have a chain with a rule, or with the policy `drop`.
pub fn filtering_hooks() -> CallResult<Vec<i32>> {
    let chains = request(libc::NFT_MSG_GETCHAIN, NLM_F_DUMP, every_family())?;
    Ok(chains.iter().filter_map(|chain| filtering_hook(chain)).collect())
}

fn filtering_hook(chain: &[u8]) -> Option<i32> {
    let NfGenMsg { nfgen_family, .. } = read_prefix(chain)?;
    let attributes = Attributes::after::<NfGenMsg>(chain);
    let hook = attributes.nested(NFTA_CHAIN_HOOK).array(NFTA_HOOK_HOOKNUM)?;
    let hook = match (nfgen_family.into(), i32::from_be_bytes(hook)) {
        (libc::NFPROTO_ARP, _) => return None,
        (libc::NFPROTO_NETDEV, libc::NF_NETDEV_INGRESS) | (_, libc::NF_INET_INGRESS) => {
            libc::NF_INET_PRE_ROUTING
        }
        (libc::NFPROTO_NETDEV, _) => libc::NF_INET_POST_ROUTING,
        (_, hook) => hook,
    };
    let its_rules = Body::new(NfGenMsg { nfgen_family, ..NfGenMsg::default() })
        .with(NFTA_RULE_TABLE, attributes.bytes(NFTA_CHAIN_TABLE)?)
        .with(NFTA_RULE_CHAIN, attributes.bytes(NFTA_CHAIN_NAME)?);
    let filters = attributes.array(NFTA_CHAIN_POLICY) == Some(libc::NF_DROP.to_be_bytes())
        || !request(libc::NFT_MSG_GETRULE, NLM_F_DUMP, its_rules).is_ok_and(|all| all.is_empty());
    filters.then_some(hook)
}
