//! Which NUMA node memory comes from.
#![expect(unsafe_code, reason = "the memory policy calls")]

use std::ffi::c_ulong;
use std::ptr;

use super::checked;
use super::mapping::Mapping;

/// Makes this thread's future allocations, the kernel's included, come from `node` while it has
/// free memory. A container or a kernel without NUMA may refuse; [`node_of`] shows the outcome.
pub fn prefer(node: u32) {
    let mut mask: Vec<c_ulong> = vec![0; (node / c_ulong::BITS) as usize];
    mask.push(1 << (node % c_ulong::BITS));
    // `get_nodes` in mm/mempolicy.c reads one bit fewer than the count that it is given.
    let bits = mask.len() * c_ulong::BITS as usize + 1;
    // SAFETY: the call only reads the mask, which has that many bits.
    unsafe { libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_PREFERRED, mask.as_ptr(), bits) };
}

/// The node of the mapping's first page.
pub fn node_of(mapping: &Mapping) -> Option<u32> {
    const MPOL_F_NODE: c_ulong = 1 << 0;
    const MPOL_F_ADDR: c_ulong = 1 << 1;
    let mut node = 0_u32;
    let page = mapping.pointer::<u8>(0, 1);
    let no_mask = ptr::null_mut::<c_ulong>();
    let flags = MPOL_F_NODE | MPOL_F_ADDR;
    // SAFETY: the call writes one int, and only looks the page up.
    let returned = unsafe {
        libc::syscall(libc::SYS_get_mempolicy, &raw mut node, no_mask, 0_usize, page, flags)
    };
    checked(returned).ok().map(|_| node)
}
