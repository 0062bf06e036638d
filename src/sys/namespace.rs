//! Private network namespaces. They have no name, so they end with the process however it ends.
#![expect(unsafe_code, reason = "unshare")]

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::CWD;
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, MountPropagationFlags,
    MoveMountFlags, OpenTreeFlags,
};
use rustix::thread::{self, LinkNameSpaceType, UnshareFlags};

use super::{Call, CallResult, on_own_thread};

const BPF_FS: &str = "/sys/fs/bpf";

#[derive(Clone)]
pub struct Namespace(Arc<File>);

impl Namespace {
    pub fn create() -> CallResult<Self> {
        on_own_thread(|| {
            // SAFETY: only unsharing the descriptor table could invalidate what other threads hold.
            unsafe { thread::unshare_unsafe(UnshareFlags::NEWNET) }.call("unshare")?;
            let path = format!("/proc/self/task/{}/ns/net", thread::gettid().as_raw_pid());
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
        thread::move_into_link_name_space(self.as_fd(), kind).call("setns")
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

/// Gives the calling thread mounts of its own, in which /sys shows its network namespace's devices.
/// Pinned BPF objects stay in view.
pub fn show_own_sysfs() -> CallResult<()> {
    // SAFETY: only unsharing the descriptor table could invalidate what other threads hold.
    unsafe { thread::unshare_unsafe(UnshareFlags::NEWNS) }.call("unshare")?;
    let one_way = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    mount::mount_change("/", one_way).call("mount")?;
    let pinned = mount::open_tree(
        CWD,
        BPF_FS,
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC,
    );
    mount::mount("sysfs", "/sys", "sysfs", MountFlags::empty(), None).call("mount")?;
    // A kernel without BPF has no such folder.
    let Ok(pinned) = pinned else { return Ok(()) };
    mount::move_mount(pinned, "", CWD, BPF_FS, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
        .call("move_mount")
}

/// Lets the programs that the calling thread starts keep its capabilities, though it is not root.
pub fn pass_on_capabilities() -> CallResult<()> {
    let sets = thread::capabilities(None).call("capget")?;
    let sets = thread::CapabilitySets { inheritable: sets.permitted, ..sets };
    thread::set_capabilities(None, sets).call("capset")?;
    let mut each = sets.permitted.iter_names();
    each.try_for_each(|(_, one)| {
        thread::configure_capability_in_ambient_set(one, true).call("prctl")
    })
}

/// Moves this process, which must have one thread, into a new user namespace. It then has every
/// capability over the network namespaces that it makes, and none over the host.
pub fn enter_new_user_namespace() -> CallResult<()> {
    let user = rustix::process::geteuid().as_raw();
    let group = rustix::process::getegid().as_raw();
    // SAFETY: only unsharing the descriptor table could invalidate what other threads hold.
    unsafe { thread::unshare_unsafe(UnshareFlags::NEWUSER) }.call("unshare")?;
    // Without the maps it all works too, but the user's own files show as nobody's.
    let _ = std::fs::write("/proc/self/uid_map", format!("{user} {user} 1"));
    let _ = std::fs::write("/proc/self/setgroups", "deny");
    let _ = std::fs::write("/proc/self/gid_map", format!("{group} {group} 1"));
    Ok(())
}
