//! The page of `report`: its sections, and their order.

use super::panel::Panel;
use super::scorecard::Scorecard;
use super::{bars, comparison, curves, details, mitigations, notes, rfc2544};
use crate::analysis::differences::{self, Facts};
use crate::analysis::series::SystemResults;
use crate::record::Document;
use crate::report::chart::MAX_LINES;
use crate::report::sections::{Block, Page, Section};

pub fn page(document: &Document, title: Option<&str>) -> Page {
    let by_variant = SystemResults::by_variant(document);
    let is_label =
        |side: &SystemResults| side.home_systems().iter().all(|system| system.label == side.name);
    // The sides of `kernels` are its systems and its variants at once.
    let are_boots = by_variant.len() > 1
        && by_variant.iter().all(is_label)
        && document.runs.iter().all(|run| run.parameters.variant.is_some());
    let sides = if are_boots { by_variant } else { SystemResults::by_system(document) };
    let names = Vec::from_iter(sides.iter().map(|side| side.name.clone()));
    let differences = differences::between(sides.iter().map(Facts::of));
    let differences = comparison::differences(&names, &differences);
    let (scorecard, panels) = (Scorecard::of(&sides), Panel::all(&sides));
    let (warnings, notes) = notes::of(&sides);
    let warnings =
        Section::list("Warnings", warnings).map(|list| Section { is_warning: true, ..list });
    let tables = Vec::from_iter(panels.iter().map(of_panel).chain(differences.map(Section::from)));
    let titles = tables.iter().map(|section| section.title.clone()).collect();
    let contents = (tables.len() > 2).then(|| Section::new("Contents", vec![Block::Links(titles)]));

    let mut sections = mitigations::sections(document);
    sections.extend(rfc2544::sections(document));
    sections.extend([scorecard.section(), warnings, contents].into_iter().flatten());
    sections.extend(tables.into_iter().chain(Section::list("Notes", notes)));
    Page { title: title.map(String::from), sections }
}

fn of_panel(panel: &Panel<'_>) -> Section {
    let curves = curves::of(panel);
    let mut bars = Block::Bars(bars::of_results(panel));
    // Curves that have a point for nearly every entry leave its bars nothing to add.
    let points = curves.iter().map(|chart| chart.lines.iter().map(|line| line.points.len()).sum());
    if panel.entries.len() > MAX_LINES && points.max() >= Some(panel.entries.len()) {
        bars = Block::Folded("As bars", vec![bars]);
    }
    let detail = [details::timelines(panel), details::costs(panel), details::profiles(panel)];
    let mut blocks = vec![Block::Curves(curves), bars];
    blocks.extend(details::latencies(panel).map(Block::Rows));
    let detail = detail.into_iter().flatten().map(Block::Rows).collect();
    blocks.push(Block::Folded("Over time, and what it cost", detail));
    blocks.push(Block::Folded("As a table", vec![Block::Table(panel.table())]));
    Section { caption: panel.caption.clone(), ..Section::new(&panel.title, blocks) }
}
