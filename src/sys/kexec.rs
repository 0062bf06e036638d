//! Loading the kernel that the next `systemctl kexec` starts.
#![expect(unsafe_code, reason = "kexec_file_load")]

use std::ffi::{CStr, c_ulong};
use std::fs::File;
use std::os::fd::AsRawFd;

use super::{Errno, checked};

// From linux/kexec.h.
const KEXEC_FILE_UNLOAD: c_ulong = 1;
const KEXEC_FILE_NO_INITRAMFS: c_ulong = 4;

pub fn load(image: &File, initramfs: Option<&File>, cmdline: &CStr) -> Result<(), Errno> {
    match initramfs {
        Some(initramfs) => kexec_file_load(image.as_raw_fd(), initramfs.as_raw_fd(), cmdline, 0),
        None => kexec_file_load(image.as_raw_fd(), -1, cmdline, KEXEC_FILE_NO_INITRAMFS),
    }
}

pub fn unload() -> Result<(), Errno> {
    kexec_file_load(-1, -1, c"", KEXEC_FILE_UNLOAD)
}

fn kexec_file_load(
    image: i32,
    initramfs: i32,
    cmdline: &CStr,
    flags: c_ulong,
) -> Result<(), Errno> {
    let number = linux_raw_sys::general::__NR_kexec_file_load.into();
    let text = cmdline.to_bytes_with_nul();
    // SAFETY: the kernel only reads `text`, and is given its length.
    let returned =
        unsafe { libc::syscall(number, image, initramfs, text.len(), text.as_ptr(), flags) };
    checked(returned).map(drop)
}
