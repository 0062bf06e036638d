//! What a report says, whatever its format. Its text is untrusted: each renderer escapes it.

use super::chart::{Bars, Chart, Meters, Rows};
use super::table::Table;

#[derive(Default)]
pub struct Page {
    pub title: Option<String>,
    pub sections: Vec<Section>,
}

#[derive(Default)]
pub struct Section {
    /// May be empty.
    pub title: String,
    /// What its contents have in common.
    pub caption: String,
    pub is_warning: bool,
    /// It is detail, of which a browser shows only the title at first.
    pub is_folded: bool,
    pub blocks: Vec<Block>,
}

pub enum Block {
    /// A sentence that must not be missed.
    Emphasis(String),
    List(Vec<String>),
    /// Without its title and caption, which the section has.
    Table(Table),
    Meters(Meters),
    Section(Section),
    /// Detail, with a name. Only a browser can hide it.
    Folded(&'static str, Vec<Block>),
    /// Text formats leave out these three.
    Curves(Vec<Chart>),
    Bars(Bars),
    Rows(Rows),
}

impl Page {
    pub fn add_list(&mut self, title: &str, items: Vec<String>) {
        self.sections.extend(Section::list(title, items));
    }

    /// With `summary` first, as a pull request's reader wants it.
    #[must_use]
    pub fn led_by(mut self, summary: String) -> Self {
        self.sections.insert(0, Section::new("", vec![Block::Emphasis(summary)]));
        self
    }
}

impl FromIterator<Section> for Page {
    fn from_iter<I: IntoIterator<Item = Section>>(sections: I) -> Self {
        Self { title: None, sections: sections.into_iter().collect() }
    }
}

impl Section {
    pub fn new(title: impl Into<String>, blocks: Vec<Block>) -> Self {
        Self { title: title.into(), blocks, ..Self::default() }
    }

    #[must_use]
    pub fn folded_if(self, is_folded: bool) -> Self {
        Self { is_folded, ..self }
    }

    /// `None` if there are no items.
    pub fn list(title: &str, items: Vec<String>) -> Option<Self> {
        (!items.is_empty()).then(|| Self::new(title, vec![Block::List(items)]))
    }
}

impl From<Table> for Section {
    fn from(table: Table) -> Self {
        let (title, caption) = (table.title.clone(), table.caption.clone());
        Self { caption, ..Self::new(title, vec![Block::Table(table)]) }
    }
}

impl Block {
    /// Itself, or all that is folded into it.
    pub fn unfolded(&self) -> Vec<&Self> {
        match self {
            Self::Folded(_, blocks) => blocks.iter().flat_map(Self::unfolded).collect(),
            _ => vec![self],
        }
    }
}
