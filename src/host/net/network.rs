//! One network namespace: the caller's, or a private one.

use std::collections::BTreeSet;
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::cancel::Cancel;
use crate::host::nic::attachments::Attachments;
use crate::host::nic::device::{self, Deferral, Device, LowerDevices};
use crate::host::{entries, is_on, read};
use crate::sys::ethtool::Ethtool;
use crate::sys::ingress::IngressTap;
use crate::sys::namespace::Namespace;
use crate::sys::netlink::Netlink;
use crate::sys::netlink::link::Link;
use crate::sys::netlink::netdev::Netdev;
use crate::sys::netlink::rings::Rings;
use crate::sys::{CallResult, socket};
use results::error::{Error, Result};

/// How long a link may stay down after a reset. Copper autonegotiation takes seconds, and a switch
/// port that runs spanning tree blocks for 30 s.
pub const LINK_RESET: Duration = Duration::from_secs(40);
/// Red Hat, whom QEMU names as the maker of each card.
const QEMU_VENDOR: &str = "0x1af4";

pub struct Network {
    pub namespace: Option<Namespace>,
    /// Ends the long waits for this network's links, neighbours and peers.
    pub cancel: Cancel,
    pub netlink: Netlink,
    pub ethtool: Ethtool,
    pub netdev: Netdev,
    rings: Option<Rings>,
    pub(crate) attachments: Arc<Attachments>,
    /// The devices that had carrier when they were last waited for.
    were_up: Mutex<BTreeSet<u32>>,
}

impl Network {
    pub fn current(cancel: &Cancel) -> CallResult<Self> {
        Ok(Self {
            namespace: None,
            cancel: cancel.clone(),
            netlink: Netlink::route()?,
            ethtool: Ethtool::open()?,
            netdev: Netdev::open(),
            rings: Rings::open(),
            attachments: Arc::default(),
            were_up: Mutex::default(),
        })
    }

    /// It has only virtual devices, for which no wait is long.
    pub fn private() -> CallResult<Self> {
        let namespace = Namespace::create()?;
        let inside = namespace.enter(|| Self::current(&Cancel::default()))??;
        Ok(Self { namespace: Some(namespace), ..inside })
    }

    /// Runs `work` in this network's namespace.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        match &self.namespace {
            Some(namespace) => namespace.enter(work)?,
            None => work(),
        }
    }

    pub fn device_named(&self, name: &str) -> Result<Device> {
        let links = self.netlink.links()?;
        let Some(link) = links.iter().find(|link| link.is_called(name)) else {
            let names: Vec<_> = links.iter().map(|link| link.name.as_str()).collect();
            return Err(Error::new(format!("there is no interface {name:?}"))
                .remedy(format!("give --iface one of: {}", names.join(", "))));
        };
        Ok(self.describe(link.clone()))
    }

    pub fn device(&self, index: u32) -> Result<Device> {
        let link = self.netlink.link(index)?;
        Ok(self.describe(link.ok_or_else(|| removed_error(&format!("interface {index}")))?))
    }

    /// The lower devices that carry the frames of `upper`.
    pub fn lower_devices(&self, upper: &Device) -> Result<LowerDevices> {
        let all = self.netlink.links()?;
        let upper = all.iter().find(|link| link.index == upper.link.index).unwrap_or(&upper.link);
        let is_netvsc = |link: &Link| {
            self.ethtool.driver(&link.name).is_some_and(|driver| driver.name == "hv_netvsc")
        };
        let (links, vlan) = device::descend(upper, &all, &is_netvsc);
        let devices = links.into_iter().map(|link| self.describe(link.clone())).collect();
        Ok(LowerDevices { devices, vlan })
    }

    fn describe(&self, mut link: Link) -> Device {
        let ethtool = &self.ethtool;
        let name = link.name.clone();
        let info = ethtool.driver(&name).unwrap_or_default();
        // Look the device up by bus address, as /sys/class/net may show another namespace.
        let pci = Path::new("/sys/bus/pci/devices").join(&info.bus);
        let channels = ethtool.channels(&name);
        // Some drivers, such as ixgbevf, report no channels. Only sysfs then shows how many of the
        // allocated queues are in use.
        let queues = entries(pci.join("net").join(&name).join("queues"));
        if channels.is_none() && !queues.is_empty() {
            let count = |kind| queues.iter().filter(|queue| queue.starts_with(kind)).count() as u32;
            link.rx_queues = count("rx-");
            link.tx_queues = count("tx-");
        }
        let virtio = entries(&pci).into_iter().find(|entry| entry.starts_with("virtio"));
        let rx_buffers = self.rings.as_ref().and_then(|rings| rings.rx_buffers(link.index));
        let [rx_ring_size, tx_ring_size] = ethtool.ring_sizes(&name).unwrap_or_default();
        let in_sysfs = |file| read(format!("/sys/class/net/{name}/{file}"));
        let is_shown = link.mac.is_some_and(|mac| in_sysfs("address") == Some(mac.to_string()));
        let number = |file| is_shown.then(|| in_sysfs(file)?.parse().ok()).flatten();
        let deferral = number("napi_defer_hard_irqs").zip(number("gro_flush_timeout"));
        Device {
            channels,
            private_flags: ethtool.private_flags(&name).unwrap_or_default(),
            deferral: deferral.map(|(polls, timeout_ns)| Deferral { polls, timeout_ns }),
            is_emulated: read(pci.join("subsystem_vendor")).as_deref() == Some(QEMU_VENDOR),
            features: ethtool.features(&name).unwrap_or_default(),
            xdp: self.netdev.xdp_features(link.index),
            rx_ring_size,
            tx_ring_size,
            rx_buffers: rx_buffers.unwrap_or_default(),
            speed_mbps: ethtool.speed_mbps(&name),
            numa_node: read(pci.join("numa_node")).and_then(|node| node.parse().ok()),
            is_vf: pci.join("physfn").exists(),
            has_vfs: is_on(pci.join("sriov_numvfs")),
            virtio_features: virtio.and_then(|virtio| read(pci.join(virtio).join("features"))),
            info,
            link,
        }
    }

    /// Waits until the device is up and has carrier.
    ///
    /// A link that was up before gets [`LINK_RESET`], because attaching or detaching an XDP program
    /// resets many NICs.
    pub fn await_carrier(&self, link: &Link) -> Result<Device> {
        let name = &link.name;
        let were_up = || self.were_up.lock();
        let was_up = were_up().contains(&link.index);
        let timeout = match (was_up, link.is_virtual()) {
            (true, _) => LINK_RESET,
            (false, true) => Duration::from_millis(1200),
            // A previous command may have reset the link. The driver's probe accounts for one
            // change.
            (false, false) if link.carrier_changes > 1 => LINK_RESET,
            (false, false) => Duration::from_secs(10),
        };
        let mut is_up = true;
        let ready = self.cancel.wait_for(timeout, || {
            let now = self.netlink.link(link.index)?.ok_or_else(|| removed_error(name))?;
            is_up = now.is_up;
            Ok::<_, Error>((now.has_carrier || !(is_up || was_up)).then_some(now))
        })?;
        if let Some(link) = ready.filter(|link| link.has_carrier) {
            were_up().insert(link.index);
            return Ok(self.describe(link));
        }
        were_up().remove(&link.index);
        Err(if is_up {
            Error::new(format!("{name} has no carrier"))
                .remedy(format!("check the cable and that the far end is up: ip link show {name}"))
        } else {
            Error::new(format!("{name} is down"))
                .remedy(format!("bring it up: ip link set {name} up"))
        })
    }

    /// As [`Self::await_carrier`], for a test that uses no XDP program. One that an earlier test
    /// left attached is detached first, as it would change the driver's receive path.
    pub fn without_idle_programs(&self, link: &Link) -> Result<Device> {
        self.attachments.detach_idle();
        self.await_carrier(link)
    }

    /// Starts to watch which interface a connection's packets arrive on. `None` if only one
    /// interface is up, or without CAP_NET_RAW, which AF_XDP would also need.
    pub(crate) fn tap_ingress(&self, stream: &TcpStream) -> Option<IngressTap> {
        let links = self.netlink.links().ok()?;
        if links.iter().filter(|link| link.is_up && !link.is_loopback).count() < 2 {
            return None;
        }
        let [local, remote] = socket::addresses(stream).ok()?;
        IngressTap::open(local, remote).ok()
    }

    /// The error to report if a device has gone, gone down or failed over since `before`.
    pub fn link_error_since(&self, before: &Link) -> Option<Error> {
        let name = &before.name;
        let now = match self.netlink.link(before.index) {
            Ok(Some(now)) => now,
            Ok(None) => return Some(removed_error(name)),
            Err(error) => return Some(error.into()),
        };
        let error = if !now.is_up {
            Error::new(format!("{name} was taken down"))
                .remedy(format!("bring it up and run again: ip link set {name} up"))
        } else if !now.has_carrier || now.carrier_changes != before.carrier_changes {
            Error::new(format!("{name} lost its carrier: the link or its far end went down"))
                .remedy("run again when the link is steady")
        } else if now.is_standby != before.is_standby {
            Error::new(format!("{name}'s bond changed its active member"))
                .remedy("run again when the bond is steady")
        } else {
            return None;
        };
        Some(error)
    }
}

fn removed_error(name: &str) -> Error {
    Error::new(format!("{name} is gone: it was removed or unplugged"))
        .remedy("run again when it is back")
}
