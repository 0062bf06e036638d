//! The receiving half of a queue: the RX ring and the fill ring.

use std::slice;
use std::sync::Arc;

use super::ring::{Consumer, Descriptor, Producer};
use super::socket::{QueueInfo, Socket};
use crate::sys::mapping::Mapping;

pub struct RxQueue {
    pub socket: Socket,
    pub info: QueueInfo,
    pub(super) umem: Arc<Mapping>,
    pub(super) ring: Consumer<Descriptor>,
    pub(super) fill: Producer<u64>,
}

impl RxQueue {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ring.is_empty()
    }

    /// Whether the driver ran out of buffers, and has stopped until [`Socket::kick_receive`].
    #[inline]
    pub fn needs_wakeup(&self) -> bool {
        self.fill.needs_wakeup()
    }

    /// Passes up to `max` frames to `read`, then returns their buffers to the fill ring.
    #[inline]
    pub fn receive(&mut self, max: usize, read: impl FnOnce(Frames<'_>)) -> usize {
        let umem = &*self.umem;
        let fill = &mut self.fill;
        self.ring.consume(max, |descriptors| {
            let end = |frame: &Descriptor| frame.address as usize + frame.len as usize;
            debug_assert!(descriptors.iter().all(|frame| end(frame) <= umem.size()));
            let umem = umem.pointer::<u8>(0, umem.size()).cast_const();
            for descriptor in descriptors {
                prefetch(umem.wrapping_add(descriptor.address as usize));
            }
            read(Frames { umem, descriptors: descriptors.iter() });
            // The fill ring is full only if the driver has delivered buffers twice, as igb can. The
            // surplus is left out, as waiting for room would never end.
            fill.produce_all(descriptors, |used| used.address);
        })
    }
}

/// A batch of received frames.
pub struct Frames<'a> {
    umem: *const u8,
    descriptors: slice::Iter<'a, Descriptor>,
}

impl<'a> Iterator for Frames<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.descriptors.size_hint()
    }

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        let &Descriptor { address, len, .. } = self.descriptors.next()?;
        // SAFETY: the kernel checks each address that we offer (`xp_check_aligned`), and describes
        // only frames within those chunks. It leaves a frame alone until it is back on the fill
        // ring, which is after this borrow. A driver that delivers a buffer twice breaks that rule,
        // and its NIC may write the next frame under this slice. The bounds hold even then, and the
        // note `driver-duplicates` says that the counts may not.
        Some(unsafe { slice::from_raw_parts(self.umem.add(address as usize), len as usize) })
    }
}

/// Whether received frames are fetched into the cache ahead of being read.
pub const PREFETCHES: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));

#[inline(always)]
fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint, and never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch is a hint, and never faults.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}
