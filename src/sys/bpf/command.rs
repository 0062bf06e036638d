//! The bpf() commands that we make directly.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use linux_raw_sys::netlink::{XDP_FLAGS_DRV_MODE, XDP_FLAGS_SKB_MODE};

use crate::sys::{Call, CallResult, Errno, SetupCall, checked};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AttachMode {
    /// The program runs in the driver.
    Native,
    /// The program runs in the network stack, on an skb.
    Generic,
}

/// # Safety
/// `attributes` is the start of `union bpf_attr` for `command`, and its pointers are valid.
unsafe fn bpf<T>(command: i32, attributes: &mut T) -> Result<usize, Errno> {
    // SAFETY: as the caller promises.
    checked(unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *attributes, size_of::<T>()) })
}

/// `bpf_attr.link_create`
#[repr(C)]
struct LinkCreate {
    prog_fd: u32,
    target_ifindex: u32,
    attach_type: u32,
    flags: u32,
}

/// Attaches a program with a BPF link. aya's own call falls back to netlink, which replaces other
/// programs and leaves ours attached after SIGKILL.
pub fn create_xdp_link(
    program: BorrowedFd<'_>,
    device: u32,
    mode: AttachMode,
) -> CallResult<OwnedFd> {
    const BPF_LINK_CREATE: i32 = 28;
    const BPF_XDP: u32 = 37;
    let flags = match mode {
        AttachMode::Generic => XDP_FLAGS_SKB_MODE,
        AttachMode::Native => XDP_FLAGS_DRV_MODE,
    };
    let mut attributes = LinkCreate {
        prog_fd: program.as_raw_fd() as u32,
        target_ifindex: device,
        attach_type: BPF_XDP,
        flags,
    };
    // SAFETY: the structure is this command's, and holds no pointer.
    let link = unsafe { bpf(BPF_LINK_CREATE, &mut attributes) }.call("bpf(BPF_LINK_CREATE)")?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(link as i32) })
}

/// `bpf_attr.link_update`
#[repr(C)]
struct LinkUpdate {
    link_fd: u32,
    new_prog_fd: u32,
}

/// Replaces a link's program. Drivers reset only when the first program is attached or the last is
/// detached, so the carrier stays up.
pub fn update_link(link: BorrowedFd<'_>, program: BorrowedFd<'_>) -> CallResult<()> {
    const BPF_LINK_UPDATE: i32 = 29;
    let mut attributes =
        LinkUpdate { link_fd: link.as_raw_fd() as u32, new_prog_fd: program.as_raw_fd() as u32 };
    // SAFETY: the structure is this command's, and holds no pointer.
    unsafe { bpf(BPF_LINK_UPDATE, &mut attributes) }.map(drop).call("bpf(BPF_LINK_UPDATE)")
}

/// The start of `bpf_attr` for BPF_MAP_CREATE, for a map of one entry.
#[repr(C)]
struct MapCreate {
    map_type: u32,
    key_size: u32,
    value_size: u32,
    max_entries: u32,
    map_flags: u32,
    inner_map_fd: u32,
}

/// `bpf_attr` for BPF_MAP_UPDATE_ELEM
#[repr(C)]
struct MapUpdate {
    map_fd: u32,
    padding: u32,
    key: u64,
    value: u64,
    flags: u64,
}

/// Returns once every program that was running has ended, however long its CPU is paused. An update
/// of a map of maps waits for that (`maybe_wait_bpf_programs`).
pub fn await_running_programs() -> CallResult<()> {
    const BPF_MAP_CREATE: i32 = 0;
    const BPF_MAP_UPDATE_ELEM: i32 = 2;
    const ARRAY: u32 = 2;
    const ARRAY_OF_MAPS: u32 = 12;
    let create = |map_type, inner_map_fd| {
        let mut attributes = MapCreate {
            map_type,
            key_size: 4,
            value_size: 4,
            max_entries: 1,
            map_flags: 0,
            inner_map_fd,
        };
        // SAFETY: the structure is this command's, and holds no pointer.
        let map = unsafe { bpf(BPF_MAP_CREATE, &mut attributes) }.call("bpf(BPF_MAP_CREATE)")?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        CallResult::Ok(unsafe { OwnedFd::from_raw_fd(map as i32) })
    };
    let inner = create(ARRAY, 0)?;
    let [key, value] = [0, inner.as_raw_fd() as u32];
    let outer = create(ARRAY_OF_MAPS, value)?;
    let mut attributes = MapUpdate {
        map_fd: outer.as_raw_fd() as u32,
        padding: 0,
        key: &raw const key as u64,
        value: &raw const value as u64,
        flags: 0,
    };
    // SAFETY: the structure is this command's, and its pointers are to four bytes each.
    unsafe { bpf(BPF_MAP_UPDATE_ELEM, &mut attributes) }.map(drop).call("bpf(BPF_MAP_UPDATE_ELEM)")
}

/// `bpf_attr.test`
#[repr(C)]
#[derive(Default)]
struct TestRun {
    prog_fd: u32,
    retval: u32,
    data_size_in: u32,
    data_size_out: u32,
    data_in: u64,
    data_out: u64,
    repeat: u32,
    duration: u32,
    ctx_size_in: u32,
    ctx_size_out: u32,
    ctx_in: u64,
    ctx_out: u64,
    flags: u32,
    cpu: u32,
    batch_size: u32,
    padding: u32,
}

/// Runs `program` on `count` copies of `frame`, and acts on its verdicts. Linux 5.18.
pub fn run_live(program: BorrowedFd<'_>, frame: &[u8], count: u32) -> CallResult<()> {
    const BPF_PROG_RUN: i32 = 10;
    const BPF_F_TEST_XDP_LIVE_FRAMES: u32 = 1 << 1;
    const DEFAULT_BATCH: u32 = 64;
    let mut attributes = TestRun {
        prog_fd: program.as_raw_fd() as u32,
        data_size_in: frame.len() as u32,
        data_in: frame.as_ptr() as u64,
        repeat: count,
        flags: BPF_F_TEST_XDP_LIVE_FRAMES,
        // An older kernel may ignore the flag and report success, but it refuses this field.
        batch_size: DEFAULT_BATCH,
        ..Default::default()
    };
    // SAFETY: the structure is this command's, and its one pointer is to `frame`, which is only
    // read.
    unsafe { bpf(BPF_PROG_RUN, &mut attributes) }
        .map(drop)
        .map_err(|errno| SetupCall::RunProgram.failed(errno))
}
