//! Test models of devices that the tests cannot run, based on their drivers' source.

use super::net::path::{Path, PathOptions};
use super::nic::device::{Device, HARDWARE_GRO, LRO};
use crate::sys::ethtool::Channels;
use crate::sys::netlink::netdev::XdpFeatures;

/// Bits of `enum netdev_xdp_act`. NATIVE is BASIC and REDIRECT.
const NATIVE: u64 = 0b11;
const ZERO_COPY: u64 = 1 << 3;
const RX_SG: u64 = 1 << 5;

/// An `eth0` with all of 8 combined queues at MTU 1500, on a kernel that lists no XDP features.
pub fn device(driver: &str) -> Device {
    let channels = Channels { combined: 8, max_combined: 8, ..Channels::default() };
    let mut device = Device { channels: Some(channels), ..Device::default() };
    device.link.name = "eth0".into();
    device.link.mtu = 1500;
    device.link.mac = Some(Default::default());
    device.info.name = driver.into();
    device
}

/// An ENA device on EC2, with that version of the driver.
pub fn ena(version: &str) -> Device {
    let mut ena = device("ena");
    ena.link.mtu = 9001;
    ena.info.version = version.into();
    advertise(ena)
}

/// A gVNIC on one of GCP's newer machine types, in a VPC with that MTU.
pub fn gve(max_mtu: u32) -> Device {
    let mut gve = device("gve");
    gve.link.mtu = 1460;
    gve.link.max_mtu = Some(max_mtu);
    gve.channels = Some(Channels { rx: 8, tx: 8, max_rx: 8, max_tx: 8, ..Channels::default() });
    gve.features.push(HARDWARE_GRO.into());
    gve.rx_buffers.len = Some(4096);
    advertise(gve)
}

pub fn mlx5(features: &[&str]) -> Device {
    let features = features.iter().map(|&feature| feature.into()).collect();
    let mut mlx5 = Device { features, ..device("mlx5_core") };
    mlx5.rx_buffers.splits_headers = mlx5.has_feature(HARDWARE_GRO);
    advertise(mlx5)
}

/// Sets the feature bits that the driver shows with the device's present settings.
fn advertise(mut device: Device) -> Device {
    let bits = match device.driver_name() {
        "ena" if device.info.version.ends_with('g') => NATIVE | ZERO_COPY | RX_SG,
        "ena" if device.tx_queues() > 4 => 0,
        "ena" => NATIVE,
        "mlx5_core" if device.has_feature(LRO) || device.has_feature(HARDWARE_GRO) => 0,
        "mlx5_core" => NATIVE | ZERO_COPY | RX_SG,
        _ => NATIVE | ZERO_COPY,
    };
    device.xdp = Some(XdpFeatures::from_bits(bits));
    device
}

/// The device after a command line of `ip` or `ethtool`.
pub fn after(mut device: Device, command: &str) -> Device {
    let number = |word: &str| word.parse::<u32>().unwrap();
    let channels = device.channels.as_mut().unwrap();
    match command.split(' ').collect::<Vec<_>>()[..] {
        ["ip", "link", "set", "eth0", "mtu", mtu] => device.link.mtu = number(mtu),
        ["ethtool", "-L", "eth0", "combined", count] if channels.max_combined > 0 => {
            channels.combined = number(count);
        }
        ["ethtool", "-L", "eth0", "rx", rx, "tx", tx] if channels.max_combined == 0 => {
            channels.rx = number(rx);
            channels.tx = number(tx);
        }
        ["ethtool", "-K", "eth0", "lro", "off"] => device.features.retain(|on| on != LRO),
        ["ethtool", "-K", "eth0", feature, "off"] => device.features.retain(|on| on != feature),
        ["ethtool", "-G", "eth0", "rx-buf-len", len] => device.rx_buffers.len = Some(number(len)),
        ["ethtool", "-G", "eth0", "tcp-data-split", "off"] => {
            device.rx_buffers.splits_headers = false;
        }
        ["ethtool", "-L", "eth0", "rx", "0", "tx", "0", "combined", count] => {
            *channels = Channels { rx: 0, tx: 0, combined: number(count), ..*channels };
        }
        ["echo", "0", ">/sys/class/net/eth0/device/sriov_numvfs"] => device.has_vfs = false,
        _ => panic!("{} does not take `{command}`", device.driver_name()),
    }
    advertise(device)
}

/// To another host, by a device with that driver.
pub fn path(driver: &str) -> Path {
    let destination = ([10, 0, 0, 2], 5301).into();
    let options = PathOptions::default();
    let path = Path::through(device(driver), [10, 0, 0, 1].into(), destination, None, &options);
    Path { is_forced: false, ..path }
}
