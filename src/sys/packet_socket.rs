//! A packet socket for some of one interface's frames. It needs CAP_NET_RAW.

#![expect(unsafe_code, reason = "writing a sockaddr_ll, and PACKET_ADD_MEMBERSHIP")]

use std::io::Read;
use std::time::Duration;

use libc::{BPF_ABS, BPF_B, BPF_H, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET};
use socket2::{Domain, SockAddr, SockAddrStorage, SockFilter, Socket, Type};

use super::socket::option;
use super::{Call, CallResult};
use abi::HELLO;

const ETHER_TYPE_OFFSET: u32 = 12;
const IPV4_PROTOCOL_OFFSET: u32 = 23;
const IPV6_NEXT_HEADER_OFFSET: u32 = 20;
const IPV4_PAYLOAD_OFFSET: u32 = 42;
const IPV6_PAYLOAD_OFFSET: u32 = 62;
/// Longer than any frame that is of interest.
const SNAP_LEN: usize = 256;

#[derive(Debug, Clone, Copy)]
pub enum Frames {
    ArpAndIcmp,
    /// UDP whose stamp is a hello's.
    Hellos,
}

pub struct PacketSocket(pub Socket);

impl PacketSocket {
    /// [`Self::receive`] waits for `timeout` at most.
    pub fn open(device: u32, frames: Frames, timeout: Duration) -> CallResult<Self> {
        let socket = Socket::new(Domain::PACKET, Type::RAW, None).call("socket(AF_PACKET)")?;
        socket.attach_filter(&filter(frames)).call("SO_ATTACH_FILTER")?;
        socket.set_read_timeout(Some(timeout)).call("SO_RCVTIMEO")?;
        let mut storage = SockAddrStorage::zeroed();
        // SAFETY: the storage holds any address, and zeros are a valid one of this type.
        let address = unsafe { storage.view_as::<libc::sockaddr_ll>() };
        address.sll_family = libc::AF_PACKET as u16;
        address.sll_protocol = (libc::ETH_P_ALL as u16).to_be();
        address.sll_ifindex = device as i32;
        // SAFETY: the storage has an address of this family and length.
        let address = unsafe { SockAddr::new(storage, size_of::<libc::sockaddr_ll>() as _) };
        socket.bind(&address).call("binding a packet socket")?;
        Ok(Self(socket))
    }

    /// Has the NIC pass on every multicast frame, until the socket is closed.
    pub fn take_all_multicast(&self, device: u32) -> CallResult<()> {
        let request = libc::packet_mreq {
            mr_ifindex: device as i32,
            mr_type: libc::PACKET_MR_ALLMULTI as u16,
            mr_alen: 0,
            mr_address: [0; 8],
        };
        // SAFETY: the request holds no pointer.
        unsafe { option!(SOL_PACKET, PACKET_ADD_MEMBERSHIP).set_raw(&self.0, &request) }
    }

    pub fn send(&self, frame: &[u8]) -> CallResult<()> {
        self.0.send(frame).map(drop).call("send(AF_PACKET)")
    }

    /// `None` after the timeout, and once each time that the link goes down.
    pub fn receive(&self) -> Option<Vec<u8>> {
        let mut frame = [0; SNAP_LEN];
        (&self.0).read(&mut frame).ok().map(|length| frame[..length].to_vec())
    }
}

/// The kernel has taken any VLAN tag off before the filter runs.
fn filter(frames: Frames) -> Vec<SockFilter> {
    match frames {
        Frames::ArpAndIcmp => vec![
            load(BPF_H, ETHER_TYPE_OFFSET),
            equals(libc::ETH_P_ARP, 6, 0),
            equals(libc::ETH_P_IP, 0, 2),
            load(BPF_B, IPV4_PROTOCOL_OFFSET),
            equals(libc::IPPROTO_ICMP, 3, 4),
            equals(libc::ETH_P_IPV6, 0, 3),
            load(BPF_B, IPV6_NEXT_HEADER_OFFSET),
            equals(libc::IPPROTO_ICMPV6, 0, 1),
            keep(SNAP_LEN),
            keep(0),
        ],
        // The reader parses what this lets through, so the protocol is not checked here.
        Frames::Hellos => vec![
            load(BPF_H, ETHER_TYPE_OFFSET),
            equals(libc::ETH_P_IP, 0, 2),
            load(BPF_H, IPV4_PAYLOAD_OFFSET),
            equals(HELLO.into(), 2, 3),
            load(BPF_H, IPV6_PAYLOAD_OFFSET),
            equals(HELLO.into(), 0, 1),
            keep(SNAP_LEN),
            keep(0),
        ],
    }
}

/// An instruction of classic BPF. `size` is `BPF_B`, `BPF_H` or `BPF_W`.
pub(super) fn load(size: u32, offset: u32) -> SockFilter {
    SockFilter::new((BPF_LD | size | BPF_ABS) as u16, 0, 0, offset)
}

pub(super) fn equals(value: i32, skip_if_true: u8, skip_if_false: u8) -> SockFilter {
    SockFilter::new((BPF_JMP | BPF_JEQ) as u16, skip_if_true, skip_if_false, value as u32)
}

pub(super) fn keep(bytes: usize) -> SockFilter {
    SockFilter::new(BPF_RET as u16, 0, 0, bytes as u32)
}
