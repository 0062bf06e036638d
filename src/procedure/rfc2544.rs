//! RFC 2544's four tests for one frame size, as one run: throughput, latency at that rate, the loss
//! curve, and back-to-back frames.

use std::time::{Duration, Instant};

use super::search::{self, Found};
use super::trials::{Stop, Trials};
use crate::measure::rfc2544::{BurstSearch, next_load};
use crate::measure::search::{fails_on_path, fell_short};
use crate::plan::{Direction, Limit, Rate, Rfc2544Plan, Stage, TestPlan};
use crate::runner::{Event, TrialResult};
use results::analysis::cause::TOLERANCE;
use results::record::{Latency, LossPoint, NoteCode, Rfc2544, Status, Trial};
use results::stats;
use results::units::si;

const ALWAYS: [&str; 5] = [
    "frames carried xdpbench's stamp, and not appendix C's data",
    "learning frames were sent before a size's first trial, and not before each",
    "no test was repeated with broadcasts, management, routing updates or filters (section 11)",
    "no test was repeated over 256 destination networks (section 12)",
    "system recovery and reset were not tested (sections 26.5 and 26.6)",
];
const ONE_WAY: &str = "frames went in one direction only";
const OF_LATENCY: &str = "latency is the mean of frames timed throughout a trial, from the \
                          sender's call to the receiving driver, and not of one tagged frame";

/// The trials that each test is expected to take, for the time that is left.
const THROUGHPUT_TRIALS: u32 = 10;
const LOSS_TRIALS: u32 = 8;
const BURST_TRIALS: u32 = 11;
/// The loss curve goes no lower than a trial of this many frames.
const LEAST_FRAMES: f64 = 100.0;
/// A trial that the sender fell short of, though it can reach the load, is made this often at most.
const ATTEMPTS: usize = 4;
/// A sender that has offered this share of a load may only have been stalled.
const STALLED_SHARE: f64 = 0.5;
/// The standard's 10% between loads, and what a sender may fall short by.
const WIDEST_STEP: f64 = 0.11;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "kebab-case")]
enum Test {
    Throughput,
    Latency,
    Loss,
    BackToBack,
}

pub fn run(
    timings: Rfc2544Plan,
    plan: &TestPlan,
    trials: &mut dyn Trials,
) -> Result<TrialResult, Stop> {
    let found = Rfc2544 {
        frame_bytes: plan.frame_bytes() as u32,
        line_pps: plan.line_pps(),
        ..Rfc2544::default()
    };
    let mut tester = Tester {
        timings,
        plan,
        began: trials.now(),
        found,
        latency: None,
        has_dropped: false,
        reached_pps: 0.0,
    };
    let Found { mut result, pps, highest: first } =
        search::find(timings.throughput(), plan, trials, |trials, search| {
            let left = search.map_or(THROUGHPUT_TRIALS, |search| search.trials_left() as u32);
            tester.pause(trials, Test::Throughput, left);
        })?;
    if result.status == Status::Complete {
        tester.found.throughput_pps = pps;
        if let Err(stop) = tester.after_throughput(trials, first) {
            stop.end(&mut result);
        }
    }
    let is_paused = result.record.notes.iter().any(|note| note.code == NoteCode::Paused);
    let departures = tester.departures(first, is_paused);
    result.latency = tester.latency;
    result.record.rfc2544 = Some(Rfc2544 { departures, ..tester.found });
    Ok(result)
}

struct Tester<'a> {
    timings: Rfc2544Plan,
    plan: &'a TestPlan,
    began: Instant,
    found: Rfc2544,
    /// That of the typical trial of latency.
    latency: Option<Latency>,
    /// Some trial of loss or of a burst lost frames only in the tester.
    has_dropped: bool,
    /// The most that the sender has offered.
    reached_pps: f64,
}

impl Tester<'_> {
    /// `first` was the trial at the highest load.
    fn after_throughput(&mut self, trials: &mut dyn Trials, first: Trial) -> Result<(), Stop> {
        self.reached_pps = first.offered_pps().max(self.found.throughput_pps.unwrap_or(0.0));
        if let Some(pps) = self.found.throughput_pps {
            self.latency(trials, pps)?;
        }
        if self.timings.has_loss_curve {
            self.loss_curve(trials, first)?;
        }
        self.back_to_back(trials, first)
    }

    fn latency(&mut self, trials: &mut dyn Trials, pps: f64) -> Result<(), Stop> {
        let mut all = Vec::new();
        for left in (1..=self.timings.latency_trials).rev() {
            let limit = Limit::time(self.timings.latency_trial);
            let (result, _) = self.trial(trials, Test::Latency, left, Some(pps), limit)?;
            self.found
                .latency_ns
                .extend(result.latency.as_ref().and_then(|latency| latency.mean_ns));
            all.extend(result.latency);
            self.latency = stats::median_by(all.clone(), |latency| latency.p50_ns as f64);
        }
        Ok(())
    }

    fn loss_curve(&mut self, trials: &mut dyn Trials, first: Trial) -> Result<(), Stop> {
        let full_pps = self.found.line_pps.unwrap_or(first.pps);
        let least = LEAST_FRAMES / first.seconds / full_pps;
        let mut trial = first;
        // The search may have had only one trial at the highest load, which a stall can have spoiled.
        if fell_short(&first) && first.pps <= self.reached_pps / STALLED_SHARE {
            (_, trial) = self.trial(
                trials,
                Test::Loss,
                LOSS_TRIALS,
                Some(first.pps),
                Limit::time(self.timings.trial),
            )?;
        }
        loop {
            let offered_pps = trial.offered_pps();
            let load_share = offered_pps / full_pps;
            self.found.loss.push(LossPoint {
                offered_pps,
                load_share,
                loss_ratio: trial.loss_ratio(),
            });
            let Some(share) = next_load(&self.found.loss, trial.pps / full_pps, least) else {
                return Ok(());
            };
            let left = LOSS_TRIALS.saturating_sub(self.found.loss.len() as u32).max(1);
            let limit = Limit::time(self.timings.trial);
            (_, trial) = self.trial(trials, Test::Loss, left, Some(share * full_pps), limit)?;
        }
    }

    fn back_to_back(&mut self, trials: &mut dyn Trials, first: Trial) -> Result<(), Stop> {
        // A link paces the frames itself, and a late sender would leave gaps. A given speed is no link's.
        let is_links_rate = self.plan.rate == Rate::Line(1.0) && self.plan.link_speed.is_none();
        let rate = self.plan.per_second().filter(|_| !is_links_rate);
        let pps = self.reached_pps.max(first.offered_pps());
        let longest = (pps * self.timings.longest_burst.as_secs_f64()).ceil() as u64;
        let mut rates = Vec::new();
        for searches in (1..=self.timings.burst_searches).rev() {
            let mut search = BurstSearch::up_to(longest.max(1));
            let (mut left, mut own_pps) = (BURST_TRIALS, None);
            while let Some(frames) = search.next() {
                let limit = Limit { time: None, count: Some(frames) };
                let in_all = left + (searches - 1) * BURST_TRIALS;
                let (_, trial) = self.trial(trials, Test::BackToBack, in_all, rate, limit)?;
                search.record(frames, trial.received == frames);
                if trial.received == frames || own_pps.is_none() {
                    own_pps = Some(trial.offered_pps());
                }
                left = (left - 1).max(1);
            }
            rates.extend(own_pps);
            let found = self.found.back_to_back.get_or_insert_default();
            found.frames.push(search.passed);
            found.lower_bound |= !search.has_failed();
            found.pps = stats::median(rates.iter().copied()).unwrap_or(0.0);
        }
        Ok(())
    }

    /// It is repeated if the sender was stalled, which gives the device a rest.
    fn trial(
        &mut self,
        trials: &mut dyn Trials,
        test: Test,
        left: u32,
        rate: Option<f64>,
        limit: Limit,
    ) -> Result<(TrialResult, Trial), Stop> {
        let mut attempts = 0;
        loop {
            self.pause(trials, test, left);
            let (result, trial) = trials.count(&Stage { rate, limit, ..self.plan.stage() })?;
            if self.found.throughput_pps.is_some() {
                search::check_forwarding(
                    &trial,
                    self.plan,
                    trials,
                    self.began,
                    &format!("the {test} test"),
                )?;
            }
            attempts += 1;
            let is_spoiled = result.was_stalled() && (rate.is_none() || fell_short(&trial));
            if !is_spoiled || attempts == ATTEMPTS {
                self.has_dropped |= test != Test::Latency
                    && trial.tester_dropped > 0
                    && !fails_on_path(&trial, 0.0);
                return Ok((result, trial));
            }
        }
    }

    /// `left` counts the trials of `test`, with the one after this pause.
    fn pause(&self, trials: &mut dyn Trials, test: Test, left: u32) {
        let what = format!("{} B: {test}", self.found.frame_bytes);
        let elapsed = trials.now() - self.began;
        trials.show(Event::Countdown { elapsed, left: self.time_left(test, left), what: &what });
        trials.sleep(self.timings.pause);
    }

    /// With `left` more trials of `test`, and the usual number of each test after it.
    fn time_left(&self, test: Test, left: u32) -> Duration {
        let Rfc2544Plan { trial, drain, pause, .. } = self.timings;
        let tests = [
            (Test::Throughput, THROUGHPUT_TRIALS, trial),
            (Test::Latency, self.timings.latency_trials, self.timings.latency_trial),
            (Test::Loss, LOSS_TRIALS * u32::from(self.timings.has_loss_curve), trial),
            (
                Test::BackToBack,
                BURST_TRIALS * self.timings.burst_searches,
                self.timings.longest_burst / 8,
            ),
        ];
        // About every other trial loses frames, and so waits for them.
        let time = |(other, usual, each): (Test, u32, Duration)| {
            (each + drain / 2 + pause) * if other == test { left } else { usual }
        };
        tests.into_iter().filter(|&(other, ..)| other >= test).map(time).sum()
    }

    fn departures(&self, first: Trial, is_paused: bool) -> Vec<String> {
        let most_pps = self
            .found
            .loss
            .iter()
            .map(|point| point.offered_pps)
            .fold(first.offered_pps(), f64::max);
        let (plan, highest) = (self.plan, si(most_pps, "pps"));
        let size = self.found.frame_bytes;
        let load = match self.found.line_pps {
            None => Some("the link's speed is not known, so 100% is the highest load tried".into()),
            Some(line_pps) => (most_pps < (1.0 - TOLERANCE) * line_pps).then(|| {
                format!("at {size} bytes the highest load was {highest}, below the line rate")
            }),
        };
        let dropped = format!("at {size} bytes the tester dropped frames, which count as lost");
        let has_gap = |pair: &[LossPoint]| pair[0].load_share - pair[1].load_share > WIDEST_STEP;
        let gap = format!("at {size} bytes the loads of the loss test were more than 10% apart");
        let bursts =
            self.found.back_to_back.as_ref().map(|bursts| bursts.pps).zip(self.found.line_pps);
        let slow = bursts.filter(|&(pps, line_pps)| pps < (1.0 - TOLERANCE) * line_pps);
        let found = [
            load,
            slow.map(|(pps, _)| {
                format!(
                    "at {size} bytes the bursts were sent at {}, below the line rate",
                    si(pps, "pps")
                )
            }),
            is_paused.then(|| {
                "PAUSE frames slowed the tester, where the device would have dropped frames".into()
            }),
            self.found.loss.windows(2).any(has_gap).then_some(gap),
            self.has_dropped.then_some(dropped),
            (!self.found.latency_ns.is_empty()).then(|| OF_LATENCY.into()),
            (plan.shortest_frame() > 64).then(|| {
                format!(
                    "the shortest frame that holds the stamp has {} bytes",
                    plan.shortest_frame()
                )
            }),
        ];
        let one_way = (plan.direction != Direction::Both).then(|| ONE_WAY.into());
        let found = found.into_iter().flatten().chain(one_way).chain(ALWAYS.map(String::from));
        self.timings.departures().into_iter().chain(found).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Procedure;
    use crate::procedure::scripted::{Bucket, Device, plan};
    use results::record::Run;

    /// On a link that carries 10,000 frames of 64 bytes a second.
    fn test(device: &mut Device, timings: Rfc2544Plan) -> Run {
        let plan = TestPlan {
            link_speed: Some(10_000.0 * 84.0 * 8.0),
            limit: Limit::time(timings.trial),
            ..plan(Procedure::Rfc2544(timings), Some(10_000.0))
        };
        device.test(&plan)
    }

    #[test]
    fn each_of_the_four_tests_finds_a_known_device() {
        let mut device = Device { policer: Some(Bucket::new(7500.0, 20.0)), ..Device::new() };
        let run = test(&mut device, Rfc2544Plan::STANDARD);
        let found = run.rfc2544.as_ref().unwrap();
        assert!((0.995 * 7500.0..=7500.4).contains(&found.throughput_pps.unwrap()), "{found:?}");
        let point = |point: &LossPoint| format!("{:.2} {:.3}", point.load_share, point.loss_ratio);
        let curve = Vec::from_iter(found.loss.iter().map(point));
        assert_eq!(curve, ["1.00 0.250", "0.90 0.167", "0.80 0.062", "0.70 0.000", "0.60 0.000"]);
        // Three quarters of a burst leave while it arrives, and the bucket takes the rest.
        let bursts = found.back_to_back.as_ref().unwrap();
        assert_eq!((&bursts.frames, bursts.lower_bound), (&vec![80; 50], false));

        let of_latency = |stage: &&Stage| stage.limit.time == Some(Duration::from_secs(120));
        let rates = Vec::from_iter(device.stages.iter().filter(of_latency).map(|stage| stage.rate));
        assert_eq!(rates, [found.throughput_pps; 20]);
        assert_eq!(run.latency.unwrap().mean_ns, Some(found.latency_ns[9]));
        assert_eq!(found.departures, [[OF_LATENCY, ONE_WAY].as_slice(), &ALWAYS].concat());
    }

    #[test]
    fn every_trial_follows_the_standards_pause() {
        let mut device = Device::new();
        let timings = Rfc2544Plan { latency_trials: 0, burst_searches: 0, ..Rfc2544Plan::STANDARD };
        test(&mut device, timings);
        // The trial at line rate, and one at 90% for the loss curve.
        assert_eq!(device.elapsed, 2 * Duration::from_millis(7000 + 100 + 60_000));
    }

    #[test]
    fn the_testers_own_drops_are_not_the_devices() {
        let run = test(&mut Device { receiver_pps: 5000.0, ..Device::new() }, Rfc2544Plan::QUICK);
        assert!(run.has_note(NoteCode::TesterDropped));
        assert!(run.rfc2544.unwrap().departures.iter().any(|text| text.contains("tester dropped")));
    }

    #[test]
    fn a_stall_in_the_first_trial_lowers_no_later_figure() {
        let stalled = |stage| if stage == 0 { 0.4 } else { 0.0 };
        let mut device =
            Device { policer: Some(Bucket::new(2500.0, 20.0)), stalled, ..Device::new() };
        let found = test(&mut device, Rfc2544Plan::QUICK).rfc2544.unwrap();
        assert_eq!(
            (found.back_to_back.unwrap().pps.round(), found.loss[0].load_share),
            (10_000.0, 1.0)
        );
        assert!(found.departures.iter().all(|text| !text.contains("below the line rate")));
    }

    #[test]
    fn a_device_that_stops_after_the_throughput_fails_the_run_and_says_when() {
        let run = test(&mut Device { stops_at: Some(1), ..Device::new() }, Rfc2544Plan::QUICK);
        assert_eq!((&run.status, &run.notes[0].code), (&Status::Failed, &NoteCode::PathStopped));
        assert!(run.notes[0].message.contains("after 2 s, during the latency test"), "{run:?}");
    }

    #[test]
    fn a_failure_after_the_throughput_keeps_what_was_found() {
        let mut device = Device { failing: Some((1..2, NoteCode::EndLost)), ..Device::new() };
        let run = test(&mut device, Rfc2544Plan::STANDARD);
        assert_eq!((&run.status, run.has_note(NoteCode::EndLost)), (&Status::Failed, true));
        let found = run.rfc2544.unwrap();
        assert_eq!((found.throughput_pps, found.loss.len()), (Some(10_000.0), 0));
    }
}
