//! The limits of a host and a flow, in words.

use itertools::{Itertools, chain};

use crate::analysis::cause::in_words;
use crate::analysis::figures::{bound, compact};
use crate::analysis::limits::summary;
use crate::analysis::series::{SystemResults, group_by};
use crate::record::{Better, Bottleneck, FoundLimit, LimitKind, Limits, Sustained};
use crate::report::chart::{Bar, Bars};
use crate::report::sections::{Block, Section};
use crate::report::table::Table;
use crate::text::{join_some, prefixed};
use crate::units::{grouped, si};

const CAPTION: &str = "bits are of Ethernet frames";

/// What `limits` prints: the evidence, and then the figures.
pub fn sections(limits: &Limits) -> Vec<Section> {
    let why = |(kind, limit)| format!("{}: {}", name(&kind), evidence(&kind, limit));
    let row = |(kind, limit)| chain([name(&kind).into()], figure_and_cause(&kind, limit));
    let titled =
        |title: &str| format!("{title}{}", limits.is_reverse.map_or("", |_| " in reverse"));
    let table = Table::new(titled("Limits"), ["", "most", "set by"], limits.found().map(row), 1..2);
    let table = Table { caption: CAPTION.into(), ..table };
    let evidence = Section::list(&titled("Evidence"), limits.found().map(why).collect());
    chain!(evidence, [table.into()], limits.reverse.iter().flat_map(|back| sections(back)))
        .collect()
}

/// The limits of each of a system's variants, with its name if there are several.
pub fn by_variant(side: &SystemResults<'_>) -> Vec<(Option<String>, Limits)> {
    let variants = group_by(side.runs(), |run| run.parameters.variant.clone());
    let found = variants.iter().filter_map(|(name, runs)| {
        Some((name.clone().filter(|_| variants.len() > 1), summary(runs.iter().copied())?))
    });
    found.collect()
}

/// One limit of one system.
struct Row {
    heading: String,
    /// Only figures of one unit share a scale.
    unit: &'static str,
    bar: Bar,
    evidence: String,
}

impl Row {
    fn all(system: &str, colour: usize, limits: &Limits) -> Vec<Self> {
        let row = |(kind, limit): (LimitKind, &FoundLimit)| {
            let [figure, remark] = figure_and_cause(&kind, limit);
            let bar = Bar { name: system.into(), colour, figure, remark, ..Bar::default() };
            Self {
                heading: name(&kind).to_owned() + limits.is_reverse.map_or("", |_| " in reverse"),
                unit: match kind {
                    _ if kind.counts_flows() => name(&kind),
                    _ if kind.counts_bits() => "bits per second",
                    _ => "packets per second",
                },
                bar: Bar { value: limit.value, ..bar },
                evidence: evidence(&kind, limit),
            }
        };
        let reverse = limits.reverse.iter().flat_map(|back| Self::all(system, colour, back));
        limits.found().map(row).chain(reverse).collect()
    }
}

/// Each kind of limit in turn, with the systems that have it.
pub fn of_systems(sides: &[SystemResults<'_>]) -> Option<Section> {
    let rows = sides.iter().enumerate().flat_map(|(place, side)| {
        by_variant(side).into_iter().flat_map(move |(variant, limits)| {
            Row::all(&(side.name.clone() + &prefixed(", ", variant)), place, &limits)
        })
    });
    let kinds = group_by(rows, |row| row.heading.clone());
    let rows = || kinds.iter().flat_map(|(_, rows)| rows);
    let cells = rows().map(|Row { heading, bar, .. }| {
        [heading, &bar.name, &bar.figure, &bar.remark].map(String::clone)
    });
    let table = Table::new("", ["limit", "system", "most", "set by"], cells, 2..3);
    let why = rows().map(|row| format!("{}, {}: {}", row.bar.name, row.heading, row.evidence));
    let detail =
        vec![Block::Table(table), Block::Section(Section::list("Evidence", why.collect())?)];

    let charts = group_by(kinds, |(_, rows)| rows[0].unit).into_iter().map(|(unit, kinds)| {
        let bars = |rows: Vec<Row>| rows.into_iter().map(|row| row.bar).collect();
        let groups = kinds.into_iter().map(|(heading, rows)| (heading, bars(rows)));
        Block::Bars(Bars::new(format!("limits, {unit}"), Better::Higher, groups.collect()))
    });
    let blocks = charts.chain([Block::Folded("As a table, and the evidence", detail)]).collect();
    Some(Section { caption: CAPTION.into(), ..Section::new("Limits", blocks) })
}

fn evidence(kind: &LimitKind, limit: &FoundLimit) -> String {
    let FoundLimit { frame_bytes, evidence, flows, .. } = limit;
    match flows {
        _ if kind.counts_flows() => evidence.clone(),
        1 => format!("with {frame_bytes}-byte frames, {evidence}"),
        _ => format!("with {flows} flows of {frame_bytes}-byte frames, {evidence}"),
    }
}

fn figure_and_cause(kind: &LimitKind, limit: &FoundLimit) -> [String; 2] {
    let same = prefixed(", as for ", limit.same_as.as_ref().map(name));
    let figure = format!("{}{}", bound(limit.lower_bound), value(kind, limit));
    [figure, format!("{}{same}", in_words(&limit.limited_by))]
}

fn name(kind: &LimitKind) -> &'static str {
    match kind {
        LimitKind::BitsPerSecond => "the host's bits",
        LimitKind::FlowPps => "one flow's packets",
        LimitKind::FlowBitsPerSecond => "one flow's bits",
        LimitKind::NewFlowsPerSecond => "new flows",
        LimitKind::TrackedFlows => "tracked flows",
        _ => "the host's packets",
    }
}

fn value(kind: &LimitKind, limit: &FoundLimit) -> String {
    match kind {
        LimitKind::NewFlowsPerSecond => format!("{} per second", compact(limit.value)),
        LimitKind::TrackedFlows => grouped(limit.value as u64),
        _ => si(limit.value, if kind.counts_bits() { "bit/s" } else { "pps" }),
    }
}

/// One sentence, with each limit that is one of its own.
pub fn sentence(limits: &Limits) -> String {
    let words = |(kind, limit): (LimitKind, &FoundLimit), by: &str| {
        format!("{}{by} {}", value(&kind, limit), in_words(&limit.limited_by))
    };
    let of_host = |kind: &LimitKind| !kind.is_of_one_flow() && !kind.counts_flows();
    let caps = |is_wanted: &dyn Fn(&LimitKind) -> bool| {
        let own = limits.found().filter(|(kind, limit)| {
            is_wanted(kind)
                && (!limit.lower_bound || (limit.is_cap() && !kind.counts_flows()))
                && limit.same_as.is_none()
        });
        let caps = own
            .map(|found| bound(found.1.lower_bound).to_owned() + &words(found, " by"))
            .join(" and at ");
        (!caps.is_empty()).then(|| format!("capped at {caps}"))
    };
    let host =
        caps(&of_host).unwrap_or_else(|| match limits.found().find(|(kind, _)| of_host(kind)) {
            Some(found) if found.1.limited_by == Bottleneck::Unknown => {
                let (rate, seen) = (value(&found.0, found.1), &found.1.evidence);
                format!("the host reached {rate}, and no cap was confirmed ({seen})")
            }
            Some(found) => {
                format!("no cap on the host up to {}", words(found, ", a lower bound set by"))
            }
            None => "the host's limits were not measured".into(),
        });
    let blocked = limits.found().find_map(|(_, limit)| Some((limit.flows, limit.flows_tried?)));
    let parts = [
        Some(format!("{}{host}", limits.is_reverse.map_or("", |_| "in reverse, "))),
        caps(&LimitKind::is_of_one_flow).map(|caps| format!("one flow is {caps}")).or_else(|| {
            let (kind, limit) = limits.found().next().filter(|(kind, _)| kind.is_of_one_flow())?;
            Some(format!("one flow reached {}{}", bound(limit.lower_bound), value(&kind, limit)))
        }),
        blocked.map(|(flows, tried)| format!("only {flows} of {tried} flows got through")),
        caps(&|kind| *kind == LimitKind::NewFlowsPerSecond)
            .map(|caps| format!("new flows are {caps}")),
        caps(&|kind| *kind == LimitKind::TrackedFlows)
            .map(|caps| format!("tracked flows are {caps}")),
        limits.sustained.as_ref().map(sustained),
        limits.reverse.as_deref().map(sentence),
    ];
    join_some(parts, "; ")
}

pub fn sustained(held: &Sustained) -> String {
    let rates = |(pps, bits), is_bound: Option<bool>| {
        format!("{}{} ({})", bound(is_bound == Some(true)), si(pps, "pps"), si(bits, "bit/s"))
    };
    let before = rates((held.pps, held.bits_per_second), held.lower_bound);
    let after = held.after_pps.zip(held.after_bits_per_second);
    let after = after.map(|after| rates(after, held.after_lower_bound));
    match (after, held.ran_out_seconds, held.fell_seconds.zip(held.fell_by.as_ref())) {
        (Some(after), Some(seconds), _) => {
            format!("its allowance ran out after {seconds:.0} s at {before}, and left {after}")
        }
        (Some(after), _, Some((seconds, cause))) => {
            format!(
                "it held {before} for {seconds:.0} s, and then {} lowered it to {after}",
                in_words(cause)
            )
        }
        _ => format!("it held {before} for {:.0} s", held.seconds),
    }
}
