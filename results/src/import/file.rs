//! One pass over a file, which may mix results, iperf JSON, iperf text and prose.

use itertools::Itertools;

use super::both_ends::join_ends;
use super::json::{Json, starts_json};
use super::log::Log;
use super::{decode, lines, native, secrets};
use crate::error::{Error, Result};
use crate::record::Document;

pub const MAX_BYTES: usize = 64 << 20;
const MAX_WARNINGS: usize = 20;

/// What a file holds. It has at least one run.
pub struct Contents {
    pub document: Document,
    /// The parts that could not be read.
    pub warnings: Vec<Error>,
}

/// Reads one file's bytes. Systems that the file does not name get `default_label`.
pub fn read(bytes: &[u8], default_label: &str) -> Result<Document> {
    read_with_warnings(bytes, default_label).map(|contents| contents.document)
}

/// As [`read`], and says what was passed over.
pub fn read_with_warnings(bytes: &[u8], default_label: &str) -> Result<Contents> {
    if bytes.len() > MAX_BYTES {
        return Err(Error::new(format!("the file is larger than {} MiB", MAX_BYTES >> 20))
            .remedy("split it, or measure with a longer --interval"));
    }
    let text = decode::text(bytes);
    if text.trim().is_empty() {
        let remedy = "check that the run which wrote it ended";
        return Err(Error::new("the file is empty").remedy(remedy));
    }

    let mut reader = Reader::default();
    let mut rest = text.as_str();
    let mut line = 1;
    while !rest.is_empty() {
        let length = reader.read_next(rest, line);
        line += rest[..length].matches('\n').count();
        rest = &rest[length..];
    }

    let mut contents = reader.finish()?;
    for system in contents.document.systems.iter_mut().filter(|system| system.label.is_empty()) {
        default_label.clone_into(&mut system.label);
    }
    Ok(contents)
}

/// Joins `documents` in order with `append`. Neighbours are joined in pairs, because each append
/// scans the runs before it: one at a time would take quadratic time.
pub fn concatenate(documents: Vec<Document>, append: fn(&mut Document, Document)) -> Document {
    let joined = documents.into_iter().tree_reduce(|mut first, second| {
        append(&mut first, second);
        first
    });
    joined.unwrap_or_else(|| Document::new(Vec::new()))
}

#[derive(Default)]
struct Reader {
    results: Vec<Document>,
    log: Log,
    warnings: Vec<Error>,
    unnamed_warnings: usize,
}

impl Reader {
    /// Reads the value or line that `text` starts with, and returns its length.
    fn read_next(&mut self, text: &str, line: usize) -> usize {
        if starts_json(text) {
            let json = Json::first(text);
            if let Err(error) = self.read_json(&json, line) {
                self.warn(error);
            }
            return json.length;
        }
        let (lines, length) = lines::first_lines(text);
        for restored in &lines {
            self.log.read_line(restored, line, text);
        }
        length
    }

    fn read_json(&mut self, json: &Json, line: usize) -> Result<()> {
        let value = json.parse(line)?;
        if !native::is_document(&value) {
            return self.log.read_json(value, line);
        }
        let (document, warnings) = native::read(value, &json.text, line)?;
        self.results.push(document);
        warnings.into_iter().for_each(|warning| self.warn(warning));
        Ok(())
    }

    fn warn(&mut self, warning: Error) {
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings.push(warning);
        } else {
            self.unnamed_warnings += 1;
        }
    }

    fn finish(mut self) -> Result<Contents> {
        if let Err(error) = self.log.end_events() {
            self.warn(error);
        }
        let (mut document, warning) = self.log.finish()?;
        let mut warnings = self.warnings;
        if self.unnamed_warnings > 0 {
            let count = self.unnamed_warnings;
            warnings.push(Error::new(format!("{count} more parts cannot be read")));
        }
        warnings.extend(warning);

        if !self.results.is_empty() {
            let mut results = concatenate(self.results, Document::append_repeats);
            results.append(document);
            document = results;
        }
        if document.runs.is_empty() {
            return Err(warnings.into_iter().next().unwrap_or_else(|| {
                Error::new("the file holds no run").remedy(
                    "give a result saved with -o, a --json-stream with its last line, \
                     or what iperf3 or iperf2 printed during a test",
                )
            }));
        }
        join_ends(&mut document);
        secrets::redact(&mut document);
        Ok(Contents { document, warnings })
    }
}
