//! A network device with its driver's settings, and its lower devices.

use std::collections::BTreeMap;

use super::drivers::Driver;
use crate::sys::ethtool::{Channels, DriverInfo};
use crate::sys::netlink::link::Link;
use crate::sys::netlink::netdev::XdpFeatures;
use crate::sys::netlink::rings::RxBuffers;
use results::record::Nic;

pub const LRO: &str = "rx-lro";
pub const HARDWARE_GRO: &str = "rx-gro-hw";

#[derive(Debug, Clone, Default)]
pub struct Device {
    pub link: Link,
    pub info: DriverInfo,
    pub channels: Option<Channels>,
    /// The offloads that are on.
    pub features: Vec<String>,
    pub private_flags: BTreeMap<String, bool>,
    /// `None` where sysfs does not show the device.
    pub deferral: Option<Deferral>,
    /// QEMU emulates it.
    pub is_emulated: bool,
    /// `None` before Linux 6.3, which does not report XDP features.
    pub xdp: Option<XdpFeatures>,
    pub rx_ring_size: Option<u32>,
    pub tx_ring_size: Option<u32>,
    pub rx_buffers: RxBuffers,
    pub speed_mbps: Option<u32>,
    pub numa_node: Option<u32>,
    /// The device is a virtual function of an SR-IOV NIC.
    pub is_vf: bool,
    /// The device is an SR-IOV NIC with virtual functions enabled.
    pub has_vfs: bool,
    /// The virtio feature bits, as in sysfs: one digit per bit, bit 0 first.
    pub virtio_features: Option<String>,
}

/// After a poll that found packets, NAPI leaves the interrupt off and polls again from a timer.
#[derive(Debug, Clone, Copy, Default)]
pub struct Deferral {
    /// `napi_defer_hard_irqs`
    pub polls: u64,
    /// `gro_flush_timeout`
    pub timeout_ns: u64,
}

impl Device {
    pub fn driver(&self) -> &'static Driver {
        Driver::of(&self.info, &self.link)
    }

    pub fn name(&self) -> &str {
        &self.link.name
    }

    pub fn driver_name(&self) -> &str {
        if self.info.name.is_empty() { "unnamed" } else { &self.info.name }
    }

    pub fn rx_queues(&self) -> u32 {
        self.channels.map_or(self.link.rx_queues, |channels| channels.combined + channels.rx)
    }

    pub fn tx_queues(&self) -> u32 {
        self.channels.map_or(self.link.tx_queues, |channels| channels.combined + channels.tx)
    }

    pub fn has_feature(&self, name: &str) -> bool {
        self.features.iter().any(|feature| feature == name)
    }

    /// The link's speed, unless it is one that a software device such as veth invents.
    pub fn link_bits_per_second(&self) -> Option<f64> {
        let is_real = matches!(self.link.kind.as_deref(), None | Some("vlan" | "bond"));
        self.speed_mbps.filter(|&mbps| is_real && mbps > 0).map(|mbps| 1e6 * f64::from(mbps))
    }

    /// The command that gives the device `count` queues.
    pub fn set_queues_command(&self, count: u32) -> String {
        match self.channels {
            Some(channels) if channels.max_combined == 0 => {
                format!("ethtool -L {} rx {count} tx {count}", self.name())
            }
            _ => format!("ethtool -L {} combined {count}", self.name()),
        }
    }

    pub fn to_record(&self) -> Nic {
        let known =
            |text: &String| Some(text.clone()).filter(|text| !["", "N/A"].contains(&text.as_str()));
        Nic {
            name: self.link.name.clone(),
            driver: known(&self.info.name),
            driver_version: known(&self.info.version),
            firmware: known(&self.info.firmware),
            bus: known(&self.info.bus),
            mtu: Some(self.link.mtu),
            rx_queues: Some(self.rx_queues()),
            tx_queues: Some(self.tx_queues()),
            speed_mbps: self.speed_mbps.filter(|_| self.link.kind.is_none()), // veth invents one
            numa_node: self.numa_node,
        }
    }
}

/// The lower devices that carry an interface's frames. AF_XDP sockets must be bound to these.
#[derive(Debug, Clone)]
pub struct LowerDevices {
    /// Frames may arrive on any of these. They are sent on the first.
    pub devices: Vec<Device>,
    /// The tag that a VLAN interface would have added.
    pub vlan: Option<u16>,
}

/// Finds the lower devices through one VLAN, then a bond or Azure's synthetic device (netvsc). Also
/// returns the VLAN's tag.
pub fn descend<'a>(
    upper: &'a Link,
    all: &'a [Link],
    is_netvsc: &dyn Fn(&Link) -> bool,
) -> (Vec<&'a Link>, Option<u16>) {
    let parent =
        all.iter().find(|link| upper.vlan_id.is_some() && Some(link.index) == upper.parent);
    let (upper, vlan) = parent.map_or((upper, None), |parent| (parent, upper.vlan_id));
    let usable = |link: &&Link| link.master == Some(upper.index) && link.has_carrier;
    let mut members: Vec<_> = all.iter().filter(usable).collect();
    if members.is_empty() || !(upper.is_kind("bond") || is_netvsc(upper)) {
        return (vec![upper], vlan);
    }
    // Only an active-backup bond has an active member, and it discards what the others receive.
    members.retain(|member| upper.active_member.is_none_or(|active| active == member.index));
    (if members.is_empty() { vec![upper] } else { members }, vlan)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn link(index: u32, name: &str, kind: Option<&str>, master: Option<u32>) -> Link {
        Link {
            index,
            name: name.into(),
            kind: kind.map(Into::into),
            master,
            has_carrier: true,
            ..Link::default()
        }
    }

    fn lower_names(all: &[Link], name: &str) -> (Vec<String>, Option<u16>) {
        let upper = all.iter().find(|link| link.name == name).unwrap();
        let (links, vlan) = descend(upper, all, &|link| link.name == "synthetic");
        (links.iter().map(|link| link.name.clone()).collect(), vlan)
    }

    #[test]
    fn azure_traffic_is_on_the_virtual_function_while_there_is_one() {
        let all = [link(2, "synthetic", None, None), link(3, "vf", None, Some(2))];
        assert_eq!(lower_names(&all, "synthetic").0, ["vf"]);
        assert_eq!(lower_names(&all[..1], "synthetic").0, ["synthetic"]);
    }

    #[test]
    fn a_vlan_on_a_bond_leads_to_the_members_that_are_in_use() {
        let vlan =
            Link { vlan_id: Some(7), parent: Some(2), ..link(5, "vlan", Some("vlan"), None) };
        let mut all = [
            link(2, "bond", Some("bond"), None),
            link(3, "a", None, Some(2)),
            link(4, "b", None, Some(2)),
            vlan,
        ];
        assert_eq!(lower_names(&all, "vlan"), (vec!["a".into(), "b".into()], Some(7)));
        all[0].active_member = Some(4);
        assert_eq!(lower_names(&all, "bond").0, ["b"]);
    }

    #[test]
    fn a_bridge_has_no_lower_devices() {
        let all = [link(2, "bridge", Some("bridge"), None), link(3, "port", None, Some(2))];
        assert_eq!(lower_names(&all, "bridge").0, ["bridge"]);
    }
}
