//! `limits --sustain`: offers more than the peak for a long time, to see an allowance run out.

use super::limits::{ABOVE, FoundLimits};
use super::trials::{Purpose, Stop, Trials, generalise};
use crate::plan::{Payload, Rate, TestPlan};
use crate::runner::TrialResult;
use results::analysis::cause::{Evidence, limited_by};
use results::analysis::limits::{self, Fall};
use results::error::Error;
use results::record::{Bottleneck, HeldBy, LimitKind, NoteCode, PathKind, Sustained};

/// The frames are of the size that reaches both of the host's limits.
pub(super) fn run(
    plan: &TestPlan,
    found: &FoundLimits,
    trials: &mut dyn Trials,
) -> Result<TrialResult, Stop> {
    // Whatever one flow delivered, the host has delivered too.
    let peak = |host: LimitKind, flow: LimitKind| {
        let [host, flow] = [host, flow].map(|kind| found.get(&(kind, plan.direction)));
        flow.filter(|flow| host.is_some_and(|host| flow.value > host.value)).or(host)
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
    let Some((pps, seconds)) = result.ends()[1].and_then(|end| end.pps.zip(end.seconds)) else {
        return Ok(result);
    };
    let fall = limits::fall(&result.intervals);
    let fell_by = fall.and_then(|fall| {
        own_cause(&fall, &result.evidence(trials.systems()), result.parameters.path.as_ref())
    });
    let pps = fall.map_or(pps, |fall| fall.before_pps);
    let was_stalled = result.was_stalled();
    generalise(&mut result);
    result.record.notes.retain(|note| fall.is_none() || note.code != NoteCode::Unsteady);
    result.record.sustained = Some(Sustained {
        seconds,
        frame_bytes: plan.frame_bytes() as u32,
        pps,
        bits_per_second: pps * frame_bits,
        lower_bound: Some(was_stalled || !(packets.is_cap() || bits.is_cap())),
        after_lower_bound: fall.map(|_| was_stalled || fell_by.is_some()),
        ran_out_seconds: fall.map(|fall| fall.seconds).filter(|_| fell_by.is_none()),
        fell_seconds: fall.map(|fall| fall.seconds).filter(|_| fell_by.is_some()),
        fell_by,
        after_pps: fall.map(|fall| fall.after_pps),
        after_bits_per_second: fall.map(|fall| fall.after_pps * frame_bits),
    });
    Ok(result)
}

/// What made the rate fall, if that was one of our own ends and no allowance.
fn own_cause(fall: &Fall, evidence: &Evidence, path: Option<&PathKind>) -> Option<Bottleneck> {
    if evidence.testers_drops(path) as f64 > fall.missing / 2.0 {
        return Some(evidence.receivers_cpu().bottleneck());
    }
    let is_held_back = matches!(evidence.held_by, Some(HeldBy::Device | HeldBy::Drops));
    let of_sender = || limited_by(&Evidence { ledger: None, loss: None, ..evidence.clone() });
    (!fall.has_more_loss && !is_held_back).then(|| of_sender().cause.bottleneck())
}

#[cfg(test)]
mod tests {
    use super::*;
    use results::record::Ledger;

    #[test]
    fn a_receiver_that_slows_down_is_no_allowance() {
        let ledger =
            Ledger { offered: 1300, received: 600, receiver_ring: 400, ..Ledger::default() };
        let fall = Fall {
            seconds: 5.0,
            before_pps: 100.0,
            after_pps: 20.0,
            missing: 400.0,
            has_more_loss: true,
        };
        let cause = |ledger, fall, held_by| {
            own_cause(
                &fall,
                &Evidence { ledger: Some(ledger), held_by, ..Evidence::default() },
                None,
            )
        };
        assert_eq!(cause(ledger.clone(), fall, None), Some(Bottleneck::ReceiverCpu));
        let on_path = Ledger { receiver_ring: 0, ..ledger };
        assert_eq!(cause(on_path.clone(), fall, None), None);
        let of_sender = Fall { has_more_loss: false, ..fall };
        assert_eq!(cause(on_path, of_sender, Some(HeldBy::Stalls)), Some(Bottleneck::Stalls));
    }
}
