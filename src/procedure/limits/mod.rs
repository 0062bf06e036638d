//! Finds the most packets or bits per second that reach a peer, and what sets that limit.

mod configuration;
mod plans;
mod rate;

use std::collections::HashMap;

pub(super) use self::plans::ABOVE;
pub use self::plans::{MIN_TIME, plan};
use self::plans::{PAIRS, unit};
use super::floods::Floods;
use super::trials::{Stop, Trials, generalise};
use crate::plan::{Direction, TestPlan};
use crate::runner::TrialResult;
use results::record::{FoundLimit, LimitKind, Metric, MetricName, NoteCode};

/// The latest of each kind in each direction. Later tests build on the earlier ones.
pub type FoundLimits = HashMap<(LimitKind, Direction), FoundLimit>;

/// One flow comes first, as its limit decides how many the host needs.
pub const KINDS: [LimitKind; 4] =
    [LimitKind::FlowPps, LimitKind::Pps, LimitKind::FlowBitsPerSecond, LimitKind::BitsPerSecond];
/// For the progress bar.
const USUAL_TRIALS: usize = 2 * PAIRS + 3;

/// `plan` has its engines chosen. The result has the ends of a typical flood.
pub(super) fn run(
    kind: &LimitKind,
    plan: &TestPlan,
    found: &mut FoundLimits,
    trials: &mut dyn Trials,
) -> Result<TrialResult, Stop> {
    let mut floods = Floods::new(trials, kind.to_string().replace('_', " "), USUAL_TRIALS);
    let of_flow =
        if kind.counts_bits() { LimitKind::FlowBitsPerSecond } else { LimitKind::FlowPps };
    let best = configuration::best(&mut floods, kind, plan, found.get(&(of_flow, plan.direction)))?;
    let (mut result, limit) = rate::measure(floods, &best.plan, unit(kind, &best.plan))?;
    let limit = FoundLimit { flows_tried: best.flows_tried, ..limit };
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

#[cfg(test)]
mod tests {
    use std::sync::{LazyLock, OnceLock};
    use std::time::Duration;

    use super::*;
    use crate::plan::{Limit, Procedure};
    use crate::procedure::scripted::{Bucket, Device, plan};
    use crate::procedure::test::Test;
    use results::record::{Bottleneck, Run, Status};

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
    }

    #[test]
    fn with_no_cap_the_least_stalled_flood_gives_the_bound() {
        static FIRST_LONG: LazyLock<usize> = LazyLock::new(|| {
            let mut device = Device::new();
            run_all(&mut device, Some(5e4), None);
            let long = Some(Duration::from_secs(3));
            device.stages.iter().position(|stage| stage.limit.time == long).unwrap()
        });
        let of_one_flow = |stalled| find(Device { stalled, ..Device::new() }, Some(5e4)).remove(0);
        let after_one_flood = |stage| if stage > *FIRST_LONG { 0.2 } else { 0.0 };
        assert_eq!(of_one_flow(after_one_flood), "≥5.00e4 ceiling");
        assert_eq!(of_one_flow(|stage| [0.1, 0.2, 0.3][stage % 3]), "≥4.50e4 stalls");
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
        assert_eq!(find(behind(993.0), Some(1e3))[1], "≥9.93e2 unknown");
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
    fn a_held_rate_is_a_lower_bound_after_stalls_or_with_no_cap() {
        let bounds = |policer, stalled| {
            let mut device = Device { policer, stalled, fall: Some((8, 5e3)), ..Device::new() };
            let held = run_all(&mut device, Some(50e3), Some(16)).remove(4).sustained.unwrap();
            [held.lower_bound, held.after_lower_bound].map(Option::unwrap)
        };
        let policer = Some(Bucket::new(20e3, 0.0));
        assert_eq!(bounds(policer, |_| 0.0), [false, false]);
        assert_eq!(bounds(policer, |_| 0.15), [true, true]);
        assert_eq!(bounds(None, |_| 0.0), [true, false]);
    }

    #[test]
    fn an_interrupt_during_the_choice_of_engines_is_no_error() {
        let plan = super::plan(&KINDS[0], &plan(Procedure::Single, None), None);
        let mut device = Device { cancelled_after: Some(0), ..Device::new() };
        let runs = Test::new(&plan, false).run(false, &mut FoundLimits::new(), &mut device);
        assert_eq!(runs.unwrap(), []);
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
