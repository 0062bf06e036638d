//! Runs a test's flows together: the warm-up, and then the measured stage.

use std::thread;
use std::time::{Duration, SystemTime};

use super::event::{Events, only_ticks};
use super::flow::Flow;
use super::result::TrialResult;
use super::trial::{RunOptions, Trial};
use crate::cancel::Cancel;
use crate::host::machine::profile::Profiler;
use results::error::{Error, Result};
use results::record::{End, NoteCode};

/// Returns one result per flow. An error means that nothing was measured.
pub fn run(
    flows: &mut [Flow],
    options: &RunOptions,
    events: &mut Events<'_>,
) -> Result<Vec<TrialResult>> {
    let profiler = options.profile.then(|| Profiler::open(options.sampling));
    if let Some(moment) = options.start_at {
        sleep_until(moment, &options.cancel);
    }
    let has_warmup = flows.iter().any(|flow| flow.warmup.is_some());
    if has_warmup {
        warm_up(flows, options, events)?;
    }

    let start = |mut profiler: Profiler| profiler.start().map(|()| profiler);
    let mut profiler = profiler.map(|opened| opened.and_then(start));
    let trial = Trial::start_receivers(flows, |flow| flow.stage, options)?;
    if !has_warmup {
        trial.announce(events);
    }
    let mut runs = complete(trial, profiler.iter_mut().flatten().next(), events)?;
    if let Some(profiler) = profiler {
        record_profile(profiler, &mut runs);
    }
    Ok(runs)
}

/// Sleeps until `moment` by the wall clock, or until a signal comes.
pub fn sleep_until(moment: SystemTime, cancel: &Cancel) {
    let left = || moment.duration_since(SystemTime::now());
    while left().is_ok_and(|left| cancel.sleep(left.min(Duration::from_secs(1)))) {}
}

/// A stage like any other, whose runs are discarded.
fn warm_up(flows: &mut [Flow], options: &RunOptions, events: &mut Events<'_>) -> Result<()> {
    let is_alone = flows[0].sender.is_none();
    let timeout = flows[0].stage.limit.time.unwrap_or(Duration::MAX);
    let mut trial =
        Trial::start_receivers(flows, |flow| flow.warmup.unwrap_or(flow.stage), options)?;
    trial.announce(events);
    if is_alone {
        // A receiver that is alone counts its warm-up from the first packet.
        options.cancel.wait_for(timeout, || trial.has_received().map(|has| has.then_some(())))?;
    }
    let runs = complete(trial, None, &mut only_ticks(events))?;
    for flow in flows {
        flow.warmup = None;
    }

    match runs.iter().flat_map(|result| &result.failures).next() {
        Some(why) => Err(Error::new(format!("the warm-up failed: {}", why.message))),
        None => Ok(()),
    }
}

/// Starts the senders, and samples until the trial is over or a signal comes.
fn complete(
    mut trial: Trial<'_>,
    mut profiler: Option<&mut Profiler>,
    events: &mut Events<'_>,
) -> Result<Vec<TrialResult>> {
    trial.start_senders()?;
    loop {
        // A worker that ends its job unparks this thread.
        thread::park_timeout(trial.until_next_sample());
        trial.sample(events);
        if let Some(profiler) = &mut profiler {
            profiler.collect();
        }
        if trial.is_over() || trial.cancel.is_requested() {
            let was_interrupted = !trial.is_over();
            return Ok(trial.finish(was_interrupted, events));
        }
    }
}

/// Samples do not tell directions apart, so the first run gets one profile for all packets. If
/// profiling failed, it gets a note and still counts.
fn record_profile(mut profiler: Result<Profiler>, runs: &mut [TrialResult]) {
    profiler.iter_mut().for_each(Profiler::collect);
    // A suite's TCP tests have no packets to divide by.
    if runs.iter().flat_map(local_ends).all(|end| end.packets.is_none()) {
        return;
    }
    let packets = runs.iter().filter_map(|run| local_ends(run).next()?.packets).sum();
    let kernel_ns =
        |end: &End| Some(end.cost.as_ref()?.kernel_ns_per_packet? * end.packets? as f64);
    let kernel_ns = runs.iter().flat_map(local_ends).map(kernel_ns).sum();
    if profiler.as_ref().is_ok_and(Profiler::has_gaps) {
        let message = "the kernel dropped samples, so the profile is incomplete";
        runs[0].note(NoteCode::ProfileGaps, message);
    }
    match profiler.and_then(|profiler| profiler.profile(packets, kernel_ns)) {
        Ok(profile) => runs[0].record.profile = Some(profile),
        Err(error) => runs[0].note(NoteCode::NoProfile, format!("no profile: {error}")),
    }
}

fn local_ends(run: &TrialResult) -> impl Iterator<Item = &End> {
    run.ends().into_iter().flatten().filter(|end| end.system == 0)
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};
    use std::time::Instant;

    use super::*;
    use crate::engine::spec::Listen;
    use crate::plan::{Route, Stage, StageKind, TestPlan, Workload};
    use crate::runner::event::Event;
    use crate::runner::flow::PlacedEndpoint;
    use crate::runner::trial::POLL_INTERVAL;
    use crate::worker::counters::Counts;
    use crate::workload::endpoint::{Endpoint, EndpointReport, Progress};
    use results::record::{Role, Status};

    /// Counts one packet per millisecond, and takes `delay` to say so.
    struct Ticker {
        delay: Duration,
        last_packet: u64,
        started: Instant,
        stages: Arc<Mutex<Vec<StageKind>>>,
        opened: EndpointReport,
    }

    impl Endpoint for Ticker {
        fn opened(&self) -> &EndpointReport {
            &self.opened
        }

        fn start(&mut self, stage: &Stage) -> Result<()> {
            thread::sleep(self.delay);
            self.stages.lock().unwrap().push(stage.kind);
            self.started = Instant::now();
            Ok(())
        }

        fn progress(&mut self) -> Result<Progress> {
            thread::sleep(self.delay);
            let packets = self.started.elapsed().as_millis() as u64;
            let counts = Some(Counts { packets, ..Counts::default() });
            Ok(Progress { counts, is_over: packets > self.last_packet })
        }

        fn finish(&mut self, _: Option<u64>) -> Result<EndpointReport> {
            Ok(EndpointReport::default())
        }
    }

    fn ticker(delay_ms: u64, last_packet: u64) -> Ticker {
        Ticker {
            delay: Duration::from_millis(delay_ms),
            last_packet,
            started: Instant::now(),
            stages: Arc::default(),
            opened: EndpointReport::default(),
        }
    }

    fn flow(system: usize, warmup: Duration, sender: Ticker) -> Flow {
        let plan = TestPlan {
            warmup,
            ..TestPlan::new(Workload::UdpStream, Route::Listen(Listen::default()))
        };
        Flow::new(
            &plan,
            Role::Forward,
            Some(PlacedEndpoint { system, endpoint: Box::new(sender) }),
            None,
        )
    }

    fn options() -> RunOptions {
        RunOptions { interval: POLL_INTERVAL, ..RunOptions::default() }
    }

    #[test]
    fn a_slow_peer_does_not_skew_the_local_intervals() {
        let mut flows = [(0, 0), (1, 400), (0, 0)]
            .map(|(system, delay_ms)| flow(system, Duration::ZERO, ticker(delay_ms, 1200)));
        let runs = run(&mut flows, &options(), &mut |_| {}).unwrap();
        for first in [&runs[0].intervals[0], &runs[2].intervals[0]] {
            assert!((first.sent.unwrap() as f64 - 1e3 * first.seconds).abs() < 200.0, "{first:?}");
        }
    }

    #[test]
    fn a_cancelled_trial_ends_at_its_next_sample_and_keeps_its_result() {
        let options = options();
        let mut flows = [flow(0, Duration::ZERO, ticker(0, u64::MAX))];
        let mut ticks = 0;
        let mut cancel = |event: Event<'_>| {
            if let Event::Tick = event {
                ticks += 1;
                options.cancel.request(2);
            }
        };
        let results = run(&mut flows, &options, &mut cancel).unwrap();
        assert_eq!((&results[0].status, ticks), (&Status::Interrupted, 1));
    }

    #[test]
    fn a_warm_up_runs_once_and_each_run_is_announced_once() {
        let sender = ticker(0, 0);
        let stages = sender.stages.clone();
        let mut flows = [flow(0, POLL_INTERVAL, sender)];
        let mut announced = 0;
        for _ in 0..2 {
            let mut count =
                |event: Event<'_>| announced += u32::from(matches!(event, Event::Started(_)));
            assert_eq!(run(&mut flows, &options(), &mut count).unwrap().len(), 1);
        }
        assert_eq!(
            *stages.lock().unwrap(),
            [StageKind::Warmup, StageKind::Measure, StageKind::Measure]
        );
        assert_eq!(announced, 2);
    }
}
