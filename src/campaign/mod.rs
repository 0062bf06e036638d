//! Many trials into one document: every case, repeated and interleaved.

mod diagnosis;
pub mod kernels;
pub mod loopback;
pub mod matrix;
pub mod one_sided;
pub mod peer;
pub mod rtt;
pub mod search;
pub mod suite;
pub mod sweep;
pub mod tcp;
pub mod two_sided;
pub mod variants;

use std::time::Duration;

use self::variants::Variants;
use crate::error::{Error, Result};
use crate::host::attachments::KeepAttached;
use crate::host::device::Device;
use crate::host::network::Network;
use crate::host::system;
use crate::record::{Document, End, Note, NoteCode, Run, Status, System};
use crate::sys::signal;
use crate::trial::drive::{self, Direction, Observer, Party, Timing};
use crate::trial::ends::Participant;

/// Time to set up before `--start-at`, and well within a server's patience.
const SET_UP_LEAD: Duration = Duration::from_secs(8);
const ON_TIME: Duration = Duration::from_millis(250);
/// A link that goes down within this much of a trial may be resetting after the trial before.
const LATE_RESET_SECONDS: f64 = 2.0;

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

pub fn boxed<'a, C: Case + 'a>(cases: impl IntoIterator<Item = C>) -> Vec<Box<dyn Case + 'a>> {
    cases.into_iter().map(|case| Box::new(case) as _).collect()
}

/// Sees a campaign as it happens.
pub trait Audience: Observer {
    /// A run that is over has gained a note.
    fn noted(&mut self, run: &Run);

    /// `done` of the campaign's `total` trials are over, the last with these runs.
    fn finished(&mut self, runs: &[Run], done: usize, total: usize);

    /// Something that takes a while and yields no runs has begun.
    fn doing(&mut self, _what: &str) {}
}

pub struct Campaign<'a> {
    pub document: Document,
    /// Why each case that had to work did not.
    pub errors: Vec<Error>,
    pub timing: Timing,
    pub audience: &'a mut dyn Audience,
    /// This system's name in reports.
    pub label: Option<String>,
    pub wants_profile: bool,
    /// A signal came before the last trial.
    pub was_cut_short: bool,
    /// Another trial follows the present one at once.
    pub has_more: bool,
    pub kept_programs: Option<KeepAttached>,
}

impl Campaign<'_> {
    /// Runs the cases in turn, `repeats` times over, so that drift touches all of them alike. Each
    /// runs under one variant straight after another, so that those runs make pairs.
    pub fn run(&mut self, cases: &[Box<dyn Case + '_>], repeats: u32, variants: &Variants) {
        if let Some(moment) = self.timing.start_at {
            drive::sleep_until(moment - SET_UP_LEAD);
        }
        let switched = self.run_trials(cases, repeats, variants);
        self.kept_programs = None;
        self.note_late_start();
        self.errors.extend(switched.err().into_iter().chain(variants.restore().err()));
    }

    fn note_late_start(&mut self) {
        let Some((due, first)) = self.timing.start_at.zip(self.document.runs.first_mut()) else {
            return;
        };
        let started = first.started.as_ref().and_then(|text| humantime::parse_rfc3339(text).ok());
        let late =
            started.and_then(|started| started.duration_since(due + self.timing.warmup).ok());
        if let Some(late) = late.filter(|&late| late > ON_TIME) {
            let message = format!(
                "it started {:.1} s after --start-at; give a later time",
                late.as_secs_f64()
            );
            first.notes.push(Note::new(NoteCode::StartedLate, message));
            self.audience.noted(first);
        }
    }

    fn run_trials(
        &mut self,
        cases: &[Box<dyn Case + '_>],
        repeats: u32,
        variants: &Variants,
    ) -> Result<()> {
        let turns = variants.turns();
        let round: Vec<_> =
            cases.iter().flat_map(|case| turns.iter().map(move |&turn| (case, turn))).collect();
        let mut is_available = vec![true; round.len()];
        let total = round.len() * repeats as usize;
        for trial in 0..total {
            let (repeat, index) = ((trial / round.len()) as u32, trial % round.len());
            let (case, variant) = round[index];
            if let Some(variant) = variant.filter(|_| signal::received().is_none()) {
                // The user's command may change what a program forbids changing, such as the MTU.
                self.kept_programs = None;
                // Even if its case is skipped, as the next command may count on it.
                variant.switch_to()?;
            }
            if signal::received().is_some() && (trial > 0 || variant.is_some()) {
                self.was_cut_short = true;
                break;
            }
            if !is_available[index] {
                continue;
            }
            let group = self.document.runs.last().map_or(0, |run| run.group + 1);
            let mut heading = Run { group, repeat, ..case.heading() };
            heading.parameters.variant = variant.map(|variant| variant.name.clone());
            self.has_more = trial + 1 < total && variant.is_none();
            let runs = self.run_case(case.as_ref(), &heading).unwrap_or_else(|error| {
                is_available[index] = repeat > 0;
                vec![self.without_figures(heading, case.is_optional(), error)]
            });
            self.audience.finished(&runs, trial + 1, total);
            self.document.runs.extend(runs);
        }
        Ok(())
    }

    /// Some drivers reset the link a moment after a test has closed its sockets. The test that this
    /// hits is repeated, once.
    fn run_case(&mut self, case: &dyn Case, heading: &Run) -> Result<Vec<Run>> {
        let runs = case.run(heading.clone(), self)?;
        let was_hit = |run: &Run| {
            let seconds = run.sender.as_ref().and_then(|sender| sender.seconds);
            run.has_note(NoteCode::LinkLost) && seconds.is_some_and(|it| it < LATE_RESET_SECONDS)
        };
        let follows_another =
            self.document.runs.last().is_some_and(|it| it.status != Status::Failed);
        if !follows_another || !runs.iter().any(was_hit) || signal::received().is_some() {
            return Ok(runs);
        }
        let Ok(mut repeated) = case.run(heading.clone(), self) else { return Ok(runs) };
        let message = "the link went down just after the test before, so this one was repeated";
        repeated.iter_mut().for_each(|run| run.notes.push(Note::new(NoteCode::LinkReset, message)));
        Ok(repeated)
    }

    /// Leaves XDP programs attached from one trial to the next, to spare the link its resets.
    pub fn keep_programs(&mut self, network: &Network) {
        self.kept_programs.get_or_insert_with(|| network.attachments.keep());
    }

    /// The run of a case that could not be set up. One that has worked before has failed.
    fn without_figures(&mut self, mut run: Run, is_optional: bool, error: Error) -> Run {
        let (status, code) = if run.repeat == 0 {
            (Status::Unavailable, NoteCode::Unavailable)
        } else {
            (Status::Failed, NoteCode::SetUpFailed)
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
        drive::run(directions, self.timing, self.wants_profile, self.audience)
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
                *local = system::describe(self.label.as_deref(), device);
            }
            Some(_) => {}
        }
        0
    }
}
