//! Watches the host around one endpoint during a stage: its links, the path's MTU, and CPU time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cpu::{CpuAccounting, CpuBaseline};
use crate::host::net::network::Network;
use crate::host::net::path::Path;
use crate::host::nic::device::Device;
use crate::sys::netlink::link::Link;
use crate::worker::meter::Usage;
use results::error::Result;
use results::record::{Note, NoteCode};

/// A check takes netlink calls, so a caller that polls more often gets no more checks than this.
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

pub struct Monitor {
    network: Arc<Network>,
    /// As they were at the start.
    pub links: Vec<Link>,
    /// A path, and the payload length that has to fit it.
    mtu_check: Option<(Path, usize)>,
    cpu: CpuBaseline,
    checked: Instant,
    has_failed: bool,
}

impl Monitor {
    /// Waits until `devices` have carrier, and takes the baseline.
    pub fn start(
        network: &Arc<Network>,
        devices: &[Device],
        has_threaded_napi: bool,
    ) -> Result<Self> {
        let mut links = Vec::new();
        for device in devices {
            links.push(network.await_carrier(&device.link)?.link);
        }
        Ok(Self {
            network: network.clone(),
            cpu: CpuBaseline::take(network, &links, has_threaded_napi),
            links,
            mtu_check: None,
            checked: Instant::now(),
            has_failed: false,
        })
    }

    /// A router reports a smaller MTU only after it has had a packet that is too long.
    pub fn watch_mtu(&mut self, path: &Path, length: usize) {
        self.mtu_check = Some((path.clone(), length));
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

    pub fn cpu_accounting(&self, workers: Vec<(u32, Usage)>) -> CpuAccounting {
        self.cpu.until_now(workers)
    }
}
