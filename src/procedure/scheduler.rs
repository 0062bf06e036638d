//! Decides whose turn it is, and when to stop. It knows nothing of packets.
//!
//! A machine's speed drifts within a second, so the sides take turns in far shorter slices. A block
//! has one slice of each side, in random order, and a round is one set-up with many blocks. Each
//! set-up has its own luck in memory and queues, so intervals are taken across rounds.

use std::time::Duration;

pub use crate::runner::Slice;
use results::record::{Schedule, StoppedBy};

/// Fewer rounds could agree by chance, and stop with an interval that is too narrow.
const MIN_ROUNDS: u32 = 15;
/// The least that gives an interval. The time limit does not end a command before.
const LEAST_ROUNDS: u32 = 3;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rounds {
    Exactly(u32),
    /// Until every interval's half-width is `precision` or less, or the time is up.
    Until {
        precision: f64,
        time_limit: Duration,
    },
}

pub struct Scheduler {
    rounds: Rounds,
    random: fastrand::Rng,
    record: Schedule,
    progress: f64,
}

impl Default for Rounds {
    fn default() -> Self {
        Self::Exactly(1)
    }
}

impl Scheduler {
    pub fn new(rounds: Rounds, seed: u32) -> Self {
        let record = Schedule { seed, ..Schedule::default() };
        Self { rounds, random: fastrand::Rng::with_seed(seed.into()), record, progress: 0.0 }
    }

    /// The rounds that have ended.
    pub fn round(&self) -> u32 {
        self.record.rounds
    }

    pub fn seed(&self) -> u32 {
        self.record.seed
    }

    /// From 0 to 1. It never falls.
    pub fn progress(&self) -> f64 {
        self.progress
    }

    /// Each of `sides` once. A fixed order would fall in step with periodic noise.
    pub fn order(&mut self, sides: usize) -> Vec<usize> {
        let mut order = Vec::from_iter(0..sides);
        self.random.shuffle(&mut order);
        order
    }

    /// One round's blocks, until the sides have had `time` each on average. Returns each side's
    /// slices. A side for which `run` has none is out of the round.
    pub fn take_turns(
        &mut self,
        sides: usize,
        time: Duration,
        mut run: impl FnMut(usize) -> Option<Slice>,
    ) -> Vec<Vec<Slice>> {
        let mut slices = vec![Vec::new(); sides];
        let mut spent = vec![Some(Duration::ZERO); sides];
        while spent.iter().flatten().sum::<Duration>()
            < time.saturating_mul(spent.iter().flatten().count() as u32)
        {
            for side in self.order(sides) {
                let slice = spent[side].and_then(|_| run(side));
                spent[side] = spent[side].zip(slice).map(|(spent, slice)| spent + slice.time);
                slices[side].extend(slice);
            }
        }
        slices
    }

    /// Returns whether another round follows. `margin` is the widest half-width so far. Where the
    /// intervals lie plays no part, as stopping when a change shows would find false ones.
    pub fn end_round(&mut self, elapsed: Duration, margin: impl FnOnce() -> Option<f64>) -> bool {
        let record = &mut self.record;
        record.rounds += 1;
        let of = |least: u32| f64::from(record.rounds) / f64::from(least);
        let progress = match self.rounds {
            Rounds::Exactly(rounds) => of(rounds),
            Rounds::Until { precision, time_limit } => {
                let margin = margin();
                // A margin falls with the square root of the rounds.
                let by_margin = margin.map_or(0.0, |margin| (precision / margin).powi(2));
                let by_margin = by_margin.min(of(MIN_ROUNDS));
                // The next round would end after the limit.
                let next = elapsed + elapsed / record.rounds;
                let by_time = next.div_duration_f64(time_limit).min(of(LEAST_ROUNDS));
                if by_margin >= 1.0 {
                    record.stopped_by = StoppedBy::Precision;
                } else if by_time >= 1.0 {
                    record.stopped_by = StoppedBy::TimeLimit;
                }
                (record.precision, record.margin) = (precision, margin);
                by_margin.max(by_time)
            }
        };
        record.seconds = elapsed.as_secs_f64();
        self.progress = progress.clamp(self.progress, 1.0);
        self.progress < 1.0
    }

    /// Such as `± 0.42% after 9 rounds`.
    pub fn status(&self) -> String {
        match (self.record.rounds, self.record.margin) {
            (0, _) => "setting up".into(),
            (rounds, None) => format!("round {rounds}"),
            (rounds, Some(margin)) => format!("± {:.2}% after {rounds} rounds", 100.0 * margin),
        }
    }

    /// `None` if the number of rounds was given.
    pub fn record(&self) -> Option<Schedule> {
        let Rounds::Until { precision, .. } = self.rounds else { return None };
        Some(Schedule { precision, ..self.record.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runner::summarise;
    use results::analysis::comparison::{self, Options};
    use results::analysis::precision::widest_margin;
    use results::record::{Document, Estimate, Metric, MetricName, Run, Status};

    const MS: Duration = Duration::from_millis(1);
    const UNTIL: Rounds = Rounds::Until { precision: 0.003, time_limit: Duration::from_secs(60) };

    /// Two sides on a machine whose speed swings by a third every 300 slices. Each set-up has 0.4%
    /// of luck, and each slice 3% of noise.
    struct Machine {
        /// The second side's time per packet, over the first's.
        cost: f64,
        /// Other work takes 4 ms of this share of all slices.
        busy: f64,
        /// Every so many of the second side's slices take 4 ms more, and whether that looks like
        /// other work.
        lumps: Option<(usize, bool)>,
    }

    const QUIET: Machine = Machine { cost: 1.0, busy: 0.0, lumps: None };

    impl Machine {
        /// The second side's rate over the first's, and how the scheduler stopped.
        fn compare(&self, rounds: Rounds, seed: u32) -> (Estimate, Schedule) {
            let random = &mut fastrand::Rng::with_seed(u64::from(seed) << 32);
            let factor = |random: &mut fastrand::Rng, spread: f64| {
                // Twelve uniform values add up to a nearly normal one, of deviation 1.
                (spread * (0..12).map(|_| random.f64() - 0.5).sum::<f64>()).exp()
            };
            let (mut scheduler, mut document) =
                (Scheduler::new(rounds, seed), Document::new(Vec::new()));
            let (mut elapsed, mut turns, mut progress) = (Duration::ZERO, [0, 0], 0.0);
            loop {
                let luck = [factor(random, 0.004), self.cost * factor(random, 0.004)];
                let slices = scheduler.take_turns(2, 100 * MS, |side| {
                    turns[side] += 1;
                    let speed = 1.0 + ((turns[0] + turns[1]) as f64 / 50.0).sin() / 6.0;
                    let lump = self.lumps.filter(|(period, _)| side == 1 && turns[1] % period == 0);
                    let is_busy = random.f64() < self.busy;
                    let time = MS + 4 * MS * (u32::from(is_busy) + u32::from(lump.is_some()));
                    elapsed += time;
                    Some(Slice {
                        operations: (1e5 * speed / luck[side] / factor(random, 0.03)) as u64,
                        time,
                        is_disturbed: is_busy || lump.is_some_and(|(_, is_seen)| is_seen),
                        reference_ns: 1,
                    })
                });
                document
                    .runs
                    .extend([0, 1].map(|side| run(side, scheduler.round(), &slices[side])));
                let has_more = scheduler.end_round(elapsed, || widest_margin(&document));
                assert!(
                    scheduler.progress() >= std::mem::replace(&mut progress, scheduler.progress())
                );
                if !has_more {
                    let found = comparison::of_variants(&document, &Options::default()).unwrap();
                    let ratio = found.comparisons[0].judgement.found.unwrap().estimate;
                    return (ratio, scheduler.record().unwrap_or_default());
                }
            }
        }
    }

    fn run(side: usize, repeat: u32, slices: &[Slice]) -> Run {
        let operations: u64 = slices.iter().map(|slice| slice.operations).sum();
        let time: Duration = slices.iter().map(|slice| slice.time).sum();
        let metric =
            Metric::higher(MetricName::ReceivedPps, operations as f64 / time.as_secs_f64());
        let mut run =
            Run { repeat, status: Status::Complete, metric: Some(metric), ..Run::default() };
        (run.parameters.variant, run.slices) =
            (Some(side.to_string()), Some(summarise(slices, 1.0, 0)));
        run
    }

    fn holds(ratio: Estimate, truth: f64) -> bool {
        (ratio.low..ratio.high).contains(&truth)
    }

    #[test]
    fn stopping_on_the_width_keeps_the_intervals_honest() {
        let held = (0..100).filter(|&seed| holds(QUIET.compare(UNTIL, seed).0, 1.0));
        assert!((92..100).contains(&held.count()));
    }

    #[test]
    fn a_hundredth_is_found_on_a_busy_machine() {
        for seed in 0..10 {
            let (ratio, schedule) = Machine { cost: 1.01, busy: 0.3, ..QUIET }.compare(UNTIL, seed);
            assert!(ratio.high < 1.0 && ratio.low > 0.98, "{ratio:?}");
            assert_eq!(schedule.stopped_by, StoppedBy::Precision);
        }
    }

    #[test]
    fn a_change_that_shows_ends_nothing() {
        let [same, double] = [1.0, 2.0].map(|cost| Machine { cost, ..QUIET }.compare(UNTIL, 1).1);
        assert!(same.rounds > MIN_ROUNDS && same.rounds == double.rounds, "{same:?} {double:?}");
    }

    #[test]
    fn a_cost_in_rare_lumps_counts_in_full() {
        // One round in ten has a lump, or each has five that a kernel thread runs.
        for (period, is_seen, truth) in [(1000, false, 1000.0 / 1004.0), (20, true, 20.0 / 24.0)] {
            let machine = Machine { lumps: Some((period, is_seen)), ..QUIET };
            let (ratio, _) = machine.compare(Rounds::Exactly(300), 1);
            assert!(holds(ratio, truth) && ratio.high < 0.999, "{ratio:?}");
        }
    }

    #[test]
    fn the_time_limit_ends_it_before_a_round_that_would_not_fit_but_not_before_three() {
        for (seconds, rounds) in [(2.1, 10), (0.01, LEAST_ROUNDS)] {
            let until =
                Rounds::Until { precision: 1e-6, time_limit: Duration::from_secs_f64(seconds) };
            let (_, schedule) = QUIET.compare(until, 1);
            assert_eq!((schedule.stopped_by, schedule.rounds), (StoppedBy::TimeLimit, rounds));
        }
    }

    #[test]
    fn a_side_that_fails_leaves_the_others_their_whole_time() {
        let mut asked = [0; 3];
        let slices = Scheduler::new(UNTIL, 1).take_turns(3, 10 * MS, |side| {
            asked[side] += 1;
            (side != 1 || asked[1] < 3).then_some(Slice { time: MS, ..Slice::default() })
        });
        assert_eq!(
            (Vec::from_iter(slices.iter().map(Vec::len)), asked),
            (vec![10, 2, 10], [10, 3, 10])
        );
    }

    #[test]
    fn each_block_has_every_side_once_in_an_order_that_the_seed_decides() {
        let turns = |seed| {
            let mut turns = Vec::new();
            Scheduler::new(UNTIL, seed).take_turns(3, 200 * MS, |side| {
                turns.push(side);
                Some(Slice { time: MS, ..Slice::default() })
            });
            turns
        };
        let orders =
            std::collections::BTreeSet::from_iter(turns(1).chunks(3).map(<[usize]>::to_vec));
        assert_eq!((turns(1).len(), orders.len()), (600, 6));
        assert!(turns(1) == turns(1) && turns(1) != turns(2));
    }
}
