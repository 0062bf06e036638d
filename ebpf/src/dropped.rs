//! Counts one run's packets at the `kfree_skb` tracepoint, by the kernel's reason.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::btf_maps::{Array, PerCpuHashMap};
use aya_ebpf::helpers::bpf_probe_read_kernel;
use aya_ebpf::macros::{btf_map, raw_tracepoint};
use aya_ebpf::programs::RawTracePointContext;

use abi::DropFilter;
use abi::counted::RUN_BITS;

#[btf_map]
static DROP_FILTER: Array<DropFilter, 1> = Array::new();
/// The loader sizes it.
#[btf_map]
static DROPS: PerCpuHashMap<u32, u64, 1> = PerCpuHashMap::new();

/// From the IP header to the stamp.
const IPV4: u64 = 28;
const IPV6: u64 = 48;
/// From the Ethernet header to the IP header.
const UNTAGGED: u64 = 14;
const TAGGED: u64 = 18;

/// `kfree_skb(skb, location, reason, ...)`
#[raw_tracepoint(tracepoint = "kfree_skb")]
fn xdpbench_dropped(event: RawTracePointContext) -> i32 {
    if is_ours(event.arg(0)) == Some(true) {
        count(event.arg(2));
    }
    0
}

/// Only the linear part of an skb can be read. `network_header` is not set before
/// `__netif_receive_skb_core`, nor `mac_header` before a socket's packet reaches its device.
#[inline(always)]
fn is_ours(skb: u64) -> Option<bool> {
    let filter = DROP_FILTER.get(0).filter(|filter| filter.run != 0)?;
    let head: u64 = read(skb + u64::from(filter.head))?;
    let tail: u32 = read(skb + u64::from(filter.tail))?;
    let mac = u64::from(read::<u16>(skb + u64::from(filter.mac_header))?);
    let network = u64::from(read::<u16>(skb + u64::from(filter.network_header))?);
    let has_key = |offset: u64| {
        offset + 8 <= tail.into()
            && read(head + offset).is_some_and(|key| u64::from_be(key) & RUN_BITS == filter.run)
    };
    // A buffer may still hold an earlier packet's stamp, so only the place after an IP header counts.
    let follows = |ip: u64| match read::<u8>(head + ip).map(|first| first >> 4) {
        Some(4) => has_key(ip + IPV4),
        Some(6) => has_key(ip + IPV6),
        _ => false,
    };
    Some(follows(network) || follows(mac + UNTAGGED) || follows(mac + TAGGED))
}

#[inline(always)]
fn count(reason: u32) {
    if DROPS.get_ptr_mut(reason).is_none() {
        let _ = DROPS.insert(reason, 0, BPF_NOEXIST.into());
    }
    if let Some(count) = DROPS.get_ptr_mut(reason) {
        // SAFETY: the entry is this CPU's own, and the kernel does not let this program nest.
        unsafe { *count += 1 };
    }
}

#[inline(always)]
fn read<T>(address: u64) -> Option<T> {
    // SAFETY: the helper fails on a bad address, and only integers are read.
    unsafe { bpf_probe_read_kernel(address as *const T) }.ok()
}
