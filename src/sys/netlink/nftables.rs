//! The tables and chains of nftables. Each request needs CAP_NET_ADMIN, and makes the kernel load
//! nf_tables.

use netlink_packet_core::NLM_F_DUMP;

use super::{Attributes, Body, Netlink};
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

/// A `struct nfgenmsg` for every family. Its first byte would name one.
const EVERY_FAMILY: [u8; 4] = [0; 4];

fn request(message: i32, flags: u16, body: Body) -> CallResult<Vec<Vec<u8>>> {
    let kind = (libc::NFNL_SUBSYS_NFTABLES << 8 | message) as u16;
    Netlink::open(libc::NETLINK_NETFILTER)?.request("nftables", kind, flags, body)
}

/// A reply's family and attributes.
fn parse(reply: &[u8]) -> Option<(u8, Attributes<'_>)> {
    Attributes::with_header::<[u8; 4]>(reply).map(|([family, ..], attributes)| (family, attributes))
}

pub fn table_names() -> Option<Vec<String>> {
    let replies = request(libc::NFT_MSG_GETTABLE, NLM_F_DUMP, Body::new(EVERY_FAMILY)).ok()?;
    replies.iter().map(|reply| parse(reply)?.1.text(NFTA_TABLE_NAME)).collect()
}

/// A number that starts at 1, and rises with each change of the rules.
pub fn generation() -> Option<u32> {
    let replies = request(libc::NFT_MSG_GETGEN, 0, Body::new(EVERY_FAMILY)).ok()?;
    parse(replies.first()?)?.1.array(NFTA_GEN_ID).map(u32::from_be_bytes)
}

/// The `NF_INET_*` hooks that have a chain with a rule, or with the policy `drop`.
pub fn filtering_hooks() -> CallResult<Vec<i32>> {
    let chains = request(libc::NFT_MSG_GETCHAIN, NLM_F_DUMP, Body::new(EVERY_FAMILY))?;
    Ok(chains.iter().filter_map(|chain| filtering_hook(chain)).collect())
}

fn filtering_hook(chain: &[u8]) -> Option<i32> {
    let (family, attributes) = parse(chain)?;
    let hook = attributes.nested(NFTA_CHAIN_HOOK).array(NFTA_HOOK_HOOKNUM)?;
    let hook = match (family.into(), i32::from_be_bytes(hook)) {
        (libc::NFPROTO_ARP, _) => return None,
        (libc::NFPROTO_NETDEV, libc::NF_NETDEV_INGRESS) | (_, libc::NF_INET_INGRESS) => {
            libc::NF_INET_PRE_ROUTING
        }
        (libc::NFPROTO_NETDEV, _) => libc::NF_INET_POST_ROUTING,
        (_, hook) => hook,
    };
    let its_rules = Body::new([family, 0, 0, 0])
        .with(NFTA_RULE_TABLE, attributes.bytes(NFTA_CHAIN_TABLE)?)
        .with(NFTA_RULE_CHAIN, attributes.bytes(NFTA_CHAIN_NAME)?);
    let filters = attributes.array(NFTA_CHAIN_POLICY) == Some(libc::NF_DROP.to_be_bytes())
        || !request(libc::NFT_MSG_GETRULE, NLM_F_DUMP, its_rules).is_ok_and(|all| all.is_empty());
    filters.then_some(hook)
}
