//! Has each of a sender's flows answered before its test. Connection tracking takes an unanswered
//! flow for new with every packet, and would apply its limit on new flows to them all.

use std::thread;
use std::time::{Duration, Instant};

use crate::cancel::Cancel;
use crate::plan::{Limit, Stage, StageKind, TestPlan};
use crate::runner::Answered;
use crate::worker::counters::Counts;
use crate::workload::endpoint::Endpoint;
use results::error::{Error, Result};

/// Each of the first rounds has half of the rate of the one before, to get under any policer.
const FIRST_PPS: f64 = 10_000.0;
const ROUNDS: u32 = 8;
const FIRST_WAIT: Duration = Duration::from_millis(2);
/// A round that takes longer, or comes later, is made only while rounds still find flows.
const LONG_ROUND_SECONDS: f64 = 1.5;
/// Within a server's idle timeout, and the wait of its other clients.
const TIMEOUT: Duration = Duration::from_secs(12);
/// The first round keeps to the test's rate, unless it would then take longer than this.
const MAX_ROUND_SECONDS: f64 = 4.0;
const POLL_INTERVAL: Duration = Duration::from_micros(500);

/// How many of how many flows got through earlier in a test. No later set-up waits for more.
pub type Reached = Option<(u64, u64)>;

/// Sends a hello on every flow, round after round until all were answered or no more are.
/// `most_pps` is a server's limit.
pub fn run(
    plan: &TestPlan,
    [sender, answerer]: [&mut dyn Endpoint; 2],
    most_pps: Option<f64>,
    reached: &mut Reached,
    cancel: &Cancel,
) -> Result<Answered> {
    let streams = sender.opened().end.streams.unwrap_or(1);
    let flows = plan.flows.map_or(streams, |flows| flows.count.into());
    let wanted = reached.filter(|&(_, of)| of == flows).map_or(flows, |(got, _)| got);
    // With several lengths, a stream's turn has each in its share.
    let turn = match &plan.payload.mix(plan.route.destination())[..] {
        mix if mix.len() > 1 && plan.flows.is_none() => {
            mix.iter().map(|&(_, count)| u64::from(count)).sum()
        }
        _ => 1,
    };
    let count = flows * turn;
    let asked = FIRST_PPS.min(plan.per_second().unwrap_or(f64::MAX));
    let first_pps = asked.max(count as f64 / MAX_ROUND_SECONDS).min(most_pps.unwrap_or(f64::MAX));

    let stage = Stage { kind: StageKind::Hello, burst: 1, is_trial: true, ..plan.stage() };
    // With the test's own rate and time, so that a server refuses it before anything is sent.
    answerer.start(&stage)?;
    let (deadline, mut heard, mut has_found) = (Instant::now() + TIMEOUT, 0, true);
    for round in 0.. {
        let slower = 1 << round.min(ROUNDS - 1);
        let (pps, left) =
            (first_pps / f64::from(slower), deadline.saturating_duration_since(Instant::now()));
        let is_long = round >= ROUNDS || count as f64 / pps > LONG_ROUND_SECONDS;
        if (round > 0 && heard >= wanted)
            || (is_long && !has_found)
            || left.is_zero()
            || cancel.is_requested()
        {
            break;
        }
        sender.start(&Stage {
            rate: Some(pps),
            limit: Limit { time: Some(left), count: Some(count) },
            ..stage
        })?;
        // The sender itself would wait out the pause after its last packet.
        cancel.wait_for(left, || {
            answerer.progress()?; // a server takes a silent client for gone
            let progress = sender.progress()?;
            let offered = progress.counts.map_or(0, |counts| counts.packets + counts.dropped);
            Ok::<_, Error>((progress.is_over || offered >= count).then_some(()))
        })?;
        sender.stop()?;
        let now = await_answers(answerer, flows, FIRST_WAIT * slower, deadline)?;
        (has_found, heard) = (now > heard, now.max(heard));
    }
    *reached = Some((heard, flows));
    Ok(Answered { flows: heard, streams: answerer.finish(None)?.heard_streams })
}

/// The flows that were answered, once that is all of them or no hello has arrived for `wait`.
fn await_answers(
    answerer: &mut dyn Endpoint,
    flows: u64,
    wait: Duration,
    deadline: Instant,
) -> Result<u64> {
    let (mut last, mut changed) = (Counts::default(), Instant::now());
    loop {
        let was_over = changed.elapsed() > wait;
        match answerer.progress()?.counts {
            Some(counts) if counts != last => (last, changed) = (counts, Instant::now()),
            Some(_) if was_over => break,
            _ => thread::sleep(POLL_INTERVAL),
        }
        if last.transactions >= flows || Instant::now() >= deadline {
            break;
        }
    }
    Ok(last.transactions)
}
