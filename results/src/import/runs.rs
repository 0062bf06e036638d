//! Collecting a log's tests as the runs and systems of a document.

use std::collections::HashMap;

use super::headings::Label;
use super::to_run::to_run;
use super::transfer::Transfer;
use crate::error::{Error, Result};
use crate::record::{Document, Run, Status, System};

/// A run takes far more memory than the one line that can start it, so only this many incomplete
/// ones are kept.
const MAX_INCOMPLETE: usize = 1000;
const MAX_RUNS: usize = 100_000;

#[derive(Default)]
pub struct Runs {
    systems: Vec<System>,
    system_indices: HashMap<Label, usize>,
    runs: Vec<Run>,
    has_figures: bool,
    incomplete: usize,
}

impl Runs {
    /// Adds the directions of one test.
    pub fn add(&mut self, transfers: Vec<Transfer>, label: &Label) {
        if self.runs.len() > MAX_RUNS {
            return;
        }
        let group = self.runs.last().map_or(0, |last| last.group + 1);
        for transfer in transfers {
            self.has_figures |= transfer.has_figures();
            let known = self.system_indices.get(label).copied();
            let run = to_run(transfer, known.unwrap_or(self.systems.len()));
            if run.status != Status::Complete {
                self.incomplete += 1;
                if self.incomplete > MAX_INCOMPLETE {
                    continue;
                }
            }
            if known.is_none() {
                self.system_indices.insert(label.clone(), self.systems.len());
                let Label { name, kernel } = label.clone();
                self.systems.push(System { label: name, kernel, ..System::default() });
            }
            self.runs.push(Run { group, ..run });
        }
    }

    /// The document, and a warning about the tests that are not in it.
    pub fn finish(self) -> Result<(Document, Option<Error>)> {
        if self.runs.len() > MAX_RUNS {
            let cause = format!("the log holds over {MAX_RUNS} runs");
            return Err(Error::new(cause).remedy("split it"));
        }
        let empty = Document::new(Vec::new());
        if !self.has_figures {
            let warning = self.runs.first().and_then(|run| run.source.as_ref()).map(|source| {
                let line = source.line;
                Error::new(format!("the log holds no run: no figures follow line {line}"))
                    .remedy("give all that iperf printed during a test")
            });
            return Ok((empty, warning));
        }
        let count = self.incomplete;
        let cause = format!("{count} runs are incomplete; the first {MAX_INCOMPLETE} are listed");
        let warning = (count > MAX_INCOMPLETE).then(|| Error::new(cause));
        Ok((Document { systems: self.systems, runs: self.runs, ..empty }, warning))
    }
}
