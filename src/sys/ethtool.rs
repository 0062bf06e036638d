//! A device's driver, queues, offloads and counters, by the SIOCETHTOOL ioctl that every kernel
//! has.
//!
//! The constants and `Ethtool*` structures are those of include/uapi/linux/ethtool.h. Runs of
//! fields that we do not read are given as arrays.
#![expect(unsafe_code, reason = "ioctl")]

use std::collections::BTreeMap;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use socket2::{Domain, Socket, Type};

use super::{Call, CallResult, checked, read_prefix};

const ETHTOOL_GSET: u32 = 0x01;
const ETHTOOL_GDRVINFO: u32 = 0x03;
const ETHTOOL_GRINGPARAM: u32 = 0x10;
const ETHTOOL_GSTRINGS: u32 = 0x1B;
const ETHTOOL_GSTATS: u32 = 0x1D;
const ETHTOOL_GPFLAGS: u32 = 0x27;
const ETHTOOL_GRXFH: u32 = 0x29;
const ETHTOOL_GSSET_INFO: u32 = 0x37;
const ETHTOOL_GFEATURES: u32 = 0x3A;
const ETHTOOL_SFEATURES: u32 = 0x3B;
const ETHTOOL_GCHANNELS: u32 = 0x3C;
const ETH_SS_STATS: u32 = 1;
const ETH_SS_PRIV_FLAGS: u32 = 2;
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
    rest: [u32; 16],
}

/// `struct ethtool_channels`
#[repr(C)]
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
pub struct Channels {
    pub cmd: u32,
    pub max_rx: u32,
    pub max_tx: u32,
    pub max_other: u32,
    pub max_combined: u32,
    pub rx: u32,
    pub tx: u32,
    pub other: u32,
    pub combined: u32,
}

/// Each array is for the RX, mini, jumbo and TX rings.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct EthtoolRingparam {
    cmd: u32,
    max_pending: [u32; 4],
    pending: [u32; 4],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct EthtoolCmd {
    cmd: u32,
    link_modes: [u32; 2],
    speed: u16,
    duplex_to_maxrxpkt: [u8; 14],
    speed_hi: u16,
    rest: [u8; 14],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct EthtoolRxnfc {
    cmd: u32,
    flow_type: u32,
    data: u64,
    rest: [u64; 22],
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

// The kernel writes these structures whole, so a missing field would be a buffer overflow.
const _: () = {
    assert!(size_of::<EthtoolDrvinfo>() == 196);
    assert!(size_of::<Channels>() == 36);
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

/// Queries the devices of the network namespace that it was opened in. A query returns `None` if
/// the driver does not support it.
#[derive(Clone)]
pub struct Ethtool(Arc<Socket>);

impl Ethtool {
    pub fn open() -> CallResult<Self> {
        Socket::new(Domain::IPV4, Type::DGRAM, None).map(Arc::new).map(Self).call("socket")
    }

    pub fn driver(&self, device: &str) -> Option<DriverInfo> {
        // SAFETY: ETHTOOL_GDRVINFO writes one `struct ethtool_drvinfo`.
        let info: EthtoolDrvinfo = unsafe { self.get(device, ETHTOOL_GDRVINFO) }?;
        let [name, version, firmware, bus] =
            [info.driver, info.version, info.fw_version, info.bus_info].map(text);
        Some(DriverInfo { name, version, firmware, bus })
    }

    pub fn channels(&self, device: &str) -> Option<Channels> {
        // SAFETY: ETHTOOL_GCHANNELS writes one `struct ethtool_channels`.
        let channels: Channels = unsafe { self.get(device, ETHTOOL_GCHANNELS) }?;
        (channels.rx + channels.tx + channels.combined > 0).then_some(channels)
    }

    /// The number of descriptors in each hardware receive ring, and in each transmit ring.
    pub fn ring_sizes(&self, device: &str) -> Option<[Option<u32>; 2]> {
        // SAFETY: ETHTOOL_GRINGPARAM writes one `struct ethtool_ringparam`.
        let rings: EthtoolRingparam = unsafe { self.get(device, ETHTOOL_GRINGPARAM) }?;
        let [rx, .., tx] = rings.pending;
        Some([rx, tx].map(|size| (size > 0).then_some(size)))
    }

    pub fn speed_mbps(&self, device: &str) -> Option<u32> {
        // SAFETY: ETHTOOL_GSET writes one `struct ethtool_cmd`.
        let settings: EthtoolCmd = unsafe { self.get(device, ETHTOOL_GSET) }?;
        let speed = u32::from(settings.speed_hi) << 16 | u32::from(settings.speed);
        (!UNKNOWN_SPEEDS.contains(&speed)).then_some(speed)
    }

    /// The offloads that are on, by the kernel's names.
    pub fn features(&self, device: &str) -> Option<Vec<String>> {
        let names = self.string_set(device, ETH_SS_FEATURES)?;
        let size = names.len().div_ceil(FEATURES_PER_BLOCK);
        let header = [ETHTOOL_GFEATURES, size as u32];
        // SAFETY: `ethtool_get_features` writes the header and at most `size` blocks.
        let (_, blocks) = unsafe { self.get_array::<_, [u32; 4]>(device, header, size) }?;
        let states = blocks.flat_map(|[_available, _requested, active, _never_changed]| {
            (0..FEATURES_PER_BLOCK).map(move |bit| active & (1 << bit) != 0)
        });
        Some(states.zip(names).filter_map(|(is_on, name)| is_on.then_some(name)).collect())
    }

    /// The driver's own switches, and whether each is on.
    pub fn private_flags(&self, device: &str) -> Option<BTreeMap<String, bool>> {
        // SAFETY: ETHTOOL_GPFLAGS writes one `struct ethtool_value`: the command and the bits.
        let [_, bits]: [u32; 2] = unsafe { self.get(device, ETHTOOL_GPFLAGS) }?;
        let states = (0..u32::BITS).map(|bit| bits >> bit & 1 != 0);
        Some(self.string_set(device, ETH_SS_PRIV_FLAGS)?.into_iter().zip(states).collect())
    }

    /// Switches one offload on, and leaves the others as they are.
    pub fn enable_feature(&self, device: &str, feature: &str) -> Option<()> {
        let names = self.string_set(device, ETH_SS_FEATURES)?;
        let index = names.iter().position(|name| name == feature)?;
        let size = names.len().div_ceil(FEATURES_PER_BLOCK);
        // The header, and then each block's two masks: what to change, and its new values.
        let mut request = vec![[0; 2]; 1 + size];
        request[0] = [ETHTOOL_SFEATURES, size as u32];
        request[1 + index / FEATURES_PER_BLOCK] = [1 << (index % FEATURES_PER_BLOCK); 2];
        // SAFETY: `ethtool_set_features` reads the header and `size` blocks, and writes nothing.
        unsafe { self.ioctl(device, bytemuck::cast_slice_mut(&mut request)) }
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
        let header = [ETHTOOL_GSTATS, names.len() as u32];
        // SAFETY: the driver has just reported how many counters it has. The buffer holds those
        // and SPARE_ENTRIES more, in case it has added queues since.
        let ([_, count], values) =
            unsafe { self.get_array(device, header, names.len() + SPARE_ENTRIES) }?;
        // vmxnet3 indents its names, and repeats them for each queue.
        let mut statistics = BTreeMap::<String, u64>::new();
        for (name, value) in names.iter().zip(values) {
            let total = statistics.entry(name.trim().into()).or_default();
            *total = total.wrapping_add(value);
        }
        (count as usize == names.len()).then_some(statistics)
    }

    fn string_set(&self, device: &str, string_set: u32) -> Option<Vec<String>> {
        let sset_mask = 1 << string_set;
        let mut info = EthtoolSsetInfo { cmd: ETHTOOL_GSSET_INFO, sset_mask, ..Zeroable::zeroed() };
        // SAFETY: ETHTOOL_GSSET_INFO writes one count per bit of the mask, which has one bit.
        unsafe { self.ioctl(device, bytemuck::bytes_of_mut(&mut info)) }?;

        let header = [ETHTOOL_GSTRINGS, string_set, info.count];
        // SAFETY: the driver has just reported how many names it has. The buffer holds those and
        // SPARE_ENTRIES more, in case it has added queues since.
        let ([.., count], names) =
            unsafe { self.get_array(device, header, info.count as usize + SPARE_ENTRIES) }?;
        Some(names.take(count as usize).map(text).collect())
    }

    /// # Safety
    /// `Reply` must hold all that `command` writes.
    unsafe fn get<Reply: Pod>(&self, device: &str, command: u32) -> Option<Reply> {
        let mut reply = Reply::zeroed();
        bytemuck::bytes_of_mut(&mut reply)[..4].copy_from_slice(&command.to_ne_bytes());
        // SAFETY: as the caller promises.
        unsafe { self.ioctl(device, bytemuck::bytes_of_mut(&mut reply)) }.map(|()| reply)
    }

    /// For a structure that ends in a flexible array. `header` begins with the command, and ends
    /// with the number of entries.
    ///
    /// # Safety
    /// The command must write no more than `capacity` entries.
    unsafe fn get_array<Header: Pod, Entry: Pod>(
        &self,
        device: &str,
        header: Header,
        capacity: usize,
    ) -> Option<(Header, impl Iterator<Item = Entry>)> {
        let start = size_of::<Header>();
        let mut bytes = vec![0; start + capacity * size_of::<Entry>()];
        bytes[..start].copy_from_slice(bytemuck::bytes_of(&header));
        // SAFETY: as the caller promises.
        unsafe { self.ioctl(device, &mut bytes) }?;
        let offsets = (start..bytes.len()).step_by(size_of::<Entry>());
        Some((read_prefix(&bytes)?, offsets.map_while(move |at| read_prefix(&bytes[at..]))))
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

fn text(name: Name) -> String {
    let len = name.iter().position(|&byte| byte == 0).unwrap_or(name.len());
    String::from_utf8_lossy(&name[..len]).into_owned()
}
