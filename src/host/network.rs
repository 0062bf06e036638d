//! One network namespace: the caller's, or a private one.

use std::time::Duration;

use super::device::Device;
use crate::error::{Error, Result};
use crate::sys::ethtool::Ethtool;
use crate::sys::namespace::Namespace;
use crate::sys::netlink::Netlink;
use crate::sys::netlink::link::Link;
use crate::sys::netlink::netdev::Netdev;
use crate::sys::{CallResult, signal};

#[derive(Debug)]
pub struct Network {
    pub namespace: Option<Namespace>,
    pub netlink: Netlink,
    pub ethtool: Ethtool,
    pub netdev: Option<Netdev>,
}

impl Network {
    pub fn current() -> CallResult<Self> {
        Ok(Self {
            namespace: None,
            netlink: Netlink::route()?,
            ethtool: Ethtool::open()?,
            netdev: Netdev::open(),
        })
    }

    pub fn private() -> CallResult<Self> {
        let namespace = Namespace::create()?;
        let inside = namespace.enter(Self::current)??;
        Ok(Self { namespace: Some(namespace), ..inside })
    }

    /// Runs `work` where the sockets that it opens belong to this network.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        match &self.namespace {
            Some(namespace) => namespace.enter(work)?,
            None => work(),
        }
    }

    pub fn device_named(&self, name: &str) -> Result<Device> {
        let links = self.netlink.links()?;
        let Some(link) = links.iter().find(|link| link.name == name) else {
            let names: Vec<_> = links.iter().map(|link| link.name.as_str()).collect();
            return Err(Error::new(format!("there is no interface {name:?}"))
                .remedy(format!("give --iface one of: {}", names.join(", "))));
        };
        Ok(Device::describe(self, link.clone()))
    }

    pub fn device(&self, index: u32) -> Result<Device> {
        let link =
            self.netlink.link(index)?.ok_or_else(|| vanished(&format!("interface {index}")))?;
        Ok(Device::describe(self, link))
    }

    /// The device once it is up and has carrier.
    ///
    /// A NIC is given a while, as detaching or attaching an XDP program resets many.
    pub fn await_carrier(&self, link: &Link) -> Result<Device> {
        let name = &link.name;
        let patience = Duration::from_millis(if link.is_kind("veth") { 1200 } else { 10_000 });
        let ready = signal::wait_for(patience, || match self.netlink.link(link.index)? {
            None => Err(vanished(name)),
            Some(now) if !now.is_up => Err(Error::new(format!("{name} is down"))
                .remedy(format!("bring it up: ip link set {name} up"))),
            Some(now) => Ok(now.has_carrier.then_some(now)),
        })?;
        ready.map(|link| Device::describe(self, link)).ok_or_else(|| {
            Error::new(format!("{name} has no carrier"))
                .remedy(format!("check the cable and that the far end is up: ip link show {name}"))
        })
    }

    /// What has gone wrong with a device since it was as in `before`.
    pub fn trouble_since(&self, before: &Link) -> Option<Error> {
        let name = &before.name;
        match self.netlink.link(before.index) {
            Err(error) => Some(error.into()),
            Ok(None) => Some(vanished(name)),
            Ok(Some(now)) if !now.is_up => Some(
                Error::new(format!("{name} was taken down"))
                    .remedy(format!("bring it up and run again: ip link set {name} up")),
            ),
            Ok(Some(now)) if !now.has_carrier || now.carrier_changes != before.carrier_changes => {
                Some(
                    Error::new(format!(
                        "{name} lost its carrier: the link or its far end went down"
                    ))
                    .remedy("run again when the link is steady"),
                )
            }
            Ok(Some(now)) if now.is_standby != before.is_standby => Some(
                Error::new(format!("{name}'s bond changed its active member"))
                    .remedy("run again when the bond is steady"),
            ),
            Ok(Some(_)) => None,
        }
    }
}

fn vanished(name: &str) -> Error {
    Error::new(format!("{name} is gone: it was removed or unplugged"))
        .remedy("run again when it is back")
}
