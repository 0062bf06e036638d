//! The C library's allocator.
#![cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "mallopt"))]

/// Makes glibc return freed memory to the kernel, so that a long-running server stays small.
///
/// By default glibc keeps megabytes in one arena per concurrent thread. It also raises its mmap
/// threshold, and then zeroes large tables whose pages a fresh mapping would never touch.
pub fn return_freed_memory() {
    #[cfg(target_env = "gnu")]
    for (parameter, value) in [(libc::M_ARENA_MAX, 1), (libc::M_MMAP_THRESHOLD, 128 << 10)] {
        // SAFETY: both parameters only tune later allocations.
        unsafe { libc::mallopt(parameter, value) };
    }
}
