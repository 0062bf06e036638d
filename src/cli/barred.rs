//! Shows a long campaign as a progress bar, with its failures as they happen.

use super::output;
use super::progress::Bar;
use super::screen::Screen;
use crate::campaign::Audience;
use crate::record::{Interval, NoteCode, Run};
use crate::report::summary;
use crate::trial::drive::Observer;

pub struct Barred<'a> {
    /// For the intervals of `--json-stream`.
    screen: &'a mut Screen,
    bar: Bar,
}

impl<'a> Barred<'a> {
    pub fn new(screen: &'a mut Screen) -> Self {
        Self { screen, bar: Bar::default() }
    }
}

impl Observer for Barred<'_> {
    fn started(&mut self, run: &Run) {
        // Of the notes, only this one is too late at the end.
        let warnings = run.notes.iter().filter(|note| note.code == NoteCode::OffloadsOff);
        self.screen.noted(&Run { notes: warnings.cloned().collect(), ..Run::default() });
    }

    fn interval(&mut self, run: &Run, interval: &Interval) {
        self.screen.interval(run, interval);
    }
}

impl Audience for Barred<'_> {
    fn noted(&mut self, run: &Run) {
        self.screen.noted(run);
    }

    fn finished(&mut self, runs: &[Run], done: usize, total: usize) {
        let Some(run) = runs.first() else { return };
        if let Some(why) = run.notes.iter().find(|note| note.is_failure()) {
            output::eprint(&format!("error: {}: {}", run.test, why.message));
        }
        self.bar.show(done, total, &summary::in_a_line(run));
    }
}
