//! Bars of results, with what was asked and what was lost.

use itertools::Itertools;

use super::panel::{Entry, Panel};
use crate::analysis::figures::in_percent;
use crate::record::{Better, MetricName};
use crate::report::chart::{Bar, Bars};
use crate::text::join_some;
use crate::units::{percent, si};

/// With several systems, those that ran the same test are side by side, in the report's order.
pub fn of_results(panel: &Panel<'_>) -> Bars {
    let is_one_system = panel.entries.iter().map(|entry| &entry.system).all_equal();
    let bar = |entry: &Entry<'_>| Bar {
        name: entry.name(is_one_system),
        colour: entry.place,
        ..of_entry(entry)
    };
    if panel.entries.iter().all(|entry| entry.series.is_variant) {
        return of_sides(panel, bar);
    }
    let sign = if panel.better == Better::Lower { 1.0 } else { -1.0 };
    let group = |like: &[Entry<'_>]| {
        let mut bars = like.iter().map(bar).collect_vec();
        if is_one_system {
            bars.sort_by(|a, b| (sign * a.value).total_cmp(&(sign * b.value)));
        }
        (like[0].heading(is_one_system), bars)
    };
    let groups =
        panel.entries.chunk_by(|a, b| is_one_system || a.run == b.run).map(group).collect();
    Bars { name: panel.kind.clone(), ..Bars::new(panel.title.clone(), panel.better, groups) }
}

/// The sides of a campaign keep their order, and each has its change from the first.
fn of_sides(panel: &Panel<'_>, bar: impl Fn(&Entry<'_>) -> Bar) -> Bars {
    let group = |like: &[Entry<'_>]| {
        let is_base = |entry: &&Entry<'_>| entry.system == panel.entries[0].system;
        let base = like
            .first()
            .filter(is_base)
            .map(|entry| entry.series.typical_value())
            .filter(|&base| base > 0.0);
        let changed = like[1..].iter().map(&bar).map(|bar| Bar {
            remark: base.map(|base| in_percent(bar.value / base)).unwrap_or_default(),
            ..bar
        });
        let first = Bar { remark: String::new(), ..bar(&like[0]) };
        let bars = [first].into_iter().chain(changed).map(|bar| Bar { asked: None, ..bar });
        (like[0].run.clone(), bars.collect())
    };
    let groups = panel.entries.chunk_by(|a, b| a.run == b.run).map(group).collect();
    Bars { name: panel.kind.clone(), ..Bars::new(panel.title.clone(), panel.better, groups) }
}

fn of_entry(entry: &Entry<'_>) -> Bar {
    let series = &entry.series;
    let value = series.typical_value();
    let is_pps = matches!(series.workload.metric, MetricName::SentPps | MetricName::ReceivedPps);
    let asked = series.runs[0].parameters.asked_pps().filter(|_| is_pps);
    let loss = entry.loss().filter(|&loss| loss > 0.0);
    let remarks = [
        asked.map(|pps| format!("{} asked", si(pps, "pps"))),
        loss.map(|loss| format!("{} lost", percent(loss))),
    ];
    Bar {
        value,
        interval: entry.interval().map(|range| (range.low, range.high)),
        asked,
        figure: series.format(value),
        remark: join_some(remarks, ", "),
        ..Bar::default()
    }
}
