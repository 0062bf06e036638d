//! How far apart two CPUs are just now. A hypervisor moves virtual CPUs between cores that share a
//! cache and cores that do not, and the guest's topology never shows it.

use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use core_affinity::CoreId;
use crossbeam_utils::CachePadded;

const ROUND_TRIPS: u32 = 50;
/// A thread that has waited this long for the other gives up, as that has no CPU.
const TIMEOUT: Duration = Duration::from_micros(500);
/// Reading the clock at every look would be a large part of a round trip.
const LOOKS_PER_CLOCK_READ: u32 = 4096;

/// The time in which a cache line goes from one CPU to the other and back. `None` if they do not
/// run at the same time.
pub fn round_trip_ns(cpus: [u32; 2]) -> Option<f64> {
    let count = CachePadded::new(AtomicU32::new(0));
    // Each thread raises the count whenever the other has. The first trip waits for both to start.
    let take_turns = |side: u32| {
        let cpu = CoreId { id: cpus[side as usize] as usize };
        core_affinity::set_for_current(cpu).then_some(())?;
        let (started, mut timed_from) = (Instant::now(), None);
        for trip in 0..=ROUND_TRIPS + 1 {
            let own = 2 * trip + side;
            while !(0..LOOKS_PER_CLOCK_READ).any(|_| count.load(Ordering::Relaxed) == own) {
                (started.elapsed() < TIMEOUT).then_some(())?;
            }
            timed_from = timed_from.or_else(|| (trip == 1).then(Instant::now));
            count.store(own + 1, Ordering::Relaxed);
        }
        Some(timed_from?.elapsed().as_nanos() as f64 / f64::from(ROUND_TRIPS))
    };
    thread::scope(|scope| {
        let [first, _] = [0, 1].map(|side| scope.spawn(move || take_turns(side)));
        first.join().ok()?
    })
}
