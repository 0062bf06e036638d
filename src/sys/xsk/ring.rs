//! A ring shared with the kernel: one side produces and the other consumes.
#![expect(unsafe_code, reason = "memory shared with the kernel")]

use std::cell::Cell;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use bytemuck::{Pod, Zeroable};

use crate::sys::CallResult;
use crate::sys::mapping::Mapping;

/// `struct xdp_desc`: an entry of the TX ring or the RX ring.
#[repr(C)]
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
pub struct Descriptor {
    /// The frame's offset in the UMEM.
    pub address: u64,
    pub len: u32,
    pub options: u32,
}

/// `struct xdp_ring_offset`: where the parts of a ring are in its mapping.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
pub(super) struct Offsets {
    producer: u64,
    consumer: u64,
    pub(super) desc: u64,
    flags: u64,
}

/// One side's view of a ring. Both indices only increase, and wrap at 2³².
struct Cursor<T> {
    /// This side's index. The shared copy is updated from it after each batch.
    position: u32,
    /// The other side's index when it was last read. Reading it again moves a cache line between
    /// cores, so that waits until this copy is too old to allow a batch.
    other: Cell<u32>,
    producer: *const AtomicU32,
    consumer: *const AtomicU32,
    flags: *const AtomicU32,
    slots: *mut T,
    size: u32,
    _mapping: Arc<Mapping>,
}

// SAFETY: the pointers are into the mapping that the cursor keeps alive, and belong to no thread.
unsafe impl<T: Pod> Send for Cursor<T> {}

impl<T: Pod> Cursor<T> {
    fn new(mapping: Arc<Mapping>, offsets: Offsets, size: u32) -> Self {
        assert!(size.is_power_of_two());
        Self {
            position: 0,
            other: Cell::new(0),
            producer: mapping.pointer(offsets.producer as usize, 1),
            consumer: mapping.pointer(offsets.consumer as usize, 1),
            flags: mapping.pointer(offsets.flags as usize, 1),
            slots: mapping.pointer(offsets.desc as usize, size as usize),
            size,
            _mapping: mapping,
        }
    }

    #[inline]
    fn producer(&self) -> &AtomicU32 {
        // SAFETY: `Mapping::pointer` checked the address, and both sides access it atomically.
        unsafe { &*self.producer }
    }

    #[inline]
    fn consumer(&self) -> &AtomicU32 {
        // SAFETY: `Mapping::pointer` checked the address, and both sides access it atomically.
        unsafe { &*self.consumer }
    }

    #[inline]
    fn flags(&self) -> &AtomicU32 {
        // SAFETY: `Mapping::pointer` checked the address, and both sides access it atomically.
        unsafe { &*self.flags }
    }

    /// Up to `count` slots from our position, stopping at the ring's end.
    #[inline]
    fn span(&self, count: u32) -> (*mut T, usize) {
        let start = self.position & (self.size - 1);
        (self.slots.wrapping_add(start as usize), count.min(self.size - start) as usize)
    }
}

pub struct Producer<T>(Cursor<T>);

impl<T: Pod> Producer<T> {
    /// # Safety
    /// A ring has one producer.
    pub(super) unsafe fn new(mapping: Arc<Mapping>, offsets: Offsets, size: u32) -> Self {
        let cursor = Cursor::new(mapping, offsets, size);
        cursor.other.set(cursor.consumer().load(Ordering::Acquire));
        Self(Cursor { position: cursor.producer().load(Ordering::Relaxed), ..cursor })
    }

    /// Passes up to `max` free slots to `write`, publishes them, and returns their number. The
    /// slots are contiguous, so a batch stops at the end of the ring.
    #[inline]
    pub fn produce(&mut self, max: usize, write: impl FnOnce(&mut [T])) -> usize {
        if self.known_free() < max as u32 {
            self.0.other.set(self.0.consumer().load(Ordering::Acquire));
        }
        let (start, count) = self.0.span(self.known_free().min(max as u32));
        if count == 0 {
            return 0;
        }
        // SAFETY: the consumer has released these slots, and cannot see them before the store
        // below.
        write(unsafe { slice::from_raw_parts_mut(start, count) });
        self.0.position = self.0.position.wrapping_add(count as u32);
        self.0.producer().store(self.0.position, Ordering::Release);
        count
    }

    #[inline]
    fn known_free(&self) -> u32 {
        self.0.size - self.0.position.wrapping_sub(self.0.other.get())
    }

    /// Produces one entry for each of `items`, across the ring's end, as far as there is room.
    #[inline]
    pub fn produce_all<I>(&mut self, mut items: &[I], mut entry: impl FnMut(&I) -> T) {
        while !items.is_empty() {
            let count = self.produce(items.len(), |slots| {
                for (slot, item) in slots.iter_mut().zip(items) {
                    *slot = entry(item);
                }
            });
            if count == 0 {
                return;
            }
            items = &items[count..];
        }
    }

    /// Whether the kernel has stopped watching the ring and needs a system call.
    #[inline]
    pub fn needs_wakeup(&self) -> bool {
        self.0.flags().load(Ordering::Relaxed) & libc::XDP_RING_NEED_WAKEUP != 0
    }
}

pub struct Consumer<T>(Cursor<T>);

impl<T: Pod> Consumer<T> {
    /// # Safety
    /// A ring has one consumer.
    pub(super) unsafe fn new(mapping: Arc<Mapping>, offsets: Offsets, size: u32) -> Self {
        let cursor = Cursor::new(mapping, offsets, size);
        cursor.other.set(cursor.producer().load(Ordering::Acquire));
        Self(Cursor { position: cursor.consumer().load(Ordering::Relaxed), ..cursor })
    }

    /// Sets the flag as a driver does when it stops or resumes polling the ring.
    pub(super) fn set_needs_wakeup(&self, is_needed: bool) {
        let flags = if is_needed { libc::XDP_RING_NEED_WAKEUP } else { 0 };
        self.0.flags().store(flags, Ordering::Relaxed);
    }

    #[inline]
    pub fn available(&self) -> usize {
        self.0.other.set(self.0.producer().load(Ordering::Acquire));
        self.known_available()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.known_available() == 0 && self.available() == 0
    }

    #[inline]
    fn known_available(&self) -> usize {
        self.0.other.get().wrapping_sub(self.0.position) as usize
    }

    /// Passes up to `max` entries to `read`, releases them, and returns their number. The entries
    /// are contiguous, so a batch stops at the end of the ring.
    #[inline]
    pub fn consume(&mut self, max: usize, read: impl FnOnce(&[T])) -> usize {
        let ready = if self.known_available() < max { self.available().min(max) } else { max };
        let (start, count) = self.0.span(ready as u32);
        if count > 0 {
            // SAFETY: the producer has published these slots, and cannot reuse them before the
            // store below.
            read(unsafe { slice::from_raw_parts(start, count) });
            self.0.position = self.0.position.wrapping_add(count as u32);
            self.0.consumer().store(self.0.position, Ordering::Release);
        }
        count
    }
}

/// Both sides of a ring in plain memory, with both indices at `start`.
pub(super) fn in_memory<T: Pod>(size: u32, start: u32) -> CallResult<(Producer<T>, Consumer<T>)> {
    const OFFSETS: Offsets = Offsets { producer: 0, consumer: 64, flags: 128, desc: 192 };
    let len = OFFSETS.desc as usize + size as usize * size_of::<T>();
    let mapping = Arc::new(Mapping::anonymous(len)?);
    let cursor = Cursor::<T>::new(mapping.clone(), OFFSETS, size);
    cursor.producer().store(start, Ordering::Relaxed);
    cursor.consumer().store(start, Ordering::Relaxed);
    // SAFETY: the mapping is new, so these are its only two sides.
    Ok(unsafe {
        (Producer::new(mapping.clone(), OFFSETS, size), Consumer::new(mapping, OFFSETS, size))
    })
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn two_threads_pass_every_entry_in_order() {
        const COUNT: u64 = 300_000;
        let (mut producer, mut consumer) = in_memory::<u64>(1024, u32::MAX - 1000).unwrap();
        std::thread::spawn(move || {
            let mut numbers = 0..COUNT;
            while !numbers.is_empty() {
                let max = (numbers.end - numbers.start).min(37) as usize;
                producer.produce(max, |slots| slots.fill_with(|| numbers.next().unwrap()));
                std::thread::yield_now();
            }
        });
        let mut seen = Vec::new();
        while seen.len() < COUNT as usize {
            consumer.consume(53, |entries| seen.extend_from_slice(entries));
            std::thread::yield_now();
        }
        assert!(seen.into_iter().eq(0..COUNT));
    }

    #[test]
    fn producing_more_than_fits_fills_the_ring_and_returns() {
        let (mut producer, mut consumer) = in_memory::<u64>(4, 2).unwrap();
        producer.produce_all(&[1, 2, 3, 4, 5, 6], |&item| item);
        let mut read = Vec::new();
        while consumer.consume(9, |entries| read.extend_from_slice(entries)) > 0 {}
        assert_eq!(read, [1, 2, 3, 4]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_ring_is_a_bounded_queue_across_the_wrap_of_its_indices(
            before_wrap in 0_u32..100,
            steps in prop::collection::vec((0_usize..24, 0_usize..24), 1..100),
        ) {
            let (mut producer, mut consumer) = in_memory::<u64>(16, u32::MAX - before_wrap).unwrap();
            let mut model = VecDeque::new();
            let mut numbers = 0..;
            for (offered, wanted) in steps {
                let room = offered.min(16 - model.len());
                let mut produce = |max| producer.produce(max, |slots| {
                    slots.fill_with(|| numbers.next().unwrap());
                    model.extend(slots.iter().copied());
                });
                let first = produce(offered);
                prop_assert_eq!(first + produce(offered - first), room);

                let mut read = Vec::new();
                let first = consumer.consume(wanted, |entries| read.extend_from_slice(entries));
                consumer.consume(wanted - first, |entries| read.extend_from_slice(entries));
                prop_assert_eq!(read, Vec::from_iter(model.drain(..wanted.min(model.len()))));
                prop_assert_eq!(consumer.available(), model.len());
            }
        }
    }
}
