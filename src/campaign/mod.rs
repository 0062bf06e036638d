//! Many trials into one document: every case, repeated and interleaved.

pub mod loopback;
pub mod matrix;
pub mod one_sided;
pub mod peer;
pub mod rtt;
pub mod search;
pub mod two_sided;

use crate::error::{Error, Result};
use crate::host::device::Device;
use crate::host::system;
use crate::record::{Document, End, Note, Run, Status, System};
use crate::sys::signal;
use crate::trial::drive::{self, Direction, Observer, Party, Timing};
use crate::trial::ends::Participant;

/// One thing to measure.
pub trait Case {
    /// The test and parameters of its runs.
    fn heading(&self) -> Run;

    /// Whether it is fine for the case not to work here, as with `--engine all`.
    fn is_optional(&self) -> bool {
        false
    }

    /// Sets up, measures once and tears down. An error means that nothing was measured.
    fn run(&self, heading: Run, campaign: &mut Campaign<'_>) -> Result<Vec<Run>>;
}

/// Sees a campaign as it happens.
pub trait Audience: Observer {
    /// `done` of the campaign's `total` trials are over, the last with these runs.
    fn finished(&mut self, runs: &[Run], done: usize, total: usize);
}

pub struct Campaign<'a> {
    pub document: Document,
    /// Why each case that had to work did not.
    pub errors: Vec<Error>,
    pub timing: Timing,
    pub audience: &'a mut dyn Audience,
    /// This system's name in reports.
    pub label: Option<String>,
}

impl Campaign<'_> {
    /// Runs the cases in turn, `repeats` times over, so that drift touches all of them alike.
    pub fn run(&mut self, cases: &[Box<dyn Case + '_>], repeats: u32) {
        let mut is_available = vec![true; cases.len()];
        let total = cases.len() * repeats as usize;
        for trial in 0..total {
            let (repeat, index) = ((trial / cases.len()) as u32, trial % cases.len());
            if signal::received().is_some() && trial > 0 {
                return;
            }
            if !is_available[index] {
                continue;
            }
            let group = self.document.runs.last().map_or(0, |run| run.group + 1);
            let heading = Run { group, repeat, ..cases[index].heading() };
            let runs = cases[index].run(heading.clone(), self).unwrap_or_else(|error| {
                is_available[index] = repeat > 0;
                vec![self.without_figures(heading, cases[index].is_optional(), error)]
            });
            self.audience.finished(&runs, trial + 1, total);
            self.document.runs.extend(runs);
        }
    }

    /// The run of a case that could not be set up. One that has worked before has failed.
    fn without_figures(&mut self, mut run: Run, is_optional: bool, error: Error) -> Run {
        let (status, code) = if run.repeat == 0 {
            (Status::Unavailable, "unavailable")
        } else {
            (Status::Failed, "set-up-failed")
        };
        run.status = status;
        run.notes.push(Note::new(code, &error));
        if self.document.systems.is_empty() {
            self.local_system(None);
        }
        run.sender = Some(End { engine: run.parameters.engine.clone(), ..End::default() });
        if !is_optional && run.repeat == 0 {
            self.errors.push(error);
        }
        run
    }

    pub fn drive(&mut self, directions: &mut [Direction]) -> Result<Vec<Run>> {
        drive::run(directions, self.timing, self.audience)
    }

    /// An end on this host, whose packets go through `device`.
    pub fn local(
        &mut self,
        device: Option<&Device>,
        participant: impl Participant + 'static,
    ) -> Party {
        Party { system: self.local_system(device), participant: Box::new(participant) }
    }

    /// This host is the first system, and is described once.
    pub fn local_system(&mut self, device: Option<&Device>) -> usize {
        match self.document.systems.first_mut() {
            None => self.document.systems.push(system::describe(self.label.as_deref(), device)),
            Some(local @ System { nic: None, .. }) if device.is_some() => {
                *local = system::describe(self.label.as_deref(), device)
            }
            Some(_) => {}
        }
        0
    }
}
