//! RFC 2544's four tests for one frame size, as one run: throughput, latency at that rate, the loss
//! curve, and back-to-back frames.

use std::time::{Duration, Instant, SystemTime};

use super::search::{self, as_trial, is_testers_loss};
use super::state::Experiment;
use crate::error::Result;
use crate::measure::rfc2544::{BurstSearch, next_load};
use crate::measure::search::fell_short;
use crate::measure::stats;
use crate::measure::units::si;
use crate::plan::{Limit, Rfc2544Plan, SearchPlan, Stage, TestPlan};
use crate::record::{BackToBack, LossPoint, Rfc2544, Run, Status, Trial};
use crate::runner::{self, Event, Flow, RunOptions};
use crate::sys::signal;

const ALWAYS: [&str; 3] = [
    "frames went in one direction only",
    "frames carried xdpbench's stamp, and not appendix C's data",
    "learning frames were sent before a size's first trial, and not before each",
];
const OF_LATENCY: &str = "latency is the mean of frames timed throughout a trial, from the \
                          sender's call to the receiving driver, and not of one tagged frame";

/// The trials that each test is expected to take, for the time that is left.
const THROUGHPUT_TRIALS: u32 = 10;
const LOSS_TRIALS: u32 = 8;
const BURST_TRIALS: u32 = 11;
/// The loss curve goes no lower than a trial of this many frames.
const LEAST_FRAMES: f64 = 100.0;
const TICK: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "kebab-case")]
enum Test {
    Throughput,
    Latency,
    Loss,
    BackToBack,
}

/// The trial that failed or was interrupted.
/// The standard's 10% between loads, and what a sender may fall short by.
const WIDEST_STEP: f64 = 0.11;

type CutShort = Box<Run>;

/// `flows` has one flow, which stays open for all trials.
pub fn run(
    timings: Rfc2544Plan,
    throughput: SearchPlan,
    flows: &mut [Flow],
    experiment: &mut Experiment<'_>,
) -> Result<Run> {
    let plan = flows[0].plan.clone();
    let mut tester = Tester {
        timings,
        experiment,
        began: Instant::now(),
        found: Rfc2544 {
            frame_bytes: plan.frame_bytes() as u32,
            line_pps: plan.line_pps(),
            ..Rfc2544::default()
        },
        has_dropped: false,
    };
    let mut run = search::find(throughput, flows, |flows, search| {
        let left = search.map_or(THROUGHPUT_TRIALS, |search| search.trials_left() as u32);
        tester.measure(flows, Test::Throughput, left)
    })?;
    let Some(search) = &run.search else { return Ok(Run { metric: None, ..run }) };
    let first = search.trials[0];
    if run.status == Status::Complete {
        tester.found.throughput_pps = search.goals[0].pps;
        if let Err(last) = tester.after_throughput(flows, first, &mut run) {
            search::end_with(&mut run, *last);
        }
    }
    let departures = tester.departures(&plan, first);
    Ok(Run { rfc2544: Some(Rfc2544 { departures, ..tester.found }), ..run })
}

struct Tester<'a, 'e> {
    timings: Rfc2544Plan,
    experiment: &'a mut Experiment<'e>,
    began: Instant,
    found: Rfc2544,
    /// Some trial of loss or of a burst lost frames only in this host.
    has_dropped: bool,
}

impl Tester<'_, '_> {
    /// `first` was the trial at the highest load.
    fn after_throughput(
        &mut self,
        flows: &mut [Flow],
        first: Trial,
        run: &mut Run,
    ) -> Result<(), CutShort> {
        if let Some(pps) = self.found.throughput_pps {
            self.latency(flows, pps, run)?;
        }
        if self.timings.has_loss_curve {
            self.loss_curve(flows, first)?;
        }
        self.back_to_back(flows, first)
    }

    /// `run` gets the percentiles of the typical trial.
    fn latency(&mut self, flows: &mut [Flow], pps: f64, run: &mut Run) -> Result<(), CutShort> {
        let mut all = Vec::new();
        for left in (1..=self.timings.latency_trials).rev() {
            let limit = Limit::time(self.timings.latency_trial);
            let (trial, _) = self.trial(flows, Test::Latency, left, Some(pps), limit)?;
            self.found.latency_ns.extend(trial.latency.as_ref().and_then(|it| it.mean_ns));
            all.extend(trial.latency);
        }
        run.latency = stats::median_by(all, |latency| latency.p50_ns as f64);
        Ok(())
    }

    fn loss_curve(&mut self, flows: &mut [Flow], first: Trial) -> Result<(), CutShort> {
        let full_pps = self.found.line_pps.unwrap_or(first.pps);
        let least = LEAST_FRAMES / first.seconds / full_pps;
        let mut trial = first;
        loop {
            let offered_pps = trial.offered as f64 / trial.seconds;
            let lost = trial.offered.saturating_sub(trial.received);
            self.found.loss.push(LossPoint {
                offered_pps,
                load_share: offered_pps / full_pps,
                loss_ratio: lost as f64 / trial.offered.max(1) as f64,
            });
            let Some(share) = next_load(&self.found.loss, trial.pps / full_pps, least) else {
                return Ok(());
            };
            let left = LOSS_TRIALS.saturating_sub(self.found.loss.len() as u32).max(1);
            let limit = Limit::time(self.timings.trial);
            (_, trial) = self.trial(flows, Test::Loss, left, Some(share * full_pps), limit)?;
        }
    }

    fn back_to_back(&mut self, flows: &mut [Flow], first: Trial) -> Result<(), CutShort> {
        let pps = first.offered as f64 / first.seconds;
        let longest = (pps * self.timings.longest_burst.as_secs_f64()).ceil() as u64;
        let rate = flows[0].plan.per_second();
        for searches in (1..=self.timings.burst_searches).rev() {
            let mut search = BurstSearch::up_to(longest.max(1));
            let mut left = BURST_TRIALS;
            while let Some(frames) = search.next() {
                let limit = Limit { time: None, count: Some(frames) };
                let in_all = left + (searches - 1) * BURST_TRIALS;
                let (_, trial) = self.trial(flows, Test::BackToBack, in_all, rate, limit)?;
                search.record(frames, trial.received == frames);
                left = (left - 1).max(1);
            }
            let found =
                self.found.back_to_back.get_or_insert(BackToBack { pps, ..BackToBack::default() });
            found.frames.push(search.passed);
            found.lower_bound |= !search.has_failed();
        }
        Ok(())
    }

    fn trial(
        &mut self,
        flows: &mut [Flow],
        test: Test,
        left: u32,
        rate: Option<f64>,
        limit: Limit,
    ) -> Result<(Run, Trial), CutShort> {
        flows[0].stage = Stage { rate, limit, ..flows[0].plan.stage() };
        let run = self.measure(flows, test, left).unwrap_or_else(search::failed);
        self.has_dropped |= test != Test::Latency && is_testers_loss(&run);
        match as_trial(&run, rate) {
            Some(trial) => Ok((run, trial)),
            None => Err(run.into()),
        }
    }

    /// Pauses, and runs the flow's stage. `left` counts the trials of `test`, with this one.
    fn measure(&mut self, flows: &mut [Flow], test: Test, left: u32) -> Result<Run> {
        let started = Instant::now();
        let planned = self.time_left(test, left);
        let what = format!("{} B: {test}", self.found.frame_bytes);
        let began = self.began;
        let Experiment { events, options, .. } = &mut *self.experiment;
        let mut show = || {
            let left = planned.saturating_sub(started.elapsed());
            events(Event::Countdown { elapsed: began.elapsed(), left, what: &what });
        };
        while let Some(rest) = self.timings.pause.checked_sub(started.elapsed()) {
            if signal::received().is_some() {
                return Ok(Run { status: Status::Interrupted, ..Run::default() });
            }
            show();
            runner::sleep_until(SystemTime::now() + rest.min(TICK));
        }
        let options = RunOptions { interval: TICK, ..options.clone() };
        Ok(runner::run(flows, &options, &mut |_| show())?.swap_remove(0))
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

    fn departures(&self, plan: &TestPlan, first: Trial) -> Vec<String> {
        let highest = si(first.offered as f64 / first.seconds, "pps");
        let size = self.found.frame_bytes;
        let load = match self.found.line_pps {
            None => Some("the link's speed is not known, so 100% is the highest load tried".into()),
            Some(line_pps) => fell_short(&Trial { pps: line_pps, ..first }).then(|| {
                format!("at {size} bytes the highest load was {highest}, below the line rate")
            }),
        };
        let dropped = format!("at {size} bytes this host dropped frames, which count as lost");
        let has_gap = |pair: &[LossPoint]| pair[0].load_share - pair[1].load_share > WIDEST_STEP;
        let gap = format!("at {size} bytes the loads of the loss test were more than 10% apart");
        let found = [
            load,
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
        let found = found.into_iter().flatten().chain(ALWAYS.map(String::from));
        self.timings.departures().into_iter().chain(found).collect()
    }
}
