//! Hello datagrams open a flow, and the same stamp answers them.

use std::net::SocketAddr;

use etherparse::{LaxNetSlice, LaxSlicedPacket, LinkSlice, PacketBuilder, TransportSlice};

use super::mac::Mac;
use abi::stamp::Stamp;

const TTL: u8 = 64;

/// A flow as it arrived, after any NAT.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Arrival {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// Of a frame: its source and its destination.
    pub macs: [Mac; 2],
}

impl Arrival {
    /// `frame` may be cut short behind the stamp.
    pub fn of_frame(frame: &[u8]) -> Option<(Self, Stamp)> {
        let packet = LaxSlicedPacket::from_ethernet(frame).ok()?;
        let (LinkSlice::Ethernet2(link), TransportSlice::Udp(udp)) =
            (packet.link?, packet.transport?)
        else {
            return None;
        };
        let (source, destination) = match packet.net? {
            LaxNetSlice::Ipv4(ip) => {
                (ip.header().source_addr().into(), ip.header().destination_addr().into())
            }
            LaxNetSlice::Ipv6(ip) => {
                (ip.header().source_addr().into(), ip.header().destination_addr().into())
            }
            LaxNetSlice::Arp(_) => return None,
        };
        let arrival = Self {
            source: SocketAddr::new(source, udp.source_port()),
            destination: SocketAddr::new(destination, udp.destination_port()),
            macs: [link.source(), link.destination()].map(Mac),
        };
        Some((arrival, Stamp::read(udp.payload())?))
    }

    /// The frame that takes `stamp` back.
    pub fn answer(&self, stamp: Stamp) -> Option<Vec<u8>> {
        let link = PacketBuilder::ethernet2(self.macs[1].0, self.macs[0].0);
        let ip = match (self.destination, self.source) {
            (SocketAddr::V4(from), SocketAddr::V4(to)) => {
                link.ipv4(from.ip().octets(), to.ip().octets(), TTL)
            }
            (SocketAddr::V6(from), SocketAddr::V6(to)) => {
                link.ipv6(from.ip().octets(), to.ip().octets(), TTL)
            }
            _ => return None,
        };
        let (udp, mut frame) = (ip.udp(self.destination.port(), self.source.port()), Vec::new());
        udp.write(&mut frame, &stamp.to_bytes()).ok().map(|()| frame)
    }
}

#[cfg(test)]
mod tests {
    use abi::stamp::{Key, Kind};

    use super::*;

    #[test]
    fn an_answer_has_every_address_swapped() {
        let stamp = Stamp { key: Key::new(Kind::Hello, 7, 9), sequence: 1, sent_ns: 2 };
        for ends in [["10.0.0.1:49152", "10.0.1.1:5301"], ["[fd00::1]:49152", "[fd00:1::1]:5301"]] {
            let [source, destination] = ends.map(|end| end.parse().unwrap());
            let macs = [Mac([2; 6]), Mac([4; 6])];
            let frame = Arrival { source, destination, macs }.answer(stamp).unwrap();
            let back =
                Arrival { source: destination, destination: source, macs: [macs[1], macs[0]] };
            assert_eq!(Arrival::of_frame(&frame), Some((back, stamp)));
        }
    }
}
