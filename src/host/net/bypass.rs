//! What the user has set up between a socket and the device, and XDP would bypass.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;

use aya::programs::{ProgramError, SchedClassifier, TcAttachType};

use super::network::Network;
use crate::host::entries;
use crate::host::nic::device::Device;
use crate::sys::netlink::link::Link;
use crate::sys::netlink::{nftables, tc, xfrm};
use crate::sys::{CallError, Errno, iptables};
use results::error::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Egress,
    Ingress,
}

#[derive(Debug, Default)]
pub struct Bypassed {
    /// A shaping qdisc, tc filter or tcx program, such as `the tbf qdisc on eth0`.
    pub tc: Option<String>,
    /// `nftables`, `iptables` or `IPsec`, if it has rules on the packets' path.
    pub firewall: Option<&'static str>,
    /// The firewall or the tcx programs could not be read, for lack of privilege.
    pub is_incomplete: bool,
}

pub fn has_shaper(network: &Network, link: &Link) -> bool {
    network.netlink.qdiscs(link.index).unwrap_or_default().iter().any(|qdisc| qdisc.shapes)
}

impl Bypassed {
    /// For packets that leave or arrive by these interfaces.
    pub fn on(network: &Network, interfaces: &[(&Device, Side)]) -> Result<Self> {
        let mut found = Self::default();
        network.enter(|| {
            for &(upper, side) in interfaces {
                found.add_firewall(side);
                // Under a VLAN there may be a bond, which is not a lower device itself.
                let lower = network.lower_devices(upper)?;
                let parent = upper.link.parent.filter(|_| lower.vlan.is_some());
                let lower = lower.devices.iter().map(|device| device.link.index);
                for index in BTreeSet::from_iter(lower.chain(parent).chain([upper.link.index])) {
                    if let Some(link) = network.netlink.link(index)? {
                        found.add_tc(network, &link, side);
                    }
                }
            }
            Ok(())
        })?;
        Ok(found)
    }

    pub fn firewall_in_words(&self) -> Option<String> {
        self.firewall.map(|kind| format!("the firewall ({kind})"))
    }

    fn add_firewall(&mut self, side: Side) {
        let on_the_path = match side {
            Side::Egress => [libc::NF_INET_LOCAL_OUT, libc::NF_INET_POST_ROUTING],
            Side::Ingress => [libc::NF_INET_PRE_ROUTING, libc::NF_INET_LOCAL_IN],
        };
        let nftables = if may_have_nftables() { nftables::filtering_hooks() } else { Ok(vec![]) };
        let iptables = iptables::filtering_chains()
            .map(|chains| chains.iter().map(|chain| chain.hook).collect());
        let ipsec =
            if is_unloaded("xfrm", "xfrm_user") { Ok(vec![]) } else { xfrm::policy_hooks() };
        for (kind, hooks) in [("nftables", nftables), ("iptables", iptables), ("IPsec", ipsec)] {
            match hooks {
                Ok(hooks) if hooks.iter().any(|hook| on_the_path.contains(hook)) => {
                    self.firewall.get_or_insert(kind);
                }
                Err(CallError { errno: Errno::PERM | Errno::ACCESS, .. }) => {
                    self.is_incomplete = true;
                }
                _ => {}
            }
        }
    }

    fn add_tc(&mut self, network: &Network, link: &Link, side: Side) {
        // A kernel without traffic control refuses the request.
        let qdiscs = network.netlink.qdiscs(link.index).unwrap_or_default();
        let filters = qdiscs.iter().filter_map(|qdisc| match (qdisc.kind.as_str(), side) {
            ("clsact" | "ingress", Side::Ingress) => Some(tc::INGRESS_FILTERS),
            ("clsact", Side::Egress) => Some(tc::EGRESS_FILTERS),
            ("ingress", _) | (_, Side::Ingress) => None,
            (_, Side::Egress) => Some(qdisc.handle),
        });
        let has_filters = |parent| network.netlink.has_filters(link.index, parent);
        let what = match qdiscs.iter().find(|qdisc| qdisc.shapes && side == Side::Egress) {
            Some(shaper) => format!("the {} qdisc", shaper.kind),
            None if BTreeSet::from_iter(filters).into_iter().any(has_filters) => {
                "a tc filter".into()
            }
            None if self.has_tcx_program(link, side) => "a tcx program".into(),
            None => return,
        };
        self.tc.get_or_insert(format!("{what} on {}", link.name));
    }

    fn has_tcx_program(&mut self, link: &Link, side: Side) -> bool {
        let hook = if side == Side::Egress { TcAttachType::Egress } else { TcAttachType::Ingress };
        match SchedClassifier::query_tcx(&link.name, hook) {
            Ok((_, programs)) => !programs.is_empty(),
            // Before Linux 6.6 there is no tcx, and the query is invalid.
            Err(ProgramError::SyscallError(error)) if error.call == "bpf_prog_query" => {
                self.is_incomplete |= error.io_error.kind() == ErrorKind::PermissionDenied;
                false
            }
            // The query listed a program, and opening that takes CAP_SYS_ADMIN.
            Err(error) => matches!(error, ProgramError::SyscallError(_)),
        }
    }
}

pub(super) fn may_have_nftables() -> bool {
    !is_unloaded("netfilter", "nf_tables")
}

/// A module that is not loaded has no rules, and asking for them would load it.
fn is_unloaded(folder: &str, module: &str) -> bool {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let files = entries(format!("/lib/modules/{release}/kernel/net/{folder}"));
    !Path::new("/sys/module").join(module).exists()
        && files.iter().any(|file| file.starts_with(&format!("{module}.ko")))
}
