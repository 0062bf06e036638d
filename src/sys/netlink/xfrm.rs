//! IPsec's policies. The request needs CAP_NET_ADMIN, and makes the kernel load xfrm_user.

use netlink_packet_core::NLM_F_DUMP;

use super::{Body, Netlink};
use crate::sys::CallResult;

const XFRM_MSG_GETPOLICY: u16 = 21;
/// The offset of `dir` in `struct xfrm_userpolicy_info`.
const DIRECTION: usize = 160;
const XFRM_POLICY_IN: u8 = 0;
const XFRM_POLICY_OUT: u8 = 1;

/// The `NF_INET_*` hook beside which each policy for this host's own packets applies.
pub fn policy_hooks() -> CallResult<Vec<i32>> {
    let netlink = Netlink::open(libc::NETLINK_XFRM)?;
    let policies = netlink.request("IPsec", XFRM_MSG_GETPOLICY, NLM_F_DUMP, Body::default())?;
    let hooks = policies.iter().filter_map(|policy| match *policy.get(DIRECTION)? {
        XFRM_POLICY_IN => Some(libc::NF_INET_LOCAL_IN),
        XFRM_POLICY_OUT => Some(libc::NF_INET_LOCAL_OUT),
        _ => None,
    });
    Ok(hooks.collect())
}
