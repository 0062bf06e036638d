//! What the XDP programs and user space must agree on: the stamp, and what is in the maps.

#![cfg_attr(not(test), no_std)]

pub mod counted;
pub mod delays;
pub mod pauses;
pub mod sequence;
pub mod stamp;

use bytemuck::{Pod, Zeroable};

/// The top 13 bits of every stamp: marker and version. The low 3 are the kind.
pub const MARKER: u16 = 0xB5D8;
pub const MARKER_MASK: u16 = 0xFFF8;
/// How a hello's stamp begins. The kinds from here on belong to no count, and are not foreign.
pub const HELLO: u16 = MARKER | stamp::Kind::Hello as u16;
pub const STAMP_LEN: usize = 16;
pub const UDP_HEADER_LEN: usize = 8;
pub const MAX_QUEUES: usize = 1024;
/// The longest payload whose checksum `xdp-count` checks. No NIC has a larger MTU.
pub const MAX_CHECKED_LEN: usize = 10_240;

/// Which frames the receive program hands to our sockets.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Filter {
    /// One bit for each UDP destination port.
    pub ports: [u8; 8192],
    /// Longer frames do not fit a receive buffer.
    pub max_frame: u32,
    /// Not 0 to take any payload as long as a stamp: iperf3's has no marker.
    pub takes_unmarked: u32,
    /// Not 0 if an AF_XDP socket takes a frame that has fragments, as it does from Linux 6.6.
    pub takes_fragments: u32,
    /// Not 0 in generic mode.
    pub is_generic: u32,
    pub verifies_checksums: u32,
    /// Not 0 to drop what fails that check. Otherwise the stack gets it, which unlike XDP knows the
    /// NIC's verdict.
    pub drops_bad_checksums: u32,
    /// Not 0 where the sender is on this host, and may mark packets to be timed.
    pub may_time: u32,
    /// Not 0 to take no frame for another unicast address than `own_mac`.
    pub has_own_mac: u16,
    pub own_mac: [u8; 6],
}

impl Filter {
    pub const fn new(max_frame: u32) -> Self {
        Self {
            ports: [0; 8192],
            max_frame,
            takes_unmarked: 0,
            takes_fragments: 0,
            is_generic: 0,
            verifies_checksums: 0,
            drops_bad_checksums: 0,
            may_time: 0,
            has_own_mac: 0,
            own_mac: [0; 6],
        }
    }

    pub const fn add_port(&mut self, port: u16) {
        self.ports[port as usize / 8] |= 1 << (port % 8);
    }

    pub const fn add_every_port(&mut self) {
        self.ports = [0xFF; 8192];
    }

    pub const fn has_port(&self, port: u16) -> bool {
        self.ports[port as usize / 8] >> (port % 8) & 1 != 0
    }
}

/// What the receive program did with UDP on a filtered port.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Verdicts {
    pub taken: u64,
    /// Without a stamp.
    pub foreign: u64,
    /// On a queue that has no socket of ours.
    pub unserved: u64,
    /// Longer than a receive buffer, or than [`MAX_CHECKED_LEN`].
    pub oversize: u64,
    pub bad_checksums: u64,
}

/// The state of one CPU's live frames. User space writes it before a call and reads it after.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
pub struct Live {
    /// 0 drops every frame, which is how the kernel's support is probed.
    pub ifindex: u32,
    pub udp_offset: u32,
    pub sequence: u32,
    pub checksum: u32,
    /// Frames stamped whose fate no tracepoint has told yet.
    pub pending: u32,
    /// Frames that the driver accepted.
    pub accepted: u32,
    /// The errno of the latest refusal.
    pub errno: u32,
    /// Two cache lines per entry keep neighbouring CPUs apart, however the map is aligned.
    pub padding: [u32; 25],
}

/// The UDP checksum of the packet whose sequence number is one higher.
///
/// Adding 1 to the data takes 1 off a one's-complement checksum, which runs from 0xFFFF down to 1:
/// 0 would mean "none". This does not hold where the sequence number wraps.
#[inline(always)]
pub const fn next_checksum(checksum: u16) -> u16 {
    if checksum == 1 { 0xFFFF } else { checksum.wrapping_sub(1) }
}

/// Which of the packets that the kernel frees are counted, and how to look into them.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
pub struct DropFilter {
    /// The stamps' key with stream 0. Nothing is counted while it is 0.
    pub run: u64,
    /// The offsets of these members in the running kernel's `struct sk_buff`.
    pub head: u32,
    pub tail: u32,
    pub mac_header: u32,
    pub network_header: u32,
}
