//! The threads that do a device's receive work, and their CPU time.

use super::network::Network;
use crate::host::{entries, is_on, read};
use crate::sys::netlink::link::Link;

/// The kernel cuts a thread's name to this.
const NAME_LEN: usize = 15;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct NapiThread {
    pub id: u32,
    /// Where it last ran.
    pub cpu: u32,
    pub cpu_ns: f64,
}

impl NapiThread {
    /// `None` if the device's NAPI is threaded, and the threads cannot be seen from here.
    /// `is_threaded` is for a private device, of which /sys says nothing.
    pub fn of(network: &Network, link: &Link, is_threaded: bool) -> Option<Vec<Self>> {
        let is_in_sysfs = network.namespace.is_none() && link.kind.is_none();
        let is_threaded =
            is_threaded || (is_in_sysfs && is_on(format!("/sys/class/net/{}/threaded", link.name)));
        let mut ids = network.netdev.napi_threads(link.index);
        if ids.is_empty() && is_threaded {
            // Before Linux 6.8 the threads are known by name alone.
            ids = entries("/proc").iter().filter_map(|name| name.parse().ok()).collect();
        }
        let is_expected = !ids.is_empty();
        ids.retain(|&id| serves(id, &link.name));
        // Other private namespaces have devices of the same name.
        if network.namespace.is_some() && ids.len() > link.rx_queues as usize {
            return None;
        }
        let threads: Vec<_> = ids.into_iter().filter_map(Self::read).collect();
        (!is_expected || !threads.is_empty()).then_some(threads)
    }

    pub fn read(id: u32) -> Option<Self> {
        const PROCESSOR_AFTER_NAME: usize = 36;
        let cpu_ns = read(format!("/proc/{id}/schedstat"))?.split(' ').next()?.parse().ok()?;
        let stat = read(format!("/proc/{id}/stat"))?;
        let cpu = stat.rsplit_once(") ")?.1.split(' ').nth(PROCESSOR_AFTER_NAME)?.parse().ok()?;
        Some(Self { id, cpu, cpu_ns })
    }
}

/// Whether the thread is named as the NAPI threads of `device` are.
pub(super) fn serves(thread: u32, device: &str) -> bool {
    let prefix: String = format!("napi/{device}-").chars().take(NAME_LEN).collect();
    read(format!("/proc/{thread}/comm")).is_some_and(|name| name.starts_with(&prefix))
}
