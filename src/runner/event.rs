//! What happens during a command. Every screen and progress bar is a listener to these.

use crate::record::{self, Interval, Run};

#[derive(Debug, Clone, Copy)]
pub enum Event<'a> {
    /// The receivers are ready. The run has its ends' set-up, and no figures.
    Started(&'a Run),
    Interval(&'a Run, &'a Interval),
    /// `done` of `total` tests are over, the last with these runs.
    Finished {
        runs: &'a [Run],
        done: usize,
        total: usize,
    },
    /// A run that is over has gained a note.
    Noted(&'a Run),
    /// A search has made these trials, and has about `left` more to make.
    SearchProgress {
        trials: &'a [record::Trial],
        left: usize,
    },
    /// Something that takes a while and yields no runs has begun.
    Activity(&'a str),
}

pub type Events<'a> = dyn FnMut(Event<'_>) + 'a;
