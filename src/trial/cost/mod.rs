//! What a load cost. Each end gathers the parts on its own machine, and they are attributed where
//! both outcomes meet, as only there is it known whether the ends saw the same CPUs.

mod attribution;

use serde::{Deserialize, Serialize};

pub(super) use attribution::attribute;

use crate::host::cpu_time::{CpuTime, NapiThread};
use crate::host::network::Network;
use crate::host::system;
use crate::record::End;
use crate::sys::netlink::link::Link;
use crate::sys::{clock, usage};
use crate::worker::meter::Usage;

/// The CPU time that one end saw go by during a load.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Spent {
    boot_id: Option<String>,
    elapsed_ns: f64,
    tick_ns: f64,
    /// The step of the figures in `cpus`.
    unit_ns: f64,
    /// Each with its CPU.
    workers: Vec<(u32, Usage)>,
    /// `None` if there are some that cannot be seen.
    napi_threads: Option<Vec<NapiThread>>,
    cpus: Vec<CpuTime>,
}

/// The machine's totals at the start of a load.
pub struct Baseline {
    start_ns: u64,
    napi_threads: Option<Vec<NapiThread>>,
    cpus: Vec<CpuTime>,
}

impl Baseline {
    /// For `end`, whose packets go through `links`.
    pub fn take<'a>(
        network: &Network,
        links: impl IntoIterator<Item = &'a Link>,
        end: &End,
    ) -> Self {
        let is_threaded = end.setup.as_ref().and_then(|setup| setup.threaded_napi) == Some(true);
        let threads: Option<Vec<_>> =
            links.into_iter().map(|link| NapiThread::of(network, link, is_threaded)).collect();
        let napi_threads = threads.map(|of_each| of_each.concat());
        Self { napi_threads, cpus: CpuTime::read_all(), start_ns: clock::now_ns() }
    }

    /// `usages` are in the order of `end`'s workers.
    pub fn spent(&self, end: &End, usages: impl IntoIterator<Item = Usage>) -> Spent {
        let of_cpu = |now: CpuTime| Some(now.since(self.cpus.iter().find(|it| it.cpu == now.cpu)?));
        let of_thread = |then: &NapiThread| {
            NapiThread::read(then.id)
                .map(|now| NapiThread { cpu_ns: (now.cpu_ns - then.cpu_ns).max(0.0), ..now })
        };
        Spent {
            elapsed_ns: (clock::now_ns() - self.start_ns) as f64,
            cpus: CpuTime::read_all().into_iter().filter_map(of_cpu).collect(),
            napi_threads: self
                .napi_threads
                .as_ref()
                .and_then(|it| it.iter().map(of_thread).collect()),
            workers: end.workers.iter().map(|worker| worker.cpu as u32).zip(usages).collect(),
            boot_id: system::boot_id(),
            tick_ns: usage::tick_ns() as f64,
            unit_ns: CpuTime::unit_ns(),
        }
    }
}
