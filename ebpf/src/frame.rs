//! Reads a received frame, and finds the UDP datagram in it.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::{bpf_xdp_get_buff_len, bpf_xdp_load_bytes};
use aya_ebpf::programs::XdpContext;

use crate::bytes_at;
use abi::{STAMP_LEN, UDP_HEADER_LEN};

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

/// A stamp as two words in memory's order. LLVM would take an array of bytes apart.
pub type StampWords = [u64; 2];

impl Datagram {
    #[inline(always)]
    pub fn port(&self) -> u16 {
        word(&self.header, 2)
    }

    #[inline(always)]
    pub fn payload_len(&self) -> usize {
        // A length that is less than the header's own becomes more than any frame has.
        usize::from(word(&self.header, 4).wrapping_sub(UDP_HEADER_LEN as u16))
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

    /// The datagram if it is of the shortest kind: untagged IPv4, with only a stamp. Its offsets and
    /// length are constants, so the code that takes it is much shorter.
    #[inline(always)]
    pub fn shortest_datagram(self) -> Option<Datagram> {
        // In whole words, or LLVM would read and join single bytes.
        const LEN_BITS: u64 = u64::from_ne_bytes([0, 0, 0, 0, 0xFF, 0xFF, 0, 0]);
        const LEN: u64 =
            u64::from_ne_bytes([0, 0, 0, 0, 0, (UDP_HEADER_LEN + STAMP_LEN) as u8, 0, 0]);
        let bytes = if MULTI_BUFFER { None } else { self.read::<30>(12) }?;
        let udp = u64::from_ne_bytes(*bytes.last_chunk()?);
        let is_udp = word(&bytes, 0) == IPV4 && is_plain_udp(bytes[2..].first_chunk()?);
        let header = (udp & !LEN_BITS | LEN).to_ne_bytes();
        (is_udp && udp & LEN_BITS == LEN).then_some(Datagram { is_ipv4: true, header, payload: 42 })
    }

    #[inline(always)]
    pub fn datagram(self) -> Option<Datagram> {
        let (ether_type, ip) = match u16::from_be_bytes(self.read(12)?) {
            VLAN => (u16::from_be_bytes(self.read(16)?), 18),
            untagged => (untagged, 14),
        };
        let header = self.read::<10>(ip)?;
        let udp = match ether_type {
            IPV4 if is_plain_udp(&header) => ip + 20,
            IPV6 if header[6] == UDP => ip + 40,
            _ => return None,
        };
        let payload = udp + UDP_HEADER_LEN;
        Some(Datagram { is_ipv4: ether_type == IPV4, header: self.read(udp)?, payload })
    }
}

pub const UDP: u8 = 17;
const VLAN: u16 = 0x8100;
const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86DD;

/// Whether an IPv4 header has no options, and is of a whole UDP datagram.
#[inline(always)]
fn is_plain_udp(header: &[u8; 10]) -> bool {
    const FRAGMENT_BITS: u16 = 0x3FFF;
    let fragment = u16::from_ne_bytes([header[6], header[7]]) & FRAGMENT_BITS.to_be();
    header[0] == 0x45 && header[9] == UDP && fragment == 0
}

#[inline(always)]
pub fn word<const N: usize>(bytes: &[u8; N], offset: usize) -> u16 {
    u16::from_be_bytes([bytes[offset], bytes[offset + 1]])
}
