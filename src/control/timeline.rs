//! A server's samples of one end's counts. It takes them by its own clock, as the test may delay the
//! client's requests.

use std::time::{Duration, Instant};

use crate::runner::thin;
use crate::worker::counters::Counts;

/// Each sample costs some worker's core a few microseconds.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

pub struct Timeline {
    started: Instant,
    interval: Duration,
    pub samples: Vec<(f64, Counts)>,
    /// `None` is never.
    pub due: Option<Instant>,
}

impl Timeline {
    pub fn start(interval: Duration) -> Self {
        let (started, interval) = (Instant::now(), interval.max(SHORTEST_INTERVAL));
        Self { started, interval, samples: Vec::new(), due: started.checked_add(interval) }
    }

    pub fn add(&mut self, counts: Option<Counts>) {
        let now = Instant::now();
        thin(&mut self.samples);
        self.samples.extend(counts.map(|counts| ((now - self.started).as_secs_f64(), counts)));
        while self.due.is_some_and(|due| due <= now) {
            self.due = self.due.and_then(|due| due.checked_add(self.interval));
        }
    }
}
