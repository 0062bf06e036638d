//! One stream's sequence numbers: which are new, late or repeated (RFC 4737).
//!
//! An XDP program runs this too, so every loop here has a bound that the verifier can see.

use bytemuck::{Pod, Zeroable};

/// How far behind the highest number a late packet can still be distinguished from a duplicate.
pub const WINDOW: u64 = 4096;
/// Widened numbers start here, so that one just before the first seen is not negative.
pub const ORIGIN: u64 = 1 << 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    /// Higher than any number before it. `skipped` numbers in between have not arrived.
    InOrder {
        skipped: u64,
    },
    /// Lower than one before. It fills a gap, or else precedes the lowest so far by `skipped` + 1.
    Reordered {
        fills_gap: bool,
        skipped: u64,
    },
    Duplicate,
    OutsideWindow,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
pub struct Sequence {
    /// One past the highest number seen, widened to 64 bits.
    pub next: u64,
    pub lowest: u64,
    /// A ring of bits: whether each of the last [`WINDOW`] numbers was seen.
    seen: [u64; WINDOW as usize / 64],
}

impl Sequence {
    /// A stream that expects `first`.
    pub fn new(first: u32) -> Self {
        let first = ORIGIN + u64::from(first);
        Self { next: first, lowest: first, seen: [0; _] }
    }

    /// Records `number` and returns true if it is the expected one, as it nearly always is.
    #[inline(always)]
    pub fn advance(&mut self, number: u32) -> bool {
        let expected = number == self.next as u32;
        if expected {
            self.mark(self.next);
            self.next += 1;
        }
        expected
    }

    /// Records the next `count` numbers as seen.
    #[inline]
    pub fn advance_by(&mut self, count: u64) {
        let end = self.next + count;
        while self.next < end {
            let first_bit = self.next % 64;
            let bits = (end - self.next).min(64 - self.next % 64);
            *self.word(self.next) |= u64::MAX >> (64 - bits) << first_bit;
            self.next += bits;
        }
    }

    #[inline(always)]
    pub fn record(&mut self, number: u32) -> Arrival {
        let number = widen(number, self.next);
        if let Some(skipped) = number.checked_sub(self.next) {
            self.forget(self.next, skipped.min(WINDOW));
            self.mark(number);
            self.next = number + 1;
            Arrival::InOrder { skipped }
        } else if self.next - number > WINDOW {
            Arrival::OutsideWindow
        } else if *self.word(number) >> (number % 64) & 1 != 0 {
            Arrival::Duplicate
        } else {
            self.mark(number);
            let fills_gap = number > self.lowest;
            let skipped = self.lowest.saturating_sub(number + 1);
            self.lowest = self.lowest.min(number);
            Arrival::Reordered { fills_gap, skipped }
        }
    }

    /// Clears the bits of `count` numbers from `first` on.
    #[inline(always)]
    fn forget(&mut self, first: u64, count: u64) {
        let end = first + count;
        let from_first = u64::MAX << (first % 64);
        let before_end = !(u64::MAX << (end % 64));
        if first / 64 == end / 64 {
            *self.word(first) &= !(from_first & before_end);
            return;
        }
        *self.word(first) &= !from_first;
        *self.word(end) &= !before_end;
        for words in 1..WINDOW / 64 {
            let number = first + 64 * words;
            if number / 64 == end / 64 {
                break;
            }
            *self.word(number) = 0;
        }
    }

    #[inline(always)]
    fn word(&mut self, number: u64) -> &mut u64 {
        &mut self.seen[(number % WINDOW / 64) as usize]
    }

    #[inline(always)]
    fn mark(&mut self, number: u64) {
        *self.word(number) |= 1 << (number % 64);
    }
}

/// The 64-bit number nearest to `near` that ends in `number`.
#[inline(always)]
pub fn widen(number: u32, near: u64) -> u64 {
    near.wrapping_add_signed((number.wrapping_sub(near as u32) as i32).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_has_a_sharp_edge() {
        let mut sequence = Sequence::new(0);
        assert_eq!(sequence.record(0), Arrival::InOrder { skipped: 0 });
        assert_eq!(sequence.record(5000), Arrival::InOrder { skipped: 4999 });
        assert_eq!(sequence.record(904), Arrival::OutsideWindow);
        assert_eq!(sequence.record(905), Arrival::Reordered { fills_gap: true, skipped: 0 });
        assert_eq!(sequence.record(905), Arrival::Duplicate);
        // 4096 shares its bit with 0, which was seen.
        assert_eq!(sequence.record(4096), Arrival::Reordered { fills_gap: true, skipped: 0 });
    }

    #[test]
    fn numbers_keep_growing_through_many_wraps() {
        let mut sequence = Sequence::new(0);
        for step in 0..40_u64 {
            sequence.record((step << 30) as u32);
        }
        assert_eq!(sequence.next - sequence.lowest, (39 << 30) + 1);
    }
}
