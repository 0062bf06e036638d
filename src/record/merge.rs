//! Joining documents.

use super::Document;

impl Document {
    /// Adds another document's systems and runs, keeping its groups apart from those here.
    pub fn append(&mut self, mut other: Self) {
        let next_group = self.runs.iter().map(|run| run.group.saturating_add(1)).max();
        for run in &mut other.runs {
            run.group = run.group.saturating_add(next_group.unwrap_or(0));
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
