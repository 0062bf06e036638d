//! The limits of a host and a flow, in words.

use itertools::{Itertools, chain};

use crate::analysis::cause::in_words;
use crate::analysis::figures::{bound, compact};
use crate::record::{Bottleneck, FoundLimit, LimitKind, Limits, Sustained};
use crate::report::sections::Section;
use crate::report::table::Table;
use crate::text::{join_some, prefixed};
use crate::units::{grouped, si};

/// What `limits` prints: the evidence, and then the figures.
pub fn sections(limits: &Limits) -> Vec<Section> {
    let why = |(kind, limit): (LimitKind, &FoundLimit)| {
        let FoundLimit { frame_bytes, evidence, flows, .. } = limit;
        let with = match flows {
            _ if kind.counts_flows() => String::new(),
            1 => format!("with {frame_bytes}-byte frames, "),
            _ => format!("with {flows} flows of {frame_bytes}-byte frames, "),
        };
        format!("{}: {with}{evidence}", name(&kind))
    };
    let row = |(kind, limit): (LimitKind, &FoundLimit)| {
        let same = prefixed(", as for ", limit.same_as.as_ref().map(name));
        let cause = format!("{}{same}", in_words(&limit.limited_by));
        vec![
            name(&kind).into(),
            format!("{}{}", bound(limit.lower_bound), value(&kind, limit)),
            cause,
        ]
    };
    let titled =
        |title: &str| format!("{title}{}", limits.is_reverse.map_or("", |_| " in reverse"));
    let table = Table::new(titled("Limits"), ["", "most", "set by"], limits.found().map(row), 1..2);
    let table = Table { caption: "bits are of Ethernet frames".into(), ..table };
    let evidence = Section::list(&titled("Evidence"), limits.found().map(why).collect());
    chain!(evidence, [table.into()], limits.reverse.iter().flat_map(|back| sections(back)))
        .collect()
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
                format!("the host reached {}, and no cap was confirmed", value(&found.0, found.1))
            }
            Some(found) => {
                format!("no cap on the host up to {}", words(found, ", a lower bound set by"))
            }
            None => "the host's limits were not measured".into(),
        });
    let blocked = limits.found().find_map(|(_, limit)| Some((limit.flows, limit.flows_tried?)));
    let parts = [
        Some(format!("{}{host}", limits.is_reverse.map_or("", |_| "in reverse, "))),
        caps(&LimitKind::is_of_one_flow).map(|caps| format!("one flow is {caps}")),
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
    let rates = |pps, bits| format!("{} ({})", si(pps, "pps"), si(bits, "bit/s"));
    let before = rates(held.pps, held.bits_per_second);
    let after = held.after_pps.zip(held.after_bits_per_second).map(|(pps, bits)| rates(pps, bits));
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
