//! A ring shared with the kernel: one side produces and the other consumes.
#![expect(unsafe_code, reason = "memory shared with the kernel")]

use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::sys::mapping::Mapping;
use crate::sys::socket::Plain;

/// `struct xdp_ring_offset`: where the producer, consumer, slots and flags are in a ring's mapping.
pub(super) type Offsets = [u64; 4];

/// One side's view. Both indices run freely and wrap at 2³².
struct Cursor<T> {
    /// Our own index. The shared one follows it.
    position: u32,
    producer: *const AtomicU32,
    consumer: *const AtomicU32,
    flags: *const AtomicU32,
    slots: *mut T,
    size: u32,
    _mapping: Arc<Mapping>,
}

// SAFETY: the pointers are into the mapping that the cursor keeps alive, and belong to no thread.
unsafe impl<T: Plain> Send for Cursor<T> {}

impl<T: Plain> Cursor<T> {
    fn new(mapping: Arc<Mapping>, [producer, consumer, slots, flags]: Offsets, size: u32) -> Self {
        assert!(size.is_power_of_two());
        Self {
            position: 0,
            producer: mapping.pointer(producer as usize, 1),
            consumer: mapping.pointer(consumer as usize, 1),
            flags: mapping.pointer(flags as usize, 1),
            slots: mapping.pointer(slots as usize, size as usize),
            size,
            _mapping: mapping,
        }
    }

    #[inline]
    fn shared(&self) -> [&AtomicU32; 3] {
        // SAFETY: `Mapping::pointer` checked all three, and both sides access them atomically.
        [self.producer, self.consumer, self.flags].map(|word| unsafe { &*word })
    }

    /// Up to `count` slots from our position, stopping at the ring's end.
    #[inline]
    fn span(&self, count: u32) -> (*mut T, usize) {
        let start = self.position & (self.size - 1);
        (self.slots.wrapping_add(start as usize), count.min(self.size - start) as usize)
    }
}

pub struct Producer<T>(Cursor<T>);

impl<T: Plain> Producer<T> {
    /// # Safety
    /// A ring has one producer.
    pub(super) unsafe fn new(mapping: Arc<Mapping>, offsets: Offsets, size: u32) -> Self {
        let cursor = Cursor::new(mapping, offsets, size);
        Self(Cursor { position: cursor.shared()[0].load(Ordering::Relaxed), ..cursor })
    }

    /// Lets `write` fill up to `most` free slots, publishes them, and returns how many there were.
    /// They are contiguous, so at the ring's end there are fewer than are free.
    #[inline]
    pub fn produce(&mut self, most: usize, write: impl FnOnce(&mut [T])) -> usize {
        let used = self.0.position.wrapping_sub(self.0.shared()[1].load(Ordering::Acquire));
        let (start, count) = self.0.span((self.0.size - used).min(most as u32));
        // SAFETY: the consumer has released these slots, and cannot see them before the store below.
        write(unsafe { slice::from_raw_parts_mut(start, count) });
        self.0.position = self.0.position.wrapping_add(count as u32);
        self.0.shared()[0].store(self.0.position, Ordering::Release);
        count
    }

    /// Whether the kernel has stopped watching the ring and needs a system call.
    #[inline]
    pub fn needs_wakeup(&self) -> bool {
        self.0.shared()[2].load(Ordering::Relaxed) & libc::XDP_RING_NEED_WAKEUP != 0
    }
}

pub struct Consumer<T>(Cursor<T>);

impl<T: Plain> Consumer<T> {
    /// # Safety
    /// A ring has one consumer.
    pub(super) unsafe fn new(mapping: Arc<Mapping>, offsets: Offsets, size: u32) -> Self {
        let cursor = Cursor::new(mapping, offsets, size);
        Self(Cursor { position: cursor.shared()[1].load(Ordering::Relaxed), ..cursor })
    }

    /// What a driver does when it stops watching the ring, and when it resumes.
    pub(super) fn set_needs_wakeup(&self, is_needed: bool) {
        let flags = if is_needed { libc::XDP_RING_NEED_WAKEUP } else { 0 };
        self.0.shared()[2].store(flags, Ordering::Relaxed);
    }

    #[inline]
    pub fn available(&self) -> usize {
        self.0.shared()[0].load(Ordering::Acquire).wrapping_sub(self.0.position) as usize
    }

    /// Lets `read` see up to `most` entries, releases them, and returns how many there were.
    /// They are contiguous, so at the ring's end there are fewer than are available.
    #[inline]
    pub fn consume(&mut self, most: usize, read: impl FnOnce(&[T])) -> usize {
        let (start, count) = self.0.span(self.available().min(most) as u32);
        if count > 0 {
            // SAFETY: the producer has published these slots, and cannot reuse them before the store below.
            read(unsafe { slice::from_raw_parts(start, count) });
            self.0.position = self.0.position.wrapping_add(count as u32);
            self.0.shared()[1].store(self.0.position, Ordering::Release);
        }
        count
    }
}

/// Both sides of a ring in plain memory, with both indices at `start`.
pub(super) fn in_memory<T: Plain>(
    size: u32,
    start: u32,
) -> crate::sys::CallResult<(Producer<T>, Consumer<T>)> {
    const OFFSETS: Offsets = [0, 64, 192, 128];
    let mapping = Arc::new(Mapping::anonymous(192 + size as usize * size_of::<T>())?);
    for index in &Cursor::<T>::new(mapping.clone(), OFFSETS, size).shared()[..2] {
        index.store(start, Ordering::Relaxed);
    }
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
                let most = (numbers.end - numbers.start).min(37) as usize;
                producer.produce(most, |slots| slots.fill_with(|| numbers.next().unwrap()));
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

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_ring_is_a_bounded_queue_across_the_wrap_of_its_indices(
            before_wrap in 0_u32..100,
            steps in prop::collection::vec((0_usize..24, 0_usize..24), 1..100),
        ) {
            let (mut producer, mut consumer) = in_memory::<u64>(16, u32::MAX - before_wrap).unwrap();
            let (mut model, mut numbers) = (VecDeque::new(), 0..);
            for (offered, wanted) in steps {
                let room = offered.min(16 - model.len());
                let mut produce = |most| producer.produce(most, |slots| {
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
