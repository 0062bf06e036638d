//! Finds the most packets or bits per second that reach a peer, and what sets that limit.
//!
//! Floods give the rate. A limit outside our own ends must then repeat, and must lose far less just
//! below that rate. A trial just above it names the cause, since a flood also overloads whatever
//! lies before the true limit.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::trials::{Purpose, Stop, Trials, generalise};
use crate::plan::{Fastest, Limit, Payload, Procedure, Rate, Route, TestPlan, Workers};
use crate::runner::{Event, TrialResult};
use results::analysis::cause::{self, Cap, Cause, Evidence, Finding, limited_by};
use results::analysis::limits::{self, Flood, median};
use results::error::Error;
use results::framing;
use results::record::{
    FoundLimit, HeldBy, LimitKind, Metric, MetricName, NoteCode, Status, Sustained, Trial,
};
use results::stats;

/// The latest of each kind. Later tests build on the earlier ones.
pub type FoundLimits = HashMap<LimitKind, FoundLimit>;

/// Enough for RSS to fill every queue of a large instance.
const HOST_FLOWS: u32 = 128;
/// The host's flows are raised to this many times what a limit per flow lets through.
const FLOW_HEADROOM: f64 = 2.0;
const MAX_FLOWS: u32 = 8192;
const USUAL_MTU: usize = 1500;
/// The least time for the longest trial, with which the shortest still gives a rate.
pub const MIN_TIME: Duration = Duration::from_millis(300);
/// The pairs of a short and a long flood.
const PAIRS: usize = 3;
const SHORT_SHARE: f64 = 1.0 / 3.0;
/// The loads of the last two trials, as shares of the rate that was found.
const ABOVE: f64 = 1.3;
const BELOW: f64 = 0.8;
/// Another configuration must deliver this much more to be taken.
const BETTER: f64 = 1.1;
/// Short, so that a token bucket has little time to fill between trials.
const DRAIN: Duration = Duration::from_millis(50);
/// For the progress bar.
const USUAL_TRIALS: usize = 2 * PAIRS + 3;

/// One plan for each limit. `base` has the route, the ceiling and the longest trial's time.
pub fn plans(base: &TestPlan, length: Option<u16>, sustain: Option<Duration>) -> Vec<TestPlan> {
    let longest = length.map_or_else(|| largest_payload(base, USUAL_MTU), Payload::Bytes);
    let plan = |kind: LimitKind| {
        let mut plan = TestPlan {
            fastest: Fastest { sender: true, receiver: true },
            payload: if kind.counts_bits() { longest } else { Payload::SHORTEST },
            streams: Some(if kind.is_of_one_flow() { 1 } else { HOST_FLOWS }),
            drain: base.drain.min(DRAIN),
            is_portable: true,
            ..base.clone()
        };
        plan.io.workers = match &base.io.workers {
            Workers::Cpus(cpus) if kind.is_of_one_flow() => Workers::Cpus(cpus[..1].to_vec()),
            _ if kind.is_of_one_flow() => Workers::Count(1),
            Workers::Default => Workers::All,
            named => named.clone(),
        };
        if let Route::Peer(peer) = &mut plan.route
            && peer.workers == Workers::Default
        {
            peer.workers = Workers::All;
        }
        TestPlan { procedure: Procedure::Limit(kind), ..plan }
    };
    // One flow comes first, as its limit decides how many the host needs.
    let kinds = [
        LimitKind::FlowPps,
        LimitKind::Pps,
        LimitKind::FlowBitsPerSecond,
        LimitKind::BitsPerSecond,
    ];
    let held =
        sustain.map(|time| TestPlan { limit: Limit::time(time), ..plan(LimitKind::Sustained) });
    kinds.into_iter().map(plan).chain(held).collect()
}

fn largest_payload(plan: &TestPlan, most_mtu: usize) -> Payload {
    let mtu = plan.route.path().map_or(USUAL_MTU, |path| path.mtu());
    let length = mtu.min(most_mtu).saturating_sub(framing::header_len(plan.route.destination()));
    Payload::Bytes(length as u16)
}

/// `plan` has its engines chosen. The result has the ends of a typical flood.
pub(super) fn run(
    kind: &LimitKind,
    plan: &TestPlan,
    found: &mut FoundLimits,
    trials: &mut dyn Trials,
) -> Result<TrialResult, Stop> {
    if *kind == LimitKind::Sustained {
        return sustain(plan, found, trials);
    }
    let mut finder = Finder { kind, trials, counts: Vec::new(), last_end: None };
    let of_flow =
        if kind.counts_bits() { LimitKind::FlowBitsPerSecond } else { LimitKind::FlowPps };
    let best = finder.best_configuration(plan, found.get(&of_flow))?;
    let (mut result, limit) = finder.measure(&best)?;
    let name =
        if kind.counts_bits() { MetricName::FrameBitsPerSecond } else { MetricName::ReceivedPps };
    result.metric = Some(Metric::higher(name, limit.value));
    result.intervals.clear();
    generalise(&mut result);
    result.record.notes.retain(|note| note.code != NoteCode::Unsteady);
    result.record.limit = Some(limit.clone());
    found.insert(kind.clone(), limit);
    Ok(result)
}

struct Finder<'a> {
    kind: &'a LimitKind,
    trials: &'a mut dyn Trials,
    counts: Vec<Trial>,
    /// When the last trial stopped sending.
    last_end: Option<Instant>,
}

impl Finder<'_> {
    /// `share` is of the longest trial's time. Without `pps`, it floods up to the ceiling.
    fn trial(
        &mut self,
        plan: &TestPlan,
        share: f64,
        pps: Option<f64>,
    ) -> Result<(TrialResult, Trial), Stop> {
        let done = self.counts.len();
        let what = self.kind.to_string().replace('_', " ");
        self.trials.show(Event::Step { done, total: USUAL_TRIALS.max(done + 1), what: &what });
        let mut stage = plan.stage();
        stage.rate = [pps, stage.rate].into_iter().flatten().reduce(f64::min);
        stage.limit.time = stage.limit.time.map(|time| time.mul_f64(share));
        let (result, trial) = self.trials.count(&stage)?;
        self.counts.push(trial);
        self.last_end = Duration::try_from_secs_f64(trial.seconds)
            .ok()
            .and_then(|time| result.started.checked_add(time));
        Ok((result, trial))
    }

    /// What a short flood delivers, in the limit's unit.
    fn probe(&mut self, plan: &TestPlan) -> Result<f64, Stop> {
        self.trials.open(plan, Purpose::Probe)?;
        // The first takes a token bucket's burst, which would favour whichever plan came first.
        self.trial(plan, SHORT_SHARE / 2.0, None)?;
        let (_, trial) = self.trial(plan, SHORT_SHARE / 2.0, None)?;
        Ok(trial.received_pps * self.unit(plan))
    }

    fn unit(&self, plan: &TestPlan) -> f64 {
        if self.kind.counts_bits() { 8.0 * plan.frame_bytes() } else { 1.0 }
    }

    /// Varies the size, the workers and the flows, and keeps each change that helps.
    fn best_configuration(
        &mut self,
        plan: &TestPlan,
        of_flow: Option<&FoundLimit>,
    ) -> Result<TestPlan, Stop> {
        let mut best = plan.clone();
        let mut most = self.probe(&best)?;

        let jumbo = largest_payload(plan, u16::MAX.into());
        let has_jumbo = self.kind.counts_bits()
            && plan.payload == largest_payload(plan, USUAL_MTU)
            && jumbo != plan.payload;
        type Change<'a> = &'a dyn Fn(&mut TestPlan);
        let changes: [(bool, Change); 2] = [
            (has_jumbo, &|plan| plan.payload = jumbo),
            (plan.io.workers == Workers::All, &|plan| plan.io.workers = Workers::Count(1)),
        ];
        for (_, change) in changes.into_iter().filter(|&(applies, _)| applies) {
            let mut changed = best.clone();
            change(&mut changed);
            match self.probe(&changed) {
                Ok(value) if value > BETTER * most => (best, most) = (changed, value),
                Err(stop) if stop.is_interrupt() => return Err(stop),
                // An engine or a path may refuse jumbo frames.
                _ => {}
            }
        }

        let Some(of_flow) = of_flow.filter(|limit| !limit.lower_bound) else { return Ok(best) };
        let each = of_flow.value * (best.frame_bytes() / f64::from(of_flow.frame_bytes)).min(1.0);
        while let Some(flows) = best.streams.filter(|&flows| (2..MAX_FLOWS).contains(&flows))
            && each * f64::from(flows) < FLOW_HEADROOM * most
        {
            best.streams = Some(4 * flows);
            most = self.probe(&best)?;
        }
        Ok(best)
    }

    fn measure(&mut self, plan: &TestPlan) -> Result<(TrialResult, FoundLimit), Stop> {
        self.trials.open(plan, Purpose::Measurement)?;
        let mut floods = Vec::new();
        let mut long = Vec::new();
        for share in [SHORT_SHARE, 1.0].repeat(PAIRS) {
            let last_end = self.last_end;
            let (result, trial) = self.trial(plan, share, None)?;
            let pause_seconds =
                last_end.map_or(f64::MAX, |end| (result.started - end).as_secs_f64());
            floods.push(Flood {
                received: trial.received as f64,
                seconds: trial.seconds,
                pause_seconds,
            });
            long.extend((share == 1.0).then_some((result, trial.received_pps)));
        }
        let mut estimates = Vec::from_iter(long.iter().map(|&(_, pps)| pps));
        let (mut result, delivered) =
            stats::median_by(long, |&(_, pps)| pps).ok_or(Stop::Interrupted)?;
        if delivered == 0.0 {
            result.status = Status::Failed;
            return Err(Stop::CutShort(result.into()));
        }

        let evidence = result.evidence(self.trials.systems());
        let mut finding = limited_by(&evidence);
        if finding.cause.is_cap() || finding.cause == Cause::PathLoss {
            let rates = limits::without_burst(&floods);
            let cap;
            (cap, finding) = self.test_cap(plan, evidence, &rates)?;
            if !matches!(cap, Cap::LosesAtAnyRate(_)) {
                estimates = rates;
            }
        }
        if finding.cause == Cause::ReceiverCpu {
            // A flood can leave a receiver less time than a load that it nearly keeps up with.
            let (_, gentle) = self.trial(plan, 1.0, Some(ABOVE * median(&estimates)))?;
            if gentle.received_pps > BETTER * median(&estimates) {
                estimates = vec![gentle.received_pps];
            }
        }
        let limit = FoundLimit {
            value: median(&estimates) * self.unit(plan),
            lower_bound: !finding.cause.is_cap(),
            limited_by: finding.cause.bottleneck(),
            evidence: finding.evidence,
            same_as: None,
            frame_bytes: plan.frame_bytes() as u32,
            flows: plan.streams.unwrap_or(1),
            estimates,
            trials: std::mem::take(&mut self.counts),
        };
        Ok((result, limit))
    }

    /// Tests what a flood suggests: that a NIC or the path lets no more than `rates` through.
    fn test_cap(
        &mut self,
        plan: &TestPlan,
        flood: Evidence,
        rates: &[f64],
    ) -> Result<(Cap, Finding), Stop> {
        let judge = |cap, evidence| (cap, limited_by(&Evidence { cap, ..evidence }));
        if !limits::is_steady(rates) {
            return Ok(judge(Cap::Unsteady, flood));
        }
        let (above, _) = self.trial(plan, 1.0, Some(ABOVE * median(rates)))?;
        let (below, _) = self.trial(plan, SHORT_SHARE, Some(BELOW * median(rates)))?;
        let flood_loss = flood.loss.unwrap_or(0.0);
        let low_loss = below.evidence(&[]).loss.unwrap_or(0.0);
        if flood_loss > cause::PATH_SHARE && low_loss > flood_loss / 2.0 {
            return Ok(judge(Cap::LosesAtAnyRate(low_loss), flood));
        }
        let of_above = judge(Cap::Confirmed, above.evidence(self.trials.systems()));
        Ok(if of_above.1.cause.is_cap() { of_above } else { judge(Cap::Confirmed, flood) })
    }
}

/// Offers more than the peak for the plan's time, in frames that reach both of the host's limits.
fn sustain(
    plan: &TestPlan,
    found: &FoundLimits,
    trials: &mut dyn Trials,
) -> Result<TrialResult, Stop> {
    // Whatever one flow delivered, the host has delivered too.
    let peak = |host: LimitKind, flow: LimitKind| {
        let host = found.get(&host)?;
        Some(
            found
                .get(&flow)
                .filter(|flow| host.lower_bound && flow.value > host.value)
                .unwrap_or(host),
        )
    };
    let packets = peak(LimitKind::Pps, LimitKind::FlowPps);
    let bits = peak(LimitKind::BitsPerSecond, LimitKind::FlowBitsPerSecond);
    let (packets, bits) = packets.zip(bits).ok_or_else(|| {
        Error::new("there is no peak to sustain, as the host's limits were not found")
    })?;
    let frame = ((bits.value / 8.0 / packets.value) as u32).min(bits.frame_bytes);
    let mut plan = TestPlan {
        payload: plan.payload_of_frame(frame).unwrap_or(Payload::SHORTEST),
        streams: Some(packets.flows.max(bits.flows)),
        ..plan.clone()
    };
    let frame_bits = 8.0 * plan.frame_bytes();
    let load = ABOVE * packets.value.min(bits.value / frame_bits);
    plan.rate = Rate::Pps(plan.per_second().map_or(load, |ceiling| ceiling.min(load)));

    trials.open(&plan, Purpose::Measurement)?;
    let mut result = trials.measure()?.swap_remove(0);
    let [sender, receiver] = result.ends();
    let Some((pps, seconds)) = receiver.and_then(|end| end.pps.zip(end.seconds)) else {
        return Ok(result);
    };
    // A sender that slows down by itself delivers less too.
    let is_held_back =
        sender.is_some_and(|end| matches!(end.held_by, Some(HeldBy::Device | HeldBy::Drops)));
    let fall = limits::fall(&result.intervals).filter(|fall| fall.has_more_loss || is_held_back);
    let pps = fall.map_or(pps, |fall| fall.before_pps);
    generalise(&mut result);
    result.record.notes.retain(|note| fall.is_none() || note.code != NoteCode::Unsteady);
    result.record.sustained = Some(Sustained {
        seconds,
        frame_bytes: plan.frame_bytes() as u32,
        pps,
        bits_per_second: pps * frame_bits,
        ran_out_seconds: fall.map(|fall| fall.seconds),
        after_pps: fall.map(|fall| fall.after_pps),
        after_bits_per_second: fall.map(|fall| fall.after_pps * frame_bits),
    });
    Ok(result)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::procedure::scripted::{Bucket, Device, plan};
    use crate::procedure::test::Test;
    use results::record::Run;

    fn run_all(device: &mut Device, ceiling: Option<f64>, sustain: Option<u64>) -> Vec<Run> {
        let base = TestPlan {
            limit: Limit::time(Duration::from_secs(3)),
            ..plan(Procedure::Single, ceiling)
        };
        let mut found = FoundLimits::new();
        let run = |plan| Test::new(plan, false).run(false, &mut found, device).unwrap();
        plans(&base, None, sustain.map(Duration::from_secs)).iter().flat_map(run).collect()
    }

    /// One flow's packets, the host's, and the same for bits, to three digits.
    fn find(mut device: Device, ceiling: Option<f64>) -> Vec<String> {
        let describe = |run: Run| {
            let limit = run.limit.unwrap();
            format!(
                "{}{:.2e} {}",
                if limit.lower_bound { "≥" } else { "" },
                limit.value,
                limit.limited_by
            )
        };
        run_all(&mut device, ceiling, None).into_iter().map(describe).collect()
    }

    #[test]
    fn each_of_three_limits_at_once_is_found_and_named() {
        let policer = Some(Bucket::new(30e3, 0.0));
        let device = Device { flow_pps: 5e3, policer, bits_per_second: 150e6, ..Device::new() };
        assert_eq!(
            find(device, None),
            ["5.00e3 policer", "3.00e4 policer", "6.07e7 policer", "1.50e8 policer"]
        );
    }

    #[test]
    fn a_buckets_burst_and_a_shapers_queue_are_no_part_of_the_rate() {
        for size in [500.0, 5000.0, 30_000.0] {
            let device = Device { policer: Some(Bucket::new(20e3, size)), ..Device::new() };
            assert_eq!(find(device, None)[..2], ["2.00e4 policer"; 2], "{size}");
        }
        let device = Device { shaper: Some((20e3, 600.0)), ..Device::new() };
        assert_eq!(find(device, None)[..2], ["2.00e4 shaper"; 2]);
    }

    #[test]
    fn a_low_limit_for_each_flow_is_not_taken_for_the_hosts() {
        let policer = Some(Bucket::new(100e3, 0.0));
        let runs = run_all(&mut Device { flow_pps: 100.0, policer, ..Device::new() }, None, None);
        let host = runs[1].limit.as_ref().unwrap();
        assert_eq!((host.value.round(), host.flows), (100e3, 2048));
    }

    #[test]
    fn our_own_ends_and_the_ceiling_give_lower_bounds() {
        assert_eq!(find(Device::new(), None)[1], "≥1.00e6 sender-cpu");
        assert_eq!(find(Device::new(), Some(5e4))[1], "≥5.00e4 ceiling");
        assert_eq!(
            find(Device { receiver_pps: 3e5, ..Device::new() }, None)[1],
            "≥3.00e5 receiver-cpu"
        );
    }

    #[test]
    fn loss_at_any_rate_is_no_limit() {
        assert_eq!(find(Device { loss: 0.1, ..Device::new() }, None)[1], "≥9.00e5 sender-cpu");
        assert_eq!(find(Device { loss: 0.02, ..Device::new() }, Some(1e3))[1], "≥9.80e2 ceiling");
    }

    #[test]
    fn an_allowance_that_runs_out_is_timed() {
        let sustained = |fall| {
            let mut device =
                Device { policer: Some(Bucket::new(20e3, 0.0)), fall, ..Device::new() };
            let held = run_all(&mut device, None, Some(16)).remove(4).sustained.unwrap();
            assert_eq!(device.stages.last().unwrap().rate.map(f64::round), Some(26e3));
            (held.pps.round(), held.ran_out_seconds, held.after_pps)
        };
        assert_eq!(sustained(Some((8, 5e3))), (20e3, Some(8.0), Some(5e3)));
        assert_eq!(sustained(None), (20e3, None, None));
    }

    #[test]
    fn a_limit_that_is_cut_short_has_no_figure() {
        let plans = plans(&plan(Procedure::Single, None), None, None);
        let mut whole = Device::new();
        whole.test(&plans[0]);
        let last = whole.stages.len() - 1;
        let mut device =
            Device { failing: Some((last..last + 1, NoteCode::EndLost)), ..Device::new() };
        let run = device.test(&plans[0]);
        assert_eq!((&run.status, run.value(), &run.limit), (&Status::Failed, None, &None));
    }
}
