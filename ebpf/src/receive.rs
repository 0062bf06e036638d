//! Hands stamped UDP on the test's ports to the socket of its queue. All else goes to the stack.
//!
//! With no port in its filter it passes everything, which is what a zero-copy sender needs: most
//! drivers set up their XDP transmit queues only while some program is attached.

use aya_ebpf::bindings::xdp_action::{XDP_DROP, XDP_PASS};
use aya_ebpf::btf_maps::{Array, PerCpuArray, XskMap};
use aya_ebpf::macros::{btf_map, xdp};
use aya_ebpf::programs::XdpContext;

use crate::checksum;
use crate::frame::{Datagram, Frame, StampWords, word};
use abi::{Filter, HELLO, MARKER, MARKER_MASK, MAX_QUEUES, STAMP_LEN, Verdicts};

/// No AF_XDP buffer of ours is longer.
pub const MAX_BUFFER_LEN: usize = 4096;

#[btf_map]
pub static FILTER: Array<Filter, 1> = Array::new();
#[btf_map]
static SOCKETS: XskMap<MAX_QUEUES> = XskMap::new();
#[btf_map]
pub static VERDICTS: PerCpuArray<Verdicts, 1> = PerCpuArray::new();

#[xdp]
fn xdpbench_rx(frame: XdpContext) -> u32 {
    redirect(Frame::<false>(&frame)).unwrap_or(XDP_PASS)
}

/// For an MTU at which a frame may span several buffers. Kernels before 5.18 cannot load it.
#[xdp(frags)]
fn xdpbench_rx_mb(frame: XdpContext) -> u32 {
    redirect(Frame::<true>(&frame)).unwrap_or(XDP_PASS)
}

#[inline(always)]
fn redirect<const MULTI_BUFFER: bool>(frame: Frame<'_, MULTI_BUFFER>) -> Option<u32> {
    let datagram = frame.datagram()?;
    let filter = FILTER.get(0).filter(|filter| filter.has_port(datagram.port()))?;
    // SAFETY: the entry is this CPU's own, and XDP programs do not nest.
    let verdicts = unsafe { &mut *VERDICTS.get_ptr_mut(0)? };
    let stamp = stamp(frame, &datagram, filter, verdicts)?;
    let has_fragments = MULTI_BUFFER && frame.len() > frame.first_buffer_len();
    if frame.len() > filter.max_frame as usize || (has_fragments && filter.takes_fragments == 0) {
        verdicts.oversize += 1;
        return None;
    }
    if let Some(action) = refusal(frame, &datagram, stamp, filter, verdicts, MAX_BUFFER_LEN) {
        return Some(action);
    }
    #[cfg(feature = "full")]
    crate::timing::record_delay(u64::from_be(stamp[0]), u64::from_be(stamp[1]) as u32, filter);
    let action = SOCKETS.redirect(frame.0.rx_queue_index(), XDP_PASS.into()).ok();
    match action {
        Some(_) => verdicts.taken += 1,
        None => verdicts.unserved += 1,
    }
    action
}

/// The start of a whole payload that is a test's. A hello is left to whoever answers it, and any
/// other is counted as foreign.
#[inline(always)]
pub fn stamp<const MULTI_BUFFER: bool>(
    frame: Frame<'_, MULTI_BUFFER>,
    datagram: &Datagram,
    filter: &Filter,
    verdicts: &mut Verdicts,
) -> Option<StampWords> {
    let len = datagram.payload_len();
    if len >= STAMP_LEN
        && datagram.payload + len <= frame.len()
        && let Some(bytes) = frame.read::<STAMP_LEN>(datagram.payload)
        && let stamp = [*bytes.first_chunk()?, *bytes.last_chunk()?].map(u64::from_ne_bytes)
        && let kind = u16::from_be(stamp[0] as u16)
        && (kind & MARKER_MASK == MARKER || filter.takes_unmarked != 0)
        && (filter.has_own_mac == 0
            || frame.read::<6>(0).is_some_and(|mac| is_for(mac, filter.own_mac)))
    {
        return (kind != HELLO || filter.takes_unmarked != 0).then_some(stamp);
    }
    verdicts.foreign += 1;
    None
}

/// A NIC takes its own address, and group addresses. A veth takes any.
#[inline(always)]
fn is_for(mac: [u8; 6], own: [u8; 6]) -> bool {
    let differs = |at| word(&mac, at) ^ word(&own, at);
    mac[0] & 1 != 0 || differs(0) | differs(2) | differs(4) == 0
}

/// The action for a packet that fails the filter's check of checksums.
#[inline(always)]
pub fn refusal<const MULTI_BUFFER: bool>(
    frame: Frame<'_, MULTI_BUFFER>,
    datagram: &Datagram,
    stamp: StampWords,
    filter: &Filter,
    verdicts: &mut Verdicts,
    max_len: usize,
) -> Option<u32> {
    if filter.verifies_checksums == 0 {
        return None;
    }
    // In generic mode the payload may be a batch from `gso`, with more stamps in it.
    let has_zero_tail = filter.takes_unmarked | filter.is_generic == 0;
    match checksum::holds(frame, datagram, stamp, has_zero_tail, max_len) {
        Some(true) => None,
        Some(false) => {
            verdicts.bad_checksums += 1;
            Some(if filter.drops_bad_checksums == 0 { XDP_PASS } else { XDP_DROP })
        }
        None => {
            verdicts.oversize += 1;
            Some(XDP_PASS)
        }
    }
}
