//! A request to stop, which a signal makes and every long wait looks at.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

/// Its clones share one state: the number of the signal, or 0.
#[derive(Debug, Clone, Default)]
pub struct Cancel(pub(crate) Arc<AtomicUsize>);

impl Cancel {
    /// Has no effect after an earlier request.
    pub fn request(&self, signal: i32) {
        let _ = self.0.compare_exchange(0, signal as usize, Ordering::Relaxed, Ordering::Relaxed);
    }

    pub fn signal(&self) -> Option<i32> {
        Some(self.0.load(Ordering::Relaxed) as i32).filter(|&signal| signal != 0)
    }

    pub fn is_requested(&self) -> bool {
        self.signal().is_some()
    }

    /// Repeats `attempt` until it returns a value, `timeout` passes or a stop is requested.
    pub fn wait_for<T, E>(
        &self,
        timeout: Duration,
        mut attempt: impl FnMut() -> Result<Option<T>, E>,
    ) -> Result<Option<T>, E> {
        let started = Instant::now();
        loop {
            let value = attempt()?;
            let waited = started.elapsed();
            if value.is_some() || waited >= timeout || self.is_requested() {
                return Ok(value);
            }
            let pause = (waited / 4).clamp(Duration::from_micros(500), Duration::from_millis(20));
            thread::sleep(pause.min(timeout - waited));
        }
    }

    /// Returns early, and false, if a stop is requested.
    pub fn sleep(&self, time: Duration) -> bool {
        let Ok(_) = self.wait_for(time, || Ok::<Option<()>, std::convert::Infallible>(None));
        !self.is_requested()
    }
}

/// As [`Cancel::wait_for`], for steps that an interrupted run must also complete.
pub fn retry<T>(timeout: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let attempt = || Ok::<_, std::convert::Infallible>(attempt());
    let Ok(value) = Cancel::default().wait_for(timeout, attempt);
    value
}
