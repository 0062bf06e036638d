//! Interarrival jitter, as in RFC 3550, section 6.4.1.

/// What is left of the estimate after one packet.
const DECAY: f64 = 15.0 / 16.0;

#[derive(Debug, Clone, Copy)]
pub struct Jitter {
    transit_ns: u32,
    /// As it was after the last packet whose transit time changed.
    estimate_ns: f64,
    /// The packets since. They only decay the estimate, which is done for all of them at once.
    unchanged: u64,
}

impl Jitter {
    /// Times are modulo 2³², and on different clocks: only changes in their difference count.
    pub fn new(sent_ns: u32, arrived_ns: u32) -> Self {
        Self { transit_ns: arrived_ns.wrapping_sub(sent_ns), estimate_ns: 0.0, unchanged: 0 }
    }

    #[inline(always)]
    pub fn update(&mut self, sent_ns: u32, arrived_ns: u32) {
        let transit_ns = arrived_ns.wrapping_sub(sent_ns);
        let change_ns = (transit_ns.wrapping_sub(self.transit_ns) as i32).unsigned_abs();
        if change_ns == 0 {
            return self.repeat(1);
        }
        let estimate_ns = DECAY * self.nanoseconds() + (1.0 - DECAY) * f64::from(change_ns);
        *self = Self { transit_ns, estimate_ns, unchanged: 0 };
    }

    /// Updates for `count` more packets with the same transit time as the last.
    #[inline]
    pub fn repeat(&mut self, count: u64) {
        self.unchanged += count;
    }

    #[inline]
    pub fn nanoseconds(self) -> f64 {
        match self.unchanged {
            0 => self.estimate_ns,
            packets @ 1..1024 => self.estimate_ns * DECAY.powi(packets as i32),
            _ => 0.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn it_follows_the_rfc_across_the_wrap_of_both_clocks(
            delays in prop::collection::vec(0_u32..5_000_000, 2..200),
            offset: u32,
        ) {
            let sent = |index: usize| (index as u32).wrapping_mul(100_000_007);
            let arrived = |index: usize| sent(index).wrapping_add(offset).wrapping_add(delays[index]);
            let mut jitter = Jitter::new(sent(0), arrived(0));
            let mut expected = 0.0;
            for index in 1..delays.len() {
                jitter.update(sent(index), arrived(index));
                expected += (f64::from(delays[index].abs_diff(delays[index - 1])) - expected) / 16.0;
            }
            prop_assert!((jitter.nanoseconds() - expected).abs() <= 1.0);
        }
    }
}
