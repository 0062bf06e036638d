//! A page as aligned text.

use itertools::{Itertools, chain};

use crate::report::layout;
use crate::report::sections::{Block, Page, Section};
use crate::text::printable;

pub fn render(page: &Page) -> String {
    let title = page.title.as_ref().map(|title| printable(title) + "\n");
    let sections = page.sections.iter().filter_map(section);
    layout::wrap(&chain(title, sections).join("\n"))
}

/// `None` if it has only charts.
fn section(section: &Section) -> Option<String> {
    let body = String::from_iter(section.blocks.iter().flat_map(Block::unfolded).filter_map(block));
    let heading = match [&section.title, &section.caption].map(|text| printable(text)) {
        [title, caption] if !caption.is_empty() => format!("{title}: {caption}\n"),
        [title, _] if !title.is_empty() => title + "\n",
        _ => String::new(),
    };
    (!body.is_empty()).then(|| heading + &body)
}

fn block(block: &Block) -> Option<String> {
    Some(match block {
        Block::Emphasis(text) => printable(text) + "\n",
        Block::List(items) => layout::list(items),
        Block::Table(table) => layout::table(table),
        Block::Meters(meters) => layout::table(&meters.table),
        Block::Section(part) => format!("\n{}", section(part)?),
        Block::Folded(..) | Block::Curves(_) | Block::Bars(_) | Block::Rows(_) => return None,
    })
}
