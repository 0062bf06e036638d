//! The pauses in one run, by its sender's clock.

use bytemuck::{Pod, Zeroable};

/// A moment since the run's first packet, and the packets that came before it.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
pub struct Mark {
    pub ns: u64,
    pub packets: u64,
}

/// A pause is a gap between two batches that is at least half as long as the longest.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
pub struct Pauses {
    pub first_arrival_ns: u64,
    pub last_arrival_ns: u64,
    pub last_sent_ns: u64,
    pub latest: Mark,
    longest_gap_ns: u64,
    pub count: u64,
    pub paused_ns: u64,
    pub after_last_pause: Mark,
}

impl Pauses {
    #[inline(always)]
    pub fn new(sent_ns: u32, now_ns: u64) -> Self {
        Self {
            first_arrival_ns: now_ns,
            last_arrival_ns: now_ns,
            last_sent_ns: sent_ns.into(),
            ..Self::default()
        }
    }

    /// Takes the first packet of a batch. `packets` of the run came before it.
    #[inline(always)]
    pub fn add(&mut self, sent_ns: u32, now_ns: u64, packets: u64) {
        let arrival_gap_ns = now_ns.saturating_sub(self.last_arrival_ns);
        // The stamp's time wraps after 4.3 s, and goes back in a packet that was overtaken.
        let gap_ns = match sent_ns.wrapping_sub(self.last_sent_ns as u32) {
            _ if arrival_gap_ns > u32::MAX.into() => arrival_gap_ns,
            gap_ns if gap_ns as i32 >= 0 || arrival_gap_ns > u64::from(gap_ns) / 2 => gap_ns.into(),
            _ => 0,
        };
        self.last_arrival_ns = self.last_arrival_ns.max(now_ns);
        if gap_ns == 0 {
            return;
        }
        self.last_sent_ns = sent_ns.into();
        self.latest = Mark { ns: self.latest.ns + gap_ns, packets };
        if gap_ns > 2 * self.longest_gap_ns {
            self.count = 0;
            self.paused_ns = 0;
        }
        self.longest_gap_ns = self.longest_gap_ns.max(gap_ns);
        if 2 * gap_ns >= self.longest_gap_ns {
            self.count += 1;
            self.paused_ns += gap_ns;
            self.after_last_pause = self.latest;
        }
    }
}
