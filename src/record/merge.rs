//! Joining documents.

use super::{Document, End};

impl Document {
    /// Adds another document's systems and runs, keeping its groups apart from those here.
    pub fn append(&mut self, mut other: Self) {
        let next_group = self.runs.iter().map(|run| run.group.saturating_add(1)).max();
        for run in &mut other.runs {
            run.group = run.group.saturating_add(next_group.unwrap_or(0));
            // A run with no ends is its document's first system's, which would be lost here.
            if run.sender.is_none() && run.receiver.is_none() && !self.systems.is_empty() {
                run.sender = Some(End::default());
            }
            for end in run.sender.iter_mut().chain(&mut run.receiver) {
                end.system += self.systems.len();
            }
        }
        self.systems.append(&mut other.systems);
        self.runs.append(&mut other.runs);
    }

    /// As [`Self::append`], with the other's repeats numbered on from those here.
    pub fn append_repeats(&mut self, mut other: Self) {
        let next_repeat = self.runs.iter().map(|run| run.repeat.saturating_add(1)).max();
        for run in &mut other.runs {
            run.repeat = run.repeat.saturating_add(next_repeat.unwrap_or(0));
        }
        self.append(other);
    }
}
