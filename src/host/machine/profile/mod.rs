//! A profile of the kernel's time during a test, by sampling every CPU.

mod groups;
mod symbols;

use std::collections::{BTreeMap, BTreeSet};

use groups::{Group, USER_CODE};
use symbols::Symbols;

use super::cpu_time::CpuTime;
use crate::sys::CallResult;
use crate::sys::perf::{KernelSampler, SampledEvent, Sampling};
use results::error::{Error, Result};
use results::record::{PerPacket, Profile, ProfileFunction, ProfileGroup};
use results::stats;

/// The samples are dealt into this many parts, all of one period into the same, to see how they scatter.
const PARTS: usize = 8;

pub struct Profiler {
    event: SampledEvent,
    samplers: Vec<KernelSampler>,
    symbols: Symbols,
    /// Samples by their addresses, and by whether a worker was running. They are named at the end.
    counts: BTreeMap<(Vec<u64>, bool), [u64; PARTS]>,
    samples: u64,
    /// The sum of all samples' periods.
    periods: u64,
}

impl Profiler {
    /// Reads the kernel's symbols now, so the XDP programs must already be loaded.
    pub fn open(sampling: Sampling) -> Result<Self> {
        let cpus = CpuTime::read_all();
        let open = |event| -> CallResult<_> {
            let samplers = cpus.iter().map(|time| KernelSampler::open(event, time.cpu));
            Ok((event, samplers.collect::<CallResult<_>>()?))
        };
        let opened = match sampling {
            Sampling::Time => open(SampledEvent::Cycles).or_else(|_| open(SampledEvent::CpuClock)),
            Sampling::Instructions => open(SampledEvent::InstructionClock),
        };
        let (event, samplers) = opened.map_err(|error| {
            Error::new(format!("the kernel cannot be sampled ({error})"))
                .remedy("run with sudo, or with CAP_PERFMON and CAP_SYSLOG")
        })?;
        let symbols = Symbols::read()?;
        Ok(Self { event, samplers, symbols, counts: BTreeMap::new(), samples: 0, periods: 0 })
    }

    pub fn start(&mut self) -> Result<()> {
        Ok(self.samplers.iter_mut().try_for_each(KernelSampler::enable)?)
    }

    /// Drains the kernel's sample buffers. Call it several times per second.
    pub fn collect(&mut self) {
        for sampler in &mut self.samplers {
            sampler.drain(|chain, is_worker, period| {
                self.samples += 1;
                self.periods += period;
                // The period is random, and so the part is.
                self.counts.entry((chain.into(), is_worker)).or_default()
                    [period as usize % PARTS] += 1;
            });
        }
    }

    /// Whether samples were lost, so that the profile reads low.
    pub fn has_gaps(&self) -> bool {
        self.samplers.iter().any(|sampler| sampler.gaps > 0)
    }

    /// The samples that are a cost of the test, by their functions, innermost first. Also the factor
    /// by which each function's vary more than independent ones would.
    fn chains(&self) -> (BTreeMap<Vec<&str>, u64>, Option<f64>) {
        let (mut chains, mut functions) = (BTreeMap::new(), BTreeMap::<_, [u64; PARTS]>::new());
        for ((addresses, is_worker), parts) in &self.counts {
            let mut chain = Vec::from_iter(addresses.iter().map(|&at| self.symbols.name(at)));
            if chain.is_empty() && self.event == SampledEvent::InstructionClock {
                chain.push(USER_CODE);
            }
            let is_cost =
                groups::is_network_work(&chain) || (*is_worker && !groups::is_waiting(&chain));
            if is_cost && !chain.is_empty() {
                let sums = functions.entry(chain[0]).or_default().iter_mut();
                sums.zip(parts).for_each(|(sum, count)| *sum += count);
                *chains.entry(chain).or_default() += parts.iter().sum::<u64>();
            }
        }
        (chains, stats::dispersion(&Vec::from_iter(functions.into_values())))
    }

    /// A cycle has no fixed duration, so cycle samples are scaled to the measured `kernel_ns`.
    pub fn profile(&self, packets: u64, kernel_ns: Option<f64>) -> Result<Profile> {
        let (chains, dispersion) = self.chains();
        let samples: u64 = chains.values().sum();
        let (event, sample_ns) = match self.event {
            SampledEvent::Cycles => ("cycles", kernel_ns.map(|ns| ns / samples as f64)),
            _ => ("cpu-clock", Some(self.periods as f64 / self.samples as f64)),
        };
        let Some(sample_ns) = sample_ns.filter(|_| samples > 0 && packets > 0) else {
            return Err(Error::new("there are no samples to attribute to packets")
                .remedy("run for longer, or at a higher rate"));
        };
        let step = sample_ns / packets as f64;
        let mut by_function = BTreeMap::<(Group, &str), f64>::new();
        let mut by_group = BTreeMap::<Group, f64>::new();
        for (chain, &count) in &chains {
            let group = groups::group(chain);
            *by_function.entry((group, chain[0])).or_default() += count as f64 * step;
            *by_group.entry(group).or_default() += count as f64 * step;
        }
        let mut functions = Vec::from_iter(by_function.into_iter().map(|((group, name), ns)| {
            ProfileFunction { name: name.into(), group: group.to_string(), cost: PerPacket::ns(ns) }
        }));
        let mut groups = Vec::from_iter(by_group.into_iter().map(|(group, ns)| ProfileGroup {
            name: group.to_string(),
            cost: PerPacket::ns(ns),
            lower_bound: group.is_undercounted(),
        }));
        groups.sort_by(|a, b| b.cost.value().total_cmp(&a.cost.value()));
        functions.sort_by(|a, b| b.cost.value().total_cmp(&a.cost.value()));
        let frames = Vec::from_iter(BTreeSet::from_iter(chains.keys().flatten().copied()));
        let indices = |chain: &[&str]| {
            let index = |name: &&str| frames.partition_point(|frame| frame < name).to_string();
            Vec::from_iter(chain.iter().rev().map(index)).join(" ")
        };
        Ok(Profile {
            samples,
            event: Some(event.into()),
            resolution_ns_per_packet: Some(step),
            resolution_instructions_per_packet: None,
            dispersion,
            groups,
            functions,
            stacks: chains.iter().map(|(chain, &count)| (indices(chain), count)).collect(),
            frames: frames.iter().map(|&name| name.into()).collect(),
        })
    }
}
