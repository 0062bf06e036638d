//! Hands stamped UDP on the test's ports to the socket of its queue. All else goes to the stack.
//!
//! With no port in its filter it passes everything, which is what a zero-copy sender needs: most
//! drivers set up their XDP transmit queues only while some program is attached.

use aya_ebpf::bindings::xdp_action::XDP_PASS;
use aya_ebpf::btf_maps::{Array, PerCpuArray, XskMap};
use aya_ebpf::helpers::generated::bpf_xdp_get_buff_len;
use aya_ebpf::macros::{btf_map, xdp};
use aya_ebpf::programs::XdpContext;

use crate::abi::{Filter, MARKER, MARKER_MASK, MAX_QUEUES, STAMP_LEN, UDP_HEADER_LEN, Verdicts};
use crate::bytes_at;

#[btf_map]
pub static FILTER: Array<Filter, 1> = Array::new();
#[btf_map]
static SOCKETS: XskMap<MAX_QUEUES> = XskMap::new();
#[btf_map]
pub static VERDICTS: PerCpuArray<Verdicts, 1> = PerCpuArray::new();

#[xdp]
fn xdpbench_rx(frame: XdpContext) -> u32 {
    redirect::<false>(&frame).unwrap_or(XDP_PASS)
}

/// For an MTU at which a frame may span several buffers. Kernels before 5.18 cannot load it.
#[xdp(frags)]
fn xdpbench_rx_mb(frame: XdpContext) -> u32 {
    redirect::<true>(&frame).unwrap_or(XDP_PASS)
}

#[inline(always)]
fn redirect<const MULTI_BUFFER: bool>(frame: &XdpContext) -> Option<u32> {
    let udp = udp_offset(frame)?;
    let header = read::<UDP_HEADER_LEN>(frame, udp)?;
    let filter = FILTER.get(0)?;
    if !filter.has_port(word(header, 2)) {
        return None;
    }
    // SAFETY: the entry is this CPU's own, and XDP programs do not nest.
    let verdicts = unsafe { &mut *VERDICTS.get_ptr_mut(0)? };
    let stamp = read::<STAMP_LEN>(frame, udp + UDP_HEADER_LEN).filter(|stamp| {
        usize::from(word(header, 4)) >= UDP_HEADER_LEN + STAMP_LEN
            && (word(stamp, 0) & MARKER_MASK == MARKER || filter.takes_unmarked != 0)
    });
    let Some(stamp) = stamp else {
        verdicts.foreign += 1;
        return None;
    };
    #[cfg(feature = "full")]
    crate::timing::record_delay(stamp);
    let first_len = frame.data_end() - frame.data();
    // SAFETY: the helper only reads the context.
    let has_fragments =
        MULTI_BUFFER && unsafe { bpf_xdp_get_buff_len(frame.ctx) } > first_len as u64;
    if has_fragments || first_len > filter.max_frame as usize {
        verdicts.oversize += 1;
    } else if let Ok(action) = SOCKETS.redirect(frame.rx_queue_index(), XDP_PASS.into()) {
        verdicts.taken += 1;
        return Some(action);
    } else {
        verdicts.unserved += 1;
    }
    None
}

/// Where the UDP header is, behind at most one VLAN tag and a plain, unfragmented IP header.
#[inline(always)]
pub fn udp_offset(frame: &XdpContext) -> Option<usize> {
    const VLAN: u16 = 0x8100;
    const IPV4: u16 = 0x0800;
    const IPV6: u16 = 0x86DD;
    const IPV4_WITHOUT_OPTIONS: u8 = 0x45;
    const FRAGMENT_BITS: u16 = 0x3FFF;
    const UDP: u8 = 17;

    let link = read::<18>(frame, 0)?;
    let (ether_type, ip) = match word(link, 12) {
        VLAN => (word(link, 16), 18),
        untagged => (untagged, 14),
    };
    let header = read::<20>(frame, ip)?;
    match ether_type {
        IPV4 if header[0] == IPV4_WITHOUT_OPTIONS => {
            (header[9] == UDP && word(header, 6) & FRAGMENT_BITS == 0).then_some(ip + 20)
        }
        IPV6 => (header[6] == UDP).then_some(ip + 40),
        _ => None,
    }
}

#[inline(always)]
pub fn read<const N: usize>(frame: &XdpContext, offset: usize) -> Option<&[u8; N]> {
    // SAFETY: the bytes lie within the frame, which nothing else touches while the program runs.
    bytes_at(frame, offset).map(|bytes| unsafe { &*bytes })
}

#[inline(always)]
pub fn word<const N: usize>(bytes: &[u8; N], offset: usize) -> u16 {
    u16::from_be_bytes([bytes[offset], bytes[offset + 1]])
}
