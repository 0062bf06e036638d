//! The sending half of a queue: the TX ring and the completion ring. A frame can be written only
//! while the kernel does not own it.

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use super::ring::{Consumer, Descriptor, Producer};
use super::socket::{QueueInfo, Socket};
use crate::sys::mapping::Mapping;

const CACHE_LINE: usize = 64;

pub struct TxQueue {
    pub socket: Socket,
    pub info: QueueInfo,
    /// The value of XDP_MAX_TX_SKB_BUDGET, if the kernel accepted it.
    pub budget: Option<u32>,
    umem: Arc<Mapping>,
    /// The length of the TX area at the start of the UMEM. It is never put on the fill ring.
    umem_len: usize,
    ring: Producer<Descriptor>,
    completions: Consumer<u64>,
    pools: Vec<FramePool>,
    /// Keeps the socket that registered the UMEM open. It may differ from `socket`.
    _owner: Socket,
}

/// The frames of one length.
struct FramePool {
    addresses: Range<u64>,
    frame_len: usize,
    frames: usize,
    /// A stack, as completions come in any order and reusing the latest keeps the cache warm.
    free: Vec<u64>,
}

impl TxQueue {
    pub(super) fn new(
        socket: Socket,
        owner: Socket,
        umem: Arc<Mapping>,
        umem_len: usize,
        ring: Producer<Descriptor>,
        completions: Consumer<u64>,
        info: QueueInfo,
    ) -> Self {
        let pools = Vec::new();
        Self { socket, info, budget: None, umem, umem_len, ring, completions, pools, _owner: owner }
    }

    /// The distance between frames of that length. A power of two keeps each within its chunk.
    pub fn stride(frame_len: usize) -> usize {
        frame_len.next_power_of_two()
    }

    /// Builds one pool of frames per template, with up to `max` frames in total.
    pub fn build_pools(&mut self, templates: &[&[u8]], max: usize) {
        assert!(self.pools.is_empty(), "a queue's frames are built once");
        let widest = templates.iter().map(|frame| Self::stride(frame.len())).max().unwrap_or(1);
        let room = (self.info.ring_size as usize).min(self.umem_len / widest);
        let frames = max.min(room) / templates.len();
        // SAFETY: the range is this half's, and with no pool yet the kernel has none of it.
        let memory = unsafe {
            slice::from_raw_parts_mut(self.umem.pointer(0, self.umem_len), self.umem_len)
        };
        for (index, template) in templates.iter().enumerate() {
            let start = index * frames * widest;
            let stride = Self::stride(template.len());
            let end = start + frames * stride;
            // A whole stride apart, long frames would all begin in the same few cache sets.
            let places = (stride - template.len()) / CACHE_LINE + 1;
            let begins =
                (0..frames).map(|frame| start + frame * stride + frame % places * CACHE_LINE);
            for begin in begins.clone() {
                memory[begin..][..template.len()].copy_from_slice(template);
            }
            let addresses = start as u64..end as u64;
            let free = begins.map(|begin| begin as u64).collect();
            self.pools.push(FramePool { addresses, frame_len: template.len(), frames, free });
        }
    }

    pub fn frames(&self) -> usize {
        self.pools.iter().map(|pool| pool.frames).sum()
    }

    /// The frames of a pool that the kernel has not completed.
    #[inline]
    pub fn in_flight(&self, pool: usize) -> usize {
        self.pools[pool].frames - self.pools[pool].free.len()
    }

    #[inline]
    pub fn needs_wakeup(&self) -> bool {
        self.ring.needs_wakeup()
    }

    /// Submits up to `max` free frames of a pool to the TX ring, and returns their number. `write`
    /// first updates the `N` bytes at `offset` in each.
    #[inline]
    pub fn submit<const N: usize>(
        &mut self,
        pool: usize,
        max: usize,
        offset: usize,
        mut write: impl FnMut(&mut [u8; N]),
    ) -> usize {
        let pool = &mut self.pools[pool];
        assert!(offset + N <= pool.frame_len);
        let first_field = self.umem.pointer::<u8>(offset, N);
        let len = pool.frame_len as u32;
        let wanted = pool.free.len().min(max);
        let mut submitted = 0;
        // A batch that meets the ring's end goes on at its start. Taking less than was offered
        // tells the caller that the device is full.
        while submitted < wanted {
            let free = &pool.free;
            let count = self.ring.produce(wanted - submitted, |slots| {
                let addresses = &free[free.len() - slots.len()..];
                for (slot, &address) in slots.iter_mut().zip(addresses) {
                    // SAFETY: a free address is a frame of this pool that the kernel has completed
                    // or never had, and the bytes lie within the frame.
                    write(unsafe { &mut *first_field.add(address as usize).cast() });
                    *slot = Descriptor { address, len, options: 0 };
                }
            });
            if count == 0 {
                break;
            }
            pool.free.truncate(pool.free.len() - count);
            submitted += count;
        }
        submitted
    }

    /// Has `write` update the `N` bytes at `offset` in every free frame of a pool.
    pub fn rewrite<const N: usize>(
        &mut self,
        pool: usize,
        offset: usize,
        mut write: impl FnMut(&mut [u8; N]),
    ) {
        let pool = &self.pools[pool];
        assert!(offset + N <= pool.frame_len);
        for &address in &pool.free {
            // SAFETY: the kernel does not own a free frame, and the bytes lie within it.
            write(unsafe { &mut *self.umem.pointer::<u8>(address as usize + offset, N).cast() });
        }
    }

    /// Takes back the frames that the kernel has completed.
    #[inline]
    pub fn reap(&mut self) {
        let pools = self.pools.as_mut_slice();
        let mut recycle = |addresses: &[u64]| match pools {
            [only] => only.free.extend_from_slice(addresses),
            _ => {
                for pool in &mut *pools {
                    let own = addresses.iter().filter(|address| pool.addresses.contains(address));
                    pool.free.extend(own);
                }
            }
        };
        while self.completions.consume(usize::MAX, &mut recycle) > 0 {}
    }
}
