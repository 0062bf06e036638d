//! A profile of this host during a trial. If profiling fails, the run gets a note and still counts.

use super::result::TrialResult;
use crate::host::machine::profile::Profiler;
use crate::sys::perf::Sampling;
use results::error::Result;
use results::record::{End, NoteCode};

/// Does nothing unless a profile is wanted.
pub struct Profiling(Option<Result<Profiler>>);

impl Profiling {
    pub fn prepare(sampling: Option<Sampling>) -> Self {
        Self(sampling.map(Profiler::open))
    }

    pub fn start(&mut self) {
        if let Some(Ok(profiler)) = &mut self.0
            && let Err(error) = profiler.start()
        {
            self.0 = Some(Err(error));
        }
    }

    pub fn collect(&mut self) {
        if let Some(Ok(profiler)) = &mut self.0 {
            profiler.collect();
        }
    }

    /// Samples do not tell directions apart, so the first run gets one profile for all packets.
    pub fn finish(mut self, runs: &mut [TrialResult]) {
        self.collect();
        // A suite's TCP tests have no packets to divide by.
        let has_packets = |run: &TrialResult| local_ends(run).any(|end| end.packets.is_some());
        let Some(profiler) = self.0.filter(|_| runs.iter().any(has_packets)) else { return };
        let packets = runs.iter().filter_map(|run| local_ends(run).next()?.packets).sum();
        let kernel_ns =
            |end: &End| Some(end.cost.as_ref()?.kernel_ns_per_packet? * end.packets? as f64);
        let kernel_ns = runs.iter().flat_map(local_ends).map(kernel_ns).sum();
        let Some(run) = runs.first_mut() else { return };
        if profiler.as_ref().is_ok_and(Profiler::has_gaps) {
            let message = "the kernel dropped samples, so the profile is incomplete";
            run.note(NoteCode::ProfileGaps, message);
        }
        match profiler.and_then(|profiler| profiler.profile(packets, kernel_ns)) {
            Ok(profile) => run.record.profile = Some(profile),
            Err(error) => run.note(NoteCode::NoProfile, format!("no profile: {error}")),
        }
    }
}

fn local_ends(run: &TrialResult) -> impl Iterator<Item = &End> {
    run.ends().into_iter().flatten().filter(|end| end.system == 0)
}
