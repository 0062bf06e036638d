//! A sender, a path and a receiver as arithmetic, on a clock that only trials and sleeps advance.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::limits::FoundLimits;
use super::test::Test;
use super::trials::{Purpose, Trials};
use crate::engine::Engine;
use crate::host::described;
use crate::plan::{
    Limit, Peer, Placement, Procedure, Rate, Route, Stage, TestPlan, Workers, Workload,
};
use crate::runner::{Event, TrialResult};
use crate::workload::endpoint::EndpointReport;
use results::error::{Error, Result};
use results::record::{
    Cost, End, HeldBy, Interval, Latency, Ledger, Metric, MetricName, Note, NoteCode, Refusal, Run,
    Setup, System, Worker,
};

/// Before each trial, as starting and draining take time.
const PAUSE: Duration = Duration::from_millis(100);

/// Trials of a second, to a peer.
pub fn plan(procedure: Procedure, pps: Option<f64>) -> TestPlan {
    let peer = Peer { path: described::path("veth"), workers: Workers::Default };
    TestPlan {
        procedure,
        rate: pps.map_or(Rate::Max, Rate::Pps),
        limit: Limit::time(Duration::from_secs(1)),
        ..TestPlan::new(Workload::UdpStream, Route::Peer(Box::new(peer)))
    }
}

/// A token bucket, in packets.
#[derive(Debug, Clone, Copy)]
pub struct Bucket {
    pps: f64,
    size: f64,
    tokens: f64,
}

impl Bucket {
    pub fn new(pps: f64, size: f64) -> Self {
        Self { pps, size, tokens: size }
    }

    fn pass(&mut self, packets: f64, seconds: f64) -> f64 {
        let tokens = self.tokens + self.pps * seconds;
        self.tokens = (tokens - packets).clamp(0.0, self.size);
        packets.min(tokens)
    }
}

/// Connection tracking, which forgets a flow after 30 s.
#[derive(Default)]
pub struct Tracker {
    pub new_flows: Option<Bucket>,
    pub size: usize,
    /// A firewall drops the flows from this number on.
    pub closed_from: Option<u32>,
    /// When each flow was last seen.
    pub flows: HashMap<u32, Duration>,
}

impl Tracker {
    /// How many of `flows` pass, with one packet each.
    fn pass(&mut self, flows: Range<u32>, now: Duration, seconds: f64) -> f64 {
        self.flows.retain(|_, seen| now - *seen < Duration::from_secs(30));
        let gap = seconds / flows.len() as f64;
        let admit = |flow: &u32| {
            let is_open = self.flows.contains_key(flow);
            let has_token = self.new_flows.as_mut().is_none_or(|bucket| {
                let wanted =
                    if is_open || bucket.tokens + bucket.pps * gap < 1.0 { 0.0 } else { 1.0 };
                bucket.pass(wanted, gap) > 0.0
            });
            let passes = is_open || (has_token && self.flows.len() < self.size);
            passes.then(|| self.flows.insert(*flow, now)).is_some()
        };
        let closed_from = self.closed_from.unwrap_or(u32::MAX);
        flows.filter(|&flow| flow < closed_from).filter(admit).count() as f64
    }
}

pub struct Device {
    /// What each packet and each system call cost an engine, in nanoseconds. `None` if it does not
    /// open.
    pub sender_ns: fn(Engine) -> Option<[f64; 2]>,
    /// The factor on that cost, by the sender's placement and the stage's number.
    pub slowdown: fn(Placement, usize) -> f64,
    pub receiver_pps: f64,
    /// Whether a payload of this length arrives, from the first engine to the second.
    pub arrives: fn(Engine, Engine, usize) -> bool,
    /// The share that is lost at any rate.
    pub loss: f64,
    pub flow_pps: f64,
    pub bits_per_second: f64,
    pub policer: Option<Bucket>,
    /// Its rate, and the packets that its queue holds.
    pub shaper: Option<(f64, f64)>,
    /// From this second of any stage on, only this rate passes.
    pub fall: Option<(usize, f64)>,
    /// The share of a stage for which the sender does not run, by the stage's number.
    pub stalled: fn(usize) -> f64,
    /// How late the receiver reads the last packet, by the stage's number.
    pub late_seconds: fn(usize) -> f64,
    /// Only so many streams get anything through.
    pub admitted_flows: u32,
    pub tracker: Option<Tracker>,
    /// From this stage on, nothing arrives.
    pub stops_at: Option<usize>,
    /// These stages fail.
    pub failing: Option<(Range<usize>, NoteCode)>,
    pub cancelled_after: Option<usize>,
    /// All that ran.
    pub stages: Vec<Stage>,
    pub elapsed: Duration,
    pub epoch: Instant,
    pub open: Option<TestPlan>,
}

impl Device {
    /// Sends a million packets a second with any engine, and loses none.
    pub fn new() -> Self {
        Self {
            sender_ns: |engine| (engine != Engine::XdpZerocopy).then_some([1000.0, 0.0]),
            slowdown: |_, _| 1.0,
            receiver_pps: f64::INFINITY,
            arrives: |_, _, _| true,
            loss: 0.0,
            flow_pps: f64::INFINITY,
            bits_per_second: f64::INFINITY,
            policer: None,
            shaper: None,
            fall: None,
            stalled: |_| 0.0,
            late_seconds: |_| 0.0,
            admitted_flows: u32::MAX,
            tracker: None,
            stops_at: None,
            failing: None,
            cancelled_after: None,
            stages: Vec::new(),
            elapsed: Duration::ZERO,
            epoch: Instant::now(),
            open: None,
        }
    }

    pub fn test(&mut self, plan: &TestPlan) -> Run {
        Test::new(plan, false).run(false, &mut FoundLimits::new(), self).unwrap().remove(0)
    }

    /// `auto` finds no zero-copy.
    fn report(named: Option<Engine>) -> EndpointReport {
        let engine = named.unwrap_or(Engine::XdpCopy);
        let refusal = Refusal { engine: Engine::XdpZerocopy.to_string(), reason: String::new() };
        let refused = Vec::from_iter(named.is_none().then_some(refusal));
        let setup = Some(Setup { refused, segmented: Some(true), ..Setup::default() });
        let end = End { engine: Some(engine.to_string()), setup, ..End::default() };
        EndpointReport { engine: Some(engine), end, ..EndpointReport::default() }
    }

    /// The packets that leave the path, and how long after the last was sent they do.
    fn carry(&mut self, plan: &TestPlan, sent: f64, seconds: f64) -> (f64, f64) {
        let flows = f64::from(plan.streams.unwrap_or(1));
        let most_pps = (flows * self.flow_pps).min(self.bits_per_second / 8.0 / plan.frame_bytes());
        let admitted = (f64::from(self.admitted_flows) / flows).min(1.0);
        let passed = (sent * admitted * (1.0 - self.loss)).min(most_pps * seconds);
        let passed = self.policer.as_mut().map_or(passed, |bucket| bucket.pass(passed, seconds));
        let Some((pps, queue)) = self.shaper else { return (passed.floor(), 0.0) };
        let passed = passed.min(pps * seconds + queue).floor();
        (passed, (passed / pps - seconds).max(0.0))
    }
}

impl Trials for Device {
    fn open(&mut self, plan: &TestPlan, _: Purpose) -> Result<()> {
        if [plan.io.engine, plan.rx_engine]
            .into_iter()
            .flatten()
            .any(|engine| (self.sender_ns)(engine).is_none())
        {
            return Err(Error::new("this host lacks the engine"));
        }
        self.open = Some(plan.clone());
        Ok(())
    }

    fn measure(&mut self) -> Result<Vec<TrialResult>> {
        let stage = self.open.as_ref().unwrap().stage();
        Ok(vec![self.attempt(&stage)?])
    }

    fn attempt(&mut self, stage: &Stage) -> Result<TrialResult> {
        self.sleep(PAUSE);
        let (plan, started) = (self.open.clone().unwrap(), self.now());
        let [mut sender, mut receiver] = [plan.io.engine, plan.rx_engine].map(Self::report);
        let engines = [&sender, &receiver].map(|report| report.engine.unwrap());
        let (batch, placement) = (plan.io.options.batch.unwrap_or(64), plan.io.placement);
        sender.end.setup.get_or_insert_default().batch = Some(batch);
        sender.end.workers = vec![Worker { cpu: placement as usize, ..Worker::default() }];
        let calls = 1.0 / f64::from(batch);
        let [packet_ns, call_ns] = (self.sender_ns)(engines[0]).unwrap();
        let ns = (packet_ns + calls * call_ns) * (self.slowdown)(placement, self.stages.len());
        let pps = stage.rate.unwrap_or(f64::INFINITY).min(1e9 / ns);
        let by_count = stage.limit.count.map_or(f64::INFINITY, |count| count as f64 / pps);
        let stalled = (self.stalled)(self.stages.len());
        let by_count = by_count / (1.0 - stalled);
        let seconds = stage.limit.time.map_or(by_count, |time| time.as_secs_f64().min(by_count));
        let seconds =
            stage.max_stall.map_or(seconds, |most| seconds.min(most.as_secs_f64() / stalled));
        let running = seconds * (1.0 - stalled);
        let sent = (pps * running).round();

        let arrives = (self.arrives)(engines[0], engines[1], plan.longest_payload())
            && self.stops_at.is_none_or(|stage| self.stages.len() < stage);
        let tracked = match self.tracker.as_mut().filter(|_| plan.opens_flows()) {
            Some(tracker) => tracker.pass(
                stage.first_number..stage.first_number + sent as u32,
                self.elapsed,
                running,
            ),
            None => sent,
        };
        let (arrived, delay) = self.carry(&plan, if arrives { tracked } else { 0.0 }, running);
        let received = arrived.min((self.receiver_pps * seconds).floor());
        let intervals = (0..seconds as usize).map(|second| {
            let most =
                self.fall.filter(|(from, _)| second >= *from).map_or(f64::MAX, |fall| fall.1);
            Interval {
                start_seconds: second as f64,
                seconds: 1.0,
                sent: Some(pps as u64),
                received: Some((received / seconds).min(most) as u64),
                ..Interval::default()
            }
        });
        let intervals = intervals.collect();

        sender.end.packets = Some(sent as u64);
        sender.end.dropped = Some(0);
        let by_cpu = (stage.rate != Some(pps)).then_some(HeldBy::Cpu);
        sender.end.held_by = (stalled > 0.0).then_some(HeldBy::Stalls).or(by_cpu);
        sender.end.stalled_seconds = Some(seconds - running);
        sender.end.cost = Some(Cost {
            total_ns_per_packet: Some(ns),
            syscalls_per_packet: Some(calls),
            ..Cost::default()
        });
        sender.end.set_seconds(seconds);
        sender.failure = self.failing.clone().and_then(|(stages, code)| {
            stages.contains(&self.stages.len()).then(|| Note::new(code, "as scripted"))
        });
        receiver.end.packets = Some(received as u64);
        receiver.end.lost = Some((sent - received) as u64);
        let late_seconds = (self.late_seconds)(self.stages.len());
        let delay = delay + late_seconds;
        receiver.end.late_seconds = Some(late_seconds);
        receiver.end.set_seconds(seconds + delay);
        // A microsecond for each stage so far, which tells the trials apart.
        let latency_ns = 1000 * self.stages.len() as u64;
        receiver.latency =
            Some(Latency { mean_ns: Some(latency_ns), p50_ns: latency_ns, ..Latency::default() });
        let metric = receiver.end.pps.map(|pps| Metric::higher(MetricName::ReceivedPps, pps));
        let ledger = Ledger {
            offered: sent as u64,
            received: received as u64,
            receiver_ring: (arrived - received) as u64,
            unaccounted: (sent - arrived) as i64,
            ..Ledger::default()
        };

        self.stages.push(*stage);
        self.elapsed += Duration::from_secs_f64(seconds + delay);
        let record = Run { parameters: plan.parameters(), ..Run::default() };
        let result = TrialResult::new(record, *stage, started, Some(sender), Some(receiver));
        let answered_streams =
            plan.streams.map(|all| Vec::from_iter(0..all.min(self.admitted_flows) as u16));
        Ok(TrialResult { metric, ledger: Some(ledger), intervals, answered_streams, ..result })
    }

    fn systems(&self) -> &[System] {
        &[]
    }

    fn now(&self) -> Instant {
        self.epoch + self.elapsed
    }

    fn sleep(&mut self, time: Duration) {
        let of_tracker = self.tracker.iter_mut().flat_map(|tracker| &mut tracker.new_flows);
        for bucket in self.policer.iter_mut().chain(of_tracker) {
            bucket.pass(0.0, time.as_secs_f64());
        }
        self.elapsed += time;
    }

    fn is_cancelled(&self) -> bool {
        self.cancelled_after.is_some_and(|stages| self.stages.len() >= stages)
    }

    fn show(&mut self, _: Event<'_>) {}
}
