//! Reading results: our own, iperf3's JSON, and the terminal text of iperf3 and iperf2. One
//! file may mix them all with prose.

mod both_ends;
mod connection;
mod counts;
mod dialect;
mod headings;
mod invocation;
mod iperf2_text;
pub mod iperf3_defaults;
mod iperf3_json;
mod iperf3_text;
mod json;
mod lines;
mod log;
mod native;
mod recount;
mod row;
mod runs;
mod secrets;
mod transfer;

use std::collections::HashSet;
use std::hash::BuildHasher;

use itertools::Itertools;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::record::Document;
pub use both_ends::join_ends;
use log::Log;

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
    let text = lines::decode(bytes);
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

/// The runs of the files that were read so far. A run counts once, however often it was saved.
#[derive(Default)]
pub struct SeenRuns(HashSet<u64>);

impl SeenRuns {
    /// A run without a date cannot be told from another with the same figures, and stays.
    pub fn remove_from(&mut self, document: &mut Document) {
        let (systems, mut own) = (&document.systems, Vec::new());
        document.runs.retain(|run| {
            let Some(started) = &run.started else { return true };
            let system = run.systems().min().and_then(|index| systems.get(index));
            // A log has its file's name for a label, and `report` may have given a result another.
            let host = system.map(|system| {
                system.boot_id.as_ref().or(run.source.is_none().then_some(&system.label))
            });
            let figures = serde_json::json!([run.parameters, run.metric, run.role]).to_string();
            let key = self.0.hasher().hash_one((started, host, figures));
            own.push(key);
            !self.0.contains(&key)
        });
        self.0.extend(own);
    }
}

#[derive(Default)]
struct Reader {
    results: Vec<Document>,
    log: Log,
    iperf3_starts: HashSet<Value>,
    warnings: Vec<Error>,
    unnamed_warnings: usize,
}

impl Reader {
    /// Reads the value or line that `text` starts with, and returns its length.
    fn read_next(&mut self, text: &str, line: usize) -> usize {
        if let Some((json, length)) = json::first_object(text) {
            if let Err(error) = self.read_json(&json, line) {
                self.warn(error);
            }
            return length;
        }
        let (lines, length) = lines::first_lines(text);
        for restored in &lines {
            self.log.read_line(restored, line, text);
        }
        length
    }

    fn read_json(&mut self, text: &str, line: usize) -> Result<()> {
        let value = serde_json::from_str(text).map_err(|error| json::json_error(&error, line))?;
        if !native::is_document(&value) {
            // iperf3 can print one test's JSON twice. A test's cookie is random.
            let start = value.get("start").filter(|start| start.get("cookie").is_some());
            if start.is_some_and(|start| !self.iperf3_starts.insert(start.clone())) {
                return Ok(());
            }
            return self.log.read_json(value, line);
        }
        let (document, warnings) = native::read(value, text, line)?;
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
