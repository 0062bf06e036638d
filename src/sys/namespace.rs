//! Private network namespaces. They have no name, so they end with the process however it ends.
#![expect(unsafe_code, reason = "unshare")]

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags};
use rustix::thread::{LinkNameSpaceType, UnshareFlags};

use super::{Call, CallResult, on_own_thread};

#[derive(Clone)]
pub struct Namespace(Arc<File>);

impl Namespace {
    pub fn create() -> CallResult<Self> {
        on_own_thread(|| {
            // SAFETY: only unsharing the descriptor table could invalidate what other threads hold.
            unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }.call("unshare")?;
            let path = format!("/proc/self/task/{}/ns/net", rustix::thread::gettid().as_raw_pid());
            let file = File::open("/proc/thread-self/ns/net").or_else(|_| File::open(path));
            Ok(Self(file.call("opening the new namespace")?.into()))
        })
    }

    /// Runs `work` inside the namespace. Sockets that it opens stay in the namespace.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> CallResult<T> {
        on_own_thread(|| self.join().map(|()| work()))
    }

    /// Moves the calling thread into the namespace.
    pub(super) fn join(&self) -> CallResult<()> {
        let kind = Some(LinkNameSpaceType::Network);
        rustix::thread::move_into_link_name_space(self.as_fd(), kind).call("setns")
    }

    /// A detached sysfs mount that shows this namespace's devices, which /sys does not.
    pub fn sysfs(&self) -> CallResult<OwnedFd> {
        self.enter(|| {
            let sysfs = mount::fsopen("sysfs", FsOpenFlags::FSOPEN_CLOEXEC).call("fsopen")?;
            mount::fsconfig_create(&sysfs).call("fsconfig")?;
            mount::fsmount(&sysfs, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())
                .call("fsmount")
        })?
    }
}

impl AsFd for Namespace {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Moves this process, which must have one thread, into a new user namespace. It then has every
/// capability over the network namespaces that it makes, and none over the host.
pub fn enter_new_user_namespace() -> CallResult<()> {
    let user = rustix::process::geteuid().as_raw();
    let group = rustix::process::getegid().as_raw();
    // SAFETY: only unsharing the descriptor table could invalidate what other threads hold.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER) }.call("unshare")?;
    // Without the maps it all works too, but the user's own files show as nobody's.
    let _ = std::fs::write("/proc/self/uid_map", format!("{user} {user} 1"));
    let _ = std::fs::write("/proc/self/setgroups", "deny");
    let _ = std::fs::write("/proc/self/gid_map", format!("{group} {group} 1"));
    Ok(())
}
