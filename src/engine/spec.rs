//! What an engine is opened for.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::Socket;

use super::opened::EngineInfo;
use crate::host::machine::placement::Occupied;
use crate::host::net::network::Network;
use crate::host::net::path::Path;
use crate::host::nic::device::Device;
use crate::packet::flows::Flows;
use crate::packet::frame::Ports;
use abi::Filter;

/// What the user can ask of any engine. `None` is the default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct EngineOptions {
    pub batch: Option<u32>,
    pub busy_poll: bool,
    pub verify_checksums: Option<bool>,
}

impl EngineOptions {
    /// Whether an XDP receiver leaves out packets with a wrong checksum, as the stack does.
    pub fn verifies_checksums(self) -> bool {
        self.verify_checksums.unwrap_or(true)
    }
}

/// With both `send` and `receive`, one worker exchanges packets on one stream.
pub struct OpenSpec<'a> {
    pub network: &'a Arc<Network>,
    pub options: EngineOptions,
    pub send: Option<SendSpec<'a>>,
    pub receive: Option<ReceiveSpec<'a>>,
    pub adopted: Option<&'a AdoptedSockets>,
}

pub struct SendSpec<'a> {
    pub path: &'a Path,
    pub workers: &'a [TxAssignment],
    pub lengths: &'a [usize],
    /// In place of the path's addresses and the streams' ports.
    pub flows: Option<Flows>,
    /// The user chose the workers' queues, which only AF_XDP can honour.
    pub has_fixed_queues: bool,
    /// The streams' source ports were agreed with a peer, so no others will do.
    pub has_fixed_ports: bool,
}

/// One worker's share of the sending.
#[derive(Debug, Clone)]
pub struct TxAssignment {
    pub cpu: u32,
    pub queue: u32,
    pub streams: Vec<Ports>,
}

pub struct ReceiveSpec<'a> {
    pub listen: &'a Listen,
    /// `None` is every queue.
    pub queues: Option<&'a [u32]>,
    pub workers: usize,
}

/// Where packets are expected.
#[derive(Debug, Clone, Default)]
pub struct Listen {
    /// `None` is every interface, which only sockets can do.
    pub device: Option<Device>,
    /// Only what arrives on `device` for its MAC address counts, with sockets too.
    pub only_on_device: bool,
    /// The address that sockets bind. `None` is every address of both IP versions.
    pub address: Option<IpAddr>,
    pub ports: Vec<u16>,
    /// Stamped packets count whatever their addresses and ports, which a range or NAT changes.
    pub takes_any_flow: bool,
    /// Multicast groups to join.
    pub groups: Vec<IpAddr>,
    /// The longest payload, where it is known.
    pub longest: Option<usize>,
    /// The most streams that will arrive, where that is known.
    pub streams: Option<u32>,
    /// The packets come from another port of this host.
    pub has_local_sender: bool,
    /// A sender of ours will use the same queues or ports.
    pub shared_with_sender: bool,
    /// What the test's other ends on this host use.
    pub occupied: Occupied,
    /// A worker that is woken waits this long before it reads.
    pub read_delay: Option<Duration>,
}

/// The connected sockets of streams that another protocol has set up, one per stream.
///
/// The socket engines send and receive on them. With AF_XDP they hold the ports, and serve as the
/// fallback sockets.
#[derive(Debug, Clone)]
pub struct AdoptedSockets {
    pub sockets: Vec<Arc<Socket>>,
    /// Why only an engine that uses the stack will do.
    pub needs_stack: Option<&'static str>,
    /// What a sender repeats through each payload, in place of zeros.
    pub pattern: Option<&'static [u8]>,
    /// A receiver has the kernel copy only each payload's header.
    pub reads_only_headers: bool,
}

impl OpenSpec<'_> {
    /// What an XDP program, attached as `info` says, selects of the packets that `listen` expects.
    pub(super) fn filter(&self, listen: &Listen, max_frame: usize, info: &EngineInfo) -> Filter {
        let device = listen.device.as_ref().filter(|_| listen.only_on_device);
        let own_mac = device.and_then(|device| device.link.mac);
        let mut filter = Filter {
            may_time: listen.has_local_sender.into(),
            has_own_mac: own_mac.is_some().into(),
            own_mac: own_mac.unwrap_or_default().0,
            takes_unmarked: self.adopted.is_some().into(),
            is_generic: info.is_generic().into(),
            verifies_checksums: self.options.verifies_checksums().into(),
            // These packets may be addressed to another host, and the stack would forward them.
            drops_bad_checksums: listen.takes_any_flow.into(),
            ..Filter::new(max_frame as u32)
        };
        if listen.takes_any_flow {
            filter.add_every_port();
        }
        listen.ports.iter().for_each(|&port| filter.add_port(port));
        filter
    }
}
