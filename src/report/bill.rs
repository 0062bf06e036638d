//! What each mitigation costs on a system.

use super::series::group_by;
use super::table::Table;

use crate::measure::units::nanoseconds;
use crate::record::{CostStatus, Document, EngineCost, Estimate, MitigationCost, NoteCode, System};

pub struct Bill<'a> {
    pub title: String,
    /// What the figures are not. It goes first.
    pub caveat: Option<&'static str>,
    /// Those that have a cost: each alone and the most expensive first, then all together.
    pub measured: Vec<&'a MitigationCost>,
    /// The others, each with its reason.
    pub remarks: Vec<String>,
}

impl<'a> Bill<'a> {
    /// One for each system that has costs.
    pub fn all(document: &'a Document) -> Vec<Self> {
        let costs = document.mitigation_costs.iter().chain(&document.mitigation_totals);
        let bills = group_by(costs, |cost| cost.system).into_iter().map(|(index, costs)| {
            let system = document.systems.get(index);
            let mut runs = document.runs.iter();
            let run = runs.find(|run| run.sender.as_ref().is_some_and(|end| end.system == index));
            let caveat = if run.is_some_and(|run| run.has_note(NoteCode::EmulatedTime)) {
                Some("These figures are not a real CPU's, but an emulated guest's share.")
            } else {
                let is_guest = system.is_some_and(|system| system.hypervisor.is_some());
                is_guest.then_some(
                    "This is a guest's share. Its host's mitigations were on throughout.",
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

    pub fn tables(&self) -> impl Iterator<Item = Table> {
        self.measured.iter().map(|cost| table(cost))
    }
}

pub const REMARKS: &str = "Given no cost (more --repeat narrows an interval)";

fn title(system: Option<&System>) -> String {
    let kernel = system.and_then(|system| system.kernel.as_deref()).unwrap_or("an unknown kernel");
    let cpu = system.and_then(|system| system.cpu.as_ref()?.model.as_deref());
    format!(
        "What mitigations cost on {kernel}{}",
        cpu.map(|it| format!(", {it}")).unwrap_or_default()
    )
}

/// The name of a row, for people.
pub fn name(cost: &MitigationCost) -> String {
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
