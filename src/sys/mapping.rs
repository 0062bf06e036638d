//! Mapped memory, unmapped on drop.
#![expect(unsafe_code, reason = "mmap")]

use std::ops::{Deref, DerefMut};
use std::os::fd::BorrowedFd;
use std::{ptr, slice};

use rustix::mm::{self, MapFlags, ProtFlags};

use super::{Call, CallResult};

pub const HUGE_PAGE: usize = 2 << 20;
/// Linux 6.1. libc has it only for glibc targets.
const MADV_COLLAPSE: i32 = 25;
const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

#[derive(Debug)]
pub struct Mapping {
    start: *mut u8,
    len: usize,
}

// SAFETY: a `Mapping` only owns an address range. Code that dereferences it has its own proof.
unsafe impl Send for Mapping {}
// SAFETY: a shared `Mapping` hands out only raw pointers.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps zeroed, page-aligned memory.
    pub fn anonymous(len: usize) -> CallResult<Self> {
        Self::private(len, MapFlags::empty())
    }

    /// Zeroed memory on huge pages, reserved or transparent. `len` is a multiple of [`HUGE_PAGE`].
    pub fn huge(len: usize) -> Option<Self> {
        Self::private(len, MapFlags::HUGETLB | MapFlags::HUGE_2MB).ok().or_else(|| {
            let mapping = Self::anonymous(len).ok()?;
            if !mapping.start.addr().is_multiple_of(HUGE_PAGE) {
                return None; // kernels before 6.7 do not align large mappings
            }
            // Unlike MADV_HUGEPAGE alone, MADV_COLLAPSE says whether the pages really are huge.
            let advice = [libc::MADV_HUGEPAGE, libc::MADV_POPULATE_WRITE, MADV_COLLAPSE];
            // SAFETY: the range is ours, and none of this advice changes its contents.
            let taken = |advice| unsafe { libc::madvise(mapping.start.cast(), len, advice) == 0 };
            advice.into_iter().all(taken).then_some(mapping)
        })
    }

    fn private(len: usize, flags: MapFlags) -> CallResult<Self> {
        let flags = flags | MapFlags::PRIVATE;
        // SAFETY: the kernel chooses the address, so nothing existing is replaced.
        let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), len, READ_WRITE, flags) };
        Ok(Self { start: start.call("mmap")?.cast(), len })
    }

    /// Memory shared with the kernel object behind `fd`.
    pub fn shared(fd: BorrowedFd<'_>, offset: u64, len: usize) -> CallResult<Self> {
        let flags = MapFlags::SHARED | MapFlags::POPULATE;
        // SAFETY: the kernel chooses the address, so nothing existing is replaced.
        let start = unsafe { mm::mmap(ptr::null_mut(), len, READ_WRITE, flags, fd, offset) };
        Ok(Self { start: start.call("mmap")?.cast(), len })
    }

    pub fn size(&self) -> usize {
        self.len
    }

    /// The address of `count` values at `offset`, which must be aligned and inside the mapping.
    pub fn pointer<T>(&self, offset: usize, count: usize) -> *mut T {
        assert!(
            offset + count * size_of::<T>() <= self.len && offset.is_multiple_of(align_of::<T>())
        );
        self.start.wrapping_add(offset).cast()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: every holder of a pointer into the range also holds this value.
        let _ = unsafe { mm::munmap(self.start.cast(), self.len) };
    }
}

/// Zeroed bytes that start on a page.
///
/// A large `Vec` starts 16 bytes into a page, and on some processors that makes the kernel's copies
/// to and from it much slower.
pub struct PageAligned(Mapping);

impl PageAligned {
    pub fn new(len: usize) -> CallResult<Self> {
        Mapping::anonymous(len).map(Self)
    }
}

impl Deref for PageAligned {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the mapping is private, initialised, and reached only through this value.
        unsafe { slice::from_raw_parts(self.0.start, self.0.len) }
    }
}

impl DerefMut for PageAligned {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and this borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(self.0.start, self.0.len) }
    }
}
