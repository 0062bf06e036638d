//! The C library's allocator.
#![cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "mallopt"))]

/// Keeps a long-lived process at the size that it needs.
///
/// Left alone, glibc keeps freed megabytes in an arena for each thread that happened to overlap, and
/// soon takes large tables from there too, zeroing pages that a fresh mapping would never touch.
pub fn return_freed_memory() {
    #[cfg(target_env = "gnu")]
    for (parameter, value) in [(libc::M_ARENA_MAX, 1), (libc::M_MMAP_THRESHOLD, 128 << 10)] {
        // SAFETY: both only tune later allocations.
        unsafe { libc::mallopt(parameter, value) };
    }
}
