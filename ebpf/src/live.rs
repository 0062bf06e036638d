//! Stamps and sends the frames of BPF_PROG_RUN, and counts what the driver made of them.
//!
//! The call reports success whatever became of its frames, so two tracepoints do the counting. They
//! fire for the whole machine. But from stamping a batch to flushing it the kernel keeps softirqs
//! off, so while a CPU has frames pending, every event on that CPU is about them.

use aya_ebpf::bindings::xdp_action::{XDP_DROP, XDP_PASS};
use aya_ebpf::btf_maps::Array;
use aya_ebpf::helpers::{bpf_get_smp_processor_id, bpf_redirect};
use aya_ebpf::macros::{btf_map, raw_tracepoint, xdp};
use aya_ebpf::programs::{RawTracePointContext, XdpContext};

use crate::bytes_at;
use abi::{Live, STAMP_LEN, UDP_HEADER_LEN, next_checksum};

/// Indexed by CPU; the loader sizes it. A per-CPU map could not be written for one CPU alone.
#[btf_map]
static LIVE: Array<Live, 1> = Array::new();

/// The device from which BPF_PROG_RUN's frames seem to come.
const LOOPBACK_IFINDEX: usize = 1;

/// Also attached to the device, where it passes everything. That gives the driver its XDP queues,
/// and spares each call the RCU grace periods of entering and leaving the kernel's XDP dispatcher.
#[xdp]
fn xdpbench_live(frame: XdpContext) -> u32 {
    send_or_pass(&frame)
}

/// For an MTU at which a received frame may span several buffers.
#[xdp(frags)]
fn xdpbench_live_mb(frame: XdpContext) -> u32 {
    send_or_pass(&frame)
}

#[inline(always)]
fn send_or_pass(frame: &XdpContext) -> u32 {
    if frame.ingress_ifindex() != LOOPBACK_IFINDEX {
        return XDP_PASS;
    }
    send(frame).unwrap_or(XDP_DROP)
}

#[inline(always)]
fn send(frame: &XdpContext) -> Option<u32> {
    const HEAD_LEN: usize = UDP_HEADER_LEN + STAMP_LEN;
    let live = this_cpu().filter(|live| live.ifindex != 0)?;
    // The mask bounds the offset for the verifier.
    let head = bytes_at::<HEAD_LEN>(frame, live.udp_offset as usize & 0x7F)?;
    let checksum = live.checksum as u16;
    // SAFETY: both fields lie within `head`. The UDP header starts at an even offset of a page.
    unsafe {
        let words = head.cast::<u16>();
        words.add(3).write(checksum.to_be());
        words.add(8).write(((live.sequence >> 16) as u16).to_be());
        words.add(9).write((live.sequence as u16).to_be());
    }
    live.checksum = next_checksum(checksum).into();
    live.sequence = live.sequence.wrapping_add(1);
    live.pending += 1;
    // SAFETY: the helper takes any index.
    Some(unsafe { bpf_redirect(live.ifindex, 0) } as u32)
}

/// `xdp_devmap_xmit(from, to, sent, drops, err)`
#[raw_tracepoint(tracepoint = "xdp_devmap_xmit")]
fn xdpbench_sent(event: RawTracePointContext) -> i32 {
    account(event.arg(2), event.arg(3), event.arg(4));
    0
}

/// `xdp_redirect_err(dev, program, target, err, ...)`
#[raw_tracepoint(tracepoint = "xdp_redirect_err")]
fn xdpbench_denied(event: RawTracePointContext) -> i32 {
    account(0, 1, event.arg(3));
    0
}

#[inline(always)]
fn account(accepted: u32, dropped: u32, error: i32) {
    if let Some(live) = this_cpu().filter(|live| live.pending != 0) {
        live.pending = live.pending.saturating_sub(accepted + dropped);
        live.accepted += accepted;
        if error != 0 {
            live.errno = error.unsigned_abs();
        }
    }
}

#[inline(always)]
fn this_cpu() -> Option<&'static mut Live> {
    // SAFETY: the entry is this CPU's own. Its worker touches it only between calls, and these
    // programs run one after the other.
    unsafe { Some(&mut *LIVE.get_ptr_mut(bpf_get_smp_processor_id())?) }
}
