//! The arithmetic of `limits`: a rate without its burst, limits that are one, and a rate that
//! drops.

use crate::record::{FoundLimit, Interval, LimitKind, Limits, Role, Run, Status};
use crate::stats;

/// Figures this close are taken for one limit.
const SAME_SHARE: f64 = 0.95;
/// A policer or a link repeats this well, and a CPU seldom does.
const STEADY_SHARE: f64 = 0.02;
/// The largest token bucket that is looked for, as the time that it takes to fill.
const MAX_BUCKET_MS: u32 = 2000;
/// A lower bound allows for a token bucket that takes this long to fill.
const USUAL_BUCKET_SECONDS: f64 = 1.0;
/// A sustained rate has dropped if it is below this share of what it was.
const DROPPED_SHARE: f64 = 0.85;
/// The least time on each side of a drop, so that a token bucket's burst is not taken for one.
const MIN_SIDE_SECONDS: f64 = 1.5;

/// One flood, and the pause before it.
#[derive(Debug, Clone, Copy)]
pub struct Flood {
    pub received: f64,
    pub seconds: f64,
    pub pause_seconds: f64,
    /// It was stalled or stayed below the limit, so it may have left tokens for the next.
    pub is_discarded: bool,
}

/// The rate of the last of `floods`, all others of which were discarded.
fn rate_of_last(floods: &[Flood], bucket_seconds: f64) -> Option<f64> {
    let (last, discarded) = floods.split_last().filter(|(last, _)| !last.is_discarded)?;
    let rate = |left: f64| {
        last.received / (last.seconds + (left + last.pause_seconds).min(bucket_seconds))
    };
    let left_at = |pps: f64| {
        discarded.iter().fold(0.0, |left: f64, flood| {
            let saved = (left + flood.pause_seconds).min(bucket_seconds);
            (saved + flood.seconds - flood.received / pps).clamp(0.0, bucket_seconds)
        })
    };
    // A higher rate leaves more, which makes the last flood's lower. Bisection finds where they meet.
    let (mut low, mut high) = (rate(bucket_seconds), rate(0.0));
    while !discarded.is_empty() && high - low > 1e-5 * high {
        let middle = f64::midpoint(low, high);
        *(if rate(left_at(middle)) < middle { &mut high } else { &mut low }) = middle;
    }
    Some(high)
}

/// Each counted flood's rate without the burst that a token bucket saved up in the pause before it. The
/// bucket's size is the one with which floods of different lengths agree best.
pub fn without_burst(floods: &[Flood]) -> Vec<f64> {
    let rates = |bucket_seconds| {
        let each = floods.split_inclusive(|flood| !flood.is_discarded);
        each.filter_map(|floods| rate_of_last(floods, bucket_seconds)).collect()
    };
    let spread = |rates: &Vec<f64>| deviations(rates).sum::<f64>();
    let sizes = (0..=MAX_BUCKET_MS).map(|ms| f64::from(ms) / 1000.0);
    sizes.map(rates).min_by(|one, other| spread(one).total_cmp(&spread(other))).unwrap_or_default()
}

/// The highest rate of any series of `floods`, with their pauses, that no token bucket explains.
pub fn least_rate(floods: &[Flood]) -> f64 {
    let mut rate = 0.0_f64;
    for (index, first) in floods.iter().enumerate() {
        let was_empty = floods[..index].last().is_some_and(|before| !before.is_discarded);
        let mut seconds = if was_empty { first.pause_seconds } else { USUAL_BUCKET_SECONDS };
        let mut received = 0.0;
        for (later, flood) in floods[index..].iter().enumerate() {
            seconds += flood.seconds + if later > 0 { flood.pause_seconds } else { 0.0 };
            received += flood.received;
            rate = rate.max(received / seconds);
        }
    }
    rate
}

/// Whether most of the rates agree closely.
pub fn is_steady(rates: &[f64]) -> bool {
    2 * deviations(rates).filter(|&share| share < STEADY_SHARE).count() > rates.len()
}

pub fn median(rates: &[f64]) -> f64 {
    stats::median(rates.iter().copied()).unwrap_or(0.0)
}

/// From the median, as shares of it.
fn deviations(rates: &[f64]) -> impl Iterator<Item = f64> {
    let median = median(rates);
    rates.iter().map(move |rate| (rate / median - 1.0).abs())
}

/// The median of each kind among `runs`. `None` if they have no limits.
pub fn summary<'a>(runs: impl Iterator<Item = &'a Run> + Clone) -> Option<Limits> {
    let [forward, reverse] = [Role::Forward, Role::Reverse].map(|role| {
        of_direction(runs.clone().filter(|run| run.role == role && run.status == Status::Complete))
    });
    let reverse = reverse.map(|limits| Limits { is_reverse: Some(true), ..limits });
    match forward {
        Some(forward) => Some(Limits { reverse: reverse.map(Box::new), ..forward }),
        None => reverse,
    }
}

fn of_direction<'a>(runs: impl Iterator<Item = &'a Run> + Clone) -> Option<Limits> {
    let typical = |kind: LimitKind| {
        let of_kind = runs.clone().filter(|run| run.parameters.limit.as_ref() == Some(&kind));
        let found = of_kind.filter_map(|run| run.limit.as_ref()).collect();
        stats::median_by(found, |limit| limit.value)
            .map(|limit| FoundLimit { trials: Vec::new(), ..limit.clone() })
    };
    // Whatever one flow delivered, the host has delivered too.
    let of_host = |kind, of_flow| {
        let host = typical(kind)?;
        Some(match typical(of_flow).filter(|flow| flow.value > host.value) {
            // A cap on one flow says nothing of what the host's is.
            Some(flow) if host.lower_bound || host.value > SAME_SHARE * flow.value => {
                let flows = if host.value > SAME_SHARE * flow.value { host.flows } else { 1 };
                FoundLimit { value: flow.value, flows, ..host }
            }
            Some(flow) => flow,
            None => host,
        })
    };
    let alone = Limits {
        pps: of_host(LimitKind::Pps, LimitKind::FlowPps),
        flow_pps: typical(LimitKind::FlowPps),
        bits_per_second: of_host(LimitKind::BitsPerSecond, LimitKind::FlowBitsPerSecond),
        flow_bits_per_second: typical(LimitKind::FlowBitsPerSecond),
        new_flows_per_second: typical(LimitKind::NewFlowsPerSecond),
        tracked_flows: typical(LimitKind::TrackedFlows),
        sustained: runs.clone().find_map(|run| run.sustained.clone()),
        ..Limits::default()
    };
    let mut limits = alone.clone();
    for (kind, limit) in [
        (LimitKind::Pps, &mut limits.pps),
        (LimitKind::FlowPps, &mut limits.flow_pps),
        (LimitKind::BitsPerSecond, &mut limits.bits_per_second),
        (LimitKind::FlowBitsPerSecond, &mut limits.flow_bits_per_second),
    ] {
        if let Some(limit) = limit {
            limit.same_as = set_by(&kind, limit, &alone);
        }
    }
    (limits != Limits::default()).then_some(limits)
}

/// The other limit that this one's traffic reached: the host's, or one in the other unit.
fn set_by(kind: &LimitKind, limit: &FoundLimit, all: &Limits) -> Option<LimitKind> {
    let frame_bits = 8.0 * f64::from(limit.frame_bytes);
    let pps = if kind.counts_bits() { limit.value / frame_bits } else { limit.value };
    let is_reached = |(other_kind, other): &(LimitKind, &FoundLimit)| {
        let reached = if other_kind.counts_bits() { pps * frame_bits } else { pps };
        // Bits are counted with 4 to 18 bytes less of each frame by some shapers.
        let slack =
            if other_kind.counts_bits() && !kind.counts_bits() { 1.5 } else { 1.0 / SAME_SHARE };
        let applies = kind.is_of_one_flow() || !other_kind.is_of_one_flow();
        other_kind != kind
            && applies
            && !other_kind.counts_flows()
            && !other.lower_bound
            && (SAME_SHARE..slack).contains(&(reached / other.value))
    };
    all.found().find(is_reached).filter(|_| !limit.lower_bound).map(|(kind, _)| kind)
}

/// Where the received rate fell for good.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Fall {
    pub seconds: f64,
    pub before_pps: f64,
    pub after_pps: f64,
    /// The packets that the earlier rate would have delivered more.
    pub missing: f64,
    /// The share of the packets sent that the path dropped rose with it.
    pub has_more_loss: bool,
}

/// The split of `intervals` into two rates that fits them best, if the second is clearly lower.
pub fn fall(intervals: &[Interval]) -> Option<Fall> {
    let total = |intervals: &[Interval], count: fn(&Interval) -> Option<u64>| {
        intervals.iter().filter_map(count).sum::<u64>() as f64
    };
    let all_received = total(intervals, |interval| interval.received);
    let all_seconds: f64 = intervals.iter().map(|interval| interval.seconds).sum();
    let (mut received, mut seconds) = (0.0, 0.0);
    let fits = intervals.iter().enumerate().filter_map(|(index, interval)| {
        received += interval.received? as f64;
        seconds += interval.seconds;
        let rest_seconds = all_seconds - seconds;
        // The least squares fit is the one whose two means explain the most.
        let explained =
            received.powi(2) / seconds + (all_received - received).powi(2) / rest_seconds;
        (seconds.min(rest_seconds) >= MIN_SIDE_SECONDS).then_some((index + 1, explained))
    });
    let (split, _) = fits.max_by(|one, other| one.1.total_cmp(&other.1))?;

    // The interval in which it fell has some of each rate, and the first has the bucket's burst.
    let pps = |interval: &Interval| Some(interval.received? as f64 / interval.seconds);
    let median = |part: &[Interval]| stats::median(part.iter().filter_map(pps));
    let (before, after) = intervals.split_at(split);
    let (before_pps, after_pps) = (median(before)?, median(after)?);
    let delivered_share = |part| {
        total(part, |interval| interval.received) / total(part, |interval| interval.sent).max(1.0)
    };
    (after_pps < DROPPED_SHARE * before_pps).then(|| Fall {
        seconds: after[0].start_seconds,
        before_pps,
        after_pps,
        missing: (before_pps - after_pps)
            * after.iter().map(|interval| interval.seconds).sum::<f64>(),
        has_more_loss: delivered_share(after) < DROPPED_SHARE.sqrt() * delivered_share(before),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Parameters;

    #[test]
    fn a_buckets_burst_is_no_part_of_its_rate() {
        for bucket_seconds in [0.0, 0.02, 0.25, 1.0] {
            let flood = |(seconds, pause_seconds): (f64, f64)| Flood {
                received: 1000.0 * (seconds + pause_seconds.min(bucket_seconds)),
                seconds,
                pause_seconds,
                is_discarded: false,
            };
            let mut floods =
                [(1.0, 0.9), (3.0, 0.1), (1.0, 0.3), (3.0, 0.7), (1.0, 0.1), (3.0, 0.3)].map(flood);
            floods[3].received *= 0.9; // a stall of the sender
            let rates = without_burst(&floods);
            assert!((median(&rates) - 1000.0).abs() < 1.0 && is_steady(&rates), "{rates:?}");
        }
        assert!(!is_steady(&[900.0, 950.0, 1000.0, 1010.0, 1100.0, 1200.0]));
    }

    #[test]
    fn a_lower_bound_allows_for_a_full_bucket_unless_a_flood_has_emptied_it() {
        let flood = |received, is_discarded| Flood {
            received,
            seconds: 0.25,
            pause_seconds: 0.25,
            is_discarded,
        };
        assert_eq!(least_rate(&[flood(1000.0, true), flood(750.0, true)]), 1000.0);
        assert_eq!(least_rate(&[flood(1000.0, false), flood(750.0, true)]), 1500.0);
    }

    #[test]
    fn a_figure_that_another_limit_sets_names_that_limit() {
        let same_as = |values: [f64; 4]| {
            let kinds = [
                LimitKind::Pps,
                LimitKind::BitsPerSecond,
                LimitKind::FlowPps,
                LimitKind::FlowBitsPerSecond,
            ];
            let runs = Vec::from_iter(kinds.into_iter().zip(values).map(|(kind, value)| Run {
                status: Status::Complete,
                limit: Some(FoundLimit {
                    value,
                    frame_bytes: if kind.counts_bits() { 1250 } else { 64 },
                    ..FoundLimit::default()
                }),
                parameters: Parameters { limit: Some(kind), ..Parameters::default() },
                ..Run::default()
            }));
            let limits = summary(runs.iter()).unwrap();
            let names = limits
                .found()
                .map(|(_, limit)| limit.same_as.as_ref().map_or("-".into(), ToString::to_string));
            Vec::from_iter(names).join(" ")
        };
        assert_eq!(same_as([50e3, 100e6, 20e3, 40e6]), "- - - -");
        assert_eq!(same_as([50e3, 500e6, 50e3, 500e6]), "- pps pps pps");
        assert_eq!(same_as([208e3, 100e6, 5e3, 50e6]), "bits_per_second - - flow_pps");
    }

    #[test]
    fn the_hosts_limit_is_never_under_one_flows() {
        let run = |kind, value, lower_bound| Run {
            status: Status::Complete,
            limit: Some(FoundLimit { value, lower_bound, ..FoundLimit::default() }),
            parameters: Parameters { limit: Some(kind), ..Parameters::default() },
            ..Run::default()
        };
        for is_bound in [true, false] {
            let runs =
                [run(LimitKind::FlowPps, 79_650.0, false), run(LimitKind::Pps, 66e3, is_bound)];
            let host = summary(runs.iter()).unwrap().pps.unwrap();
            assert_eq!((host.value, host.lower_bound), (79_650.0, is_bound));
        }
    }

    #[test]
    fn a_fall_is_found_where_it_happened_and_a_burst_or_a_dip_is_none() {
        let fall_in = |rates: &[u64]| {
            let interval = |(&received, second): (&u64, u32)| Interval {
                start_seconds: second.into(),
                seconds: 1.0,
                sent: Some(125),
                received: Some(received),
                ..Interval::default()
            };
            fall(&Vec::from_iter(rates.iter().zip(0..).map(interval)))
        };
        let expected = Fall {
            seconds: 4.0,
            before_pps: 100.0,
            after_pps: 20.0,
            missing: 320.0,
            has_more_loss: true,
        };
        assert_eq!(fall_in(&[125, 100, 100, 100, 40, 20, 20, 20]), Some(expected));
        assert_eq!(fall_in(&[125, 100, 100, 100, 100, 100]), None);
        assert_eq!(fall_in(&[100, 100, 100, 100, 10, 100, 100, 100]), None);
    }

    #[test]
    fn what_a_stalled_flood_left_in_the_bucket_is_no_part_of_the_next_ones_rate() {
        let flood = |received, seconds, is_discarded| Flood {
            received,
            seconds,
            pause_seconds: 0.1,
            is_discarded,
        };
        // 1000 a second. Each stalled flood takes 50 of the 150 tokens that it finds or gains.
        let stalled = flood(50.0, 0.05, true);
        let floods = [
            flood(1100.0, 1.0, false),
            stalled,
            flood(600.0, 0.4, false),
            stalled,
            stalled,
            flood(1300.0, 1.0, false),
            flood(500.0, 0.4, false),
        ];
        assert_eq!(Vec::from_iter(without_burst(&floods).into_iter().map(f64::round)), [1000.0; 4]);
    }
}
