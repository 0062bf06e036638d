//! Frames, and what the receive program must do with each. They are spelled out here, so that
//! they owe nothing to the code that builds the real ones.

use abi::{MARKER, STAMP_LEN};

pub const PORTS: [u16; 2] = [5301, u16::MAX];
pub const MAX_FRAME: usize = 1000;

const IPV4: u16 = 0x0800;
const ARP: u16 = 0x0806;
const VLAN: u16 = 0x8100;
const IPV6: u16 = 0x86DD;
const TCP: u8 = 6;
const UDP: u8 = 17;
const IPV6_FRAGMENT: u8 = 44;
const DONT_FRAGMENT: u16 = 0x4000;
const MORE_FRAGMENTS: u16 = 0x2000;
/// Ethernet, IPv4 and UDP.
const HEADERS_LEN: usize = 42;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Redirected,
    Foreign,
    Unserved,
    Oversize,
    /// Passed to the stack for a wrong checksum.
    Corrupt,
    /// Passed to the stack, and not counted.
    Ignored,
}

pub fn stamped() -> Vec<u8> {
    of_length(STAMP_LEN)
}

/// Those that must be ignored carry a stamp for our port wherever a careless parser would look.
pub fn table() -> Vec<(&'static str, Vec<u8>, Fate)> {
    use Fate::{Foreign, Ignored, Oversize, Redirected};

    let ours = udp(PORTS[0], &stamp(MARKER, STAMP_LEN));
    let (v4, v6) = (ipv4(UDP, 0, &[], &ours), ipv6(UDP, &ours));
    let to_port = |port| over_ipv4(&udp(port, &stamp(MARKER, STAMP_LEN)));
    let carrying = |marker, len| over_ipv4(&udp(PORTS[0], &stamp(marker, len)));
    let with_flags = |flags| ethernet(IPV4, &ipv4(UDP, flags, &[], &ours));
    let padded = |frame: Vec<u8>| [frame, vec![0; 18]].concat();
    let cut = |len: usize| stamped()[..len].to_vec();
    vec![
        ("IPv4", stamped(), Redirected),
        ("IPv6", ethernet(IPV6, &v6), Redirected),
        ("tagged IPv4", ethernet(VLAN, &tag(IPV4, &v4)), Redirected),
        ("tagged IPv6", ethernet(VLAN, &tag(IPV6, &v6)), Redirected),
        ("padding", padded(stamped()), Redirected),
        ("don't fragment", with_flags(DONT_FRAGMENT), Redirected),
        ("the highest port", to_port(PORTS[1]), Redirected),
        ("another kind of stamp", carrying(MARKER | 7, STAMP_LEN), Redirected),
        ("the longest frame", carrying(MARKER, MAX_FRAME - HEADERS_LEN), Redirected),
        ("one byte more", carrying(MARKER, MAX_FRAME - HEADERS_LEN + 1), Oversize),
        ("no stamp", carrying(0, STAMP_LEN), Foreign),
        ("another version of stamp", carrying(MARKER ^ 8, STAMP_LEN), Foreign),
        ("a short payload, padded", padded(carrying(MARKER, STAMP_LEN - 1)), Foreign),
        ("cut in the stamp", cut(HEADERS_LEN + STAMP_LEN - 1), Foreign),
        ("cut in the UDP header", cut(HEADERS_LEN - 1), Ignored),
        ("cut in the IP header", cut(33), Ignored),
        ("cut after the Ethernet header", cut(14), Ignored),
        ("the port below", to_port(PORTS[0] - 1), Ignored),
        ("the port above", to_port(PORTS[0] + 1), Ignored),
        ("the port, byte-swapped", to_port(PORTS[0].swap_bytes()), Ignored),
        ("TCP", ethernet(IPV4, &ipv4(TCP, 0, &[], &ours)), Ignored),
        ("TCP over IPv6", ethernet(IPV6, &ipv6(TCP, &ours)), Ignored),
        ("ARP", ethernet(ARP, &v4), Ignored),
        ("a first fragment", with_flags(MORE_FRAGMENTS), Ignored),
        ("a last fragment", with_flags(1), Ignored),
        ("an IPv6 fragment", ethernet(IPV6, &ipv6(IPV6_FRAGMENT, &ours)), Ignored),
        ("IP options", ethernet(IPV4, &ipv4(UDP, 0, &ours, &ours)), Ignored),
        ("two tags", ethernet(VLAN, &tag(VLAN, &tag(IPV4, &v4))), Ignored),
    ]
}

/// For a filter that takes payloads without a marker.
pub fn unmarked_table() -> Vec<(&'static str, Vec<u8>, Fate)> {
    let datagram = |port, len| udp(port, &stamp(0, len));
    let (ours, hello) = (datagram(PORTS[0], STAMP_LEN), over_ipv4(&udp(PORTS[0], b"9876")));
    vec![
        ("unmarked", over_ipv4(&ours), Fate::Redirected),
        ("unmarked IPv6", ethernet(IPV6, &ipv6(UDP, &ours)), Fate::Redirected),
        ("iperf3's hello, padded", [hello, vec![0; 14]].concat(), Fate::Foreign),
        ("unmarked and too long", over_ipv4(&datagram(PORTS[0], MAX_FRAME)), Fate::Oversize),
        ("unmarked, to another port", over_ipv4(&datagram(PORTS[0] + 1, STAMP_LEN)), Fate::Ignored),
        ("iperf3's control connection", ethernet(IPV4, &ipv4(TCP, 0, &[], &ours)), Fate::Ignored),
    ]
}

/// Sound frames of each length that is summed differently, and each with one bit changed.
pub fn checksum_table() -> Vec<(String, Vec<u8>, Fate)> {
    let mut table = Vec::new();
    for (version, ether_type, udp_at) in [(4, IPV4, 34), (6, IPV6, 54)] {
        let frame_of = |payload: &[u8]| {
            let datagram = udp(PORTS[0], payload);
            let packet =
                if version == 4 { ipv4(UDP, 0, &[], &datagram) } else { ipv6(UDP, &datagram) };
            // Padding is no part of the sum.
            [ethernet(ether_type, &packet), vec![0xEE; 5]].concat()
        };
        let mut add =
            |name: String, frame, fate| table.push((format!("IPv{version}, {name}"), frame, fate));
        let changed = |mut frame: Vec<u8>, at: usize| {
            frame[at] ^= 0x10;
            frame
        };
        for len in (STAMP_LEN..160).chain([900]) {
            let mut noise = stamp(MARKER, len);
            (2..len).for_each(|at| noise[at] = (at * 37 + len) as u8);
            for frame in [frame_of(&noise), frame_of(&stamp(MARKER, len))] {
                add(format!("{len} bytes"), frame.clone(), Fate::Redirected);
                add(
                    format!("{len} bytes, the last wrong"),
                    changed(frame, udp_at + 7 + len),
                    Fate::Corrupt,
                );
            }
        }
        let sound = frame_of(&stamp(MARKER, 159));
        // The addresses, the source port, the checksum, and the payload behind the marker.
        let addresses_at = if version == 4 { 26 } else { 22 };
        let covered =
            (addresses_at..udp_at + 2).chain([udp_at + 6]).chain(udp_at + 10..udp_at + 8 + 159);
        for at in covered {
            add(format!("byte {at} wrong"), changed(sound.clone(), at), Fate::Corrupt);
        }
        let ttl_fate = if version == 4 { Fate::Corrupt } else { Fate::Redirected };
        add(
            "another TTL".into(),
            changed(sound.clone(), if version == 4 { 22 } else { 21 }),
            ttl_fate,
        );

        let with_field = |field: u16| {
            let mut frame = sound.clone();
            frame[udp_at + 6..][..2].copy_from_slice(&field.to_be_bytes());
            frame
        };
        add(
            "no checksum".into(),
            with_field(0),
            if version == 4 { Fate::Redirected } else { Fate::Corrupt },
        );
        let unfinished = with_field(sum(&[&sound[addresses_at..udp_at], &[0, UDP, 0, 8 + 159]]));
        add("an unfinished checksum".into(), unfinished.clone(), Fate::Redirected);
        add(
            "a changed payload whose checksum looks unfinished".into(),
            changed(unfinished, udp_at + 50),
            Fate::Corrupt,
        );
    }
    table
}

/// A sound frame with a payload of `len` bytes.
pub fn of_length(len: usize) -> Vec<u8> {
    over_ipv4(&udp(PORTS[0], &stamp(MARKER, len)))
}

/// The one's-complement sum of RFC 1071. Only the last part may have an odd length.
fn sum(parts: &[&[u8]]) -> u16 {
    let bytes = parts.concat();
    let words =
        bytes.chunks(2).map(|pair| u16::from_be_bytes([pair[0], *pair.get(1).unwrap_or(&0)]));
    words.fold(0, |sum, word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    })
}

/// `datagram` with its checksum, between these addresses.
fn sealed(addresses: &[u8], datagram: &[u8]) -> Vec<u8> {
    let checksum = !sum(&[addresses, &[0, UDP], &datagram[4..6], datagram]);
    let checksum = if checksum == 0 { u16::MAX } else { checksum };
    [&datagram[..6], &checksum.to_be_bytes(), &datagram[8..]].concat()
}

fn stamp(marker: u16, len: usize) -> Vec<u8> {
    [&marker.to_be_bytes(), &vec![0; len - 2][..]].concat()
}

fn udp(port: u16, payload: &[u8]) -> Vec<u8> {
    let header = [40_000, port, 8 + payload.len() as u16, 0].map(u16::to_be_bytes);
    [header.as_flattened(), payload].concat()
}

fn ipv4(protocol: u8, fragment: u16, options: &[u8], payload: &[u8]) -> Vec<u8> {
    let header_len = 20 + options.len() as u16;
    let (version_and_words, total_len) =
        (0x40 | (header_len / 4), header_len + payload.len() as u16);
    let fields = [version_and_words << 8, total_len, 0, fragment].map(u16::to_be_bytes);
    let addresses = [198, 18, 0, 1, 198, 19, 0, 1];
    let checksum = !sum(&[fields.as_flattened(), &[64, protocol], &addresses, options]);
    let rest =
        [&checksum.to_be_bytes(), &addresses[..], options, &sealed(&addresses, payload)].concat();
    [fields.as_flattened(), &[64, protocol], &rest].concat()
}

fn ipv6(next_header: u8, payload: &[u8]) -> Vec<u8> {
    let payload_len = (payload.len() as u16).to_be_bytes();
    let addresses = [0xFD; 32];
    let payload = sealed(&addresses, payload);
    [&[0x60, 0, 0, 0], &payload_len[..], &[next_header, 64], &addresses, &payload].concat()
}

fn tag(ether_type: u16, payload: &[u8]) -> Vec<u8> {
    [[7, ether_type].map(u16::to_be_bytes).as_flattened(), payload].concat()
}

fn ethernet(ether_type: u16, payload: &[u8]) -> Vec<u8> {
    [&[2; 12], &ether_type.to_be_bytes()[..], payload].concat()
}

fn over_ipv4(datagram: &[u8]) -> Vec<u8> {
    ethernet(IPV4, &ipv4(UDP, 0, &[], datagram))
}
