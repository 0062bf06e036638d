//! The page of `report`: its sections, and their order.

use super::panel::Panel;
use super::scorecard::Scorecard;
use super::{bars, comparison, curves, details, limits, mitigations, notes, rfc2544};
use crate::analysis::differences::{self, Difference, Facts};
use crate::analysis::series::SystemResults;
use crate::record::Document;
use crate::report::chart::MAX_LINES;
use crate::report::sections::{Block, Page, Section};

/// The answers come first. Whatever follows them is folded.
pub fn page(document: &Document, scorecard: &Scorecard<'_>) -> Page {
    let sides = &scorecard.sides;
    let mut sections = mitigations::sections(document);
    sections.extend(rfc2544::sections(document));
    let is_answered = !sections.is_empty();
    sections.extend(scorecard.systems());
    sections.extend(scorecard.figures().map(|section| section.folded_if(is_answered)));
    let (warnings, notes) = notes::of(sides);
    let warnings = Section::list("Warnings", warnings);
    sections.extend(warnings.map(|list| Section { is_warning: true, ..list }));

    let limits = limits::of_systems(sides);
    let open_panels = match SystemResults::are_boots(sides) {
        _ if is_answered || limits.is_some() => 0,
        true => usize::MAX,
        false => 1,
    };
    sections.extend(limits);
    let panels = Panel::all(sides).into_iter().enumerate();
    sections.extend(panels.map(|(index, panel)| of_panel(&panel).folded_if(index >= open_panels)));

    let names = Vec::from_iter(sides.iter().map(|side| side.name.clone()));
    let differences = differences::between(sides.iter().map(Facts::of));
    let differences = Vec::from_iter(differences.into_iter().map(Difference::in_words));
    let differences = comparison::differences(&names, &differences).map(Section::from);
    let detail = [differences, Section::list("Notes", notes)];
    sections.extend(detail.into_iter().flatten().map(|section| section.folded_if(true)));
    Page::from_iter(sections)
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
