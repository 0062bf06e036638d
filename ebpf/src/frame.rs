//! Reads a received frame, and finds the UDP datagram in it.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::{bpf_xdp_get_buff_len, bpf_xdp_load_bytes};
use aya_ebpf::programs::XdpContext;

use crate::bytes_at;
use abi::UDP_HEADER_LEN;

/// With `MULTI_BUFFER`, any of its bytes may lie in fragments. mlx5 leaves the first buffer empty
/// (`mlx5e_skb_from_cqe_mpwrq_nonlinear`), and a NIC that splits headers has only those in it.
#[derive(Clone, Copy)]
pub struct Frame<'a, const MULTI_BUFFER: bool>(pub &'a XdpContext);

/// A UDP datagram behind at most one VLAN tag and a plain, unfragmented IP header.
#[derive(Clone, Copy)]
pub struct Datagram {
    pub is_ipv4: bool,
    pub header: [u8; UDP_HEADER_LEN],
    /// Where the payload begins in the frame.
    pub payload: usize,
}

impl Datagram {
    #[inline(always)]
    pub fn port(&self) -> u16 {
        word(&self.header, 2)
    }

    #[inline(always)]
    pub fn payload_len(&self) -> usize {
        usize::from(word(&self.header, 4)).saturating_sub(UDP_HEADER_LEN)
    }
}

impl<const MULTI_BUFFER: bool> Frame<'_, MULTI_BUFFER> {
    #[inline(always)]
    pub fn first_buffer_len(self) -> usize {
        self.0.data_end() - self.0.data()
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        match MULTI_BUFFER {
            // SAFETY: the helper only reads the context.
            true => unsafe { bpf_xdp_get_buff_len(self.0.ctx) as usize },
            false => self.first_buffer_len(),
        }
    }

    /// The `N` bytes at `offset`, if the frame has them.
    #[inline(always)]
    pub fn read<const N: usize>(self, offset: usize) -> Option<[u8; N]> {
        if !MULTI_BUFFER {
            // SAFETY: the bytes lie within the frame, which nothing else touches meanwhile.
            return bytes_at(self.0, offset).map(|bytes| unsafe { *bytes });
        }
        #[repr(align(8))]
        struct Aligned<const N: usize>([u8; N]);
        let mut copy = MaybeUninit::<Aligned<N>>::uninit();
        // SAFETY: the helper writes all `N` bytes, or fails.
        unsafe {
            let to = copy.as_mut_ptr().cast();
            let status = bpf_xdp_load_bytes(self.0.ctx, offset as u32, to, N as u32);
            (status == 0).then(|| copy.assume_init().0)
        }
    }

    #[inline(always)]
    pub fn datagram(self) -> Option<Datagram> {
        const VLAN: u16 = 0x8100;
        const IPV4: u16 = 0x0800;
        const IPV6: u16 = 0x86DD;
        const IPV4_WITHOUT_OPTIONS: u8 = 0x45;
        const FRAGMENT_BITS: u16 = 0x3FFF;

        let link = self.read::<6>(12)?;
        let (ether_type, ip) = match word(&link, 0) {
            VLAN => (word(&link, 4), 18),
            untagged => (untagged, 14),
        };
        let header = self.read::<10>(ip)?;
        let is_whole = word(&header, 6) & FRAGMENT_BITS == 0;
        let udp = match ether_type {
            IPV4 if header[0] == IPV4_WITHOUT_OPTIONS && header[9] == UDP && is_whole => ip + 20,
            IPV6 if header[6] == UDP => ip + 40,
            _ => return None,
        };
        let payload = udp + UDP_HEADER_LEN;
        Some(Datagram { is_ipv4: ether_type == IPV4, header: self.read(udp)?, payload })
    }
}

pub const UDP: u8 = 17;

#[inline(always)]
pub fn word<const N: usize>(bytes: &[u8; N], offset: usize) -> u16 {
    u16::from_be_bytes([bytes[offset], bytes[offset + 1]])
}
