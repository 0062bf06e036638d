//! A profile of the kernel's time during a test, by sampling every CPU.

mod groups;
mod symbols;

use std::collections::BTreeMap;

use groups::Group;
use symbols::Symbols;

use super::cpu_time::CpuTime;
use crate::error::{Error, Result};
use crate::record::{Profile, ProfileFunction, ProfileGroup};
use crate::sys::CallResult;
use crate::sys::perf::{CLOCK_PERIOD_NS, Event, KernelSampler};

pub struct Profiler {
    event: Event,
    samplers: Vec<KernelSampler>,
    symbols: Symbols,
    /// Samples by group and function.
    counts: BTreeMap<(Group, String), u64>,
}

impl Profiler {
    /// Reads the kernel's symbols now, so the XDP programs must already be loaded.
    pub fn open() -> Result<Self> {
        let cpus = CpuTime::read_all();
        let open = |event| -> CallResult<_> {
            let samplers = cpus.iter().map(|time| KernelSampler::open(event, time.cpu));
            Ok((event, samplers.collect::<CallResult<_>>()?))
        };
        let (event, samplers) =
            open(Event::Cycles).or_else(|_| open(Event::CpuClock)).map_err(|error| {
                Error::new(format!("the kernel cannot be sampled ({error})"))
                    .remedy("run with sudo, or with CAP_PERFMON and CAP_SYSLOG")
            })?;
        Ok(Self { event, samplers, symbols: Symbols::read()?, counts: BTreeMap::new() })
    }

    pub fn start(&mut self) -> Result<()> {
        for sampler in &mut self.samplers {
            sampler.enable()?;
        }
        Ok(())
    }

    /// Drains the kernel's sample buffers. Call it several times per second.
    pub fn collect(&mut self) {
        let own = std::process::id();
        for sampler in &mut self.samplers {
            sampler.drain(|sample| {
                let chain: Vec<_> = sample.chain.iter().map(|&at| self.symbols.name(at)).collect();
                let is_worker = sample.process == own && sample.thread != own;
                let is_cost =
                    groups::is_network_work(&chain) || (is_worker && !groups::is_waiting(&chain));
                if let Some(&function) = chain.first().filter(|_| is_cost) {
                    *self.counts.entry((groups::group(&chain), function.into())).or_default() += 1;
                }
            });
        }
    }

    /// Whether samples were lost, so that the profile reads low.
    pub fn has_gaps(&self) -> bool {
        self.samplers.iter().any(|sampler| sampler.gaps > 0)
    }

    /// A cycle has no fixed duration, so cycle samples are scaled to the measured `kernel_ns`.
    pub fn profile(&self, packets: u64, kernel_ns: Option<f64>) -> Result<Profile> {
        let samples: u64 = self.counts.values().sum();
        let (event, sample_ns) = match self.event {
            Event::Cycles => ("cycles", kernel_ns.map(|ns| ns / samples as f64)),
            Event::CpuClock => ("cpu-clock", Some(CLOCK_PERIOD_NS as f64)),
        };
        let Some(sample_ns) = sample_ns.filter(|_| samples > 0 && packets > 0) else {
            return Err(Error::new("there are no samples to attribute to packets")
                .remedy("run for longer, or at a higher rate"));
        };
        let step = sample_ns / packets as f64;
        let mut functions = Vec::new();
        let mut by_group = BTreeMap::<Group, f64>::new();
        for ((group, name), &count) in &self.counts {
            let ns_per_packet = count as f64 * step;
            *by_group.entry(*group).or_default() += ns_per_packet;
            functions.push(ProfileFunction {
                name: name.clone(),
                group: group.to_string(),
                ns_per_packet,
            });
        }
        let mut groups: Vec<_> = by_group
            .into_iter()
            .map(|(group, ns_per_packet)| ProfileGroup {
                name: group.to_string(),
                ns_per_packet,
                lower_bound: group.is_undercounted(),
            })
            .collect();
        groups.sort_by(|a, b| b.ns_per_packet.total_cmp(&a.ns_per_packet));
        functions.sort_by(|a, b| b.ns_per_packet.total_cmp(&a.ns_per_packet));
        Ok(Profile {
            samples,
            event: Some(event.into()),
            resolution_ns_per_packet: Some(step),
            groups,
            functions,
        })
    }
}
