//! Watches the host around one endpoint during a stage: its links, the path's MTU, and CPU time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::endpoint::CpuAccounting;
use crate::host::machine::contention::PinnedThread;
use crate::host::machine::cpu_time::CpuTime;
use crate::host::machine::quota::CpuQuota;
use crate::host::net::napi::NapiThread;
use crate::host::net::network::Network;
use crate::host::net::path::Path;
use crate::host::nic::device::Device;
use crate::host::system;
use crate::sys::netlink::link::Link;
use crate::sys::{clock, usage};
use crate::worker::meter::Usage;
use results::error::Result;
use results::record::{Note, NoteCode};

/// A check takes netlink calls, so a caller that polls more often gets no more checks than this.
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

pub struct Monitor {
    network: Arc<Network>,
    /// The links, the NAPI threads and the CPUs, as they were at `start_ns`.
    links: Vec<Link>,
    napi_threads: Option<Vec<NapiThread>>,
    cpus: Vec<CpuTime>,
    start_ns: u64,
    /// The cgroup's quota, and the seconds for which it had been throttled.
    quota: Option<(CpuQuota, f64)>,
    /// A path, and the payload length that has to fit it. A router reports a smaller MTU only after
    /// it has had a packet that is too long.
    pub mtu_check: Option<(Path, usize)>,
    checked: Instant,
    has_failed: bool,
}

impl Monitor {
    /// Waits until `devices` have carrier, and takes the baseline. `is_threaded` is of their NAPI.
    pub fn start(network: &Arc<Network>, devices: &[Device], is_threaded: bool) -> Result<Self> {
        let links = devices.iter().map(|device| Ok(network.await_carrier(&device.link)?.link));
        let links = links.collect::<Result<Vec<_>>>()?;
        let threads: Option<Vec<_>> =
            links.iter().map(|link| NapiThread::of(network, link, is_threaded)).collect();
        Ok(Self {
            network: network.clone(),
            napi_threads: threads.map(|of_each| of_each.concat()),
            cpus: CpuTime::read_all(),
            start_ns: clock::now_ns(),
            quota: CpuQuota::current()
                .and_then(|quota| quota.throttled_seconds().map(|so_far| (quota, so_far))),
            links,
            mtu_check: None,
            checked: Instant::now(),
            has_failed: false,
        })
    }

    /// Whether there is a [`Self::failure`], as of the last check.
    pub fn has_failed(&mut self) -> bool {
        if !self.has_failed && self.checked.elapsed() >= CHECK_INTERVAL {
            self.checked = Instant::now();
            self.has_failed = self.failure().is_some();
        }
        self.has_failed
    }

    pub fn failure(&self) -> Option<Note> {
        if let Some(error) = self.links.iter().find_map(|link| self.network.link_error_since(link))
        {
            return Some(Note::new(NoteCode::LinkLost, error));
        }
        let (path, length) = self.mtu_check.as_ref()?;
        let error = path.recheck_length(&self.network, *length).err()?;
        Some(Note::new(NoteCode::SendFailed, error))
    }

    pub fn throttled_seconds(&self) -> Option<f64> {
        let (quota, before) = self.quota.as_ref()?;
        Some(quota.throttled_seconds()? - before)
    }

    pub fn napi_threads(&self) -> impl Iterator<Item = PinnedThread> {
        let threads = self.napi_threads.iter().flatten();
        threads.filter_map(|thread| PinnedThread::find(thread.id))
    }

    pub fn cpu_accounting(&self, workers: Vec<(u32, Usage)>) -> CpuAccounting {
        let of_cpu =
            |now: CpuTime| Some(now.since(self.cpus.iter().find(|then| then.cpu == now.cpu)?));
        let of_thread = |then: &NapiThread| {
            let now = NapiThread::read(then.id)?;
            Some(NapiThread { cpu_ns: (now.cpu_ns - then.cpu_ns).max(0.0), ..now })
        };
        let threads = self.napi_threads.as_ref();
        CpuAccounting {
            elapsed_ns: (clock::now_ns() - self.start_ns) as f64,
            cpus: CpuTime::read_all().into_iter().filter_map(of_cpu).collect(),
            napi_threads: threads.and_then(|threads| threads.iter().map(of_thread).collect()),
            workers,
            boot_id: system::boot_id(),
            tick_ns: usage::tick_ns() as f64,
            unit_ns: CpuTime::unit_ns(),
        }
    }
}
