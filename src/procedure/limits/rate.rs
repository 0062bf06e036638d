//! Measures one configuration's rate, and tests what seems to cap it.
//!
//! Floods give the rate. A limit outside our own ends must then repeat, and must lose far less just
//! below that rate. A trial just above it names the cause, since a flood also overloads whatever
//! lies before the true limit.

use itertools::Itertools;

use super::plans::{ABOVE, BETTER, DRAIN, MIN_TIME, PAIRS, SHORT_SHARE, stage};
use crate::plan::{Route, Stage, TestPlan};
use crate::procedure::floods::{Flooded, Floods};
use crate::procedure::trials::{Purpose, Stop};
use crate::runner::TrialResult;
use results::analysis::cause::{self, Cap, Cause, Evidence, Finding, limited_by};
use results::analysis::limits::{self, Flood, median};
use results::record::{FoundLimit, HeldBy, NoteCode, Status, Trial};
use results::stats;

/// The load of the trial below a cap, as a share of it.
const BELOW: f64 = 0.8;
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
/// Less loss than this may be random.
const SLIGHT_LOSS: f64 = 0.2;
/// A flood then has to lose more than a lower rate does by so many standard deviations.
const SURE_DEVIATIONS: f64 = 4.5;

/// `unit` is what one packet counts for. The result has the ends of a typical flood.
pub fn measure(
    floods: Floods,
    plan: &TestPlan,
    unit: f64,
) -> Result<(TrialResult, FoundLimit), Stop> {
    Finder { floods, spare: SPARE_TIME, was_stalled: false, unqueued: 0, discarded: Vec::new() }
        .measure(plan, unit)
}

struct Finder<'a> {
    floods: Floods<'a>,
    /// What is left of [`SPARE_TIME`].
    spare: f64,
    /// Whether the sender's stalls have spoiled a trial.
    was_stalled: bool,
    /// The floods that kept the path full and met no queue.
    unqueued: usize,
    /// The floods that were repeated, since the last that counts.
    discarded: Vec<Flood>,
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

/// A stall can only lower a flood's rate, but the highest may have had more than their share of a
/// burst. So this is the second highest if the highest agrees with it, and else the third.
fn despite_stalls(rates: &[f64]) -> f64 {
    match Vec::from_iter(rates.iter().copied().k_largest_by(3, f64::total_cmp))[..] {
        [first, second, _] if second > (1.0 - cause::TOLERANCE) * first => second,
        ref highest => highest.last().copied().unwrap_or(0.0),
    }
}

/// Stalls do not explain heavy loss on the path, since no burst follows them.
fn shows_only_stalls((result, trial): &(TrialResult, Trial)) -> bool {
    (result.was_stalled() || result.evidence(&[]).held_by == Some(HeldBy::Stalls))
        && trial.path_loss() <= cause::OVERLOAD_SHARE
}

/// Random loss would fall on both trials in proportion to their packets.
fn loses_surely_more(flood: &Trial, low: &Trial) -> bool {
    let [of_flood, of_low] = [flood, low].map(|trial| trial.path_loss() * trial.offered as f64);
    let (lost, share) =
        (of_flood + of_low, flood.offered as f64 / (flood.offered + low.offered) as f64);
    of_flood - lost * share > SURE_DEVIATIONS * (lost * share * (1.0 - share)).sqrt()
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

    fn measure(&mut self, plan: &TestPlan, unit: f64) -> Result<(TrialResult, FoundLimit), Stop> {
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
        // A flood that stalls held back proves less than a faster one.
        long.sort_by(|a, b| a.1.received_pps.total_cmp(&b.1.received_pps));
        long.drain(..long[..PAIRS - 1].iter().take_while(|flood| shows_only_stalls(flood)).count());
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
        let mut summary: fn(&[f64]) -> f64 = median;
        if finding.cause.is_cap() || finding.cause == Cause::PathLoss {
            let stalls = Some(&stalls[..]).filter(|_| is_spoiled);
            let cap;
            (cap, finding) = self.test_cap(plan, evidence, &typical, &rates, stalls)?;
            if !matches!(cap, Cap::LosesAtAnyRate(_)) {
                estimates = rates;
                summary = if is_spoiled { despite_stalls } else { median };
            }
        }
        if finding.cause == Cause::ReceiverCpu {
            // A flood can leave a receiver less time than a load that it nearly keeps up with.
            let gentle = self.trial(plan, 1.0, Some(ABOVE * median(&estimates)))?.trial;
            if gentle.received_pps > BETTER * median(&estimates) {
                estimates = vec![gentle.received_pps];
            }
        }
        let could_establish = matches!(plan.route, Route::TwoPorts(_)) && !plan.establishes;
        if finding.cause == Cause::Policer
            && (could_establish || result.record.has_note(NoteCode::FlowsUnanswered))
        {
            finding.evidence += "; the flows were not answered, so it may limit only new flows";
            finding.evidence += if could_establish { " (try --establish)" } else { "" };
        }
        if is_spoiled && finding.cause.is_cap() {
            finding.evidence += "; the sender was stalled too often to keep the path full";
        }
        let limit = FoundLimit {
            value: unit * summary(&estimates),
            lower_bound: is_spoiled || !finding.cause.is_cap(),
            limited_by: finding.cause.bottleneck(),
            evidence: finding.evidence,
            same_as: None,
            frame_bytes: plan.frame_bytes() as u32,
            flows: plan.streams.unwrap_or(1),
            flows_tried: None,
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
        typical: &Trial,
        rates: &[f64],
        stalls: Option<&[f64]>,
    ) -> Result<(Cap, Finding), Stop> {
        let judge =
            |cap, evidence: &Evidence| (cap, limited_by(&Evidence { cap, ..evidence.clone() }));
        let (pps, flood_loss) = (median(rates), typical.path_loss());
        // Loss at any rate needs no steady figure, which a busy sender seldom gives.
        let is_slight = flood_loss < SLIGHT_LOSS;
        let share = if is_slight { 1.0 } else { SHORT_SHARE * self.scale(plan) };
        let low = self.trial(plan, share, Some(BELOW * pps))?.trial;
        if flood_loss > cause::PATH_SHARE {
            if low.path_loss() > flood_loss / 2.0 {
                return Ok(judge(Cap::LosesAtAnyRate(low.path_loss()), &flood));
            }
            if is_slight && !loses_surely_more(typical, &low) {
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
    use super::*;

    #[test]
    fn an_unlucky_flood_and_a_lucky_trial_are_no_cap() {
        let trial = |offered, lost| Trial { offered, received: offered - lost, ..Trial::default() };
        assert!(!loses_surely_more(&trial(1594, 47), &trial(1237, 17)));
        assert!(loses_surely_more(&trial(1594, 47), &trial(1237, 0)));
    }

    #[test]
    fn a_lower_bound_leaves_out_high_rates_that_did_not_repeat() {
        assert_eq!(despite_stalls(&[1292.0, 1341.0, 1324.0, 1291.0, 1251.0, 1286.0]), 1292.0);
        assert_eq!(despite_stalls(&[700.0, 1000.0, 800.0, 998.0, 900.0, 600.0]), 998.0);
    }

    #[test]
    fn only_equal_rates_after_unequal_stalls_are_unmoved() {
        let stalls = [0.1, 0.4, 0.3];
        assert!(
            is_unmoved_by(&stalls, &[99.5, 100.0, 99.9])
                && !is_unmoved_by(&stalls, &[99.0, 97.0, 98.0])
        );
        assert!(!is_unmoved_by(&[0.15; 3], &[85.0; 3]));
    }
}
