//! What a driver says of its device, by the SIOCETHTOOL call that every kernel has.
#![expect(unsafe_code, reason = "ioctl")]

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::{Call, CallResult, checked};

const GSET: u32 = 0x01;
const GDRVINFO: u32 = 0x03;
const GRINGPARAM: u32 = 0x10;
const GSTRINGS: u32 = 0x1B;
const GSTATS: u32 = 0x1D;
const GRXFH: u32 = 0x29;
const GSSET_INFO: u32 = 0x37;
const GFEATURES: u32 = 0x3A;
const SFEATURES: u32 = 0x3B;
const GCHANNELS: u32 = 0x3C;
const STATISTICS_SET: u32 = 1;
const FEATURES_SET: u32 = 4;
const NAME_LEN: usize = 32;

#[derive(Debug, Clone, Default)]
pub struct DriverInfo {
    pub name: String,
    pub version: String,
    pub firmware: String,
    pub bus: String,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Channels {
    pub rx: u32,
    pub tx: u32,
    pub combined: u32,
    pub max_rx: u32,
    pub max_tx: u32,
    pub max_combined: u32,
}

/// Asks about the devices of the namespace that it was opened in. `None` means the driver does not say.
#[derive(Debug)]
pub struct Ethtool(OwnedFd);

impl Ethtool {
    pub fn open() -> CallResult<Self> {
        let (family, flags) = (AddressFamily::INET, SocketFlags::CLOEXEC);
        rustix::net::socket_with(family, SocketType::DGRAM, flags, None).map(Self).call("socket")
    }

    pub fn try_clone(&self) -> CallResult<Self> {
        self.0.try_clone().map(Self).call("dup")
    }

    pub fn driver(&self, device: &str) -> Option<DriverInfo> {
        let reply = self.ask(device, &[GDRVINFO], 196)?;
        let field = |index: usize| text(&reply[4 + index * NAME_LEN..][..NAME_LEN]);
        Some(DriverInfo { name: field(0), version: field(1), firmware: field(2), bus: field(3) })
    }

    pub fn channels(&self, device: &str) -> Option<Channels> {
        let reply = self.ask(device, &[GCHANNELS], 36)?;
        let [max_rx, max_tx, max_combined, rx, tx, combined] =
            [1, 2, 4, 5, 6, 8].map(|at| word(&reply, at));
        (rx + tx + combined > 0).then_some(Channels {
            rx,
            tx,
            combined,
            max_rx,
            max_tx,
            max_combined,
        })
    }

    /// The descriptors in each hardware receive ring.
    pub fn rx_ring_size(&self, device: &str) -> Option<u32> {
        Some(word(&self.ask(device, &[GRINGPARAM], 36)?, 5)).filter(|&size| size > 0)
    }

    pub fn speed_mbps(&self, device: &str) -> Option<u32> {
        let reply = self.ask(device, &[GSET], 44)?;
        let half = |at: usize| u32::from(u16::from_ne_bytes([reply[at], reply[at + 1]]));
        Some(half(28) << 16 | half(12)).filter(|speed| ![0, 0xFFFF, u32::MAX].contains(speed))
    }

    /// The offloads that are on, by the kernel's names.
    pub fn features(&self, device: &str) -> Option<Vec<String>> {
        let names = self.names(device, FEATURES_SET)?;
        let blocks = names.len().div_ceil(32);
        let reply = self.ask(device, &[GFEATURES, blocks as u32], 8 + 16 * blocks)?;
        let active = |bit: usize| word(&reply, 2 + bit / 32 * 4 + 2) >> (bit % 32) & 1 != 0;
        Some(
            names
                .into_iter()
                .enumerate()
                .filter(|(bit, _)| active(*bit))
                .map(|(_, name)| name)
                .collect(),
        )
    }

    /// Switches one offload on, and leaves the others as they are.
    pub fn enable_feature(&self, device: &str, feature: &str) -> Option<()> {
        let names = self.names(device, FEATURES_SET)?;
        let bit = names.iter().position(|name| name == feature)?;
        let blocks = names.len().div_ceil(32);
        let mut request = vec![SFEATURES, blocks as u32];
        // Each block has the bits to change, then their new values.
        let mask = |block| if block == bit / 32 { 1 << (bit % 32) } else { 0 };
        request.extend((0..blocks).flat_map(|block| [mask(block); 2]));
        self.ask(device, &request, 4 * request.len()).map(drop)
    }

    /// Whether RSS takes the source port of UDP into its hash.
    pub fn hashes_udp_ports(&self, device: &str, is_ipv4: bool) -> Option<bool> {
        const UDP_V4_FLOW: u32 = 2;
        const UDP_V6_FLOW: u32 = 6;
        const RXH_L4_B_0_1: u64 = 1 << 6;
        const RXNFC_LEN: usize = 192;
        let flow = if is_ipv4 { UDP_V4_FLOW } else { UDP_V6_FLOW };
        let reply = self.ask(device, &[GRXFH, flow], RXNFC_LEN)?;
        let fields = u64::from_ne_bytes(reply.as_chunks().0[1]);
        // A device without RSS reports no fields, and may be steered by its hypervisor.
        (fields != 0).then_some(fields & RXH_L4_B_0_1 != 0)
    }

    /// The driver's own counters, as `ethtool -S` shows them.
    pub fn statistics(&self, device: &str) -> Option<BTreeMap<String, u64>> {
        let names = self.names(device, STATISTICS_SET)?;
        let reply =
            self.ask(device, &[GSTATS, names.len() as u32], 8 + 8 * with_spare(names.len()))?;
        let values = reply[8..].as_chunks().0.iter().map(|&bytes| u64::from_ne_bytes(bytes));
        if word(&reply, 1) as usize != names.len() {
            return None;
        }
        // vmxnet3 indents its names, and repeats them for each queue.
        let mut statistics = BTreeMap::<String, u64>::new();
        for (name, value) in names.iter().zip(values) {
            let total = statistics.entry(name.trim().into()).or_default();
            *total = total.wrapping_add(value);
        }
        Some(statistics)
    }

    fn names(&self, device: &str, set: u32) -> Option<Vec<String>> {
        let mask = (1_u64 << set).to_ne_bytes();
        let request = [GSSET_INFO, 0, word(&mask, 0), word(&mask, 1)];
        let count = word(&self.ask(device, &request, 20)?, 4) as usize;
        let reply =
            self.ask(device, &[GSTRINGS, set, count as u32], 12 + NAME_LEN * with_spare(count))?;
        Some(reply[12..].chunks(NAME_LEN).take(word(&reply, 2) as usize).map(text).collect())
    }

    fn ask(&self, device: &str, request: &[u32], reply_len: usize) -> Option<Vec<u8>> {
        let mut buffer: Vec<u8> = request.iter().flat_map(|word| word.to_ne_bytes()).collect();
        buffer.resize(reply_len, 0);
        let mut ifr_name = [0; libc::IFNAMSIZ];
        ifr_name[..libc::IFNAMSIZ - 1]
            .iter_mut()
            .zip(device.bytes())
            .for_each(|(to, byte)| *to = byte as _);
        let ifr_ifru = libc::__c_anonymous_ifr_ifru { ifru_data: buffer.as_mut_ptr().cast() };
        let mut request = libc::ifreq { ifr_name, ifr_ifru };
        // SAFETY: each caller in this file sizes the buffer for its command's reply.
        let returned =
            unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) };
        checked(returned).ok().map(|_| buffer)
    }
}

/// The kernel writes as many entries as there are now, which is more if queues were just added.
fn with_spare(count: usize) -> usize {
    count + 32_768
}

fn word(bytes: &[u8], index: usize) -> u32 {
    u32::from_ne_bytes(bytes.as_chunks().0[index])
}

fn text(field: &[u8]) -> String {
    String::from_utf8_lossy(field.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}
