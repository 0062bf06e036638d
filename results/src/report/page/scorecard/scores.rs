//! One system's row of the scorecard: which of its runs gives each figure.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::{Itertools, chain};
use serde::Serialize;
use serde_with::skip_serializing_none;

use super::figure::Figure;
use crate::analysis::cause::{self, Cause, Evidence, OVERLOAD_SHARE, TOLERANCE, limited_by};
use crate::analysis::limits::summary;
use crate::analysis::series::{Series, SystemResults, group_by};
use crate::record::{
    Bottleneck, HeldBy, Latency, LimitKind, MetricName, Role, Run, System, TestKind,
};
use crate::report::chart::largest;
use crate::report::page::limits;
use crate::stats::{self, RATE_NOISE, TAIL_NOISE};
use crate::text::prefixed;
use crate::units::{percent, si};

/// Tests that lose much, and deliver rates this close, have met one cap.
const FLAT_SHARE: f64 = 0.9;

/// Each one's name is its key in JSON and CSV.
#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, strum::EnumIter,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Column {
    PeakPps,
    FlowPps,
    ReversePps,
    NoLossPps,
    BitsPerSecond,
    TcpBitsPerSecond,
    NewFlowsPerSecond,
    P50Ns,
    P99Ns,
    /// Sent, as is the cost.
    PpsPerCore,
    NsPerPacket,
    PpsPerPrice,
    BitsPerPrice,
}

#[skip_serializing_none]
#[derive(Serialize)]
pub struct Scores {
    pub system: String,
    /// The day of its first run, in UTC.
    pub date: Option<String>,
    pub kernel: Option<String>,
    pub cpu: Option<String>,
    pub command: Option<String>,
    pub price: Option<f64>,
    #[serde(flatten)]
    pub figures: BTreeMap<Column, Figure>,
    /// For people.
    pub limit: Option<String>,
    /// How long the path was loaded to find the limits, in the longest invocation.
    pub limits_seconds: Option<f64>,
}

impl Scores {
    pub fn of(side: &SystemResults<'_>, price: Option<f64>) -> Self {
        let ranked = side.series.iter();
        let ranked = ranked
            .filter(|series| !series.workload.unsegmented && series.runs[0].role != Role::Load);
        let of_kind = |test| ranked.clone().filter(move |series| series.workload.test == test);
        let tcp = |role: Role| {
            let streams = of_kind(TestKind::TcpStream).filter(|series| series.runs[0].role == role);
            Figure::highest(streams.filter_map(|series| {
                let lower_bound = series.reached_its_rate();
                Some(Figure { lower_bound, ..Figure::new(series, Run::value)? })
            }))
        };
        // A cloud limits what a host sends, and seldom what it receives.
        let tcp = tcp(Role::Forward).or_else(|| tcp(Role::Reverse));
        let limit = |kind: LimitKind, role: Role| {
            let all = of_kind(TestKind::Limits);
            // Limits of one kind are alike, however many flows reached them.
            all.filter_map(|series| limit(side, series, &kind, &role))
                .max_by(|a, b| a.value.total_cmp(&b.value))
        };
        let forward = |kind| limit(kind, Role::Forward);

        let is_pps = |metric: &_| matches!(metric, MetricName::SentPps | MetricName::ReceivedPps);
        let udp = || of_kind(TestKind::Udp).filter(|series| is_pps(&series.workload.metric));
        let is_received = |series: &Series<'_>| series.workload.metric == MetricName::ReceivedPps;
        let flood = udp().max_by(|a, b| {
            is_received(a)
                .cmp(&is_received(b))
                .then(a.typical_value().total_cmp(&b.typical_value()))
        });
        // The limit leaves out a token bucket's burst.
        let peak = forward(LimitKind::Pps).or_else(|| {
            let alike = udp().filter(|series| Some(is_received(series)) == flood.map(is_received));
            Figure::highest(alike.filter_map(|series| {
                let cause = limited_by(&Evidence::of(series.runs[0], side.systems)).cause;
                Some(Figure {
                    lower_bound: cause == Cause::Ceiling,
                    ..Figure::new(series, Run::value)?
                })
            }))
        });
        let bits = forward(LimitKind::BitsPerSecond);

        let per_core = udp().filter_map(|series| Some((series.typical(sent_per_core)?, series)));
        let fastest_core = per_core.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, series)| series);
        let cost = |run: &Run| run.sender.as_ref()?.cost.as_ref()?.ns_per_packet();
        let latency = |noise, of: fn(&Latency) -> u64| {
            let round_trips = of_kind(TestKind::Rtt).chain(of_kind(TestKind::TcpRtt));
            let has_load = |run: &Run| {
                run.parameters.load_length.is_some() || run.parameters.load_pps.is_some()
            };
            round_trips.filter(|series| !has_load(series.runs[0])).find_map(|series| {
                Figure::with_noise(series, noise, |run| Some(of(run.latency.as_ref()?) as f64))
            })
        };
        let per_price = |figure: Option<&Figure>| Some(figure?.per(price?));
        let figures = [
            (Column::PpsPerPrice, per_price(peak.as_ref())),
            (Column::BitsPerPrice, per_price(bits.as_ref().or(tcp.as_ref()))),
            (Column::PeakPps, peak),
            (Column::FlowPps, forward(LimitKind::FlowPps)),
            (Column::ReversePps, limit(LimitKind::Pps, Role::Reverse)),
            (Column::NoLossPps, Figure::highest(of_kind(TestKind::Search).filter_map(no_loss))),
            (Column::BitsPerSecond, bits),
            (Column::TcpBitsPerSecond, tcp),
            (Column::NewFlowsPerSecond, forward(LimitKind::NewFlowsPerSecond)),
            (Column::P50Ns, latency(RATE_NOISE, |latency| latency.p50_ns)),
            (Column::P99Ns, latency(TAIL_NOISE, |latency| latency.p99_ns)),
            (Column::PpsPerCore, fastest_core.and_then(|series| of_sender(series, sent_per_core))),
            (
                Column::NsPerPacket,
                fastest_core.or(flood).and_then(|series| of_sender(series, cost)),
            ),
        ];

        let home = side.home_systems().first().copied();
        let started = side.runs().filter_map(|run| run.started.as_deref()).min();
        Self {
            system: side.name.clone(),
            date: started.and_then(|time| Some(time.split_once('T')?.0.into())),
            kernel: home.and_then(|home| home.kernel.clone()),
            cpu: home.and_then(cpu),
            command: command(
                home.map(|home| &home.command[..])
                    .filter(|own| !own.is_empty())
                    .unwrap_or(side.command),
            ),
            price,
            figures: figures
                .into_iter()
                .filter_map(|(column, figure)| Some((column, figure?)))
                .collect(),
            limit: limits_found(side).or_else(|| Some(what_limited(side, flood?, udp()))),
            limits_seconds: limits_seconds(side),
        }
    }
}

fn cpu(system: &System) -> Option<String> {
    let cpu = system.cpu.as_ref()?;
    let count = cpu.count.map(|count| format!("{count} × ")).unwrap_or_default();
    Some(count + cpu.model.as_ref()?)
}

/// As it can be typed again, without the flags that only name the result.
fn command(words: &[String]) -> Option<String> {
    let (program, mut rest) = words.split_first().map(|(first, rest)| (first, rest.iter()))?;
    let mut kept = vec![Path::new(program).file_name()?.to_str()?];
    while let Some(word) = rest.next() {
        match word.as_str() {
            "-o" | "--output" | "--label" => _ = rest.next(),
            word => kept.push(word),
        }
    }
    shlex::try_join(kept).ok()
}

/// The figure is the one that `limits` prints, which for a host is never below one flow's.
fn limit(
    side: &SystemResults<'_>,
    series: &Series<'_>,
    kind: &LimitKind,
    role: &Role,
) -> Option<Figure> {
    let own = Some(series.runs[0])
        .filter(|run| run.parameters.limit.as_ref() == Some(kind) && run.role == *role)?;
    let is_alike =
        |run: &&Run| run.role == *role && run.parameters.variant == own.parameters.variant;
    let all = summary(side.runs().filter(is_alike))?;
    let (_, found) = all.found().find(|(other, _)| other == kind)?;
    let flows = (!kind.counts_flows()).then_some(found.flows.into());
    Some(Figure {
        value: found.value,
        lower_bound: found.lower_bound,
        flows,
        ..Figure::new(series, Run::value)?
    })
}

fn limits_seconds(side: &SystemResults<'_>) -> Option<f64> {
    let seconds = |run: &Run| {
        let trials = run.limit.iter().flat_map(|limit| &limit.trials).map(|trial| trial.seconds);
        chain(trials, run.sustained.as_ref().map(|held| held.seconds)).sum::<f64>()
    };
    let invocations = group_by(side.runs(), |run| run.systems().min()).into_iter();
    let totals = invocations.map(|(_, runs)| runs.into_iter().map(seconds).sum());
    totals.reduce(f64::max).filter(|&seconds| seconds > 0.0)
}

fn of_sender(series: &Series<'_>, of: fn(&Run) -> Option<f64>) -> Option<Figure> {
    let counts_lost =
        stats::mean(&series.each(Run::loss_ratio)).is_some_and(|loss| loss > TOLERANCE);
    Some(Figure { counts_lost, ..Figure::new(series, of)? })
}

fn sent_per_core(run: &Run) -> Option<f64> {
    let sender = run.sender.as_ref().filter(|sender| !sender.workers.is_empty())?;
    // Otherwise the rate is that of the pacer or the device, and says nothing of the core.
    let is_flat_out = match sender.held_by {
        Some(HeldBy::Cpu) => true,
        Some(HeldBy::Device) => false,
        _ => run.parameters.asked_pps().is_none(),
    };
    is_flat_out.then_some(sender.pps? / sender.cpus().len() as f64)
}

fn limits_found(side: &SystemResults<'_>) -> Option<String> {
    let sentences = limits::by_variant(side).into_iter().map(|(variant, found)| {
        prefixed("as ", variant.map(|name| name + ", ")) + &limits::sentence(&found)
    });
    Some(sentences.into_iter().join("; ")).filter(|text| !text.is_empty())
}

fn no_loss(series: &Series<'_>) -> Option<Figure> {
    let goal =
        |run: &Run| run.search.as_ref()?.goals.first().filter(|goal| goal.max_loss == 0.0).cloned();
    let rate = |run: &Run| goal(run)?.settled_pps();
    let figure = Figure::new(series, rate)?;
    let first = goal(series.runs[0])?;
    // A single search has a load that passed, and one that failed.
    let bounds = first.upper_pps.filter(|_| series.runs.len() == 1 && figure.value > 0.0);
    let range = bounds.map_or(figure.range, |upper| (1.0, upper / figure.value));
    Some(Figure { lower_bound: first.is_lower_bound(), range, ..figure })
}

/// From the tests of a system on which `limits` did not run.
fn what_limited<'a>(
    side: &SystemResults<'a>,
    peak: &Series<'a>,
    all: impl Iterator<Item = &'a Series<'a>>,
) -> String {
    let rate = si(peak.typical_value(), "pps");
    let loss = |series: &Series<'_>| {
        stats::mean(&series.each(Run::loss_ratio)).filter(|&loss| loss > OVERLOAD_SHARE)
    };
    let flat = all.filter(|series| series.typical_value() > FLAT_SHARE * peak.typical_value());
    let losses: Vec<f64> = flat.filter_map(loss).collect();
    let finding = limited_by(&Evidence::of(peak.runs[0], side.systems));
    let evidence = finding.evidence;
    match finding.cause.bottleneck() {
        cause
            if losses.len() > 1
                && ![Bottleneck::ReceiverCpu, Bottleneck::CpuQuota].contains(&cause) =>
        {
            let (tests, most) = (losses.len(), percent(largest(losses)));
            format!("capped at about {rate}: {tests} tests delivered that, and lost up to {most}")
        }
        Bottleneck::Ceiling => format!("no limit was reached, as {evidence}"),
        Bottleneck::Unknown => format!("it reached {rate}: {evidence}"),
        cause => format!("limited to {rate} by {}: {evidence}", cause::in_words(&cause)),
    }
}
