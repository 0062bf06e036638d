//! Finds the most packets or bits per second that reach a peer, and what sets that limit.
//!
//! Floods give the rate. A limit outside our own ends must then repeat, and must lose far less just
//! below that rate. A trial just above it names the cause, since a flood also overloads whatever
//! lies before the true limit.

use std::time::{Duration, SystemTime};

use super::flows;
use super::search::{OF_ONE_TRIAL, as_trial};
use super::state::{Engines, Experiment};
use crate::error::{Error, Result};
use crate::measure::bottleneck::{self, Finding};
use crate::measure::limits::{self, Flood, median};
use crate::measure::units::percent;
use crate::measure::{framing, stats};
use crate::packet::frame;
use crate::plan::{Fastest, Limit, Payload, Rate, Route, TestPlan, Workers};
use crate::record::{
    Bottleneck, FoundLimit, HeldBy, LimitKind, Metric, MetricName, NoteCode, Run, Status,
    Sustained, Trial,
};
use crate::runner::{Event, Flow};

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
/// Another way of sending must deliver this much more to be taken.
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
        TestPlan { sought: Some(kind), ..plan }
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
    let length = mtu.min(most_mtu).saturating_sub(frame::header_len(plan.route.destination()));
    Payload::Bytes(length as u16)
}

/// `plan` has its engines chosen. The run has the ends of a typical flood.
pub(super) fn find(
    kind: &LimitKind,
    plan: &TestPlan,
    experiment: &mut Experiment<'_>,
) -> Result<Run> {
    // The server keeps its program attached while it is told that more will follow.
    let has_more = std::mem::replace(&mut experiment.has_more, true);
    let mut finder = Finder { kind, experiment, trials: Vec::new(), last_end: None };
    let outcome = match kind {
        LimitKind::Sustained => finder.sustain(plan, has_more),
        _ => finder.best_way(plan).and_then(|way| finder.measure(&way, has_more)),
    };
    experiment.has_more = has_more;
    let mut run = match outcome {
        Ok(run) => run,
        Err(Stop::CutShort(run)) => Run { metric: None, ..*run },
        Err(Stop::Failed(error)) => return Err(error),
    };
    // What was asked, so that runs match whichever way was best.
    run.parameters = experiment.options.position.empty_run(plan, run.role.clone()).parameters;
    Ok(run)
}

enum Stop {
    /// A trial failed or was interrupted.
    CutShort(Box<Run>),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

struct Finder<'a, 'e> {
    kind: &'a LimitKind,
    experiment: &'a mut Experiment<'e>,
    trials: Vec<Trial>,
    /// When the last trial stopped sending.
    last_end: Option<SystemTime>,
}

impl Finder<'_, '_> {
    fn open(&mut self, plan: &TestPlan) -> Result<Vec<Flow>> {
        flows::open(plan, Engines::of(plan), self.experiment)
    }

    /// `share` is of the longest trial's time. Without `pps`, it floods up to the ceiling.
    fn trial(
        &mut self,
        flows: &mut [Flow],
        share: f64,
        pps: Option<f64>,
    ) -> Result<(Run, Trial), Stop> {
        let done = self.trials.len();
        let what = self.kind.to_string().replace('_', " ");
        (self.experiment.events)(Event::Step {
            done,
            total: USUAL_TRIALS.max(done + 1),
            what: &what,
        });
        let flow = &mut flows[0];
        let fresh = flow.plan.stage();
        flow.stage.run = fresh.run;
        flow.stage.rate = [pps, fresh.rate].into_iter().flatten().reduce(f64::min);
        flow.stage.limit.time = fresh.limit.time.map(|time| time.mul_f64(share));
        let asked = flow.stage.rate;
        let run = self.experiment.run_quietly(flows, self.experiment.options.profile)?;
        let Some(trial) = as_trial(&run, asked) else { return Err(Stop::CutShort(run.into())) };
        self.trials.push(trial);
        self.last_end =
            run.start_time().map(|start| start + Duration::from_secs_f64(trial.seconds));
        Ok((run, trial))
    }

    /// What a short flood delivers, in the unit sought.
    fn try_way(&mut self, plan: &TestPlan) -> Result<f64, Stop> {
        let mut flows = self.open(plan)?;
        // The first takes a token bucket's burst, which would favour whichever way came first.
        self.trial(&mut flows, SHORT_SHARE / 2.0, None)?;
        let (_, trial) = self.trial(&mut flows, SHORT_SHARE / 2.0, None)?;
        Ok(trial.received_pps * self.unit(plan))
    }

    fn unit(&self, plan: &TestPlan) -> f64 {
        if self.kind.counts_bits() { 8.0 * plan.frame_bytes() } else { 1.0 }
    }

    /// Varies the workers, the size and the flows, and keeps each change that helps.
    fn best_way(&mut self, plan: &TestPlan) -> Result<TestPlan, Stop> {
        let mut best = plan.clone();
        let mut most = self.try_way(&best)?;

        let jumbo = largest_payload(plan, u16::MAX.into());
        let has_jumbo = self.kind.counts_bits()
            && plan.payload == largest_payload(plan, USUAL_MTU)
            && jumbo != plan.payload;
        let has_many_workers = plan.io.workers == Workers::All;
        let payloads = has_jumbo.then_some((Some(jumbo), None));
        for (payload, workers) in
            payloads.into_iter().chain(has_many_workers.then_some((None, Some(1))))
        {
            let mut changed = best.clone();
            changed.payload = payload.unwrap_or(best.payload);
            changed.io.workers = workers.map_or(changed.io.workers, Workers::Count);
            match self.try_way(&changed) {
                Ok(value) if value > BETTER * most => (best, most) = (changed, value),
                Err(Stop::CutShort(run)) if run.status == Status::Interrupted => {
                    return Err(Stop::CutShort(run));
                }
                // An engine or a path may refuse jumbo frames.
                _ => {}
            }
        }

        while let Some(flows) = best.streams.filter(|&flows| (2..MAX_FLOWS).contains(&flows))
            && self
                .flow_limit(&best)
                .is_some_and(|each| each * f64::from(flows) < FLOW_HEADROOM * most)
        {
            best.streams = Some(4 * flows);
            most = self.try_way(&best)?;
        }
        Ok(best)
    }

    /// What the path lets one flow of `plan` have, in the unit sought.
    fn flow_limit(&self, plan: &TestPlan) -> Option<f64> {
        let found = limits::summary(self.experiment.document.runs.iter())?;
        let limit =
            if self.kind.counts_bits() { found.flow_bits_per_second } else { found.flow_pps };
        let by_size = |it: &FoundLimit| (plan.frame_bytes() / f64::from(it.frame_bytes)).min(1.0);
        limit.filter(|it| !it.lower_bound).map(|it| it.value * by_size(&it))
    }

    fn measure(&mut self, plan: &TestPlan, has_more: bool) -> Result<Run, Stop> {
        self.experiment.has_more = has_more;
        let flows = &mut self.open(plan)?;
        let mut floods = Vec::new();
        let mut long_runs = Vec::new();
        for share in [SHORT_SHARE, 1.0].repeat(PAIRS) {
            let last_end = self.last_end;
            let (run, Trial { received, seconds, .. }) = self.trial(flows, share, None)?;
            let since =
                self.last_end.zip(last_end).and_then(|(end, last)| end.duration_since(last).ok());
            let pause_seconds =
                since.map_or(f64::MAX, |since| (since.as_secs_f64() - seconds).max(0.0));
            floods.push(Flood { received: received as f64, seconds, pause_seconds });
            long_runs.extend((share == 1.0).then_some(run));
        }
        let delivered = |run: &Run| run.receiver.as_ref().and_then(|end| end.pps).unwrap_or(0.0);
        let mut estimates = Vec::from_iter(long_runs.iter().map(delivered));
        let mut run = stats::median_by(long_runs, delivered).unwrap_or_default();
        if delivered(&run) == 0.0 {
            return Err(Stop::CutShort(Run { status: Status::Failed, ..run }.into()));
        }

        let mut finding = self.finding(&run);
        if is_outside(&finding.cause) {
            let sustained = limits::without_burst(&floods);
            finding = self.confirm(flows, finding, &run, &sustained)?;
            if finding.cause != Bottleneck::SenderCpu {
                estimates = sustained;
            }
        }
        if finding.cause == Bottleneck::ReceiverCpu {
            // A flood can leave a receiver less time to receive than a load that it nearly keeps up
            // with.
            let (_, gentle) = self.trial(flows, 1.0, Some(ABOVE * median(&estimates)))?;
            if gentle.received_pps > BETTER * median(&estimates) {
                estimates = vec![gentle.received_pps];
            }
        }

        let value = median(&estimates) * self.unit(plan);
        let name = if self.kind.counts_bits() {
            MetricName::FrameBitsPerSecond
        } else {
            MetricName::ReceivedPps
        };
        run.metric = Some(Metric::higher(name, value));
        run.intervals.clear();
        run.notes
            .retain(|note| !OF_ONE_TRIAL.contains(&note.code) && note.code != NoteCode::Unsteady);
        run.limit = Some(FoundLimit {
            value,
            lower_bound: !is_outside(&finding.cause),
            limited_by: finding.cause,
            evidence: finding.evidence,
            same_as: None,
            frame_bytes: plan.frame_bytes() as u32,
            flows: plan.streams.unwrap_or(1),
            estimates,
            trials: std::mem::take(&mut self.trials),
        });
        Ok(run)
    }

    fn finding(&self, run: &Run) -> Finding {
        let unknown = || Finding::new(Bottleneck::Unknown, "the peer gave no ledger");
        bottleneck::of(run, &self.experiment.document.systems).unwrap_or_else(unknown)
    }

    /// Tests what a flood suggests: that a NIC or the path lets no more than `rates` through.
    fn confirm(
        &mut self,
        flows: &mut [Flow],
        of_flood: Finding,
        flood: &Run,
        rates: &[f64],
    ) -> Result<Finding, Stop> {
        let pps = median(rates);
        if !limits::is_steady(rates) {
            let evidence = format!("{}, but the rate did not repeat", of_flood.evidence);
            return Ok(Finding::new(Bottleneck::Unknown, evidence));
        }
        let (above, _) = self.trial(flows, 1.0, Some(ABOVE * pps))?;
        let (below, _) = self.trial(flows, SHORT_SHARE, Some(BELOW * pps))?;
        let [flood_loss, low_loss] = [flood, &below].map(|run| run.loss_ratio().unwrap_or(0.0));
        if flood_loss > bottleneck::PATH_SHARE && low_loss > flood_loss / 2.0 {
            let evidence = format!(
                "the path drops {} at a lower rate too, so that is no limit",
                percent(low_loss)
            );
            return Ok(Finding::new(Bottleneck::SenderCpu, evidence));
        }
        let of_above = self.finding(&above);
        Ok(if is_outside(&of_above.cause) { of_above } else { of_flood })
    }

    /// Offers more than the peak for the plan's time, in frames that reach both of the host's
    /// limits.
    fn sustain(&mut self, plan: &TestPlan, has_more: bool) -> Result<Run, Stop> {
        let found = limits::summary(self.experiment.document.runs.iter()).unwrap_or_default();
        let (packets, bits) = found.pps.zip(found.bits_per_second).ok_or_else(|| {
            Error::new("there is no peak to sustain, as the host's limits were not found")
        })?;
        let frame = (bits.value / 8.0 / packets.value).min(bits.frame_bytes.into());
        let overhead = framing::frame_bytes(USUAL_MTU as f64, plan.route.destination(), false)
            - USUAL_MTU as f64;
        let mut plan = TestPlan {
            payload: Payload::Bytes((frame - overhead) as u16),
            streams: Some(packets.flows.max(bits.flows)),
            ..plan.clone()
        };
        let frame_bits = 8.0 * plan.frame_bytes();
        let load = ABOVE * packets.value.min(bits.value / frame_bits);
        plan.rate = Rate::Pps(plan.per_second().map_or(load, |ceiling| ceiling.min(load)));

        self.experiment.has_more = has_more;
        let mut flows = self.open(&plan)?;
        let mut run = self.experiment.run(&mut flows)?.swap_remove(0);
        let Some((pps, seconds)) = run.receiver.as_ref().and_then(|end| end.pps.zip(end.seconds))
        else {
            return Ok(run);
        };
        // A sender that slows down by itself delivers less too.
        let is_held_back = run
            .sender
            .as_ref()
            .is_some_and(|it| matches!(it.held_by, Some(HeldBy::Device | HeldBy::Drops)));
        let fall = limits::fall(&run.intervals).filter(|fall| fall.has_more_loss || is_held_back);
        let pps = fall.map_or(pps, |fall| fall.before_pps);
        run.notes.retain(|note| {
            !OF_ONE_TRIAL.contains(&note.code)
                && (fall.is_none() || note.code != NoteCode::Unsteady)
        });
        run.sustained = Some(Sustained {
            seconds,
            frame_bytes: plan.frame_bytes() as u32,
            pps,
            bits_per_second: pps * frame_bits,
            ran_out_seconds: fall.map(|fall| fall.seconds),
            after_pps: fall.map(|fall| fall.after_pps),
            after_bits_per_second: fall.map(|fall| fall.after_pps * frame_bits),
        });
        Ok(run)
    }
}

/// Whether the cause is the NIC or the path, and not our own ends.
fn is_outside(cause: &Bottleneck) -> bool {
    matches!(cause, Bottleneck::Nic | Bottleneck::Policer | Bottleneck::Shaper)
}
