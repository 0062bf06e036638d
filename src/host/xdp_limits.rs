//! Why a driver would refuse a native XDP program. The kernel gives only an errno.

use super::device::Device;
use crate::error::Error;

/// Each driver's largest MTU for a program without fragments, on 4 KiB pages.
const MTU_LIMITS: [(&str, u32); 14] = [
    ("bnxt_en", 3502),
    ("ena", 3498),
    ("gve", 2032),
    ("hv_netvsc", 3506),
    ("i40e", 3046),
    ("ice", 3046),
    ("igb", 3046),
    ("igc", 1500),
    ("ixgbe", 3050),
    ("mana", 3506),
    ("mlx4_en", 3498),
    ("mlx5_core", 3498),
    ("veth", 3498),
    ("virtio_net", 3506),
];

/// The kernel says so from Linux 6.3. Before that, only the driver's name can tell.
pub fn has_native_xdp(device: &Device) -> bool {
    let is_known = || MTU_LIMITS.iter().any(|(driver, _)| *driver == device.driver.name);
    device.xdp.map_or_else(is_known, |features| features.native)
}

/// Each setting of `device` that is known to stand in the way, with the command that mends it.
pub fn obstacles(device: &Device) -> Vec<Error> {
    let (name, driver, mtu) = (device.name(), device.driver.name.as_str(), device.link.mtu);
    let mut found = Vec::new();
    let mut add = |cause: String, command: String| {
        found.push(Error::new(cause).remedy(format!("run: {command}")));
    };

    if let Some((_, limit)) =
        MTU_LIMITS.iter().find(|(known, limit)| *known == driver && mtu > *limit)
    {
        add(
            format!("{name}'s MTU of {mtu} is past the {limit} that {driver} allows with XDP"),
            format!("ip link set {name} mtu {limit}"),
        );
    }
    if device.has_feature("rx-lro") && ["gve", "hv_netvsc", "ixgbe", "mlx5_core"].contains(&driver)
    {
        add(format!("{driver} refuses XDP while LRO is on"), format!("ethtool -K {name} lro off"));
    }
    if device.has_feature("rx-gro-hw") && driver == "gve" {
        add(
            "gve refuses XDP while hardware GRO is on".into(),
            format!("ethtool -K {name} rx-gro-hw off"),
        );
    }
    // These two take the transmit queues for XDP out of the same allowance.
    if let Some(channels) = device.channels.filter(|_| ["ena", "gve"].contains(&driver)) {
        let half = (channels.max_combined.max(channels.max_tx) / 2).max(1);
        let (rx, tx) = (device.rx_queues(), device.tx_queues());
        if tx > half || rx != tx {
            let cause = format!(
                "{driver} needs as many RX as TX queues for XDP, {half} at most, and {name} has {rx} and {tx}"
            );
            add(cause, device.set_queues_command(half.min(rx).min(tx)));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::ethtool::Channels;

    fn remedies(driver: &str, mtu: u32, features: &[&str], channels: Channels) -> Vec<String> {
        let mut device = Device { channels: Some(channels), ..Device::default() };
        (device.link.name, device.link.mtu, device.driver.name) =
            ("eth0".into(), mtu, driver.into());
        device.features = features.iter().map(|&name| name.into()).collect();
        obstacles(&device)
            .into_iter()
            .map(|obstacle| obstacle.remedy.unwrap().replace("run: ", ""))
            .collect()
    }

    #[test]
    fn each_cloud_driver_as_it_boots_gets_its_remedies() {
        let combined = |combined| Channels { combined, max_combined: 8, ..Channels::default() };
        let separate = Channels { rx: 4, tx: 4, max_rx: 4, max_tx: 4, ..Channels::default() };
        assert_eq!(
            remedies("ena", 9001, &[], combined(8)),
            ["ip link set eth0 mtu 3498", "ethtool -L eth0 combined 4"]
        );
        assert_eq!(
            remedies("gve", 1460, &["rx-gro-hw"], separate),
            ["ethtool -K eth0 rx-gro-hw off", "ethtool -L eth0 rx 2 tx 2"]
        );
        assert_eq!(
            remedies("hv_netvsc", 1500, &["rx-lro"], combined(8)),
            ["ethtool -K eth0 lro off"]
        );
        assert_eq!(remedies("ena", 3498, &[], combined(4)), [""; 0]);
    }
}
