//! The limits of a host and a flow, in words.

use itertools::{Itertools, chain};

use crate::analysis::cause::in_words;
use crate::record::{FoundLimit, LimitKind, Limits, Sustained};
use crate::report::sections::Section;
use crate::report::table::Table;
use crate::text::{join_some, prefixed};
use crate::units::si;

/// What `limits` prints: the evidence, and then the figures.
pub fn sections(limits: &Limits) -> Vec<Section> {
    let why = |(kind, limit): (LimitKind, &FoundLimit)| {
        let flows =
            if limit.flows > 1 { format!("{} flows of ", limit.flows) } else { String::new() };
        let FoundLimit { frame_bytes, evidence, .. } = limit;
        format!("{}: with {flows}{frame_bytes}-byte frames, {evidence}", name(&kind))
    };
    let row = |(kind, limit): (LimitKind, &FoundLimit)| {
        let same = prefixed(", as for ", limit.same_as.as_ref().map(name));
        let bound = if limit.lower_bound { "at least " } else { "" };
        let cause = format!("{}{same}", in_words(&limit.limited_by));
        vec![name(&kind).into(), format!("{bound}{}", value(&kind, limit)), cause]
    };
    let table = Table::new("Limits", ["", "most", "set by"], limits.found().map(row), 1..2);
    let table = Table { caption: "bits are of Ethernet frames".into(), ..table };
    chain(Section::list("Evidence", limits.found().map(why).collect()), [table.into()]).collect()
}

fn name(kind: &LimitKind) -> &'static str {
    match (kind.is_of_one_flow(), kind.counts_bits()) {
        (false, false) => "the host's packets",
        (false, true) => "the host's bits",
        (true, false) => "one flow's packets",
        (true, true) => "one flow's bits",
    }
}

fn value(kind: &LimitKind, limit: &FoundLimit) -> String {
    si(limit.value, if kind.counts_bits() { "bit/s" } else { "pps" })
}

/// One sentence, with each limit that is one of its own.
pub fn sentence(limits: &Limits) -> String {
    let words = |(kind, limit): (LimitKind, &FoundLimit), by: &str| {
        format!("{}{by} {}", value(&kind, limit), in_words(&limit.limited_by))
    };
    let caps = |of_one_flow: bool| {
        let own = limits.found().filter(|(kind, limit)| {
            kind.is_of_one_flow() == of_one_flow && !limit.lower_bound && limit.same_as.is_none()
        });
        let caps = own.map(|found| words(found, " by")).join(" and at ");
        (!caps.is_empty()).then(|| format!("capped at {caps}"))
    };
    let bound = limits.found().next().filter(|(_, limit)| limit.lower_bound);
    let bound = bound.map(|found| words(found, ", a lower bound set by"));
    let host = caps(false).or(bound.map(|bound| format!("no cap on the host up to {bound}")));
    let flow = caps(true).map(|caps| format!("one flow is {caps}"));
    join_some([host, flow, limits.sustained.as_ref().map(sustained)], "; ")
}

pub fn sustained(held: &Sustained) -> String {
    let rates = |pps, bits| format!("{} ({})", si(pps, "pps"), si(bits, "bit/s"));
    let before = rates(held.pps, held.bits_per_second);
    match (held.ran_out_seconds, held.after_pps.zip(held.after_bits_per_second)) {
        (Some(seconds), Some((pps, bits))) => {
            let after = rates(pps, bits);
            format!("its allowance ran out after {seconds:.0} s at {before}, and left {after}")
        }
        _ => format!("it held {before} for {:.0} s", held.seconds),
    }
}
