//! Running counts, which one thread writes and another samples.

use std::iter::Sum;
use std::ops::Add;
use std::sync::atomic::{AtomicU64, Ordering};

use crossbeam_utils::CachePadded;

use crate::engine::transmit::Sent;
use crate::measure::tally::Totals;

macro_rules! counts {
    ($($(#[$doc:meta])* $field:ident,)*) => {
        /// What a stream, a worker or an endpoint has counted since its stage began.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
        pub struct Counts {
            $($(#[$doc])* pub $field: u64,)*
        }

        #[derive(Debug, Default)]
        struct AtomicCounts {
            $($field: AtomicU64,)*
        }

        impl Add for Counts {
            type Output = Self;

            fn add(self, other: Self) -> Self {
                Self { $($field: self.$field + other.$field,)* }
            }
        }

        impl Counts {
            /// The counts that lie `share` of the way to `later`.
            #[must_use]
            pub fn towards(self, later: Self, share: f64) -> Self {
                let between = |from: u64, to: u64| {
                    from.wrapping_add_signed((share * to.wrapping_sub(from) as i64 as f64).round() as i64)
                };
                Self { $($field: between(self.$field, later.$field),)* }
            }
        }

        impl SharedCounts {
            #[inline]
            pub fn store(&self, counts: Counts) {
                $(self.0.$field.store(counts.$field, Ordering::Relaxed);)*
            }

            pub fn load(&self) -> Counts {
                Counts { $($field: self.0.$field.load(Ordering::Relaxed),)* }
            }
        }
    };
}

counts! {
    packets,
    bytes,
    /// By a sender on the way to its device, or by a receiver's ring or socket.
    dropped,
    /// Sequence numbers that are missing so far.
    gaps,
    /// Packets on the port that belong to no test.
    foreign,
    /// Requests that were answered, or connections that were made.
    transactions,
    /// Published for single streams only.
    reordered,
    /// Published for single streams only.
    jitter_ns,
}

/// [`Counts`] in a cache line of their own.
#[derive(Debug, Default)]
pub struct SharedCounts(CachePadded<AtomicCounts>);

impl Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), Add::add)
    }
}

impl From<Sent> for Counts {
    fn from(Sent { packets, bytes, dropped, .. }: Sent) -> Self {
        Self { packets, bytes, dropped, ..Self::default() }
    }
}

impl From<Totals> for Counts {
    fn from(Totals { packets, bytes, gaps, .. }: Totals) -> Self {
        Self { packets, bytes, gaps, ..Self::default() }
    }
}
