//! Finds the limits of connection tracking: how fast flows may be opened, and how many there may be.
//!
//! Each packet opens a flow. The pace doubles until some are lost, which is either a limit on the
//! pace or a full table. Flows that are open already pass both, so sending on them again keeps them
//! alive, counts them, and tells a limit on new flows from one on packets.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::floods::{Flooded, Floods};
use super::limits::{self, FoundLimits};
use super::trials::{Purpose, Stop, Trials};
use crate::engine::Engine;
use crate::measure::search::fell_short;
use crate::packet::flows::FlowRanges;
use crate::packet::range::PortRange;
use crate::plan::{
    Direction, Fastest, IoConfig, Limit, MAX_ANSWERING_PORTS, Stage, TestPlan, Workers,
};
use crate::runner::TrialResult;
use crate::workload::udp_stream::layout::FIRST_SOURCE_PORT;
use results::analysis::figures::compact;
use results::analysis::limits::{Flood, is_steady, least_rate, median, without_burst};
use results::error::Error;
use results::record::{
    Bottleneck, ENA_TABLE_ROOM, FoundLimit, KERNEL_TABLE_ROOM, LimitKind, MetricName, Trial,
};
use results::text::prefixed;
use results::units::{grouped, percent};

const SOURCE_PORTS: PortRange = PortRange { first: 1024, last: u16::MAX };
const FLOWS_PER_PORT: u32 = 64_512;
const FIRST_PACE: f64 = 200.0;
/// One thread answers, which is good for this many.
const MOST_PACE: f64 = 100_000.0;
/// A step that loses no more than this share has met no limit.
const PASSING_LOSS: f64 = 0.03;
/// A flood that loses more than this share may have met a full table.
const FULL_LOSS: f64 = 0.9;
/// A step lasts this long while the pace doubles, and then while the table fills.
const RAMP_SECONDS: f64 = 0.1;
const FILL_SECONDS: f64 = 0.5;
/// A flood opens at least so many, so that one flow is little of its rate.
const FLOOD_FLOWS: f64 = 300.0;
const FLOOD_PACE: f64 = 1.5;
const FLOODS: usize = 6;
const MAX_STALLED_FLOODS: usize = 24;
/// Floods take up to this long to use what a token bucket saved during other trials.
const EMPTYING_SECONDS: f64 = 1.0;
/// The share of a limit that is safely below it.
const BELOW: f64 = 0.9;
/// Flows at a pace that no limit stops, which show whether a table takes any more.
const PROBE_FLOWS: u32 = 10;
const PROBE_PACE: f64 = 20.0;
/// These stay unused, to tell a full table from a later port that is closed.
const SPARE_FLOWS: Range<u32> = 0..PROBE_FLOWS;
/// Linux forgets a flow that was answered only once after 30 s.
const REFRESH_INTERVAL: Duration = Duration::from_secs(10);
const TIME_LIMIT: Duration = Duration::from_secs(120);
const USUAL_TRIALS: usize = 40;

/// The one plan for both limits.
pub fn plan(base: &TestPlan) -> TestPlan {
    let port = base.route.path().map_or(0, |path| path.destination.port());
    let ports = PortRange { first: port, last: port.saturating_add(MAX_ANSWERING_PORTS - 1) };
    let plan = limits::plan(&LimitKind::NewFlowsPerSecond, base, None);
    TestPlan {
        fastest: Fastest::default(),
        io: IoConfig {
            engine: Some(Engine::XdpCopy),
            workers: Workers::Count(1),
            ..IoConfig::default()
        },
        streams: None,
        flows: Some(FlowRanges {
            source_ports: Some(SOURCE_PORTS),
            destination_ports: Some(ports),
            count: FLOWS_PER_PORT * ports.count() as u32,
            ..FlowRanges::default()
        }),
        ..plan
    }
}

/// Why no more flows were opened.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Ending {
    Full,
    /// The flows to this port of the far end got nothing through.
    ClosedPort(u32),
    NoMoreFlows,
    TimeLimit,
}

struct Opener<'a> {
    plan: &'a TestPlan,
    floods: Floods<'a>,
    /// The flows that were tried, which is the number of the next.
    opened: u32,
    /// The last port to which a flow got through, by its index.
    open_port: u32,
    /// The most flows per second that may be tried, and what sets that.
    ceiling: (f64, Bottleneck),
    /// A pace at which packets are known to pass.
    safe_pace: f64,
    refreshed: Instant,
    /// The flows that each trial opened. Even one that does not count takes or leaves tokens.
    history: Vec<Flood>,
    /// The pace of the fastest step that passed.
    fastest: f64,
    cap: Option<FoundLimit>,
}

/// Gives a result for `new_flows_per_second`, and one for `tracked_flows`.
pub(super) fn run(
    plan: &TestPlan,
    found: &FoundLimits,
    trials: &mut dyn Trials,
) -> Result<[TrialResult; 2], Stop> {
    let of_packets = found.get(&(LimitKind::Pps, Direction::Forward));
    let ceilings = [
        plan.per_second().map(|pps| (pps, Bottleneck::Ceiling)),
        of_packets.map(|limit| (BELOW * limit.value, limit.limited_by.clone())),
    ];
    let ceiling = ceilings.into_iter().flatten().fold(
        (MOST_PACE, Bottleneck::ReceiverCpu),
        |least, other| {
            if other.0 < least.0 { other } else { least }
        },
    );
    trials.open(plan, Purpose::Measurement)?;
    let mut opener = Opener {
        plan,
        refreshed: trials.now(),
        floods: Floods::new(trials, "connection tracking".into(), USUAL_TRIALS),
        opened: SPARE_FLOWS.end,
        open_port: 0,
        // A policer may count the answers too.
        safe_pace: ceiling.0 / 2.0,
        ceiling,
        history: Vec::new(),
        fastest: 0.0,
        cap: None,
    };
    let ending = opener.fill()?;
    let (mut of_table, tracked) = opener.count_tracked(
        ending,
        of_packets.map_or(0, |limit| limit.flows_tried.unwrap_or(limit.flows)),
    )?;
    let mut of_pace = of_table.clone();
    limits::record(&mut of_pace, MetricName::FlowsPerSecond, opener.new_flows(ending));
    limits::record(&mut of_table, MetricName::Flows, tracked);
    of_table.parameters.limit = Some(LimitKind::TrackedFlows);
    Ok([of_pace, of_table])
}

impl Opener<'_> {
    /// Up to `open` of the `flows` are open already.
    fn send(&mut self, flows: Range<u32>, pace: f64, open: u64) -> Result<Flooded, Stop> {
        let limit = Limit { time: None, count: Some(flows.len() as u64) };
        let rate = Some(pace.min(self.ceiling.0));
        let stage = Stage { rate, limit, first_number: flows.start, ..self.plan.stage() };
        let sent = self.floods.run(&stage)?;
        let received = sent.trial.passed().saturating_sub(open) as f64;
        self.history.push(Flood { received, is_discarded: true, ..sent.flood });
        Ok(sent)
    }

    fn send_again(&mut self, flows: Range<u32>) -> Result<Flooded, Stop> {
        self.send(flows, self.safe_pace, u64::MAX)
    }

    /// Opens `count` more, or as many as the present port has left. `None` if there are no more.
    fn open(&mut self, count: f64, pace: f64) -> Result<Option<Trial>, Stop> {
        if self.floods.trials.now() - self.refreshed > REFRESH_INTERVAL {
            self.send_again(SPARE_FLOWS.end..self.opened)?;
            self.refreshed = self.floods.trials.now();
        }
        let all = self.plan.flows.map_or(0, |flows| flows.count);
        let end = (self.opened + 1).next_multiple_of(FLOWS_PER_PORT).min(all);
        let flows = self.opened..end.min(self.opened.saturating_add(count.ceil() as u32));
        self.opened = flows.end;
        let port = flows.start / FLOWS_PER_PORT;
        if flows.is_empty() {
            return Ok(None);
        }
        let trial = self.send(flows, pace, 0)?.trial;
        if trial.passed() > 0 {
            self.open_port = port;
        }
        Ok(Some(trial))
    }

    fn is_full(&mut self) -> Result<bool, Stop> {
        let probe = self.open(PROBE_FLOWS.into(), PROBE_PACE)?;
        Ok(probe.is_some_and(|probe| probe.offered > 1 && probe.passed() <= 1))
    }

    fn fill(&mut self) -> Result<Ending, Stop> {
        let (began, mut pace, mut is_ramping) =
            (self.refreshed, FIRST_PACE.min(self.ceiling.0), true);
        while self.floods.trials.now() - began < TIME_LIMIT {
            let seconds = if is_ramping { RAMP_SECONDS } else { FILL_SECONDS };
            let count = (pace * seconds).max(2.0 * f64::from(PROBE_FLOWS));
            let Some(trial) = self.open(count, pace)? else {
                return Ok(Ending::NoMoreFlows);
            };
            if trial.path_loss() <= PASSING_LOSS || trial.passed() + 1 == trial.offered {
                self.fastest = self.fastest.max(trial.received_pps);
                is_ramping &= pace < self.ceiling.0;
                if is_ramping && !fell_short(&trial) {
                    pace = self.ceiling.0.min(2.0 * pace);
                }
            } else if self.is_full()? {
                let port = (self.opened - 1) / FLOWS_PER_PORT;
                let is_closed = port > self.open_port
                    && self.send(SPARE_FLOWS, PROBE_PACE, 0)?.trial.passed() > 1;
                return Ok(if is_closed { Ending::ClosedPort(port) } else { Ending::Full });
            } else if self.cap.is_none() {
                self.cap = self.measure_cap(trial.passed().max(1) as f64 / trial.seconds)?;
                pace = self.cap.as_ref().map_or(pace, |cap| BELOW * cap.value);
                is_ramping &= self.cap.is_none();
            }
        }
        Ok(Ending::TimeLimit)
    }

    /// Floods the path with new flows, of which it took about `guess` a second. `None` if that met
    /// no limit, or if the table filled or the flows ran out too soon.
    fn measure_cap(&mut self, guess: f64) -> Result<Option<FoundLimit>, Stop> {
        let pace = (FLOOD_PACE * guess).min(self.ceiling.0);
        let short = (FLOOD_FLOWS / guess).clamp(RAMP_SECONDS, 1.0);
        // Each flood that counts: its place in the history, and its loss.
        let mut counted = Vec::new();
        let (mut stalled, mut passed_seconds, mut do_open_flows_pass) = (0, 0.0, false);
        while counted.len() < FLOODS && stalled < MAX_STALLED_FLOODS {
            let seconds = [short, 3.0 * short][counted.len() % 2];
            let Some(trial) = self.open(pace * seconds, pace)? else { break };
            let place = self.history.len() - 1;
            if trial.path_loss() > FULL_LOSS && self.is_full()? {
                // The table may have filled during the flood before.
                counted.pop();
                break;
            } else if fell_short(&trial) {
                stalled += 1;
            } else if trial.path_loss() <= PASSING_LOSS {
                passed_seconds += seconds;
                if passed_seconds > EMPTYING_SECONDS {
                    return Ok(None);
                }
            } else {
                passed_seconds = 0.0;
                counted.push((place, trial.path_loss()));
                if counted.len() == 2 {
                    do_open_flows_pass = self.do_open_flows_pass(&trial)?;
                }
            }
        }
        counted.iter().for_each(|&(place, _)| self.history[place].is_discarded = false);
        let estimates = without_burst(&self.history);
        let lost = percent(median(&Vec::from_iter(counted.iter().map(|&(_, loss)| loss))));
        let seen = format!("of {} new flows per second the path dropped {lost}", compact(pace));
        let (limited_by, evidence) = if counted.len() < 2 {
            if stalled < MAX_STALLED_FLOODS {
                return Ok(None);
            }
            (Bottleneck::Unknown, "the sender was stalled too often to measure the pace".into())
        } else if !do_open_flows_pass {
            self.safe_pace = self.safe_pace.min(BELOW * median(&estimates));
            (Bottleneck::Unknown, seen + ", but it drops packets of open flows too")
        } else if !is_steady(&estimates) {
            (Bottleneck::Unknown, seen + ", but the rate did not repeat")
        } else {
            self.safe_pace = self.safe_pace.max(pace);
            (Bottleneck::Policer, seen + ", and it passed open flows")
        };
        let lower_bound = limited_by != Bottleneck::Policer;
        let value = if lower_bound { least_rate(&self.history) } else { median(&estimates) };
        Ok(Some(FoundLimit { value, lower_bound, limited_by, evidence, estimates, ..self.blank() }))
    }

    /// Sends the last flood's flows again. Under a limit on new flows, as many more pass the second
    /// time, or all the rest.
    fn do_open_flows_pass(&mut self, flood: &Trial) -> Result<bool, Stop> {
        let flows = self.opened.saturating_sub(flood.offered as u32)..self.opened;
        let again = self.send(flows, flood.pps, flood.passed())?.trial;
        let more = flood.passed().min(flood.offered.saturating_sub(flood.passed()));
        Ok(again.passed() > flood.passed() + more / 2)
    }

    fn blank(&self) -> FoundLimit {
        FoundLimit {
            frame_bytes: self.plan.frame_bytes() as u32,
            flows: self.opened,
            ..FoundLimit::default()
        }
    }

    fn new_flows(&mut self, ending: Ending) -> FoundLimit {
        let (limited_by, evidence) = match ending {
            _ if self.fastest >= BELOW * self.ceiling.0 => {
                (self.ceiling.1.clone(), "no faster pace could be tried")
            }
            Ending::Full => {
                (Bottleneck::FlowTable, "the table was full before a limit on the pace was found")
            }
            _ => (Bottleneck::Unknown, "the test ended before a limit on the pace was found"),
        };
        let bound = FoundLimit {
            value: least_rate(&self.history),
            lower_bound: true,
            limited_by,
            evidence: evidence.into(),
            ..self.blank()
        };
        FoundLimit {
            trials: std::mem::take(&mut self.floods.counts),
            ..self.cap.take().unwrap_or(bound)
        }
    }

    /// Sends on every flow again. The tests before may have left their `streams` in the table too.
    fn count_tracked(
        &mut self,
        ending: Ending,
        streams: u32,
    ) -> Result<(TrialResult, FoundLimit), Stop> {
        let Flooded { result, trial, .. } = self.send_again(0..self.opened)?;
        let first_stream = u32::from(FIRST_SOURCE_PORT - SOURCE_PORTS.first);
        let earlier = first_stream.max(self.opened)..first_stream + streams;
        let earlier = (!earlier.is_empty()).then(|| self.send_again(earlier)).transpose()?;
        let count = trial.passed() + earlier.map_or(0, |earlier| earlier.trial.passed());
        if count == 0 {
            let remedy =
                "a table may still be full from an earlier test; try again in some minutes";
            return Err(Error::new("no flow got through").remedy(remedy).into());
        }

        let counters = || result.ends().into_iter().flatten().flat_map(|end| &end.counters);
        let of_nic = counters().filter(|(name, _)| name.starts_with("conntrack_"));
        let of_nic = of_nic.map(|(name, count)| {
            format!(
                ", and {name} {} {}",
                if name == ENA_TABLE_ROOM { "was" } else { "rose by" },
                grouped(*count)
            )
        });
        let peers_room = result.ends()[1].and_then(|end| end.counters.get(KERNEL_TABLE_ROOM));
        let port = |index: u32| {
            self.plan.route.path().map(|path| u32::from(path.destination.port()) + index)
        };
        let (limited_by, evidence) = match ending {
            _ if peers_room.is_some_and(|&room| (room as f64) < PASSING_LOSS * count as f64) => (
                Bottleneck::HostTable,
                "the peer's nf_conntrack_max was reached; raise it there".into(),
            ),
            Ending::Full => {
                (Bottleneck::FlowTable, "no more flows got through, even at a slow pace".into())
            }
            Ending::ClosedPort(index) => {
                let port = prefixed(" UDP port ", port(index));
                (
                    Bottleneck::Unknown,
                    format!("more flows need{port}, to which nothing got through"),
                )
            }
            Ending::NoMoreFlows => (Bottleneck::Ceiling, "the test has no more flows".into()),
            Ending::TimeLimit => {
                (Bottleneck::Unknown, format!("no table was full after {} s", TIME_LIMIT.as_secs()))
            }
        };
        let limit = FoundLimit {
            value: count as f64,
            lower_bound: limited_by != Bottleneck::FlowTable,
            evidence: of_nic.fold(evidence, |all: String, more| all + &more),
            limited_by,
            ..self.blank()
        };
        Ok((result, limit))
    }
}

#[cfg(test)]
mod tests {
    use itertools::iproduct;

    use super::*;
    use crate::plan::Procedure;
    use crate::procedure::scripted::{self, Bucket, Device, Tracker};
    use crate::procedure::test::Test;

    /// The limits on new flows and on tracked flows, to three digits.
    fn find(mut device: Device) -> Vec<String> {
        let (base, mut found) = (scripted::plan(Procedure::Single, None), FoundLimits::new());
        let plans = [limits::plan(&LimitKind::Pps, &base, None), plan(&base)];
        let runs = plans
            .iter()
            .flat_map(|plan| Test::new(plan, false).run(false, &mut found, &mut device).unwrap());
        let describe = |limit: FoundLimit| {
            format!(
                "{}{:.2e} {}",
                if limit.lower_bound { "≥" } else { "" },
                limit.value,
                limit.limited_by
            )
        };
        runs.skip(1).map(|run| describe(run.limit.unwrap())).collect()
    }

    fn tracking(new_flows: Option<Bucket>, size: usize) -> Device {
        Device { tracker: Some(Tracker { new_flows, size, ..Tracker::default() }), ..Device::new() }
    }

    #[test]
    fn each_limit_is_found_alone_and_beside_the_other_and_a_policer() {
        let pace = Some(Bucket::new(5000.0, 5.0));
        assert_eq!(find(tracking(pace, usize::MAX)), ["5.00e3 policer", "≥2.58e5 ceiling"]);
        assert_eq!(find(tracking(None, 100_000)), ["≥4.00e4 receiver-cpu", "1.00e5 flow-table"]);
        let policer = Some(Bucket::new(20e3, 5.0));
        assert_eq!(
            find(Device { policer, ..tracking(pace, 30_000) }),
            ["5.00e3 policer", "3.00e4 flow-table"]
        );
    }

    #[test]
    fn flows_are_kept_alive_while_a_slow_limit_fills_the_table() {
        let slow = Some(Bucket::new(500.0, 50.0));
        assert_eq!(find(tracking(slow, 25_000)), ["5.00e2 policer", "2.50e4 flow-table"]);
    }

    #[test]
    fn a_table_that_fills_first_leaves_a_lower_bound_on_the_pace() {
        assert_eq!(
            find(tracking(Some(Bucket::new(5000.0, 5.0)), 700)),
            ["≥3.76e2 flow-table", "7.00e2 flow-table"]
        );
    }

    /// A short flood opens about 300 flows, so a flow more or less shows in the third digit.
    fn is_2000(found: &str) -> bool {
        ["1.99e3 policer", "2.00e3 policer", "2.01e3 policer"].contains(&found)
    }

    #[test]
    fn a_buckets_burst_is_no_part_of_the_pace() {
        for (size, policer) in iproduct!([50.0, 200.0, 600.0, 2000.0], [None, Some(10e3)]) {
            let policer = policer.map(|pps| Bucket::new(pps, 5.0));
            let device = Device { policer, ..tracking(Some(Bucket::new(2000.0, size)), 30_000) };
            let found = find(device);
            let is_right = is_2000(&found[0]) && found[1] == "3.00e4 flow-table";
            assert!(is_right, "{size} {policer:?}: {found:?}");
        }
        // Floods of a tenth of a second do not always empty this bucket.
        let fast = find(tracking(Some(Bucket::new(30e3, 6000.0)), 100_000));
        assert_eq!(fast, ["3.00e4 policer", "1.00e5 flow-table"]);
    }

    #[test]
    fn no_lower_bound_lies_above_the_limit_on_the_pace() {
        let stalls: [fn(usize) -> f64; 3] = [|_| 0.0, |_| 0.1, |stage| [0.3, 0.0, 0.1][stage % 3]];
        for (size, table, stalled) in iproduct!([50.0, 2000.0], [700, 3000, 30_000], stalls) {
            let device = Device { stalled, ..tracking(Some(Bucket::new(2000.0, size)), table) };
            let found = find(device).remove(0);
            let bound = found.strip_prefix('≥').map(|rest| rest[..6].parse::<f64>().unwrap());
            let is_right = bound.map_or(is_2000(&found), |bound| bound <= 2000.0);
            assert!(is_right, "{size} {table}: {found}");
        }
    }

    #[test]
    fn a_table_that_fills_with_a_ports_last_flows_is_no_closed_port() {
        assert_eq!(find(tracking(None, 64_500))[1], "6.45e4 flow-table");
    }

    #[test]
    fn a_closed_port_is_no_full_table() {
        for new_flows in [None, Some(Bucket::new(60e3, 5.0))] {
            let tracker = Tracker {
                new_flows,
                size: usize::MAX,
                closed_from: Some(FLOWS_PER_PORT),
                ..Tracker::default()
            };
            let found = find(Device { tracker: Some(tracker), ..Device::new() });
            assert!(found[1].starts_with('≥') && found[1].ends_with("e4 unknown"), "{found:?}");
        }
    }

    #[test]
    fn loss_that_open_flows_have_too_is_no_limit_on_new_ones() {
        assert!(find(Device { loss: 0.1, ..Device::new() })[0].ends_with("unknown"));
    }
}
