//! Chooses the size, the workers and the flows with which a limit is measured.

use super::plans::{BETTER, SHORT_SHARE, USUAL_MTU, largest_payload, senders, stage, unit};
use crate::plan::{Direction, MAX_RETURN_STREAMS, TestPlan, Workers};
use crate::procedure::floods::Floods;
use crate::procedure::trials::{Purpose, Stop};
use results::record::{FoundLimit, LimitKind};

/// The host's flows are raised to this many times what a limit per flow lets through.
const FLOW_HEADROOM: f64 = 2.0;
const MAX_FLOWS: u32 = 8192;

pub struct Configuration {
    pub plan: TestPlan,
    /// If only some got anything through.
    pub flows_tried: Option<u32>,
    /// What a short flood delivered, in the limit's unit.
    value: f64,
}

/// Keeps each change to `plan` that helps. `of_flow` is the same limit for one flow.
pub fn best(
    floods: &mut Floods,
    kind: &LimitKind,
    plan: &TestPlan,
    of_flow: Option<&FoundLimit>,
) -> Result<Configuration, Stop> {
    let mut best = probe(floods, kind, plan.clone(), None)?;

    let jumbo = largest_payload(plan, u16::MAX.into());
    let has_jumbo = kind.counts_bits()
        && plan.payload == largest_payload(plan, USUAL_MTU)
        && jumbo != plan.payload;
    type Change<'a> = &'a dyn Fn(&mut TestPlan);
    let changes: [(bool, Change); 2] = [
        (has_jumbo, &|plan| plan.payload = jumbo),
        (*senders(&mut best.plan) == Workers::All, &|plan| *senders(plan) = Workers::Count(1)),
    ];
    for (_, change) in changes.into_iter().filter(|&(applies, _)| applies) {
        let mut plan = best.plan.clone();
        change(&mut plan);
        match probe(floods, kind, plan, best.flows_tried) {
            Ok(changed) if changed.value > BETTER * best.value => best = changed,
            Err(stop) if stop.is_interrupt() => return Err(stop),
            // An engine or a path may refuse jumbo frames.
            _ => {}
        }
    }

    let Some(of_flow) = of_flow.filter(|limit| limit.is_cap()) else { return Ok(best) };
    let each = of_flow.value * (best.plan.frame_bytes() / f64::from(of_flow.frame_bytes)).min(1.0);
    let most_flows =
        if plan.direction == Direction::Reverse { MAX_RETURN_STREAMS } else { MAX_FLOWS };
    while let Some(flows) = best.plan.streams.filter(|&flows| (2..most_flows).contains(&flows))
        && best.flows_tried.is_none()
        && each * f64::from(flows) < FLOW_HEADROOM * best.value
    {
        best = probe(floods, kind, TestPlan { streams: Some(4 * flows), ..best.plan }, None)?;
    }
    Ok(best)
}

/// The flows that get nothing through are taken out of `plan`, as they would look like loss at any rate.
fn probe(
    floods: &mut Floods,
    kind: &LimitKind,
    mut plan: TestPlan,
    flows_tried: Option<u32>,
) -> Result<Configuration, Stop> {
    floods.trials.open(&plan, Purpose::Probe)?;
    let short = stage(&plan, SHORT_SHARE / 2.0, None);
    // The first takes a token bucket's burst, which would favour whichever plan came first.
    let answered = floods.run(&short)?.result.answered_streams;
    let is_part =
        |answered: &Vec<u16>| !answered.is_empty() && Some(answered.len() as u32) < plan.streams;
    if let Some(answered) = answered.filter(is_part).filter(|_| plan.only_streams.is_none()) {
        let flows_tried = plan.streams.replace(answered.len() as u32);
        plan.only_streams = Some(answered);
        return probe(floods, kind, plan, flows_tried);
    }
    let value = floods.run(&short)?.trial.received_pps * unit(kind, &plan);
    Ok(Configuration { plan, flows_tried, value })
}
