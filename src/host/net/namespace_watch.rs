//! Notices changes to the caller's network namespace that a new namespace would not have.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::bypass::may_have_nftables;
use super::network::Network;
use crate::host::read;
use crate::sys::iptables;
use crate::sys::namespace::Namespace;
use crate::sys::netlink::{Notifications, nftables};
use results::error::Result;

const SYSCTLS: &str = "/proc/sys/net";

pub struct NamespaceWatch<'a> {
    network: &'a Network,
    notifications: Notifications,
    settings: BTreeMap<String, String>,
    sysctls: Vec<(PathBuf, String)>,
}

impl<'a> NamespaceWatch<'a> {
    pub fn start(network: &'a Network) -> Result<Self> {
        let groups = libc::RTMGRP_TC
            | libc::RTMGRP_IPV4_IFADDR
            | libc::RTMGRP_IPV4_ROUTE
            | libc::RTMGRP_IPV4_RULE;
        Ok(Self {
            network,
            settings: settings(network)?,
            sysctls: writable_sysctls(Path::new(SYSCTLS)),
            notifications: Notifications::subscribe(groups as u32)?,
        })
    }

    /// In words, one thing that has changed since the start.
    pub fn change(self) -> Result<Option<String>> {
        if self.notifications.have_come() {
            return Ok(Some("a qdisc, tc filter, address or route".into()));
        }
        let differs = |(what, now): &(String, String)| {
            self.settings.get(what).is_some_and(|before| before != now)
        };
        if let Some((what, _)) = settings(self.network)?.into_iter().find(differs) {
            return Ok(Some(what));
        }
        for (path, before) in &self.sysctls {
            let Some(now) = read(path).filter(|now| now != before) else { continue };
            let name = path.to_string_lossy().replace(SYSCTLS, "net").replace('/', ".");
            // A new namespace inherits some sysctls. Those that it lacks are the whole host's, or
            // an interface's.
            let in_new = Namespace::create()?.enter(|| read(path))?;
            if in_new.map_or(name.contains(".conf."), |value| value != now) {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }
}

/// Interfaces are compared, because they also send notifications when nobody changes them.
fn settings(network: &Network) -> Result<BTreeMap<String, String>> {
    let generation = may_have_nftables().then(nftables::generation).flatten().unwrap_or(1);
    let chains = iptables::filtering_chains().unwrap_or_default();
    let chains = Vec::from_iter(chains.iter().map(|chain| (chain.hook, chain.table_size)));
    let firewall = format!("{generation} {chains:?}");
    let interfaces = network.netlink.links()?.into_iter().map(|link| {
        let state = (link.is_up, link.mtu, link.xdp, network.ethtool.features(&link.name));
        (format!("the interface {}", link.name), format!("{state:?}"))
    });
    Ok(interfaces.chain([("the firewall".into(), firewall)]).collect())
}

/// The others are counters, which change by themselves.
fn writable_sysctls(path: &Path) -> Vec<(PathBuf, String)> {
    if let Ok(folder) = fs::read_dir(path) {
        return folder.flatten().flat_map(|entry| writable_sysctls(&entry.path())).collect();
    }
    let is_writable = path.metadata().is_ok_and(|file| !file.permissions().readonly());
    Vec::from_iter(read(path).filter(|_| is_writable).map(|value| (path.into(), value)))
}
