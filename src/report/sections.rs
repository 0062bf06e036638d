//! A report as tables and lists, which a terminal and Markdown show alike.

use super::table::Table;
use super::{layout, markdown};

#[derive(Default)]
pub struct Sections(Vec<Section>);

enum Section {
    Table(Table),
    List(String, Vec<String>),
}

impl Sections {
    pub(super) fn add_tables(&mut self, tables: impl IntoIterator<Item = Table>) {
        self.0.extend(tables.into_iter().map(Section::Table));
    }

    /// A list without items is not shown.
    pub fn add_list(&mut self, title: &str, items: Vec<String>) {
        self.0.push(Section::List(title.into(), items));
    }

    pub fn text(&self) -> String {
        self.render(layout::table, layout::list)
    }

    /// With `summary` first, as a pull request's reader wants it.
    pub fn markdown(&self, summary: &str) -> String {
        format!("**xdpbench: {summary}**\n\n{}", self.render(markdown::section, markdown::list))
    }

    fn render(
        &self,
        table: fn(&Table) -> String,
        list: fn(&str, &[String]) -> Option<String>,
    ) -> String {
        let render = |section: &Section| match section {
            Section::Table(it) => Some(table(it)),
            Section::List(title, items) => list(title, items),
        };
        Vec::from_iter(self.0.iter().filter_map(render)).join("\n")
    }
}
