//! Moving this process to the background.
#![expect(unsafe_code, reason = "fork")]

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::time::Duration;

use super::{Call, CallError, CallResult, Errno, checked};
use crate::cancel::Cancel;

/// A thread that was joined stays in /proc for a moment.
const THREAD_EXIT_TIMEOUT: Duration = Duration::from_secs(5);

pub enum Forked {
    Parent { child: u32 },
    Child,
}

/// Forks. The child has its own session, and /dev/null for its standard streams. Fails if this
/// process has other threads.
pub fn fork() -> CallResult<Forked> {
    let null = File::options().read(true).write(true).open("/dev/null").call("open(/dev/null)")?;
    let is_alone = || {
        let threads = fs::read_dir("/proc/self/task").call("listing threads")?;
        Ok::<_, CallError>((threads.count() == 1).then_some(()))
    };
    Cancel::default().wait_for(THREAD_EXIT_TIMEOUT, is_alone)?.ok_or(Errno::BUSY).call("fork")?;
    // SAFETY: this is the only thread, so the child inherits no lock that another thread holds.
    let child = checked(unsafe { libc::fork() }).call("fork")?;
    if child != 0 {
        return Ok(Forked::Parent { child: child as u32 });
    }
    rustix::process::setsid().call("setsid")?;
    for stream in [libc::STDIN_FILENO, libc::STDOUT_FILENO, libc::STDERR_FILENO] {
        // SAFETY: the standard descriptors stay open, and no value owns them.
        checked(unsafe { libc::dup2(null.as_raw_fd(), stream) }).call("dup2")?;
    }
    Ok(Forked::Child)
}
