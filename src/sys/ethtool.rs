//! A device's driver, queues, offloads and counters, by the SIOCETHTOOL ioctl that every kernel
//! has.
//!
//! The constants and `Ethtool*` structures are those of include/uapi/linux/ethtool.h.
#![expect(unsafe_code, reason = "ioctl")]

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::os::fd::{AsRawFd, OwnedFd};

use bytemuck::{Pod, Zeroable};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::{Call, CallResult, checked};

const ETHTOOL_GSET: u32 = 0x01;
const ETHTOOL_GDRVINFO: u32 = 0x03;
const ETHTOOL_GRINGPARAM: u32 = 0x10;
const ETHTOOL_GSTRINGS: u32 = 0x1B;
const ETHTOOL_GSTATS: u32 = 0x1D;
const ETHTOOL_GRXFH: u32 = 0x29;
const ETHTOOL_GSSET_INFO: u32 = 0x37;
const ETHTOOL_GFEATURES: u32 = 0x3A;
const ETHTOOL_SFEATURES: u32 = 0x3B;
const ETHTOOL_GCHANNELS: u32 = 0x3C;
const ETH_SS_STATS: u32 = 1;
const ETH_SS_FEATURES: u32 = 4;
const UDP_V4_FLOW: u32 = 2;
const UDP_V6_FLOW: u32 = 6;
const RXH_L4_B_0_1: u64 = 1 << 6;
/// The speeds by which drivers say that they do not know.
const UNKNOWN_SPEEDS: [u32; 3] = [0, u16::MAX as u32, u32::MAX];
const FEATURES_PER_BLOCK: usize = 32;

/// Extra room for ETHTOOL_GSTRINGS and ETHTOOL_GSTATS. `ethtool_get_strings` and
/// `ethtool_get_stats` ignore the buffer's size and write as many entries as the driver has at
/// that moment, which is more than we counted if queues were just added.
const SPARE_ENTRIES: usize = 32_768;

/// A NUL-padded string of ETH_GSTRING_LEN bytes.
type Name = [u8; 32];

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct EthtoolDrvinfo {
    cmd: u32,
    driver: Name,
    version: Name,
    fw_version: Name,
    bus_info: Name,
    erom_version: Name,
    reserved2: [u8; 12],
    n_priv_flags: u32,
    n_stats: u32,
    testinfo_len: u32,
    eedump_len: u32,
    regdump_len: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct EthtoolChannels {
    cmd: u32,
    max_rx: u32,
    max_tx: u32,
    max_other: u32,
    max_combined: u32,
    rx_count: u32,
    tx_count: u32,
    other_count: u32,
    combined_count: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct EthtoolRingparam {
    cmd: u32,
    rx_max_pending: u32,
    rx_mini_max_pending: u32,
    rx_jumbo_max_pending: u32,
    tx_max_pending: u32,
    rx_pending: u32,
    rx_mini_pending: u32,
    rx_jumbo_pending: u32,
    tx_pending: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct EthtoolCmd {
    cmd: u32,
    supported: u32,
    advertising: u32,
    speed: u16,
    duplex: u8,
    port: u8,
    phy_address: u8,
    transceiver: u8,
    autoneg: u8,
    mdio_support: u8,
    maxtxpkt: u32,
    maxrxpkt: u32,
    speed_hi: u16,
    eth_tp_mdix: u8,
    eth_tp_mdix_ctrl: u8,
    lp_advertising: u32,
    reserved: [u32; 2],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct EthtoolRxnfc {
    cmd: u32,
    flow_type: u32,
    data: u64,
    /// `struct ethtool_rx_flow_spec`, which ETHTOOL_GRXFH does not use.
    fs: [u64; 21],
    rule_cnt: u32,
    padding: u32,
}

/// `struct ethtool_sset_info`, with room for the size of one string set.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct EthtoolSsetInfo {
    cmd: u32,
    reserved: u32,
    sset_mask: u64,
    count: u32,
    padding: u32,
}

/// Followed by `len` names.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct EthtoolGstrings {
    cmd: u32,
    string_set: u32,
    len: u32,
}

/// Followed by `n_stats` 64-bit counters.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct EthtoolStats {
    cmd: u32,
    n_stats: u32,
}

/// `struct ethtool_gfeatures` and `struct ethtool_sfeatures`. Followed by `size` blocks.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct EthtoolFeatures {
    cmd: u32,
    size: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct EthtoolGetFeaturesBlock {
    available: u32,
    requested: u32,
    active: u32,
    never_changed: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct EthtoolSetFeaturesBlock {
    valid: u32,
    requested: u32,
}

// The kernel writes these structures whole, so a missing field would be a buffer overflow.
const _: () = {
    assert!(size_of::<EthtoolDrvinfo>() == 196);
    assert!(size_of::<EthtoolChannels>() == 36);
    assert!(size_of::<EthtoolRingparam>() == 36);
    assert!(size_of::<EthtoolCmd>() == 44);
    assert!(size_of::<EthtoolRxnfc>() == 192);
};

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

/// Queries the devices of the network namespace that it was opened in. A query returns `None` if
/// the driver does not support it.
#[derive(Debug)]
pub struct Ethtool(OwnedFd);

impl Ethtool {
    pub fn open() -> CallResult<Self> {
        let socket = rustix::net::socket_with(
            AddressFamily::INET,
            SocketType::DGRAM,
            SocketFlags::CLOEXEC,
            None,
        );
        socket.map(Self).call("socket")
    }

    pub fn try_clone(&self) -> CallResult<Self> {
        self.0.try_clone().map(Self).call("dup")
    }

    pub fn driver(&self, device: &str) -> Option<DriverInfo> {
        let mut info = EthtoolDrvinfo { cmd: ETHTOOL_GDRVINFO, ..Zeroable::zeroed() };
        // SAFETY: ETHTOOL_GDRVINFO writes one `struct ethtool_drvinfo`.
        unsafe { self.ioctl(device, bytemuck::bytes_of_mut(&mut info)) }?;
        Some(DriverInfo {
            name: text(&info.driver),
            version: text(&info.version),
            firmware: text(&info.fw_version),
            bus: text(&info.bus_info),
        })
    }

    pub fn channels(&self, device: &str) -> Option<Channels> {
        let mut channels = EthtoolChannels { cmd: ETHTOOL_GCHANNELS, ..Zeroable::zeroed() };
        // SAFETY: ETHTOOL_GCHANNELS writes one `struct ethtool_channels`.
        unsafe { self.ioctl(device, bytemuck::bytes_of_mut(&mut channels)) }?;
        if channels.rx_count + channels.tx_count + channels.combined_count == 0 {
            return None;
        }
        Some(Channels {
            rx: channels.rx_count,
            tx: channels.tx_count,
            combined: channels.combined_count,
            max_rx: channels.max_rx,
            max_tx: channels.max_tx,
            max_combined: channels.max_combined,
        })
    }

    /// The number of descriptors in each hardware receive ring, and in each transmit ring.
    pub fn ring_sizes(&self, device: &str) -> Option<[Option<u32>; 2]> {
        let mut rings = EthtoolRingparam { cmd: ETHTOOL_GRINGPARAM, ..Zeroable::zeroed() };
        // SAFETY: ETHTOOL_GRINGPARAM writes one `struct ethtool_ringparam`.
        unsafe { self.ioctl(device, bytemuck::bytes_of_mut(&mut rings)) }?;
        Some([rings.rx_pending, rings.tx_pending].map(|size| (size > 0).then_some(size)))
    }

    pub fn speed_mbps(&self, device: &str) -> Option<u32> {
        let mut settings = EthtoolCmd { cmd: ETHTOOL_GSET, ..Zeroable::zeroed() };
        // SAFETY: ETHTOOL_GSET writes one `struct ethtool_cmd`.
        unsafe { self.ioctl(device, bytemuck::bytes_of_mut(&mut settings)) }?;
        let speed = u32::from(settings.speed_hi) << 16 | u32::from(settings.speed);
        (!UNKNOWN_SPEEDS.contains(&speed)).then_some(speed)
    }

    /// The offloads that are on, by the kernel's names.
    pub fn features(&self, device: &str) -> Option<Vec<String>> {
        let names = self.string_set(device, ETH_SS_FEATURES)?;
        let size = names.len().div_ceil(FEATURES_PER_BLOCK);
        let header = EthtoolFeatures { cmd: ETHTOOL_GFEATURES, size: size as u32 };
        let mut buffer = Buffer::<_, EthtoolGetFeaturesBlock>::new(header, size);
        // SAFETY: `ethtool_get_features` writes the header and at most `size` blocks.
        unsafe { self.ioctl(device, &mut buffer.bytes) }?;

        let mut active = Vec::new();
        for (block, names) in buffer.entries().zip(names.chunks(FEATURES_PER_BLOCK)) {
            for (bit, name) in names.iter().enumerate() {
                if block.active & (1 << bit) != 0 {
                    active.push(name.clone());
                }
            }
        }
        Some(active)
    }

    /// Switches one offload on, and leaves the others as they are.
    pub fn enable_feature(&self, device: &str, feature: &str) -> Option<()> {
        let names = self.string_set(device, ETH_SS_FEATURES)?;
        let index = names.iter().position(|name| name == feature)?;
        let size = names.len().div_ceil(FEATURES_PER_BLOCK);
        let header = EthtoolFeatures { cmd: ETHTOOL_SFEATURES, size: size as u32 };
        let mut blocks = vec![EthtoolSetFeaturesBlock::zeroed(); size];
        let bit = 1 << (index % FEATURES_PER_BLOCK);
        blocks[index / FEATURES_PER_BLOCK] = EthtoolSetFeaturesBlock { valid: bit, requested: bit };
        let mut request = [bytemuck::bytes_of(&header), bytemuck::cast_slice(&blocks)].concat();
        // SAFETY: `ethtool_set_features` reads the header and `size` blocks, and writes nothing.
        unsafe { self.ioctl(device, &mut request) }
    }

    /// Whether RSS includes the UDP source port in its hash.
    pub fn hashes_udp_ports(&self, device: &str, is_ipv4: bool) -> Option<bool> {
        let flow_type = if is_ipv4 { UDP_V4_FLOW } else { UDP_V6_FLOW };
        let mut hash = EthtoolRxnfc { cmd: ETHTOOL_GRXFH, flow_type, ..Zeroable::zeroed() };
        // SAFETY: ETHTOOL_GRXFH reads and writes at most one `struct ethtool_rxnfc`.
        unsafe { self.ioctl(device, bytemuck::bytes_of_mut(&mut hash)) }?;
        // A device without RSS reports no fields, and may be steered by its hypervisor.
        (hash.data != 0).then_some(hash.data & RXH_L4_B_0_1 != 0)
    }

    /// The driver's own counters, as `ethtool -S` shows them.
    pub fn statistics(&self, device: &str) -> Option<BTreeMap<String, u64>> {
        let names = self.string_set(device, ETH_SS_STATS)?;
        let header = EthtoolStats { cmd: ETHTOOL_GSTATS, n_stats: names.len() as u32 };
        let mut buffer = Buffer::<_, u64>::new(header, names.len() + SPARE_ENTRIES);
        // SAFETY: the driver has just reported how many counters it has. The buffer holds those
        // and SPARE_ENTRIES more, in case it has added queues since.
        unsafe { self.ioctl(device, &mut buffer.bytes) }?;
        if buffer.header().n_stats as usize != names.len() {
            return None;
        }
        // vmxnet3 indents its names, and repeats them for each queue.
        let mut statistics = BTreeMap::<String, u64>::new();
        for (name, value) in names.iter().zip(buffer.entries()) {
            let total = statistics.entry(name.trim().into()).or_default();
            *total = total.wrapping_add(value);
        }
        Some(statistics)
    }

    fn string_set(&self, device: &str, string_set: u32) -> Option<Vec<String>> {
        let mut info = EthtoolSsetInfo {
            cmd: ETHTOOL_GSSET_INFO,
            sset_mask: 1 << string_set,
            ..Zeroable::zeroed()
        };
        // SAFETY: ETHTOOL_GSSET_INFO writes one count per bit of the mask, which has one bit.
        unsafe { self.ioctl(device, bytemuck::bytes_of_mut(&mut info)) }?;

        let header = EthtoolGstrings { cmd: ETHTOOL_GSTRINGS, string_set, len: info.count };
        let mut buffer = Buffer::<_, Name>::new(header, info.count as usize + SPARE_ENTRIES);
        // SAFETY: the driver has just reported how many names it has. The buffer holds those and
        // SPARE_ENTRIES more, in case it has added queues since.
        unsafe { self.ioctl(device, &mut buffer.bytes) }?;
        let names = buffer.entries().take(buffer.header().len as usize);
        Some(names.map(|name| text(&name)).collect())
    }

    /// Runs the command that `buffer` starts with. The reply overwrites the request.
    ///
    /// # Safety
    /// The kernel is not told the buffer's size. It must hold all that the command reads and
    /// writes.
    unsafe fn ioctl(&self, device: &str, buffer: &mut [u8]) -> Option<()> {
        let mut ifr_name = [0; libc::IFNAMSIZ];
        for (slot, byte) in ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(device.bytes()) {
            *slot = byte as libc::c_char;
        }
        let ifr_ifru = libc::__c_anonymous_ifr_ifru { ifru_data: buffer.as_mut_ptr().cast() };
        let mut request = libc::ifreq { ifr_name, ifr_ifru };
        // SAFETY: `request` is a whole `struct ifreq`, and the caller vouches for the buffer.
        let returned =
            unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) };
        checked(returned).ok().map(drop)
    }
}

/// A C structure that ends in a flexible array.
struct Buffer<Header, Entry> {
    bytes: Vec<u8>,
    layout: PhantomData<(Header, Entry)>,
}

impl<Header: Pod, Entry: Pod> Buffer<Header, Entry> {
    /// `header`, followed by `capacity` zeroed entries.
    fn new(header: Header, capacity: usize) -> Self {
        let mut bytes = vec![0; size_of::<Header>() + capacity * size_of::<Entry>()];
        bytes[..size_of::<Header>()].copy_from_slice(bytemuck::bytes_of(&header));
        Self { bytes, layout: PhantomData }
    }

    fn header(&self) -> Header {
        bytemuck::pod_read_unaligned(&self.bytes[..size_of::<Header>()])
    }

    fn entries(&self) -> impl Iterator<Item = Entry> {
        let entries = self.bytes[size_of::<Header>()..].chunks_exact(size_of::<Entry>());
        entries.map(bytemuck::pod_read_unaligned)
    }
}

fn text(name: &Name) -> String {
    let len = name.iter().position(|&byte| byte == 0).unwrap_or(name.len());
    String::from_utf8_lossy(&name[..len]).into_owned()
}
