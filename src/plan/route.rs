//! Where a test's packets go, and who is at the other end.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use super::io::{Cores, Workers};
use crate::engine::spec::Listen;
use crate::host::net::path::Path;
use crate::host::net::two_ports::TwoPorts;
use crate::host::net::veth::Forwarding;
use results::record::PathKind;

pub const DEFAULT_PORT: u16 = 5301;
/// With a source port each, so many destination ports make a quarter of a million flows.
pub const MAX_ANSWERING_PORTS: u16 = 4;
/// Each stream towards a client takes a port there, and a hole in any NAT on the way.
pub const MAX_RETURN_STREAMS: u32 = 128;
pub const LOCALHOST: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

#[derive(Debug, Clone)]
#[allow(clippy::large_enum_variant, reason = "a command has few plans")]
pub enum Route {
    /// This host sends, and controls no receiver.
    To(Path),
    /// This host receives, and controls no sender.
    Listen(Listen),
    /// The other end is an `xdpbench serve`.
    Peer(Box<Peer>),
    /// Both ends are on this host.
    Loopback(Loopback),
    /// Out of one port of this host, and back in at another.
    TwoPorts(Box<TwoPorts>),
}

#[derive(Debug, Clone)]
pub struct Peer {
    pub path: Path,
    /// The workers on the peer.
    pub workers: Workers,
}

#[derive(Debug, Clone)]
pub struct Loopback {
    pub path: LocalPath,
    pub cores: Cores,
    /// `None` is the default port, or another if that is taken.
    pub port: Option<u16>,
    /// This many connected sockets share the receiver's port.
    pub sockets: Option<u32>,
    /// The kernel's receive work is steered to the reader's own CPU.
    pub overloads_reader: bool,
    /// A reader that is woken waits this long, so that a burst is sent before it is read.
    pub read_delay: Option<Duration>,
}

impl Loopback {
    pub fn new(path: LocalPath, cores: Cores) -> Self {
        Self { path, cores, port: None, sockets: None, overloads_reader: false, read_delay: None }
    }

    pub fn shares_cpu(&self) -> bool {
        self.cores.senders.iter().any(|cpu| self.cores.receivers.contains(cpu))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LocalPath {
    Lo,
    /// A veth pair between two private namespaces.
    Veth,
    /// Two pairs, with a third namespace that forwards.
    Forwarded(Forwarding),
}

/// Who sends, as seen from the client.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Direction {
    Forward,
    Reverse,
    Both,
}

impl LocalPath {
    pub fn kind(self) -> PathKind {
        match self {
            Self::Lo => PathKind::Lo,
            Self::Veth => PathKind::Veth,
            Self::Forwarded(Forwarding::Route) => PathKind::Route,
            Self::Forwarded(Forwarding::Bridge) => PathKind::Bridge,
            Self::Forwarded(Forwarding::XdpRedirect) => PathKind::XdpRedirect,
        }
    }
}

impl Direction {
    pub fn new(is_reverse: bool, is_both: bool) -> Self {
        match (is_both, is_reverse) {
            (true, _) => Self::Both,
            (false, true) => Self::Reverse,
            (false, false) => Self::Forward,
        }
    }
}

impl Route {
    /// The path out of this host, where it is known before the test.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::To(path) => Some(path),
            Self::Peer(peer) => Some(&peer.path),
            Self::TwoPorts(ports) => Some(&ports.forward),
            Self::Listen(_) | Self::Loopback(_) => None,
        }
    }

    /// Those through each of this host's devices that the test uses, where they are known.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let back = if let Self::TwoPorts(ports) = self { Some(&ports.reverse) } else { None };
        self.path().into_iter().chain(back)
    }

    /// An address of the packets' IP version, which decides the length of their headers.
    pub fn destination(&self) -> IpAddr {
        self.path().map_or(LOCALHOST, |path| path.destination.ip())
    }
}
