//! Two private network namespaces joined by a veth pair. They are removed when the process ends.

use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};

use rustix::fs::{Mode, OFlags};
use rustix::thread::{CpuSet, Pid};

use super::network::Network;
use super::privileges::{self, Capability};
use crate::error::{Error, Result};
use crate::sys::Call;
use crate::sys::CallResult;
use crate::sys::namespace::{self, Namespace};

pub const NAME: &str = "veth0";
const NEAR: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 18, 0, 1));
pub const FAR: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 18, 0, 2));

const NEEDED: [Capability; 2] = [Capability::SysAdmin, Capability::NetAdmin];

/// How entering a user namespace went, if that was tried.
static USER_NAMESPACE: OnceLock<CallResult<()>> = OnceLock::new();

pub struct VethPair {
    pub near: Arc<Network>,
    pub far: Arc<Network>,
}

impl VethPair {
    /// Without root, tries a user namespace. The process must still have one thread.
    pub fn gain_permission() {
        if privileges::missing(&NEEDED).is_some() {
            // AppArmor can allow the user namespace, and then deny every use of its capabilities.
            let gained = namespace::enter_new_user_namespace().and_then(|()| Namespace::create());
            let _ = USER_NAMESPACE.set(gained.map(drop));
        }
    }

    pub fn check_allowed() -> Result<()> {
        let cause = match (USER_NAMESPACE.get(), privileges::missing(&NEEDED)) {
            (Some(Err(error)), _) => format!(
                "a private veth pair needs root, as user namespaces are forbidden here ({error})"
            ),
            (_, Some(missing)) => format!("a private veth pair needs root ({missing})"),
            _ => return Ok(()),
        };
        Err(Error::new(cause).remedy("run with sudo to add it, and with it the AF_XDP engines"))
    }

    pub fn create(queues: u32, mtu: u32) -> Result<Self> {
        Self::check_allowed()?;
        let near = Network::private()?;
        let far = Network::private()?;
        for network in [&near, &far] {
            // Disable IPv6, so that the device's counters show only our packets.
            let _ = network
                .enter(|| Ok(std::fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1")));
        }
        if let Some(namespace) = &far.namespace {
            near.netlink.add_veth(NAME, namespace.as_fd(), queues, mtu)?;
        }
        let near_link = near.device_named(NAME)?.link;
        let far_link = far.device_named(NAME)?.link;
        for (network, link, address) in [(&near, &near_link, NEAR), (&far, &far_link, FAR)] {
            network.netlink.add_address(link.index, address, 30)?;
            network.netlink.set_up(link.index)?;
        }
        near.netlink.add_neighbour(near_link.index, FAR, far_link.mac.unwrap_or_default())?;
        Ok(Self { near: Arc::new(near), far: Arc::new(far) })
    }

    /// Moves the far end's receive work from the sender's softirq to threads on `cpus`, and returns
    /// the ids of those that could be found. An XDP program must be attached there first.
    pub fn thread_far_napi(&self, cpus: &[u32]) -> Result<Vec<u32>> {
        if let Some(namespace) = &self.far.namespace {
            let path = format!("class/net/{NAME}/threaded");
            let flags = OFlags::WRONLY | OFlags::CLOEXEC;
            let file = rustix::fs::openat(namespace.sysfs()?, path, flags, Mode::empty())
                .call("threaded NAPI")?;
            rustix::io::write(file, b"1").call("threaded NAPI")?;
        }

        // Before Linux 6.8, or inside a PID namespace, the threads cannot be found and stay
        // unpinned.
        let index = self.far.device_named(NAME)?.link.index;
        let mut threads =
            self.far.netdev.as_ref().map(|netdev| netdev.napi_threads(index)).unwrap_or_default();
        threads.retain(|id| {
            super::read(format!("/proc/{id}/comm"))
                .is_some_and(|name| name.starts_with(&format!("napi/{NAME}")))
        });
        for (&thread, &cpu) in threads.iter().zip(cpus.iter().cycle()) {
            let mut only = CpuSet::new();
            only.set(cpu as usize);
            if let Some(thread) = Pid::from_raw(thread as i32) {
                rustix::thread::sched_setaffinity(Some(thread), &only)
                    .call("pinning a NAPI thread")?;
            }
        }
        Ok(threads)
    }
}
