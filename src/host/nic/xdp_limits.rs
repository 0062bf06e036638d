//! Finds the settings that prevent native XDP or zero-copy. The kernel reports only an errno.

use super::device::{Device, HARDWARE_GRO, LRO};
use super::drivers::{Chunk, Rule, Xdp, XdpTransmit, ZeroCopyRule};
use crate::sys::netlink::link::Link;
use results::error::Error;

/// XDP_PACKET_HEADROOM: the space that the kernel reserves in front of a received frame.
pub const HEADROOM: usize = 256;
/// Ethernet, two VLAN tags and the FCS, as `xp_assign_dev` adds them to the MTU.
const FRAME_OVERHEAD: usize = 26;
const SMALL_CHUNK: usize = 2048;
const LARGE_CHUNK: usize = 4096;

/// The size of a receive buffer on `device`: 2048 bytes if every frame fits, and otherwise 4096.
pub fn chunk_size(device: &Device, is_zero_copy: bool) -> usize {
    let needs_large = is_zero_copy && device.driver().chunk.value == Chunk::Large;
    let mtu = if is_zero_copy { mtu_to_hold(device) } else { device.link.mtu };
    if needs_large || mtu > largest_mtu(SMALL_CHUNK) { LARGE_CHUNK } else { SMALL_CHUNK }
}

fn largest_mtu(chunk: usize) -> u32 {
    (chunk - HEADROOM - FRAME_OVERHEAD) as u32
}

fn mtu_to_hold(device: &Device) -> u32 {
    match device.driver().chunk.value {
        Chunk::HoldsMaxMtu => device.link.max_mtu.unwrap_or(device.link.mtu),
        Chunk::HoldsMtu | Chunk::Large => device.link.mtu,
    }
}

/// The largest MTU for a single-buffer program, where it is known.
fn mtu_limit(device: &Device) -> Option<u32> {
    device.driver().mtu_limit.value.filter(|_| rustix::param::page_size() == 4096)
}

/// Whether the driver can run our program natively, once any [`obstacles`] are gone. `None` if only
/// trying will tell.
pub fn has_native_xdp(device: &Device) -> Option<bool> {
    match (device.driver().xdp.value, device.xdp) {
        (Xdp::NoRedirect, _) => Some(false),
        _ if is_too_old(device) => Some(false),
        // ena and mlx5 advertise no XDP features while a setting prevents XDP.
        (_, Some(offered)) => Some(offered.native || hides_features(device)),
        (Xdp::None, None) => Some(false),
        (Xdp::Native | Xdp::ZeroCopy | Xdp::Unknown, None) => None,
    }
}

/// As [`has_native_xdp`], for zero-copy.
pub fn has_zero_copy(device: &Device) -> Option<bool> {
    match (device.driver().xdp.value, device.xdp) {
        (known, Some(_)) if hides_features(device) => Some(known == Xdp::ZeroCopy),
        (_, Some(offered)) => Some(offered.zero_copy),
        _ if device.link.kind.is_some() || is_too_old(device) => Some(false),
        (Xdp::ZeroCopy, None) if device.driver().vendor_build.is_some() => Some(true),
        (Xdp::ZeroCopy | Xdp::Unknown, None) => None,
        (Xdp::None | Xdp::NoRedirect | Xdp::Native, None) => Some(false),
    }
}

fn is_too_old(device: &Device) -> bool {
    device.xdp.is_none() && device.driver().version_without_xdp.value == Some(&device.info.version)
}

fn hides_features(device: &Device) -> bool {
    device.driver().rules_hide_features.value
        && device.xdp.is_some_and(|offered| !offered.native)
        && violations(device).next().is_some()
}

/// Whether `xdp-live` is worth suggesting.
pub fn can_send_live_frames(device: &Device) -> bool {
    let driver = device.driver();
    has_native_xdp(device).unwrap_or(driver.xdp.value != Xdp::Unknown)
        && matches!(driver.xdp_transmit.value, XdpTransmit::AnyCpu | XdpTransmit::CpuIsQueue)
        && obstacles(device).is_empty()
}

/// Each setting that is known to prevent native XDP, with the command that changes it.
pub fn obstacles(device: &Device) -> Vec<Error> {
    if has_native_xdp(device) == Some(false) {
        return Vec::new();
    }
    let mtu = mtu_obstacle(device).filter(|_| !device.driver().takes_multi_buffer.value);
    mtu.into_iter().chain(violations(device)).collect()
}

/// The MTU, if it is too large for a single-buffer program.
pub fn mtu_obstacle(device: &Device) -> Option<Error> {
    mtu_above(device, mtu_limit(device)?, &format!("{} allows with XDP", device.driver_name()))
}

fn mtu_above(device: &Device, limit: u32, who_allows: &str) -> Option<Error> {
    let Link { name, mtu, .. } = &device.link;
    (*mtu > limit).then(|| {
        Error::new(format!("{name}'s MTU of {mtu} is above the {limit} that {who_allows}"))
            .remedy(format!("run: ip link set {name} mtu {limit}"))
    })
}

fn violations(device: &Device) -> impl Iterator<Item = Error> {
    device.driver().rules.iter().filter_map(|rule| violation(device, rule.value))
}

fn violation(device: &Device, rule: Rule) -> Option<Error> {
    let name = device.name();
    let driver = device.driver_name();
    let rx = device.rx_queues();
    let tx = device.tx_queues();
    let (condition, command) = match rule {
        Rule::NoLro if device.has_feature(LRO) => {
            ("while LRO is on".into(), format!("ethtool -K {name} lro off"))
        }
        Rule::NoHardwareGro if device.has_feature(HARDWARE_GRO) => {
            // mlx5 shows header split whenever hardware GRO is on (mlx5e_ethtool_get_ringparam).
            // Only one that was asked for keeps it on, and older versions cannot set it.
            let split = match device.rx_buffers.splits_headers {
                true => format!(" (if it stays on, first: ethtool -G {name} tcp-data-split off)"),
                false => String::new(),
            };
            (format!("while hardware GRO is on{split}"), format!("ethtool -K {name} rx-gro-hw off"))
        }
        Rule::NoHeaderSplit if device.rx_buffers.splits_headers => {
            ("while header split is on".into(), format!("ethtool -G {name} tcp-data-split off"))
        }
        Rule::RxBufferLen(wanted) => {
            let len = device.rx_buffers.len.filter(|&len| len != wanted)?;
            let command = format!("ethtool -G {name} rx-buf-len {wanted}");
            (format!("with receive buffers of {len} bytes"), command)
        }
        Rule::HalfTheQueues => {
            let channels = device.channels?;
            let half = (channels.max_combined.max(channels.max_tx) / 2).max(1);
            if tx <= half && rx == tx {
                return None;
            }
            let condition = format!(
                "with {rx} RX and {tx} TX queues: it needs as many of each, and {half} at most"
            );
            (condition, device.set_queues_command(half.min(rx).min(tx)))
        }
        Rule::CombinedQueues if device.channels?.combined == 0 => {
            let command = format!("ethtool -L {name} rx 0 tx 0 combined {}", rx.min(tx));
            ("with separate RX and TX queues".into(), command)
        }
        Rule::NoVirtualFunctions if device.has_vfs => {
            let command = format!("echo 0 >/sys/class/net/{name}/device/sriov_numvfs");
            ("while it has virtual functions".into(), command)
        }
        _ => return None,
    };
    Some(Error::new(format!("{driver} refuses XDP {condition}")).remedy(format!("run: {command}")))
}

/// A known obstacle to zero-copy, other than the [`obstacles`] to any native program.
pub fn zero_copy_obstacle(device: &Device) -> Option<Error> {
    let name = device.name();
    let driver = device.driver_name();
    let needed = mtu_to_hold(device);
    let held = largest_mtu(LARGE_CHUNK);
    if needed > held.max(device.link.mtu) {
        let error = Error::new(format!(
            "{driver} needs zero-copy buffers that hold {name}'s largest possible MTU, {needed}, and they hold {held}"
        ));
        return Some(error.remedy("no setting of this host changes that; xdp-copy works"));
    }
    // A longer frame of the host's own would be cut up or dropped on the bound queues.
    mtu_above(device, mtu_limit(device).unwrap_or(u32::MAX).min(held), "zero-copy allows")
}

/// The virtio feature that zero-copy needs and the hypervisor does not offer. Xen guests do not
/// need ACCESS_PLATFORM, so this only explains a refusal and never prevents an attempt.
pub fn missing_virtio_feature(device: &Device) -> Option<Error> {
    const NEEDED: [(usize, &str, &str); 2] = [
        (33, "VIRTIO_F_ACCESS_PLATFORM", "iommu_platform=on,disable-legacy=on"),
        (40, "VIRTIO_F_RING_RESET", "queue_reset=on"),
    ];
    let applies = device.driver().zero_copy_rule.value == Some(ZeroCopyRule::VirtioFeatures);
    let bits = device.virtio_features.as_ref().filter(|_| applies)?.as_bytes();
    let (_, feature, option) =
        NEEDED.into_iter().find(|&(bit, ..)| bits.get(bit) == Some(&b'0'))?;
    let cause =
        format!("the hypervisor does not give {} {feature}, which zero-copy needs", device.name());
    let remedy = format!("in QEMU it is the NIC's {option}; xdp-copy works without");
    Some(Error::new(cause).remedy(remedy))
}
