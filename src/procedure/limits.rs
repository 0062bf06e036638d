//! Finds the most packets or bits per second that reach a peer, and what sets that limit.
//!
//! Floods give the rate. A limit outside our own ends must then repeat, and must lose far less just
//! below that rate. A trial just above it names the cause, since a flood also overloads whatever
//! lies before the true limit.

use std::collections::HashMap;
use std::time::Duration;

use itertools::Itertools;

use super::floods::{Flooded, Floods};
use super::trials::{Purpose, Stop, Trials, generalise};
use crate::plan::{
    Direction, Fastest, MAX_RETURN_STREAMS, Payload, Procedure, Route, Stage, TestPlan, Workers,
};
use crate::runner::TrialResult;
use results::analysis::cause::{self, Cap, Cause, Evidence, Finding, limited_by};
use results::analysis::limits::{self, Flood, median};
use results::framing;
use results::record::{FoundLimit, LimitKind, Metric, MetricName, NoteCode, Status};
use results::stats;

/// The latest of each kind in each direction. Later tests build on the earlier ones.
pub type FoundLimits = HashMap<(LimitKind, Direction), FoundLimit>;

/// One flow comes first, as its limit decides how many the host needs.
pub const KINDS: [LimitKind; 4] =
    [LimitKind::FlowPps, LimitKind::Pps, LimitKind::FlowBitsPerSecond, LimitKind::BitsPerSecond];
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
pub(super) const ABOVE: f64 = 1.3;
const BELOW: f64 = 0.8;
/// Another configuration must deliver this much more to be taken.
const BETTER: f64 = 1.1;
/// Short, so that a token bucket has little time to fill between trials.
const DRAIN: Duration = Duration::from_millis(50);
/// Trials that stalls spoiled are repeated for this many times the longest trial's time.
const SPARE_TIME: f64 = 7.0;
/// They are shortened too, but the longest to no less than this, or a bucket would be most of them.
const SHORTENED_SECONDS: f64 = 1.0;
/// A flood with more stalls than this fits nearly any rate.
const MAX_STALLED_SHARE: f64 = 0.25;
/// The trials above a cap in which two must agree on its kind.
const MAX_ABOVE: usize = 4;
/// A cap delivers the same, to this share, however far it is exceeded.
const FLAT_SHARE: f64 = 0.1;
/// Less loss than this may be random. A lower rate then has to lose under half of so many packets,
/// which chance does once in 500.
const SLIGHT_LOSS: f64 = 0.2;
const TELLING_LOSSES: f64 = 30.0;
/// For the progress bar.
const USUAL_TRIALS: usize = 2 * PAIRS + 3;

/// `base` has the route, the direction, the ceiling and the longest trial's time. `length` is for
/// the limits in bits.
pub fn plan(kind: &LimitKind, base: &TestPlan, length: Option<u16>) -> TestPlan {
    let longest = length.map_or_else(|| largest_payload(base, USUAL_MTU), Payload::Bytes);
    let mut plan = TestPlan {
        procedure: Procedure::Limit(kind.clone()),
        fastest: Fastest { sender: true, receiver: true },
        payload: if kind.counts_bits() { longest } else { Payload::SHORTEST },
        streams: Some(if kind.is_of_one_flow() { 1 } else { HOST_FLOWS }),
        drain: base.drain.min(DRAIN),
        is_portable: true,
        ..base.clone()
    };
    let all_by_default = |workers: &mut Workers| {
        if *workers == Workers::Default {
            *workers = Workers::All;
        }
    };
    all_by_default(&mut plan.io.workers);
    if let Route::Peer(peer) = &mut plan.route {
        all_by_default(&mut peer.workers);
    }
    if kind.is_of_one_flow() {
        // Between two ports, the second half of a list receives.
        let listed = if matches!(base.route, Route::TwoPorts(_)) { 2 } else { 1 };
        match senders(&mut plan) {
            Workers::Cpus(cpus) => {
                *cpus = cpus.iter().step_by(cpus.len().div_ceil(listed)).copied().collect();
            }
            workers => *workers = Workers::Count(1),
        }
    }
    plan
}

fn senders(plan: &mut TestPlan) -> &mut Workers {
    match &mut plan.route {
        Route::Peer(peer) if plan.direction == Direction::Reverse => &mut peer.workers,
        _ => &mut plan.io.workers,
    }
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
    let floods = Floods::new(trials, kind.to_string().replace('_', " "), USUAL_TRIALS);
    let mut finder = Finder {
        kind,
        floods,
        spare: SPARE_TIME,
        was_stalled: false,
        unqueued: 0,
        flows_tried: None,
        discarded: Vec::new(),
    };
    let of_flow =
        if kind.counts_bits() { LimitKind::FlowBitsPerSecond } else { LimitKind::FlowPps };
    let best = finder.best_configuration(plan, found.get(&(of_flow, plan.direction)))?;
    let (mut result, limit) = finder.measure(&best)?;
    let name =
        if kind.counts_bits() { MetricName::FrameBitsPerSecond } else { MetricName::ReceivedPps };
    record(&mut result, name, limit.clone());
    found.insert((kind.clone(), plan.direction), limit);
    Ok(result)
}

/// Makes one trial's result that of `limit`.
pub(super) fn record(result: &mut TrialResult, name: MetricName, limit: FoundLimit) {
    result.metric = Some(Metric::higher(name, limit.value));
    result.intervals.clear();
    generalise(result);
    result.record.notes.retain(|note| note.code != NoteCode::Unsteady);
    result.record.limit = Some(limit);
}

struct Finder<'a> {
    kind: &'a LimitKind,
    floods: Floods<'a>,
    /// What is left of [`SPARE_TIME`].
    spare: f64,
    /// Whether the sender's stalls have spoiled a trial.
    was_stalled: bool,
    /// The floods that kept the path full and met no queue.
    unqueued: usize,
    /// If only some got anything through.
    flows_tried: Option<u32>,
    /// The floods that were repeated, since the last that counts.
    discarded: Vec<Flood>,
}

/// `share` is of the longest trial's time. Without `pps`, it floods up to the ceiling.
fn stage(plan: &TestPlan, share: f64, pps: Option<f64>) -> Stage {
    let mut stage = plan.stage();
    stage.rate = [pps, stage.rate].into_iter().flatten().reduce(f64::min);
    stage.limit.time = stage.limit.time.map(|time| time.mul_f64(share));
    stage
}

/// Whether stalls of very different lengths left the rates the same, as a queue on the path does.
fn is_unmoved_by(stalls: &[f64], rates: &[f64]) -> bool {
    let [stalls, rates] =
        [stalls, rates].map(|all| stats::range(all.iter().copied()).unwrap_or_default());
    stalls.1 - stalls.0 > FLAT_SHARE && rates.0 > (1.0 - cause::TOLERANCE) * rates.1
}

/// Whether one rate explains most floods, each of which has lost no more of it than its stalls.
fn could_be_steady(stalls: &[f64], rates: &[f64]) -> bool {
    let explains = |pps: f64| {
        let fits = |&(&stalled, &rate): &(&f64, &f64)| {
            let delivered = (1.0 - stalled - cause::TOLERANCE)..=(1.0 + cause::TOLERANCE);
            stalled < MAX_STALLED_SHARE && delivered.contains(&(rate / pps))
        };
        stalls.iter().zip(rates).filter(fits).count() + 1 >= rates.len()
    };
    rates.iter().copied().any(explains)
}

impl Finder<'_> {
    fn trial(&mut self, plan: &TestPlan, share: f64, pps: Option<f64>) -> Result<Flooded, Stop> {
        self.floods.run(&stage(plan, share, pps))
    }

    /// As [`Self::trial`], and again while a stall spoils it and there is time. Once the sender was
    /// stalled, each ends at its first stalls, so that the next finds the start of a quiet spell.
    fn undisturbed(
        &mut self,
        plan: &TestPlan,
        share: f64,
        pps: Option<f64>,
    ) -> Result<Flooded, Stop> {
        loop {
            let share = share * self.scale(plan);
            let stage = stage(plan, share, pps);
            let time = stage.limit.time.unwrap_or(MIN_TIME);
            let max_stall =
                (self.was_stalled && self.spare > 0.0).then(|| time.mul_f64(cause::TOLERANCE));
            let flooded = self.floods.run(&Stage { max_stall, ..stage })?;
            let done = flooded.trial.seconds / time.as_secs_f64();
            let was_cut = max_stall.is_some() && done < 1.0 - cause::TOLERANCE;
            let was_stalled = was_cut || flooded.result.was_stalled();
            let was_late = flooded.result.late_seconds() > cause::TOLERANCE * flooded.trial.seconds;
            if !was_cut && (self.spare <= 0.0 || !(was_stalled || was_late)) {
                return Ok(flooded);
            }
            self.discarded.push(Flood { is_discarded: true, ..flooded.flood });
            let spent = (flooded.trial.seconds + DRAIN.as_secs_f64()) / time.as_secs_f64();
            self.spare -= spent * share;
            self.was_stalled |= was_stalled;
        }
    }

    /// Trials get shorter once the sender was stalled, as those fit between the spells of other work.
    fn scale(&self, plan: &TestPlan) -> f64 {
        let longest = plan.limit.time.unwrap_or(MIN_TIME).as_secs_f64();
        if self.was_stalled { (SHORTENED_SECONDS / longest).clamp(SHORT_SHARE, 1.0) } else { 1.0 }
    }

    /// What a short flood delivers, in the limit's unit. The flows that get nothing through are
    /// taken out of `plan`, as they would look like loss at any rate.
    fn probe(&mut self, plan: &mut TestPlan) -> Result<f64, Stop> {
        self.floods.trials.open(plan, Purpose::Probe)?;
        // The first takes a token bucket's burst, which would favour whichever plan came first.
        let Flooded { result, .. } = self.trial(plan, SHORT_SHARE / 2.0, None)?;
        let is_part = |answered: &Vec<u16>| {
            !answered.is_empty() && Some(answered.len() as u32) < plan.streams
        };
        if let Some(answered) =
            result.answered_streams.filter(is_part).filter(|_| plan.only_streams.is_none())
        {
            self.flows_tried = plan.streams.replace(answered.len() as u32);
            plan.only_streams = Some(answered);
            return self.probe(plan);
        }
        Ok(self.trial(plan, SHORT_SHARE / 2.0, None)?.trial.received_pps * self.unit(plan))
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
        let mut most = self.probe(&mut best)?;

        let jumbo = largest_payload(plan, u16::MAX.into());
        let has_jumbo = self.kind.counts_bits()
            && plan.payload == largest_payload(plan, USUAL_MTU)
            && jumbo != plan.payload;
        type Change<'a> = &'a dyn Fn(&mut TestPlan);
        let changes: [(bool, Change); 2] = [
            (has_jumbo, &|plan| plan.payload = jumbo),
            (*senders(&mut best) == Workers::All, &|plan| *senders(plan) = Workers::Count(1)),
        ];
        for (_, change) in changes.into_iter().filter(|&(applies, _)| applies) {
            let mut changed = best.clone();
            change(&mut changed);
            match self.probe(&mut changed) {
                Ok(value) if value > BETTER * most => (best, most) = (changed, value),
                Err(stop) if stop.is_interrupt() => return Err(stop),
                // An engine or a path may refuse jumbo frames.
                _ => {}
            }
        }

        let Some(of_flow) = of_flow.filter(|limit| limit.is_cap()) else { return Ok(best) };
        let each = of_flow.value * (best.frame_bytes() / f64::from(of_flow.frame_bytes)).min(1.0);
        let most_flows =
            if plan.direction == Direction::Reverse { MAX_RETURN_STREAMS } else { MAX_FLOWS };
        while let Some(flows) = best.streams.filter(|&flows| (2..most_flows).contains(&flows))
            && self.flows_tried.is_none()
            && each * f64::from(flows) < FLOW_HEADROOM * most
        {
            best.streams = Some(4 * flows);
            most = self.probe(&mut best)?;
        }
        Ok(best)
    }

    fn measure(&mut self, plan: &TestPlan) -> Result<(TrialResult, FoundLimit), Stop> {
        self.floods.trials.open(plan, Purpose::Measurement)?;
        let (mut floods, mut long, mut stalls) = (Vec::new(), Vec::new(), Vec::new());
        for share in [SHORT_SHARE, 1.0].repeat(PAIRS) {
            let Flooded { result, trial, flood } = self.undisturbed(plan, share, None)?;
            floods.extend(self.discarded.drain(..).chain([flood]));
            stalls.push(result.stalled_share());
            self.unqueued +=
                usize::from(!result.was_stalled() && !result.evidence(&[]).is_queued());
            long.extend((share == 1.0).then_some((result, trial)));
        }
        let mut estimates = Vec::from_iter(long.iter().map(|(_, trial)| trial.received_pps));
        let (mut result, typical) =
            stats::median_by(long, |(_, trial)| trial.received_pps).ok_or(Stop::Interrupted)?;
        if typical.received == 0 {
            result.status = Status::Failed;
            return Err(Stop::CutShort(result.into()));
        }

        let rates = limits::without_burst(&floods);
        let is_spoiled = stalls.iter().filter(|&&share| share > cause::TOLERANCE).count() >= PAIRS
            && !is_unmoved_by(&stalls, &rates);
        let evidence = result.evidence(self.floods.trials.systems());
        let mut finding = limited_by(&evidence);
        if finding.cause.is_cap() || finding.cause == Cause::PathLoss {
            let stalls = Some(&stalls[..]).filter(|_| is_spoiled);
            let cap;
            (cap, finding) = self.test_cap(plan, evidence, typical.path_loss(), &rates, stalls)?;
            if !matches!(cap, Cap::LosesAtAnyRate(_)) {
                estimates = rates;
            }
        }
        if finding.cause == Cause::ReceiverCpu {
            // A flood can leave a receiver less time than a load that it nearly keeps up with.
            let gentle = self.trial(plan, 1.0, Some(ABOVE * median(&estimates)))?.trial;
            if gentle.received_pps > BETTER * median(&estimates) {
                estimates = vec![gentle.received_pps];
            }
        }
        if finding.cause == Cause::Policer && result.record.has_note(NoteCode::FlowsUnanswered) {
            finding.evidence += "; the flows were not answered, so it may limit only new flows";
        }
        if is_spoiled && finding.cause.is_cap() {
            finding.evidence += "; the sender was stalled too often to keep the path full";
        }
        // A stall can only lower a flood's rate. The very highest may have had more than its share of a burst.
        let high =
            estimates.iter().copied().k_largest_by(2, f64::total_cmp).next_back().unwrap_or(0.0);
        let limit = FoundLimit {
            value: self.unit(plan) * if is_spoiled { high } else { median(&estimates) },
            lower_bound: is_spoiled || !finding.cause.is_cap(),
            limited_by: finding.cause.bottleneck(),
            evidence: finding.evidence,
            same_as: None,
            frame_bytes: plan.frame_bytes() as u32,
            flows: plan.streams.unwrap_or(1),
            flows_tried: self.flows_tried,
            estimates,
            trials: std::mem::take(&mut self.floods.counts),
        };
        Ok((result, limit))
    }

    /// Tests what a flood suggests: that a NIC or the path lets no more than `rates` through.
    /// `stalls` has each flood's share of them, if they have lowered the rates.
    fn test_cap(
        &mut self,
        plan: &TestPlan,
        flood: Evidence,
        flood_loss: f64,
        rates: &[f64],
        stalls: Option<&[f64]>,
    ) -> Result<(Cap, Finding), Stop> {
        let judge =
            |cap, evidence: &Evidence| (cap, limited_by(&Evidence { cap, ..evidence.clone() }));
        let pps = median(rates);
        // Loss at any rate needs no steady figure, which a busy sender seldom gives.
        let is_slight = flood_loss < SLIGHT_LOSS;
        let share = if is_slight { 1.0 } else { SHORT_SHARE * self.scale(plan) };
        let low = self.trial(plan, share, Some(BELOW * pps))?.trial;
        if flood_loss > cause::PATH_SHARE {
            if low.path_loss() > flood_loss / 2.0 {
                return Ok(judge(Cap::LosesAtAnyRate(low.path_loss()), &flood));
            }
            if is_slight && flood_loss * (low.offered as f64) < TELLING_LOSSES {
                return Ok(judge(Cap::BarelyExceeded, &flood));
            }
        }
        match stalls {
            None if !limits::is_steady(rates) => return Ok(judge(Cap::Unsteady, &flood)),
            Some(stalls) if !could_be_steady(stalls, rates) => {
                return Ok(judge(Cap::Stalled, &flood));
            }
            _ => {}
        }
        let most_pps = stalls.map_or(pps, |stalls| pps / (1.0 - median(stalls)));
        // A receiver that is late for the last packets looks like a queue, so two trials must agree.
        let (mut causes, mut otherwise) = (Vec::new(), Cap::OfUnknownKind);
        for share in [1.0].into_iter().chain([SHORT_SHARE; MAX_ABOVE - 1]) {
            let above = self.undisturbed(plan, share, Some(ABOVE * most_pps))?;
            let (delivered, seconds) = (above.trial.received_pps, above.trial.seconds);
            // A token bucket has filled during the pause, and during the trial below the cap.
            let saved_seconds = above.flood.pause_seconds + (1.0 - BELOW) * low.seconds;
            let is_higher =
                delivered > (1.0 + FLAT_SHARE) * most_pps * (1.0 + saved_seconds / seconds);
            let is_lower = delivered < (1.0 - FLAT_SHARE) * pps;
            if is_higher || (is_lower && !above.result.was_stalled()) {
                return Ok(judge(Cap::Unsteady, &flood));
            }
            // A stalled trial counts only if it still exceeded the cap, and met it again.
            let offered_pps = above.trial.offered as f64 / seconds;
            if above.result.was_stalled() && (is_lower || offered_pps < (1.0 + FLAT_SHARE) * pps) {
                otherwise = Cap::Stalled;
                continue;
            }
            let of_above =
                judge(Cap::Confirmed, &above.result.evidence(self.floods.trials.systems()));
            // A receiver that was late for a flood's last packets has made it look queued.
            if flood_loss <= cause::PATH_SHARE
                && above.trial.received_pps >= (1.0 - cause::TOLERANCE) * above.trial.pps
            {
                return Ok(judge(Cap::Unsteady, &flood));
            }
            // A bucket may have taken all of the excess, which leaves only the path's random loss.
            let is_random = of_above.1.cause == Cause::Policer
                && above.trial.path_loss() < flood_loss.min(FLAT_SHARE) / 2.0;
            let found = if of_above.1.cause.is_cap() && !is_random {
                of_above
            } else {
                judge(Cap::Confirmed, &flood)
            };
            // A queue may have emptied during a stall at the end.
            let may_have_emptied =
                found.1.cause == Cause::Policer && stalls.is_some() && flood.is_queued();
            if may_have_emptied || (found.1.cause == Cause::Shaper && self.unqueued > 1) {
                continue;
            }
            if causes.contains(&found.1.cause) {
                return Ok(found);
            }
            causes.push(found.1.cause);
        }
        Ok(judge(otherwise, &flood))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::OnceLock;

    use super::*;
    use crate::plan::Limit;
    use crate::procedure::scripted::{Bucket, Device, plan};
    use crate::procedure::test::Test;
    use results::record::{Bottleneck, Run};

    fn run_all(device: &mut Device, ceiling: Option<f64>, sustain: Option<u64>) -> Vec<Run> {
        let base = TestPlan {
            limit: Limit::time(Duration::from_secs(3)),
            ..plan(Procedure::Single, ceiling)
        };
        let mut found = FoundLimits::new();
        let run = |plan| Test::new(plan, false).run(false, &mut found, device).unwrap();
        let held = sustain.map(|seconds| TestPlan {
            limit: Limit::time(Duration::from_secs(seconds)),
            ..super::plan(&LimitKind::Sustained, &base, None)
        });
        let plans =
            Vec::from_iter(KINDS.iter().map(|kind| super::plan(kind, &base, None)).chain(held));
        plans.iter().flat_map(run).collect()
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
        // The short floods do not fill this queue.
        let device = Device { shaper: Some((1000.0, 2500.0)), ..Device::new() };
        assert_eq!(find(device, Some(2000.0))[..2], ["1.00e3 shaper"; 2]);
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
    fn floods_that_stalls_spoiled_are_repeated_or_give_a_lower_bound() {
        let behind_policer = |stalled| {
            find(Device { policer: Some(Bucket::new(80e3, 5.0)), stalled, ..Device::new() }, None)
                .remove(1)
        };
        assert_eq!(behind_policer(|stage| [0.2, 0.0, 0.35][stage % 3]), "8.00e4 policer");
        assert_eq!(behind_policer(|_| 0.5), "≥4.00e4 unknown");
        assert_eq!(behind_policer(|_| 0.15), "≥6.80e4 policer");
        let stalls = [0.1, 0.4, 0.3];
        assert!(
            is_unmoved_by(&stalls, &[99.5, 100.0, 99.9])
                && !is_unmoved_by(&stalls, &[99.0, 97.0, 98.0])
        );
        assert!(!is_unmoved_by(&[0.15; 3], &[85.0; 3]));
    }

    #[test]
    fn trials_that_stalls_kept_below_a_cap_do_not_confirm_it() {
        static FIRST_ABOVE: OnceLock<usize> = OnceLock::new();
        let stalled =
            |stage| if FIRST_ABOVE.get().is_some_and(|&first| stage >= first) { 0.5 } else { 0.15 };
        let cause = || {
            let mut device =
                Device { policer: Some(Bucket::new(80e3, 5.0)), stalled, ..Device::new() };
            let limit = run_all(&mut device, None, None).remove(0).limit.unwrap();
            let above = device.stages.iter().position(|stage| stage.rate > Some(80e3));
            FIRST_ABOVE.get_or_init(|| above.unwrap());
            limit.limited_by
        };
        assert_eq!([cause(), cause()], [Bottleneck::Policer, Bottleneck::Unknown]);
    }

    #[test]
    fn late_reads_do_not_lower_a_rate_even_if_every_repeat_has_them() {
        let patterns: [fn(usize) -> f64; 2] =
            [|stage| [0.0, 0.1, 0.1][stage % 3], |stage| [0.02, 0.04, 0.08][stage % 3]];
        for late_seconds in patterns {
            let device = Device { shaper: Some((20e3, 600.0)), late_seconds, ..Device::new() };
            assert_eq!(find(device, None)[..2], ["2.00e4 shaper"; 2]);
        }
    }

    #[test]
    fn flows_that_get_nothing_through_are_counted_and_left_out() {
        let policer = Some(Bucket::new(15e3, 0.0));
        let runs =
            run_all(&mut Device { policer, admitted_flows: 40, ..Device::new() }, None, None);
        let host = runs[1].limit.as_ref().unwrap();
        let figures = (host.value.round(), host.flows, host.flows_tried, &host.limited_by);
        assert_eq!(figures, (15e3, 40, Some(128), &Bottleneck::Policer));
    }

    #[test]
    fn loss_at_any_rate_is_no_limit() {
        assert_eq!(find(Device { loss: 0.1, ..Device::new() }, None)[1], "≥9.00e5 sender-cpu");
        assert_eq!(find(Device { loss: 0.02, ..Device::new() }, Some(1e3))[1], "≥9.80e2 ceiling");
    }

    #[test]
    fn a_few_lost_packets_under_the_ceiling_prove_no_cap() {
        let behind = |pps| Device { policer: Some(Bucket::new(pps, 0.0)), ..Device::new() };
        assert_eq!(find(behind(990.0), Some(1e3))[1], "≥9.90e2 unknown");
        assert_eq!(find(behind(9900.0), Some(1e4))[1], "9.90e3 policer");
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
        let plans = [super::plan(&KINDS[0], &plan(Procedure::Single, None), None)];
        let mut whole = Device::new();
        whole.test(&plans[0]);
        let last = whole.stages.len() - 1;
        let mut device =
            Device { failing: Some((last..last + 1, NoteCode::EndLost)), ..Device::new() };
        let run = device.test(&plans[0]);
        assert_eq!((&run.status, run.value(), &run.limit), (&Status::Failed, None, &None));
    }
}
