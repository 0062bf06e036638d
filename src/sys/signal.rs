//! Requests from outside to stop: SIGINT, SIGTERM, SIGHUP, and a closed standard output.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::consts::{SIGHUP, SIGINT, SIGPIPE, SIGTERM};

use super::{Call, CallResult};

static RECEIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

/// Installs handlers that only record the signal, for [`received`] to read.
pub fn catch() -> CallResult<()> {
    // Under nohup SIGHUP is ignored, and a handler would undo that.
    let hang_up = (!is_ignored(SIGHUP)).then_some(SIGHUP);
    for signal in [SIGINT, SIGTERM].into_iter().chain(hang_up) {
        signal_hook::flag::register_usize(signal, RECEIVED.clone(), signal as usize)
            .call("sigaction")?;
    }
    Ok(())
}

fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 != 0)
}

pub fn received() -> Option<i32> {
    Some(RECEIVED.load(Ordering::Relaxed) as i32).filter(|&signal| signal != 0)
}

/// Treats a standard output that nobody reads any more as SIGPIPE, without waiting for a write.
pub fn notice_closed_output() {
    let stdout = std::io::stdout();
    let mut output = [PollFd::new(&stdout, PollFlags::empty())];
    if poll(&mut output, Some(&Timespec::default())).is_ok()
        && output[0].revents().contains(PollFlags::ERR)
    {
        let _ =
            RECEIVED.compare_exchange(0, SIGPIPE as usize, Ordering::Relaxed, Ordering::Relaxed);
    }
}

/// Repeats `attempt` until it returns a value, `timeout` passes or a signal arrives.
pub fn wait_for<T, E>(
    timeout: Duration,
    attempt: impl FnMut() -> Result<Option<T>, E>,
) -> Result<Option<T>, E> {
    retry(timeout, || received().is_some(), attempt)
}

/// As [`wait_for`], but ignores signals. For steps that an interrupted run must also complete.
pub fn retry_uninterruptible<T>(
    timeout: Duration,
    mut attempt: impl FnMut() -> Option<T>,
) -> Option<T> {
    let Ok(value) = retry(timeout, || false, || Ok::<_, Infallible>(attempt()));
    value
}

fn retry<T, E>(
    timeout: Duration,
    give_up: fn() -> bool,
    mut attempt: impl FnMut() -> Result<Option<T>, E>,
) -> Result<Option<T>, E> {
    let started = Instant::now();
    loop {
        let value = attempt()?;
        if value.is_some() || started.elapsed() >= timeout || give_up() {
            return Ok(value);
        }
        std::thread::sleep(
            (started.elapsed() / 4).clamp(Duration::from_micros(500), Duration::from_millis(20)),
        );
    }
}
