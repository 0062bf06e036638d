//! The CPU time that one endpoint saw during a stage: its workers', its device's NAPI threads', and
//! every CPU's. The runner attributes it, since only both ends together show which CPUs they share.

use crate::host::machine::cpu_time::CpuTime;
use crate::host::net::napi::NapiThread;
use crate::host::net::network::Network;
use crate::host::system;
use crate::sys::netlink::link::Link;
use crate::sys::{clock, usage};
use crate::worker::meter::Usage;

#[derive(Debug, Clone, Default)]
pub struct CpuAccounting {
    /// Two ends with the same boot id are on one machine.
    pub boot_id: Option<String>,
    pub elapsed_ns: f64,
    /// The timer tick, in steps of which the kernel splits a thread's time.
    pub tick_ns: f64,
    /// The step of the figures in `cpus`.
    pub unit_ns: f64,
    /// Each worker's CPU, and what it used.
    pub workers: Vec<(u32, Usage)>,
    /// `None` if there are NAPI threads that cannot be seen.
    pub napi_threads: Option<Vec<NapiThread>>,
    pub cpus: Vec<CpuTime>,
}

/// The machine's totals at the start of a stage.
pub(super) struct CpuBaseline {
    start_ns: u64,
    napi_threads: Option<Vec<NapiThread>>,
    cpus: Vec<CpuTime>,
}

impl CpuBaseline {
    pub fn take(network: &Network, links: &[Link], has_threaded_napi: bool) -> Self {
        let threads: Option<Vec<_>> =
            links.iter().map(|link| NapiThread::of(network, link, has_threaded_napi)).collect();
        Self {
            napi_threads: threads.map(|of_each| of_each.concat()),
            cpus: CpuTime::read_all(),
            start_ns: clock::now_ns(),
        }
    }

    pub fn until_now(&self, workers: Vec<(u32, Usage)>) -> CpuAccounting {
        let of_cpu =
            |now: CpuTime| Some(now.since(self.cpus.iter().find(|then| then.cpu == now.cpu)?));
        let of_thread = |then: &NapiThread| {
            let now = NapiThread::read(then.id)?;
            Some(NapiThread { cpu_ns: (now.cpu_ns - then.cpu_ns).max(0.0), ..now })
        };
        CpuAccounting {
            elapsed_ns: (clock::now_ns() - self.start_ns) as f64,
            cpus: CpuTime::read_all().into_iter().filter_map(of_cpu).collect(),
            napi_threads: self
                .napi_threads
                .as_ref()
                .and_then(|threads| threads.iter().map(of_thread).collect()),
            workers,
            boot_id: system::boot_id(),
            tick_ns: usage::tick_ns() as f64,
            unit_ns: CpuTime::unit_ns(),
        }
    }
}
