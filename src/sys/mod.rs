//! The kernel's interfaces behind safe types, one concept per file. All unsafe code is here.

pub mod allocator;
pub(crate) mod bpf;
pub(crate) mod clock;
pub(crate) mod daemon;
pub(crate) mod ethtool;
pub(crate) mod ingress;
pub(crate) mod iptables;
pub(crate) mod kexec;
pub(crate) mod local_time;
pub(crate) mod mapping;
pub mod mmsg;
pub mod namespace;
pub mod netlink;
mod numa;
pub(crate) mod packet_socket;
pub(crate) mod perf;
pub(crate) mod reference;
pub(crate) mod signal;
pub(crate) mod simd;
pub mod socket;
pub mod stopwatch;
pub(crate) mod usage;
pub mod xsk;

use std::{io, thread};

pub use rustix::io::Errno;

/// A failed system call: its name and its errno.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{call}: {errno}")]
pub struct CallError {
    pub call: &'static str,
    pub errno: Errno,
}

pub type CallResult<T> = Result<T, CallError>;

/// The AF_XDP and BPF set-up calls whose failures have remedies of their own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString)]
pub enum SetupCall {
    #[strum(serialize = "socket(AF_XDP)")]
    XdpSocket,
    #[strum(serialize = "XDP_USE_NEED_WAKEUP")]
    NeedWakeup,
    #[strum(serialize = "XDP_UMEM_REG")]
    RegisterUmem,
    #[strum(serialize = "bind")]
    XdpBind,
    #[strum(serialize = "bpf(BPF_PROG_RUN)")]
    RunProgram,
}

impl SetupCall {
    pub fn failed(self, errno: Errno) -> CallError {
        CallError { call: self.into(), errno }
    }
}

impl CallError {
    /// The set-up call that failed, or `None` for any other call.
    pub fn setup_call(self) -> Option<SetupCall> {
        self.call.parse().ok()
    }
}

impl From<CallError> for results::error::Error {
    fn from(error: CallError) -> Self {
        Self::new(error.to_string())
    }
}

/// Names the call that an errno came from.
pub trait Call<T> {
    fn call(self, call: &'static str) -> CallResult<T>;
}

impl<T, E: Into<io::Error>> Call<T> for Result<T, E> {
    fn call(self, call: &'static str) -> CallResult<T> {
        self.map_err(|error| CallError {
            call,
            errno: Errno::from_io_error(&error.into()).unwrap_or(Errno::IO),
        })
    }
}

/// Runs `work` on a new thread, so that changes to its namespace, memory policy or affinity do not
/// affect the caller.
pub(crate) fn on_own_thread<T: Send>(work: impl FnOnce() -> CallResult<T> + Send) -> CallResult<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, work).call("starting a thread")?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// The structure that `bytes` start with. Newer kernels may append fields, which are ignored.
fn read_prefix<T: bytemuck::Pod>(bytes: &[u8]) -> Option<T> {
    bytes.get(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

/// Turns libc's -1 into the errno.
fn checked<T: TryInto<usize>>(returned: T) -> Result<usize, Errno> {
    let errno = |_| Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO);
    returned.try_into().map_err(errno)
}
