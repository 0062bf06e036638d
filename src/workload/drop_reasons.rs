//! `--drop-reasons`: an endpoint that also counts what its kernel drops of the stage's packets.
//!
//! The tracepoint fires for every network namespace, so one such endpoint serves a whole kernel.

use std::collections::BTreeMap;

use super::endpoint::{Endpoint, EndpointReport, Progress, Stopped};
use crate::host::machine::drop_reasons::KernelReasons;
use crate::host::machine::privileges;
use crate::plan::Stage;
use crate::sys::bpf::dropped::DropTracer;
use crate::worker::counters::Counts;
use abi::stamp::{Key, Kind};
use results::error::{Error, Result};
use results::record::{Note, NoteCode};

struct Traced {
    inner: Box<dyn Endpoint>,
    opened: EndpointReport,
    /// Or the note that says why not.
    tracer: Result<(DropTracer, &'static KernelReasons), Note>,
}

/// Where the kernel cannot count, the endpoint's reports have a note instead.
pub fn trace(inner: Box<dyn Endpoint>) -> Box<dyn Endpoint> {
    let mut opened = inner.opened().clone();
    let tracer = attach(&opened)
        .map_err(|why| Note::new(NoteCode::NoDropReasons, format!("drops have no reasons: {why}")));
    match &tracer {
        Ok(_) => opened.end.drop_reasons = Some(BTreeMap::new()),
        Err(note) => opened.notes.push(note.clone()),
    }
    Box::new(Traced { inner, opened, tracer })
}

/// Why a receiver without workers, which counts in an XDP program, cannot be traced.
pub fn counted_like_dropped() -> Error {
    Error::usage("xdp-count drops each packet that it counts").remedy("receive with another engine")
}

fn attach(opened: &EndpointReport) -> Result<(DropTracer, &'static KernelReasons)> {
    if opened.end.workers.is_empty() {
        return Err(counted_like_dropped());
    }
    let reasons = KernelReasons::get()?;
    let tracer = DropTracer::attach(reasons.layout).map_err(|error| {
        let refused = Error::new(format!("the kernel refuses to be traced ({error})"));
        match privileges::missing(&privileges::FOR_PROGRAMS) {
            Some(_) => refused.remedy(privileges::how_to_gain()),
            None => refused,
        }
    })?;
    Ok((tracer, reasons))
}

impl Endpoint for Traced {
    fn opened(&self) -> &EndpointReport {
        &self.opened
    }

    fn start(&mut self, stage: &Stage) -> Result<()> {
        if let Ok((tracer, _)) = &mut self.tracer {
            tracer.begin(Key::new(Kind::Data, 0, stage.run).0)?;
        }
        self.inner.start(stage)
    }

    fn progress(&mut self) -> Result<Progress> {
        self.inner.progress()
    }

    fn stream_counts(&self) -> Vec<Counts> {
        self.inner.stream_counts()
    }

    fn core_packets(&self) -> Vec<(usize, u64)> {
        self.inner.core_packets()
    }

    fn stop(&mut self) -> Result<Stopped> {
        self.inner.stop()
    }

    fn finish(&mut self, sent: Option<u64>) -> Result<EndpointReport> {
        let mut report = self.inner.finish(sent)?;
        match &mut self.tracer {
            Ok((tracer, reasons)) => {
                let drops = tracer.end()?.into_iter();
                let named = drops.map(|(reason, packets)| (reasons.name(reason), packets));
                report.end.drop_reasons = Some(named.collect());
            }
            Err(note) => report.notes.push(note.clone()),
        }
        Ok(report)
    }
}
