//! The end that answers requests.

use std::sync::Arc;

use super::duplex::DuplexEnd;
use super::ends::{Outcome, Participant, Progress};
use super::plan::{IoConfig, Load};
use crate::error::Result;
use crate::host::network::Network;
use crate::host::path::Path;
use crate::host::topology::CpuPreference;
use crate::packet::frame::Ports;
use crate::worker::reflect::Mirror;

pub struct Reflector {
    end: DuplexEnd<Mirror>,
    length: u16,
}

impl Reflector {
    /// Replies go along `path`, whatever address a request claims to come from.
    pub fn open(
        network: &Arc<Network>,
        path: &Path,
        means: &IoConfig,
        length: u16,
        ports: Ports,
    ) -> Result<Self> {
        DuplexEnd::open(network, path, means, CpuPreference::Sending, length, ports)
            .map(|end| Self { end, length })
    }
}

impl Participant for Reflector {
    fn opened(&self) -> &Outcome {
        &self.end.opened
    }

    fn start(&mut self, load: &Load) -> Result<()> {
        self.end.start(Mirror::new(load.run, self.length.into()), |mirror, tools, gauge| {
            mirror.run(&mut *tools.engine, &mut tools.inlets, |mirror| {
                gauge.show(mirror.requests, mirror.bytes, 0)
            })
        })
    }

    fn progress(&mut self) -> Result<Progress> {
        self.end.progress()
    }

    fn finish(&mut self) -> Result<Outcome> {
        let (mirror, mut outcome) = self.end.finish()?;
        (outcome.end.packets, outcome.end.bytes) = (Some(mirror.requests), Some(mirror.bytes));
        outcome.end.workers[0].packets = Some(mirror.requests);
        Ok(outcome)
    }
}
