//! Interarrival jitter, as in RFC 3550, section 6.4.1.

#[derive(Debug, Clone, Copy)]
pub struct Jitter {
    transit_ns: u32,
    /// Sixteen times the estimate, which keeps the filter in whole numbers.
    scaled: u64,
}

impl Jitter {
    /// Times are modulo 2³², and on different clocks: only changes in their difference count.
    pub fn new(sent_ns: u32, arrived_ns: u32) -> Self {
        Self { transit_ns: arrived_ns.wrapping_sub(sent_ns), scaled: 0 }
    }

    #[inline(always)]
    pub fn update(&mut self, sent_ns: u32, arrived_ns: u32) {
        let transit_ns = arrived_ns.wrapping_sub(sent_ns);
        let change = (transit_ns.wrapping_sub(self.transit_ns) as i32).unsigned_abs();
        self.transit_ns = transit_ns;
        self.scaled = self.scaled - ((self.scaled + 8) >> 4) + u64::from(change);
    }

    /// Updates for `count` more packets with the same transit time as the last.
    #[inline]
    pub fn repeat(&mut self, count: u64) {
        for _ in 0..count {
            self.scaled -= (self.scaled + 8) >> 4;
        }
    }

    pub fn nanoseconds(self) -> f64 {
        self.scaled as f64 / 16.0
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
