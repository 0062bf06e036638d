//! Finds the interface on which a TCP connection's packets arrive. No socket option reports it.
#![expect(unsafe_code, reason = "reading a sockaddr_ll")]

use std::mem::MaybeUninit;
use std::net::SocketAddr;

use etherparse::{Ipv4Header, Ipv6Header};
use socket2::{Domain, Socket, Type};

use super::packet_socket::{equals, keep, load};
use super::{Call, CallResult};

const IPV4_PROTOCOL_OFFSET: u32 = 9;
const IPV6_NEXT_HEADER_OFFSET: u32 = 6;

/// A packet socket that captures one byte of each packet of one connection. Needs CAP_NET_RAW.
pub struct IngressTap(Socket);

impl IngressTap {
    pub fn open(local: SocketAddr, remote: SocketAddr) -> CallResult<Self> {
        // The offsets of the protocol number and of the ports, with no IP options or extensions.
        let (ether_type, protocol_offset, ports_offset) = if local.is_ipv4() {
            (libc::ETH_P_IP, IPV4_PROTOCOL_OFFSET, Ipv4Header::MIN_LEN as u32)
        } else {
            (libc::ETH_P_IPV6, IPV6_NEXT_HEADER_OFFSET, Ipv6Header::LEN as u32)
        };
        let protocol = i32::from((ether_type as u16).to_be()).into();
        let socket = Socket::new(Domain::PACKET, Type::DGRAM.nonblocking(), Some(protocol))
            .call("socket(AF_PACKET)")?;
        let ports = i32::from(remote.port()) << 16 | i32::from(local.port());
        let filter = [
            load(libc::BPF_B, protocol_offset),
            equals(libc::IPPROTO_TCP, 0, 3),
            load(libc::BPF_W, ports_offset),
            equals(ports, 0, 1),
            keep(1),
            keep(0),
        ];
        socket.attach_filter(&filter).call("SO_ATTACH_FILTER")?;
        let tap = Self(socket);
        // Discard the packets that were queued before the filter was attached.
        while tap.next_device().is_some() {}
        Ok(tap)
    }

    /// The interface of the latest packet, if any has arrived.
    pub fn device(self) -> Option<u32> {
        std::iter::from_fn(|| self.next_device()).last()
    }

    fn next_device(&self) -> Option<u32> {
        let (_, address) = self.0.recv_from(&mut [MaybeUninit::uninit()]).ok()?;
        let mut storage = address.as_storage();
        // SAFETY: a packet socket's addresses are of this type.
        Some(unsafe { storage.view_as::<libc::sockaddr_ll>() }.sll_ifindex as u32)
    }
}
