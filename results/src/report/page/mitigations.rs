//! What each mitigation costs on a system.

use itertools::chain;

use crate::analysis::series::group_by;
use crate::record::{
    Better, CostStatus, Document, EngineCost, Estimate, MitigationCost, NoteCode, System,
};
use crate::report::chart::{Bar, Bars};
use crate::report::sections::{Block, Section};
use crate::report::table::Table;
use crate::text::prefixed;
use crate::units::nanoseconds;

const REMARKS: &str = "No measurable cost";

/// For each system that has costs: each alone and the most expensive first, then all together. A
/// caveat goes before them.
pub fn sections(document: &Document) -> Vec<Section> {
    let mut sections = Vec::new();
    let all = document.mitigation_costs.iter().chain(&document.mitigation_totals);
    for (system, costs) in group_by(all, |cost| cost.system) {
        let (title, caveat) = (title(document.systems.get(system)), caveat(document, system));
        let (measured, rest): (Vec<_>, Vec<_>) =
            costs.into_iter().partition(|cost| cost.status == CostStatus::Measured);
        let mut blocks = Vec::from_iter(bars(&title, &measured, caveat).map(Block::Bars));
        let tables = measured.iter().map(|cost| Block::Section(table(cost).into()));
        blocks.push(Block::Folded("As tables", tables.collect()));
        let remarks = rest.into_iter().map(remark).collect();
        blocks.extend(Section::list(REMARKS, remarks).map(Block::Section));
        sections.extend(caveat.map(|text| Section::new("", vec![Block::Emphasis(text.into())])));
        sections.push(Section::new(title, blocks));
    }
    sections
}

/// What the figures of a system are not.
fn caveat(document: &Document, system: usize) -> Option<&'static str> {
    let mut runs = document.runs.iter();
    let run = runs.find(|run| run.sender.as_ref().is_some_and(|end| end.system == system));
    if run.is_some_and(|run| run.has_note(NoteCode::EmulatedTime)) {
        return Some("These figures were measured in an emulated guest, and are not a real CPU's.");
    }
    let in_guest =
        "These figures were measured in a guest. Its host's mitigations were on throughout.";
    document.systems.get(system)?.hypervisor.is_some().then_some(in_guest)
}

fn bars(title: &str, measured: &[&MitigationCost], caveat: Option<&str>) -> Option<Bars> {
    let groups = measured.iter().map(|cost| {
        let bars = cost.engines.iter().zip(0..).map(|(engine, colour)| {
            let Estimate { value, low, high } = engine.ns_per_packet;
            let bar = Bar { name: engine.engine.clone(), colour, ..Bar::default() };
            if is_within_noise(engine.ns_per_packet) {
                let remark = format!("{} to {}", nanoseconds(low), nanoseconds(high));
                return Bar { figure: "within noise".into(), remark, ..bar };
            }
            let remark = format!("{:.1}% of the rate", 100.0 * engine.share_of_rate.value);
            Bar { value, interval: Some((low, high)), figure: nanoseconds(value), remark, ..bar }
        });
        (name(cost) + &prefixed(": ", avoided(cost)), bars.collect())
    });
    let mut bars = Bars::new(title.into(), Better::Lower, groups.collect());
    bars.name = "mitigations".into();
    bars.key = format!("Per packet. {} {}", bars.key, caveat.unwrap_or_default());
    (!bars.groups.is_empty()).then_some(bars)
}

fn is_within_noise(cost: Estimate) -> bool {
    (cost.low..=cost.high).contains(&0.0)
}

fn title(system: Option<&System>) -> String {
    let kernel = system.and_then(|system| system.kernel.as_deref()).unwrap_or("an unknown kernel");
    let cpu = system.and_then(|system| system.cpu.as_ref()?.model.as_deref());
    format!("What mitigations cost on {kernel}{}", prefixed(", ", cpu))
}

/// The name of a row, for people.
fn name(cost: &MitigationCost) -> String {
    match (cost.name.as_str(), cost.still_on.join(", ")) {
        ("all", still_on) if still_on.is_empty() => "all off together".into(),
        ("all", still_on) => format!("all off but {still_on}"),
        (name, _) => name.into(),
    }
}

fn avoided(cost: &MitigationCost) -> Option<String> {
    Some(format!("AF_XDP avoids {:.0}% of the cost to send", 100.0 * cost.avoided_by_af_xdp?))
}

fn table(cost: &MitigationCost) -> Table {
    let row = |per: String, ns: Estimate, share: Option<Estimate>| {
        let [value, low, high] = [ns.value, ns.low, ns.high].map(nanoseconds);
        let has_cost = !is_within_noise(ns);
        let shares = share.map(|Estimate { value, low, high }| {
            let [value, low, high] = [value, low, high].map(|share| 100.0 * share);
            let value = if has_cost { format!("{value:.1}%") } else { String::new() };
            [value, format!("{low:.1} to {high:.1}%")]
        });
        let value = if has_cost { value } else { "in noise".into() };
        chain([per, value, format!("{low} to {high}")], shares.unwrap_or_default())
    };
    let engines = cost.engines.iter().map(|cost| {
        row(format!("{} packet", cost.engine), cost.ns_per_packet, Some(cost.share_of_rate))
    });
    let rows = engines.chain(cost.ns_per_syscall.map(|ns| row("system call".into(), ns, None)));
    let caption = avoided(cost).unwrap_or_default();
    let header = ["per", "cost", "95% interval", "of the rate", "95% interval"];
    Table { caption, ..Table::new(name(cost), header, rows, 1..5) }
}

fn remark(cost: &MitigationCost) -> String {
    let why = match (&cost.status, cost.engines.first()) {
        (CostStatus::NotDetected, Some(EngineCost { engine, ns_per_packet: ns, .. })) => format!(
            "{}, at {} to {} per {engine} packet",
            if is_within_noise(*ns) { "within noise" } else { "may be chance among so many tests" },
            nanoseconds(ns.low),
            nanoseconds(ns.high)
        ),
        (CostStatus::NotDetected, None) => "within noise".into(),
        (CostStatus::NotSwitched, _) => match &cost.reason {
            Some(reason) => format!("not known, as {reason}"),
            None => format!("not known, as {} had no effect", cost.switch),
        },
        _ => "not known, as too few measurements finished".into(),
    };
    format!("{}: {why}", name(cost))
}
