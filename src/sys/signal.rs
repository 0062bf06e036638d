//! Requests from outside to stop: SIGINT, SIGTERM, SIGHUP, and a closed standard output.

use std::sync::LazyLock;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::consts::{SIGHUP, SIGINT, SIGPIPE, SIGTERM};

use super::{Call, CallResult};
use crate::cancel::Cancel;

/// What signals request. Only the command line names it, and hands it on.
pub static CANCEL: LazyLock<Cancel> = LazyLock::new(Cancel::default);

/// Installs handlers that only record the signal in [`CANCEL`].
pub fn catch() -> CallResult<()> {
    // Under nohup SIGHUP is ignored, and a handler would undo that.
    let hang_up = (!is_ignored(SIGHUP)).then_some(SIGHUP);
    for signal in [SIGINT, SIGTERM].into_iter().chain(hang_up) {
        signal_hook::flag::register_usize(signal, CANCEL.0.clone(), signal as usize)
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

/// Treats a standard output that nobody reads any more as SIGPIPE, without waiting for a write.
pub fn notice_closed_output() {
    let stdout = std::io::stdout();
    let mut output = [PollFd::new(&stdout, PollFlags::empty())];
    if poll(&mut output, Some(&Timespec::default())).is_ok()
        && output[0].revents().contains(PollFlags::ERR)
    {
        CANCEL.request(SIGPIPE);
    }
}
