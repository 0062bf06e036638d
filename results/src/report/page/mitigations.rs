//! What each mitigation costs on a system.

use crate::analysis::series::group_by;
use crate::report::chart::{Bar, Bars};
use crate::report::sections::{Block, Section};
use crate::report::table::Table;

use crate::record::{CostStatus, Document, EngineCost, Estimate, MitigationCost, NoteCode, System};
use crate::units::nanoseconds;

struct MitigationCosts<'a> {
    title: String,
    /// What the figures are not. It goes first.
    caveat: Option<&'static str>,
    /// Those that have a cost: each alone and the most expensive first, then all together.
    measured: Vec<&'a MitigationCost>,
    /// The others, each with its reason.
    remarks: Vec<String>,
}

impl<'a> MitigationCosts<'a> {
    /// One for each system that has costs.
    fn all(document: &'a Document) -> Vec<Self> {
        let costs = document.mitigation_costs.iter().chain(&document.mitigation_totals);
        let bills = group_by(costs, |cost| cost.system).into_iter().map(|(index, costs)| {
            let system = document.systems.get(index);
            let mut runs = document.runs.iter();
            let run = runs.find(|run| run.sender.as_ref().is_some_and(|end| end.system == index));
            let caveat = if run.is_some_and(|run| run.has_note(NoteCode::EmulatedTime)) {
                Some("These figures were measured in an emulated guest, and are not a real CPU's.")
            } else {
                let is_guest = system.is_some_and(|system| system.hypervisor.is_some());
                is_guest.then_some(
                    "These figures were measured in a guest. Its host's mitigations were on throughout.",
                )
            };
            let (measured, rest): (Vec<_>, Vec<_>) =
                costs.into_iter().partition(|cost| cost.status == CostStatus::Measured);
            Self {
                title: title(system),
                caveat,
                measured,
                remarks: rest.into_iter().map(remark).collect(),
            }
        });
        bills.collect()
    }

    fn bars(&self) -> Option<Bars> {
        let groups = self.measured.iter().map(|cost| {
            let bars = cost.engines.iter().zip(0..).map(|(engine, colour)| Bar {
                name: engine.engine.clone(),
                colour,
                value: engine.ns_per_packet.value,
                interval: Some((engine.ns_per_packet.low, engine.ns_per_packet.high)),
                figure: nanoseconds(engine.ns_per_packet.value),
                remark: format!("{:.1}% of the rate", 100.0 * engine.share_of_rate.value),
                ..Bar::default()
            });
            (name(cost), bars.collect())
        });
        let mut bars = Bars::new(self.title.clone(), groups.collect());
        bars.name = "mitigations".into();
        bars.key = format!("Per packet. {} {}", bars.key, self.caveat.unwrap_or_default());
        (!bars.groups.is_empty()).then_some(bars)
    }
}

/// For each system that has costs. A caveat goes before them.
pub fn sections(document: &Document) -> Vec<Section> {
    let of_system = |costs: MitigationCosts<'_>| {
        let tables = costs.measured.iter().map(|cost| Block::Section(table(cost).into()));
        let mut blocks = Vec::from_iter(costs.bars().map(Block::Bars));
        blocks.push(Block::Folded("As tables", tables.collect()));
        blocks.extend(Section::list(REMARKS, costs.remarks).map(Block::Section));
        let caveat =
            costs.caveat.map(|caveat| Section::new("", vec![Block::Emphasis(caveat.into())]));
        caveat.into_iter().chain([Section::new(costs.title, blocks)])
    };
    MitigationCosts::all(document).into_iter().flat_map(of_system).collect()
}

const REMARKS: &str = "No measurable cost (more --repeat narrows an interval)";

fn title(system: Option<&System>) -> String {
    let kernel = system.and_then(|system| system.kernel.as_deref()).unwrap_or("an unknown kernel");
    let cpu = system.and_then(|system| system.cpu.as_ref()?.model.as_deref());
    format!(
        "What mitigations cost on {kernel}{}",
        cpu.map(|it| format!(", {it}")).unwrap_or_default()
    )
}

/// The name of a row, for people.
fn name(cost: &MitigationCost) -> String {
    match (cost.name.as_str(), cost.still_on.join(", ")) {
        ("all", still_on) if still_on.is_empty() => "all off together".into(),
        ("all", still_on) => format!("all off but {still_on}"),
        (name, _) => name.into(),
    }
}

fn table(cost: &MitigationCost) -> Table {
    let time = |it: Estimate| {
        [nanoseconds(it.value), format!("{} to {}", nanoseconds(it.low), nanoseconds(it.high))]
    };
    let mut rows: Vec<Vec<String>> = Vec::new();
    for engine in &cost.engines {
        let Estimate { value, low, high } = engine.share_of_rate;
        let share = [
            format!("{:.1}%", 100.0 * value),
            format!("{:.1} to {:.1}%", 100.0 * low, 100.0 * high),
        ];
        let name = format!("{} packet", engine.engine);
        rows.push([name].into_iter().chain(time(engine.ns_per_packet)).chain(share).collect());
    }
    rows.extend(cost.ns_per_syscall.map(|ns| {
        let no_share = [String::new(), String::new()];
        ["system call".into()].into_iter().chain(time(ns)).chain(no_share).collect()
    }));
    let avoided = |share: f64| format!("AF_XDP avoids {:.0}% of the cost to send", 100.0 * share);
    Table {
        title: name(cost),
        caption: cost.avoided_by_af_xdp.map(avoided).unwrap_or_default(),
        header: ["per", "cost", "95% interval", "of the rate", "95% interval"]
            .map(String::from)
            .into(),
        rows,
        figures: 1..5,
        ..Table::default()
    }
}

fn remark(cost: &MitigationCost) -> String {
    let why = match (&cost.status, cost.engines.first()) {
        (CostStatus::NotDetected, Some(EngineCost { engine, ns_per_packet: ns, .. })) => format!(
            "within noise, at {} to {} per {engine} packet",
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
