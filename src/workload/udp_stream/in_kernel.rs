//! The part of a receiver's count that an engine does in the kernel, on the CPUs of the interrupts.

use std::sync::Arc;

use crate::engine::opened::Resources;
use crate::engine::reader::{KernelCount, KernelTally};
use crate::sys::CallResult;
use crate::worker::counters::Counts;
use crate::worker::meter::Usage;
use crate::workload::endpoint::EndpointReport;
use abi::stamp::Key;
use results::record::Worker;

/// Dropping it ends the count.
pub struct InKernel {
    engine: Arc<dyn KernelCount>,
    run: Option<Key>,
    has_ended: bool,
}

impl InKernel {
    /// `None` for an engine that counts in its workers.
    pub fn begin(
        resources: &Resources,
        run: Option<Key>,
        limit: Option<u64>,
    ) -> CallResult<Option<Self>> {
        let Some(engine) = resources.kernel_count.clone() else { return Ok(None) };
        engine.begin(run, limit)?;
        Ok(Some(Self { engine, run, has_ended: false }))
    }

    pub fn counts(&self) -> CallResult<Counts> {
        Ok(self.engine.totals(self.run)?.into_values().map(Counts::from).sum())
    }

    pub fn core_packets(&self) -> CallResult<Vec<(usize, u64)>> {
        let totals = self.engine.totals(self.run)?.into_iter();
        Ok(totals.map(|(cpu, totals)| (cpu as usize, totals.packets)).collect())
    }

    pub fn end(&mut self) -> CallResult<Vec<KernelTally>> {
        self.has_ended = true;
        self.engine.end(self.run)
    }
}

impl Drop for InKernel {
    fn drop(&mut self) {
        if !self.has_ended {
            let _ = self.end();
        }
    }
}

/// Puts the program in the place of the workers. The runner adds the rest of the interrupts' time.
pub fn replace_workers(report: &mut EndpointReport, tallies: &[KernelTally]) {
    let worker = |KernelTally { cpu, tally, .. }: &KernelTally| Worker {
        cpu: *cpu as usize,
        packets: Some(tally.totals.packets),
        ..Worker::default()
    };
    report.end.workers = tallies.iter().map(worker).collect();
    report.runs_in_interrupts = true;

    let Some(accounting) = &mut report.cpu else { return };
    // A NAPI thread's time has the program's in it.
    let is_threaded = accounting.napi_threads.as_ref().is_some_and(|threads| !threads.is_empty());
    let usage = |tally: &KernelTally| {
        let ns = if is_threaded { 0.0 } else { tally.program_ns };
        let timed = Usage { is_split_timed: true, ..Usage::default() };
        (tally.cpu, Usage { kernel_ns: ns, gross_ns: ns, gross_kernel_ns: ns, ..timed })
    };
    accounting.workers = tallies.iter().map(usage).collect();
}
