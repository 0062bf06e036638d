//! A table, independent of the output format. Its text is untrusted: each exporter escapes it.

use std::ops::Range;

#[derive(Debug, Clone, Default)]
pub struct Table {
    pub title: String,
    /// What the rows have in common.
    pub caption: String,
    pub header: Vec<String>,
    /// Each row has as many cells as the header.
    pub rows: Vec<Vec<String>>,
    /// The columns that are aligned to the right.
    pub figures: Range<usize>,
    /// Sentences that go below it.
    pub remarks: Vec<String>,
}

impl Table {
    pub fn new(
        title: impl Into<String>,
        header: impl IntoIterator<Item: Into<String>>,
        rows: impl IntoIterator<Item: IntoIterator<Item = String>>,
        figures: Range<usize>,
    ) -> Self {
        let header = header.into_iter().map(Into::into).collect();
        let rows = rows.into_iter().map(Vec::from_iter).collect();
        Self { title: title.into(), header, rows, figures, ..Self::default() }
    }

    pub fn column(&self, name: &str) -> Option<usize> {
        self.header.iter().position(|heading| heading == name)
    }

    pub fn without_empty_columns(mut self) -> Self {
        for column in (0..self.header.len()).rev() {
            if self.rows.iter().all(|row| row[column].is_empty()) {
                self.remove_column(column);
            }
        }
        self
    }

    pub fn remove_column(&mut self, column: usize) {
        for row in self.rows.iter_mut().chain([&mut self.header]) {
            row.remove(column);
        }
        let shifted = |edge: usize| edge - usize::from(column < edge);
        self.figures = shifted(self.figures.start)..shifted(self.figures.end);
    }

    pub fn transposed(self) -> Self {
        let column = |index: usize| -> Vec<String> {
            [&self.header].into_iter().chain(&self.rows).map(|row| row[index].clone()).collect()
        };
        let header = column(0);
        let rows = (1..self.header.len()).map(column).collect();
        Self { header, rows, figures: 0..0, ..self }
    }
}
