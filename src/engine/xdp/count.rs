//! `xdp-count`: our XDP program counts each packet and drops it, and none reaches user space.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::program::Program;
use super::setup;
use crate::engine::opened::OpenEngine;
use crate::engine::reader::{KernelCount, KernelTally};
use crate::engine::socket::listen;
use crate::engine::spec::OpenSpec;
use crate::host::nic::refusal;
use crate::measure::cadence::Cadence;
use crate::measure::jitter::Jitter;
use crate::measure::tally::{Stream, Tally, Totals};
use crate::sys::CallResult;
use crate::sys::bpf::count::Counter;
use abi::counted::{ALL_RUNS, RunCounts};
use abi::stamp::Key;
use results::error::{Error, Result};

pub fn open(spec: &OpenSpec<'_>, opened: &mut OpenEngine) -> Result<()> {
    let Some(receive) = &spec.receive else { return Ok(()) };
    let Some(upper) = &receive.listen.device else {
        let error = Error::new("an XDP program runs on one interface");
        return Err(error.remedy("name it with --iface"));
    };
    let for_workers = [
        ("--queues", receive.queues.is_some()),
        ("--batch", spec.options.batch.is_some()),
        ("--busy-poll", spec.options.busy_poll),
    ];
    if let Some((flag, _)) = for_workers.iter().find(|(_, is_given)| *is_given) {
        return Err(Error::usage(format!("it has no use for {flag}"))
            .remedy("leave it out, or receive with another engine"));
    }
    let sockets = listen::bind_ports(receive.listen, 1)?;
    opened.receivers.push(opened.resources.fallback(&sockets, false)?);

    let info = &mut opened.info;
    let mut counters = Vec::new();
    for device in setup::lower_devices(spec.network, upper)?.devices {
        let mut program = Program::attach(spec.network, &device, true, info)?;
        let filter = spec.filter(receive.listen, 0, info);
        let buffers = program.redirector().buffers;
        let counter = Counter::load(buffers, &filter, receive.listen.streams)
            .map_err(refusal::of_programs)?;
        if !program.replace(&counter.program)? {
            let cause = format!("another test uses the XDP program on {}", device.name());
            return Err(Error::new(cause).remedy("try again later"));
        }
        opened.resources.delays.push(counter.delays.clone());
        opened.resources.verdicts.push(counter.verdicts.clone());
        counters.push(counter);
        opened.resources.guards.push(Box::new(program));
        info.rx_devices.push(spec.network.await_carrier(&device.link)?);
    }
    info.setup.verifies_checksums = Some(spec.options.verifies_checksums());
    info.counted_by("stamps read by an XDP program");
    opened.resources.kernel_count = Some(Arc::new(Counters(Mutex::new(counters))));
    Ok(())
}

/// One for each device.
struct Counters(Mutex<Vec<Counter>>);

impl KernelCount for Counters {
    fn begin(&self, run: Option<Key>, limit: Option<u64>) -> CallResult<()> {
        let limit = limit.unwrap_or(u64::MAX);
        self.0.lock().iter_mut().try_for_each(|counter| counter.begin(map_key(run), limit))
    }

    fn totals(&self, run: Option<Key>) -> CallResult<BTreeMap<u32, Totals>> {
        let mut by_cpu = BTreeMap::new();
        for counter in self.0.lock().iter() {
            for (cpu, counts) in counter.counts(map_key(run))? {
                add(by_cpu.entry(cpu).or_default(), &counts);
            }
        }
        Ok(by_cpu)
    }

    fn end(&self, run: Option<Key>) -> CallResult<Vec<KernelTally>> {
        let mut by_cpu = BTreeMap::<u32, Vec<RunCounts>>::new();
        let mut streams = Vec::new();
        for counter in self.0.lock().iter_mut() {
            let counted = counter.end(map_key(run))?;
            for (cpu, counts) in counted.runs {
                by_cpu.entry(cpu).or_default().push(counts);
            }
            streams.extend(counted.streams.into_iter().map(|(id, counts)| Stream {
                key: Key(id.key),
                sequence: counts.sequence,
                queue: id.queue as u32,
                jitter: Jitter::new(0, 0),
                gaps: counts.gaps,
                reordered: counts.reordered,
                first_ns: counts.first_ns,
                last_ns: counts.last_ns,
            }));
        }
        let mut tallies: Vec<_> =
            by_cpu.iter().map(|(&cpu, runs)| tally(cpu, runs, run.is_none())).collect();
        // A stream belongs to a queue and to no CPU. The tallies are merged, so any one can hold
        // it.
        if let Some(first) = tallies.first_mut() {
            first.tally.streams = streams;
        }
        Ok(tallies)
    }
}

fn map_key(run: Option<Key>) -> u64 {
    run.map_or(ALL_RUNS, |key| key.0)
}

fn tally(cpu: u32, runs: &[RunCounts], needs_cadence: bool) -> KernelTally {
    let mut tally = Tally::new(None, 0, None);
    runs.iter().for_each(|counts| add(&mut tally.totals, counts));
    if needs_cadence {
        tally.cadence =
            Cadence::of_runs(runs.iter().map(|run| (run.pauses, run.packets)).collect());
    }
    let sum = |of: fn(&RunCounts) -> u64| runs.iter().map(of).sum::<u64>() as f64;
    let mean_ns = sum(|run| run.timed_ns) / sum(|run| run.timed_packets).max(1.0);
    KernelTally { cpu, program_ns: mean_ns * tally.totals.packets as f64, tally }
}

fn add(totals: &mut Totals, counts: &RunCounts) {
    totals.packets += counts.packets;
    totals.bytes += counts.bytes;
    totals.gaps = totals.gaps.wrapping_add(counts.gaps);
    totals.reordered += counts.reordered;
    totals.duplicates += counts.duplicates;
    totals.outside_window += counts.outside_window;
    totals.untracked += counts.untracked;
}
