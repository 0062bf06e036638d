//! Tells the polls that found nothing from the work, without slowing the next one much.

use super::meter::{LONGEST_TURN_NS, Lull, Waiting};

#[derive(Default)]
pub struct Polling {
    pub waiting: Waiting,
    /// Those that found nothing.
    pub syscalls: u64,
    /// When the last turn ended, if it was empty.
    empty_at_ns: Option<u64>,
    lull: Option<Lull>,
}

impl Polling {
    /// The time since the last empty turn is not to be booked here.
    #[inline]
    pub fn interrupt(&mut self) {
        (self.empty_at_ns, self.lull) = (None, None);
    }

    /// Books an empty turn that ended at `now`. The wall clock is cheap, but once the thread has
    /// `yielded` only its own CPU clock tells what it used.
    #[inline]
    pub fn book(&mut self, now: u64, syscalls: u64, yielded: bool) {
        self.syscalls += syscalls;
        let turn_ns = self.empty_at_ns.replace(now).map_or(0, |before| now - before);
        if self.lull.is_none() && turn_ns < LONGEST_TURN_NS {
            let Waiting { spun_ns, mixed_ns, .. } = &mut self.waiting;
            *(if syscalls > 0 { mixed_ns } else { spun_ns }) += turn_ns;
        }
        if yielded {
            self.lull.get_or_insert_default().extend(&mut self.waiting, 0, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unbroken_time_between_empty_turns_is_waiting() {
        let mut polling = Polling::default();
        [1000, 1400, 90_000, 90_100].into_iter().for_each(|now| polling.book(now, 1, false));
        polling.interrupt();
        [91_000, 91_030].into_iter().for_each(|now| polling.book(now, 0, false));
        let Polling { waiting, syscalls, .. } = polling;
        assert_eq!((waiting.mixed_ns, waiting.spun_ns, syscalls), (500, 30, 4));
    }
}
