//! Restores the receive offloads that attaching an XDP program switches off.
//!
//! `generic_xdp_install` clears LRO and hardware GRO, and LRO on the lower devices too.
//! `vmxnet3_xdp_set` clears LRO. Detaching restores none of them.

use super::device::{HARDWARE_GRO, LRO};
use crate::sys::ethtool::Ethtool;
use crate::sys::netlink::link::Link;

/// Offloads that were on. Dropping this switches them on again.
pub struct Offloads {
    ethtool: Ethtool,
    /// Pairs of a device's name and a feature.
    saved: Vec<(String, &'static str)>,
}

impl Offloads {
    /// Records the offloads of `device`, and of its lower devices among `all`.
    pub fn save(ethtool: &Ethtool, device: &Link, all: &[Link]) -> Self {
        let mut stack = vec![device];
        let mut next = 0;
        while let Some(&upper) = stack.get(next) {
            let is_lower = |link: &&Link| {
                let is_parent = upper.parent == Some(link.index) && !upper.is_kind("veth");
                link.index != upper.index && (is_parent || link.master == Some(upper.index))
            };
            stack.extend(all.iter().filter(is_lower));
            next += 1;
        }
        let mut saved = Vec::new();
        for link in stack {
            let on = ethtool.features(&link.name).unwrap_or_default();
            let at_risk = [LRO, HARDWARE_GRO].into_iter().filter(|&name| on.contains(&name.into()));
            saved.extend(at_risk.map(|feature| (link.name.clone(), feature)));
        }
        Self { ethtool: ethtool.clone(), saved }
    }

    /// Forgets the offloads that are still on, so that only our own change is undone.
    pub fn keep_switched_off(&mut self) {
        self.saved.retain(|(device, feature)| {
            self.ethtool.features(device).is_some_and(|on| on.iter().all(|on| on != feature))
        });
    }

    /// The `ethtool` commands that restore the offloads by hand.
    pub fn commands(&self) -> Option<String> {
        let command =
            |(device, feature): &(String, &str)| format!("ethtool -K {device} {feature} on");
        let commands: Vec<_> = self.saved.iter().rev().map(command).collect();
        (!commands.is_empty()).then(|| commands.join("; "))
    }
}

impl Drop for Offloads {
    fn drop(&mut self) {
        // Lower devices go first: an upper device can have LRO only while all of them do.
        for (device, feature) in self.saved.iter().rev() {
            self.ethtool.enable_feature(device, feature);
        }
    }
}
